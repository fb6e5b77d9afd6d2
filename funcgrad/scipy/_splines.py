"""What interpolation is made of: intervals, B-splines, sums over them and their linear systems."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..frontend.numpy.sorting import knots_before
from ..frontend.numpy.support import Array, filled, frozen, owned, placed, require
from ..frontend.tracer.conversion import new_array, operand_as
from ..frontend.tracer.operands import broadcast_together
from ._banded import banded_solution

_MOST_TERMS = 16  # of a sum over neighbours that is written out


class Stencil(NamedTuple):
    """The entries along one axis of a table that each point reads, and their weights."""

    indices: Sequence[Array] | Array
    weights: Sequence[Array] | Array


def double(value: Any) -> Array:
    """A new array of float64, or of complex128."""
    x = owned(value)
    return x.astype(np.result_type(x.dtype, np.float64))


def packed(x: Array) -> Array:
    """`double`, but the array itself where SciPy needs no copy."""
    return x if x.dtype.char in "dD" and x.storage.in_c_order and x.is_contiguous else double(x)


def at(table: Array, *indices: Any) -> Array:
    """`table[indices]`, with indices that are clamped and not checked."""
    index = broadcast_together(*(operand_as(x, np.dtype(np.int64)) for x in indices))
    return new_array(p.gather(table.operand, index, tuple(range(len(index)))))


def trailed(x: Array, count: int) -> Array:
    """With so many more axes at the end, to meet the values that a table has for each point."""
    return x.reshape(x.shape + (1,) * count)


def in_place_of(axis: int, values: Array, points: Array) -> Array:
    """Move the axes of the points, which lead, to where the table had its own."""
    leading = np.arange(points.ndim)
    return owned(np.moveaxis(values, leading, leading + axis))


def interval(breaks: Array, x: Array, side: Any = "right") -> Array:
    """The piece that holds each point. The first and the last go on for ever."""
    return knots_before(breaks[1:-1], x, side)


def clamped(x: Array, low: Array, high: Array) -> Array:
    """Unlike `clip`, it leaves the whole slope at the ends."""
    return np.where(x < low, low, np.where(x > high, high, x))


def wrapped(x: Array, start: Array, stop: Array) -> Array:
    return start + (x - start) % (stop - start)


def basis(knots: Sequence[Any], x: Array, order: int = 0) -> list[Array]:
    """A derivative of the `k + 1` B-splines over an interval, from the `2 k` knots around it.

    This is the recurrence of Cox and de Boor, whose last rounds differentiate.
    """
    degree = len(knots) // 2
    if order < 0:
        raise NotImplementedError(f"Cannot do derivative order {order}.")
    values = [filled(x.shape, order <= degree, x.dtype)]
    for j in range(1, degree + 1):
        raised: list[Any] = [0]
        for value, low, high in zip(values, knots[degree - j :], knots[degree:], strict=False):
            span = high - low  # which is zero between repeated knots
            share = value / (
                span if type(span) is int else np.where(frozen(span) > 0, span, np.inf)
            )
            down, up = (-j, j) if j > degree - order else (high - x, x - low)
            raised[-1:] = raised[-1] + down * share, up * share
        values = raised
    return values


def spline_stencil(
    knots: Array, degree: int, x: Array, order: int = 0, *, is_tied: bool = False
) -> Stencil:
    """Points that are tied to the knots move with them, and so never cross one."""
    breaks = knots[degree : len(knots) - degree]
    first = interval(frozen(breaks), frozen(x)) if is_tied else interval(breaks, x)
    weights = basis([at(knots, first + j) for j in range(1, 2 * degree + 1)], x, order)
    if order >= degree:
        weights = [np.where(np.isnan(x), np.nan, each) for each in weights]
    return Stencil([first + j for j in range(degree + 1)], weights)


def combined(table: Array, stencils: Sequence[Stencil]) -> Array:
    """The weighted sum of a table's entries, with a stencil for each of its leading axes."""
    rest = table.ndim - len(stencils)
    rank = max(x.ndim for each in stencils for x in (*each.indices, *each.weights))

    def total(chosen: list[Array], rank: int) -> Array:
        if not (left := stencils[len(chosen) :]):
            return at(table, *chosen)
        if math.prod(len(each.indices) for each in left) <= _MOST_TERMS:
            terms = zip(*left[0], strict=True)
            return functools.reduce(
                np.add, (trailed(w, rest) * total([*chosen, i], rank) for i, w in terms)
            )
        indices, weights = (
            np.stack([x[(None,) * (rank - x.ndim)] for x in each]) for each in left[0]
        )
        return np.sum(trailed(weights, rest) * total([*chosen, indices], rank + 1), axis=0)

    return total([], rank)


def solve_rows(rows: Stencil, b: Array, width: int, *, is_cyclic: bool = False) -> Array:
    """Solve along the first axis, for rows that reach `width` places from the diagonal.

    In a cyclic system they reach round the ends. Taking the unknowns from the two ends in turn
    makes that a band too.
    """
    size = len(b)
    columns, weights = (np.stack([owned(x) for x in each]) for each in rows)
    places = np.arange(size)
    if is_cyclic:
        places = np.minimum(2 * places, 2 * (size - places) - 1)
        columns, b, width = at(owned(places), columns % size), b[np.argsort(places)], 2 * width
    width, offsets = min(width, size - 1), places - columns
    require(abs(offsets) <= width, np.linalg.LinAlgError, "Collocation matrix is singular.")
    blank = filled(((2 * width + 1) * size,), 0, b.dtype)
    bands = placed(blank, (offsets + width) * size + columns, weights.astype(b.dtype), "add")
    x = banded_solution(width, width, bands.reshape(-1, size), b.reshape(size, b.size // size))
    return (x[places] if is_cyclic else x).reshape(b.shape)
