"""Where arithmetic on Python's ints and floats differs from NumPy's on int64 and float64."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, TracingError, UnknownValueError, Var, value_of
from .assumptions import assume
from .errors import IntegerOverflowError
from .exact_floats import divide_ints
from .state import state

Range = tuple[int, int]  # the least and the greatest value

EXACT_INTS = 2**53  # a float holds every int up to here
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_TOO_LARGE = (
    "a traced Python int has passed 64 bits. Compute with floats (float(n) ** 3), or pass the "
    "int as a static argument."
)
_COMPLEX_POWER = (
    "a fractional power of a negative Python float is complex, but a traced dtype cannot depend on "
    "values. Write (x + 0j) ** y for that result, or np.power(x, y) for NaN."
)
_FRACTIONAL_POWER = (
    "a negative power of a Python int is a float, but a traced dtype cannot depend on values. "
    "Make the base a float, as in 2.0 ** k."
)
_INEXACT_TIE = (
    "a traced Python int past 53 bits is too close to this float to be compared with it. Convert "
    "one of them, with int() or float()."
)
_LONG_QUOTIENT = (
    "this divides Python ints past 53 bits. Convert them with float(), or put jit around the whole "
    "computation."
)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_RELAYS = ("funcgrad.frontend.tracer.", "funcgrad.frontend.rewriter.")
DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)


def declare_range(operand: Operand, low: int, high: int) -> None:
    """Note what an integer stays within, which spares checks for overflow. Loops should."""
    if isinstance(operand, Var) and operand.trace is not None:
        operand.trace.ranges[operand] = low, high


def range_of(operand: Any) -> Range:
    while isinstance(operand, Var):
        if operand.trace is not None and operand in operand.trace.ranges:
            return operand.trace.ranges[operand]
        origin = operand.trace and operand.trace.origins.get(operand)
        if not isinstance(origin, Var | np.ndarray):
            return (0, 1) if operand.dtype.kind == "b" else (_LOWEST, _HIGHEST)
        operand = origin
    return int(operand), int(operand)


def _at_corners(function: Callable[..., int]) -> Callable[..., Range]:
    def extremes(*ranges: Range) -> Range:
        values = list(itertools.starmap(function, itertools.product(*ranges)))
        return min(values), max(values)

    return extremes


def _magnitude(x: Range) -> int:
    return max(map(abs, x))


def _within(size: int) -> Range:
    return -size, size


def _quotient(x: Range, y: Range) -> Range:
    return _at_corners(operator.floordiv)(x, y) if y[0] > 0 else _within(_magnitude(x))


def _power(x: Range, y: Range) -> Range:
    size = max(_magnitude(x), 1) ** min(max(y[1], 0), 64)
    return (min(x[0], 1), size) if x[0] >= 0 else _within(size)


# The range of the exact result. An exponent past 64 overflows just as 64 does.
RANGES: dict[np.ufunc, Callable[..., Range]] = {
    np.add: _at_corners(operator.add),
    np.subtract: _at_corners(operator.sub),
    np.multiply: _at_corners(operator.mul),
    np.negative: _at_corners(operator.neg),
    np.absolute: lambda x: (0, _magnitude(x)),
    np.floor_divide: _quotient,
    np.remainder: lambda x, y: (min(y[0] + 1, 0), max(y[1] - 1, 0)),
    np.power: _power,
    np.left_shift: lambda x, y: _within(_magnitude(x) << min(max(y[1], 0), 64)),
    np.right_shift: lambda x, y: (min(x[0], 0), max(x[1], 0)),
}


def _require(holds: Any, kind: type[Exception], message: str) -> None:
    if hasattr(holds, "operand") or not holds:
        p.check(getattr(holds, "operand", np.array(False)), kind, message)


def _require_exact(
    ufunc: np.ufunc, inputs: Sequence[Any], ranges: list[Range], result: Any
) -> None:
    """Raise if the result has wrapped, which moves it by a multiple of 2**64."""
    known = [k for k, (low, high) in enumerate(ranges) if low == high]
    if ufunc in (np.add, np.subtract) and known:  # as a counter does, so make it one comparison
        other = inputs[1 - known[-1]]
        if ufunc is np.add or known[-1]:
            step = ranges[known[-1]][0] * (1 if ufunc is np.add else -1)
            fits = other <= _HIGHEST - step if step > 0 else other >= _LOWEST - step
            _require(fits, IntegerOverflowError, _TOO_LARGE)
            return
    x, *others = (np.multiply(each, 1.0) for each in inputs)
    if ufunc is np.left_shift:
        estimate = x * np.exp2(np.minimum(others[0], 64))
    else:
        estimate = (np.divide if ufunc is np.floor_divide else ufunc)(x, *others)
    _require(np.absolute(estimate - result) < 2.0**62, IntegerOverflowError, _TOO_LARGE)


def _check_ints(ufunc: np.ufunc, inputs: Sequence[Any], result: Any) -> None:
    ranges = [range_of(getattr(x, "operand", x)) for x in inputs]
    if ufunc in DIVISIONS and ranges[1][0] <= 0 <= ranges[1][1]:
        _require(inputs[1] != 0, ZeroDivisionError, "integer division or modulo by zero")
    if ufunc in (np.left_shift, np.right_shift) and ranges[1][0] < 0:
        _require(inputs[1] >= 0, ValueError, "negative shift count")
    if ufunc is np.divmod:
        ufunc, result = np.floor_divide, result[0]
    if ufunc in RANGES:
        low, high = RANGES[ufunc](*ranges)
        if low < _LOWEST or high > _HIGHEST:
            _require_exact(ufunc, inputs, ranges, result)
        declare_range(result.operand, max(low, _LOWEST), min(high, _HIGHEST))


def is_users_operator() -> bool:
    """Our own formulas and solvers count on IEEE arithmetic, whatever numbers they are given."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if not module.startswith(_RELAYS):
            return not module.startswith("funcgrad.")
        frame = frame.f_back
    return True


def check_overflow(result: Any, inputs: Sequence[Any], message: str) -> None:
    """Raise as `**`, `math` and `cmath` do, where finite numbers give an infinite result."""
    fits = np.logical_not(np.isinf(result))
    for x in inputs:
        fits |= np.logical_not(np.isfinite(x))
    _require(fits, OverflowError, message)


def _check_power(base: Any, exponent: Any, result: Any) -> None:
    """An exponent that is a plain number, as most are, rules out some of the failures."""
    is_traced, is_real = hasattr(exponent, "operand"), result.dtype.kind == "f"
    is_pole = (exponent.real < 0) | (exponent.imag != 0) if not is_real else exponent < 0
    if is_traced or is_pole:
        is_fine = (base != 0) | np.logical_not(is_pole & np.isfinite(exponent))
        _require(is_fine, ZeroDivisionError, "zero cannot be raised to a negative or complex power")
    if is_real and _kind(exponent) == "f" and (is_traced or exponent % 1 > 0):
        is_complex = (base < 0) & np.isfinite(base) & (exponent % 1 > 0)
        _require(np.logical_not(is_complex), TracingError, _COMPLEX_POWER)
    if is_traced or not (is_real and -0.95 < exponent <= 1):
        check_overflow(result, (base, exponent), "the result of ** is out of range")


def _check_comparison(whole: Any, real: Any) -> None:
    """Python compares these exactly. Rounding the int matters only where that makes a tie."""
    is_small = _magnitude(range_of(getattr(whole, "operand", whole))) <= EXACT_INTS
    if is_small or not (hasattr(real, "operand") or abs(real) >= EXACT_INTS):
        return
    is_exact = np.logical_and(whole <= EXACT_INTS, whole >= -EXACT_INTS)
    _require(np.logical_or(is_exact, np.not_equal(whole, real)), IntegerOverflowError, _INEXACT_TIE)


def _kind(value: Any) -> str:
    return np.dtype(getattr(value, "dtype", type(value))).kind


def may_be_zero(value: Any) -> bool:
    low, high = range_of(getattr(value, "operand", value)) if _kind(value) == "i" else (0, 0)
    return low <= 0 <= high


def for_power(base: Any, exponent: Any) -> tuple[Any, Any]:
    """Operands that give Python's value, which for ints is a float if the exponent is negative."""
    if not {_kind(base), _kind(exponent)} <= {"i", "b"}:
        return base, exponent
    with contextlib.suppress(UnknownValueError):
        known = value_of(exponent.operand) if hasattr(exponent, "operand") else exponent
        return base * 1.0 if known < 0 else base, exponent
    low, high = range_of(exponent.operand)
    if low >= 0:
        return base, exponent
    bases = range_of(getattr(base, "operand", base))
    if high < 64 and _magnitude(bases) ** max(high, 0) <= EXACT_INTS:  # as for every result
        return base * 1.0, exponent
    if bases == (-1, -1):
        return base, exponent % 2
    _require(exponent >= 0, TracingError, _FRACTIONAL_POWER)
    return base, exponent


def exact_quotient(x: Any, y: Any, rounded: Any) -> Any:
    """Python's `x / y`, given NumPy's, which rounds ints to floats before it divides them."""
    if not {_kind(x), _kind(y)} <= {"i", "b"}:
        return rounded
    dividends, divisors = (range_of(getattr(each, "operand", each)) for each in (x, y))
    is_scaling = divisors[0] == divisors[1] and divisors[0].bit_count() == 1
    pairs = (x, dividends), (y, divisors)
    long = [each for each, bounds in pairs if _magnitude(bounds) > EXACT_INTS]
    if is_scaling or not long or not is_users_operator():
        return rounded
    if state.is_for_jit and all(hasattr(each, "operand") for each in long):
        sizes = (np.abs(np.multiply(each, 1.0)) for each in long)
        if assume(functools.reduce(np.maximum, sizes) < EXACT_INTS, _LONG_QUOTIENT):
            return rounded
    return divide_ints(x, y, rounded)


def check_operator(ufunc: np.ufunc, inputs: Sequence[Any], result: Any) -> None:
    """Raise where Python's operator would on these Python scalars, or where we cannot be right."""
    dtype = (result[0] if isinstance(result, tuple) else result).dtype
    if dtype.kind == "i" or (ufunc is np.divide and all(_kind(x) in "ib" for x in inputs)):
        _check_ints(ufunc, inputs, result)
    elif ufunc in DIVISIONS and may_be_zero(inputs[1]) and is_users_operator():
        _require(inputs[1] != 0, ZeroDivisionError, "division by zero")
    elif ufunc in _COMPARISONS and {*map(_kind, inputs)} == {"i", "f"} and is_users_operator():
        _check_comparison(*sorted(inputs, key=_kind, reverse=True))
    elif ufunc is np.power and is_users_operator():
        _check_power(inputs[0], inputs[1], result)
    elif ufunc is np.absolute and _kind(inputs[0]) == "c" and is_users_operator():
        check_overflow(result, inputs, "absolute value too large")


def check_whole(value: Any) -> None:
    """Raise unless a float can become a traced Python int."""
    _require(~np.isnan(value), ValueError, "cannot convert float NaN to integer")
    if state.handlers is not None and state.handlers.would_catch(OverflowError):
        _require(~np.isinf(value), OverflowError, "cannot convert float infinity to integer")
    fits = (value >= float(_LOWEST)) & (value < -float(_LOWEST))
    _require(fits, IntegerOverflowError, "this float is infinite or past 64 bits as an integer.")


def count_true(mask: Any, axis: Any, **options: Any) -> Any:
    """As `np.count_nonzero` counts."""
    count = np.sum(mask, axis, np.intp, **options)
    if axis is None and not count.ndim:  # older NumPy gives a Python int
        count.weak = not hasattr(np.count_nonzero(()), "dtype")
    return count
