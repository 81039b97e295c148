"""Inter-pod affinity terms: what each selects, and on which nodes the pods that carry it are."""

from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache

import numpy as np
from msgspec import Struct

from numafit.cache import sized_cache
from numafit.kube.objects import NAMESPACES_PATH, Affinity, Namespace, PodAffinity, PodAffinityTerm, Requirement
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Numbers
from numafit_scheduler.cache.events import Event, EventKind
from numafit_scheduler.cache.hooks import Feed
from numafit_scheduler.cache.indexes.counts import Counts
from numafit_scheduler.cache.indexes.node_labels import NodeLabels
from numafit_scheduler.cache.indexes.selection import (
    NO_PODS,
    Catalogue,
    Selection,
    marks_of,
    requirements_of,
    satisfies,
)
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo


class NamespaceEvent(EventKind):
    CHANGED = auto()  # it was added, or its labels have changed


class Kind(Enum):
    REQUIRES = auto()
    FORBIDS = auto()
    PREFERS = auto()


class Term(Struct, frozen=True, cache_hash=True, gc=False):
    kind: Kind
    weight: int  # of a preference, and negative for anti-affinity
    topology_key: str
    pods: Selection  # in all namespaces, if those are chosen by their labels
    namespace_labels: tuple[Requirement, ...] = ()
    namespaces: tuple[str, ...] = ()  # besides those that have the labels


def terms_of(pod: PodInfo) -> tuple[Term, ...]:
    affinity = pod.spec.affinity
    return _terms(affinity, pod.namespace) if affinity.pod_affinity or affinity.pod_anti_affinity else ()


@sized_cache(1 << 15, lambda terms, *_: 1 + len(terms))
def _terms(affinity: Affinity, namespace: str) -> tuple[Term, ...]:
    near, apart = affinity.pod_affinity or PodAffinity(), affinity.pod_anti_affinity or PodAffinity()
    return (
        *(_term(Kind.REQUIRES, 0, term, namespace) for term in near.required),
        *(_term(Kind.FORBIDS, 0, term, namespace) for term in apart.required),
        *(_term(Kind.PREFERS, each.weight, each.pod_affinity_term, namespace) for each in near.preferred),
        *(_term(Kind.PREFERS, -each.weight, each.pod_affinity_term, namespace) for each in apart.preferred),
    )


def _term(kind: Kind, weight: int, term: PodAffinityTerm, namespace: str) -> Term:
    if term.label_selector is None:
        return Term(kind, weight, term.topology_key, NO_PODS)
    labels = requirements_of(term.label_selector)
    if term.namespace_selector is None:
        return Term(kind, weight, term.topology_key, Selection(labels, frozenset(term.namespaces or (namespace,))))
    of_namespace = requirements_of(term.namespace_selector)
    return Term(kind, weight, term.topology_key, Selection(labels, None), of_namespace, term.namespaces)


class AffinityTerms(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._labels = cluster.index(NodeLabels)
        self._carriers: Counts[Term] = Counts(cluster)
        self._carried: Catalogue[Term] = Catalogue()
        self._namespaces: dict[str, dict[str, str]] = {}
        self._resolved = lru_cache(1024)(self._resolve)

    def feeds(self) -> Iterable[Feed]:
        yield Feed(NAMESPACES_PATH, Namespace, self._put_namespace, self._drop_namespace)

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        for term in terms_of(pod):
            if term not in self._carriers.by_slot:
                self._carried.add(term, term.pods)
            self._carriers.add(term, node.slot, 1)

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        for term in terms_of(pod):
            self._carriers.add(term, node.slot, -1)
            if term not in self._carriers.by_slot:
                self._carried.remove(term)

    def aimed_at(self, pod: PodInfo, weights: Mapping[Kind, int | None]) -> dict[str, Numbers]:
        """For each topology key, what the placed pods' terms that select this pod weigh on each node.

        Only the kinds in `weights` count, and None stands for a term's own weight.
        """
        by_key: dict[str, Numbers] = {}
        for term in self._carried.candidates(marks_of(pod)) if self._carriers.by_slot else ():
            if term.kind not in weights or not (self._labels.is_used(term.topology_key) and self.selects(term, pod)):
                continue
            if (sums := by_key.get(term.topology_key)) is None:
                sums = by_key[term.topology_key] = np.zeros(self.cluster.size)
            weight = weights[term.kind]
            self._carriers.add_to(sums, term, term.weight if weight is None else weight)
        return by_key

    def keys_aimed_at(self, pod: PodInfo) -> set[str]:
        """The topology keys of the anti-affinity terms of placed pods that select this one."""
        terms = self._carried.candidates(marks_of(pod))
        return {term.topology_key for term in terms if term.kind is Kind.FORBIDS and self.selects(term, pod)}

    def selects(self, term: Term, pod: PodInfo) -> bool:
        return term.pods.has(pod) and (not term.namespace_labels or self._covers(term, pod.namespace))

    def selection(self, term: Term) -> Selection:
        return self._resolved(term) if term.namespace_labels else term.pods

    def _resolve(self, term: Term) -> Selection:
        names = (name for name in (*self._namespaces, *term.namespaces) if self._covers(term, name))
        return Selection(term.pods.requirements, frozenset(names))

    def _covers(self, term: Term, namespace: str) -> bool:
        return namespace in term.namespaces or satisfies(self._namespaces.get(namespace, {}), term.namespace_labels)

    def _put_namespace(self, namespace: Namespace) -> None:
        if self._namespaces.get(namespace.metadata.name) != namespace.metadata.labels:
            self._namespaces[namespace.metadata.name] = namespace.metadata.labels
            self._resolved.cache_clear()
            self.cluster.announce(Event(NamespaceEvent.CHANGED))

    def _drop_namespace(self, name: str) -> None:
        self._namespaces.pop(name, None)
        self._resolved.cache_clear()
