"""Units that found no place, each with the events that could give it one."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from numafit_scheduler.cache.events import Change, Event, Unit
from numafit_scheduler.cache.indexes.reservations import Claims
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.cache.node import EXISTS, GREW, NodeInfo
from numafit_scheduler.framework.rule import NodeRule, Why
from numafit_scheduler.gangs.gang import Gang
from numafit_scheduler.planning.planner import Hold, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.queue.exclusions import Exclusions
from numafit_scheduler.queue.needs import Needs
from numafit_scheduler.queue.preemptors import ParkedClaimants
from numafit_scheduler.queue.subscriptions import ALL_NODES, Subscriptions
from numafit_scheduler.rules.numa.topology import Topology
from numafit_scheduler.rules.reservations import left_by
from numafit_scheduler.rules.resources import Resources
from numafit_scheduler.rules.volumes.records import claim_keys

# The test for room skips nodes on behalf of both rules that count it, so the events of both must prompt it.
_ROOM_CHANGES = Resources.wakes | Topology.wakes | {Change.CLAIM_ENDED}

Wake = tuple[Unit, NodeInfo | None]  # with the node, where nothing but its room woke the unit


class Ticket(Struct):
    """The last three have a bit for each node."""

    holds: Sequence[Hold]
    since: float
    priority: int  # the highest among its pods
    blocked: int = 0  # room there is of no use until some other event has woken the unit
    timed_out: int = 0  # room there is of use once the node is trusted
    short_of_totals: int = 0


class ParkingLot:
    def __init__(self, planner: Planner) -> None:
        self._planner, cluster = planner, planner.cluster
        self.tickets: dict[Unit, Ticket] = {}
        self._needs, self._exclusions = Needs(cluster), Exclusions(cluster)
        self._subscriptions = Subscriptions(cluster.time_limit)
        self._claimants = ParkedClaimants(cluster, self._would_fit)
        self._claims, self._totals = cluster.index(Claims), cluster.index(Totals)
        self._waiting: dict[Unit, int] = {}  # a bit for each node whose evidence it waits for

    def park(self, unit: Unit, holds: Sequence[Hold], now: float) -> None:
        self.remove(unit)
        ticket = self.tickets[unit] = Ticket(holds, now, max(pod.priority for hold in holds for pod in hold.pods))
        for hold in holds:
            self._subscribe(unit, ticket, hold)
        if isinstance(unit, Gang):  # a node that stopped one member may do for another
            ticket.blocked, ticket.timed_out, ticket.short_of_totals = 0, 0, ALL_NODES
        if lacking := [hold for hold in holds if hold.why in (Why.NO_ROOM, Why.EVIDENCE)]:
            self._file_by_room(unit, lacking)

    def await_chances(self, unit: Unit) -> None:
        """From now on a new chance to preempt wakes it. That is costly to look for, and no use before its search."""
        if ticket := self.tickets.get(unit):
            self._claimants.park(unit, ticket.holds)

    def amend(self, unit: Unit, holds: Sequence[Hold]) -> None:
        """With what the search for victims has found, which may end long after the unit was parked."""
        if ticket := self.tickets.get(unit):
            ticket.holds = holds
            for pod in (pod for hold in holds for pod in hold.awaits_binds):
                self._subscriptions.add_topics(unit, [(Change.POD_BOUND, pod.uid), (Change.POD_LEFT, pod.uid)])

    def remove(self, unit: Unit) -> None:
        if self.tickets.pop(unit, None):
            self._waiting.pop(unit, None)
            for part in (self._needs, self._exclusions, self._subscriptions, self._claimants):
                part.remove(unit)

    def woken_by(self, events: Sequence[Event]) -> Iterator[Wake]:
        if not self.tickets:
            return
        yield from ((unit, None) for unit in self._subscriptions.woken_by(events))
        if self._waiting and (
            evidence := sum({1 << e.node.slot for e in events if e.node and e.change is Change.ZONES})
        ):
            yield from ((unit, None) for unit, slots in self._waiting.items() if slots & evidence)
        for event in events:
            if event.change is Change.NODE and event.node:
                yield from self._woken_by_node(event.node, event.keys)
        for node in {event.node: None for event in events if event.node and event.change in _ROOM_CHANGES}:
            yield from ((unit, node) for unit in self._with_room_on(node))
        yield from ((unit, None) for unit in self._claimants.woken_by(events))

    def has_room(self, unit: Unit, node: NodeInfo) -> bool:
        return self._needs.fits(unit, self._needs.room_on(node))

    def outranking(self, pod: PodInfo) -> Iterator[Unit]:
        return self._claimants.outranking(pod)

    def _woken_by_node(self, node: NodeInfo, fields: Collection[str]) -> Iterator[Wake]:
        """The units that the change lets onto the node, or gives room there, and no others."""
        bit = 1 << node.slot
        helped = dict.fromkeys(self._exclusions.let_on(node, fields))
        if EXISTS in fields and node.exists:
            helped = dict.fromkeys(self.tickets)
            for ticket in self.tickets.values():  # these bits were about the node that had the slot before
                ticket.blocked, ticket.timed_out = ticket.blocked & ~bit, ticket.timed_out & ~bit
        helped = {unit: None for unit in helped if self._exclusions.allows(unit, bit)}
        for unit in helped:
            self._needs.set_hopeful(unit, True)
        if GREW in fields:
            yield from ((unit, None) for unit in self._needs.outdated())
        for unit in self._needs.fitting(self._needs.room_on(node)) if helped or GREW in fields else ():
            if (unit in helped or (GREW in fields and self.tickets[unit].short_of_totals & bit)) and (
                self._lacks_only_room(unit, node)
            ):
                yield unit, node
        if helped or GREW in fields:
            yield from ((u, None) for u in self._claimants.with_chance_on(node) if GREW in fields or u in helped)

    def _with_room_on(self, node: NodeInfo) -> list[Unit]:
        """The room that a victim frees is claimed, and must not wake all the others that wait for such room."""
        needs, by_unit = self._needs, self._claims.by_unit
        units = [unit for unit in needs.fitting(needs.room_on(node)) if self._lacks_only_room(unit, node)]
        if not (units and (claims := [claim for claim in self._claims.on(node) if claim.unit in by_unit])):
            return units
        freed, least = left_by(claims, node, self._totals), min(claim.priority for claim in claims)
        fitting = set(needs.fitting(needs.room_on(node, freed)))
        return [unit for unit in units if unit in fitting or self.tickets[unit].priority > least]

    def _lacks_only_room(self, unit: Unit, node: NodeInfo) -> bool:
        ticket, bit = self.tickets[unit], 1 << node.slot
        if ticket.blocked & bit or (ticket.timed_out & bit and node.distrust):
            return False
        return self._exclusions.allows(unit, bit)

    def _would_fit(self, node: NodeInfo, victims: Collection[PodInfo]) -> Iterator[Unit]:
        """Whatever other rules object to now, since the victims' going may well end that."""
        gone = {*victims, *filter(node.ledger.is_leaving, node.pods)}
        zones = node.outlook.without(*node.ledger.leaving(node.outlook, gone)).expected if node.outlook else None
        room = self._needs.room_on(node, self._totals.freed_by(node, gone), zones)
        return (u for u in self._needs.fitting(room, only_hopeful=False) if self._exclusions.allows(u, 1 << node.slot))

    def _subscribe(self, unit: Unit, ticket: Ticket, hold: Hold) -> None:
        subscriptions = self._subscriptions
        for diagnosis in hold.diagnoses:
            for rejection in diagnosis.rejections:
                rule, slots = rejection.rule, rejection.slots
                subscriptions.add_rule(unit, rule, diagnosis.pod, slots)
                if rejection.timed_out:
                    ticket.timed_out |= slots
                elif rejection.objection.why is Why.EVIDENCE:
                    self._waiting[unit] = self._waiting.get(unit, 0) | slots
                    ticket.blocked |= slots
                elif isinstance(rule, Resources):
                    ticket.short_of_totals |= slots
                elif not (rule.counts_room or isinstance(rule, NodeRule)):
                    ticket.blocked |= slots
        # A node is put down to the first rule that objects. Another may matter to a second member, or after evictions.
        if isinstance(unit, Gang) or self._claimants.may_evict(hold):
            for rule, pod in hold.narrowed_by:
                subscriptions.add_rule(unit, rule, pod)
        for pod in hold.pods if hold.why is not Why.GANG else ():
            if pod.spec.volumes:
                subscriptions.add_topics(unit, ((Change.VOLUME_CLAIM, key) for key in claim_keys(pod)))

    def _file_by_room(self, unit: Unit, holds: Sequence[Hold]) -> None:
        placer_of = self._planner.placer_of
        if any(hold.lacks_totals for hold in holds):  # room on any node counts towards minResources
            self._needs.add(unit, ())
            self._exclusions.add(unit, [(holds[0].pods[0], ())])
        else:
            shapes = {(pod.demand, placer_of(pod)) for hold in holds for pod in hold.pods}
            self._needs.add(unit, ((demand, placer.profile) for demand, placer in shapes))
            judged = {pod: None for hold in holds for _, pod in hold.narrowed_by} or {holds[0].pods[0]: None}
            rules = ([rule for rule in placer_of(pod).filters if isinstance(rule, NodeRule)] for pod in judged)
            self._exclusions.add(unit, zip(judged, rules, strict=True))
        self._needs.set_hopeful(unit, self._exclusions.allows(unit, ~self.tickets[unit].blocked))
