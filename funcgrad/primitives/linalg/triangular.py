"""The steps that solving with a factorisation is made of: substitution and row swaps."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import Operand, bind, type_of
from ...lazy import importing
from ..accumulator import Accumulator
from ..elementwise import Term, times, where
from ..indexing import gather
from ..linear import Tangent, add_tangents, negative
from ..shape import broadcast
from . import matrices as m

triangular_solve_p = m.acting_on_columns("triangular_solve", last_operand=1)


def triangular_solve(
    a: Operand, b: Operand, *, lower: bool, unit: bool = False, absorbing: bool = False
) -> Operand:
    """Solve with one triangle of `a`, whose diagonal is taken as ones if it is `unit`.

    With `absorbing`, zero times anything is zero in the substitution.
    """
    return bind(triangular_solve_p, a, b, lower=lower, unit=unit, absorbing=absorbing)


def substitution_step(a: Operand, x: Operand, step: Operand, *, lower: bool, unit: bool) -> Operand:
    """Finish one row of an absorbing solve, and take its share from the rows still to come."""
    down, across = a.ndim - 2, a.ndim - 1
    at = step if lower else (x.shape[down] - 1 - Term(step)).operand
    solved = Term(m.as_rows(gather(x, [at], (down,)), x.shape))
    if not unit:
        pivot = Term(gather(a, [at, at], (down, across)))
        solved = times(solved, Term(m.as_elements((1 / pivot).operand, x.shape)))
    weights = Term(m.as_columns(gather(a, [at], (across,)), x.shape))
    row, current = m.positions(x.shape)[0], Term(broadcast(at, x.shape))
    is_later = row > current if lower else row < current
    rest = where(is_later, Term(x) - times(weights, solved), Term(x))
    return where(row == current, solved, rest).operand


@triangular_solve_p.rule
def _triangular_solve_evaluate(a: Any, b: Any, *, lower: bool, unit: bool, absorbing: bool) -> Any:
    with importing:
        from scipy.linalg import get_blas_funcs

    if not b.size:
        return b
    trsm: Any = get_blas_funcs("trsm", dtype=a.dtype)
    (x,) = m.for_each(lambda a, b: [trsm(1, a, b, lower=lower, diag=unit)], [type_of(b)], a, b)
    if absorbing and np.isnan(x).any():
        x = b
        for step in range(a.shape[-1]):
            x = substitution_step(a, x, np.array(step, np.int64), lower=lower, unit=unit)
    return x


@triangular_solve_p.rule
def _triangular_solve_jvp(
    primals: list[Operand], tangents: list[Tangent], *, lower: bool, unit: bool, absorbing: bool
) -> tuple[Operand, Tangent]:
    (a, b), (da, db) = primals, tangents
    x = triangular_solve(a, b, lower=lower, unit=unit, absorbing=absorbing)
    if da is not None:
        db = add_tangents(db, negative(m.product(m.triangle(da, lower=lower, strict=unit), x)))
    assert db is not None
    return x, triangular_solve(a, db, lower=lower, unit=unit, absorbing=True)


@triangular_solve_p.rule
def _triangular_solve_transpose(
    cotangent: Operand, a: Operand, b: Accumulator, *, lower: bool, unit: bool, absorbing: bool
) -> None:
    b.add(triangular_solve(m.transposed(a), cotangent, lower=not lower, unit=unit, absorbing=True))


swap_rows_p = m.acting_on_columns("swap_rows", last_operand=1)
swap_rows_p.jvp = lambda primals, tangents, *, undo: (
    swap_rows(*primals, undo=undo),
    swap_rows(primals[0], tangents[1], undo=undo),
)
swap_rows_p.transpose = lambda cotangent, pivots, b, *, undo: b.add(
    swap_rows(pivots, cotangent, undo=not undo)
)


def swap_rows(pivots: Operand, b: Operand, *, undo: bool = False) -> Operand:
    """Swap each row in turn with the later one that its pivot names, if there is such a row."""
    return bind(swap_rows_p, pivots, b, undo=undo)


@swap_rows_p.rule
def _swap_rows_evaluate(pivots: Any, b: Any, *, undo: bool) -> Any:
    result, count = np.array(b), b.shape[-2]
    batch = np.indices(b.shape[:-2], sparse=True)
    for row in range(count)[:: -1 if undo else 1]:
        pivot = pivots[..., row]
        other = (*batch, np.where((row < pivot) & (pivot < count), pivot, row))
        result[..., row, :], result[other] = result[other].copy(), result[..., row, :].copy()
    return result
