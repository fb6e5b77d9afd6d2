"""Moving and combining the entries of sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .... import primitives as p
from ....batching.regrouping import regrouped
from ....ir import ArrayType, Operand
from ..array import TracedArray
from ..conversion import as_traced, holds_tracer, to_operand
from ..errors import located
from ..operands import convert
from ..sparse_types import is_sparse
from ..values import known_value
from .layout import Coordinates, Layout, flat_keys, stored
from .sharing import note_shared, shares_entries

Array = Any


class Entries(NamedTuple):
    """A sparse matrix as a value."""

    layout: Layout
    data: Array

    @staticmethod
    def of(matrix: Any) -> Entries:
        layout, data = Layout(matrix), stored(matrix).data
        return Entries(layout, data if len(data) == layout.size else data[: layout.size])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def mapped(self, function: Callable[[Array], Array]) -> Entries:
        return Entries(self.layout, function(as_traced(self.data)))

    def typed(self, dtype: Any) -> Entries:
        is_same = dtype is None or dtype == self.data.dtype
        return self if is_same else self.mapped(lambda x: x.astype(dtype))


def known_places(value: Any) -> Any:
    """Indices, offsets or a key as plain values."""
    if type(value) in (list, tuple) and any(type(x) is not int for x in value):
        return type(value)(map(known_places, value))
    if type(value) is slice:
        return slice(*known_places((value.start, value.stop, value.step)))
    if not holds_tracer(value):
        return value
    fix = "Only the entries may be traced: capture the indices, or mark them static."
    return known_value(to_operand(value), "a place in a sparse matrix", fix)[()]


def picked(values: Array, positions: Any) -> Array:
    """The rows of `values` at known positions, and zero at -1."""
    x, positions = to_operand(values), np.asarray(positions, np.int64)
    if not positions.size or not x.size:
        return TracedArray.holding(p.zeros(ArrayType(positions.shape + x.shape[1:], x.dtype)))
    if positions.shape == x.shape[:1] and np.array_equal(positions, np.arange(len(positions))):
        return TracedArray.holding(x)
    found = TracedArray.holding(p.gather(x, [positions], (0,)))
    return found if positions.min() >= 0 else np.where(positions < 0, x.dtype.type(0), found)[()]


def totals(values: Array, groups: Any, count: int) -> Array:
    """The sum of the rows of `values` in each of `count` known groups."""
    x = to_operand(values)
    dtype = np.dtype(np.int64) if x.dtype.kind == "b" else x.dtype
    sums: Operand = p.zeros(ArrayType((count, *x.shape[1:]), dtype))
    if x.size:
        sums = p.scatter(sums, convert(x, dtype), [groups], (0,), "add")
    return TracedArray.holding(convert(sums, x.dtype))


def joined(parts: Sequence[Array]) -> Array:
    return np.concatenate([as_traced(part).reshape(-1) for part in parts])


def at_once(values: Array) -> Array:
    """The same values. If a loop made them item by item, they now come from array operations."""
    x = to_operand(values)
    return values if (found := regrouped(x)) is x else TracedArray.holding(found)


def assembled(layout: Layout, keys: Any, values: Array) -> Entries:
    """The matrix that holds the sum of the values at each key."""
    groups, values = layout.find(keys), at_once(values)
    if len(groups) != layout.size or not np.bincount(groups, minlength=layout.size).all():
        return Entries(layout, totals(values, groups, layout.size))
    return Entries(layout, picked(values, np.argsort(groups)))  # nothing is added


def converted(a: Entries, conversion: Callable[[Any], Any]) -> Entries:
    """The same matrix in the format that `conversion` gives to SciPy's."""
    model = conversion(source := a.layout.ones())
    is_shared = shares_entries(model, source)
    if a.layout.has_vector and (is_shared or model.format == "coo"):
        layout = Layout(model, a.layout)
        if layout.has_vector and np.array_equal(layout.keys, a.layout.keys):  # duplicates too
            return Entries(layout, a.data if is_shared else as_traced(a.data).copy())
    if a.layout.has_duplicates and hasattr(model, "sum_duplicates"):
        model.sum_duplicates()
    prunes = a.layout.prunes or a.layout.format == "dia"
    is_shuffled = (a.layout.format, model.format) == ("dok", "coo")  # as the items were assigned
    layout = Layout(model, prunes=prunes, is_shuffled=is_shuffled)
    result = assembled(layout, a.layout.keys, a.data)
    if is_shared:
        note_shared(result.data, a.data)
    return result


def canonical(a: Entries) -> Entries:
    """With its indices sorted, and duplicates added up."""
    model = a.layout.ones()
    if a.layout.has_vector:
        model.sum_duplicates()
    return assembled(Layout(model, prunes=a.layout.prunes), a.layout.keys, a.data)


def distinct(a: Entries) -> Entries:
    return canonical(a) if a.layout.has_duplicates else a


class Numbering:
    """Gives stand-ins that hold serial numbers, and reads what SciPy has made of them."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._given: list[tuple[Any, Array]] = []  # each stand-in, and what it stands for
        self._sources: list[Layout] = []
        self._count, self._prunes = 0, False

    def stand_in(self, value: Any) -> Any:
        """For `Entries`, or anything array-like."""
        if isinstance(value, Entries):
            layout, data = distinct(value)
            self._sources.append(value.layout)
            self._given.append((layout.filled(self._numbers(data)), value.data))
        else:
            self._prunes = True
            self._given.append((self._numbers(as_traced(value)), value))
        return self._given[-1][0]

    def _numbers(self, values: Array) -> Any:
        first, self._count = self._count + 1, self._count + values.size
        self._parts.append(values)
        return np.arange(first, self._count + 1, dtype=float).reshape(values.shape)

    def read(self, result: Any) -> Any:
        """`Entries` for a sparse result, and else an array."""
        values = self._parts[0] if len(self._parts) == 1 else joined(self._parts)
        values = as_traced(values).reshape(-1)
        layout = Layout(result, *self._sources, prunes=self._prunes) if is_sparse(result) else None
        numbers = np.asarray(result) if layout is None else stored(result).data[: layout.size]
        found = picked(values, numbers - 1)
        for stand_in, source in self._given:
            if shares_entries(result, stand_in):
                note_shared(found, source)
        return found if layout is None else Entries(layout, found)


def ones_like(value: Any) -> Any:
    """A stand-in that is one wherever `Entries` or an array may not be zero."""
    if isinstance(value, Entries):
        return value.layout.ones()
    return np.ones(as_traced(value).shape) if holds_tracer(value) else np.not_equal(value, 0) * 1.0


def values_at(value: Any, coordinates: Coordinates) -> Array:
    """Elements of `Entries` or of an array, either of which is broadcast."""
    value = distinct(value) if isinstance(value, Entries) else as_traced(value)
    shape = (1,) * (len(coordinates) - len(value.shape)) + value.shape
    keys = flat_keys(tuple(x % max(n, 1) for x, n in zip(coordinates, shape, strict=True)), shape)
    if isinstance(value, Entries):
        return picked(value.data, value.layout.find(keys))
    return picked(value.reshape(-1), keys)


def combined(model: Any, ufunc: Any, a: Any, b: Any) -> Entries:
    """An elementwise function of two matrices, at the model's places."""
    if model.format in ("coo", "csr", "csc") and Layout(model).has_duplicates:
        model.sum_duplicates()
    sources = [x.layout for x in (a, b) if isinstance(x, Entries)]
    is_shuffled = any(x.is_shuffled for x in sources)
    layout = Layout(model, prunes=len(sources) == 2, is_shuffled=is_shuffled)
    return Entries(
        layout, ufunc(values_at(a, layout.coordinates), values_at(b, layout.coordinates))
    )


def dense(a: Entries) -> Array:
    return totals(a.data, a.layout.keys, int(np.prod(a.shape))).reshape(a.shape)


def reshaped(a: Entries, reshape: Callable[[Any], Any]) -> Any:
    """What a function that only moves entries makes of the matrix."""
    numbering = Numbering()
    return numbering.read(reshape(numbering.stand_in(a)))


def transposed(a: Entries) -> Entries:
    if not a.layout.has_vector:
        return reshaped(a, lambda x: x.T)
    return Entries(Layout(a.layout.ones().T, a.layout), a.data)


def times_dense(a: Entries, other: Any, *, on_left: bool) -> Array:
    """The product with a vector or a matrix: a gather, and a scatter that adds."""
    x, step = as_traced(other), 1 if on_left else -1
    if x.ndim not in (1, 2) or x.shape[0 if on_left else -1] != a.shape[-1 if on_left else 0]:
        shapes = (a.shape, x.shape)[::step]
        raise located(ValueError(f"matmul: dimension mismatch of {shapes[0]} and {shapes[1]}"))
    x, (*written, read) = x if on_left else x.T, a.layout.coordinates[::step]
    terms = as_traced(a.data).reshape(-1, *[1] * (x.ndim - 1)) * picked(x, read)
    if not written:
        return terms.sum(axis=0)
    result = totals(terms, written[0], a.shape[::step][0])
    return result if on_left else result.T


def times_sparse(a: Entries, b: Entries) -> Any:
    """Each entry of `a` meets those in one row of `b`."""
    model = a.layout.ones() @ b.layout.ones()
    if not is_sparse(model):  # of two vectors
        return times_dense(a, dense(b), on_left=True)
    (*rows, inner), (first, *columns) = a.layout.coordinates, b.layout.coordinates
    order, lengths = np.argsort(first, kind="stable"), np.bincount(first, minlength=b.shape[0])
    counts = lengths[inner]
    left = np.repeat(np.arange(len(inner)), counts)
    right = order[np.arange(len(left)) + (lengths.cumsum()[inner] - counts.cumsum())[left]]
    keys = flat_keys((*(x[left] for x in rows), *(x[right] for x in columns)), model.shape)
    layout = Layout(model, a.layout, b.layout, prunes=True)
    return assembled(layout, keys, picked(a.data, left) * picked(b.data, right))
