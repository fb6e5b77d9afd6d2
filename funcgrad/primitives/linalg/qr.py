"""The QR factorisation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import ArrayType, Operand
from ...ir.dtypes import is_complex
from ..complex_parts import conjugate
from ..elementwise import Term, times, where
from ..linear import add, negative, subtract
from ..shape import zeros
from ..slicing import concatenate
from . import matrices as m
from .triangular import triangular_solve

qr_p = m.factorisation("qr")
qr_p.evaluate = lambda a, *, full: list(np.linalg.qr(a, "complete" if full else "reduced"))


def qr(a: Operand, *, full: bool = False) -> list[Operand]:
    """Q, which is square if `full`, and as many rows of R as Q has columns."""
    return m.factorise(qr_p, a, full=full and a.shape[-2] > a.shape[-1])


@qr_p.rule
def _qr_infer(a: ArrayType, *, full: bool) -> list[ArrayType]:
    *batch, height, width = a.shape
    kept = height if full else min(height, width)
    return [ArrayType((*batch, *shape), a.dtype) for shape in ((height, kept), (kept, width))]


def completed_tangent(basis: Operand, tangent: Operand) -> Operand:
    """The tangent of an orthogonal matrix, given that of its leading columns.

    One further real column is fixed by those. Others are LAPACK's choice among many, and get NaN.
    """
    given, total = tangent.shape[-1], basis.shape[-1]
    if given == total:
        return tangent
    leading, further = m.columns(basis, range(given)), m.columns(basis, range(given, total))
    turned = negative(m.product(leading, m.product(m.adjoint(tangent), further)))
    if total - given > 1 or is_complex(basis.dtype):
        turned = times(Term(turned), np.nan).operand
    return concatenate([tangent, turned], basis.ndim - 1)


@qr_p.rule
def _qr_jvp(primals: list[Operand], tangents: list[Operand], *, full: bool) -> Any:
    (a,), (da,) = primals, tangents
    whole_q, whole_r = qr(a, full=full)
    kept = range(min(a.shape[-2:]))
    q, r = m.columns(whole_q, kept), m.rows(whole_r, kept)
    # Qᴴ dA R⁻¹ is the anti-Hermitian Qᴴ dQ plus the upper triangle dR R⁻¹, of real diagonal.
    square, leading = (m.transposed(m.columns(x, kept)) for x in (r, da))
    moved = m.transposed(triangular_solve(square, leading, lower=True, absorbing=True))
    inside = m.product(m.adjoint(q), moved)
    below = m.triangle(inside, lower=True, strict=True)
    turn = subtract(below, m.adjoint(below))
    if is_complex(a.dtype):
        row, column = m.positions(inside.shape)
        spin = where(row == column, Term(subtract(inside, conjugate(inside))), 0)
        turn = add(turn, times(spin, 0.5).operand)
    if a.shape[-2] > a.shape[-1]:
        dq = add(moved, m.product(q, subtract(turn, inside)))
    else:
        dq = m.product(q, turn)
    dr = subtract(m.product(m.adjoint(whole_q), da), _padded(m.product(turn, r), whole_r))
    return [whole_q, whole_r], [completed_tangent(whole_q, dq), m.triangle(dr, lower=False)]


def _padded(top: Operand, like: Operand) -> Operand:
    missing = (*like.shape[:-2], like.shape[-2] - top.shape[-2], like.shape[-1])
    return concatenate([top, zeros(ArrayType(missing, top.dtype))], top.ndim - 2)
