"""Eigenvalues, singular values and the pseudoinverse.

The factors of a matrix that is not finite, or on which LAPACK does not converge, are all NaN.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import ArrayType, Operand, bind, type_of
from ...ir.dtypes import is_complex, real_dtype
from ...ir.traits import Traits, per_element
from ..complex_parts import conjugate, real
from ..elementwise import Term, standard, times, where
from ..linear import (
    Tangent,
    add,
    convert,
    elementwise_primitive,
    scale,
    stop_gradient,
    subtract,
)
from ..reductions import reduce
from ..slicing import concatenate
from . import matrices as m
from .phases import anchored_at
from .qr import completed_tangent

REPEATED_WITHIN = 16  # roundings: values that are closer than this have no meaningful gap


def pairs(values: Operand) -> tuple[Any, Any, Any]:
    """For each pair of values: the first, the second, and whether they are the same entry."""
    shape = (*values.shape, values.shape[-1])
    row, column = m.positions(shape)
    return Term(m.as_columns(values, shape)), Term(m.as_rows(values, shape)), row == column


def over_gaps(x: Operand, values: Operand) -> Operand:
    """x[i, j] / (values[j] - values[i]): zero on the diagonal, and NaN at repeated values."""
    first, second, is_same = pairs(values)
    rounding = REPEATED_WITHIN * np.finfo(values.dtype).eps * (abs(first) + abs(second))
    gap = second - first
    is_split = Term(stop_gradient(gap.operand)) != standard(gap)  # in a limit, by however little
    is_apart = (standard(abs(gap)) > standard(rounding)) | is_split
    reciprocals = where(is_apart, 1 / gap, np.nan)
    reciprocals = convert(where(is_same, 0, reciprocals).operand, x.dtype)
    return scale(x, reciprocals)


def or_nan(function: Callable[[Any], Any], types: list[ArrayType], a: Any) -> list[Any]:
    """What a function of NumPy's gives for a stack, with NaN for each matrix on which it fails."""

    def attempt(matrices: Any) -> Any:
        if np.isfinite(matrices).all():  # LAPACK may never return otherwise
            with contextlib.suppress(np.linalg.LinAlgError):
                return function(matrices)
        return None

    if (results := attempt(a)) is None:
        return m.for_each(lambda matrix: attempt(matrix) or [np.nan] * len(types), types, a)
    return [np.asarray(x, type.dtype) for x, type in zip(results, types, strict=True)]


def column_products(x: Operand, y: Operand) -> Operand:
    return reduce(scale(x, y), "add", (x.ndim - 2,))


eigh_p = m.factorisation("eigh")


def eigh(a: Operand, *, lower: bool = True, vectors: bool = True) -> list[Operand]:
    """The ascending eigenvalues, and perhaps the vectors, from one triangle."""
    return m.factorise(eigh_p, m.hermitian(a, lower=lower), lower=lower, vectors=vectors)


@eigh_p.rule
def _eigh_infer(a: ArrayType, *, lower: bool, vectors: bool) -> list[ArrayType]:
    return [ArrayType(a.shape[:-1], real_dtype(a.dtype)), a][: 1 + vectors]


@eigh_p.rule
def _eigh_evaluate(a: Any, *, lower: bool, vectors: bool) -> list[Any]:
    def decompose(a: Any) -> Any:
        side: Any = "L" if lower else "U"  # which decides the signs of the vectors
        return np.linalg.eigh(a, side) if vectors else [np.linalg.eigvalsh(a, side)]

    return or_nan(decompose, eigh_p.infer(type_of(a), lower=lower, vectors=vectors), a)


@eigh_p.rule
def _eigh_jvp(
    primals: list[Operand], tangents: list[Operand], *, lower: bool, vectors: bool
) -> tuple[list[Operand], list[Operand]]:
    w, v = m.factorise(eigh_p, primals[0], lower=lower, vectors=True)
    moved = m.product(tangents[0], v)
    dw = real(column_products(conjugate(v), moved))
    if not vectors:
        return [w], [dw]
    dv = m.product(v, over_gaps(m.product(m.adjoint(v), moved), w))
    if is_complex(v.dtype):  # LAPACK's reflections leave alone the row in which they start
        dv = anchored_at(v, dv, 0 if lower else v.shape[-1] - 1)
    return [w, v], [dw, dv]


svd_p = m.factorisation("svd")


def svd(a: Operand, *, full: bool = False, vectors: bool = True) -> list[Operand]:
    """U, the descending singular values and Vᴴ; or the values alone."""
    is_square = a.shape[-2] == a.shape[-1]
    return m.factorise(svd_p, a, full=full and vectors and not is_square, vectors=vectors)


@svd_p.rule
def _svd_infer(a: ArrayType, *, full: bool, vectors: bool) -> list[ArrayType]:
    *batch, height, width = a.shape
    count = min(height, width)
    shapes = [(height, height if full else count), (count,), (width if full else count, width)]
    dtypes = a.dtype, real_dtype(a.dtype), a.dtype
    types = [
        ArrayType((*batch, *shape), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    return types if vectors else types[1:2]


@svd_p.rule
def _svd_evaluate(a: Any, *, full: bool, vectors: bool) -> list[Any]:
    def decompose(a: Any) -> Any:
        return np.linalg.svd(a, full) if vectors else [np.linalg.svd(a, compute_uv=False)]

    return or_nan(decompose, svd_p.infer(type_of(a), full=full, vectors=vectors), a)


@svd_p.rule
def _svd_jvp(
    primals: list[Operand], tangents: list[Operand], *, full: bool, vectors: bool
) -> tuple[list[Operand], list[Operand]]:
    (a,), (da,) = primals, tangents
    whole_u, s, whole_vh = svd(a, full=full)
    whole_v = m.adjoint(whole_vh)
    u, v = (m.columns(basis, range(s.shape[-1])) for basis in (whole_u, whole_v))
    moved = m.product(da, v)
    ds = real(column_products(conjugate(u), moved))
    if not vectors:
        return [s], [ds]

    inside = m.product(m.adjoint(u), moved)
    half = times(Term(inside), 0.5).operand
    first, second, is_same = pairs(s)
    alike = over_gaps(add(half, m.adjoint(half)), s)
    over_sums = 1 / (first + second)  # on the diagonal it turns complex vectors' phases apart
    over_sums = over_sums if is_complex(a.dtype) else where(is_same, 0, over_sums)
    opposed = scale(subtract(half, m.adjoint(half)), convert(over_sums.operand, a.dtype))
    du, dv = m.product(u, add(alike, opposed)), m.product(v, subtract(alike, opposed))

    def leaving(basis: Operand, moved: Operand, inside: Operand) -> Operand:
        """How the longer vectors move out of the space that they span."""
        outside = subtract(moved, m.product(basis, inside))
        return scale(outside, m.as_rows(convert((1 / Term(s)).operand, a.dtype), basis.shape))

    if a.shape[-2] > a.shape[-1]:
        du = add(du, leaving(u, moved, inside))
    elif a.shape[-2] < a.shape[-1]:
        dv = add(dv, leaving(v, m.product(m.adjoint(da), u), m.adjoint(inside)))
    if is_complex(a.dtype):
        du, dv = _with_common_phases(u, v, du, dv)
    du, dv = completed_tangent(whole_u, du), completed_tangent(whole_v, dv)
    return [whole_u, s, whole_vh], [du, ds, m.adjoint(dv)]


def _with_common_phases(u: Operand, v: Operand, du: Operand, dv: Operand) -> list[Operand]:
    """A left and a right vector turn together. LAPACK makes a row of V real, unless A is wide."""
    height, width, down = u.shape[-2], v.shape[-2], u.ndim - 2
    anchor = height if height >= width else None
    both = anchored_at(concatenate([u, v], down), concatenate([du, dv], down), anchor)
    return [m.rows(both, range(height)), m.rows(both, range(height, height + width))]


# Its value is a copy, but its derivative mixes the elements of a matrix.
_PSEUDOINVERSE = Traits(
    cost=per_element(1), linear=None, speculatable=False, matrixwise=True, takes_complex=True
)

pseudoinverse_p = elementwise_primitive("pseudoinverse", lambda a, adjoint: adjoint, _PSEUDOINVERSE)


def as_pseudoinverse(a: Operand, value: Operand) -> Operand:
    """Give `value` the derivative of the pseudoinverse of `a` at constant rank.

    Unlike that of the singular vectors that it was made from, it exists at repeated values.
    """
    if a.shape[-2] < a.shape[-1]:  # the rule's intermediates are square in the width
        return m.transposed(as_pseudoinverse(m.transposed(a), m.transposed(value)))
    return m.adjoint(bind(pseudoinverse_p, a, m.adjoint(value)))


@pseudoinverse_p.rule
def _pseudoinverse_jvp(primals: list[Operand], tangents: list[Tangent]) -> tuple[Operand, Tangent]:
    a, da = primals[0], tangents[0]
    y = bind(pseudoinverse_p, *primals)  # the adjoint of the pseudoinverse
    if da is None:
        return y, None
    x = m.adjoint(y)
    inside = m.product(x, da)
    off_range = m.product(subtract(da, m.product(a, inside)), m.product(x, y))
    off_rows = subtract(inside, m.product(inside, m.product(x, a)))
    return y, add(off_range, m.product(y, subtract(off_rows, m.adjoint(inside))))
