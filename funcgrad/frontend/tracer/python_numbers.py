"""Where arithmetic on Python's ints and floats differs from NumPy's on int64 and float64."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, Var
from .errors import IntegerOverflowError
from .state import state

Range = tuple[int, int]  # the least and the greatest value

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_TOO_LARGE = (
    "a traced Python int has passed 64 bits. Compute with floats (float(n) ** 3), or pass the "
    "int as a static argument."
)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.divmod)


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
_RANGES: dict[np.ufunc, Callable[..., Range]] = {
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
    p.check(holds.operand if hasattr(holds, "operand") else np.asarray(holds), kind, message)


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
    if ufunc in _DIVISIONS and ranges[1][0] <= 0 <= ranges[1][1]:
        _require(inputs[1] != 0, ZeroDivisionError, "integer division or modulo by zero")
    if ufunc in (np.left_shift, np.right_shift) and ranges[1][0] < 0:
        _require(inputs[1] >= 0, ValueError, "negative shift count")
    if ufunc is np.divmod:
        ufunc, result = np.floor_divide, result[0]
    if ufunc in _RANGES:
        low, high = _RANGES[ufunc](*ranges)
        if low < _LOWEST or high > _HIGHEST:
            _require_exact(ufunc, inputs, ranges, result)
        declare_range(result.operand, max(low, _LOWEST), min(high, _HIGHEST))


def is_awaited(kind: type[Exception]) -> bool:
    """Whether a handler would catch it. With none, a float's overflow or pole gives infinity."""
    return state.handlers is not None and state.handlers.would_catch(kind)


def check_overflow(result: Any, inputs: Sequence[Any]) -> None:
    """Raise as `**` and `math` do, if a handler waits for that."""
    if is_awaited(OverflowError):
        overflows = np.isinf(result)
        for x in inputs:
            overflows &= np.isfinite(x)
        _require(~overflows, OverflowError, "math range error")


def _may_be_zero_int(value: Any) -> bool:
    """Such as a loop's counter, by which the plain call would refuse to divide."""
    if np.dtype(getattr(value, "dtype", type(value))).kind != "i":
        return False
    low, high = range_of(getattr(value, "operand", value))
    return low <= 0 <= high


def check_operator(ufunc: np.ufunc, inputs: Sequence[Any], result: Any) -> None:
    """Raise where Python's operator would on these Python scalars, or where we cannot be right."""
    dtype = (result[0] if isinstance(result, tuple) else result).dtype
    if dtype.kind == "i" or (
        ufunc is np.divide
        and all(np.dtype(getattr(x, "dtype", type(x))).kind in "ib" for x in inputs)
    ):
        _check_ints(ufunc, inputs, result)
    elif ufunc in _DIVISIONS and (_may_be_zero_int(inputs[1]) or is_awaited(ZeroDivisionError)):
        _require(inputs[1] != 0, ZeroDivisionError, "division by zero")
    elif ufunc is np.power and dtype.kind == "f":
        if is_awaited(ZeroDivisionError):
            is_fine = (inputs[0] != 0) | np.logical_not(inputs[1] < 0)
            _require(is_fine, ZeroDivisionError, "zero cannot be raised to a negative power")
        check_overflow(result, inputs)


def check_whole(value: Any) -> None:
    """Raise unless a float can become a traced Python int."""
    _require(~np.isnan(value), ValueError, "cannot convert float NaN to integer")
    if is_awaited(OverflowError):
        _require(~np.isinf(value), OverflowError, "cannot convert float infinity to integer")
    fits = (value >= float(_LOWEST)) & (value < -float(_LOWEST))
    _require(fits, IntegerOverflowError, "this float is infinite or past 64 bits as an integer.")
