"""Steers the allocator to the zones that the kubelet will give the pod, or else to as few zones as it can."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, islice

from msgspec import Struct
from msgspec.structs import replace

from numafit_scheduler.cache.devices.records import Device
from numafit_scheduler.rules.claims.allocator import Allocator, Pick, Request, TooManySteps

MAX_ZONE_SETS = 64  # that are tried before any devices will do
UNKNOWN = -1  # the zone of a PCI device that neither its driver nor the agent has placed


class Aligned(Struct, frozen=True, gc=False):
    picks: list[Pick]
    zones: frozenset[int]  # of all the pod's devices
    excess: int  # how many more zones the pod spans for its devices; 0 if they are aligned


def align(
    requests: Sequence[Request],
    zones: Mapping[Device, int],
    home: frozenset[int],
    fixed: frozenset[int],
    is_required: bool,
) -> Aligned | None:
    """Returns None if the requests cannot be met at all. It raises TooManySteps.

    `zones` leaves out the devices that lie in no zone. `home` has the zones of the pod's CPUs and memory, if any, and
    `fixed` those of the devices that it has already.
    """

    def within(allowed: frozenset[int]) -> Callable[[Device], bool]:
        return lambda device: device not in zones or zones[device] in allowed

    def judged(picks: list[Pick]) -> Aligned:
        used = fixed | {zones[device] for pick in picks for device in pick.devices if device in zones}
        return Aligned(picks, used, len(used - home) if home else max(0, len(used) - 1))

    def first_within(wanted: Sequence[Request], zone_sets: Iterable[frozenset[int]]) -> list[Pick] | None:
        """With a budget of its own, so that a preference never costs the pod the node."""
        allocator = Allocator()
        with suppress(TooManySteps):
            found = (allocator.allocate(wanted, within(allowed)) for allowed in zone_sets)
            return next((picks for picks in found if picks is not None), None)
        return None

    has_choice = any(len(request.alternatives) > 1 for request in requests)
    if home and (is_required or not has_choice) and (picks := first_within(requests, [home])) is not None:
        return judged(picks)
    if (picks := Allocator().allocate(requests)) is None:
        return None
    # The owner's order of alternatives counts for more than an alignment that is only preferred.
    chosen = [replace(request, alternatives=[pick.candidates]) for request, pick in zip(requests, picks, strict=True)]
    free = Counter(zones[d] for d in {d for pick in picks for d in pick.candidates.devices} if d in zones)
    return judged(first_within(chosen, islice(_zone_sets(home | fixed, free), MAX_ZONE_SETS)) or picks)


def _zone_sets(start: frozenset[int], free: Counter[int]) -> Iterator[frozenset[int]]:
    """The fewest zones first, and of those the ones with the fewest free devices, so that whole zones stay whole."""
    others = sorted(free.keys() - start, key=lambda zone: (zone == UNKNOWN, free[zone], zone))
    for count in range(not start, len(others) + 1):
        yield from (start.union(zones) for zones in combinations(others, count))
