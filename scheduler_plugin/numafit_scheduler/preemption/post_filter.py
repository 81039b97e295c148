"""Decides when a unit that lacks room has a claim: by preemption, or by the guard against starvation."""

from collections.abc import Generator, Sequence
from itertools import count
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from numafit_scheduler.cache.events import Change, Event, Unit
from numafit_scheduler.cache.indexes.reservations import Claim, Claims
from numafit_scheduler.cache.time_limit import OutOfTime
from numafit_scheduler.config import PREEMPTION
from numafit_scheduler.framework.rule import Why
from numafit_scheduler.gangs.gang import Gang
from numafit_scheduler.planning.planner import Hold, Plan, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.preemption.budgets import Budgets
from numafit_scheduler.preemption.priorities import Priorities
from numafit_scheduler.preemption.search import VacancySearch
from numafit_scheduler.preemption.victim_policy import Ending, Evicted, Leavers

ROTATION = 257  # how many nodes further on each search starts


class Preemption(Struct, frozen=True):
    """What is to be written: each pod's nomination, an empty one to clear it, and then the evictions."""

    unit: Unit
    nominations: dict[PodInfo, str]
    victims: Sequence[PodInfo] = ()


Pursuit = Generator[None, None, tuple[list[Hold], Preemption | None]]  # it yields after each slice of a search


class Claimer:
    def __init__(self, planner: Planner, slice_seconds: float = inf) -> None:
        self._planner, self._cluster, self._slice_seconds = planner, planner.cluster, slice_seconds
        self._claims, self._priorities = self._cluster.index(Claims), self._cluster.index(Priorities)
        self._cluster.index(Budgets)
        self._rotations = count(ROTATION, ROTATION)
        self._starving: dict[Gang, float] = {}  # since when, or since its last claim

    def absorb(self, events: Sequence[Event]) -> None:
        """Ends the claims of units that can no longer start, without waiting for their next attempt."""
        for event in events if self._claims or self._starving else ():
            unit = event.unit
            if unit and (unit in self._claims.by_unit or unit in self._starving) and not self.can_start(unit):
                self.give_up(unit)

    def has_claim(self, unit: Unit) -> bool:
        return unit in self._claims.by_unit

    def can_start(self, unit: Unit) -> bool:
        """Whether room is all that it may lack."""
        return bool(self._planner.count_pending(unit)) and not self._planner.lacks_members(unit)

    def pursue(self, unit: Unit, plan: Plan) -> tuple[Plan, Preemption | None]:
        """Follows an attempt to the end at once. The plan comes back with its holds brought up to date."""
        pursuit = self.follow(unit, self.mark(unit, plan))
        while True:
            try:
                next(pursuit)
            except StopIteration as end:
                return Plan(plan.placements, end.value[0]), end.value[1]

    def mark(self, unit: Unit, plan: Plan) -> list[Hold]:
        """The first step after each attempt: it notes on the holds whom they may evict, so that they can be parked."""
        if plan.placements:
            self._end_claim(unit)
        return [self._marked(unit, hold) for hold in plan.holds]

    def may_search(self, unit: Unit, holds: Sequence[Hold]) -> bool:
        """Whether `follow` may take long."""
        levels = (hold.preempts_below for hold in holds if hold.preempts_below is not None)
        return unit in self._starving or any(map(self._priorities.any_below, levels))

    def follow(self, unit: Unit, holds: list[Hold]) -> Pursuit:
        """The second step. One claim at a time is sought for a unit, for the first of its holds that can get one."""
        before, holds = self._claims.by_unit.get(unit), list(holds)
        has_claim = False
        if before and self._cluster.clock() >= before.until:
            self._end_claim(unit)
        try:
            for index, hold in enumerate(holds):
                if not has_claim and hold.why in (Why.NO_ROOM, Why.EVIDENCE):
                    holds[index], has_claim = yield from self._pursue(unit, hold)
        except OutOfTime:
            holds = [self._planner.out_of_time(hold.pods) for hold in holds]
        if not any(hold.why in (Why.NO_ROOM, Why.EVIDENCE) for hold in holds):
            self._end_claim(unit)
        elif not has_claim:
            self._end_claim(unit, keeps_waiting=True)
        return holds, self._writes(unit, before)

    def give_up(self, unit: Unit) -> None:
        """The unit keeps no room from now on. Its next attempt clears its nominations."""
        self._end_claim(unit)
        for pod in self._planner.pending(unit):
            self._claims.revoke(pod)

    def _end_claim(self, unit: Unit, keeps_waiting: bool = False) -> None:
        if isinstance(unit, Gang) and not keeps_waiting:
            self._starving.pop(unit, None)
        if claim := self._claims.by_unit.get(unit):
            self._claims.end(unit)
            self._pass_turn(claim)

    def _pass_turn(self, ended: Claim) -> None:
        for gang in self._starving if not ended.evicts else ():
            if gang is not ended.unit:
                self._cluster.announce(Event(Change.UNIT, unit=gang))

    def _writes(self, unit: Unit, before: Claim | None) -> Preemption | None:
        claim = self._claims.by_unit.get(unit)
        seats, victims = (claim.seats, claim.victims) if claim and claim.evicts else ({}, {})
        nominations = {}
        for pod in self._planner.pending(unit):
            if pod.nominated != (name := seats[pod].name if pod in seats else ""):
                nominations[pod] = name
                self._claims.revoke(pod)
        evicted = before.victims if before and before.evicts else {}
        new = [victim for victim in victims if victim not in evicted]
        return Preemption(unit, nominations, new) if nominations or new else None

    def _marked(self, unit: Unit, hold: Hold) -> Hold:
        if hold.why is not Why.NO_ROOM:
            return hold
        pods = hold.wanted(unit)[0]
        is_enabled = PREEMPTION in self._planner.placer_of(pods[0]).profile.post_filters
        if not is_enabled or any(pod.spec.preemption_policy == "Never" for pod in pods):
            return hold
        return replace(hold, preempts_below=min(pod.priority for pod in pods))

    def _pursue(self, unit: Unit, hold: Hold) -> Generator[None, None, tuple[Hold, bool]]:
        """The hold as it then stands, and whether room is kept for it."""
        claim = self._claim_of(unit, hold)
        if hold.why is Why.EVIDENCE:  # the wait is bounded, and the claim is checked when it ends
            if claim:
                self._claims.add(claim)
            return (_claiming(hold, claim), True) if claim else (hold, False)
        if (priority := hold.preempts_below) is not None:
            start = claim if claim and claim.evicts else None
            if start or self._priorities.any_below(priority):
                leavers = Evicted(self._cluster, priority, hold.pods[0].group)
                search = yield from self._search(unit, hold, leavers, start)
                if search.found and (not hold.lacks_totals or self._planner.would_have_min_resources(search.found)):
                    return self._claim(search.found, replace(hold, until=min(hold.until, search.until))), True
                message = f"{hold.message}. No preemption would make room"
                hold = replace(hold, message=message, awaits_binds=leavers.being_bound)
        if isinstance(unit, Gang) and hold.missing:
            return (yield from self._guard(unit, hold, claim if claim and not claim.evicts else None))
        return hold, False

    def _claim_of(self, unit: Unit, hold: Hold) -> Claim | None:
        """The unit's claim if it is for these pods. After a restart, their nominations are what is left of it."""
        pods, need = hold.wanted(unit)
        if claim := self._claims.by_unit.get(unit):
            seated = sum(pod in claim.seats for pod in pods)
            return claim if seated >= (need if hold.why is Why.EVIDENCE else 1) else None
        seats = {pod: node for pod in pods if pod.nominated and (node := self._claims.seat_of(pod))}
        return Claim(unit, seats) if len(seats) >= (need if hold.why is Why.EVIDENCE else 1) else None

    def _guard(self, gang: Gang, hold: Hold, claim: Claim | None) -> Generator[None, None, tuple[Hold, bool]]:
        """One gang at a time has such a claim. Its end wakes the others, and the queue puts the oldest first."""
        args, now = self._planner.placer_of(hold.pods[0]).profile.gang_args, self._cluster.clock()
        if not args.claim_after_seconds:
            return hold, False
        due = self._starving.setdefault(gang, now) + args.claim_after_seconds
        if now < due:
            return replace(hold, until=min(hold.until, due)), False
        if not self._is_turn_of(gang):
            return hold, False
        search = yield from self._search(gang, hold, Ending(gang.key), claim)
        if not self._is_turn_of(gang):
            return hold, False
        if search.found:
            found = replace(search.found, until=claim.until if claim else now + args.claim_for_seconds)
            return self._claim(found, replace(hold, until=min(hold.until, search.until))), True
        self._starving[gang] = now  # it could never fit. The cluster may change, but looking is costly
        return replace(hold, until=min(hold.until, now + args.claim_after_seconds)), False

    def _is_turn_of(self, gang: Gang) -> bool:
        return all(claim.evicts or claim.unit is gang for claim in self._claims.by_unit.values())

    def _search(
        self, unit: Unit, hold: Hold, leavers: Leavers, start: Claim | None
    ) -> Generator[None, None, VacancySearch]:
        search = VacancySearch(self._planner, *hold.wanted(unit), leavers, start, next(self._rotations))
        while not search.advance(self._slice_seconds):
            yield
        return search

    def _claim(self, claim: Claim, hold: Hold) -> Hold:
        before = self._claims.by_unit.get(claim.unit)
        self._claims.add(claim)
        if before and claim.evicts:
            self._pass_turn(before)
        return _claiming(hold, claim)


def _claiming(hold: Hold, claim: Claim) -> Hold:
    """The group's backoff does not apply, since the room would lie idle meanwhile."""
    nodes = [node.name for node in claim.by_node]
    where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
    note = f"Preempting on {where}" if claim.evicts else f"Room is kept for it on {where} as pods end"
    return replace(hold, message=f"{hold.message}. {note}", missing=0, until=min(hold.until, claim.until))
