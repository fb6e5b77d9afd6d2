"""Sines, cosines and tangents, and the way back from a point to its angle and distance."""

from __future__ import annotations

import functools
import math

from .coefficients import ARCTAN, COS, HALF_PI, SHORT_HALF_PI, SIN
from .floats import fma, limits, nearest_integer, polynomial
from .lanes import Formula, Lanes, copysign, in_float64, kernel, libm, where


def _quadrant(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The nearest number of quarter turns to `|x|`, and the sine and cosine of what is left."""
    r = abs(x)
    n, turns = nearest_integer(r, 2 / math.pi)
    for piece in (HALF_PI if x.target.has_fma else SHORT_HALF_PI)[x.width]:
        r = fma(n, -piece, r)
    square = r * r
    sine = fma(r * square, polynomial(square, SIN), r)
    return turns, sine, fma(square, polynomial(square, COS), 1)


def _flip(x: Lanes, signs: Lanes) -> Lanes:
    """Negate the lanes in which the top bit of `signs` is set."""
    return (x.view("u") ^ (signs & 1 << x.width - 1)).view("f")


def _periodic(formula: Formula) -> Formula:
    """A kernel that leaves to the C library the lanes that are too large for `_quadrant`."""

    @functools.wraps(formula)
    def with_fallback(x: Lanes) -> Lanes:
        if x.width == 32 and not x.target.has_fma:
            return in_float64(whole_range, x)
        is_huge = abs(x) > 2.0 ** (17 if x.width == 32 else 30 if x.target.has_fma else 20)
        result = x.f.variable(formula(x).value)
        with x.f.when(x.f.intrinsic("expect", is_huge.any(), 0)):
            result.set(where(is_huge, libm(formula.__name__)(x), x.holding(result.get())).value)
        return x.holding(result.get())

    whole_range = kernel(with_fallback)
    return whole_range


@_periodic
def sin(x: Lanes) -> Lanes:
    turns, sine, cosine = _quadrant(x)
    return _flip(where((turns & 1) == 0, sine, cosine), turns << x.width - 2 ^ x.view("u"))


@_periodic
def cos(x: Lanes) -> Lanes:
    turns, sine, cosine = _quadrant(x)
    return _flip(where((turns & 1) == 0, cosine, sine), turns + 1 << x.width - 2)


@_periodic
def tan(x: Lanes) -> Lanes:
    turns, sine, cosine = _quadrant(x)
    is_even = (turns & 1) == 0
    return _flip(where(is_even, sine, -cosine) / where(is_even, cosine, sine), x.view("u"))


def _first_quadrant_angle(y: Lanes, x: Lanes) -> Lanes:
    """The nearest multiple of π / 4, plus the arctangent of the slope that is left."""
    steep = math.tan(3 * math.pi / 8)
    is_low, is_high = steep * y < x, steep * x < y
    rise = where(is_low, y, where(is_high, -x, y - x))
    run = where(is_low, x, where(is_high, y, y + x))
    start = where(is_low, 0, where(is_high, x.like(math.pi / 2), math.pi / 4))
    slope = rise / run
    square = slope * slope
    return start + fma(slope * square, polynomial(square, ARCTAN), slope)


@kernel
def arctan(x: Lanes) -> Lanes:
    return copysign(_first_quadrant_angle(abs(x), x.like(1)), x)


def _other_leg(x: Lanes) -> Lanes:
    return ((1 - x) * (1 + x)).intrinsic("sqrt")


@kernel
def arcsin(x: Lanes) -> Lanes:
    return copysign(_first_quadrant_angle(abs(x), _other_leg(x)), x)


@kernel
def arccos(x: Lanes) -> Lanes:
    angle = _first_quadrant_angle(_other_leg(x), abs(x))
    return where(x < 0, math.pi - angle, angle)


@kernel
def arctan2(y: Lanes, x: Lanes) -> Lanes:
    height, width = abs(y), abs(x)
    scale = where(height + width > 2.0**64, x.like(0.25), 2.0**32)  # off both ends of the range
    angle = _first_quadrant_angle(scale * height, scale * width)
    diagonal = where(height == 0, x.like(0), math.pi / 4)  # two zeros and two infinities too
    angle = where(height == width, diagonal, angle)
    return copysign(where(x.view("i") < 0, math.pi - angle, angle), y)


@kernel
def hypot(x: Lanes, y: Lanes) -> Lanes:
    x, y = abs(x), abs(y)
    far, step = (2.0 ** int(share * limits(x).maxexp) for share in (0.35, 0.78))
    is_large, is_small = x + y > far, x + y < 1 / far

    def rescaled(length: Lanes, factor: float) -> Lanes:
        return length * where(is_large, factor, where(is_small, x.like(1 / factor), 1))

    a, b = rescaled(x, 1 / step), rescaled(y, 1 / step)  # whose squares stay in range
    length = rescaled(fma(a, a, b * b).intrinsic("sqrt"), step)
    return where((x == math.inf) | (y == math.inf), math.inf, length)
