"""When a kubelet with `distribute-cpus-across-numa` and `full-pcpus-only` never finishes picking CPUs.

It takes an equal part from each of some zones, and then tries to deal the remainder round each subset of those zones,
a whole core at a time. It checks that the subset has enough CPUs, and not that it has enough whole cores. So where the
odd threads of several zones make up the count, it deals for ever, and admits no other pod meanwhile.
"""

from collections.abc import Sequence
from itertools import combinations

from numafit.admission.budget import Budget
from numafit.policy import Option
from numafit.zones import NodeState

FAULT = f"a fault of {Option.ACROSS_ZONES} with {Option.FULL_CORES}"


class Hang(Exception):
    """The kubelet would never return from this pick of CPUs. It never leaves this package."""


def may_hang(state: NodeState) -> bool:
    """Whether some pod could hang this kubelet, now or after others have come and gone.

    The remainder must be three cores or more, and so the split must be over four zones or more.
    """
    layout = state.machine.cpus
    if not {Option.ACROSS_ZONES, Option.FULL_CORES} <= state.machine.policy.enabled:
        return False
    zones = list(filter(None, layout.zones))
    counts = ((zone & cpus).bit_count() for zone in zones for cpus in (layout.allocatable, state.free_cpus))
    return len(zones) >= 4 and any(count % layout.threads_per_core for count in counts)


def hangs(room: Sequence[int], need: int, step: int, width: int, budget: Budget) -> bool:
    """`room` is in the kubelet's order of zones, and `width` is the fewest zones over which an even split fits."""
    part = need // width // step * step
    remainder = (need - part * width) // step
    # Any such subset is part of some set of zones that the kubelet finds worth trying.
    if not _falls_short([count - part for count in room], remainder, step, budget):
        return False
    budget.spend(width * width // 4)
    if not (last := _levelling(room, need, step, width)):
        return True
    for zones in combinations(range(len(room)), width):
        budget.spend(2 + width // 2)
        left = [room[zone] - part for zone in zones]
        is_tried = min(left) >= 0 and sum(count // step for count in left) >= remainder
        if is_tried and _falls_short(left, remainder, step, budget):
            return True
        if zones == last:
            break
    return False


def _falls_short(left: Sequence[int], remainder: int, step: int, budget: Budget) -> bool:
    """Whether some zones, each with a whole core left, have the CPUs for `remainder` cores but not the cores."""
    if sum(count % step for count in left if count >= step) < step:
        return False
    budget.spend(len(left) * (1 + remainder // 3))
    most = [0] * remainder  # the most CPUs in any zones that together have up to so many whole cores
    for count in left:
        if count >= step:
            for cores in range(remainder - 1, count // step - 1, -1):
                most[cores] = max(most[cores], most[cores - count // step] + count)
    return bool(most) and most[-1] >= remainder * step


def _levelling(room: Sequence[int], need: int, step: int, width: int) -> tuple[int, ...]:
    """The set of zones whose split leaves as many CPUs free in every zone, if any. The kubelet tries none after it."""
    part = need // width // step * step
    level, uneven = divmod(sum(room) - need, len(room))
    zones = tuple(zone for zone, count in enumerate(room) if count != level)
    extras = [room[zone] - level - part for zone in zones]
    if uneven or len(zones) != width or any(extra < 0 or extra % step for extra in extras):
        return ()
    # The remainder is dealt in turn to the zones that need some, each of which has `level` more than it should give.
    receivers = [extra for extra in extras if extra]
    dealt = [(turn, at) for at, extra in enumerate(receivers) for turn in range(min(width, (extra + level) // step))]
    taken = [place for _, place in sorted(dealt)[: sum(receivers) // step]]
    return zones if all(taken.count(place) * step == extra for place, extra in enumerate(receivers)) else ()
