"""What the linear algebra of complex matrices does around the calls of LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import primitives as p
from ...control import Steps, cond, scan
from ...ir import Operand
from ...primitives import Term
from ...primitives.linalg.triangular import substitution_step, triangular_solve


def absorbing_solve(a: Operand, b: Operand, *, absorbing: bool, **triangle: Any) -> Operand:
    """BLAS's solution or, if that has a NaN, the one in which zero times anything is zero."""

    def step(carry: list[Operand], rows: list[Operand]) -> list[Operand]:
        return [substitution_step(a, carry[0], rows[0], **triangle)]

    def by_steps() -> list[Operand]:
        return scan(step, [b], [p.iota(a.shape[-1:])], Steps.fixed(a.shape[-1]))

    x = triangular_solve(a, b, **triangle)
    has_nan = p.reduce(np.isnan(Term(x)).operand, "maximum", tuple(range(x.ndim)))
    return cond(has_nan, [lambda: [x], by_steps])[0]
