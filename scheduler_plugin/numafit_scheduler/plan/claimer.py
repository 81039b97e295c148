"""Decides when a unit that lacks room gets a claim: by preemption, or by the guard against starvation."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numafit_scheduler.config import PREEMPTION
from numafit_scheduler.plan.planner import Hold, Plan, Planner
from numafit_scheduler.plan.vacancy import Vacancy, VacancySearch
from numafit_scheduler.plan.victims import Ending, Evicted
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Why
from numafit_scheduler.state.budgets import Budgets
from numafit_scheduler.state.claims import Claim, Claims
from numafit_scheduler.state.events import Change, Event, Unit
from numafit_scheduler.state.gang import Gang
from numafit_scheduler.state.priorities import Priorities


class Preemption(Struct, frozen=True):
    """What is to be written: each pod's nomination, an empty one to clear it, and then the evictions."""

    unit: Unit
    nominations: dict[PodInfo, str]
    victims: Sequence[PodInfo] = ()


class Claimer:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._cluster = planner, planner.cluster
        self._claims, self._priorities = self._cluster.index(Claims), self._cluster.index(Priorities)
        self._cluster.index(Budgets)
        self._search = VacancySearch(planner)
        self._starving: dict[Gang, float] = {}  # since when, or since its last claim

    def absorb(self, events: Sequence[Event]) -> None:
        """Ends the claims of units that have gone."""
        for event in events if self._claims.by_unit or self._starving else ():
            if event.unit and not self._planner.pending(event.unit):
                self.give_up(event.unit)

    def pursue(self, unit: Unit, plan: Plan) -> tuple[Plan, Preemption | None]:
        """Follows each attempt. The plan comes back with its holds brought up to date."""
        hold = next((hold for hold in plan.holds if hold.why in (Why.NO_ROOM, Why.EVIDENCE)), None)
        if plan.placements or hold is None:
            self.give_up(unit)
        if hold is None:
            return plan, None
        pursued, preemption = self._pursue(unit, hold)
        return Plan(plan.placements, [pursued if each is hold else each for each in plan.holds]), preemption

    def give_up(self, unit: Unit) -> None:
        if isinstance(unit, Gang):
            self._starving.pop(unit, None)
        claim = self._claims.by_unit.get(unit)
        self._claims.end(unit)
        if claim and not claim.evicts:  # it is the next gang's turn
            for gang in self._starving:
                self._cluster.announce(Event(Change.UNIT, unit=gang))

    def _pursue(self, unit: Unit, hold: Hold) -> tuple[Hold, Preemption | None]:
        now, claim = self._cluster.clock(), self._claims.by_unit.get(unit)
        if claim and now >= claim.until:
            self.give_up(unit)
        elif claim and (hold.why is Why.EVIDENCE or any(self._awaited(claim))):
            return _claiming(hold, claim), None
        elif claim:
            self._claims.end(unit)
        if hold.why is not Why.NO_ROOM:
            return hold, None

        pods, need = hold.wanted(unit)
        priority = min(pod.priority for pod in pods)
        if self._may_preempt(pods):
            hold = replace(hold, preempts_below=priority)
            if self._priorities.any_below(priority):
                if vacancy := self._search.find(pods, need, Evicted(self._cluster, priority)):
                    return self._preempt(unit, hold, vacancy)
                hold = replace(hold, message=f"{hold.message}. No preemption would make room")
        if isinstance(unit, Gang) and hold.missing:
            hold = self._guard(unit, hold, need, now)
        nominations = {pod: "" for pod in hold.pods if pod.nominated}
        return hold, Preemption(unit, nominations) if nominations else None

    def _may_preempt(self, pods: Sequence[PodInfo]) -> bool:
        enabled = PREEMPTION in self._planner.placer_of(pods[0]).profile.post_filters
        return enabled and all(pod.spec.preemption_policy != "Never" for pod in pods)

    def _preempt(self, unit: Unit, hold: Hold, vacancy: Vacancy) -> tuple[Hold, Preemption]:
        claim = Claim(unit, vacancy.seats, frozenset(vacancy.victims), evicts=True)
        self._claims.add(claim)
        seats = {pod: node.name for node, pods in claim.seats.items() for pod in pods}
        nominations = {pod: seats.get(pod, "") for pod in hold.pods if pod.nominated != seats.get(pod, "")}
        return _claiming(hold, claim), Preemption(unit, nominations, vacancy.victims)

    def _guard(self, gang: Gang, hold: Hold, need: int, now: float) -> Hold:
        """One gang at a time has such a claim. Its end wakes the others, and the queue puts the oldest first."""
        args = self._planner.placer_of(hold.pods[0]).profile.gang_args
        if not args.claim_after_seconds:
            return hold
        due = self._starving.setdefault(gang, now) + args.claim_after_seconds
        if now < due:
            return replace(hold, until=due)
        if any(not claim.evicts for claim in self._claims.by_unit.values()):
            return hold
        if vacancy := self._search.find(hold.pods, need, Ending()):
            claim = Claim(gang, vacancy.seats, frozenset(vacancy.victims), until=now + args.claim_for_seconds)
            self._claims.add(claim)
            return _claiming(hold, claim)
        self._starving[gang] = now  # it could never fit. The cluster may change, but looking is costly
        return replace(hold, until=now + args.claim_after_seconds)

    def _awaited(self, claim: Claim) -> Iterator[PodInfo]:
        return (pod for node in claim.seats for pod in node.pods if pod.terminating or pod in claim.leaving)


def _claiming(hold: Hold, claim: Claim) -> Hold:
    """The group's backoff does not apply, since the room would lie idle meanwhile."""
    nodes = sorted(node.name for node in claim.seats)
    where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
    note = f"Preempting on {where}" if claim.evicts else f"Room is kept for it on {where} as pods end"
    return replace(hold, message=f"{hold.message}. {note}", missing=0, until=claim.until)
