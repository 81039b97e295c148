"""Reservations, the one way to keep room: a plan for pods that wait until others have left."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import inf

from msgspec import Struct

from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.events import ClusterEvent, Event, Unit
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo


class Reservation(Struct, frozen=True, dict=True):
    unit: Unit
    nominations: Mapping[PodInfo, NodeInfo]  # in the order in which they are to be placed
    leaving: Mapping[NodeInfo, Sequence[PodInfo]] = {}  # besides those that are terminating
    evicts: bool = True  # or else they leave in their own time
    until: float = inf

    @cached_property
    def by_node(self) -> dict[NodeInfo, list[PodInfo]]:
        by_node: dict[NodeInfo, list[PodInfo]] = {}
        for pod, node in self.nominations.items():
            by_node.setdefault(node, []).append(pod)
        return by_node

    @cached_property
    def victims(self) -> dict[PodInfo, None]:
        return {pod: None for pods in self.leaving.values() for pod in pods}

    def awaits_victims(self) -> bool:
        return any(pod in node.pods for node, pods in self.leaving.items() for pod in pods)

    @cached_property
    def priority(self) -> int:
        return max(pod.priority for pod in self.nominations)


class Reservations(Index):
    """A pod's `nominatedNodeName` is a reservation too, whoever set it. That is how one outlives a restart."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self.by_unit: dict[Unit, Reservation] = {}
        self._selected: dict[Callable[[PodInfo], bool], list[Reservation]] = {}  # until any reservation changes
        self._by_node: dict[NodeInfo, dict[Unit, Reservation]] = {}
        self._nominees: dict[str, dict[PodInfo, None]] = {}
        self._nominated: dict[PodInfo, str] = {}  # the nominations that are in force
        self._revoked: dict[PodInfo, str] = {}  # those that are not, though the API server still shows them

    def __bool__(self) -> bool:
        return bool(self.by_unit or self._nominees)

    def __iter__(self) -> Iterator[Reservation]:
        yield from self.by_unit.values()
        for name in self._nominees:
            if node := self.cluster.nodes.get(name):
                yield from self._nominations(node)

    def on(self, node: NodeInfo) -> list[Reservation]:
        return [*self._by_node.get(node, {}).values(), *self._nominations(node)] if self else []

    def slots(self) -> list[int]:
        nominated = (self.cluster.nodes.get(name) for name in self._nominees)
        return [node.slot for node in (*self._by_node, *nominated) if node and node.exists]

    def with_any(self, test: Callable[[PodInfo], bool]) -> list[Reservation]:
        """Those that have such a nominee."""
        if test not in self._selected:
            self._selected[test] = [reservation for reservation in self if any(map(test, reservation.nominations))]
        return self._selected[test]

    def against(self, pod: PodInfo, reservations: Iterable[Reservation]) -> list[Reservation]:
        """Those that the pod must respect, the most important first."""
        unit, now = self.cluster.unit_of(pod), self.cluster.clock()
        others = (c for c in reservations if c.unit is not unit and c.priority >= pod.priority and now < c.until)
        return sorted(others, key=lambda reservation: -reservation.priority)

    def nominated_node(self, pod: PodInfo) -> NodeInfo | None:
        reservation = self.by_unit.get(self.cluster.unit_of(pod))
        node = reservation.nominations.get(pod) if reservation else self.cluster.nodes.get(self._nominated.get(pod, ""))
        return node if node and node.exists else None

    def add(self, reservation: Reservation) -> None:
        """It takes the place of the unit's reservation, if it has one."""
        before = self.by_unit.get(reservation.unit)
        self.end(reservation.unit, successor=reservation)
        self.by_unit[reservation.unit] = reservation
        self._selected.clear()
        for node, pods in reservation.by_node.items():
            self._by_node.setdefault(node, {})[reservation.unit] = reservation
            node.revision += not before or before.by_node.get(node) != pods
        for pod, node in reservation.nominations.items() if self._revoked and reservation.evicts else ():
            if self._revoked.get(pod) == node.name:
                del self._revoked[pod]
                self.nomination_changed(pod)

    def end(self, unit: Unit, successor: Reservation | None = None) -> None:
        if reservation := self.by_unit.pop(unit, None):
            self._selected.clear()
            for node, pods in reservation.by_node.items():
                del self._by_node[node][unit]
                if not self._by_node[node]:
                    del self._by_node[node]
                if successor is None or successor.by_node.get(node) != pods:
                    self.cluster.announce(Event(ClusterEvent.RESERVATION_ENDED, node))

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
        reservation = self.by_unit.get(unit)
        if before:
            del self._nominated[pod], self._nominees[before][pod]
            if not self._nominees[before]:
                del self._nominees[before]
            if (node := self.cluster.nodes.get(before)) and not (reservation and node in reservation.by_node):
                self.cluster.announce(Event(ClusterEvent.RESERVATION_ENDED, node))
        if name:
            self._nominated[pod] = name
            self._nominees.setdefault(name, {})[pod] = None
            if reservation is None and (node := self.cluster.nodes.get(name)):
                node.revision += 1
        # A write can land after the plan behind it has changed. The unit's next attempt puts that right.
        nominated = reservation.nominations.get(pod) if reservation and reservation.evicts else None
        if pod.pending and name != (nominated.name if nominated else ""):
            self.cluster.announce(Event(ClusterEvent.UNIT, pod=pod, unit=unit))

    def _nominations(self, node: NodeInfo) -> Iterator[Reservation]:
        for pod in self._nominees.get(node.name, ()):
            if pod.pending and (unit := self.cluster.unit_of(pod)) not in self.by_unit:
                yield Reservation(unit, {pod: node})
