"""Finds the nodes for one pod, best first: filter all, score all, then confirm the best few."""

from collections.abc import Iterator
from math import inf

import numpy as np

from numafit_scheduler.config import Profile
from numafit_scheduler.plan.diagnosis import Diagnosis, Rejection
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules import RULES
from numafit_scheduler.rules.rule import Objection, Rule
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import Mask, Numbers, as_bits
from numafit_scheduler.state.events import Change
from numafit_scheduler.state.node import NodeInfo

SHORTLIST = 4  # how many nodes are confirmed in search of one that lives up to its estimated score
_TOLERANCE = 0.5
_LAST_RESORT = 1e12


class Placer:
    """The rules of one profile."""

    def __init__(self, cluster: ClusterState, profile: Profile) -> None:
        self.cluster, self.profile = cluster, profile
        filters, weights = {*profile.filters, *(kind.name for kind in RULES if not kind.optional)}, profile.weights
        kinds = [kind for kind in RULES if kind.name in filters or weights.get(kind.name)]
        rules = [kind(cluster, profile.args(kind.name)) for kind in kinds]
        for rule in rules:
            rule.serve(profile.name)
        self.filters = [rule for rule in rules if rule.name in filters]
        self.confirmers = [rule for rule in self.filters if _overrides(rule, "confirm")]
        self.preparers = [rule for rule in self.filters if _overrides(rule, "prepare")]
        self.scorers = [
            (rule, weights[rule.name]) for rule in rules if weights.get(rule.name) and _overrides(rule, "score")
        ]

    def search(self, pod: PodInfo, among: Mask | None = None) -> "Search":
        return Search(self, pod, self.cluster.present if among is None else self.cluster.present & among)


class Search:
    """Valid while the cluster is as it was at the start. A trial may change it between steps, if it changes it back."""

    def __init__(self, placer: Placer, pod: PodInfo, among: Mask) -> None:
        self._placer, self._pod, self._among = placer, pod, among
        self._masks = [(rule, mask) for rule in placer.filters if (mask := rule.filter(pod)) is not None]
        self._objections: dict[tuple[Rule, str], Rejection] = {}
        self.feasible = among.copy()  # before confirmation
        for _, mask in self._masks:
            self.feasible &= mask

    @property
    def rules(self) -> list[Rule]:
        """Those that had a say."""
        return [rule for rule, _ in self._masks] + [rule for rule, _ in self._objections]

    def nodes(self) -> Iterator[NodeInfo]:
        """Every node that passes all rules."""
        if not self.feasible.any():
            return
        scores, parts = self._score()
        shortlist: list[tuple[float, NodeInfo]] = []
        while True:
            slot = int(scores.argmax())
            estimate = float(scores[slot])
            if shortlist and (len(shortlist) == SHORTLIST or shortlist[0][0] >= estimate - _TOLERANCE):
                yield shortlist.pop(0)[1]
            elif estimate == -inf:
                return
            else:
                scores[slot] = -inf
                if self.confirms(node := self._placer.cluster.slots[slot]):
                    shortlist.append((estimate + self._correction(node, parts), node))
                    shortlist.sort(key=lambda each: -each[0])

    def accepts(self, node: NodeInfo) -> bool:
        return bool(self.feasible[node.slot]) and self.confirms(node)

    def could_pass(self) -> Mask:
        """The nodes that are left by the rules whose answer no pod's departure can change."""
        passes = self._among
        for rule, mask in self._masks:
            if not rule.wakes & {Change.POD_LEFT, Change.ZONES}:
                passes = passes & mask
        return passes

    def confirms(self, node: NodeInfo) -> bool:
        for rule in self._placer.confirmers:
            if objection := rule.confirm(self._pod, node):
                self._note(self._objections, rule, objection, 1 << node.slot)
                return False
        return True

    def diagnose(self) -> Diagnosis:
        """Once `nodes` has run out. Each node is put down to the first rule that objects to it."""
        found: dict[tuple[Rule, str], Rejection] = {}
        left = self._among
        for rule, mask in self._masks:
            if (rejected := left & ~mask).any():
                left = left & mask
                for objection, nodes in rule.explain(self._pod, rejected):
                    self._note(found, rule, objection, as_bits(nodes))
        for rejection in self._objections.values():
            self._note(found, rejection.rule, rejection.objection, rejection.slots)
        return Diagnosis(self._pod, int(np.count_nonzero(self._among)), tuple(found.values()))

    def _score(self) -> tuple[Numbers, list[tuple[Rule, int, Numbers]]]:
        scorers, pod = self._placer.scorers, self._pod
        parts = [
            (rule, weight, part) for rule, weight in scorers if (part := rule.score(pod, self.feasible)) is not None
        ]
        scores = np.where(self.feasible, 0.0, -inf)
        for _, weight, part in parts:
            scores += part if weight == 1 else part * weight
        for name in pod.failed_on:
            if node := self._placer.cluster.nodes.get(name):
                scores[node.slot] -= _LAST_RESORT
        return scores, parts

    def _correction(self, node: NodeInfo, parts: list[tuple[Rule, int, Numbers]]) -> float:
        exact = ((weight, rule.exact_score(self._pod, node), part) for rule, weight, part in parts)
        return sum(weight * (score - float(part[node.slot])) for weight, score, part in exact if score is not None)

    @staticmethod
    def _note(found: dict[tuple[Rule, str], Rejection], rule: Rule, objection: Objection, slots: int) -> None:
        if slots:
            first = found.get((rule, objection.cause), Rejection(rule, objection, 0))
            found[rule, objection.cause] = Rejection(rule, first.objection, first.slots | slots)


def _overrides(rule: Rule, method: str) -> bool:
    return getattr(type(rule), method) is not getattr(Rule, method)
