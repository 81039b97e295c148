"""For how long each node has given no answer, and why. That is what bounds a pod's wait for topology."""

from math import inf

import numpy as np

from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Numbers, Table
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.ledger import Untrusted

FLIGHT_SECONDS = 2.0  # a pod that was bound less long ago is about to be counted, however late the node is otherwise


class Waits(Index):
    """An untrusted node has given no answer since it was last trusted, and an unsettled one since its oldest pod in
    flight or maybe-held share arose. A settled node that cannot be predicted has given none since its last news."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._times: Table[str] = cluster.table(-inf, np.float64)
        self._polls: Table[str] = cluster.table(0, np.float64)
        self.distrusted: Table[Untrusted] = cluster.table(False, np.bool_)  # the untrusted nodes, by cause
        self._causes: dict[int, Untrusted] = {}  # of the untrusted nodes, by slot
        self.stalled: set[int] = set()
        self.hindered: set[int] = set()  # by a ban, or by a pod that will not go

    def ledger_reviewed(self, node: NodeInfo, has_news: bool) -> None:
        slot, cause = node.slot, node.distrust.state if node.exists and node.distrust else None
        if before := self._causes.pop(slot, None):
            self.distrusted[before][slot] = False
        if cause:
            self._causes[slot], self.distrusted[cause][slot] = cause, True
        (self.stalled.add if node.exists and node.ledger.delays.stalled else self.stalled.discard)(slot)
        (self.hindered.add if node.ledger.bans or node.ledger.delays.stuck_pods else self.hindered.discard)(slot)
        self._polls["polls"][slot] = node.ledger.polls if node.states else 0
        if node.states and node.ledger.delays.oldest < inf:
            self._times["since"][slot] = node.ledger.delays.oldest
        elif has_news if node.states else not before:
            self._times["since"][slot] = self.cluster.clock()

    def pod_committed(self, node: NodeInfo, was_settled: bool) -> None:
        self._times["last flight"][node.slot] = now = self.cluster.clock()
        if was_settled:
            self._times["since"][node.slot] = now

    def run_out(self, nodes: Mask) -> None:
        """For a single look at a cluster, which cannot see for how long these nodes have given no answer."""
        for times in self._times.values():
            times[nodes] = -inf

    def ends(self, seconds: float, pod_since: float = inf) -> Numbers:
        """When a wait of this length for each node is over. Nodes that take turns at being late do not prolong it."""
        ends = np.minimum(self._times["since"], pod_since) + self._polls["polls"] + seconds
        latest: Numbers = np.maximum(ends, self._times["last flight"] + min(seconds, FLIGHT_SECONDS))
        return latest
