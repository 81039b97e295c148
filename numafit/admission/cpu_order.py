"""Which CPU ids the static policy picks.

The ids matter because a plain init container keeps its CPUs, and the next container reuses them only if they
happen to come first in this order.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, cycle

from numafit.bits import lowest, union
from numafit.policy import Option
from numafit.zones import CpuLayout


@lru_cache(4096)
def pick(layout: CpuLayout, options: frozenset[str], candidates: int, need: int) -> int:
    """`need` of the candidates, of which there must be enough."""
    if Option.ACROSS_ZONES in options:
        step = layout.threads_per_core if Option.FULL_CORES in options else 1
        if need and need % step == 0 and (quotas := _even_split(layout, candidates, need, step)):
            picked = 0
            for zone, count in quotas:
                picked |= _packed(layout, options, candidates & zone & ~picked, count)
            return picked
    return _packed(layout, options, candidates, need)


class _Picker:
    """Units come in the order of fewest candidates left, then of id, each within the larger unit that holds it."""

    def __init__(self, layout: CpuLayout, candidates: int, need: int) -> None:
        self.layout, self.left, self.need = layout, candidates, need
        self._zones_are_outer = len(layout.sockets) >= sum(map(bool, layout.zones))
        self._levels = (layout.zones, layout.sockets) if self._zones_are_outer else (layout.sockets, layout.zones)

    def within(self, parents: Sequence[int], units: Sequence[int]) -> list[int]:
        ordered: list[int] = []
        for parent in parents:
            if here := parent & self.left:
                ordered += sorted((u for u in units if u & here), key=lambda u: (u & self.left).bit_count())
        return list(dict.fromkeys(ordered))

    def outer(self) -> list[int]:
        return self.within([self.left], self._levels[0])

    def inner(self) -> list[int]:
        return self.within(self.outer(), self._levels[1])

    def zones(self) -> list[int]:
        return self.outer() if self._zones_are_outer else self.inner()

    def sockets(self) -> list[int]:
        return self.inner() if self._zones_are_outer else self.outer()

    def cores(self) -> list[int]:
        return self.within(self.inner(), self.layout.cores)

    def take(self, cpus: int) -> None:
        self.left &= ~cpus
        self.need -= cpus.bit_count()

    def take_whole(self, units: Sequence[int]) -> None:
        for unit in units:
            if unit & self.left == unit and unit.bit_count() <= self.need:
                self.take(unit)

    def take_threads(self, units: Sequence[int]) -> None:
        for unit in units:
            if self.need:
                self.take(lowest(unit & self.left, self.need))

    def take_by_cache(self) -> None:
        """Whole L3 groups, then the first group whose lowest cores make up exactly what is missing."""
        caches = self.within(self.zones(), self.layout.caches or self.layout.sockets)
        self.take_whole(caches)
        threads = self.layout.threads_per_core
        for cache in caches:
            cores = [core for core in self.layout.cores if core & cache & self.left]
            cpus = union(cores[: -(-self.need // threads)]) & self.left
            if self.need % 2 and threads > 1 and cpus.bit_count() > self.need:
                cpus = lowest(cpus, cpus.bit_count() - 1)
            if cpus.bit_count() == self.need:
                self.take(cpus)


def _packed(layout: CpuLayout, options: frozenset[str], candidates: int, need: int) -> int:
    picker = _Picker(layout, candidates, need)
    picker.take_whole(picker.outer())
    picker.take_whole(picker.inner())
    if Option.ALIGN_BY_CACHE in options:
        picker.take_by_cache()
    if Option.ACROSS_CORES in options:
        picker.take_threads(picker.sockets())
    else:
        # A core with fewer threads than the machine's mean, or more, never counts as whole.
        picker.take_whole([core for core in picker.cores() if core.bit_count() == layout.threads_per_core])
        if picker.need:
            picker.take_threads(picker.cores())
    return candidates & ~picker.left


_Quotas = list[tuple[int, int]]  # a zone's CPUs and how many to take from them, in the order of taking


def _even_split(layout: CpuLayout, candidates: int, need: int, step: int) -> _Quotas | None:
    """Of the splits over the fewest zones, the first that leaves the zones most evenly filled."""
    room = {zone: (zone & candidates).bit_count() for zone in _Picker(layout, candidates, need).zones()}
    steps_per_zone = -(-union(layout.zones).bit_count() // (step * sum(map(bool, layout.zones))))

    def unevenness(quotas: _Quotas) -> int:
        left = dict(room)
        for zone, count in quotas:
            left[zone] -= count
        return sum(count * count for count in left.values())  # orders as the deviation does: the sum is fixed

    for width in range(-(-need // (step * steps_per_zone)), min(need // step, len(room)) + 1):
        splits = (split for zones in combinations(room, width) for split in _splits(zones, room, need, step))
        if best := min(splits, key=unevenness, default=None):
            return best
    return None


def _splits(zones: Sequence[int], room: dict[int, int], need: int, step: int) -> Iterator[_Quotas]:
    """An equal part from each zone, with each way of dealing out the remainder."""
    part = need // len(zones) // step * step
    spare = {zone: (room[zone] - part) // step for zone in zones}
    if min(spare.values()) < 0:
        return
    even = [(zone, part) for zone in zones]
    remainder = (need - part * len(zones)) // step
    if not remainder:
        yield even
        return
    roomy = [zone for zone in zones if spare[zone]]
    for count in range(len(roomy), 0, -1):
        for receivers in combinations(roomy, count):
            if sum(spare[zone] for zone in receivers) >= remainder:
                dealt: _Quotas = []
                for zone in cycle(receivers):
                    if len(dealt) == remainder:
                        break
                    if dealt.count((zone, step)) < spare[zone]:
                        dealt.append((zone, step))
                yield even + dealt
