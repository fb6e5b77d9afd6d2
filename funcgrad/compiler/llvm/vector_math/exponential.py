"""The exponential and the functions that are made of one.

Each writes its argument as `n log(2) + r` and takes `expm1(r)` from one polynomial.
"""

from __future__ import annotations

import math

from .coefficients import EXP, LN2
from .floats import (
    at_least,
    at_most,
    exact_sum,
    fma,
    ldexp,
    limits,
    nearest_integer,
    polynomial,
    power_of_two,
)
from .lanes import Lanes, copysign, kernel, where

_LN2 = math.log(2)


def _reach(x: Lanes) -> float:
    """Two to this power overflows, and to its negative rounds to zero."""
    return limits(x).maxexp + limits(x).nmant + 2


def _clamp(x: Lanes, bound: float) -> Lanes:
    return at_most(at_least(x, -bound), bound)


def _small_expm1(r: Lanes) -> Lanes:
    return fma(r * r, polynomial(r, EXP), r)


def _split(x: Lanes) -> tuple[Lanes, Lanes]:
    """`n` and `excess` such that `exp(x) = 2**n * (1 + excess)`."""
    n, _ = nearest_integer(x, 1 / _LN2)
    high, low = LN2[x.width]
    return n, _small_expm1(fma(n, -low, fma(n, -high, x)))


def _split_decay(size: Lanes, rate: float) -> tuple[Lanes, Lanes]:
    return _split(at_least(size * -rate, -_reach(size) * _LN2))


@kernel
def exp(x: Lanes) -> Lanes:
    n, excess = _split(_clamp(x, _reach(x) * _LN2))
    return ldexp(1 + excess, n)


@kernel
def exp2(x: Lanes) -> Lanes:
    x = _clamp(x, _reach(x))
    n, _ = nearest_integer(x, 1)
    return ldexp(1 + _small_expm1((x - n) * _LN2), n)


def long_exp(x: Lanes, correction: Lanes) -> Lanes:
    """`exp(x + correction)`, close enough that a result which is a float comes out exactly."""
    bound = _reach(x) * _LN2
    x, correction = _clamp(x, bound), where(abs(x) < bound, correction, 0)
    n, _ = nearest_integer(x, 1 / _LN2)
    high, low = LN2[x.width]
    r_high, r_low = fma(n, -high, x), fma(n, -low, correction)
    r = r_high + r_low
    head, lost = exact_sum(x.like(1), r_high)
    return ldexp(head + fma(r * r, polynomial(r, EXP), lost + r_low), n)


@kernel
def decay(size: Lanes) -> Lanes:
    """`exp(-size)`, for a size that is not negative."""
    n, excess = _split_decay(size, 1)
    return ldexp(1 + excess, n)


def logistic(x: Lanes) -> Lanes:
    small = decay(abs(x))
    return where(x > 0, 1, small) / (1 + small)


def _split_growth(x: Lanes) -> tuple[Lanes, Lanes]:
    """`_split`, held where `exp(x) / 2` has just overflowed and `exp(x) / 4` has not."""
    return _split(at_most(x, (limits(x).maxexp + 1.2) * _LN2))


def _quarter_expm1(x: Lanes) -> Lanes:
    n, excess = _split_growth(x)
    scale = power_of_two(n - 2)
    return fma(scale, excess, scale - 0.25)


def _itself_if_tiny(x: Lanes, otherwise: Lanes) -> Lanes:
    """Keeps the sign of zero, and the bits that a quarter of a subnormal loses."""
    return where(abs(x) < float(limits(x).eps) / 4, x, otherwise)


@kernel
def expm1(x: Lanes) -> Lanes:
    return _itself_if_tiny(x, 4 * _quarter_expm1(at_least(x, -64)))


@kernel
def sinh(x: Lanes) -> Lanes:
    quarter = _quarter_expm1(abs(x))
    return _itself_if_tiny(x, copysign(fma(quarter / (quarter + 0.25), 0.5, 2 * quarter), x))


@kernel
def cosh(x: Lanes) -> Lanes:
    n, excess = _split_growth(abs(x))
    half = ldexp(1 + excess, n - 1)
    return half + 0.25 / half


@kernel
def tanh(x: Lanes) -> Lanes:
    n, excess = _split_decay(abs(x), 2)
    scale = power_of_two(at_least(n, -100))
    return copysign(fma(scale, excess, scale - 1) / fma(scale, excess, scale + 1), x)


@kernel
def sech_squared(x: Lanes) -> Lanes:
    n, excess = _split_decay(abs(x), 2)
    small = ldexp(1 + excess, n)
    return 4 * small / fma(small, small + 2, 1)
