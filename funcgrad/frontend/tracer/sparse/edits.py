"""A sparse matrix that is being assembled item by item."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ....lazy import importing
from ..conversion import as_traced
from .entries import Array, Entries, distinct, joined, picked
from .layout import Layout, flat_keys


class Edits:
    """Writes on top of a matrix. Each costs as much as it writes, whatever the matrix's size."""

    def __init__(self, base: Entries) -> None:
        self.base = distinct(base)
        self._parts: list[Array] = [self.base.data]
        self._written: dict[int, tuple[int, int]] = {}  # by key: a part, and a position in it

    def write(self, keys: Any, values: Array) -> None:
        part = len(self._parts)
        self._parts.append(values)
        self._written.update((key, (part, k)) for k, key in enumerate(keys.ravel().tolist()))

    def _sources(self, keys: Any) -> Any:
        pairs = zip(keys.ravel().tolist(), self.base.layout.find(keys.ravel()), strict=True)
        found = [self._written.get(key, (0, position)) for key, position in pairs]
        return np.array(found, np.int64).reshape(-1, 2).T

    def has(self, keys: Any) -> Any:
        return (self._sources(keys)[1] >= 0).reshape(keys.shape)

    def read(self, keys: Any) -> Array:
        parts, positions = self._sources(keys)
        if not keys.ndim and parts[0] and not self._parts[parts[0]].ndim:
            return self._parts[parts[0]]
        if not keys.size:
            return picked(self.base.data, keys)
        is_base = parts == 0
        used = np.unique(parts[~is_base])
        pieces = [picked(self.base.data, positions[is_base]), *(self._parts[k] for k in used)]
        starts = np.array(list(itertools.accumulate(x.size for x in pieces)))
        where = starts[np.searchsorted(used, parts)] + positions
        where[is_base] = np.arange(starts[0])
        return picked(joined(pieces), where.reshape(keys.shape))

    def applied(self) -> Entries:
        layout = self.base.layout
        if not self._written:
            return self.base
        keys = np.union1d(layout.keys, list(self._written))
        if len(keys) > layout.size:
            layout = layout_like(layout, np.unravel_index(keys, layout.shape), layout.shape)
        return Entries(layout, as_traced(self.read(layout.keys)))


def layout_like(model: Layout, coordinates: Any, shape: tuple[int, ...]) -> Layout:
    with importing:
        from scipy.sparse import coo_array

    ones = coo_array((np.ones(len(coordinates[0])), tuple(coordinates)), shape=shape)
    return Layout(model.kind(ones), prunes=model.prunes or not model.has_vector)


def selected_keys(shape: tuple[int, ...], key: Any) -> Any:
    """The keys of the elements that NumPy's indexing picks, in the shape that it gives."""
    if not _is_element(key, shape):
        indices = np.indices(shape, sparse=True)
        return np.asarray(flat_keys(tuple(np.broadcast_to(x, shape)[key] for x in indices), shape))
    for k, n in zip(key, shape, strict=True):
        if not -n <= k < n:
            raise IndexError(f"index ({k}) out of range")
    return np.asarray(key[0] % shape[0] * shape[1] + key[1] % shape[1], np.int64)


def _is_element(key: Any, shape: tuple[int, ...]) -> bool:
    is_pair = type(key) is tuple and len(key) == len(shape) == 2
    return is_pair and all(isinstance(k, int | np.integer) for k in key)
