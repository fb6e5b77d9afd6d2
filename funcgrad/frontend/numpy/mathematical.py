"""The elementwise functions: those that are primitives, and those composed from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, Var, is_real_float
from ...ir.dtypes import is_complex
from ...ir.hashing import compact
from ..tracer.array import TracedArray
from ..tracer.conversion import (
    deliver,
    new_array,
    operand_as,
    promotable,
    result_dtype,
    to_operand,
)
from ..tracer.operands import convert, elementwise, select
from ..tracer.overrides import Function, dispatch, overrides
from .ufuncs import COMPARISONS, Loop, define_ufunc

_BOOL = np.dtype(bool)


def _primitive(ufunc: np.ufunc) -> Loop:
    return functools.partial(elementwise, ufunc)


def _unchanged(x: Operand) -> Operand:
    return x


def _constant(value: bool) -> Loop:
    return lambda x: np.broadcast_to(np.array(value), x.shape)


def _by_kind(general: Loop, kinds: str, special: Loop) -> Loop:
    return lambda *operands: (special if operands[0].dtype.kind in kinds else general)(*operands)


def _logical(ufunc: np.ufunc) -> Loop:
    return lambda *operands: elementwise(ufunc, *[convert(x, _BOOL) for x in operands])


def _comparison(ufunc: np.ufunc) -> Loop:
    def compare(x: Operand, y: Operand) -> Operand:
        if x.dtype == y.dtype:
            return elementwise(ufunc, x, y)
        # No dtype holds both int64 and uint64, but a negative number is below any unsigned one.
        signed, answer = (x, ufunc(-1, 0)) if x.dtype.kind == "i" else (y, ufunc(0, -1))
        unsigned = elementwise(ufunc, *[convert(each, np.dtype(np.uint64)) for each in (x, y)])
        is_negative = elementwise(np.less, signed, np.zeros((), signed.dtype))
        return select(is_negative, np.array(answer), unsigned)

    return compare


def _integer_power(x: Operand, y: Operand) -> Operand:
    message = "Integers to negative integer powers are not allowed."
    if isinstance(y, Var):
        p.check(elementwise(np.greater_equal, y, np.zeros((), y.dtype)), ValueError, message)
    elif np.any(compact(y) < 0):
        raise ValueError(message)
    return elementwise(np.power, x, y)


def _complex_power(z: Operand, w: Operand) -> Operand:
    if isinstance(w, Var) or w.shape or w != 0.5:
        return elementwise(np.power, z, w)
    return elementwise(np.sqrt, z)  # as NumPy's `**` takes it


_TABLE: dict[Any, Loop] = {f: _primitive(f) for f in p.ELEMENTWISE if isinstance(f, np.ufunc)}
_TABLE |= {ufunc: _comparison(ufunc) for ufunc in COMPARISONS}
_EXCEPTIONS: list[tuple[np.ufunc, str, Loop]] = [
    (np.add, "b", _primitive(np.bitwise_or)),
    (np.maximum, "b", _primitive(np.bitwise_or)),
    (np.multiply, "b", _primitive(np.bitwise_and)),
    (np.minimum, "b", _primitive(np.bitwise_and)),
    (np.power, "i", _integer_power),
    (np.power, "c", _complex_power),
    (np.absolute, "bu", _unchanged),
    *[(rounding, "biu", _unchanged) for rounding in (np.floor, np.ceil, np.trunc)],
    *[(test, "biu", _constant(test is np.isfinite)) for test in (np.isnan, np.isinf, np.isfinite)],
]
for _ufunc, _kinds, _special in _EXCEPTIONS:
    _TABLE[_ufunc] = _by_kind(_TABLE[_ufunc], _kinds, _special)
_TABLE |= {
    np.positive: _unchanged,
    np.conjugate: p.conjugate,
    np.fabs: _primitive(np.absolute),
    np.float_power: _TABLE[np.power],
    np.logical_and: _logical(np.bitwise_and),
    np.logical_or: _logical(np.bitwise_or),
    np.logical_xor: _logical(np.bitwise_xor),
    np.logical_not: _logical(np.invert),
}
for _ufunc, _loop in _TABLE.items():
    define_ufunc(_ufunc, _loop)


@overrides(np.where)
def where(condition: Any, /, *branches: Any) -> Any:
    if not branches:
        return dispatch(np.nonzero, condition)
    if len(branches) != 2:
        raise ValueError("either both or neither of x and y should be given")
    x, y = map(promotable, branches)
    dtype = result_dtype(x, y)
    mask = convert(to_operand(condition), _BOOL)
    return new_array(select(mask, operand_as(x, dtype), operand_as(y, dtype)))


def composes(*ufuncs: np.ufunc) -> Callable[[Function], Function]:
    """Define ufuncs by a formula, whose arguments arrive in the dtypes that NumPy computes in."""

    def define(formula: Function) -> Function:
        def loop(*operands: Operand) -> Any:
            result = formula(*map(TracedArray.holding, operands))
            return [x.operand for x in result] if isinstance(result, tuple) else result.operand

        for ufunc in ufuncs:
            define_ufunc(ufunc, loop)
        return formula

    return define


composes(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
composes(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
composes(np.divmod)(lambda x, y: (x // y, x % y))
composes(np.fmax)(lambda x, y: np.maximum(where(np.isnan(x), y, x), where(np.isnan(y), x, y)))
composes(np.fmin)(lambda x, y: np.minimum(where(np.isnan(x), y, x), where(np.isnan(y), x, y)))
composes(np.heaviside)(lambda x, at_zero: where(x == 0, at_zero, np.maximum(np.sign(x), 0)))
composes(np.lcm)(lambda x, y: abs(x) // np.maximum(np.gcd(x, y), 1) * abs(y))


@composes(np.reciprocal)
def _reciprocal(x: Any) -> Any:
    if is_complex(x.dtype):
        return TracedArray.holding(elementwise(np.reciprocal, x.operand))
    return (1 / x).astype(x.dtype)


@composes(np.logaddexp2)
def _logaddexp2(x: Any, y: Any) -> Any:
    larger = np.maximum(x, y)
    shift = where(np.isfinite(larger), larger, 0)
    shift = TracedArray.holding(p.stop_gradient(shift.operand))
    return shift + np.logaddexp((x - shift) * math.log(2), (y - shift) * math.log(2)) / math.log(2)


@composes(np.modf)
def _modf(x: Any) -> Any:
    whole = np.trunc(x)
    # A zero fraction keeps the sign of x, but `copysign` would lose the slope there.
    sign = np.copysign(1, x)
    return sign * where(np.isinf(x), 0, sign * x - sign * whole), whole


@composes(np.spacing)
def _spacing(x: Any) -> Any:
    x = TracedArray.holding(p.stop_gradient(x.operand))
    away = where(x < 0, -np.inf, np.inf).astype(x.dtype)
    return np.nextafter(x, away) - x


@composes(np.ldexp)
def _ldexp(x: Any, exponent: Any) -> Any:
    # Three factors reach from the least subnormal to overflow, and each of them is finite.
    reach = 3 * (np.finfo(x.dtype).maxexp - 3)
    exponent = np.clip(exponent, -reach, reach).astype(x.dtype)
    third = np.trunc(exponent / 3)
    return x * np.exp2(third) * np.exp2(third) * np.exp2(exponent - 2 * third)


@composes(np.frexp)
def _frexp(x: Any) -> Any:
    regular = np.isfinite(x) & (x != 0)
    guess = where(regular, np.floor(np.log2(abs(x))) + 1, 0).astype(np.intc)
    size = abs(np.ldexp(x, -guess))  # the logarithm may have rounded across a power of two
    exponent = guess + (regular & (size >= 1)) - (regular & (size < 0.5))
    return np.ldexp(x, -exponent), exponent


@composes(np.bitwise_count)
def _bitwise_count(x: Any) -> Any:
    bits = abs(x)
    return sum(((bits >> k) & 1).astype(np.uint8) for k in range(8 * x.itemsize))


@overrides(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("Passing `min` or `max` together with `a_min` or `a_max` is forbidden.")
    x = TracedArray.holding(to_operand(a))
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound, and no error
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    x = x.astype(result_dtype(x, *[promotable(b) for b in (low, high) if b is not None]))
    x = x if low is None else np.maximum(x, low)
    return np.positive(x, out=out) if high is None else np.minimum(x, high, out=out)


@overrides(np.round, np.around)
def round_(a: Any, decimals: int = 0, out: Any = None) -> TracedArray:
    x: Any = TracedArray.holding(to_operand(a))
    scale = 10.0 ** abs(int(decimals))
    if is_complex(x.dtype):
        parts = (round_(part, decimals).operand for part in (x.real, x.imag))
        x = TracedArray.holding(p.from_parts(*parts))
    elif decimals < 0:
        x = (np.rint(x / scale) * scale).astype(x.dtype)
    elif is_real_float(x.dtype):
        x = np.rint(x * scale) / scale if decimals else np.rint(x)
    return deliver(x, out)
