"""Storage on offer, as columns: free volumes, or a driver's reports of capacity. There can be several to a node."""

from collections.abc import Collection, Set
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from numafit_scheduler.cache.columns import Mask, Numbers, Table
from numafit_scheduler.cache.indexes.node_labels import NodeLabels
from numafit_scheduler.cache.node import EXISTS
from numafit_scheduler.rules.volumes.records import Site, Traits

MAX_TRAITS = 64


class Offer(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def site(self) -> Site: ...
    def suits(self, wanted: Traits) -> bool: ...


T = TypeVar("T", bound=Offer)


def nodes_at(labels: NodeLabels, site: Site) -> Mask:
    nodes = np.zeros(labels.cluster.size, np.bool_)
    for requirements in site:
        nodes |= labels.match_all(requirements)
    return nodes


class VolumeIndex(Generic[T]):
    """An offer has a row, and the number of its site. Sites are tied to nodes by a list of (site, slot) pairs."""

    def __init__(self, labels: NodeLabels) -> None:
        self._labels = labels
        self._rows: dict[str, int] = {}
        self._offers: dict[int, T] = {}
        self._free_rows: list[int] = []
        self._numbers: Table[str] = Table(-1, np.int64, 64)
        self._suits: Table[Traits] = Table(False, np.bool_, 64)
        self._sites: dict[Site, int] = {}
        self._untied: list[Site] = []
        self._pairs: NDArray[np.intp] = np.zeros((2, 0), np.intp)
        self._keys: set[str] = set()  # of the labels that the sites name
        self._is_outdated = False

    def node_changed(self, fields: Set[str]) -> None:
        self._is_outdated |= EXISTS in fields or not self._keys.isdisjoint(fields)

    def put(self, key: str, offer: T) -> None:
        self.remove(key)
        row = self._rows[key] = self._free_rows.pop() if self._free_rows else len(self._rows)
        if row == self._numbers.shape[0]:
            self._numbers.grow(2 * row)
            self._suits.grow(2 * row)
        self._offers[row] = offer
        self._numbers["size"][row], self._numbers["site"][row] = _bounded(offer.size), self._number(offer.site)
        for wanted, column in self._suits.items():
            column[row] = offer.suits(wanted)
        if len(self._sites) > 2 * self._numbers.shape[0]:
            self._renumber()

    def remove(self, key: str) -> None:
        if (row := self._rows.pop(key, None)) is not None:
            del self._offers[row]
            self._free_rows.append(row)
            self._numbers["size"][row] = -1

    def count(self, wanted: Traits, size: int) -> Numbers:
        """How many offers that would do each node can reach."""
        sites, slots = self._tie()
        by_site = np.bincount(self._numbers["site"][self._matching(wanted, size)], minlength=len(self._sites))
        return np.bincount(slots, by_site[sites], self._labels.cluster.size)  # type: ignore[return-value]

    def has_any(self, wanted: Traits, size: int) -> bool:
        return bool(self._offers) and bool(self._matching(wanted, size).any())

    def smallest(self, wanted: Traits, size: int, slot: int, excluded: Collection[str]) -> T | None:
        sites, slots = self._tie()
        near = np.zeros(len(self._sites) + 1, np.bool_)
        near[sites[slots == slot]] = True
        matching = self._matching(wanted, size)
        matching[[self._rows[key] for key in excluded if key in self._rows]] = False
        rows = matching.nonzero()[0]
        rows = rows[near[self._numbers["site"][rows]]]
        return self._offers[int(rows[self._numbers["size"][rows].argmin()])] if len(rows) else None

    def _matching(self, wanted: Traits, size: int) -> Mask:
        if wanted not in self._suits:
            if len(self._suits) == MAX_TRAITS:
                del self._suits[next(iter(self._suits))]
            self._suits[wanted][[row for row, offer in self._offers.items() if offer.suits(wanted)]] = True
        matching: Mask = self._suits[wanted] & (self._numbers["size"] >= _bounded(size))
        return matching

    def _number(self, site: Site) -> int:
        if site not in self._sites:
            self._sites[site] = len(self._sites)
            self._untied.append(site)
            self._keys.update(requirement.key for requirements in site for requirement in requirements)
        return self._sites[site]

    def _renumber(self) -> None:
        self._sites, self._untied, self._pairs = {}, [], self._pairs[:, :0]
        self._numbers["site"][list(self._offers)] = [self._number(offer.site) for offer in self._offers.values()]

    def _tie(self) -> NDArray[np.intp]:
        if self._is_outdated:
            self._is_outdated = False
            self._renumber()
        if self._untied:
            slots = [nodes_at(self._labels, site).nonzero()[0] for site in self._untied]
            sites = np.repeat([self._sites[site] for site in self._untied], [len(each) for each in slots])
            self._pairs, self._untied = np.hstack((self._pairs, (sites, np.concatenate(slots)))), []
        return self._pairs


def _bounded(size: int) -> int:
    return min(max(size, 0), (1 << 63) - 1)
