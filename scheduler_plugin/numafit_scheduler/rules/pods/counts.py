"""How many pods of a selection each node has."""

import numpy as np

from numafit_scheduler.cache.cluster import ClusterState, Index
from numafit_scheduler.cache.columns import Numbers, Table
from numafit_scheduler.cache.indexes.selection import Catalogue, Mark, Selection, marks_of, value_of
from numafit_scheduler.cache.node import NodeInfo
from numafit_scheduler.pod import PodInfo

MAX_COLUMNS = 256
MAX_KEYS = 256


class PodCounts(Index):
    """Pods are filed under a label's key once a selector names it. That takes one pass over all pods; a new selector
    then looks only at the pods that have its rarest label, and its column is kept in step from there on."""

    def __init__(self, cluster: ClusterState) -> None:
        super().__init__(cluster)
        self._slots: dict[str, dict[str, dict[PodInfo, int]]] = {}  # by a mark's key, then its value
        self._columns: Table[Selection] = cluster.table(0, np.float64)
        self._counted: Catalogue[Selection] = Catalogue()

    def column(self, selection: Selection) -> Numbers:
        if (column := self._columns.get(selection)) is not None:
            return column
        self.cluster.time_limit.check()
        if len(self._columns) == MAX_COLUMNS:
            self._counted.remove(oldest := next(iter(self._columns)))
            del self._columns[oldest]
        options = ([self._marked(mark) for mark in anchor] for anchor in selection.anchors())
        fewest = min(options, key=lambda groups: sum(map(len, groups)))
        slots = [slot for group in fewest for pod, slot in group.items() if selection.has(pod)]
        column = self._columns[selection]
        np.add.at(column, np.array(slots, np.intp), 1)
        self._counted.add(selection, selection)
        return column

    def pod_added(self, pod: PodInfo, node: NodeInfo) -> None:
        if self._slots:
            marks = marks_of(pod)
            for key, value in marks:
                if key in self._slots:
                    self._slots[key].setdefault(value, {})[pod] = node.slot
            self._count(pod, marks, node.slot, 1)

    def pod_removed(self, pod: PodInfo, node: NodeInfo) -> None:
        if self._slots:
            marks = marks_of(pod)
            for key, value in marks:
                if (by_value := self._slots.get(key)) is not None:
                    del by_value[value][pod]
                    if not by_value[value]:
                        del by_value[value]
            self._count(pod, marks, node.slot, -1)

    def _count(self, pod: PodInfo, marks: tuple[Mark, ...], slot: int, change: int) -> None:
        for selection in self._counted.candidates(marks):
            if selection.has(pod):
                self._columns[selection][slot] += change

    def _marked(self, mark: Mark) -> dict[PodInfo, int]:
        key, value = mark
        if key not in self._slots:
            self.cluster.time_limit.check()
            if len(self._slots) == MAX_KEYS:
                del self._slots[next(iter(self._slots))]
            by_value = self._slots[key] = {}
            for node in self.cluster.nodes.values():
                for pod in node.pods:
                    if (found := value_of(pod, key)) is not None:
                        by_value.setdefault(found, {})[pod] = node.slot
        return self._slots[key].get(value, {})
