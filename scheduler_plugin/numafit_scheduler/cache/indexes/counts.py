"""Counts by node for keys of which there can be thousands, such as host ports and affinity terms."""

from typing import Generic, TypeVar

import numpy as np

from numafit_scheduler.cache.cluster import ClusterState
from numafit_scheduler.cache.columns import Numbers, Table

MAX_COLUMNS = 128
MAX_SPARSE = 8  # up to this many nodes are quicker to go through than a column

K = TypeVar("K")


class Counts(Generic[K]):
    """They are kept sparse. A column is made when a decision reads a key, and kept in step while it is in use."""

    def __init__(self, cluster: ClusterState) -> None:
        self.by_slot: dict[K, dict[int, int]] = {}  # without zeros
        self._columns: Table[K] = cluster.table(0, np.float64)

    def add(self, key: K, slot: int, amount: int) -> None:
        counts = self.by_slot.setdefault(key, {})
        counts[slot] = total = counts.get(slot, 0) + amount
        if (column := self._columns.get(key)) is not None:
            column[slot] = total
        if not total:
            del counts[slot]
            if not counts:
                del self.by_slot[key]
                self._columns.pop(key, None)

    def add_to(self, sums: Numbers, key: K, weight: int) -> None:
        if len(counts := self.by_slot[key]) <= MAX_SPARSE:
            for slot, count in counts.items():
                sums[slot] += count * weight
        elif (column := self.column(key)) is not None:
            sums += column * weight

    def column(self, key: K) -> Numbers | None:
        """None if it is 0 everywhere."""
        if (counts := self.by_slot.get(key)) is None:
            return None
        if key not in self._columns:
            if len(self._columns) == MAX_COLUMNS:
                del self._columns[next(iter(self._columns))]
            self._columns[key][list(counts)] = list(counts.values())
        return self._columns[key]
