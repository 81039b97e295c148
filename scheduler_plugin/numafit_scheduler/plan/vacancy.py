"""Finds the cheapest departures that would give a pod, or a whole gang, its places."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from numafit.admission import Refused, admit
from numafit.zones import NodeState
from numafit_scheduler.plan.gang_search import GangSearch, shapes_of
from numafit_scheduler.plan.planner import Planner
from numafit_scheduler.plan.victims import Leavers, victims_on
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.state.priorities import Priorities
from numafit_scheduler.state.totals import Totals
from numafit_scheduler.state.trial import Trial

POOL = 24  # how many nodes that would do are compared
MAX_MISSES = 256  # how many that would not are looked at, for each shape
MAX_RECONSIDERED = 16  # victims of a gang that are tried for a reprieve, each by planning the gang again


class Vacancy(Struct, frozen=True):
    seats: dict[NodeInfo, list[PodInfo]]
    victims: list[PodInfo]


class VacancySearch:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._cluster = planner, planner.cluster
        self._totals, self._priorities = self._cluster.index(Totals), self._cluster.index(Priorities)
        self._rotation = 0

    def find(self, pods: Sequence[PodInfo], need: int, leavers: Leavers) -> Vacancy | None:
        """Places for `need` of the pods. Nothing is changed."""
        shapes = sorted(shapes_of(pods), key=lambda shape: -_cpus_and_devices(shape[0]))
        for order in [shapes, shapes[::-1]][: len(shapes)]:
            if found := self._gather(order, need, leavers):
                vacancy = found if len(pods) == 1 else self._replan(pods, need, found, leavers)
                if vacancy:
                    return vacancy
        return None

    def _gather(self, shapes: list[list[PodInfo]], need: int, leavers: Leavers) -> Vacancy | None:
        """Member by member, each taking the departures that add least to the cost so far."""
        seats: dict[NodeInfo, list[PodInfo]] = {}
        victims: list[PodInfo] = []
        spare = sum(map(len, shapes)) - need
        with Trial(self._cluster) as trial:
            for shape in shapes:
                pool = _Pool(self._planner, self._candidates(shape[0], leavers), leavers)
                for pod in shape:
                    node = next(self._planner.placer_of(pod).search(pod).nodes(), None)
                    if node is None and (node := pool.cheapest(pod, victims)):
                        victims += pool.victims[node]
                        trial.vacate(node, pool.victims[node])
                    if node:
                        trial.place(pod, node)
                        pool.changed(node)
                        seats.setdefault(node, []).append(pod)
                    elif (spare := spare - 1) < 0:
                        return None
                    if node and (need := need - 1) == 0:
                        return Vacancy(seats, victims)
        return None

    def _replan(self, pods: Sequence[PodInfo], need: int, found: Vacancy, leavers: Leavers) -> Vacancy | None:
        """The gang will be placed by the ordinary search once all have left, so that is what must succeed."""
        vacancy = self._plan_without(pods, need, found.victims, list(found.seats))
        for victim in leavers.dearest_first(found.victims) if len(found.victims) <= MAX_RECONSIDERED else ():
            if vacancy and len(pods) <= MAX_RECONSIDERED:
                rest = [other for other in vacancy.victims if other is not victim]
                vacancy = self._plan_without(pods, need, rest, list(found.seats)) or vacancy
        return vacancy

    def _plan_without(
        self, pods: Sequence[PodInfo], need: int, victims: list[PodInfo], nodes: list[NodeInfo]
    ) -> Vacancy | None:
        with Trial(self._cluster) as trial:
            for node in nodes:
                trial.vacate(node, victims)
            if not GangSearch(trial, self._planner.placer_of).run(pods, need):
                return None
            seats: dict[NodeInfo, list[PodInfo]] = {}
            for placement in trial.placements:
                seats.setdefault(placement.node, []).append(placement.pod)
            return Vacancy(seats, victims)

    def _candidates(self, pod: PodInfo, leavers: Leavers) -> Iterator[NodeInfo]:
        """Nodes whose totals would do, those with the least important pods first."""
        cluster, lowest = self._cluster, self._priorities.lowest()
        hopeful = self._planner.placer_of(pod).search(pod).could_pass() & (lowest < leavers.below)
        for resource, amount in self._totals.must_fit(pod):
            free = self._totals.free.get(resource, 0)
            hopeful &= free + self._priorities.requested_below(leavers.below, resource) >= float(amount)
        self._rotation += MAX_MISSES  # so that in a large cluster each try looks at other nodes
        slots = hopeful.nonzero()[0]
        slots = np.roll(slots, self._rotation) if len(slots) > POOL else slots
        if nominated := cluster.nodes.get(pod.nominated):
            lowest[nominated.slot] = -np.inf
        for slot in slots[np.argsort(lowest[slots], kind="stable")].tolist():
            node = cluster.slots[slot]
            if not (
                node.outlook and isinstance(admit(NodeState.idle(node.outlook.reported.machine), pod.demand), Refused)
            ):
                yield node


class _Pool:
    """The nodes that would do for one shape, each with its victims. Only a node that has changed is looked at again."""

    def __init__(self, planner: Planner, nodes: Iterator[NodeInfo], leavers: Leavers) -> None:
        self._planner, self._nodes, self._leavers = planner, nodes, leavers
        self.victims: dict[NodeInfo, list[PodInfo]] = {}
        self._changed: list[NodeInfo] = []
        self._misses = 0

    def changed(self, node: NodeInfo) -> None:
        self.victims.pop(node, None)
        self._changed.append(node)

    def cheapest(self, pod: PodInfo, so_far: list[PodInfo]) -> NodeInfo | None:
        while self._changed:
            self._look_at(self._changed.pop(), pod)
        while len(self.victims) < POOL and self._misses < MAX_MISSES and (node := next(self._nodes, None)):
            self._misses += not self._look_at(node, pod)
        recent = so_far[-POOL:]  # enough to see a shared gang or budget, and it keeps a large gang's search linear
        for node in sorted(self.victims, key=lambda node: self._leavers.cost(recent + self.victims[node])):
            # Under a rule that is not local, a member placed elsewhere may have changed the answer.
            with Trial(self._planner.cluster) as trial:
                trial.vacate(node, self.victims[node])
                if self._planner.placer_of(pod).search(pod).accepts(node):
                    return node
        return None

    def _look_at(self, node: NodeInfo, pod: PodInfo) -> bool:
        victims = victims_on(node, pod, self._planner.placer_of(pod), self._leavers)
        if victims is not None:
            self.victims[node] = victims
        return victims is not None


def _cpus_and_devices(pod: PodInfo) -> int:
    return pod.demand.pod.cpus + 1000 * sum(count for _, count in pod.demand.pod.devices)
