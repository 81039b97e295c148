"""What the pods of each priority request on each node, to find where evicting could make room."""

from collections import Counter

import numpy as np

from numafit.resources import PODS
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import Numbers, Table
from numafit_scheduler.state.index import Index
from numafit_scheduler.state.node import NodeInfo


class Priorities(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._requested: Table[tuple[int, str]] = cluster.table(0, np.float64)
        self._pods: Counter[int] = Counter()

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        self._charge(pod, node.slot, 1)

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        self._charge(pod, node.slot, -1)

    def any_below(self, priority: float) -> bool:
        return any(count and level < priority for level, count in self._pods.items())

    def requested_below(self, priority: float, resource: str) -> Numbers:
        columns = (column for (level, r), column in self._requested.items() if r == resource and level < priority)
        return sum(columns, np.zeros(self.cluster.size))

    def lowest(self) -> Numbers:
        """The lowest priority on each node, and infinity where there is no pod."""
        lowest = np.full(self.cluster.size, np.inf)
        for level in sorted(self._pods, reverse=True):
            lowest[self._requested[level, PODS] > 0] = level
        return lowest

    def _charge(self, pod: PodInfo, slot: int, sign: int) -> None:
        priority = pod.priority
        self._pods[priority] += sign
        for resource, amount in pod.demand.totals:
            self._requested[priority, resource][slot] += float(sign * amount)
