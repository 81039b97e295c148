"""Works out which pods another exporter's report counts. It names none, so it is matched with a moment in the past."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf
from operator import add, le, sub

from numafit.cache import sized_cache
from numafit.demand import Demand, Role
from numafit.nrt import Report
from numafit.nrt.fingerprint import Method, digest, is_exclusive
from numafit.policy import TopologyPolicy
from numafit.resources import CPU, is_memory
from numafit.zones import Machine, NodeState
from numafit_scheduler.ledger.entry import Entry

MAX_MOMENTS = 128
MAX_SUMS = 64

_Totals = tuple[int, ...]  # in the order of `_resources`


class ReportMatcher:
    """A pod that replaces its like changes neither fingerprint nor totals, so several moments can match.

    The earliest is the safe one. Only time rules it out: within `patience` the exporter has looked again.
    """

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self.moment = -inf  # the last that matched
        self.matches = False  # whether the present report does
        self.has_surplus = False  # it may show what a finished pod has given back
        self._doubted_since = inf  # since when no moment has matched beyond doubt

    def match(self, report: Report, entries: Sequence[Entry], now: float) -> None:
        comparison = _Comparison(report, entries)
        looked = max(self.moment, now - self.patience)
        times = sorted(_times(entries))
        moments = [looked, *[time for time in times if time > looked][-MAX_MOMENTS:]]
        moments += [self.moment, *[time for time in times if self.moment < time < looked][-MAX_MOMENTS:]]

        def first(test: Callable[[float], bool]) -> float | None:
            return next(filter(test, moments), None)

        if report.fingerprint is None:
            found = first(comparison.adds_up)
            if found is not None and comparison.may_count_fewer(found, looked):
                found = None
        elif (found := first(lambda moment: comparison.is_covered(moment) and comparison.is_named(moment))) is not None:
            self._doubted_since = inf
        else:
            self._doubted_since = min(self._doubted_since, now)
            # Excluded pods spoil a fingerprint for good, and so does a held device that has failed the totals.
            if self._doubted_since + self.patience <= now:
                found = first(lambda moment: comparison.is_named(moment) or comparison.adds_up(moment))
        self.matches = found is not None
        if found is not None:
            self.moment = found
            self.has_surplus = comparison.has_finished(found) and not comparison.adds_up(found)

    def deadline(self, entries: Iterable[Entry], now: float) -> float:
        """When time alone may give a later match."""
        times = [time for time in _times(entries) if time > self.moment]
        ends = (time + self.patience + 1e-3 for time in (*times, self._doubted_since))
        return min((end for end in ends if end > now), default=inf)


class _Comparison:
    def __init__(self, report: Report, entries: Sequence[Entry]) -> None:
        self._fingerprint, self._entries, self._machine = report.fingerprint, entries, report.state.machine
        self._used = _used(report.state)
        self._zoned = [e for e in entries if self._machine.is_zoned(e.pod.demand) and not e.pod.refused]

    def is_named(self, moment: float) -> bool:
        assert self._fingerprint
        active = [entry for entry in self._entries if entry.bound_at <= moment < entry.ended_at]
        # Kubelets before 1.34 list a finished pod until it is deleted.
        existing = [entry for entry in self._entries if entry.bound_at <= moment < entry.deleted_at]
        return any(
            digest((entry.pod.namespace, entry.pod.name) for entry in selection) == self._fingerprint.value
            for listed in ((active, existing) if len(existing) > len(active) else (active,))
            for selection in _selections(self._machine, self._fingerprint.method, listed)
        )

    def is_covered(self, moment: float) -> bool:
        """The kubelet lists a pod's name before it has given the pod anything."""
        return all(map(le, self._shown_at(moment), self._used))

    def adds_up(self, moment: float) -> bool:
        return self._explains(self._shown_at(moment))

    def has_finished(self, moment: float) -> bool:
        return any(entry.ended_at <= moment < entry.deleted_at for entry in self._zoned)

    def may_count_fewer(self, moment: float, looked: float) -> bool:
        """Whether the totals also add up without the pod bound last. A kubelet may see ends in another order."""
        sums = {self._total(())}
        for entry in self._zoned:
            if looked < entry.ended_at < inf or (entry.pod.terminating and not entry.ended):
                sums |= {tuple(map(add, each, self._total([entry]))) for each in sums}
                if len(sums) > MAX_SUMS:
                    break
        staying = [e for e in self._zoned if e.bound_at <= moment and not (e.ended or e.pod.terminating)]
        shown = self._total(staying)
        for entry in reversed([entry for entry in staying if entry.bound_at > looked]):
            shown = tuple(map(sub, shown, self._total([entry])))
            if len(sums) > MAX_SUMS or any(self._explains(tuple(map(add, shown, each))) for each in sums):
                return True
        return False

    def _explains(self, shown: _Totals) -> bool:
        if self._machine.policy.topology is TopologyPolicy.SINGLE_NUMA_NODE:
            return shown == self._used
        # RTE charges memory that spans zones to each of them.
        amounts = zip(_resources(self._machine), shown, self._used, strict=True)
        return all(part <= used if is_memory(resource) else part == used for resource, part, used in amounts)

    def _shown_at(self, moment: float) -> _Totals:
        return self._total(entry for entry in self._zoned if entry.bound_at <= moment < entry.ended_at)

    def _total(self, entries: Iterable[Entry]) -> _Totals:
        parts = [_shown(self._machine, entry.pod.demand) for entry in entries]
        return tuple(map(sum, zip(*parts, strict=True))) if parts else (0,) * len(self._used)


def _times(entries: Iterable[Entry]) -> set[float]:
    return {time for entry in entries for time in (entry.bound_at, entry.ended_at, entry.deleted_at)} - {inf}


def _selections(machine: Machine, method: Method, entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    if method is Method.ALL:
        yield entries
    else:  # RTE judges by what the kubelet lists, and others by the spec
        yield [entry for entry in entries if any(_shown(machine, entry.pod.demand))]
        yield [entry for entry in entries if is_exclusive(entry.pod.demand, machine.device_index)]


def _resources(machine: Machine) -> tuple[str, ...]:
    return (CPU, *machine.memory_index, *machine.device_index)


@lru_cache(8192)
def _used(state: NodeState) -> _Totals:
    used: Counter[str] = Counter()
    for zone in range(len(state.machine.zone_ids)):
        used.update({r: amount.allocatable - amount.available for r, amount in state.amounts(zone).items()})
    return tuple(used[resource] for resource in _resources(state.machine))


@sized_cache(1 << 16, lambda _totals, _machine, demand: demand.size)
def _shown(machine: Machine, demand: Demand) -> _Totals:
    """What PodResources lists for a pod, which leaves out plain init containers."""
    shown: Counter[str] = Counter()
    for request in demand.containers:
        if request.role is not Role.INIT:
            shown.update({CPU: request.cpus * machine.policy.static_cpus, **dict(request.memory + request.devices)})
    return tuple(shown[resource] for resource in _resources(machine))
