"""Elementwise functions that are not ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir import is_real_float
from ...ir.dtypes import is_complex
from ...lazy import importing
from ..tracer.conversion import as_traced, destination, promotable
from ..tracer.overrides import overrides
from .support import Array, finished, floating, owned, real_only, unless_equal

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11))]


@overrides(np.sinc)
def sinc(x: Any) -> Array:
    """Near zero it is a series, because the derivatives of the quotient cancel there."""
    angle = math.pi * owned(x)
    series = np.polyval(np.array(_SINC_SERIES, angle.dtype), angle * angle)
    return finished(np.where(abs(angle) < 1, series, np.sin(angle) / angle))


@overrides(np.i0)
def i0(x: Any) -> Array:
    with importing:
        import scipy.special

    return owned(scipy.special.i0(floating(real_only(x, "i0"))))


@overrides(np.fix)
def fix(x: Any, out: Any = None) -> Array:
    return np.trunc(owned(x), out=out)


@overrides(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    given, result = owned(x), owned(x)
    if is_complex(given.dtype):
        result.real = nan_to_num(given.real, True, nan, posinf, neginf)
        result.imag = nan_to_num(given.imag, True, nan, posinf, neginf)
    elif is_real_float(given.dtype):
        largest = np.finfo(given.dtype).max
        np.copyto(result, nan, where=np.isnan(given))
        np.copyto(result, largest if posinf is None else posinf, where=given == np.inf)
        np.copyto(result, -largest if neginf is None else neginf, where=given == -np.inf)
    if copy or as_traced(x).is_scalar:
        return finished(result)
    destination(x).assign(result.operand)
    return x


overrides(np.isposinf)(lambda x, out=None: np.equal(real_only(x, "isposinf"), np.inf, out=out))
overrides(np.isneginf)(lambda x, out=None: np.equal(real_only(x, "isneginf"), -np.inf, out=out))


@overrides(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype, to, casting)


@overrides(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    x, y = as_traced(a), promotable(b) * 1.0
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)
    close = unless_equal(x, y, close)
    return finished(close | (np.isnan(x) & np.isnan(y)) if equal_nan else close)


@overrides(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@overrides(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = owned(a1), owned(a2)
    if x.shape != y.shape:
        return False
    return np.all((x == y) | (np.isnan(x) & np.isnan(y) & bool(equal_nan)))


@overrides(np.array_equiv)
def array_equiv(a1: Any, a2: Any) -> Any:
    x, y = owned(a1), owned(a2)
    try:
        np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        return False
    return np.all(x == y)
