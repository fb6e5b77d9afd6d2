"""The LU factorisation, and solving and inverting with it.

What is computed from the factors takes the matrix as an operand too, and has its derivative with
respect to that. So no derivative passes through the factorisation, and all share the one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ...ir import ArrayType, Operand, Primitive, bind, type_of
from ...lazy import importing
from ..accumulator import Accumulator
from ..linear import Tangent, add, add_tangents, negative, stop_gradient
from ..shape import with_batch_axis
from . import matrices as m
from .triangular import swap_rows, triangular_solve

lu_p = m.factorisation("lu")
lu_p.infer = lambda a: [a, ArrayType(a.shape[:-1], m.INT32)]


def lu(a: Operand) -> list[Operand]:
    """Both triangles in one matrix, and the pivots. A singular matrix has a zero diagonal entry."""
    return m.factorise(lu_p, a)


@lu_p.rule
def _lu_evaluate(a: Any) -> list[Any]:
    with importing:
        from scipy.linalg import get_lapack_funcs

    getrf: Any = get_lapack_funcs("getrf", dtype=a.dtype)
    return m.for_each(lambda a: getrf(a)[:2], lu_p.infer(type_of(a)), a)


@lu_p.rule
def _lu_jvp(primals: list[Operand], tangents: list[Operand]) -> tuple[list[Operand], list[Tangent]]:
    factors, pivots = lu(primals[0])
    # In L⁻¹ P dA U⁻¹ = L⁻¹ dL + dU U⁻¹, the two terms fill different triangles.
    swapped = swap_rows(pivots, tangents[0])
    left = triangular_solve(factors, swapped, lower=True, unit=True, absorbing=True)
    both = triangular_solve(m.transposed(factors), m.transposed(left), lower=True, absorbing=True)
    below = m.triangle(m.transposed(both), lower=True, strict=True)
    lower = add(below, m.product(m.triangle(factors, lower=True, strict=True), below))
    upper = add(left, negative(m.product(below, m.triangle(factors, lower=False))))
    return [factors, pivots], [add(lower, m.triangle(upper, lower=False)), None]


class Factored(NamedTuple):
    """A square matrix with its LU factorisation."""

    matrix: Operand
    factors: Operand
    pivots: Operand


def factored(a: Operand) -> Factored:
    return Factored(a, *lu(stop_gradient(a)))


FROM_FACTORS: dict[Primitive, Callable[..., Operand]] = {}
"""How each primitive that starts with a `Factored` is computed from its other operands."""


def from_factors(primitive: Primitive, compute: Callable[..., Operand]) -> Primitive:
    FROM_FACTORS[primitive] = compute
    primitive.evaluate = lambda a, *operands, **params: compute(*operands, **params)
    return primitive


def function_of_factored(name: str, compute: Callable[..., Operand], *, rank: int) -> Primitive:
    """A primitive that gives a number (rank 0) or a matrix (rank 2) for each `Factored`."""
    primitive = from_factors(Primitive(name, m.CUBIC), compute)
    primitive.infer = lambda a, *_: ArrayType(a.shape[: a.ndim - 2 + rank], a.dtype)
    primitive.batch = lambda *lanes: bind(primitive, *with_batch_axis(*lanes))
    return primitive


def lu_solve(
    factors: Operand, pivots: Operand, b: Operand, *, flipped: bool = False, absorbing: bool = False
) -> Operand:
    """Solve with the matrix that has these factors or, if `flipped`, with its transpose."""
    if flipped:
        factors = m.transposed(factors)
    else:
        b = swap_rows(pivots, b)
    b = triangular_solve(factors, b, lower=True, unit=not flipped, absorbing=absorbing)
    b = triangular_solve(factors, b, lower=False, unit=flipped, absorbing=absorbing)
    return swap_rows(pivots, b, undo=True) if flipped else b


solve_p = from_factors(m.acting_on_columns("solve", last_operand=3), lu_solve)


def solve(a: Factored, b: Operand, *, flipped: bool = False, absorbing: bool = False) -> Operand:
    return bind(solve_p, *a, b, flipped=flipped, absorbing=absorbing)


@solve_p.rule
def _solve_jvp(
    primals: list[Operand], tangents: list[Tangent], *, flipped: bool, absorbing: bool
) -> tuple[Operand, Tangent]:
    a, (da, *_, db) = Factored(*primals[:3]), tangents
    x = solve(a, primals[3], flipped=flipped, absorbing=absorbing)
    if da is not None:
        db = add_tangents(db, negative(m.product(m.transposed(da) if flipped else da, x)))
    return x, None if db is None else solve(a, db, flipped=flipped, absorbing=True)


@solve_p.rule
def _solve_transpose(cotangent: Operand, *operands: Any, flipped: bool, absorbing: bool) -> None:
    b: Accumulator = operands[3]
    b.add(solve(Factored(*operands[:3]), cotangent, flipped=not flipped, absorbing=True))


def _invert(factors: Operand, pivots: Operand) -> Operand:
    return lu_solve(factors, pivots, m.identity(type_of(factors)))


inverse_p = function_of_factored("inverse", _invert, rank=2)


def inverse(a: Factored) -> Operand:
    return bind(inverse_p, *a)


@inverse_p.rule
def _inverse_jvp(primals: list[Operand], tangents: list[Operand]) -> tuple[Operand, Tangent]:
    x = inverse(Factored(*primals))
    return x, negative(m.product(x, tangents[0], x))
