"""A pod's node selector and node affinity, and the affinity that a profile adds to every pod."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, field

from numafit.kube.objects import NodeSelector, NodeSelectorTerm, PodSpec, Requirement
from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Mask, Numbers
from numafit_scheduler.cache.indexes.node_labels import NodeLabels, keys_of, matches_terms
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.framework.checks import Check, CheckedRule
from numafit_scheduler.framework.rule import Args, NodeRule
from numafit_scheduler.pod import PodInfo

_Constraint = tuple[frozenset[tuple[str, str]], NodeSelector | None]  # the node selector, and the required affinity

# The API server checks a pod's affinity. These check a profile's.


class _Expression(Requirement, frozen=True, forbid_unknown_fields=True):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

    def __post_init__(self) -> None:
        if self.operator in ("Gt", "Lt") and not (len(self.values) == 1 and self.values[0].isdecimal()):
            raise ValueError(f"{self.operator} needs one whole number as its values")
        if bool(self.values) == (self.operator in ("Exists", "DoesNotExist")):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")


class _Field(_Expression, frozen=True):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]


class _Term(NodeSelectorTerm, frozen=True, forbid_unknown_fields=True):
    match_expressions: tuple[_Expression, ...] = ()
    match_fields: tuple[_Field, ...] = ()


class _Required(Args, frozen=True):
    node_selector_terms: tuple[_Term, ...]


class _Preferred(Args, frozen=True):
    weight: Annotated[int, Meta(ge=1, le=100)]
    preference: _Term


class _Added(Args, frozen=True):
    required: _Required | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[_Preferred, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class NodeAffinityArgs(Args, frozen=True):
    added_affinity: _Added = _Added()


def selected_nodes(labels: NodeLabels, spec: PodSpec) -> Mask | None:
    """None if the pod may run on any."""
    required = spec.affinity.node_affinity.required
    if required is None:
        return labels.match_labels(spec.node_selector) if spec.node_selector else None
    return labels.match_labels(spec.node_selector) & labels.match_terms(required.node_selector_terms)


def selected_keys(spec: PodSpec) -> Iterator[str]:
    """Those of the labels that `selected_nodes` reads."""
    yield from spec.node_selector
    if required := spec.affinity.node_affinity.required:
        yield from keys_of(required.node_selector_terms)


class NodeAffinity(CheckedRule, NodeRule[_Constraint]):
    name = "NodeAffinity"
    weight = 2
    args_type = NodeAffinityArgs

    def __init__(self, cluster: ClusterState, args: NodeAffinityArgs) -> None:
        super().__init__(cluster, args)
        self._labels, self._added = cluster.index(NodeLabels), args.added_affinity

    def score(self, pod: PodInfo, feasible: Mask) -> Numbers | None:
        if not (preferences := pod.spec.affinity.node_affinity.preferred + self._added.preferred):
            return None
        scores = np.zeros(self.cluster.size)
        for each in self.cluster.time_limit.checking(preferences):
            scores += self._labels.match_terms((each.preference,)) * float(each.weight)
        most = float((scores * feasible).max())
        return scores * (100 / most) if most else None

    def constraint(self, pod: PodInfo) -> _Constraint:
        return frozenset(pod.spec.node_selector.items()), pod.spec.affinity.node_affinity.required

    def fields(self, constraint: _Constraint) -> Iterable[str]:
        labels, required = constraint
        terms = (term for each in (required, self._added.required) if each for term in each.node_selector_terms)
        return (*(key for key, _ in labels), *keys_of(terms))

    def admits(self, constraint: _Constraint, node: NodeInfo) -> bool:
        labels, required = constraint
        selectors = (each for each in (required, self._added.required) if each)
        return node.labels.items() >= labels and all(matches_terms(node, s.node_selector_terms) for s in selectors)

    def checks(self, pod: PodInfo) -> Iterator[Check]:
        if added := self._added.required:
            yield "the profile's addedAffinity does not match", self._labels.match_terms(added.node_selector_terms)
        if (selected := selected_nodes(self._labels, pod.spec)) is not None:
            yield "the pod's node selector or affinity does not match", selected
