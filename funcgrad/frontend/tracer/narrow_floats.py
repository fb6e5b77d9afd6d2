"""The digits of a Python float that a join with a float32 would lose, as in `max(x, 1e-12)`.

Such a number keeps a `wide` operand beside its own: a float64 that is the Python float, or NaN
where the number is NumPy's. It has no derivative, and is dead code unless the digits are needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, is_real_float
from ...primitives import Term
from ...primitives.elementwise import held, where
from .operands import convert, elementwise

WIDE = np.dtype(np.float64)


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" and np.finfo(dtype).bits < 64


def has_wide(number: Any) -> bool:
    """Whether it is known to be Python's, or NumPy's, or has an operand that tells."""
    choices = getattr(number, "choices", None)
    if np.iscomplexobj(number):
        return False
    return choices is None or not choices.is_mixed or number.weak or number.wide is not None


def wide_of(number: Any) -> Operand:
    if type(number) in (float, int, bool):
        return np.array(number, WIDE)
    if getattr(number, "weak", False):
        return p.stop_gradient(convert(number.operand, WIDE))
    wide: Operand | None = getattr(number, "wide", None)
    return np.array(np.nan) if wide is None else wide


def may_keep_wide(numbers: Sequence[Any], dtype: np.dtype[Any]) -> bool:
    """Whether a number of this dtype that is made of these has a `wide` operand."""
    if not (is_real_float(dtype) and is_narrow(dtype) and all(map(has_wide, numbers))):
        return False
    return any(map(_may_be_pythons, numbers))


def _may_be_pythons(number: Any) -> bool:
    if not hasattr(number, "operand"):
        return type(number) in (float, int, bool)
    return number.weak or number.wide is not None


def wide_if_rounded(wide: Operand, narrow: Operand) -> Operand | None:
    """For a float that was stored wide: it was Python's if narrowing has changed it."""
    if not is_real_float(narrow.dtype):
        return None
    before, after = (held(Term(convert(x, WIDE))) for x in (wide, narrow))
    result: Operand = where(before == after, np.nan, before).operand
    return result


def restored(operand: Operand, wide: Operand) -> Operand:
    """The wide value in the operand's dtype, where there is one. The derivative stays."""
    x, exact = Term(operand), Term(convert(wide, operand.dtype))
    finite = where(np.isfinite(x), x, 0)
    slope = finite - Term(p.stop_gradient(finite.operand))
    result: Operand = where(np.isnan(exact), x, exact + slope).operand
    return result


def redone(ufunc: np.ufunc, inputs: Sequence[Any], result: Any, *, is_wrong: bool) -> None:
    """Apply an operator to the wide operands too, and mend a result that needed their digits."""
    wides = [wide_of(x) for x in inputs]
    exact = elementwise(ufunc, *wides)
    if result.dtype == bool:
        is_numpys = np.isnan(Term(wides[0])) | np.isnan(Term(wides[1]))
        result.storage.replace(where(is_numpys, Term(result.operand), Term(exact)).operand)
        return
    result.wide = exact
    if is_wrong:
        result.storage.replace(restored(result.operand, exact))
