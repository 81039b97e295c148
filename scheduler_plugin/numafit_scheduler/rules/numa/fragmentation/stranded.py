"""How much of each resource is free, how much of that no waiting or typical pod can use, and why."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from math import inf

import numpy as np
from msgspec import Struct

from numafit.demand import Amounts, Demand
from numafit.resources import CPU, MEMORY, PODS, is_memory
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask, Numbers, mask_of
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.rules.numa.columns import ZoneColumns, needs_of
from numafit_scheduler.rules.numa.fragmentation.alignment import Alignment

TYPICAL_SHARE = 0.9  # of the running pods that ask for a resource, taken from the most common size down
MAX_SIZES = 32  # that are tried for one resource, of the waiting pods and again of the running ones
MAX_RESOURCES = 32


class Cause(StrEnum):
    """A zone is put to these tests in order. Its cause is the one that stops the pod which gets furthest."""

    UNAVAILABLE = "unavailable"  # the node is cordoned, or not trusted
    SCATTERED = "scattered"  # the zone has less of the resource itself than the pods ask for
    LACKS_CPU = "lacks_cpu"
    LACKS_MEMORY = "lacks_memory"  # or hugepages
    LACKS_OTHER = "lacks_other"  # a device, or anything else that the pods ask for


class Stranded(Struct, frozen=True):
    """In whole CPUs, bytes or devices."""

    allocatable: int
    free: int
    by_cause: dict[Cause, int]
    is_asked_for: bool  # if no pod asks for it, only what lies on unavailable nodes counts as stranded


class _Size(Struct, frozen=True, order=True):
    totals: Amounts
    in_one_zone: Amounts  # what the pod's largest container needs


def find_stranded(cluster: ClusterState, nodes: Iterable[NodeInfo]) -> dict[str, Stranded]:
    """For those of these nodes that have a report. It judges by amounts, and ignores taints and selectors."""
    nodes = [node for node in nodes if node.exists and node.ledger.report]
    if not nodes:
        return {}
    survey = _Survey(cluster, nodes)
    waiting = _count_sizes(pod.demand for pod in cluster.pods.values() if pod.pending)
    running = _count_sizes(pod.demand for node in nodes for pod in node.pods if not pod.is_node_agent)
    return {
        resource: survey.look_at(resource, {*_commonest(waiting, resource, 1), *_commonest(running, resource)})
        for resource in _resources(nodes)
    }


class _Survey:
    def __init__(self, cluster: ClusterState, nodes: Sequence[NodeInfo]) -> None:
        self._totals, self._columns = cluster.index(Totals), cluster.index(ZoneColumns)
        self._alignment = cluster.index(Alignment)
        self._counted = mask_of(cluster.size, (node.slot for node in nodes))
        self._available = self._columns.trusted & mask_of(cluster.size, (n.slot for n in nodes if not n.cordoned))
        self._enough: dict[_Size, dict[str, Mask]] = {}

    def look_at(self, resource: str, sizes: Iterable[_Size]) -> Stranded:
        unit, causes = 1000 if resource == CPU else 1, list(Cause)
        allocatable = self._totals.allocatable[resource] * self._counted / unit
        free = self._totals.free[resource].clip(0) * self._counted / unit
        by_size = [self._tests_passed(resource, size) for size in sizes]
        passed = np.max(by_size or [np.full(self._columns.free.shape, len(causes))], axis=0) * self._available
        in_zones = np.floor(self._columns.free.get(resource, np.full(passed.shape, inf)))
        in_zones[:, ~self._available] = inf
        left = (free - in_zones.sum(axis=0, where=passed == len(causes))).clip(0)
        by_cause = np.zeros(len(causes) + 1)
        for amounts, stopped_at in zip(in_zones, passed, strict=True):
            stranded = np.minimum(left, amounts) * (stopped_at < len(causes))
            by_cause += np.bincount(stopped_at, stranded, len(by_cause))
            left -= stranded
        found = dict(zip(causes, map(int, by_cause), strict=False))
        return Stranded(int(allocatable.sum()), int(free.sum()), found, bool(by_size))

    def _tests_passed(self, resource: str, size: _Size) -> Numbers:
        """For each zone of an available node, until the first that fails."""
        enough = self._enough.get(size) or self._enough.setdefault(size, self._has_enough(size))
        passes = np.ones(self._columns.free.shape, np.bool_)
        count: Numbers = passes.astype(np.int8)
        for tested in ([resource], [CPU], filter(is_memory, enough), enough):
            for each in tested:
                passes &= enough.get(each, True)
            count += passes
        return count

    def _has_enough(self, size: _Size) -> dict[str, Mask]:
        """By resource: the zones that have it for such a pod, alone or together with the node's other zones."""
        free = self._totals.free
        enough = {r: free[r] >= float(n) if r in free else np.zeros_like(self._counted) for r, n in size.totals}
        may_span = self._alignment.may_span(size.in_one_zone)
        for resource, need in size.in_one_zone:
            enough[resource] = (self._alignment.fits(((resource, need),)) | may_span) & enough.get(resource, True)
        return enough


def _resources(nodes: Sequence[NodeInfo]) -> list[str]:
    machines = (node.ledger.report.state.machine for node in nodes if node.ledger.report)
    counts = Counter(r for each in machines for r in (*each.memory_index, *each.device_index) if r != MEMORY)
    offered = {resource for node in nodes for resource, amount in node.allocatable.items() if amount} - {CPU, PODS}
    return [CPU, MEMORY, *sorted(sorted(counts.keys() & offered, key=lambda r: (-counts[r], r))[:MAX_RESOURCES])]


def _count_sizes(demands: Iterable[Demand]) -> list[tuple[_Size, int]]:
    """Of the pods that may be zoned, the most common first."""
    sizes: Counter[_Size] = Counter()
    for demand, count in Counter(demands).items():
        if demand.may_be_zoned:
            main = max(demand.containers, key=lambda c: (sum(n for _, n in c.devices), c.cpus, c.memory))
            sizes[_Size(demand.totals, needs_of(main))] += count
    return sorted(sizes.items(), key=lambda each: (-each[1], each[0]))


def _commonest(sizes: Sequence[tuple[_Size, int]], resource: str, share: float = TYPICAL_SHARE) -> Iterable[_Size]:
    asking = [(size, count) for size, count in sizes if any(asked == resource for asked, _ in size.totals)]
    left = share * sum(count for _, count in asking)
    for size, count in asking[:MAX_SIZES]:
        if left > 0:
            yield size
        left -= count
