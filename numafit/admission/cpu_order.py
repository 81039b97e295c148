"""Which CPU ids the static policy picks.

The ids matter because a plain init container keeps its CPUs, and the next container reuses them only if they
happen to come first in this order.
"""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from numafit.admission.even_split import even_split
from numafit.bits import lowest, union
from numafit.policy import Option
from numafit.zones import CpuLayout


@lru_cache(4096)
def pick(layout: CpuLayout, options: frozenset[str], candidates: int, need: int) -> tuple[int, ...]:
    """`need` of the candidates, of which there must be enough. Where kubelet releases differ, each one's pick."""
    if Option.ACROSS_ZONES in options:
        step = layout.threads_per_core if Option.FULL_CORES in options else 1
        if need and need % step == 0 and (quotas := _quotas(layout, candidates, need, step)):
            picked = 0
            for zone, count in quotas:
                picked |= _packed(layout, options, candidates & zone & ~picked, count)
            return (picked,)
    picked = _packed(layout, options, candidates, need)
    if (
        Option.ALIGN_BY_CACHE in options
        and (older := _packed(layout, options, candidates, need, before_1_34=True)) != picked
    ):
        return picked, older
    return (picked,)


class _Units(Struct, frozen=True):
    """The sets of CPUs that the kubelet takes whole."""

    zones_are_outer: bool
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    smallest: int  # the size of the smallest of those
    cores: dict[int, list[int]]  # by inner unit
    caches: tuple[int, ...]


@lru_cache(1024)
def _units(layout: CpuLayout) -> _Units:
    zones = tuple(filter(None, layout.zones))
    zones_are_outer = len(layout.sockets) >= len(zones)
    outer, inner = (zones, layout.sockets) if zones_are_outer else (layout.sockets, zones)
    cores = {unit: [core for core in layout.cores if core & unit] for unit in inner}
    # The kubelet does not see an L3 cache that covers just one zone, or one core, and goes by the socket instead.
    caches = [cache for cache in layout.caches if cache not in zones and cache.bit_count() > layout.threads_per_core]
    caches += filter(None, (socket & ~union(caches) for socket in layout.sockets))
    smallest = min(map(int.bit_count, outer + inner), default=0)
    return _Units(zones_are_outer, outer, inner, smallest, cores, tuple(sorted(caches, key=lowest)))


class _Picker:
    """Units come in the order of fewest candidates left, then of id, each within the larger unit that holds it."""

    def __init__(self, layout: CpuLayout, candidates: int, need: int) -> None:
        self.layout, self.left, self.need = layout, candidates, need
        self.units = _units(layout)

    def by_room(self, units: Sequence[int], within: int) -> list[int]:
        left = self.left
        found = [unit for unit in units if unit & within & left]
        if len(found) > 1:
            found.sort(key=lambda unit: (unit & left).bit_count())
        return found

    def nested(self, parents: Sequence[int], units: Sequence[int]) -> list[int]:
        return list(dict.fromkeys([unit for parent in parents for unit in self.by_room(units, parent)]))

    def outer(self) -> list[int]:
        return self.by_room(self.units.outer, self.left)

    def inner(self) -> list[int]:
        outer = self.outer()
        return outer if self.units.inner == self.units.outer else self.nested(outer, self.units.inner)

    def zones(self) -> list[int]:
        return self.outer() if self.units.zones_are_outer else self.inner()

    def sockets(self) -> list[int]:
        return self.inner() if self.units.zones_are_outer else self.outer()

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

    def take_whole_cores(self) -> None:
        """A core with fewer threads than the machine's mean, or more, never counts as whole."""
        threads = self.layout.threads_per_core
        for unit in self.inner():
            for core in self.units.cores[unit]:
                if self.need < threads:
                    return
                if core & self.left == core and core.bit_count() == threads:
                    self.take(core)

    def take_by_cache(self, before_1_34: bool) -> None:
        """Whole L3 groups, then the first group whose lowest cores make up exactly what is missing."""
        caches = self.nested(self.zones(), self.units.caches)
        self.take_whole(caches)
        threads = self.layout.threads_per_core
        for cache in caches:
            cores = [core for core in self.layout.cores if core & cache & self.left]
            cpus = union(cores[: self.need // threads if before_1_34 else -(-self.need // threads)]) & self.left
            if self.need % 2 and threads > 1 and cpus.bit_count() > self.need:
                cpus = lowest(cpus, cpus.bit_count() - 1)
            if cpus.bit_count() == self.need:
                self.take(cpus)


def _packed(layout: CpuLayout, options: frozenset[str], candidates: int, need: int, before_1_34: bool = False) -> int:
    picker = _Picker(layout, candidates, need)
    if need >= picker.units.smallest:
        picker.take_whole(picker.outer())
        picker.take_whole(picker.inner())
    if Option.ALIGN_BY_CACHE in options:
        picker.take_by_cache(before_1_34)
    if Option.ACROSS_CORES in options:
        picker.take_threads(picker.sockets())
    else:
        picker.take_whole_cores()
        for unit in picker.inner() if picker.need else ():
            picker.take_threads(picker.by_room(picker.units.cores[unit], unit))
    return candidates & ~picker.left


def _quotas(layout: CpuLayout, candidates: int, need: int, step: int) -> list[tuple[int, int]]:
    """Each zone's CPUs and how many to take from them, in the order of taking."""
    zones = _Picker(layout, candidates, need).zones()
    steps_per_zone = -(-union(layout.zones).bit_count() // (step * sum(map(bool, layout.zones))))
    room = [(zone & candidates).bit_count() for zone in zones]
    fewest = -(-need // (step * steps_per_zone))
    return [(zones[index], count) for index, count in even_split(room, need, step, fewest)]
