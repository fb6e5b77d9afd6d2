"""Sorting and searching."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import primitives as p
from ...ir.dtypes import is_complex, is_real_float
from ...primitives import sorting
from ...primitives.elementwise import Term, attains
from ..tracer.conversion import destination, new_array
from ..tracer.errors import require_default
from ..tracer.overrides import overrides
from ..tracer.python_numbers import count_true
from .support import (
    Array,
    filled,
    finished,
    frozen,
    known_truth,
    owned,
    pick,
    real_only,
    require,
)


def order_of(x: Array) -> Array:
    if is_complex(x.dtype):
        return lexsort(_sort_keys(x)[::-1])
    return new_array(p.argsort(x.operand))


def _sort_keys(z: Array) -> list[Array]:
    """What orders complex numbers, foremost first. Those with a NaN come last."""
    return [2 * np.isnan(z.real) + np.isnan(z.imag), z.real, z.imag]


def in_order(x: Array) -> Array:
    """Sorted along the last axis. Equal elements share their derivatives evenly."""
    return pick(x, order_of(x)) if is_complex(x.dtype) else new_array(sorting.sort(x.operand))


def of_ranks(x: Array, ranks: Array) -> Array:
    """`pick(in_order(x), ranks)`, by selection."""
    if is_complex(x.dtype):
        return pick(in_order(x), ranks)
    return new_array(sorting.order_statistics(x.operand, ranks.astype(np.int64).operand))


def _along(sorter: Any, a: Any, axis: Any) -> Array:
    if axis is None:
        return sorter(owned(a).ravel())
    return finished(np.moveaxis(sorter(np.moveaxis(owned(a), axis, -1)), -1, axis))


@overrides(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    np.sort(np.empty(0), kind=kind, order=order, stable=stable)  # a stable sort is of every kind
    return _along(in_order, a, axis)


@overrides(np.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Array:
    np.sort(np.empty(0), kind=kind, order=order, stable=stable)
    return _along(order_of, np.atleast_1d(owned(a)), axis)


def _partition_order(x: Array, ranks: Array) -> Array:
    if is_complex(x.dtype):
        return order_of(x)  # a sorted array is partitioned at every rank
    return new_array(sorting.argpartition(x.operand, ranks.operand))


def _in_partition_order(x: Array, ranks: Array) -> Array:
    if is_complex(x.dtype) or ranks.size > sorting.FEW_RANKS or not x.size:
        return in_order(x)
    arranged = pick(x, _partition_order(frozen(x), ranks))
    if is_real_float(x.dtype):  # those that tie with a pivot share its derivative
        pivots = of_ranks(x, np.broadcast_to(ranks, (*x.shape[:-1], ranks.size)))
        for k in range(ranks.size):
            pivot: Array = np.broadcast_to(pivots[..., k : k + 1], x.shape)
            is_tied = new_array(attains(Term(arranged.operand), Term(pivot.operand)).operand)
            arranged = np.where(is_tied, pivot, arranged)
    return arranged


def _partitioned(arrange: Any, a: Any, kth: Any, axis: Any, kind: str, order: Any) -> Array:
    require_default("kind", kind, "introselect")
    require_default("order", order, None)
    if (places := owned(kth)).dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")

    def along_last(x: Array) -> Array:
        length, ranks = x.shape[-1], places.ravel().astype(np.int64)
        if x.size:
            require((ranks >= -length) & (ranks < length), ValueError, "kth is out of bounds")
        return arrange(x, np.where(ranks < 0, ranks + length, ranks))

    return _along(along_last, a, axis)


@overrides(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> Array:
    return _partitioned(_in_partition_order, a, kth, axis, kind, order)


@overrides(np.argpartition, np.ndarray.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> Array:
    return _partitioned(_partition_order, a, kth, axis, kind, order)


@overrides(np.ndarray.sort)
def _sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    destination(a).assign(sort(a, int(axis), kind, stable=stable).operand)


@overrides(np.ndarray.partition)
def _partition_in_place(a: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
    destination(a).assign(partition(a, kth, int(axis), kind).operand)


@overrides(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    columns = [np.moveaxis(np.atleast_1d(owned(key)), axis, -1) for key in keys]
    if len({column.shape for column in columns}) != 1:
        raise ValueError("all keys need to be the same shape")
    order = order_of(columns[0])
    for column in columns[1:]:
        order = pick(order, order_of(pick(column, order)))
    return finished(np.moveaxis(order, -1, axis).reshape(np.shape(keys[0])))


def _precedes(x: Array, y: Array) -> Array:
    if is_complex(np.result_type(x, y)):
        keys = list(zip(_sort_keys(x), _sort_keys(y), strict=True))
        precedes = _precedes(*keys.pop())
        for ours, theirs in reversed(keys):
            precedes = _precedes(ours, theirs) | (precedes & ~_precedes(theirs, ours))
        return precedes
    return (x < y) | (np.isnan(y) & ~np.isnan(x))


def insertion_points(table: Array, values: Array, side: str = "left") -> Array:
    """A binary search of each row of `table` for the values in the same row."""

    def is_passed(index: Array) -> Array:
        entry = pick(table, index)
        return _precedes(entry, values) if side == "left" else ~_precedes(values, entry)

    # The answer lies from `low` to `low + span`, and the span does not depend on the values.
    low, span = filled(values.shape, 0, np.int64), table.shape[-1]
    while span > 1:
        half = span // 2
        low, span = np.where(is_passed(low + half), low + half, low), span - half
    return finished(low + is_passed(low) if span else low)


def knots_before(knots: Array, x: Array, side: str = "right") -> Array:
    """`searchsorted`, for an interpolant.

    The test of the nearest knot is left in sight, so that a solver learns how its jump moves.
    """
    table, point = frozen(knots), frozen(x)
    count = insertion_points(table, point, side)
    if not len(knots):
        return count
    is_early = point - pick(table, count - 1) < pick(table, count) - point
    nearest = np.clip(count - is_early, 0, len(knots) - 1)
    knot = pick(knots, nearest)
    return nearest + ~(x < knot if side == "right" else x <= knot)


@overrides(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    table = owned(a)
    if side not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if table.ndim != 1 or (sorter is not None and np.shape(sorter) != table.shape):
        raise ValueError("searchsorted needs a vector, and a sorter of the same length if any")
    return insertion_points(table if sorter is None else table[sorter], owned(v), side)


@overrides(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    x, edges = real_only(x, "digitize"), real_only(bins, "digitize")
    side = "left" if right else "right"
    if edges.ndim != 1:
        raise ValueError("bins must be one-dimensional")
    rises, falls = np.all(edges[1:] >= edges[:-1]), np.all(edges[1:] <= edges[:-1])
    require(rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(rises, edges, edges[::-1]), x, side)
    return finished(np.where(rises, found, len(edges) - found))


@overrides(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return count_true(owned(a) != 0, axis, keepdims=keepdims)


@overrides(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    return np.nonzero(owned(a).ravel())[0]


@overrides(np.argwhere)
def argwhere(a: Any) -> Array:
    return owned(np.argwhere(known_truth(a, "argwhere")))
