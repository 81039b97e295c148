"""Which unit is planned next: priority, then age, among those that are new or woken and not backing off."""

import heapq
from collections.abc import Sequence
from itertools import count
from math import inf
from weakref import WeakKeyDictionary

from msgspec import Struct

from numafit_scheduler.cache.events import Change, Event, Unit
from numafit_scheduler.cache.indexes.reservations import Claims
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.framework.rule import Why
from numafit_scheduler.gangs.gang import Gang
from numafit_scheduler.planning.planner import Hold, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.queue.active import ActiveQueue
from numafit_scheduler.queue.unschedulable import ParkingLot

MAX_HOPES = 8  # beyond this many nodes, an attempt is cheaper than looking at each
# An attempt goes through all pending members. So the changes to a large gang that is parked are gathered for a time
# that grows with its size, and its arrival member by member costs the same for each member.
LARGE_GANG = 64
GATHER_SECONDS_PER_MEMBER = 0.0005
AWAIT_VICTIMS_SECONDS = 5  # between the attempts of a large gang, until the last of its victims has gone


class Stay(Struct, gc=False):
    """A pod's time in the queue, from when it could first be placed until it is bound."""

    since: float
    tried_at: float = 0
    attempts: int = 0
    errors: int = 0
    overruns: int = 0  # attempts that ran out of time


class Queue:
    """An attempt never awaits, and events are taken only between attempts, so none is lost while a unit is tried."""

    def __init__(self, planner: Planner, safety_net_seconds: float) -> None:
        self._planner, self._clock = planner, planner.cluster.clock
        self._safety_net_seconds, self._claims = safety_net_seconds, planner.cluster.index(Claims)
        self.lot, self.active = ParkingLot(planner), ActiveQueue()
        self.deferred: set[Unit] = set()  # woken, but backing off
        self.netted: set[Unit] = set()  # woken by the safety net alone
        self.stays: WeakKeyDictionary[PodInfo, Stay] = WeakKeyDictionary()
        self._hopes: dict[Unit, list[NodeInfo]] = {}  # for those that were woken by room alone: where it came free
        self._not_before: dict[Unit, float] = {}
        self._alarms: dict[Unit, float] = {}  # when each is to be woken
        self._timers: list[tuple[float, int, Unit]] = []  # a heap of those, and of some that have been called off
        self._serial = count()

    @property
    def next_deadline(self) -> float:
        oldest = next(iter(self.lot.tickets.values()), None)
        netted_at = oldest.since + self._safety_net_seconds if oldest else inf
        return min(netted_at, self._timers[0][0] if self._timers else inf)

    def absorb(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.unit and event.change is Change.UNIT:
                self._unit_changed(event.unit, event.pod)
            elif self._hopes and event.pod and event.change is Change.POD_ARRIVED:
                # Room that a lesser pod has taken can be had by evicting it, so its loss must not end the hope.
                for unit in self.lot.outranking(event.pod):
                    if event.node in self._hopes.get(unit, ()):
                        del self._hopes[unit]
        woken = list(self.lot.woken_by(events))
        patient = {unit for unit in dict(woken) if self._has_many_victims_to_await(unit)}
        for unit, node in woken:
            if unit in patient:
                self._set_alarm(unit, self.lot.tickets[unit].since + AWAIT_VICTIMS_SECONDS)
            else:
                self.wake(unit, node)

    def stay_of(self, pod: PodInfo) -> Stay:
        return self.stays.get(pod) or self.stays.setdefault(pod, Stay(self._clock()))

    def pop(self) -> Unit | None:
        now = self._clock()
        if self.next_deadline <= now:
            self._run_timers(now)
        while unit := self.active.pop():
            hopes = self._hopes.pop(unit, None)
            # Usually a unit ahead of it has taken the room, and it stays parked at no cost.
            if hopes is None or any(self.lot.has_room(unit, node) for node in hopes):
                self._unpark(unit)
                return unit
        return None

    def park(self, unit: Unit, holds: Sequence[Hold]) -> None:
        self.lot.park(unit, holds, self._clock())
        self.lot.await_chances(unit)
        self.amend(unit, holds)

    def amend(self, unit: Unit, holds: Sequence[Hold]) -> None:
        """The holds of a parked unit, once it is known whether room is kept for it."""
        self.lot.amend(unit, holds)
        self._set_alarm(unit, min(hold.until for hold in holds))
        if isinstance(unit, Gang) and (seconds := self._group_backoff(unit, holds[0])):
            self.back_off(unit, seconds)
        if any(not pod.assumed for hold in holds for pod in hold.awaits_binds):
            self.wake(unit)

    def back_off(self, unit: Unit, seconds: float) -> None:
        """Events still count meanwhile, and take effect at the end."""
        self._not_before[unit] = max(self._not_before.get(unit, 0), self._clock() + seconds)

    def retry(self, unit: Unit, seconds: float) -> None:
        self.back_off(unit, seconds)
        self.active.remove(unit)
        self.wake(unit)

    def wake(self, unit: Unit, hope: NodeInfo | None = None) -> None:
        self.netted.discard(unit)
        if hope and unit not in self.active:
            self._hopes[unit] = [hope]
        elif hope and len(hopes := self._hopes.get(unit, ())) in range(1, MAX_HOPES):
            self._hopes[unit] = [*hopes, hope]
        else:
            self._hopes.pop(unit, None)
        if not self._planner.count_pending(unit):
            self._unpark(unit)
            self.active.forget(unit)
        elif unit in self.active:
            return
        elif (not_before := self._not_before.get(unit, 0)) > self._clock():
            self._hopes.pop(unit, None)
            self.deferred.add(unit)
            self._set_alarm(unit, not_before)
        else:
            self._activate(unit)

    def _activate(self, unit: Unit) -> None:
        """A gang that is partly bound holds room to no purpose, so it goes before everything else."""
        self.deferred.discard(unit)
        for pod in (pods := self._planner.pending(unit)):
            self.stay_of(pod)
        partial = isinstance(unit, Gang) and unit.partial
        self.active.add(unit, partial, max(pod.priority for pod in pods), min(pod.created for pod in pods))

    def _has_many_victims_to_await(self, unit: Unit) -> bool:
        claim = self._claims.by_unit.get(unit) if unit in self.lot.tickets else None
        return claim is not None and len(claim.seats) >= LARGE_GANG and claim.awaits_victims()

    def _unit_changed(self, unit: Unit, member: PodInfo | None) -> None:
        if isinstance(unit, Gang) and member and (size := self._planner.count_pending(unit)) >= LARGE_GANG:
            if member.pending:
                self.stay_of(member)
            if self.active.ranks_at_least(unit, unit.partial, member.priority if member.pending else -inf):
                self._hopes.pop(unit, None)
                return
            if (ticket := self.lot.tickets.get(unit)) and unit not in self.active:
                has_become_complete = ticket.holds[0].why is Why.GANG and not self._planner.lacks_members(unit)
                if not has_become_complete:
                    self._set_alarm(unit, ticket.since + size * GATHER_SECONDS_PER_MEMBER)
                    return
        self.lot.remove(unit)
        self.active.remove(unit)  # its rank may have changed
        self.wake(unit)

    def _group_backoff(self, gang: Gang, hold: Hold) -> float:
        """Only for a gang that has its members and lacks room, and as upstream, not for one that nearly fits."""
        if hold.why is not Why.NO_ROOM or gang.partial:
            return 0
        args = self._planner.placer_of(hold.pods[0]).profile.gang_args
        return args.pod_group_backoff_seconds * (100 * hold.missing > args.pod_group_reject_percentage * gang.quorum)

    def _unpark(self, unit: Unit) -> None:
        self.lot.remove(unit)
        self.deferred.discard(unit)
        for records in (self._not_before, self._hopes, self._alarms):
            records.pop(unit, None)

    def _set_alarm(self, unit: Unit, time: float) -> None:
        if time < self._alarms.get(unit, inf):
            self._alarms[unit] = time
            heapq.heappush(self._timers, (time, next(self._serial), unit))
            if len(self._timers) > 2 * len(self._alarms) + 64:
                self._timers = sorted((time, next(self._serial), unit) for unit, time in self._alarms.items())

    def _run_timers(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            time, _, unit = heapq.heappop(self._timers)
            if self._alarms.get(unit) == time:
                del self._alarms[unit]
                self.wake(unit)
        for unit, ticket in list(self.lot.tickets.items()) if self.next_deadline <= now else ():
            if ticket.since + self._safety_net_seconds > now + 1:  # a second's worth at a time
                break
            unprompted = unit not in self.active and unit not in self.deferred
            self.lot.remove(unit)
            self.wake(unit)
            if unprompted and unit in self.active:
                self.netted.add(unit)
