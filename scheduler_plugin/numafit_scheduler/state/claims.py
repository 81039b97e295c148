"""Claims, the one way to keep room: a plan for pods that wait until others have left."""

from math import inf

from msgspec import Struct

from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.events import Change, Event, Unit
from numafit_scheduler.state.index import Index
from numafit_scheduler.state.node import NodeInfo


class Claim(Struct, frozen=True):
    unit: Unit
    seats: dict[NodeInfo, list[PodInfo]]  # in the order of admission
    leaving: frozenset[PodInfo] = frozenset()  # besides those that are terminating
    evicts: bool = False  # or else they leave in their own time
    until: float = inf


class Claims(Index):
    """A pod's `nominatedNodeName` is a claim too, whoever set it. That is also how claims outlive a restart."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self.by_unit: dict[Unit, Claim] = {}
        self._by_node: dict[NodeInfo, dict[Unit, Claim]] = {}
        self._nominees: dict[str, dict[PodInfo, None]] = {}
        self._nominated: dict[PodInfo, str] = {}

    def on(self, node: NodeInfo) -> list[Claim]:
        if not (self._by_node or self._nominees):
            return []
        nominees = (pod for pod in self._nominees.get(node.name, ()) if pod.pending and pod not in node.pods)
        nominations = (Claim(self.cluster.unit_of(pod), {node: [pod]}) for pod in nominees)
        return [*self._by_node.get(node, {}).values(), *(c for c in nominations if c.unit not in self.by_unit)]

    def add(self, claim: Claim) -> None:
        self.end(claim.unit)
        self.by_unit[claim.unit] = claim
        for node in claim.seats:
            self._by_node.setdefault(node, {})[claim.unit] = claim

    def end(self, unit: Unit) -> None:
        if claim := self.by_unit.pop(unit, None):
            for node in claim.seats:
                del self._by_node[node][unit]
                if not self._by_node[node]:
                    del self._by_node[node]
                self.cluster.announce(Event(Change.CLAIM_ENDED, node))

    def nomination_changed(self, pod: PodInfo) -> None:
        if before := self._nominated.pop(pod, None):
            del self._nominees[before][pod]
            if not self._nominees[before]:
                del self._nominees[before]
            self.cluster.announce(Event(Change.CLAIM_ENDED, self.cluster.nodes.get(before)))
        if pod.nominated:
            self._nominated[pod] = pod.nominated
            self._nominees.setdefault(pod.nominated, {})[pod] = None
