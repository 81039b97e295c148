"""The node-level fit: a pod's requests against what is allocatable and not requested by others."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from numafit.resources import CPU, MEMORY, PODS
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Args, Objection, Rule
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import Mask, Numbers
from numafit_scheduler.state.events import Change
from numafit_scheduler.state.totals import Totals


class ResourceWeight(Args, frozen=True):
    name: str
    weight: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 100:
            raise ValueError(f"the weight of {self.name} must be from 0 to 100")


class NodeScoring(Args, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    resources: tuple[ResourceWeight, ...] = (ResourceWeight(CPU), ResourceWeight(MEMORY))


class ResourcesArgs(Args, frozen=True):
    scoring_strategy: NodeScoring = NodeScoring()


class Resources(Rule):
    name = "NodeResourcesFit"
    weight = 1
    args_type = ResourcesArgs
    wakes = frozenset({Change.POD_LEFT})
    counts_room = True

    def __init__(self, cluster: ClusterState, args: ResourcesArgs) -> None:
        super().__init__(cluster, args)
        self._totals, self._scoring = cluster.index(Totals), args.scoring_strategy

    def filter(self, pod: PodInfo) -> Mask:
        passes = self.cluster.present
        for resource, amount in pod.demand.totals:
            passes = passes & self._has(resource, amount)
        return passes

    def explain(self, pod: PodInfo, nodes: Mask) -> Iterable[tuple[Objection, Mask]]:
        for resource, amount in pod.demand.totals:
            cause = "there are too many pods" if resource == PODS else f"too little {resource} is free"
            yield Objection(cause), nodes & ~self._has(resource, amount)

    def score(self, pod: PodInfo, feasible: Mask) -> Numbers | None:
        asked, totals = dict(pod.demand.totals), self._totals
        weights = {r.name: r.weight or 1 for r in self._scoring.resources if r.name in (CPU, MEMORY, *asked)}
        left = np.zeros(self.cluster.size)
        for resource, weight in weights.items():
            share = (totals.free[resource] - asked.get(resource, 0)) / np.maximum(totals.allocatable[resource], 1)
            left += share * (100 * weight / sum(weights.values()))
        return left if self._scoring.type == "LeastAllocated" else 100 - left

    def _has(self, resource: str, amount: int) -> Mask:
        free = self._totals.free.get(resource)
        return np.zeros(self.cluster.size, np.bool_) if free is None else free >= float(amount)
