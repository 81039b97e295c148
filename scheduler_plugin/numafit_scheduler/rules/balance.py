"""Prefers the nodes on which the pod leaves each resource about equally used."""

from functools import lru_cache

import numpy as np

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask, Numbers
from numafit_scheduler.cache.indexes.totals import Totals
from numafit_scheduler.framework.rule import Aim, Args, Rule
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.resources import DEFAULT_RESOURCES, ResourceWeight, scored_requests


class BalanceArgs(Args, frozen=True):
    resources: tuple[ResourceWeight, ...] = DEFAULT_RESOURCES

    def __post_init__(self) -> None:
        if any(resource.weight > 1 for resource in self.resources):
            raise ValueError("every resource must have the weight 1")


class Balance(Rule):
    name = "NodeResourcesBalancedAllocation"
    weight = 1
    args_type = BalanceArgs

    def __init__(self, cluster: ClusterState, args: BalanceArgs) -> None:
        super().__init__(cluster, args)
        self._totals, self._resources = cluster.index(Totals), args.resources
        self._scales = lru_cache(8)(self._measure)

    def aim(self, pod: PodInfo) -> Aim:
        return Aim.SPREAD_LOAD

    def score(self, pod: PodInfo, feasible: Mask) -> Numbers | None:
        """100 less the standard deviation of the percentages that are left free."""
        asked, totals = scored_requests(self._resources, pod.demand), self._totals
        if len(asked) < 2 or not any(asked.values()):
            return None
        units, counts, halves = self._scales(tuple(asked), totals.version, self.cluster.size)
        left = [totals.free[resource.name] - amount for resource, amount in asked.items()]
        for column, unit in zip(left, units, strict=True):
            column *= unit
            column[column < 0] = 0
        if len(left) == 2:  # the usual case, in fewer steps
            deviation: Numbers = np.abs(left[0] - left[1])
            deviation *= halves
        else:
            deviation = np.sqrt(np.maximum(sum(each * each for each in left) / counts - (sum(left) / counts) ** 2, 0))
        return 100 - deviation

    def _measure(self, resources: tuple[ResourceWeight, ...], *_: int) -> tuple[list[Numbers], Numbers, Numbers]:
        """The percentage that a unit of each resource is, how many of them a node has, and 0.5 where it has two."""
        amounts = [self._totals.allocatable[resource.name] for resource in resources]
        units = [100 * (amount > 0) / np.maximum(amount, 1) for amount in amounts]
        counts = np.maximum(np.count_nonzero(amounts, axis=0), 1.0)
        return units, counts, 0.5 * (counts == 2)
