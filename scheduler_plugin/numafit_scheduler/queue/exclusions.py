"""The nodes that cordons, taints and node affinity rule out for each unschedulable unit, and what changes that."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import as_bits
from numafit_scheduler.cache.events import Unit
from numafit_scheduler.cache.node import EXISTS, NodeInfo
from numafit_scheduler.framework.rule import NodeRule
from numafit_scheduler.pod import PodInfo


class _Constraint:
    """One rule's constraint, which any number of unschedulable pods share."""

    def __init__(self, rule: NodeRule[Any], value: Hashable, excluded: int) -> None:
        self.rule, self.value, self.fields = rule, value, {EXISTS, *rule.fields(value)}
        self.excluded = excluded  # a bit for each node
        self.units: dict[Unit, None] = {}


class Exclusions:
    """A change to a node costs one test for each distinct constraint that reads the changed field, and no more unless
    the constraint then admits the node."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._constraints: dict[tuple[NodeRule[Any], Hashable], _Constraint] = {}
        self._by_field: dict[str, dict[_Constraint, None]] = {}
        self._of_unit: dict[Unit, list[list[_Constraint]]] = {}  # for each shape of its pods

    def add(self, unit: Unit, shapes: Iterable[tuple[PodInfo, Sequence[NodeRule[Any]]]]) -> None:
        self._of_unit[unit] = [[self._constraint(rule, pod) for rule in rules] for pod, rules in shapes]
        for constraints in self._of_unit[unit]:
            for constraint in constraints:
                constraint.units[unit] = None

    def remove(self, unit: Unit) -> None:
        for constraint in {each for constraints in self._of_unit.pop(unit, ()) for each in constraints}:
            del constraint.units[unit]
            if not constraint.units:
                del self._constraints[constraint.rule, constraint.value]
                for field in constraint.fields:
                    del self._by_field[field][constraint]
                    if not self._by_field[field]:
                        del self._by_field[field]

    def allows(self, unit: Unit, nodes: int) -> bool:
        """Whether some pod of the unit may run on one of these nodes, of which each is a bit."""
        for constraints in self._of_unit.get(unit, ()):
            left = nodes
            for constraint in constraints:
                left &= ~constraint.excluded
            if left:
                return True
        return False

    def let_on(self, node: NodeInfo, fields: Iterable[str]) -> Iterator[Unit]:
        """Takes in a change to a node, and gives the units that one of their constraints no longer keeps off it."""
        bit, opened = 1 << node.slot, []
        for constraint in {each: None for field in fields for each in self._by_field.get(field, ())}:
            is_excluded = not (node.exists and constraint.rule.admits(constraint.value, node))
            if is_excluded != bool(constraint.excluded & bit):
                constraint.excluded ^= bit
                opened += [] if is_excluded else [constraint]
        return iter({unit: None for constraint in opened for unit in constraint.units})

    def _constraint(self, rule: NodeRule[Any], pod: PodInfo) -> _Constraint:
        value = rule.constraint(pod)
        if (constraint := self._constraints.get((rule, value))) is None:
            passes, present = rule.filter(pod), self._cluster.present
            admitted = as_bits(present if passes is None else present & passes)
            constraint = self._constraints[rule, value] = _Constraint(rule, value, ~admitted)
            for field in constraint.fields:
                self._by_field.setdefault(field, {})[constraint] = None
        return constraint
