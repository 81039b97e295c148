"""The topology manager: picks one set of zones from what the CPU, memory and device managers offer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from numafit.admission.verdict import Stop, Undecided
from numafit.bits import ids_of
from numafit.policy import Option, TopologyPolicy
from numafit.zones import Machine, PerZone

# Merging hints that are not preferred goes through all pairs of masks. The kubelet itself needs minutes beyond this.
MAX_ZONES_TO_CROSS = 8


class Offer(Struct, frozen=True):
    """One resource's hints, as a test instead of a list: 16 zones have 65,535 masks.

    A resource with no opinion makes no offer. One that fits nowhere makes an offer that accepts no mask.
    """

    resource: str
    need: int
    width: int  # the fewest zones that could hold the request on an idle machine; such masks are preferred
    accepts: Callable[[int], bool]
    room: Callable[[int], int]  # what is free in a mask, for explanations
    tied_to: int = 0  # the zones of what an init container left to be reused
    also_prefers: Callable[[int], bool] | None = None

    def prefers(self, mask: int) -> bool:
        preferred = mask.bit_count() == self.width or (self.also_prefers is not None and self.also_prefers(mask))
        return preferred and self.accepts(mask)


class Hint(Struct, frozen=True, gc=False):
    zones: int  # 0 leaves the choice to each manager
    preferred: bool


NO_HINT = Hint(0, preferred=False)


def merge(machine: Machine, offers: Sequence[Offer]) -> Hint | None:
    """The hint to allocate under, or None if the policy refuses."""
    policy = machine.policy.topology
    zones = _best_preferred(machine, offers) if offers else machine.all_zones
    if zones is None:
        return Hint(_best_effort(machine, offers), preferred=False) if policy is TopologyPolicy.BEST_EFFORT else None
    if policy is TopologyPolicy.SINGLE_NUMA_NODE and zones == machine.all_zones:
        zones = 0
    return Hint(zones, preferred=True)


def masks_of_width(zone_count: int, width: int) -> Iterator[int]:
    """In ascending order of value, which is how the kubelet breaks ties."""
    mask = (1 << width) - 1
    while mask < 1 << zone_count:
        yield mask
        lowest = mask & -mask
        carried = mask + lowest
        mask = carried | ((mask ^ carried) >> 2) // lowest


def narrowest(installed: Iterable[int], need: int, otherwise: int) -> int:
    """How many of the largest zones it takes to cover a need."""
    for width, amount in enumerate(sorted(installed, reverse=True), 1):
        need -= amount
        if need <= 0:
            return width
    return otherwise


def _best_preferred(machine: Machine, offers: Sequence[Offer]) -> int | None:
    """A merge is preferred only if every resource prefers the very same mask."""
    zone_count = len(machine.zone_ids)
    widest = 1 if machine.policy.topology is TopologyPolicy.SINGLE_NUMA_NODE else zone_count
    for width in range(max(offer.width for offer in offers), widest + 1):
        if any(offer.width != width and offer.also_prefers is None for offer in offers):
            break
        for mask in _ranked(machine, width):
            if all(offer.prefers(mask) for offer in offers):
                return mask
    return None


def _best_effort(machine: Machine, offers: Sequence[Offer]) -> int:
    """The best intersection of one mask from each resource, though it may hold none of them."""
    zone_count = len(machine.zone_ids)
    if zone_count > MAX_ZONES_TO_CROSS:
        raise Stop(Undecided(f"best-effort without a preferred fit is not predicted on {zone_count} zones"))
    merged, target = {machine.all_zones}, 0
    for offer in offers:
        if masks := [mask for mask in range(1, machine.all_zones + 1) if offer.accepts(mask)]:
            merged = {mask & other for other in merged for mask in masks}
            target = max(target, min(map(int.bit_count, masks)))
    widths = [*range(target, 0, -1), *range(target + 1, zone_count + 1)]
    return next((mask for width in widths for mask in _ranked(machine, width) if mask in merged), machine.all_zones)


def _ranked(machine: Machine, width: int) -> Iterable[int]:
    policy = machine.policy
    by_distance = Option.PREFER_CLOSEST in policy.enabled and policy.topology is not TopologyPolicy.SINGLE_NUMA_NODE
    if by_distance and machine.distances:
        return _closest_first(machine.distances, width)
    return masks_of_width(len(machine.zone_ids), width)


@lru_cache(64)
def _closest_first(distances: tuple[PerZone, ...], width: int) -> tuple[int, ...]:
    def total_distance(mask: int) -> int:
        zones = list(ids_of(mask))
        return sum(distances[a][b] for a in zones for b in zones)

    return tuple(sorted(masks_of_width(len(distances), width), key=total_distance))
