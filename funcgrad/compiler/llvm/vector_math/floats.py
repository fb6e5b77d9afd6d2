"""Steps that the kernels share: polynomials, exact sums and products, exponents and mantissas.

Where AVX-512 has an instruction for a step, the portable way gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..builder import I32, Type, Value, constant
from .lanes import Lanes, where


def limits(x: Lanes) -> np.finfo[Any]:
    return np.finfo(x.dtype)


def fma(x: Lanes, y: Lanes | float, z: Lanes | float) -> Lanes:
    """`x * y + z`, rounded once where the processor can."""
    return x.intrinsic("fma", y, z) if x.target.has_fma else x * y + z


def polynomial(x: Lanes, table: Mapping[int, Sequence[float]]) -> Lanes:
    """Estrin's scheme, whose chain of dependent steps grows as the logarithm of the degree."""
    terms = [x.like(coefficient) for coefficient in table[x.width]]
    while True:
        pairs = [fma(x, odd, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def at_least(x: Lanes, bound: float) -> Lanes:
    """NaN stays NaN."""
    return where(x < bound, bound, x)


def at_most(x: Lanes, bound: float) -> Lanes:
    """NaN stays NaN."""
    return where(x > bound, bound, x)


def exact_sum(large: Lanes, small: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum and what rounding took from it."""
    total = large + small
    return total, small - (total - large)


def exact_product(x: Lanes, y: Lanes | float) -> tuple[Lanes, Lanes]:
    """The rounded product and what rounding took from it."""
    product = x * y
    if x.target.has_fma:
        return product, fma(x, y, -product)
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(x.like(y))
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def _halves(x: Lanes) -> tuple[Lanes, Lanes]:
    high = (x.view("i") & -(1 << (limits(x).nmant // 2 + 1))).view("f")
    return high, x - high


def _rounder(x: Lanes) -> float:
    """Adding this rounds a small float to an integer, which the sum's lowest bits then hold."""
    return 1.5 * 2.0 ** limits(x).nmant


def nearest_integer(x: Lanes, factor: float) -> tuple[Lanes, Lanes]:
    """The integer nearest to `x * factor`: as a float, and in the low bits of an integer."""
    shifted = fma(x, factor, _rounder(x))
    return shifted - _rounder(x), shifted.view("u")


def power_of_two(n: Lanes) -> Lanes:
    """`2**n`, for a whole `n` that gives a normal number."""
    info = limits(n)
    return ((n + (_rounder(n) + info.maxexp - 1)).view("u") << info.nmant).view("f")


def ldexp(x: Lanes, n: Lanes) -> Lanes:
    """`x * 2**n`, for `x` near 1 and a whole `n` of up to nearly twice the largest exponent."""
    if _fills_avx512_register(x):
        return _avx512("scalef", x, n.value)
    info = limits(x)
    both = (n + (_rounder(n) + 2 * (info.maxexp - 1))).view("u")
    half = both >> 1
    return x * (half << info.nmant).view("f") * ((both - half) << info.nmant).view("f")


def frexp(x: Lanes) -> tuple[Lanes, Lanes]:
    """A mantissa in [3/4, 3/2) and an exponent.

    Unless `x` is positive and finite, the exponent is `log(x)` and the mantissa means nothing.
    """
    if _fills_avx512_register(x):
        mantissa = _avx512("getmant", x, constant(I32, 0b1111))  # that range; NaN if negative
        return mantissa, _avx512("getexp", x) - _avx512("getexp", mantissa)
    info = limits(x)
    is_subnormal = x < float(info.tiny)
    bits = where(is_subnormal, x * 2.0**info.nmant, x).view("u")
    biased = (bits + (1 << (info.nmant - 1))) >> info.nmant  # mantissas from 3/2 up carry
    mantissa = (bits - (biased << info.nmant) + x.like(1).view("u")).view("f")
    offset = _rounder(x) + info.maxexp - 1
    shifted = (biased | x.like(_rounder(x)).view("u")).view("f")
    exponent = shifted - where(is_subnormal, x.like(offset + info.nmant), offset)
    outside = where(x == 0, x.like(-math.inf), math.nan)
    return mantissa, where(x > 0, where(x < math.inf, exponent, x), outside)


def _fills_avx512_register(x: Lanes) -> bool:
    return x.target.has_avx512 and x.width * x.value.type.lanes in (128, 256, 512)


def _avx512(instruction: str, x: Lanes, *others: Value) -> Lanes:
    type = x.value.type
    bits = x.width * type.lanes
    every_lane = constant(Type(f"i{max(8, type.lanes)}"), -1)
    usual_rounding = [constant(I32, 4)] if bits == 512 else []
    name = f"llvm.x86.avx512.mask.{instruction}.{'pd' if x.width == 64 else 'ps'}.{bits}"
    return x.holding(x.f.call(name, type, x.value, *others, x.value, every_lane, *usual_rounding))
