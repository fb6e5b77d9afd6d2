"""The holomorphic functions in real arithmetic, with NumPy's branch cuts and special values.

A formula takes the parts x and y of each operand, as terms, and gives those of the result. The
inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import Var
from ...ir.hashing import compact
from ...primitives.elementwise import where

Pair = tuple[Any, Any]
Formula = Callable[..., Pair]

_LARGEST_WHOLE_POWER = 99  # up to here NumPy multiplies
_LN2 = math.log(2)


def _limits(x: Any) -> Any:
    return np.finfo(x.operand.dtype)


def _choose(condition: Any, if_true: Pair, if_false: Pair) -> Pair:
    x, y = (where(condition, *both) for both in zip(if_true, if_false, strict=True))
    return x, y


def _constant(x: Any, value: complex) -> Pair:
    return type(x)(x.operand_for(value.real)), type(x)(x.operand_for(value.imag))


def multiply(a: Any, b: Any, c: Any, d: Any) -> Pair:
    return a * c - b * d, a * d + b * c


def square(x: Any, y: Any) -> Pair:
    return multiply(x, y, x, y)


def divide(a: Any, b: Any, c: Any, d: Any) -> Pair:
    """Smith's method, which squares nothing."""
    is_flat = abs(c) >= abs(d)
    large, small = _choose(is_flat, (c, d), (d, c))
    ratio = small / large
    weight = 1 / (large + small * ratio)
    x, y = _choose(is_flat, (a + b * ratio, b - a * ratio), (a * ratio + b, b * ratio - a))
    return _choose((c == 0) & (d == 0), (a * math.inf, b * math.inf), (x * weight, y * weight))


def reciprocal(x: Any, y: Any) -> Pair:
    is_flat = abs(x) >= abs(y)
    large, small = _choose(is_flat, (x, y), (y, x))
    ratio = small / large
    size = large + small * ratio
    return where(is_flat, 1, ratio) / size, -where(is_flat, ratio, 1) / size


def _whole_power(z: Pair, has_bit: Callable[[int], Any], bits: int) -> Pair:
    """Repeated squaring. `has_bit` gives a bool, or a term where the exponent is not known."""
    product, is_started = _constant(z[0], 1), False
    for bit in range(bits):
        taken = has_bit(bit)
        if taken is True:
            product, is_started = multiply(*product, *z) if is_started else z, True
        elif taken is not False:
            product = _choose(taken, multiply(*product, *z), product)
        z = square(*z)
    return product


def _known_number(x: Any) -> float | None:
    is_one_number = not isinstance(x.operand, Var) and compact(x.operand).size == 1
    return x.operand.flat[0].item() if is_one_number else None


def power(x: Any, y: Any, c: Any, d: Any) -> Pair:
    known, one = _known_number(c) if _known_number(d) == 0 else None, _constant(x, 1)
    if known is not None and abs(known) <= _LARGEST_WHOLE_POWER and known % 1 == 0:
        count = int(abs(known))
        result = _whole_power((x, y), lambda bit: bool(count >> bit & 1), count.bit_length())
        result = divide(*one, *result) if known < 0 else result
    else:
        result = exp(*multiply(c, d, *log(x, y)))
        if known is None:
            is_whole = (d == 0) & (abs(c) <= _LARGEST_WHOLE_POWER) & (c == np.floor(c))

            def has_bit(bit: int) -> Any:
                halved = np.floor(abs(c) * 0.5**bit) * 0.5
                return halved != np.floor(halved)

            whole = _whole_power((x, y), has_bit, _LARGEST_WHOLE_POWER.bit_length())
            result = _choose(is_whole, _choose(c < 0, divide(*one, *whole), whole), result)
    at_zero = where(c > 0, 0, math.nan, like=x)
    result = _choose((x == 0) & (y == 0), (at_zero, at_zero), result)
    return _choose((c == 0) & (d == 0), one, result)


def _rescaling(x: Any, y: Any) -> Callable[[Callable[[float], float]], Any]:
    """A function of the power of 4 by which |x + iy| neither overflows nor loses digits."""
    limits, size = _limits(x), np.maximum(abs(x), abs(y))
    is_huge, is_tiny = size > float(limits.max) / 4, size < 4 * float(limits.tiny)
    lift = 4.0 ** (limits.nmant + 2)
    return lambda of: where(is_huge, of(0.25), where(is_tiny, of(lift), of(1), like=x))


def sqrt(x: Any, y: Any) -> Pair:
    scaling = _rescaling(x, y)
    a, b = abs(x) * scaling(float), y * scaling(float)
    large = np.sqrt((a + np.hypot(a, b)) * 0.5) * scaling(lambda factor: factor**-0.5)
    small = where(large == 0, 0, abs(y) / (2 * large))
    u, v = _choose(x >= 0, (large, small), (small, large))
    return _choose(np.isinf(y), (math.inf, y), (u, np.copysign(v, y)))


def _log_magnitude(x: Any, y: Any) -> Any:
    scaling = _rescaling(x, y)
    return np.log(np.hypot(x * scaling(float), y * scaling(float))) - scaling(math.log)


def log(x: Any, y: Any) -> Pair:
    large, small = np.maximum(abs(x), abs(y)), np.minimum(abs(x), abs(y))
    near_circle = np.log1p((large - 1) * (large + 1) + small * small) * 0.5
    return where((large > 0.5) & (large < 2), near_circle, _log_magnitude(x, y)), np.arctan2(y, x)


def _log_over(base: float) -> Formula:
    def scaled(x: Any, y: Any) -> Pair:
        u, v = log(x, y)
        return u * (1 / math.log(base)), v * (1 / math.log(base))

    return scaled


def _short_of_overflow(x: Any) -> Pair:
    """An exponent and a factor that give eˣ, which may overflow where eˣ cos y does not."""
    limit = math.floor(math.log(_limits(x).max))
    return where(x > limit, x - limit, x), where(x > limit, math.exp(limit), 1, like=x)


def exp(x: Any, y: Any) -> Pair:
    exponent, factor = _short_of_overflow(x)
    size = np.exp(exponent)
    result = np.cos(y) * factor * size, where(y == 0, y, np.sin(y) * factor * size)
    lost = size, where(x < 0, np.copysign(0, y), math.nan)
    return _choose(np.isinf(x) & ~np.isfinite(y), lost, result)


def expm1(x: Any, y: Any) -> Pair:
    half = np.sin(y * 0.5)
    return np.expm1(x) * np.cos(y) - 2 * half * half, np.exp(x) * np.sin(y)


def _hyperbolic(x: Any) -> tuple[Any, Any, Any]:
    """sinh x and cosh x from one exponential, both over the factor that comes third."""
    exponent, factor = _short_of_overflow(abs(x))
    excess = np.expm1(exponent)
    inverse = where(factor == 1, 1 / (excess + 1), 0)
    sinh = where(factor == 1, excess + excess * inverse, excess + 1)
    return np.copysign(sinh * 0.5, x), (excess + 1 + inverse) * 0.5, factor


def sinh(x: Any, y: Any) -> Pair:
    odd, even, factor = _hyperbolic(x)
    is_lost = ~np.isfinite(y) & ((x == 0) | np.isinf(x))
    u = where(is_lost, where(x == 0, x, math.inf), np.cos(y) * factor * odd)
    return u, where(y == 0, y, np.sin(y) * factor * even)


def cosh(x: Any, y: Any) -> Pair:
    odd, even, factor = _hyperbolic(x)
    u = where(~np.isfinite(y) & np.isinf(x), math.inf, np.cos(y) * factor * even)
    v = where(~np.isfinite(y) & (x == 0), 0, np.sin(y) * factor * odd)
    return u, where(y == 0, np.copysign(1, x) * y, v)


def cos(x: Any, y: Any) -> Pair:
    u, v = cosh(y, x)
    return u, -v


def tanh(x: Any, y: Any) -> Pair:
    (odd, even, _), sine, cosine = _hyperbolic(x), np.sin(y), np.cos(y)
    weight, tail = 1 / (odd * odd + cosine * cosine), np.exp(-abs(x))
    far = np.copysign(1, x) + 0 * y, 4 * sine * cosine * tail * tail
    u, v = _choose(abs(x) > 40, far, (odd * even * weight, sine * cosine * weight))
    u, v = _choose(np.isinf(x) & ~np.isfinite(y), (np.sign(x), np.copysign(0, y)), (u, v))
    return where(x == 0, x, u), where(y == 0, y, v)


def _is_far(x: Any, y: Any) -> Any:
    """Whether 1 is negligible beside z²."""
    limit = 1 / float(_limits(x).eps)
    return (abs(x) > limit) | (abs(y) > limit)


def arcsin(x: Any, y: Any) -> Pair:
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    near = np.arctan2(x, a * c - b * d), np.arcsinh(a * d - b * c)
    far = np.arctan2(x, abs(y)), np.copysign(_log_magnitude(x, y) + _LN2, y)
    u, v = _choose(_is_far(x, y), far, near)
    return where(x == 0, x, u), v


def arccos(x: Any, y: Any) -> Pair:
    near = 2 * np.arctan2(sqrt(1 - x, -y)[0], sqrt(1 + x, y)[0])
    u = where(_is_far(x, y), np.arctan2(abs(y), x), near)
    return where(x == 0, math.pi / 2, u), -arcsin(x, y)[1]


def arccosh(x: Any, y: Any) -> Pair:
    u, v = arccos(x, y)
    return abs(v), np.copysign(u, y)


def arctanh(x: Any, y: Any) -> Pair:
    a, length = abs(x), np.hypot(x * 0.5, y * 0.5)
    u = np.log1p(4 * a / ((1 - a) * (1 - a) + y * y)) * 0.25
    u = where((a == 1) & (abs(y) < float(_limits(x).eps)), (_LN2 - np.log(abs(y))) * 0.5, u)
    v = np.arctan2(2 * y, (1 - a) * (1 + a) - y * y) * 0.5
    far_u = where(np.isinf(length), 0, a * 0.25 / length / length)
    far_v = where(np.isnan(y) | (np.isnan(x) & ~np.isinf(y)), math.nan, np.copysign(math.pi / 2, y))
    u, v = _choose(_is_far(x, y), (far_u, far_v), (u, v))
    return where(x == 0, x, np.copysign(u, x)), v


def _mirrored(formula: Formula) -> Formula:
    """A circular function from its hyperbolic one, or the reverse: both are odd."""
    return lambda x, y: formula(y, x)[::-1]


FORMULAS: dict[np.ufunc, Formula] = {
    np.multiply: multiply,
    np.divide: divide,
    np.reciprocal: reciprocal,
    np.power: power,
    np.square: square,
    np.sqrt: sqrt,
    np.exp: exp,
    np.exp2: lambda x, y: exp(x * _LN2, y * _LN2),
    np.expm1: expm1,
    np.log: log,
    np.log2: _log_over(2),
    np.log10: _log_over(10),
    np.log1p: lambda x, y: (np.log(np.hypot(x + 1, y)), np.arctan2(y, x + 1)),
    np.sin: _mirrored(sinh),
    np.cos: cos,
    np.tan: _mirrored(tanh),
    np.sinh: sinh,
    np.cosh: cosh,
    np.tanh: tanh,
    np.arcsin: arcsin,
    np.arccos: arccos,
    np.arctan: _mirrored(arctanh),
    np.arcsinh: _mirrored(arcsin),
    np.arccosh: arccosh,
    np.arctanh: arctanh,
}
