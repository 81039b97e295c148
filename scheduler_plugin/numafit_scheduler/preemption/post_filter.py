"""Decides when a unit that lacks room has a reservation: by preemption, or by the guard against starvation."""

from collections.abc import Generator, Sequence
from itertools import count
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from numafit_scheduler.cache.events import Event, EventKind, Unit
from numafit_scheduler.cache.indexes.reservations import Reservation, Reservations
from numafit_scheduler.cache.time_limit import OutOfTime
from numafit_scheduler.config import PREEMPTION
from numafit_scheduler.framework.rule import Reason
from numafit_scheduler.gangs.gang import Gang
from numafit_scheduler.planning.planner import Failure, Plan, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.preemption.budgets import Budgets
from numafit_scheduler.preemption.priorities import Priorities
from numafit_scheduler.preemption.search import PreemptionSearch
from numafit_scheduler.preemption.victim_policy import ByCompletion, ByEviction, VictimPolicy

ROTATION = 257  # how many nodes further on each search starts


class Preemption(Struct, frozen=True):
    """What is to be written: each pod's nomination, an empty one to clear it, and then the evictions."""

    unit: Unit
    nominations: dict[PodInfo, str]
    victims: Sequence[PodInfo] = ()


Pursuit = Generator[None, None, tuple[list[Failure], Preemption | None]]  # it yields after each slice of a search


class PostFilter:
    def __init__(self, planner: Planner, slice_seconds: float = inf) -> None:
        self._planner, self._cluster, self._slice_seconds = planner, planner.cluster, slice_seconds
        self._reservations, self._priorities = self._cluster.index(Reservations), self._cluster.index(Priorities)
        self._cluster.index(Budgets)
        self._rotations = count(ROTATION, ROTATION)
        self._starving: dict[Gang, float] = {}  # since when, or since its last reservation

    def absorb(self, events: Sequence[Event]) -> None:
        """Ends the reservations of units that can no longer start, without waiting for their next attempt."""
        for event in events if self._reservations or self._starving else ():
            unit = event.unit
            if unit and (unit in self._reservations.by_unit or unit in self._starving) and not self.can_start(unit):
                self.give_up(unit)

    def has_reservation(self, unit: Unit) -> bool:
        return unit in self._reservations.by_unit

    def can_start(self, unit: Unit) -> bool:
        """Whether room is all that it may lack."""
        return bool(self._planner.count_pending(unit)) and not self._planner.lacks_members(unit)

    def pursue(self, unit: Unit, plan: Plan) -> tuple[Plan, Preemption | None]:
        """Follows an attempt to the end at once. The plan comes back with its failures brought up to date."""
        pursuit = self.follow(unit, self.mark(unit, plan))
        while True:
            try:
                next(pursuit)
            except StopIteration as end:
                return Plan(plan.placements, end.value[0]), end.value[1]

    def mark(self, unit: Unit, plan: Plan) -> list[Failure]:
        """The first step after each attempt: it notes on the failures whom they may evict, so that they can enter the pool."""
        if plan.placements:
            self._end_reservation(unit)
        return [self._marked(unit, failure) for failure in plan.failures]

    def may_search(self, unit: Unit, failures: Sequence[Failure]) -> bool:
        """Whether `follow` may take long."""
        levels = (failure.preempts_below for failure in failures if failure.preempts_below is not None)
        return unit in self._starving or any(map(self._priorities.any_below, levels))

    def follow(self, unit: Unit, failures: list[Failure]) -> Pursuit:
        """The second step. One reservation at a time is sought for a unit, for the first of its failures that can get one."""
        before, failures = self._reservations.by_unit.get(unit), list(failures)
        has_reservation = False
        if before and self._cluster.clock() >= before.until:
            self._end_reservation(unit)
        try:
            for index, failure in enumerate(failures):
                if not has_reservation and failure.reason in (Reason.UNSCHEDULABLE, Reason.WAITING_FOR_TOPOLOGY):
                    failures[index], has_reservation = yield from self._pursue(unit, failure)
        except OutOfTime:
            failures = [self._planner.out_of_time(failure.pods) for failure in failures]
        if not any(failure.reason in (Reason.UNSCHEDULABLE, Reason.WAITING_FOR_TOPOLOGY) for failure in failures):
            self._end_reservation(unit)
        elif not has_reservation:
            self._end_reservation(unit, keeps_waiting=True)
        return failures, self._writes(unit, before)

    def give_up(self, unit: Unit) -> None:
        """The unit keeps no room from now on. Its next attempt clears its nominations."""
        self._end_reservation(unit)
        for pod in self._planner.pending(unit):
            self._reservations.revoke(pod)

    def _end_reservation(self, unit: Unit, keeps_waiting: bool = False) -> None:
        if isinstance(unit, Gang) and not keeps_waiting:
            self._starving.pop(unit, None)
        if reservation := self._reservations.by_unit.get(unit):
            self._reservations.end(unit)
            self._pass_turn(reservation)

    def _pass_turn(self, ended: Reservation) -> None:
        for gang in self._starving if not ended.evicts else ():
            if gang is not ended.unit:
                self._cluster.announce(Event(EventKind.UNIT, unit=gang))

    def _writes(self, unit: Unit, before: Reservation | None) -> Preemption | None:
        reservation = self._reservations.by_unit.get(unit)
        nodes, victims = (
            (reservation.nominations, reservation.victims) if reservation and reservation.evicts else ({}, {})
        )
        nominations = {}
        for pod in self._planner.pending(unit):
            if pod.nominated != (name := nodes[pod].name if pod in nodes else ""):
                nominations[pod] = name
                self._reservations.revoke(pod)
        evicted = before.victims if before and before.evicts else {}
        new = [victim for victim in victims if victim not in evicted]
        return Preemption(unit, nominations, new) if nominations or new else None

    def _marked(self, unit: Unit, failure: Failure) -> Failure:
        if failure.reason is not Reason.UNSCHEDULABLE:
            return failure
        pods = failure.wanted(unit)[0]
        is_enabled = PREEMPTION in self._planner.placer_of(pods[0]).profile.post_filters
        if not is_enabled or any(pod.spec.preemption_policy == "Never" for pod in pods):
            return failure
        return replace(failure, preempts_below=min(pod.priority for pod in pods))

    def _pursue(self, unit: Unit, failure: Failure) -> Generator[None, None, tuple[Failure, bool]]:
        """The failure as it then stands, and whether room is kept for it."""
        reservation = self._reservation_of(unit, failure)
        if (
            failure.reason is Reason.WAITING_FOR_TOPOLOGY
        ):  # the wait is bounded, and the reservation is checked when it ends
            if reservation:
                self._reservations.add(reservation)
            return (_reserving(failure, reservation), True) if reservation else (failure, False)
        if (priority := failure.preempts_below) is not None:
            start = reservation if reservation and reservation.evicts else None
            if start or self._priorities.any_below(priority):
                policy = ByEviction(self._cluster, priority, failure.pods[0].group)
                search = yield from self._search(unit, failure, policy, start)
                if search.found and (not failure.lacks_totals or self._planner.would_have_min_resources(search.found)):
                    return self._reserve(search.found, replace(failure, until=min(failure.until, search.until))), True
                message = f"{failure.message}. No preemption would make room"
                failure = replace(failure, message=message, awaits_binds=policy.being_bound)
        if isinstance(unit, Gang) and failure.missing:
            return (
                yield from self._guard(unit, failure, reservation if reservation and not reservation.evicts else None)
            )
        return failure, False

    def _reservation_of(self, unit: Unit, failure: Failure) -> Reservation | None:
        """The unit's reservation if it is for these pods. After a restart, their nominations are what is left of it."""
        pods, need = failure.wanted(unit)
        if reservation := self._reservations.by_unit.get(unit):
            nominated = sum(pod in reservation.nominations for pod in pods)
            return reservation if nominated >= (need if failure.reason is Reason.WAITING_FOR_TOPOLOGY else 1) else None
        nominations = {pod: node for pod in pods if pod.nominated and (node := self._reservations.nominated_node(pod))}
        return (
            Reservation(unit, nominations)
            if len(nominations) >= (need if failure.reason is Reason.WAITING_FOR_TOPOLOGY else 1)
            else None
        )

    def _guard(
        self, gang: Gang, failure: Failure, reservation: Reservation | None
    ) -> Generator[None, None, tuple[Failure, bool]]:
        """One gang at a time has such a reservation. Its end wakes the others, and the queue puts the oldest first."""
        args, now = self._planner.placer_of(failure.pods[0]).profile.gang_args, self._cluster.clock()
        if not args.claim_after_seconds:
            return failure, False
        due = self._starving.setdefault(gang, now) + args.claim_after_seconds
        if now < due:
            return replace(failure, until=min(failure.until, due)), False
        if not self._is_turn_of(gang):
            return failure, False
        search = yield from self._search(gang, failure, ByCompletion(gang.key), reservation)
        if not self._is_turn_of(gang):
            return failure, False
        if search.found:
            found = replace(search.found, until=reservation.until if reservation else now + args.claim_for_seconds)
            return self._reserve(found, replace(failure, until=min(failure.until, search.until))), True
        self._starving[gang] = now  # it could never fit. The cluster may change, but looking is costly
        return replace(failure, until=min(failure.until, now + args.claim_after_seconds)), False

    def _is_turn_of(self, gang: Gang) -> bool:
        return all(
            reservation.evicts or reservation.unit is gang for reservation in self._reservations.by_unit.values()
        )

    def _search(
        self, unit: Unit, failure: Failure, policy: VictimPolicy, start: Reservation | None
    ) -> Generator[None, None, PreemptionSearch]:
        search = PreemptionSearch(self._planner, *failure.wanted(unit), policy, start, next(self._rotations))
        while not search.advance(self._slice_seconds):
            yield
        return search

    def _reserve(self, reservation: Reservation, failure: Failure) -> Failure:
        before = self._reservations.by_unit.get(reservation.unit)
        self._reservations.add(reservation)
        if before and reservation.evicts:
            self._pass_turn(before)
        return _reserving(failure, reservation)


def _reserving(failure: Failure, reservation: Reservation) -> Failure:
    """The group's backoff does not apply, since the room would lie idle meanwhile."""
    nodes = [node.name for node in reservation.by_node]
    where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
    note = f"Preempting on {where}" if reservation.evicts else f"Room is kept for it on {where} as pods end"
    return replace(
        failure, message=f"{failure.message}. {note}", missing=0, until=min(failure.until, reservation.until)
    )
