"""The `math` module on traced values: NumPy's ufuncs, taking and giving Python scalars."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import primitives as p
from ....lazy import importing
from ...numpy.support import frozen, standard, unless_equal
from ...tracer.array import TracedArray
from ...tracer.conversion import as_traced, holds_tracer, to_operand
from ...tracer.errors import located
from ...tracer.exact_floats import sum_and_errors
from ...tracer.mixed_uses import follow_use
from ...tracer.overrides import Function, overrides
from ...tracer.python_numbers import check_overflow
from .builtin_functions import python_scalar


def _special(name: str) -> Function:
    def function(x: Any) -> Any:
        with importing:
            import scipy.special

        return getattr(scipy.special, name)(x)

    return function


def is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    bound = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    close = np.isfinite(a - b) & (abs(a - b) <= bound)
    return unless_equal(a, b, close)


def _hypot(*coordinates: Any) -> Any:
    first, *others = coordinates
    return functools.reduce(np.hypot, others, first) if others else abs(first)


def _log(x: Any, base: Any = None) -> Any:
    if base is None:
        return np.log(x)
    p.check(to_operand(base != 1), ZeroDivisionError, "division by zero in math.log")
    return np.log(x) / np.log(base)


_FORMULAS: dict[str, Function] = {
    name: getattr(np, name)
    for name in (
        "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs "
        "fmod isfinite isinf isnan log10 log1p log2 modf frexp radians sin sinh sqrt tan tanh"
    ).split()
}
_FORMULAS |= {name: _special(name) for name in ("erf", "erfc", "gamma")}
_FORMULAS |= {
    "hypot": _hypot,
    "isclose": is_close,
    "ldexp": lambda x, exponent: np.ldexp(x, exponent.astype(int)),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, _special("gammaln")(x)),
    "log": _log,
    "pow": lambda x, y: np.power(np.where(np.isinf(x) & (y % 1 > 0), np.inf, x), y),
}

_OVERFLOWING = frozenset("cosh exp exp2 expm1 gamma ldexp lgamma pow sinh".split())
_OUTSIDE_DOMAIN: dict[str, Callable[..., Any]] = {
    "acos": lambda x: abs(x) > 1,
    "acosh": lambda x: x < 1,
    "asin": lambda x: abs(x) > 1,
    "atanh": lambda x: abs(x) >= 1,
    **dict.fromkeys(("cos", "sin", "tan"), np.isinf),
    "fmod": lambda x, y: (np.isinf(x) & ~np.isnan(y)) | ((y == 0) & ~np.isnan(x)),
    "gamma": lambda x: (x <= 0) & (x == np.floor(x)),
    "lgamma": lambda x: (x <= 0) & (x % 1 == 0),
    "log": lambda x, base=2.0: (x <= 0) | (base <= 0),
    "log10": lambda x: x <= 0,
    "log1p": lambda x: x <= -1,
    "log2": lambda x: x <= 0,
    "pow": lambda x, y: (
        (((x < 0) & (y % 1 > 0)) | ((x == 0) & (y < 0))) & np.isfinite(x) & np.isfinite(y)
    ),
    "sqrt": lambda x: x < 0,
}


@overrides(*[getattr(math, name) for name in _FORMULAS], when="called")
def _of_numbers(original: Function, *args: Any, **options: Any) -> Any:
    if TracedArray not in map(type, args):
        return original(*args, **options)
    name, numbers = original.__name__, [python_scalar(x, float) for x in args]
    if name in _OUTSIDE_DOMAIN:
        inside = np.logical_not(_OUTSIDE_DOMAIN[name](*numbers))
        p.check(to_operand(inside), ValueError, f"math domain error in math.{name}")
    follow_use(_FORMULAS[name], numbers)
    result = _FORMULAS[name](*numbers, **options)
    if name in _OVERFLOWING:
        check_overflow(result, numbers, f"math range error in math.{name}")
    return tuple(map(python_scalar, result)) if isinstance(result, tuple) else python_scalar(result)


@overrides(math.fsum, when="called")
def _fsum(original: Function, items: Any) -> Any:
    items = items if isinstance(items, TracedArray) else list(items)
    if not holds_tracer(items):
        return original(items)
    terms = as_traced(items).astype(float)
    if terms.ndim != 1:
        raise located(TypeError("math.fsum takes a sequence of numbers"))
    total, errors = sum_and_errors(terms)
    errors = standard(frozen(as_traced(np.where(np.isfinite(total), errors, 0.0))))
    correction, rest = sum_and_errors(errors)
    return python_scalar(total + correction + np.sum(rest))  # as in triple precision


@overrides(math.dist, when="called")
def _dist(original: Function, first: Any, second: Any) -> Any:
    if not holds_tracer((first, second)):
        return original(first, second)
    return _of_numbers(math.hypot, *[a - b for a, b in zip(first, second, strict=True)])
