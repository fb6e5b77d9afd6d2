"""A sparse matrix that is being assembled item by item."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ....lazy import importing
from ..conversion import as_traced
from .entries import Array, Entries, at_once, dense, distinct, joined, ones_like, picked, totals
from .layout import Layout, flat_keys


class Edits:
    """Writes on top of a matrix. Each costs as much as it writes, whatever the matrix's size.

    In `a[block] += x`, each block is computed from those that it overlaps. The result is made of
    the increments instead, which do not wait for each other and so can be regrouped.
    """

    def __init__(self, base: Entries) -> None:
        self.base, self._given = distinct(base), base.layout
        self._parts: list[Array] = [self.base.data]
        self._written: dict[int, tuple[int, int]] = {}  # by key: a part, and a position in it
        self._terms: dict[int, list[tuple[int, int]]] = {}  # those that a key's value is the sum of
        self._block: tuple[Entries, Any] | None = None  # read since the last write, and its keys
        self._sum: tuple[Entries, Array] | None = None  # of that block and an increment

    def write(self, keys: Any, values: Array, source: Any) -> None:
        """The `source` is what the values were taken from."""
        flat, increment = keys.ravel().tolist(), self._increment(keys, source)
        if increment is not None:
            self._parts.append(increment)
            for k, (key, source) in enumerate(zip(flat, self._sources(keys).T, strict=True)):
                self._terms.setdefault(key, [tuple(source)]).append((len(self._parts) - 1, k))
        for key in flat if increment is None else ():
            self._terms.pop(key, None)
        self._parts.append(values)
        self._written.update((key, (len(self._parts) - 1, k)) for k, key in enumerate(flat))
        self._block = self._sum = None

    def read_block(self, keys: Any) -> Entries:
        layout = layout_like(self.base.layout, np.nonzero(self.has(keys)), keys.shape)
        self._block, self._sum = (Entries(layout, self.read(keys[layout.coordinates])), keys), None
        return self._block[0]

    def note_sum(self, total: Entries, block: Entries, increment: Any) -> None:
        dtype = block.data.dtype
        if (
            self._block
            and self._block[0] is block
            and np.can_cast(as_traced(increment).dtype, dtype)
        ):
            self._sum = total, np.broadcast_to(as_traced(increment).astype(dtype), block.shape)

    def _increment(self, keys: Any, source: Any) -> Array | None:
        if self._block and self._sum and self._sum[0] is source:
            is_once = len(np.unique(keys)) == keys.size
            return self._sum[1] if is_once and np.array_equal(keys, self._block[1]) else None
        return None

    def _sources(self, keys: Any) -> Any:
        pairs = zip(keys.ravel().tolist(), self.base.layout.find(keys.ravel()), strict=True)
        found = [self._written.get(key, (0, position)) for key, position in pairs]
        return np.array(found, np.int64).reshape(-1, 2).T

    def has(self, keys: Any) -> Any:
        return (self._sources(keys)[1] >= 0).reshape(keys.shape)

    def read(self, keys: Any) -> Array:
        if not keys.ndim:
            part, position = self._written.get(int(keys)) or (0, self.base.layout.find(keys))
            if position < 0:
                return as_traced(self.base.data.dtype.type(0))
            values = self._parts[part]
            return picked(as_traced(values).reshape(-1), position) if values.ndim else values
        if not keys.size:
            return picked(self.base.data, keys)
        return self._fetch(*self._sources(keys)).reshape(keys.shape)

    def _fetch(self, parts: Any, positions: Any) -> Array:
        is_base = parts == 0
        used = np.unique(parts[~is_base])
        pieces = [picked(self.base.data, positions[is_base]), *(self._parts[k] for k in used)]
        starts = np.array(list(itertools.accumulate(x.size for x in pieces)))
        where = starts[np.searchsorted(used, parts)] + positions
        where[is_base] = np.arange(starts[0])
        return picked(joined(pieces), where)

    def applied(self) -> Entries:
        layout = self.base.layout
        if not self._written:
            return self.base
        keys = np.union1d(layout.keys, list(self._written))
        if len(keys) > layout.size:
            layout = layout_like(layout, np.unravel_index(keys, layout.shape), layout.shape)
        given = self._given
        if given.format == "coo" or not (given.is_canonical or layout is given):
            layout = Layout(layout.ones(), layout, is_shuffled=True)  # SciPy appends to these
        if not self._terms:
            return Entries(layout, at_once(as_traced(self.read(layout.keys))))
        pairs = zip(layout.keys.tolist(), self._sources(layout.keys).T, strict=True)
        terms = [self._terms.get(key, [source]) for key, source in pairs]
        values = at_once(self._fetch(*np.concatenate(terms).T))
        groups = np.repeat(np.arange(layout.size), list(map(len, terms)))
        return Entries(layout, totals(values, groups, layout.size))


def layout_like(model: Layout, coordinates: Any, shape: tuple[int, ...]) -> Layout:
    with importing:
        from scipy.sparse import coo_array

    ones = coo_array((np.ones(len(coordinates[0])), tuple(coordinates)), shape=shape)
    return Layout(model.kind(ones), prunes=model.prunes or not model.has_vector)


def with_dense(a: Entries, ufunc: Any, other: Any) -> Entries:
    """A sum or a difference with an array, which has entries wherever either may."""
    total = ufunc(dense(a), np.broadcast_to(other, a.shape)).astype(a.data.dtype)
    places = np.broadcast_to(ones_like(other), a.shape).astype(bool, order="C")
    places.flat[a.layout.keys] = True
    layout = layout_like(a.layout, np.nonzero(places), a.shape)
    return Entries(layout, picked(total.reshape(-1), layout.keys))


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
