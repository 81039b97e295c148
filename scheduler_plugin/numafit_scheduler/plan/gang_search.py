"""Finds places for enough members of a gang at once, with bounded backtracking."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from numafit_scheduler.plan.diagnosis import Diagnosis
from numafit_scheduler.plan.placer import Placer, Search
from numafit_scheduler.pod import PodInfo
from numafit_scheduler.rules.rule import Rule, Why
from numafit_scheduler.state.node import NodeInfo
from numafit_scheduler.state.trial import Trial

MAX_ORDERS = 4
MAX_DEAD_ENDS = 64  # in each order

_Shape = list[PodInfo]  # members that are alike, in the order in which they are taken


class GangSearch:
    """Members go hardest first. A shape that is left without a place goes first in the next try."""

    def __init__(self, trial: Trial, placer_of: Callable[[PodInfo], Placer]) -> None:
        self._trial, self._placer_of = trial, placer_of
        self.most_placed = 0
        self.obstacle: Diagnosis | None = None  # what stopped the next member, where the search came furthest
        self.waits: list[Diagnosis] = []  # dead ends that evidence may open
        self.rules: dict[Rule, PodInfo] = {}  # those that had a say, each with a member that it judged

    def run(self, members: Sequence[PodInfo], need: int) -> bool:
        """On success the trial holds `need` placements. On failure it is as it was."""
        shapes = self._hardest_first(members)
        tried: list[list[_Shape]] = []
        while shapes not in tried and len(tried) < MAX_ORDERS:
            tried.append(shapes)
            if self._backtrack(shapes, need):
                return True
            assert self.obstacle
            stuck = next(shape for shape in shapes if self.obstacle.pod in shape)
            promoted = [stuck, *(shape for shape in shapes if shape is not stuck)]
            if self._is_hopeless(shapes, len(members) - need):
                break
            shapes = promoted if promoted not in tried else [*shapes[1:], shapes[0]]
        return False

    def _hardest_first(self, members: Sequence[PodInfo]) -> list[_Shape]:
        shapes = shapes_of(members)
        if len(shapes) > 1:
            largest: dict[str, int] = {}
            for resource, amount in (each for shape in shapes for each in shape[0].demand.totals):
                largest[resource] = max(amount, largest.get(resource, 0))

            def ease(shape: _Shape) -> tuple[int, float]:
                nodes = int(np.count_nonzero(self._search(shape[0]).feasible))
                return nodes, -sum(amount / largest[resource] for resource, amount in shape[0].demand.totals)

            shapes.sort(key=ease)
        return shapes

    def _backtrack(self, shapes: list[_Shape], need: int) -> bool:
        order = [(pod, shape) for shape in shapes for pod in shape]
        spare = len(order) - need
        levels: list[Iterator[NodeInfo | None]] = []
        chosen: list[NodeInfo | None] = []  # None leaves a member out
        # Members that are alike can swap places, so a node that led nowhere for one is closed to those after it.
        closed: list[set[NodeInfo]] = []
        placed = dead_ends = 0
        while placed < need:
            depth = len(chosen)
            if len(levels) == depth:
                pod, shape = order[depth]
                follows_its_like = depth > 0 and order[depth - 1][1] is shape
                closed.append(set(closed[-1]) if follows_its_like else set())
                left_out = follows_its_like and chosen[-1] is None
                levels.append(self._choices(pod, closed[-1], placed, left_out, may_skip=depth - placed < spare))
            node = next(levels[-1], _EXHAUSTED)
            if isinstance(node, NodeInfo):
                self._trial.place(order[depth][0], node)
                placed += 1
            if node is None or isinstance(node, NodeInfo):
                chosen.append(node)
                continue
            levels.pop()
            closed.pop()
            dead_ends += 1
            # Taking back one of several like members frees exactly what the next would take.
            futile = order[depth][1] is shapes[0] and all(rule.is_local for rule in self.rules)
            if not chosen or dead_ends > MAX_DEAD_ENDS or (futile and not spare):
                self._trial.undo(placed)
                return False
            if last := chosen.pop():
                self._trial.undo()
                placed -= 1
                closed[-1].add(last)
        return True

    def _choices(
        self, pod: PodInfo, closed: set[NodeInfo], placed: int, left_out: bool, may_skip: bool
    ) -> Iterator[NodeInfo | None]:
        if not left_out:
            search, found = self._search(pod), False
            for node in search.nodes():
                found = True
                if node not in closed:
                    yield node
            if not found:
                self._note_dead_end(search, placed)
        if may_skip:
            yield None

    def _search(self, pod: PodInfo) -> Search:
        search = self._placer_of(pod).search(pod)
        for rule in search.rules:
            self.rules.setdefault(rule, pod)
        return search

    def _note_dead_end(self, search: Search, placed: int) -> None:
        is_furthest = self.obstacle is None or placed > self.most_placed
        if is_furthest or not self.waits:
            diagnosis = search.diagnose()
            for rejection in diagnosis.rejections:
                self.rules.setdefault(rejection.rule, diagnosis.pod)
            if is_furthest:
                self.most_placed, self.obstacle = placed, diagnosis
            if diagnosis.why is Why.EVIDENCE:
                self.waits.append(diagnosis)

    def _is_hopeless(self, shapes: list[_Shape], spare: int) -> bool:
        """Whether the first shape failed with the whole cluster to itself."""
        alone = self.most_placed < len(shapes[0]) and self.obstacle is not None and self.obstacle.pod in shapes[0]
        return alone and not spare and all(rule.is_local for rule in self.rules)


_EXHAUSTED = object()


def shapes_of(members: Sequence[PodInfo]) -> list[_Shape]:
    """Labels are left out: operators give each member its own, and only rules that are not local read them."""
    shapes: dict[bytes, _Shape] = {}
    for pod in members:
        shapes.setdefault(msgspec.msgpack.encode((pod.spec, pod.annotations)), []).append(pod)
    return list(shapes.values())
