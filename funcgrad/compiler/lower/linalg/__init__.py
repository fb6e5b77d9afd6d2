"""Linear algebra: small matrices as scalar arithmetic, and the rest through LAPACK."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ....ir import Operand, Primitive
from ....primitives.linalg.lu import FROM_FACTORS
from ..arrays import Formula
from ..lowering import RULES, Lowering, lowers
from . import complex_lapack, lapack, small  # noqa: F401 (the first adds a rule)
from .calls import inlined


def _by_size(name: str, unrolled: Callable[..., Any], called: Callable[..., Any]) -> None:
    @lowers(name)
    def rule(lowering: Lowering, a: Formula, *operands: Formula, **params: Any) -> Any:
        return (unrolled if small.fits(a) else called)(lowering, a, *operands, **params)


def _from_factors(primitive: Primitive, compute: Callable[..., Operand]) -> None:
    @lowers(primitive.name)
    def rule(lowering: Lowering, _: Formula, *operands: Formula, **params: Any) -> Formula:
        return inlined(lowering, functools.partial(compute, **params), *operands)


for _entry in FROM_FACTORS.items():
    _from_factors(*_entry)
_by_size("lu", small.lu, lapack.lu)
_by_size("cholesky", small.cholesky, lapack.cholesky)
_by_size("triangular_solve", small.triangular_solve, lapack.triangular_solve)
_by_size("inverse", RULES["inverse"], lapack.inverse)
lowers("eigh")(lapack.eigh)
lowers("svd")(lapack.svd)
lowers("qr")(lapack.qr)

lowers("pseudoinverse")(lambda lowering, a, value: value)


@lowers("swap_rows")
def _swap_rows(lowering: Lowering, pivots: Formula, b: Formula, *, undo: bool) -> Formula:
    is_small = not pivots.looped[-1] and pivots.shape[-1] <= small.LARGEST
    return (small.swap_rows if is_small else lapack.swap_rows)(lowering, pivots, b, undo=undo)
