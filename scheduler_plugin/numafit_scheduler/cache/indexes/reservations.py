"""Claims, the one way to keep room: a plan for pods that wait until others have left."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec import Struct

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.events import Change, Event, Unit
from numafit_scheduler.cache.index import Index
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo


class Claim(Struct, frozen=True, dict=True):
    unit: Unit
    seats: Mapping[PodInfo, NodeInfo]  # in the order in which they are to be placed
    leaving: Mapping[NodeInfo, Sequence[PodInfo]] = {}  # besides those that are terminating
    evicts: bool = True  # or else they leave in their own time
    until: float = inf

    @cached_property
    def by_node(self) -> dict[NodeInfo, list[PodInfo]]:
        by_node: dict[NodeInfo, list[PodInfo]] = {}
        for pod, node in self.seats.items():
            by_node.setdefault(node, []).append(pod)
        return by_node

    @cached_property
    def victims(self) -> dict[PodInfo, None]:
        return {pod: None for pods in self.leaving.values() for pod in pods}

    def awaits_victims(self) -> bool:
        return any(pod in node.pods for node, pods in self.leaving.items() for pod in pods)

    @cached_property
    def priority(self) -> int:
        return max(pod.priority for pod in self.seats)


class Claims(Index):
    """A pod's `nominatedNodeName` is a claim too, whoever set it. That is also how claims outlive a restart."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self.by_unit: dict[Unit, Claim] = {}
        self._selected: dict[Callable[[PodInfo], bool], list[Claim]] = {}  # until any claim changes
        self._by_node: dict[NodeInfo, dict[Unit, Claim]] = {}
        self._nominees: dict[str, dict[PodInfo, None]] = {}
        self._nominated: dict[PodInfo, str] = {}  # the nominations that are in force
        self._revoked: dict[PodInfo, str] = {}  # those that are not, though the API server still shows them

    def __bool__(self) -> bool:
        return bool(self.by_unit or self._nominees)

    def __iter__(self) -> Iterator[Claim]:
        yield from self.by_unit.values()
        for name in self._nominees:
            if node := self.cluster.nodes.get(name):
                yield from self._nominations(node)

    def on(self, node: NodeInfo) -> list[Claim]:
        return [*self._by_node.get(node, {}).values(), *self._nominations(node)] if self else []

    def with_any(self, test: Callable[[PodInfo], bool]) -> list[Claim]:
        """Those that have such a claimant."""
        if test not in self._selected:
            self._selected[test] = [claim for claim in self if any(map(test, claim.seats))]
        return self._selected[test]

    def against(self, pod: PodInfo, claims: Iterable[Claim]) -> list[Claim]:
        """Those that the pod must respect, the most important first."""
        unit, now = self.cluster.unit_of(pod), self.cluster.clock()
        others = (c for c in claims if c.unit is not unit and c.priority >= pod.priority and now < c.until)
        return sorted(others, key=lambda claim: -claim.priority)

    def seat_of(self, pod: PodInfo) -> NodeInfo | None:
        claim = self.by_unit.get(self.cluster.unit_of(pod))
        node = claim.seats.get(pod) if claim else self.cluster.nodes.get(self._nominated.get(pod, ""))
        return node if node and node.exists else None

    def add(self, claim: Claim) -> None:
        """It takes the place of the unit's claim, if it has one."""
        before = self.by_unit.get(claim.unit)
        self._remove(claim.unit, claim)
        self.by_unit[claim.unit] = claim
        self._selected.clear()
        for node, pods in claim.by_node.items():
            self._by_node.setdefault(node, {})[claim.unit] = claim
            node.revision += not before or before.by_node.get(node) != pods
        for pod, node in claim.seats.items() if self._revoked and claim.evicts else ():
            if self._revoked.get(pod) == node.name:
                del self._revoked[pod]
                self.nomination_changed(pod)

    def end(self, unit: Unit) -> None:
        self._remove(unit, None)

    def revoke(self, pod: PodInfo) -> None:
        """Its nomination keeps no room from now on."""
        if pod in self._nominated:
            self._revoked[pod] = pod.nominated
            self.nomination_changed(pod)

    def nomination_changed(self, pod: PodInfo) -> None:
        if self._revoked.get(pod, pod.nominated) != pod.nominated:
            del self._revoked[pod]
        before, name = self._nominated.get(pod, ""), pod.nominated if pod.pending and pod not in self._revoked else ""
        if name == before:
            return
        self._selected.clear()
        unit = self.cluster.unit_of(pod)
        claim = self.by_unit.get(unit)
        if before:
            del self._nominated[pod], self._nominees[before][pod]
            if not self._nominees[before]:
                del self._nominees[before]
            if claim is None:
                self.cluster.announce(Event(Change.CLAIM_ENDED, self.cluster.nodes.get(before)))
        if name:
            self._nominated[pod] = name
            self._nominees.setdefault(name, {})[pod] = None
            if claim is None and (node := self.cluster.nodes.get(name)):
                node.revision += 1
        # A write can land after the plan behind it has changed. The unit's next attempt puts that right.
        seat = claim.seats.get(pod) if claim and claim.evicts else None
        if pod.pending and name != (seat.name if seat else ""):
            self.cluster.announce(Event(Change.UNIT, pod=pod, unit=unit))

    def _nominations(self, node: NodeInfo) -> Iterator[Claim]:
        for pod in self._nominees.get(node.name, ()):
            if pod.pending and (unit := self.cluster.unit_of(pod)) not in self.by_unit:
                yield Claim(unit, {pod: node})

    def _remove(self, unit: Unit, successor: Claim | None) -> None:
        if claim := self.by_unit.pop(unit, None):
            self._selected.clear()
            for node, pods in claim.by_node.items():
                del self._by_node[node][unit]
                if not self._by_node[node]:
                    del self._by_node[node]
                if successor is None or successor.by_node.get(node) != pods:
                    self.cluster.announce(Event(Change.CLAIM_ENDED, node))
