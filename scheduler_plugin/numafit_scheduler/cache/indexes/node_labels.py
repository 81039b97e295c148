"""Node labels as columns of value codes, so that a selector is matched against all nodes at once."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Set

import numpy as np
from numpy.typing import NDArray

from numafit.kube.objects import NodeSelectorTerm, Requirement
from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Mask, Numbers, Table, mask_of
from numafit_scheduler.cache.node import NodeInfo

MAX_KEYS = 256  # pods can name any key, so the columns are a cache
_NO_KEY = ""
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class NodeLabels(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._columns: Table[str] = cluster.table(0, np.intp)
        self._codes: dict[str, dict[str, int]] = {}
        self._is_unique: dict[str, bool] = {}
        self._keys: dict[int, Collection[str]] = {}  # of each node, by slot
        self._in_use: Counter[str] = Counter()  # how many nodes have each key

    def node_changed(self, node: NodeInfo, fields: Set[str]) -> None:
        before, self._keys[node.slot] = self._keys.get(node.slot, ()), node.labels
        for key in fields:
            self._in_use[key] += (key in node.labels) - (key in before)
            if not self._in_use[key]:
                del self._in_use[key]
            self._is_unique.pop(key, None)
            if key in self._codes and len(self._codes[key]) > 2 * self.cluster.size:  # mostly of nodes that have gone
                del self._codes[key], self._columns[key]
            elif key in self._codes:
                self._write(key, node)

    def column(self, key: str) -> NDArray[np.intp]:
        """Nodes with the same value have the same code, and 0 means no such label. Codes last until a node changes."""
        if key not in self._codes:
            if key not in self._in_use:  # a pod can name thousands of such keys, and they must not cost a pass each
                return self._columns[_NO_KEY]
            if len(self._codes) == MAX_KEYS:
                oldest = next(iter(self._codes))
                del self._codes[oldest], self._columns[oldest]
                self._is_unique.pop(oldest, None)
            self._codes[key] = {}
            for node in self.cluster.nodes.values():
                self._write(key, node)
        return self._columns[key]

    def is_used(self, key: str) -> bool:
        """Whether any node has a label with this key."""
        return key in self._in_use

    def has(self, key: str) -> Mask:
        return np.not_equal(self.column(key), 0)

    def domain_sums(self, key: str, amounts: Numbers) -> Numbers:
        """For each node, the sum over the nodes that have its value of the label. 0 where it has none."""
        column = self.column(key)
        if self._names_nodes(key):
            return amounts * self.has(key)
        sums: Numbers = np.bincount(column, amounts)  # type: ignore[assignment]
        sums[0] = 0
        return sums.take(column)

    def count_domains(self, key: str, nodes: Mask) -> int:
        """How many values these nodes have. Having none counts as one."""
        return int(np.count_nonzero(np.bincount(self.column(key)[nodes])))

    def _names_nodes(self, key: str) -> bool:
        if key not in self._in_use:
            return True
        if key not in self._is_unique:
            self._is_unique[key] = bool(np.bincount(self.column(key))[1:].max(initial=0) <= 1)
        return self._is_unique[key]

    def match_labels(self, labels: Mapping[str, str]) -> Mask:
        pairs = self.cluster.time_limit.checking(labels.items())
        return self.match_all(Requirement(key, "In", (value,)) for key, value in pairs)

    def match_all(self, requirements: Iterable[Requirement]) -> Mask:
        matches = self.cluster.present
        for requirement in requirements:
            matches = matches & self._match(requirement)
        return matches

    def match_terms(self, terms: Iterable[NodeSelectorTerm]) -> Mask:
        """A node must match one of them. An empty term matches none."""
        matches, checking = np.zeros(self.cluster.size, np.bool_), self.cluster.time_limit.checking
        for term in checking(terms):
            if term.match_expressions or term.match_fields:
                in_term = self.match_all(checking(term.match_expressions))
                for field in checking(term.match_fields):  # the API server allows only metadata.name
                    nodes = (self.cluster.nodes.get(name) for name in field.values)
                    named = mask_of(self.cluster.size, (node.slot for node in nodes if node))
                    in_term = in_term & (named if field.operator == "In" else ~named)
                matches |= in_term
        return matches

    def _match(self, requirement: Requirement) -> Mask:
        column, operator = self.column(requirement.key), requirement.operator
        codes = self._codes.get(requirement.key, {})
        if operator in ("Exists", "DoesNotExist"):
            return self.has(requirement.key) if operator == "Exists" else np.equal(column, 0)
        if operator in ("In", "NotIn"):
            wanted = [codes[value] for value in requirement.values if value in codes]
        else:
            wanted = [code for value, code in codes.items() if _compares(value, operator, requirement.values)]
        matches: Mask = column == wanted[0] if len(wanted) == 1 else mask_of(len(codes) + 1, wanted)[column]
        return ~matches if operator == "NotIn" else matches

    def _write(self, key: str, node: NodeInfo) -> None:
        codes, value = self._codes[key], node.labels.get(key)
        self._columns[key][node.slot] = 0 if value is None else codes.setdefault(value, len(codes) + 1)


def keys_of(terms: Iterable[NodeSelectorTerm]) -> Iterator[str]:
    return (requirement.key for term in terms for requirement in term.match_expressions)


def matches_terms(node: NodeInfo, terms: Iterable[NodeSelectorTerm]) -> bool:
    """What `NodeLabels.match_terms` says of one node."""
    return any(
        (term.match_expressions or term.match_fields)
        and all(_matches(node.labels.get(each.key), each) for each in term.match_expressions)
        and all(_matches(node.name, each) for each in term.match_fields)
        for term in terms
    )


def _matches(value: str | None, requirement: Requirement) -> bool:
    operator = requirement.operator
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    return value is not None and _compares(value, operator, requirement.values)


def _compares(value: str, operator: str, bounds: tuple[str, ...]) -> bool:
    if len(bounds) != 1 or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bounds[0])):
        return False
    number, bound = int(value), int(bounds[0])
    holds = number > bound if operator == "Gt" else operator == "Lt" and number < bound
    return holds and max(number, bound) < 1 << 63
