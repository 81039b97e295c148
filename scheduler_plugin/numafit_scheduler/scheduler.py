"""The scheduler's loop: cluster state -> queue -> plan a unit -> commit -> bind."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from math import inf

from numafit.service import run_together
from numafit_scheduler.binder import Binder
from numafit_scheduler.config import Config
from numafit_scheduler.gang_keeper import GangKeeper
from numafit_scheduler.metrics import Metrics
from numafit_scheduler.notices import Notice, Notices
from numafit_scheduler.plan.claimer import Claimer
from numafit_scheduler.plan.planner import Hold, Plan, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.policy_audit import PolicyAudit
from numafit_scheduler.preemptor import Preemptor
from numafit_scheduler.queue import Queue
from numafit_scheduler.rules.rule import Why
from numafit_scheduler.state.events import Change, Event, Unit
from numafit_scheduler.state.gang import Gang
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.writer import Writer

SLICE_SECONDS = 0.005  # of planning, between turns for the watches and the binds
REST_FACTOR = 4  # a slow failure rests this many times as long as it took, so it cannot starve the units behind it
STUCK_SECONDS = 60

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, planner: Planner, writer: Writer, config: Config, safety_net_seconds: float) -> None:
        self._planner, self._cluster, self._config = planner, planner.cluster, config
        self._clock = self._cluster.clock
        self._queue = Queue(planner, safety_net_seconds)
        self.metrics = metrics = Metrics(planner, self._queue)
        self.binder = Binder(planner, writer, self._bound, self._failed)
        self._notices = Notices(writer.another(), self.binder.idle, metrics.dropped_events.inc)
        self._keeper = GangKeeper(planner, writer, self._notices, metrics)
        self._claimer = Claimer(planner)
        self._preemptor = Preemptor(writer, self._notices, metrics, self._preemption_failed)
        self._audit = PolicyAudit(self._cluster, self._notices, metrics)
        metrics.unwritten.set_function(lambda: self._notices.backlog)
        metrics.incomplete_gangs.set_function(lambda: len(self._keeper.incomplete))
        self._leading = self._enabled = False
        self._turned_at = self._clock()
        self._stirred = asyncio.Event()
        self._cluster.on_change = self._stirred.set

    async def run(self) -> None:
        """A standby runs this too, without planning, so that it takes over with its ledgers and its queue warm."""
        while True:
            self._stirred.clear()
            self._turned_at = self._clock()
            self._absorb(self._cluster.review())
            if self._can_plan() and self._plan_for_a_while():
                await asyncio.sleep(0)
            else:
                await self._rest()

    async def write(self) -> None:
        """Only the leader runs this."""
        self._leading = True
        await run_together(self._notices.run(), self._keeper.run(), self._preemptor.run())

    def enable(self, enabled: bool) -> None:
        self._enabled = enabled
        self._stirred.set()

    def health(self) -> str:
        stuck = self._clock() - self._turned_at > STUCK_SECONDS
        return f"the scheduling loop has not turned for {STUCK_SECONDS} s" if stuck else ""

    def _can_plan(self) -> bool:
        return self._enabled and self.binder.has_capacity

    def _plan_for_a_while(self) -> bool:
        """Returns whether there may be more to do."""
        until = self._clock() + SLICE_SECONDS
        while unit := self._queue.pop():
            self._attempt(unit)
            if self._clock() > until:
                return True
        return False

    async def _rest(self) -> None:
        deadline = min(self._cluster.next_deadline, self._queue.next_deadline if self._can_plan() else inf)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(deadline - self._clock(), STUCK_SECONDS / 4)):
                await self._stirred.wait()

    def _absorb(self, events: Sequence[Event]) -> None:
        self._claimer.absorb(events)
        self._queue.absorb(events)
        for event in events:
            if event.change is Change.ZONES and event.node:
                self.binder.hear_of(event.node)
                if self._enabled:
                    self._audit.look_at(event.node)
            elif event.change is Change.POD_REFUSED and event.pod and self._leading:
                self._refused(event.pod)
            elif isinstance(event.unit, Gang):
                self._keeper.look_at(event.unit)

    def _attempt(self, unit: Unit) -> None:
        started = self._clock()
        try:
            plan = self._planner.plan(unit)
        except Exception as error:
            log.exception("cannot plan", extra={"unit": unit.key})
            for pod in self._planner.pending(unit):
                self._failed(pod, f"internal error: {error!r}")
            return
        for placement in plan.placements:
            self.binder.submit(placement)
        plan = self._pursue(unit, plan)
        elapsed = self._clock() - started
        self.metrics.count_attempt(unit, plan, started, elapsed)
        if plan.holds:
            self._queue.park(unit, plan.holds)
            if elapsed > SLICE_SECONDS and self._queue.active:  # a resting unit can lose room to a lesser one
                self._queue.back_off(unit, REST_FACTOR * elapsed)
            self._tell(unit, plan.holds)

    def _pursue(self, unit: Unit, plan: Plan) -> Plan:
        try:
            plan, preemption = self._claimer.pursue(unit, plan)
        except Exception:
            log.exception("cannot look for room to claim for %s", unit.key)
            return plan
        if preemption:
            self._preemptor.submit(preemption, plan.holds[0].pods[0])
        return plan

    def _preemption_failed(self, unit: Unit, message: str) -> None:
        self._claimer.give_up(unit)
        for pod in self._planner.pending(unit):
            self._failed(pod, message)

    def _tell(self, unit: Unit, holds: Sequence[Hold]) -> None:
        for hold in holds:
            log.debug("%s", hold.message, extra={"unit": unit.key, "reason": hold.why})
            for pod in hold.pods:
                self._notices.hold(pod, hold.why, hold.message)
        if isinstance(unit, Gang):
            self._keeper.held(unit, holds[0])

    def _bound(self, pod: PodInfo, node: NodeInfo) -> None:
        self.metrics.count_bind(pod)
        note = f"Successfully assigned {pod.key} to {node.name}{_in_zones(pod)}"
        log.debug("%s", note, extra={"pod": pod.key, "node": node.name})
        self._notices.about_pod(pod, Notice("Scheduled", "Binding", note, warning=False))
        if gang := self._cluster.gangs.get(pod.group):
            self._keeper.look_at(gang)

    def _failed(self, pod: PodInfo, message: str) -> None:
        log.warning("%s", message, extra={"pod": pod.key})
        self.metrics.count_error(pod)
        self._notices.hold(pod, Why.ERROR, message)
        first, longest = self._config.backoff_seconds
        stay, unit = self._queue.stay_of(pod), self._cluster.unit_of(pod)
        stay.errors += 1
        # A member's first retry is at once, before another pod can take the room that its gang needs.
        doublings = stay.errors - 1 - isinstance(unit, Gang)
        self._queue.retry(unit, 0 if doublings < 0 else min(first * 2 ** min(doublings, 32), longest))

    def _refused(self, pod: PodInfo) -> None:
        if not self._planner.is_ours(pod):
            return
        note = f"numafit predicted admission on {pod.node}{_in_zones(pod)}, and the kubelet answered {pod.reason}"
        log.warning("%s", note, extra={"pod": pod.key, "node": pod.node})
        self.metrics.refusals.labels(pod.reason).inc()
        self._notices.about_pod(pod, Notice("PredictionFailed", "Scheduling", note))
        if gang := self._cluster.gangs.get(pod.group):
            self._keeper.member_refused(gang, pod)


def _in_zones(pod: PodInfo) -> str:
    zones = pod.placement.zones if pod.placement else ()
    return f", zone {'+'.join(map(str, zones))}" if zones else ""
