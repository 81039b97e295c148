"""Keeps pods off cordoned nodes, unless they tolerate that."""

from collections.abc import Iterable, Set

import numpy as np

from numafit.kube.objects import Taint
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Table
from numafit_scheduler.cache.node import CORDON, NodeInfo
from numafit_scheduler.framework.rule import Args, NodeRule, Rejection
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.taints import is_tolerated

_TAINT = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class _Cordons(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self.columns: Table[str] = cluster.table(True, np.bool_)

    def node_changed(self, node: NodeInfo, fields: Set[str]) -> None:
        self.columns["open"][node.slot] = not node.cordoned


class Cordon(NodeRule[bool]):
    name = "NodeUnschedulable"

    def __init__(self, cluster: ClusterState, args: Args) -> None:
        super().__init__(cluster, args)
        self._columns = cluster.index(_Cordons).columns

    def filter(self, pod: PodInfo) -> Mask | None:
        return self._columns["open"] if self.constraint(pod) else None

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Rejection, Mask]]:
        yield Rejection("the node is cordoned"), nodes

    def constraint(self, pod: PodInfo) -> bool:
        """Whether the pod minds a cordon."""
        return not is_tolerated(_TAINT, pod.spec.tolerations)

    def fields(self, constraint: bool) -> Iterable[str]:
        return (CORDON,)

    def admits(self, constraint: bool, node: NodeInfo) -> bool:
        return not (constraint and node.cordoned)
