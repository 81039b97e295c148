"""How much of each resource is free, how much of that no waiting or typical zoned pod can use, and why."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from math import inf

import numpy as np
from msgspec import Struct

from numafit.demand import Amounts, Demand
from numafit.resources import CPU, MEMORY, PODS, is_memory
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Numbers, Table, mask_of
from numafit_scheduler.cache.devices.claims import Claims
from numafit_scheduler.cache.devices.selections import Selections
from numafit_scheduler.cache.devices.stock import stock_of, with_claimed
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.columns import ZoneColumns, needs_of
from numafit_scheduler.rules.numa.fragmentation.alignment import Alignment

TYPICAL_SHARE = 0.9  # of the running pods that ask for a resource, taken from the most common size down
MAX_SIZES = 32  # that are tried for one resource, of the waiting pods and again of the running ones
MAX_RESOURCES = 32

_Counts = list[tuple[Demand, int]]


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


class _Size(Struct, frozen=True):
    totals: Amounts
    in_one_zone: Amounts  # what the pod's largest container needs


class Stranding(Index):
    """Counts the running pods by size as they come and go, since a scrape of the metrics holds up the scheduler."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        cluster.index(Alignment)
        self._claims, self._selections = cluster.index(Claims), cluster.index(Selections)
        pods = (pod for node in cluster.nodes.values() for pod in node.pods)
        self._running = dict(Counter(pod.demand for pod in pods if _is_counted(pod)))

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        if _is_counted(pod):
            self._running[pod.demand] = self._running.get(pod.demand, 0) + 1

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        if _is_counted(pod) and (left := self._running.pop(pod.demand) - 1):
            self._running[pod.demand] = left

    def on(self, nodes: Iterable[NodeInfo]) -> dict[str, Stranded]:
        """For those of these nodes that have a report. It judges by amounts, and ignores taints and selectors."""
        if not (nodes := [node for node in nodes if node.exists and node.ledger.report]):
            return {}
        pending, placed = Counter[Demand](), Counter(self._running)
        for pod in [pod for pod in self.cluster.pods.values() if pod.claims or not pod.node]:
            if pod.pending:
                pending[with_claimed(pod.demand, self._selections.wanted_by(pod)) if pod.claims else pod.demand] += 1
            elif pod.node and not (pod.finished or pod.is_node_agent):
                placed[with_claimed(pod.demand, self._claims.given_to(pod))] += 1
        survey, waiting, running = _Survey(self.cluster, nodes), _by_resource(pending), _by_resource(placed)
        return {
            r: survey.look_at(r, {*_commonest(waiting[r], 1), *_commonest(running[r], TYPICAL_SHARE)})
            for r in (*_resources(nodes), *sorted(survey.drivers)[:MAX_RESOURCES])
        }


class _Survey:
    def __init__(self, cluster: ClusterState, nodes: Sequence[NodeInfo]) -> None:
        totals, self._columns = cluster.index(Totals), cluster.index(ZoneColumns)
        self.drivers: Table[str] = Table(0, np.float64, cluster.size)  # how many DRA devices each node has of each
        unclaimed: Table[str] = Table(0, np.float64, cluster.size)
        for node in nodes:
            for table, stock in zip((self.drivers, unclaimed), stock_of(cluster, node), strict=True):
                for driver, count in stock.in_node.items():
                    table[driver][node.slot] = count
        self._allocatable, self._free = {**totals.allocatable, **self.drivers}, {**totals.free, **unclaimed}
        self._alignment, self._present = cluster.index(Alignment), cluster.present
        self._counted = mask_of(cluster.size, (node.slot for node in nodes))
        self._available = self._columns.trusted & mask_of(cluster.size, (n.slot for n in nodes if not n.cordoned))
        self._known: dict[_Size, tuple[Mask, dict[str, Mask]]] = {}

    def look_at(self, resource: str, sizes: Iterable[_Size]) -> Stranded:
        unit, causes = 1000 if resource == CPU else 1, list(Cause)
        allocatable = self._allocatable.get(resource, 0) * self._counted / unit
        free = np.maximum(self._free.get(resource, 0), 0) * self._counted / unit
        passed: Numbers = np.zeros(self._columns.free.shape, np.int8)
        for size in sizes:
            passed = np.maximum(passed, self._tests_passed(resource, size))
        is_asked_for = bool(passed.any())
        passed = np.where(passed, passed, len(causes)) * self._available  # what nobody wants is not stranded
        in_zones = np.floor(self._columns.free.get(resource, np.full(passed.shape, inf)))
        in_zones[:, ~self._available] = inf
        left = (free - in_zones.sum(axis=0, where=passed == len(causes))).clip(0)
        by_cause = np.zeros(len(causes) + 1)
        for amounts, stopped_at in zip(in_zones, passed, strict=True):
            stranded = np.minimum(left, amounts) * (stopped_at < len(causes))
            by_cause += np.bincount(stopped_at, stranded, len(by_cause))
            left -= stranded
        found = dict(zip(causes, map(int, by_cause), strict=False))
        return Stranded(int(allocatable.sum()), int(free.sum()), found, is_asked_for)

    def _tests_passed(self, resource: str, size: _Size) -> Numbers:
        """For each zone, until the first that fails. It is 0 on the nodes that are not meant for such a pod."""
        if size not in self._known:
            self._known[size] = self._meant_for(size), self._has_enough(size)
        meant, enough = self._known[size]
        passes = np.broadcast_to(meant, self._columns.free.shape).copy()
        count: Numbers = passes.astype(np.int8)
        for tested in ([resource], [CPU], filter(is_memory, enough), enough):
            for each in tested:
                passes &= enough.get(each, True)
            count += passes
        return count

    def _meant_for(self, size: _Size) -> Mask:
        """The nodes that offer all that the pod asks for, unless it is too large for every node."""
        offering = holding = self._present
        for resource, amount in size.totals:
            allocatable = self._allocatable.get(resource, 0)
            offering, holding = offering & (allocatable > 0), holding & (allocatable >= float(amount))
        return offering & holding.any()

    def _has_enough(self, size: _Size) -> dict[str, Mask]:
        """By resource: the zones that have it for such a pod, alone or together with the node's other zones."""
        free = self._free
        enough = {r: free[r] >= float(n) if r in free else np.zeros_like(self._counted) for r, n in size.totals}
        may_span = self._alignment.may_span(size.in_one_zone)
        for resource, need in size.in_one_zone:
            enough[resource] = (self._alignment.fits(((resource, need),)) | may_span) & enough.get(resource, True)
        return enough


def _is_counted(pod: PodInfo) -> bool:
    """The size of a pod with resource claims is known only from those, so it is looked up when it is needed."""
    return not (pod.is_node_agent or pod.spec.resource_claims)


def _resources(nodes: Sequence[NodeInfo]) -> list[str]:
    machines = (node.ledger.report.state.machine for node in nodes if node.ledger.report)
    counts = Counter(r for each in machines for r in (*each.memory_index, *each.device_index) if r != MEMORY)
    offered = {resource for node in nodes for resource, amount in node.allocatable.items() if amount} - {CPU, PODS}
    return [CPU, MEMORY, *sorted(sorted(counts.keys() & offered, key=lambda r: (-counts[r], r))[:MAX_RESOURCES])]


def _by_resource(counts: Mapping[Demand, int]) -> defaultdict[str, _Counts]:
    """How many of the pods that may be zoned have each demand, under each resource that it asks for."""
    asking: defaultdict[str, _Counts] = defaultdict(list)
    for entry in counts.items():
        for resource, _ in entry[0].totals if entry[0].may_be_zoned else ():
            asking[resource].append(entry)
    return asking


def _commonest(counts: _Counts, share: float) -> Iterator[_Size]:
    """Of equally common ones, the smaller come first."""
    left = share * sum([count for _, count in counts])
    for demand, count in heapq.nsmallest(MAX_SIZES, counts, key=lambda each: (-each[1], each[0].totals)):
        if left > 0:
            main = max(demand.containers, key=lambda c: (sum(n for _, n in c.devices), c.cpus, c.memory))
            yield _Size(demand.totals, needs_of(main))
        left -= count
