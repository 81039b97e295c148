"""For how long each node has given no answer, and why. That is what bounds a pod's wait for topology."""

from collections.abc import Iterator
from math import inf

import numpy as np

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask, Numbers, Table
from numafit_scheduler.cache.index import Index
from numafit_scheduler.cache.node import NodeInfo

FLIGHT_SECONDS = 2.0  # a pod that was bound less long ago is about to be counted, however late the node is otherwise


class Waits(Index):
    """An untrusted node has given no answer since it was last trusted, and an unsettled one since its oldest pod in
    flight or maybe-held share arose. A settled node that cannot be predicted has given none since its last news."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._times: Table[str] = cluster.table(-inf, np.float64)
        self._distrusted: Table[str] = cluster.table(False, np.bool_)  # by cause
        self._causes: dict[int, str] = {}  # of the untrusted nodes, by slot
        self.stalled: set[int] = set()
        self.hindered: set[int] = set()  # by a ban, or by a pod that will not go

    def ledger_reviewed(self, node: NodeInfo, has_news: bool) -> None:
        slot, cause = node.slot, node.distrust.partition(": ")[0] if node.exists else ""
        if before := self._causes.pop(slot, ""):
            self._distrusted[before][slot] = False
        if cause:
            self._causes[slot], self._distrusted[cause][slot] = cause, True
        (self.stalled.add if node.exists and node.ledger.delays.stalled else self.stalled.discard)(slot)
        (self.hindered.add if node.ledger.bans or node.ledger.delays.stuck_pods else self.hindered.discard)(slot)
        if node.states and node.ledger.unsettled_since < inf:
            self._times["since"][slot] = node.ledger.unsettled_since
        elif has_news if node.states else not before:
            self._times["since"][slot] = self.cluster.clock()

    def note_flight(self, node: NodeInfo, was_settled: bool, now: float) -> None:
        self._times["last flight"][node.slot] = now
        if was_settled:
            self._times["since"][node.slot] = now

    def run_out(self, nodes: Mask) -> None:
        """For a single look at a cluster, which cannot see for how long these nodes have given no answer."""
        for times in self._times.values():
            times[nodes] = -inf

    def ends(self, seconds: float) -> Numbers:
        """When a wait of this length for each node is over."""
        times = self._times
        ends: Numbers = np.maximum(times["since"] + seconds, times["last flight"] + min(seconds, FLIGHT_SECONDS))
        return ends

    def distrusted(self) -> Iterator[tuple[str, Mask]]:
        """The untrusted nodes, by cause."""
        return iter(self._distrusted.items())
