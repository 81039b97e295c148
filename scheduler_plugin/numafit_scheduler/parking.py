"""Units that found no place, each with the events that could give it one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf

import numpy as np
from msgspec import Struct

from numafit.demand import Demand
from numafit_scheduler.config import Profile
from numafit_scheduler.parked_claimants import ParkedClaimants
from numafit_scheduler.plan.planner import Hold, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.resources import Resources
from numafit_scheduler.rules.rule import Rule, Why
from numafit_scheduler.rules.topology import Topology
from numafit_scheduler.state.columns import Table, slots_of
from numafit_scheduler.state.events import Change, Event, Unit
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.state.totals import Totals
from numafit_scheduler.state.zone_columns import ZoneColumns, needs_of

_Need = tuple[str, str]  # the rule that counts it, and the resource
_ALL_NODES = -1
# The test for room skips nodes on behalf of both rules that count it, so the events of both must prompt it.
_ROOM_CHANGES = Resources.wakes | Topology.wakes


class Ticket(Struct):
    holds: Sequence[Hold]
    since: float
    row: int
    needs: dict[_Need, float]  # the least that any of its pods needs
    short_of_room: int = 0  # a bit for each node that only lacked room


class ParkingLot:
    """Room coming free is the one frequent event. It is matched against all parked units at once, as columns."""

    def __init__(self, planner: Planner) -> None:
        self._planner, cluster = planner, planner.cluster
        self._totals, self._zones = cluster.index(Totals), cluster.index(ZoneColumns)
        self.tickets: dict[Unit, Ticket] = {}
        self._rows: dict[int, Unit] = {}
        self._free_rows: list[int] = []
        self._needs: Table[_Need] = Table(0, np.float64, 64)
        self._flags: Table[str] = Table(False, np.bool_, 64)
        self._least: dict[_Need, float] | None = None  # that any unit short of room needs; None after a change
        self._claimants = ParkedClaimants(cluster, self._with_room_on)
        self._waiting: dict[Unit, int] = {}  # a bit for each node whose evidence it waits for
        self._listeners: defaultdict[Change, dict[Unit, list[tuple[Rule, PodInfo]]]] = defaultdict(dict)

    def park(self, unit: Unit, holds: Sequence[Hold], now: float) -> None:
        self.remove(unit)
        ticket = self.tickets[unit] = Ticket(holds, now, self._new_row(unit), self._least_needs(holds))
        for hold in holds:
            for diagnosis in hold.diagnoses:
                for rejection in diagnosis.rejections:
                    if rejection.rule.counts_room and rejection.objection.why is Why.EVIDENCE:
                        self._waiting[unit] = self._waiting.get(unit, 0) | rejection.slots
                    else:
                        self._listen(unit, rejection.rule, diagnosis.pod, rejection.slots)
            for rule, pod in hold.narrowed_by:
                self._listen(unit, rule, pod, _ALL_NODES)
            if hold.lacks_totals:
                ticket.needs, ticket.short_of_room = {}, _ALL_NODES
        self._claimants.park(unit, holds)
        self._least = None
        self._flags["short of room"][ticket.row] = bool(ticket.short_of_room)
        for need, amount in ticket.needs.items():
            self._needs[need][ticket.row] = amount

    def remove(self, unit: Unit) -> None:
        if ticket := self.tickets.pop(unit, None):
            del self._rows[ticket.row]
            self._least = None
            self._free_rows.append(ticket.row)
            self._needs.clear_slot(ticket.row)
            self._flags.clear_slot(ticket.row)
            self._waiting.pop(unit, None)
            self._claimants.remove(unit)
            for listeners in self._listeners.values():
                listeners.pop(unit, None)
            if not self.tickets:
                self._needs.clear()

    def woken_by(self, events: Sequence[Event]) -> Iterator[tuple[Unit, NodeInfo | None]]:
        """With the node, where nothing but its room woke the unit."""
        if not self.tickets:
            return
        if any(event.change is Change.NODE for event in events):
            yield from ((unit, None) for unit, ticket in self.tickets.items() if ticket.holds[0].why is not Why.GANG)
            return
        for event in events:
            for unit, listeners in self._listeners[event.change].items():
                if any(rule.is_helped(pod, event) for rule, pod in listeners):
                    yield unit, None
        if self._waiting and (
            evidence := sum({1 << e.node.slot for e in events if e.node and e.change is Change.ZONES})
        ):
            yield from ((unit, None) for unit, slots in self._waiting.items() if slots & evidence)
        for node in {event.node: None for event in events if event.node and event.change in _ROOM_CHANGES}:
            yield from ((unit, node) for unit in self._with_room_on(node))
        yield from ((unit, None) for unit in self._claimants.woken_by(events))

    def has_room(self, unit: Unit, node: NodeInfo) -> bool:
        return all(amount <= self._room(node, need) for need, amount in self.tickets[unit].needs.items())

    def _with_room_on(self, node: NodeInfo) -> Iterator[Unit]:
        hopeful = self._flags["short of room"]
        if self._least is None:
            self._least = {need: float(a.min(initial=inf, where=hopeful)) for need, a in self._needs.items()}
        for need, least in self._least.items():
            if least > self._room(node, need):  # the usual case, without a pass over the units
                return iter(())
        for need, amounts in self._needs.items():
            hopeful = hopeful & (amounts <= self._room(node, need))
        units = (self._rows[row] for row in slots_of(hopeful))
        return (unit for unit in units if self.tickets[unit].short_of_room >> node.slot & 1)

    def _room(self, node: NodeInfo, need: _Need) -> float:
        rule, resource = need
        if rule == Topology.name:
            return self._zones.largest(node, resource)
        free = self._totals.free.get(resource)
        return 0 if free is None else max(0, float(free[node.slot]))

    def _listen(self, unit: Unit, rule: Rule, pod: PodInfo, slots: int) -> None:
        if rule.counts_room:
            self.tickets[unit].short_of_room |= slots
        else:
            for change in rule.wakes:
                self._listeners[change].setdefault(unit, []).append((rule, pod))

    def _least_needs(self, holds: Iterable[Hold]) -> dict[_Need, float]:
        shapes = {(pod.demand, self._planner.placer_of(pod)) for hold in holds for pod in hold.pods}
        first, *others = (_needs_of(demand, placer.profile) for demand, placer in shapes)
        return {need: min([amount, *(other.get(need, 0) for other in others)]) for need, amount in first.items()}

    def _new_row(self, unit: Unit) -> int:
        row = self._free_rows.pop() if self._free_rows else len(self._rows)
        if row == self._flags.shape[0]:
            self._needs.grow(2 * row)
            self._flags.grow(2 * row)
        self._rows[row] = unit
        return row


def _needs_of(demand: Demand, profile: Profile) -> dict[_Need, float]:
    counted = profile.args(Resources.name).counted(demand)
    needs = {(Resources.name, resource): float(amount) for resource, amount in counted}
    for request in demand.containers:
        for resource, amount in needs_of(request, with_memory=len(demand.containers) == 1):
            needs[Topology.name, resource] = max(float(amount), needs.get((Topology.name, resource), 0))
    return {need: amount for need, amount in needs.items() if need[0] in profile.filters}
