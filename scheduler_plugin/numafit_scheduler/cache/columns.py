"""Arrays with one element for each node slot, so that a rule judges all nodes in a few vector operations."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[np.floating[Any]]
K = TypeVar("K")


class Table(dict[K, NDArray[Any]], Generic[K]):
    """Columns by key, each made on first use. Growth replaces the arrays, so keep none across a node's arrival."""

    def __init__(self, fill: float, dtype: type, *shape: int) -> None:
        self._fill, self._dtype, self.shape = fill, dtype, shape

    def __missing__(self, key: K) -> NDArray[Any]:
        column = self[key] = np.full(self.shape, self._fill, self._dtype)
        return column

    def grow(self, *shape: int) -> None:
        old = tuple(map(slice, self.shape))
        self.shape = shape
        for key in list(self):
            before = self.pop(key)
            self[key][old] = before

    def clear_slot(self, slot: int) -> None:
        for column in self.values():
            column[..., slot] = self._fill


def mask_of(size: int, slots: Iterable[int]) -> Mask:
    mask = np.zeros(size, np.bool_)
    mask[list(slots)] = True
    return mask


def slots_of(mask: Mask) -> Iterator[int]:
    return iter(mask.nonzero()[0].tolist())


def as_mask(size: int, bits: int) -> Mask:
    packed = np.frombuffer(bits.to_bytes(-(-size // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)


def as_bits(mask: Mask) -> int:
    """An eighth of the size, for keeping."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
