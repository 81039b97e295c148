"""Node labels as columns of value codes, so that a selector is matched against all nodes at once."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from numafit.kube.objects import NodeSelectorTerm, Requirement
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import Mask, Numbers, Table, mask_of
from numafit_scheduler.state.index import Index
from numafit_scheduler.state.node import NodeInfo

MAX_KEYS = 256  # pods can name any key, so the columns are a cache
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class NodeLabels(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._columns: Table[str] = cluster.table(0, np.intp)
        self._codes: dict[str, dict[str, int]] = {}
        self._is_unique: dict[str, bool] = {}
        self._digests: Table[str] = cluster.table(0, np.int64)
        self.version = 0  # changes when a node comes or goes, or its labels change

    def node_changed(self, node: NodeInfo) -> None:
        digest = hash(frozenset(node.labels.items())) if node.exists else 0
        if digest == self._digests["labels"][node.slot]:
            return
        self._digests["labels"][node.slot] = digest
        self.version += 1
        self._is_unique.clear()
        for key, codes in list(self._codes.items()):
            if len(codes) > 2 * self.cluster.size:  # mostly the names of nodes that have gone
                del self._codes[key], self._columns[key]
            else:
                self._write(key, node)

    def column(self, key: str) -> NDArray[np.intp]:
        """Nodes with the same value have the same code, and 0 means no such label. Codes last until a node changes."""
        if key not in self._codes:
            if len(self._codes) == MAX_KEYS:
                oldest = next(iter(self._codes))
                del self._codes[oldest], self._columns[oldest]
                self._is_unique.pop(oldest, None)
            self._codes[key] = {}
            for node in self.cluster.nodes.values():
                self._write(key, node)
        return self._columns[key]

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
        if key not in self._is_unique:
            self._is_unique[key] = bool(np.bincount(self.column(key))[1:].max(initial=0) <= 1)
        return self._is_unique[key]

    def match_labels(self, labels: Mapping[str, str]) -> Mask:
        return self.match_all(Requirement(key, "In", (value,)) for key, value in labels.items())

    def match_all(self, requirements: Iterable[Requirement]) -> Mask:
        matches = self.cluster.present
        for requirement in requirements:
            matches = matches & self._match(requirement)
        return matches

    def match_terms(self, terms: Iterable[NodeSelectorTerm]) -> Mask:
        """A node must match one of them. An empty term matches none."""
        matches = np.zeros(self.cluster.size, np.bool_)
        for term in terms:
            if term.match_expressions or term.match_fields:
                in_term = self.match_all(term.match_expressions)
                for field in term.match_fields:  # the API server allows only metadata.name
                    nodes = (self.cluster.nodes.get(name) for name in field.values)
                    named = mask_of(self.cluster.size, (node.slot for node in nodes if node))
                    in_term = in_term & (named if field.operator == "In" else ~named)
                matches |= in_term
        return matches

    def _match(self, requirement: Requirement) -> Mask:
        column, operator = self.column(requirement.key), requirement.operator
        codes = self._codes[requirement.key]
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


def _compares(value: str, operator: str, bounds: tuple[str, ...]) -> bool:
    if len(bounds) != 1 or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bounds[0])):
        return False
    number, bound = int(value), int(bounds[0])
    return max(number, bound) < 1 << 63 and (
        number > bound if operator == "Gt" else operator == "Lt" and number < bound
    )
