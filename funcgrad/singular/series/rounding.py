"""Keeping a series' constant term as the program itself would round it.

A sum of series drops what cancels to within rounding, which would turn values that are merely close
into ties. Only a constant that is the limit of 0/0 or the like has no such value to go by.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Equation
from ...primitives.ties import settle_p
from .arithmetic import CONSTANT, Array, Series


def as_computed(equation: Equation, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The `results`, with the constants that the equation gives on plain numbers."""
    primitive, params = equation.primitive, dict(equation.params)
    passes_on = primitive.traits.identity or primitive is settle_p
    if passes_on or not any(isinstance(y, Series) for y in results):
        return list(results)
    if "absorbing" in params:  # zero times infinity has a limit of its own
        params["absorbing"] = False
    given = [x.computed() if isinstance(x, Series) else x for x in operands]
    may_refuse_nan = primitive.traits.opaque or primitive.traits.call or primitive.traits.library
    if may_refuse_nan and any(np.any(x.is_limit) for x in operands if isinstance(x, Series)):
        return list(results)
    found = primitive.evaluate(*given, **params)
    is_sum = primitive.name in ("add", "subtract", "contract") or "add" in params.values()
    pairs = zip(results, found if primitive.multiple_results else [found], strict=True)
    return [_anchored(y, x, is_sum=is_sum) if isinstance(y, Series) else y for y, x in pairs]


def _anchored(y: Series, computed: Array, *, is_sum: bool) -> Series:
    limit = y.standard()
    is_near = abs(limit - computed) <= np.finfo(y.dtype).eps ** 0.5 * abs(computed)
    agrees = np.isfinite(computed) & np.isfinite(limit) & (is_sum | is_near)
    if (differs := agrees & (limit != computed)).any():
        y = y.holding({**dict(y.terms()), CONSTANT: np.where(differs, computed, y.term(CONSTANT))})
    return y.marked(~agrees & (limit != computed) & ~np.isnan(limit))
