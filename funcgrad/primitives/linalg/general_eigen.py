"""The eigenvalues and eigenvectors of any square matrix, and the roots of a polynomial.

The results are complex, and are all NaN where an operand is not finite.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...ir import ArrayType, Operand, Primitive, bind, type_of
from ...ir.dtypes import complex_dtype
from ..complex_parts import conjugate, real
from ..elementwise import Term, held, times, where
from ..linear import convert, scale, subtract
from ..reductions import accumulate, reduce
from ..shape import full
from ..slicing import slice_along
from . import matrices as m
from .lu import factored, inverse
from .phases import anchored_at_largest
from .spectral import column_products, or_nan, over_gaps, pairs

_BY_NUMPY = replace(m.CUBIC, library=True)

_SPLIT_WITHIN = 64  # rounding errors: values that are closer than this may be one multiple value
_DEFECTIVE_CONDITION = 1e4  # a repeated eigenvalue with a lower one has vectors of its own

eig_p = m.factorisation("eig", _BY_NUMPY)


def eig(a: Operand, *, vectors: bool = True) -> list[Operand]:
    """The eigenvalues and perhaps the right vectors, as NumPy orders and normalises them."""
    return m.factorise(eig_p, a, vectors=vectors)


@eig_p.rule
def _eig_infer(a: ArrayType, *, vectors: bool) -> list[ArrayType]:
    shapes = [a.shape[:-1], a.shape][: 1 + vectors]
    return [ArrayType(shape, complex_dtype(a.dtype)) for shape in shapes]


@eig_p.rule
def _eig_evaluate(a: Any, *, vectors: bool) -> list[Any]:
    def decompose(a: Any) -> Any:
        return np.linalg.eig(a) if vectors else [np.linalg.eigvals(a)]

    return or_nan(decompose, _eig_infer(type_of(a), vectors=vectors), a)


def _size(x: Operand) -> Any:
    return abs(held(Term(x)))


def _is_multiple(values: Operand, sensitivity: Any) -> Any:
    """Whether another value is within the reach of rounding, which moves each by ε times this."""
    first, second, is_same = pairs(values)
    gaps = where(is_same, np.inf, _size((first - second).operand))
    nearest = Term(reduce(gaps.operand, "minimum", (values.ndim,)))
    return ~(nearest > _SPLIT_WITHIN * np.finfo(values.dtype).eps * sensitivity)


def _is_defective(a: Operand, values: Operand, left: Operand, right: Operand) -> Any:
    """For each eigenvalue. The length of its left vector is its condition number."""
    y, a, x = (_size(each).operand for each in (left, a, right))
    sensitivity = Term(column_products(m.transposed(y), m.product(a, x)))
    condition = Term(reduce(y, "maximum", (values.ndim,)))
    return _is_multiple(values, sensitivity) & ~(condition < _DEFECTIVE_CONDITION)


@eig_p.rule
def _eig_jvp(
    primals: list[Operand], tangents: list[Operand], *, vectors: bool
) -> tuple[list[Operand], list[Operand]]:
    w, v = eig(primals[0])
    left, moved = inverse(factored(v)), m.product(convert(tangents[0], v.dtype), v)
    spoiling = where(
        _is_defective(primals[0], w, left, v), complex(np.nan, np.nan), 1, like=Term(w)
    )
    dw = scale(column_products(m.transposed(left), moved), spoiling.operand)
    if not vectors:
        return [w], [dw]
    dv = m.product(v, over_gaps(m.product(left, moved), w))
    growth = convert(real(column_products(conjugate(v), dv)), v.dtype)
    dv = subtract(dv, scale(v, m.as_rows(growth, v.shape)))
    return [w, v], [dw, anchored_at_largest(v, dv)]


roots_p = Primitive("roots", replace(_BY_NUMPY, cost=lambda each: each.operands[0].size ** 3))
roots_p.infer = lambda c: ArrayType((*c.shape[:-1], c.shape[-1] - 1), complex_dtype(c.dtype))
roots_p.batch = lambda size, operands, _: roots(*operands)


def roots(coefficients: Operand) -> Operand:
    """As `np.roots` orders them, along the last axis. A leading zero makes them all NaN."""
    return bind(roots_p, coefficients)


@roots_p.rule
def _roots_evaluate(coefficients: Any) -> Any:
    result = np.array(full(roots_p.infer(type_of(coefficients)), np.nan))
    for index in np.ndindex(coefficients.shape[:-1]):
        if np.isfinite(coefficients[index] / coefficients[index][0]).all():
            result[index] = np.roots(coefficients[index])
    return result


@roots_p.rule
def _roots_jvp(primals: list[Operand], tangents: list[Operand]) -> tuple[Operand, Operand]:
    # A root r moves by -dp(r) / p'(r), where p'(r) is a product of its distances to the others.
    r = roots(primals[0])
    c, dc = (convert(x, r.dtype) for x in (primals[0], tangents[0]))
    (first, second, is_same), last = pairs(r), r.ndim
    leading = Term(m.as_elements(slice_along(c, last - 1, range(1)), first.operand.shape))
    slopes = Term(reduce(where(is_same, leading, first - second).operand, "multiply", (last,)))
    shape = (*r.shape, c.shape[-1])
    factors = where(m.positions(shape)[1] == 0, 1, Term(m.as_columns(r, shape)))
    powers = accumulate(factors.operand, "multiply", last)
    powers = slice_along(powers, last, range(shape[-1])[::-1])
    change = Term(reduce(scale(powers, m.as_rows(dc, shape)), "add", (last,)))
    terms = Term(reduce(_size(scale(powers, m.as_rows(c, shape))).operand, "add", (last,)))
    is_multiple = _is_multiple(r, terms / _size(slopes.operand))
    return r, times(change, where(is_multiple, complex(np.nan, np.nan), -1 / slopes)).operand
