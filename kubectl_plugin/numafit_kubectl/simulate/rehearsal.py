"""Runs the scheduler's queue and planner on a snapshot, with the admission model in place of the kubelets."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from numafit.admission import Admitted, admit
from numafit_kubectl.snapshot import Snapshot
from numafit_scheduler.cache.events import Event, EventKind, Unit
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.cache.trial import Placement, Trial
from numafit_scheduler.planning.planner import Failure
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.queue.queue import Queue


class Rehearsal:
    """Each unit is admitted before the next is planned, so nothing waits for a report that would soon come."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._cluster, self._planner, self._post_filter = snapshot.cluster, snapshot.planner, snapshot.post_filter
        self._queue = Queue(self._planner, inf)
        self.zones: dict[PodInfo, list[int]] = {}  # of every pod that was placed
        self.failures: dict[PodInfo, Failure] = {}
        self.victims: dict[PodInfo, Unit] = {}  # and who preempts them

    def run(self) -> None:
        cluster, queue = self._cluster, self._queue
        cluster.review()
        for node in cluster.nodes.values():
            self._admit_flights(node, [])
        # In the order of a list, which breaks the queue's ties.
        queue.absorb([Event(EventKind.UNIT, unit=cluster.unit_of(pod)) for pod in cluster.pods.values() if pod.pending])
        while unit := queue.pop():
            self._attempt(unit)
            events = cluster.review()
            self._post_filter.absorb(events)
            queue.absorb(events)

    def _attempt(self, unit: Unit) -> None:
        plan, preemption = self._post_filter.pursue(unit, self._planner.plan(unit))
        self._start(plan.placements)
        self.failures |= {pod: failure for failure in plan.failures for pod in failure.pods}
        if preemption and preemption.victims:
            self._evict(preemption.victims, unit)
        elif plan.failures:
            self._queue.add(unit, plan.failures)

    def _start(self, placements: Sequence[Placement]) -> None:
        zoned: dict[NodeInfo, list[PodInfo]] = {}
        for placement in placements:
            pod, node = placement.pod, placement.node
            self.zones[pod] = []
            self.failures.pop(pod, None)
            if node.states and node.states.reported.machine.is_zoned(pod.demand):
                zoned.setdefault(node, []).append(pod)
        for node, pods in zoned.items():
            self._admit_flights(node, pods)
            if len(placements) > 1:  # the rest of the gang may have waited for just this
                self._cluster.announce(Event(EventKind.ZONES, node))

    def _admit_flights(self, node: NodeInfo, pods: Sequence[PodInfo]) -> None:
        """`pods` are those of the flights, where they are known."""
        if (states := node.states) is None or not states.flights:
            return
        state, releases = states.reported, states.releases
        for index, flight in enumerate(states.flights):
            if isinstance(verdict := admit(state, flight.demand), Admitted):
                outcome = verdict.outcomes[0]
                state = outcome.state.release(outcome.transient)
                releases += (outcome.holding,) * flight.optional
                if pods:
                    self.zones[pods[index]] = state.machine.ids(verdict.zones)
        landed = replace(states, reported=state, expected=state, releases=releases, flights=(), has_turns=False)
        self._cluster.set_states(node, landed)

    def _evict(self, victims: Sequence[PodInfo], unit: Unit) -> None:
        self.victims |= dict.fromkeys(victims, unit)
        for name in dict.fromkeys(victim.node for victim in victims):
            Trial(self._cluster).remove_pods(self._cluster.nodes[name], victims)  # and never undone
            self._cluster.announce(Event(EventKind.ZONES, self._cluster.nodes[name]))
        self._cluster.announce(Event(EventKind.UNIT, unit=unit))
