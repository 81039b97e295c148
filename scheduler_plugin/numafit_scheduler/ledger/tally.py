"""Works out which pods another exporter's report counts. It names none, so it is matched with a moment in the past."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from math import inf

from numafit.demand import Role
from numafit.nrt import Report
from numafit.nrt.fingerprint import Method, digest, is_exclusive
from numafit.policy import TopologyPolicy
from numafit.resources import CPU, is_memory
from numafit.zones import Machine, NodeState
from numafit_scheduler.ledger.entry import Entry

MAX_MOMENTS = 64


def moment_of(report: Report, entries: Collection[Entry], not_before: float, latest: bool) -> float | None:
    """When the node's pods were those that the report counts.

    A pod that replaces its like changes neither fingerprint nor totals, so several moments can match. The earliest is
    the safe one; ask for the `latest` once the exporter must have looked again.
    """
    times = {time for entry in entries for time in (entry.bound_at, entry.ended_at, entry.deleted_at)}
    moments = [*sorted((time for time in times if not_before < time < inf), reverse=True)[:MAX_MOMENTS], not_before]
    if not latest and any(entry.ended for entry in entries):
        moments.reverse()
    used = _used(report.state)
    tests: tuple[Callable[[Report, Counter[str], Collection[Entry], float], bool], ...] = (_by_names, _by_totals)
    return next((moment for test in tests for moment in moments if test(report, used, entries, moment)), None)


def _by_names(report: Report, used: Counter[str], entries: Collection[Entry], moment: float) -> bool:
    if report.fingerprint is None:
        return False
    machine = report.state.machine
    active = [entry for entry in entries if entry.bound_at <= moment < entry.ended_at]
    # Kubelets before 1.34 list a finished pod until it is deleted.
    existing = [entry for entry in entries if entry.bound_at <= moment < entry.deleted_at]
    named = any(
        digest((entry.pod.namespace, entry.pod.name) for entry in selection) == report.fingerprint.value
        for listed in (active, existing)
        for selection in _selections(machine, report.fingerprint.method, listed)
    )
    # The kubelet lists a pod's name before it has given the pod anything.
    return named and _shown(machine, active)[CPU] <= used[CPU]


def _selections(machine: Machine, method: Method, entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    if method is Method.ALL:
        yield entries
    else:  # RTE judges by what the kubelet lists, and others by the spec
        yield [entry for entry in entries if machine.is_zoned(entry.pod.demand)]
        yield [entry for entry in entries if is_exclusive(entry.pod.demand, machine.device_index)]


def _by_totals(report: Report, used: Counter[str], entries: Collection[Entry], moment: float) -> bool:
    machine = report.state.machine
    shown = _shown(machine, [entry for entry in entries if entry.bound_at <= moment < entry.ended_at])
    if machine.policy.topology is TopologyPolicy.SINGLE_NUMA_NODE:
        return shown == used
    # Exporters charge memory that spans zones to each of them.
    return all(shown[r] <= used[r] if is_memory(r) else shown[r] == used[r] for r in shown | used)


def _used(state: NodeState) -> Counter[str]:
    used: Counter[str] = Counter()
    for zone in range(len(state.machine.zone_ids)):
        used.update({r: amount.allocatable - amount.available for r, amount in state.amounts(zone).items()})
    return used


def _shown(machine: Machine, entries: Sequence[Entry]) -> Counter[str]:
    """What PodResources lists for these pods, which leaves out plain init containers."""
    shown: Counter[str] = Counter()
    for request in (r for entry in entries for r in entry.pod.demand.containers if r.role is not Role.INIT):
        shown[CPU] += request.cpus if machine.policy.static_cpus else 0
        shown.update(dict(request.memory) if machine.policy.static_memory else {})
        shown.update({resource: count for resource, count in request.devices if resource in machine.device_index})
    return shown
