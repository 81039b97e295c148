"""Adds up the rules' scores for one pod. Under LeastFragmentation they are taken in the order of who asked for them."""

from collections.abc import Sequence
from math import inf

import numpy as np

from numafit_scheduler.cache.columns import Mask, Numbers
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.framework.rule import Aim, Rule
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.numa.fragmentation.scores import Costs, LeastFragmentation

Scorers = Sequence[tuple[Rule, int]]  # each with its weight
_Parts = list[tuple[Rule, int, Numbers]]  # and with its scores

_PREFERENCE = 1e6  # so that a tenth of a point outweighs ten zones
_TIE_BREAK = 1e-4  # so that all the points together are worth less than a small unused zone


class WeightedSum:
    """As in kube-scheduler."""

    def __init__(self, scorers: Scorers, pod: PodInfo, feasible: Mask) -> None:
        self._pod = pod
        self._parts = [(rule, n, part) for rule, n in scorers if (part := rule.score(pod, feasible)) is not None]
        self.scores: Numbers = np.where(feasible, 0.0, -inf)
        for _, weight, part in self._parts:
            self.scores += part if weight == 1 else part * weight
        self.shortlist = max((rule.shortlist for rule, _, _ in self._parts), default=Rule.shortlist)

    def correction(self, node: NodeInfo) -> float:
        return _correction(self._parts, self._pod, node)


class ByFragmentation:
    """Preferences come first, then the costs of fragmentation. The scores that spread by default only break ties."""

    shortlist = 64

    def __init__(
        self, scorers: Scorers, pod: PodInfo, feasible: Mask, packer: LeastFragmentation, costs: Costs
    ) -> None:
        self._pod, self._packer, self._costs = pod, packer, costs
        self.scores: Numbers = np.where(feasible, 0.0, -inf)
        factors: dict[Aim, float | Numbers] = {Aim.PREFERENCE: _PREFERENCE, Aim.SPREAD_REPLICAS: _TIE_BREAK}
        if (unpacked := feasible > costs.packed).any():
            factors[Aim.SPREAD_LOAD] = unpacked * _TIE_BREAK
        self._preferences: _Parts = []
        for rule, weight in scorers:
            if (aim := rule.aim(pod)) in factors and (part := rule.score(pod, feasible)) is not None:
                self.scores += part * (weight * factors[aim])
                if aim is Aim.SPREAD_REPLICAS:
                    packer.keep_replicas_apart(pod, costs)
                elif aim is Aim.PREFERENCE:
                    self._preferences.append((rule, weight, part))
        self.scores -= costs.total

    def correction(self, node: NodeInfo) -> float:
        preferred = _PREFERENCE * _correction(self._preferences, self._pod, node)
        return preferred - self._packer.correction(self._pod, node, self._costs)


def _correction(parts: _Parts, pod: PodInfo, node: NodeInfo) -> float:
    exact = ((weight, rule.exact_score(pod, node), part) for rule, weight, part in parts)
    return sum(weight * (score - float(part[node.slot])) for weight, score, part in exact if score is not None)


def rank(
    scorers: Scorers, packer: LeastFragmentation | None, pod: PodInfo, feasible: Mask
) -> WeightedSum | ByFragmentation:
    if packer and (costs := packer.estimate(pod, feasible)):
        return ByFragmentation(scorers, pod, feasible, packer, costs)
    return WeightedSum(scorers, pod, feasible)
