"""The logarithm and the functions that are made of one.

Each writes its argument as `2**exponent * (1 + s) / (1 - s)`, and takes an odd polynomial of `s`.
"""

from __future__ import annotations

import math

from .coefficients import LN2, LOG, LOG10_E, LONG_LOG, TWO_THIRDS
from .exponential import decay, exp, long_exp
from .floats import exact_product, exact_sum, fma, frexp, limits, polynomial
from .lanes import Lanes, copysign, in_float64, kernel, where

_LN2 = math.log(2)


def _small_log1p(x: Lanes) -> Lanes:
    """For `x` in [-1/4, 1/2]. As `2 s = x - s x`, the rounding of `s` touches only a correction."""
    s = x / (2 + x)
    square = s * s
    return fma(s, fma(square, polynomial(square, LOG), -x), x)


@kernel
def log(x: Lanes) -> Lanes:
    mantissa, exponent = frexp(x)
    return fma(exponent, _LN2, _small_log1p(mantissa - 1))


@kernel
def log2(x: Lanes) -> Lanes:
    mantissa, exponent = frexp(x)
    return fma(_small_log1p(mantissa - 1), 1 / _LN2, exponent)


@kernel
def log1p(x: Lanes) -> Lanes:
    total = 1 + x
    mantissa, exponent = frexp(total)
    shrink = (mantissa.view("u") - total.view("u") + x.like(1).view("u")).view("f")  # 2**-exponent
    restored = fma(x - (total - 1), shrink, mantissa - 1)  # with what rounding took from the total
    reduced = where(total < 2.0 ** limits(x).nmant, restored, mantissa - 1)
    return copysign(fma(exponent, _LN2, _small_log1p(reduced)), x)


def _area(x: Lanes, excess: Lanes) -> Lanes:
    """`log1p(excess)`, or the `log(2 x)` that it tends to, where squares of `x` might overflow."""
    is_large = x > 2.0**60
    return log1p(where(is_large, x, excess)) + where(is_large, x.like(_LN2), 0)


@kernel
def arcsinh(x: Lanes) -> Lanes:
    size = abs(x)
    return copysign(_area(size, size + x * x / (1 + fma(x, x, 1).intrinsic("sqrt"))), x)


@kernel
def arccosh(x: Lanes) -> Lanes:
    above = where(x < 1, math.nan, x - 1)
    return _area(x, above + fma(above, above, 2 * above).intrinsic("sqrt"))


@kernel
def arctanh(x: Lanes) -> Lanes:
    size = abs(x)
    return copysign(0.5 * log1p(where(size > 1, math.nan, 2 * size / (1 - size))), x)


@kernel
def _log1p_of_fraction(x: Lanes) -> Lanes:
    """For `x` in [0, 1]."""
    halved = x > 0.5
    return _small_log1p(where(halved, fma(x, 0.5, -0.5), x)) + where(halved, x.like(_LN2), 0)


def logaddexp(x: Lanes, y: Lanes) -> Lanes:
    # Spelled as in the partial derivatives, so that all three share their exponential.
    gap = where((abs(y) == math.inf) & (y == x), 0, y - x)
    return where(x > y, x, y) + _log1p_of_fraction(decay(abs(gap)))


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a float64 to about 63 bits, as a sum. Ignore the second if not finite."""
    mantissa, exponent = frexp(x)
    above, (below, below_low) = mantissa - 1, exact_sum(x.like(1), mantissa)
    inverse = 1 / below
    s = above * inverse
    back, back_low = exact_product(s, below)
    s_low = fma(s, -below_low, above - back - back_low) * inverse

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    cube_low = fma(square_low, s, cube_low)
    cubic, cubic_low = exact_product(cube, TWO_THIRDS[64][0])
    cubic_low = fma(cube, TWO_THIRDS[64][1], fma(cube_low, TWO_THIRDS[64][0], cubic_low))
    slope = fma(fma(square, 2, 2), square, 2)

    series, series_low = exact_sum(2 * s, cubic)
    high, low = exact_sum(exponent * LN2[64][0], series)
    low = fma(exponent, LN2[64][1], low + series_low + fma(s_low, slope, cubic_low))
    high, low = exact_sum(high, fma(cube * square, polynomial(square, LONG_LOG), low))
    return where(abs(exponent) < math.inf, high, exponent), low


@kernel
def log10(x: Lanes) -> Lanes:
    """With enough extra bits that a power of ten gives a whole number."""
    if x.width == 32:
        return in_float64(lambda x: log(x) * LOG10_E[64][0], x)
    high, low = _long_log(x)
    product, lost = exact_product(high, LOG10_E[64][0])
    correction = fma(high, LOG10_E[64][1], fma(low, LOG10_E[64][0], lost))
    return where(abs(high) < math.inf, product + correction, high)


def _positive_power(x: Lanes, y: Lanes) -> Lanes:
    if x.width == 32:
        return in_float64(lambda x, y: exp(y * log(x)), x, y)
    high, low = _long_log(x)
    product, lost = exact_product(y, high)
    return long_exp(product, fma(y, low, lost))


@kernel
def power(x: Lanes, y: Lanes) -> Lanes:
    size = where((y == 0) | (abs(x) == 1), 1, _positive_power(abs(x), y))
    is_whole = y.intrinsic("trunc") == y
    is_odd = is_whole & ((0.5 * y).intrinsic("trunc") != 0.5 * y)
    is_complex = (x < 0) & (x > -math.inf) & ~is_whole
    return where(is_complex, math.nan, where(is_odd, copysign(size, x), size))
