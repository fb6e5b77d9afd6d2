"""The Cholesky factorisation."""

from __future__ import annotations

from typing import Any

from ...ir import Operand, type_of
from ...lazy import importing
from ..elementwise import Term, times, where
from . import matrices as m
from .triangular import triangular_solve

cholesky_p = m.factorisation("cholesky")
cholesky_p.infer = lambda a: [a]


def cholesky(a: Operand) -> Operand:
    """The lower factor, from the lower triangle.

    Unless the matrix is positive definite, some entry of the factor's diagonal is not positive.
    """
    return m.factorise(cholesky_p, a)[0]


@cholesky_p.rule
def _cholesky_evaluate(a: Any) -> list[Any]:
    with importing:
        from scipy.linalg import get_lapack_funcs

    potrf: Any = get_lapack_funcs("potrf", dtype=a.dtype)
    return m.for_each(lambda a: potrf(a, lower=True)[:1], [type_of(a)], a)


@cholesky_p.rule
def _cholesky_jvp(
    primals: list[Operand], tangents: list[Operand]
) -> tuple[list[Operand], list[Operand]]:
    factor = cholesky(primals[0])
    # L⁻¹ dA L⁻ᴴ is the lower triangle L⁻¹ dL plus its adjoint.
    left = triangular_solve(
        factor, m.hermitian(tangents[0], lower=True), lower=True, absorbing=True
    )
    both = Term(triangular_solve(factor, m.adjoint(left), lower=True, absorbing=True))
    row, column = m.positions(factor.shape)
    half = where(row > column, both, where(row == column, times(both, 0.5), 0))
    return [factor], [m.product(factor, half.operand)]
