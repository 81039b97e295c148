"""Node labels as columns of value codes, so that a selector is matched against all nodes at once."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from numafit.kube.objects import NodeSelectorTerm, Requirement
from numafit_scheduler.state.cluster import ClusterState
from numafit_scheduler.state.columns import Mask, Table, mask_of
from numafit_scheduler.state.index import Index
from numafit_scheduler.state.node import NodeInfo

MAX_KEYS = 256  # pods can name any key, so the columns are a cache
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class NodeLabels(Index):
    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._columns: Table[str] = cluster.table(0, np.int32)
        self._codes: dict[str, dict[str, int]] = {}

    def node_changed(self, node: NodeInfo) -> None:
        for key, codes in list(self._codes.items()):
            if len(codes) > 2 * self.cluster.size:  # mostly the names of nodes that have gone
                del self._codes[key], self._columns[key]
            else:
                self._write(key, node)

    def column(self, key: str) -> NDArray[np.int32]:
        """Nodes with the same value have the same code, and 0 means no such label. Codes last until a node changes."""
        if key not in self._codes:
            if len(self._codes) == MAX_KEYS:
                oldest = next(iter(self._codes))
                del self._codes[oldest], self._columns[oldest]
            self._codes[key] = {}
            for node in self.cluster.nodes.values():
                self._write(key, node)
        return self._columns[key]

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
            return np.not_equal(column, 0) if operator == "Exists" else np.equal(column, 0)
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
    return int(value) > int(bounds[0]) if operator == "Gt" else operator == "Lt" and int(value) < int(bounds[0])
