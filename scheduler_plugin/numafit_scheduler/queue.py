"""Which unit is planned next: priority, then age, among those that are new or woken and not backing off."""

import heapq
from collections.abc import Sequence
from itertools import count
from math import inf
from weakref import WeakKeyDictionary

from msgspec import Struct

from numafit_scheduler.parking import ParkingLot
from numafit_scheduler.plan.planner import Hold, Planner
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Why
from numafit_scheduler.state.events import Change, Event, Unit
from numafit_scheduler.state.gang import Gang
from numafit_scheduler.state.node import NodeInfo

MAX_HOPES = 8  # beyond this many nodes, an attempt is cheaper than looking at each

_Rank = tuple[bool, int, str, int]


class Stay(Struct, gc=False):
    """A pod's time in the queue, from when it could first be placed until it is bound."""

    since: float
    tried_at: float = 0
    attempts: int = 0
    errors: int = 0


class Queue:
    """Planning never awaits, and events are taken only between plans, so none is lost while a unit is being tried."""

    def __init__(self, planner: Planner, safety_net_seconds: float) -> None:
        self._planner, self._clock = planner, planner.cluster.clock
        self._safety_net_seconds = safety_net_seconds
        self.lot = ParkingLot(planner)
        self.active: dict[Unit, _Rank] = {}
        self.deferred: set[Unit] = set()  # woken, but backing off
        self.netted: set[Unit] = set()  # woken by the safety net alone
        self.stays: WeakKeyDictionary[PodInfo, Stay] = WeakKeyDictionary()
        self._heap: list[tuple[_Rank, Unit]] = []
        self._hopes: dict[Unit, list[NodeInfo]] = {}  # for those that were woken by room alone: where it came free
        self._not_before: dict[Unit, float] = {}
        self._timers: list[tuple[float, int, Unit]] = []
        self._serial = count()

    @property
    def next_deadline(self) -> float:
        oldest = next(iter(self.lot.tickets.values()), None)
        netted_at = oldest.since + self._safety_net_seconds if oldest else inf
        return min(netted_at, self._timers[0][0] if self._timers else inf)

    def absorb(self, events: Sequence[Event]) -> None:
        for unit in {event.unit: None for event in events if event.unit and event.change is Change.UNIT}:
            self.lot.remove(unit)
            self.active.pop(unit, None)  # its rank may have changed
            self._wake(unit)
        for unit, node in list(self.lot.woken_by(events)):
            self._wake(unit, node)
        if len(self._heap) > 2 * len(self.active) + 64:  # a standby never pops, and would keep every pod for ever
            self._heap = sorted((rank, unit) for unit, rank in self.active.items())

    def stay_of(self, pod: PodInfo) -> Stay:
        return self.stays.get(pod) or self.stays.setdefault(pod, Stay(self._clock()))

    def pop(self) -> Unit | None:
        now = self._clock()
        if self.next_deadline <= now:
            self._run_timers(now)
        while self._heap:
            rank, unit = heapq.heappop(self._heap)
            if self.active.get(unit) is rank:
                del self.active[unit]
                hopes = self._hopes.pop(unit, None)
                # Usually a unit ahead of it has taken the room, and it stays parked at no cost.
                if hopes is None or any(self.lot.has_room(unit, node) for node in hopes):
                    self.lot.remove(unit)
                    self._not_before.pop(unit, None)
                    return unit
        return None

    def park(self, unit: Unit, holds: Sequence[Hold]) -> None:
        self.lot.park(unit, holds, self._clock())
        if (until := min(hold.until for hold in holds)) < inf:
            heapq.heappush(self._timers, (until, next(self._serial), unit))
        if isinstance(unit, Gang):
            self.back_off(unit, self._group_backoff(unit, holds[0]))

    def back_off(self, unit: Unit, seconds: float) -> None:
        """Events still count meanwhile, and take effect at the end."""
        self._not_before[unit] = max(self._not_before.get(unit, 0), self._clock() + seconds)

    def retry(self, unit: Unit, seconds: float) -> None:
        self.back_off(unit, seconds)
        self.active.pop(unit, None)
        self._wake(unit)

    def _group_backoff(self, gang: Gang, hold: Hold) -> float:
        """Only for a gang that has its members and lacks room, and as upstream, not for one that nearly fits."""
        if hold.why is not Why.NO_ROOM or gang.partial:
            return 0
        args = self._planner.placer_of(hold.pods[0]).profile.gang_args
        return args.pod_group_backoff_seconds * (100 * hold.missing > args.pod_group_reject_percentage * gang.quorum)

    def _wake(self, unit: Unit, hope: NodeInfo | None = None) -> None:
        self.netted.discard(unit)
        if hope and unit not in self.active:
            self._hopes[unit] = [hope]
        elif hope and len(hopes := self._hopes.get(unit, ())) in range(1, MAX_HOPES):
            self._hopes[unit] = [*hopes, hope]
        else:
            self._hopes.pop(unit, None)
        if unit in self.active:
            return
        for pod in (pods := self._planner.pending(unit)):
            self.stay_of(pod)
        if not pods:
            self._forget(unit)
        elif (not_before := self._not_before.get(unit, 0)) > self._clock():
            self._hopes.pop(unit, None)
            if unit not in self.deferred:
                self.deferred.add(unit)
                heapq.heappush(self._timers, (not_before, next(self._serial), unit))
        else:
            # A gang that is partly bound holds room to no purpose, so it goes before everything else.
            partial = isinstance(unit, Gang) and unit.partial
            priority, created = max(pod.priority for pod in pods), min(pod.created for pod in pods)
            self.active[unit] = rank = (not partial, -priority, created, next(self._serial))
            heapq.heappush(self._heap, (rank, unit))

    def _forget(self, unit: Unit) -> None:
        self.lot.remove(unit)
        self.deferred.discard(unit)
        self._not_before.pop(unit, None)
        self._hopes.pop(unit, None)

    def _run_timers(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            unit = heapq.heappop(self._timers)[2]
            self.deferred.discard(unit)
            self._wake(unit)
        for unit, ticket in list(self.lot.tickets.items()) if self.next_deadline <= now else ():
            if ticket.since + self._safety_net_seconds > now + 1:  # a second's worth at a time
                break
            unprompted = unit not in self.active and unit not in self.deferred
            self.lot.remove(unit)
            self._wake(unit)
            if unprompted and unit in self.active:
                self.netted.add(unit)
