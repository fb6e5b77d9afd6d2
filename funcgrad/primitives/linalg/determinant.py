"""Determinants, with derivatives that hold at singular matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import Operand, bind, type_of
from ...ir.dtypes import is_complex
from ..elementwise import Term, times, where
from ..linear import Tangent, add, convert, scale, stop_gradient, subtract
from ..reductions import reduce
from ..shape import broadcast, full, iota, reshape
from ..slicing import concatenate, slice_along
from . import matrices as m
from .lu import Factored, factored, function_of_factored, inverse
from .spectral import svd

_LARGEST_WRITTEN_OUT = 3  # up to this size, determinants and cofactors are plain products
_NEGLIGIBLE = 2.0**-64


def _signed_diagonal(factors: Operand, pivots: Operand) -> Any:
    """The numbers whose product is the determinant."""
    entries = Term(m.diagonal(factors))
    stays = Term(pivots) == Term(convert(iota(pivots.shape, pivots.ndim - 1), m.INT32))
    return where(stays, entries, -entries)


def _fold(entries: Any, op: Any) -> Any:
    return Term(reduce(entries.operand, op, (entries.operand.ndim - 1,)))


def determinant_sign(factors: Operand, pivots: Operand) -> Operand:
    entries = _signed_diagonal(factors, pivots)
    if is_complex(factors.dtype):
        return _fold(np.sign(entries), "multiply").operand
    signs = where(entries == 0, 0, where(entries < 0, -1, 1, like=entries))
    return (_fold(signs, "multiply") + 0).operand  # the sum turns -0.0 into 0.0


def _log_magnitude(factors: Operand, pivots: Operand) -> Operand:
    entries: Any = Term(m.diagonal(factors))
    return _fold(np.log(np.abs(entries)), "add").operand


def _logarithm(factors: Operand, pivots: Operand) -> Operand:
    if is_complex(factors.dtype):
        return _fold(np.log(_signed_diagonal(factors, pivots)), "add").operand
    return _log_magnitude(factors, pivots)


log_determinant_p = function_of_factored("log_determinant", _logarithm, rank=0)


def log_determinant(a: Factored) -> Operand:
    """The logarithm of a real determinant's magnitude, or a logarithm of a complex one."""
    return bind(log_determinant_p, *a)


@log_determinant_p.rule
def _log_determinant_jvp(
    primals: list[Operand], tangents: list[Operand]
) -> tuple[Operand, Tangent]:
    a = Factored(*primals)
    return log_determinant(a), m.inner(m.transposed(inverse(a)), tangents[0])


def _entry(vector: Operand, position: int) -> Any:
    taken = slice_along(vector, vector.ndim - 1, range(position, position + 1))
    return Term(reshape(taken, vector.shape[:-1]))


def _multiply_pivots(factors: Operand, pivots: Operand) -> Operand:
    """The determinant. No partial product leaves the range of floats unless the whole does."""
    size = factors.shape[-1]
    if size > _LARGEST_WRITTEN_OUT:
        logarithm: Any = Term(_log_magnitude(factors, pivots))
        magnitude = Term(convert(np.exp(logarithm).operand, factors.dtype))
        return (Term(determinant_sign(factors, pivots)) * magnitude).operand
    entries = _signed_diagonal(factors, pivots)
    if size < _LARGEST_WRITTEN_OUT:
        return (_fold(entries, "multiply") + 0).operand
    x, y, z = (_entry(entries.operand, k) for k in range(size))
    return (where((abs(x) > 1) == (abs(y) > 1), x * z * y, x * y * z) + 0).operand


determinant_p = function_of_factored("determinant", _multiply_pivots, rank=0)


def determinant(a: Factored) -> Operand:
    return bind(determinant_p, *a)


@determinant_p.rule
def _determinant_jvp(primals: list[Operand], tangents: list[Operand]) -> tuple[Operand, Tangent]:
    a = Factored(*primals)
    is_small = a.matrix.shape[-1] <= _LARGEST_WRITTEN_OUT
    cofactors = _cofactors(a.matrix) if is_small else m.transposed(bind(adjugate_p, *a))
    return determinant(a), m.inner(cofactors, tangents[0])


def _cofactors(a: Operand) -> Operand:
    size = a.shape[-1]

    def rolled(*shifts: int) -> Operand:
        x = a
        for axis, shift in enumerate(shifts, a.ndim - 2):
            parts = range(shift, size), range(shift)
            x = concatenate([slice_along(x, axis, part) for part in parts], axis)
        return x

    if size <= 1:
        return full(type_of(a), 1)
    if size == 2:
        row, column = m.positions(a.shape)
        opposite = Term(rolled(1, 1))
        return where(row == column, opposite, -opposite).operand
    return subtract(scale(rolled(1, 1), rolled(2, 2)), scale(rolled(1, 2), rolled(2, 1)))


def _without_zero_pivots(factors: Operand) -> Operand:
    """The factors of a regular matrix that differs by far less than rounding."""
    entries: Any = Term(factors)
    upper = abs(Term(m.triangle(factors, lower=False)))
    largest = Term(m.as_rows(reduce(upper.operand, "maximum", (factors.ndim - 2,)), factors.shape))
    row, column = m.positions(factors.shape)
    tiny = _NEGLIGIBLE * where(largest == 0, 1, largest)
    tiny = Term(convert(tiny.operand, factors.dtype))
    return where((row == column) & (entries == 0), tiny, entries).operand


def _determinant_times_inverse(factors: Operand, pivots: Operand) -> Operand:
    """The adjugate. A tiny pivot cancels between the two, so one can stand in for a zero."""
    regular = _without_zero_pivots(factors)
    size = Term(m.as_elements(_multiply_pivots(regular, pivots), factors.shape))
    return (size * Term(inverse(Factored(regular, regular, pivots)))).operand


adjugate_p = function_of_factored("adjugate", _determinant_times_inverse, rank=2)


@adjugate_p.rule
def _adjugate_jvp(primals: list[Operand], tangents: list[Operand]) -> tuple[Operand, Tangent]:
    """The textbook rule needs an inverse, so it is averaged over four matrices that have one.

    The average is exact, since the adjugate is affine along every matrix of rank one.
    """
    a, da = primals[0], tangents[0]
    nearby = _regular_neighbours(a)
    steps = broadcast(da, nearby.matrix.shape)
    adjugates, ratios = bind(adjugate_p, *nearby), m.product(steps, inverse(nearby))
    traces = m.as_elements(_fold(Term(m.diagonal(ratios)), "add").operand, steps.shape)
    slopes = subtract(scale(traces, adjugates), m.product(adjugates, ratios))
    return bind(adjugate_p, *primals), times(Term(reduce(slopes, "add", (0,))), 0.25).operand


def _regular_neighbours(a: Operand) -> Factored:
    """`a` with its two least singular values moved up and down by twice the third least."""
    u, s, vh = svd(stop_gradient(a))
    size, s = a.shape[-1], convert(s, a.dtype)
    shape, last_two = (4, *a.shape[:-1], 2), range(size - 2, size)
    signs = np.array([[2, 2], [2, -2], [-2, 2], [-2, -2]], a.dtype)
    signs = np.broadcast_to(signs.reshape(4, *[1] * (a.ndim - 1), 2), shape)
    third = m.as_elements(_entry(s, size - 3).operand, shape[1:])
    left = scale(broadcast(scale(m.columns(u, last_two), third), shape), signs)
    right = broadcast(m.rows(vh, last_two), (4, *a.shape[:-2], 2, size))
    # If the third is zero too, all are lifted alike, which leaves every term of the rule tiny.
    lift = where(_entry(s, size - 3) == 0, _NEGLIGIBLE * _entry(s, 0), 0).operand
    a = add(a, scale(m.as_elements(lift, a.shape), m.product(u, vh)))
    nearby = factored(add(broadcast(a, (4, *a.shape)), m.product(left, right)))
    return nearby._replace(factors=_without_zero_pivots(nearby.factors))
