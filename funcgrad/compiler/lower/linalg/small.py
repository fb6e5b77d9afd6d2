"""Factorising and solving as scalar expressions, with selects for pivoting.

Nothing is indexed or branched on, so a matrix stays in registers and a stack is vectorised.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ....primitives.linalg.matrices import INT32
from ...loop_ir.algebra import BOOL
from ...loop_ir.expressions import Expr
from ...loop_ir.nodes import Domain
from ..arrays import Formula
from ..lowering import Lowering
from ..views import relooped

LARGEST = 8

Matrix = list[list[Expr]]


def fits(a: Formula) -> bool:
    return a.shape[-1] <= LARGEST and not any(a.looped[-2:])


def _runs(parts: Sequence[Expr], length: int) -> Matrix:
    return [list(parts[start : start + length]) for start in range(0, len(parts), length)]


def _matrices(x: Formula) -> Iterator[Matrix]:
    """Each matrix of the unrolled part of a stack. Columns that are looped over count as one."""
    height, rows = x.shape[-2], _runs(x.parts, 1 if x.looped[-1] else x.shape[-1])
    return (rows[start : start + height] for start in range(0, len(rows), height))


def _stacked(lowering: Lowering, like: Formula, matrices: Iterable[Matrix]) -> Formula:
    parts = tuple(entry for matrix in matrices for row in matrix for entry in row)
    return relooped(lowering, like._replace(parts=parts))


class _Arithmetic:
    def __init__(self, lowering: Lowering, domain: Domain, *, absorbing: bool = False) -> None:
        self.lowering, self.domain, self.absorbing = lowering, domain, absorbing
        self.constant = lowering.algebra.constant

    def __call__(self, op: str, *operands: Expr) -> Expr:
        dtype = BOOL if op in ("equal", "less") else None
        return self.lowering.apply(op, self.domain, *operands, dtype=dtype)

    def times(self, x: Expr, y: Expr) -> Expr:
        return self("scale" if self.absorbing else "multiply", x, y)

    def reciprocal(self, x: Expr) -> Expr:
        """`1 / x`, stored so that all divisions by `x` share it."""
        return self.lowering.stored(self("divide", self.constant(1, x.dtype), x), self.domain)

    def less_products(self, x: Expr, first: Iterable[Expr], second: Iterable[Expr]) -> Expr:
        """Summed first and unfused, as in OpenBLAS, so a pivot is exactly zero when NumPy's is."""
        products = list(map(self.times, first, second))
        if not products:
            return x
        return self("subtract", x, functools.reduce(functools.partial(self, "add"), products))

    def swap_with_pivot(self, rows: Matrix, top: int, pivot: Expr) -> None:
        for other in range(top + 1, len(rows)):
            is_chosen = self("equal", pivot, self.constant(other, INT32))
            pairs = list(zip(rows[top], rows[other], strict=True))
            rows[top] = [self("select", is_chosen, y, x) for x, y in pairs]
            rows[other] = [self("select", is_chosen, x, y) for x, y in pairs]


def _eliminate(do: _Arithmetic, rows: Matrix, step: int) -> Expr:
    """Finish a column of L and a row of U, and give the row in which the pivot was."""

    def finish(row: list[Expr], column: int) -> None:
        row[column] = do.less_products(row[column], row, [done[column] for done in rows[:step]])

    for row in rows[step:]:
        finish(row, step)
    pivot: Expr = do.constant(step, INT32)
    if step == len(rows) - 1:
        return pivot
    largest = do("absolute", rows[step][step])
    for other in range(step + 1, len(rows)):
        size = do("absolute", rows[other][step])
        is_larger = do("less", largest, size)
        pivot = do("select", is_larger, do.constant(other, INT32), pivot)
        largest = do("select", is_larger, size, largest)
    do.swap_with_pivot(rows, step, pivot)

    top, dtype = rows[step], largest.dtype
    is_zero = do("less", do("absolute", top[step]), do.constant(np.finfo(dtype).tiny, dtype))
    weight = do("select", is_zero, do.constant(1, dtype), do.reciprocal(top[step]))
    for row in rows[step + 1 :]:
        row[step] = do.times(row[step], weight)
    for column in range(step + 1, len(rows)):
        finish(top, column)
    return pivot


def lu(lowering: Lowering, a: Formula) -> list[Formula]:
    do, matrices = _Arithmetic(lowering, a.domain), list(_matrices(a))
    pivots = tuple(_eliminate(do, rows, step) for rows in matrices for step in range(len(rows)))
    order = Formula(a.shape[:-1], INT32, a.looped[:-1], pivots)
    return [_stacked(lowering, a, matrices), relooped(lowering, order)]


def cholesky(lowering: Lowering, a: Formula) -> list[Formula]:
    do, matrices = _Arithmetic(lowering, a.domain), list(_matrices(a))
    zero = do.constant(0, a.dtype)
    for rows in matrices:
        for step, top in enumerate(rows):
            done = top[:step]
            root = do("sqrt", do("maximum", do.less_products(top[step], done, done), zero))
            top[step:] = [root] + [zero] * (len(rows) - step - 1)
            for row in rows[step + 1 :]:
                row[step] = do.times(do.less_products(row[step], row, done), do.reciprocal(root))
    return [_stacked(lowering, a, matrices)]


def _unrolled_like(lowering: Lowering, b: Formula, batch: Sequence[bool]) -> Formula:
    """A right-hand side whose loops start with those of its matrix, so expressions carry over."""
    return relooped(lowering, b, (*batch, False, b.looped[-1]))


def triangular_solve(
    lowering: Lowering, a: Formula, b: Formula, *, lower: bool, unit: bool, absorbing: bool
) -> Formula:
    b = _unrolled_like(lowering, b, a.looped[:-2])
    if b.looped[-1]:
        a = a._replace(parts=tuple(lowering.stored(part, a.domain) for part in a.parts))
    do, solutions = _Arithmetic(lowering, b.domain, absorbing=absorbing), list(_matrices(b))
    order = range(a.shape[-1])[:: 1 if lower else -1]
    for matrix, x in zip(_matrices(a), solutions, strict=True):
        for count, at in enumerate(order):
            weights = [matrix[at][known] for known in order[:count]]
            x[at] = [
                do.less_products(entry, weights, [x[known][column] for known in order[:count]])
                for column, entry in enumerate(x[at])
            ]
            if not unit:
                weight = _Arithmetic(lowering, a.domain).reciprocal(matrix[at][at])
                x[at] = [do.times(entry, weight) for entry in x[at]]
    return _stacked(lowering, b, solutions)


def swap_rows(lowering: Lowering, pivots: Formula, b: Formula, *, undo: bool) -> Formula:
    b = _unrolled_like(lowering, b, pivots.looped[:-1])
    do, matrices = _Arithmetic(lowering, b.domain), list(_matrices(b))
    for chosen, rows in zip(_runs(pivots.parts, pivots.shape[-1]), matrices, strict=True):
        for top in range(len(rows))[:: -1 if undo else 1]:
            do.swap_with_pivot(rows, top, chosen[top])
    return _stacked(lowering, b, matrices)
