"""The instructions for each elementwise primitive: one row each, with NumPy's meaning.

Unused lanes hold garbage, so no operand may make a row trap, hang or give poison.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import is_real_float
from ..target import Target, is_x86
from .builder import Function, Value
from .special import SPECIAL_FORMULAS
from .vector_math import exponential, logarithm, trigonometry
from .vector_math.lanes import Formula, Lanes, copysign, inlined, libm, where

_fmod = libm("fmod")


def _scale(x: Lanes, y: Lanes) -> Lanes:
    # Testing the operands, not the product, lets the tests run beside the multiplication.
    return where((x != 0) & (y != 0), x * y, 0)


def _sign(x: Lanes) -> Lanes:
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))


def _nextafter(x: Lanes, y: Lanes) -> Lanes:
    bits = x.view("i")
    neighbour = where((x < y) == (x > 0), bits + 1, bits - 1).view("f")
    step = where(x == 0, copysign(float(np.finfo(x.dtype).smallest_subnormal), y), neighbour)
    return where((x < y) | (x > y), step, where(x == y, y, x + y))


def _overshoots(rest: Lanes, y: Lanes) -> Lanes:
    """Whether a quotient that was rounded towards zero lies above the floor."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def _float_remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _fmod(x, y)
    return where(_overshoots(rest, y), rest + y, copysign(rest, y))


def _float_floor_divide(x: Lanes, y: Lanes) -> Lanes:
    rest, ratio = _fmod(x, y), x / y
    nearly_whole = (x - rest) / y
    nearly_whole = where(_overshoots(rest, y), nearly_whole - 1, nearly_whole)
    floor = nearly_whole.intrinsic("floor")
    whole = where(nearly_whole - floor > 0.5, floor + 1, floor)
    return where(y == 0, ratio, copysign(whole, ratio))


def _safe_divisor(y: Lanes) -> Lanes:
    """1 in place of the divisors that can trap: 0, and -1 under the least integer."""
    y = y.frozen()
    return where((y == 0) | (y == -1) if y.kind == "i" else y == 0, 1, y)


def _integer_fmod(x: Lanes, y: Lanes) -> Lanes:
    return x % _safe_divisor(y)


def _integer_remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _integer_fmod(x, y)
    return where(_overshoots(rest, y), rest + y, rest)


def _integer_floor_divide(x: Lanes, y: Lanes) -> Lanes:
    divisor = _safe_divisor(y)
    quotient = x / divisor
    floor = where(_overshoots(x - quotient * divisor, y), quotient - 1, quotient)
    return where(divisor == y, floor, x * y)  # x * 0 and x * -1 are the quotients wanted


@inlined
def _integer_power(x: Lanes, y: Lanes) -> Lanes:
    """Repeated squaring. A negative exponent, which NumPy refuses, counts as a huge one."""
    f = x.f
    product, square, bits = (f.variable(start.value) for start in (x.like(1), x, y.frozen()))
    with f.loop() as loop:
        so_far, factor = x.holding(product.get()), x.holding(square.get())
        left = x.holding(bits.get()).view("u")
        loop.leave_unless((left != 0).any())
        product.set(where((left & 1) == 1, so_far * factor, so_far).value)
        square.set((factor * factor).value)
        bits.set((left >> 1).value)
    return x.holding(product.get())


@inlined
def _gcd(x: Lanes, y: Lanes) -> Lanes:
    f = x.f
    larger, smaller = f.variable(abs(x.frozen()).value), f.variable(abs(y.frozen()).value)
    with f.loop() as loop:
        a, b = x.holding(larger.get()).view("u"), x.holding(smaller.get()).view("u")
        loop.leave_unless((b != 0).any())
        larger.set(where(b == 0, a, b).value)
        smaller.set(_integer_fmod(a, b).value)
    return x.holding(larger.get())


def _left_shift(x: Lanes, count: Lanes) -> Lanes:
    return where(count.view("u") < x.width, x << count, 0)


def _right_shift(x: Lanes, count: Lanes) -> Lanes:
    return where(count.view("u") < x.width, x >> count, x >> x.width - 1 if x.kind == "i" else 0)


_ANY_DTYPE: dict[str, Formula] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "square": lambda x: x * x,
    "sign": _sign,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "isnan": lambda x: x != x,
}

_FLOAT: dict[str, Formula] = _ANY_DTYPE | {
    "scale": _scale,
    "tied": operator.eq,
    "divide": operator.truediv,
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "fmod": _fmod,
    "maximum": lambda x, y: where(x != x, x, where(x > y, x, y)),
    "minimum": lambda x, y: where(x != x, x, where(x < y, x, y)),
    "copysign": copysign,
    "nextafter": _nextafter,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "rint": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": lambda x: x.view("i") < 0,
    "power": logarithm.power,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "logaddexp": logarithm.logaddexp,
    "logistic": exponential.logistic,
    "sech_squared": exponential.sech_squared,
    "cbrt": libm("cbrt"),
    "hypot": trigonometry.hypot,
    "tan": trigonometry.tan,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "arcsinh": logarithm.arcsinh,
    "arccosh": logarithm.arccosh,
    "arctanh": logarithm.arctanh,
    **SPECIAL_FORMULAS,
}

_INTEGER_OR_BOOL: dict[str, Formula] = _ANY_DTYPE | {
    "scale": operator.mul,
    "floor_divide": _integer_floor_divide,
    "remainder": _integer_remainder,
    "fmod": _integer_fmod,
    "maximum": lambda x, y: where(x > y, x, y),
    "minimum": lambda x, y: where(x < y, x, y),
    "power": _integer_power,
    "gcd": _gcd,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "floor": lambda x: x,
    "ceil": lambda x: x,
    "trunc": lambda x: x,
    "isinf": lambda x: x != x,
    "isfinite": lambda x: x == x,
}


def emit_elementwise(
    f: Function, name: str, operands: Sequence[Value], dtype: np.dtype[Any], target: Target
) -> Value:
    """Apply the primitive `name` to operands that all have this dtype and as many lanes."""
    formula = (_FLOAT if is_real_float(dtype) else _INTEGER_OR_BOOL)[name]
    return formula(*(Lanes(f, operand, dtype, target) for operand in operands)).value


def _truncate(x: Lanes, dtype: str) -> Lanes:
    """A float as a signed integer; as on x86, the least one where it does not fit."""
    least = np.iinfo(dtype).min
    return where(abs(x) < -least, x.cast("fptosi", dtype), least)


def _saturate(x: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """A float as an integer; as on ARM, the nearest one where it does not fit, and 0 for NaN."""
    limits = np.iinfo(dtype)
    whole = x.cast("fptosi" if limits.min else "fptoui", dtype)
    clamped = where(x >= limits.max + 1.0, limits.max, where(x < limits.min, limits.min, whole))
    return where(x != x, 0, clamped)


def _float_to_integer(x: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """NumPy leaves a float that does not fit to the processor, so we follow that."""
    if not is_x86():
        return _saturate(x, np.dtype(f"{dtype.kind}{max(4, dtype.itemsize)}")).cast("trunc", dtype)
    if dtype == np.uint64:
        upper_half = x >= 2.0**63
        low_bits = _truncate(where(upper_half, x - 2.0**63, x), "int64")
        return where(upper_half, low_bits ^ -(2**63), low_bits)
    return _truncate(x, "int32" if np.can_cast(dtype, np.int32) else "int64").cast("trunc", dtype)


def emit_convert(f: Function, x: Value, source: np.dtype[Any], destination: np.dtype[Any]) -> Value:
    """`astype`."""
    lanes = Lanes(f, x, source, Target(16, has_fma=False, has_avx512=False))  # any target will do
    widens = source.kind == "b" or destination.itemsize > source.itemsize
    if destination.kind == "b":
        return (lanes != 0).value
    if is_real_float(source) and not is_real_float(destination):
        return _float_to_integer(lanes, destination).value
    if is_real_float(source):
        opcode = "fpext" if widens else "fptrunc"
    elif is_real_float(destination):
        opcode = "sitofp" if source.kind == "i" else "uitofp"
    else:
        opcode = "trunc" if not widens else "sext" if source.kind == "i" else "zext"
    return lanes.cast(opcode, destination).value
