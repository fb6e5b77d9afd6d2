"""The instructions for the special primitives: vector formulas, or else calls into SciPy."""

from __future__ import annotations

import math

from ...primitives.euler_maclaurin import CORRECTIONS, DIRECT_TERMS
from .builder import I32, constant
from .vector_math.floats import limits
from .vector_math.lanes import (
    PURE,
    Formula,
    Lanes,
    call_pure,
    kernel,
    lane_by_lane,
    subroutine,
    where,
)
from .vector_math.logarithm import log, log1p, power

SPECIAL_PREFIX = "funcgrad_special_"
"""Before a name in `scipy.special.cython_special`, it makes the symbol of its float64 variant."""

_IN_SCIPY = """
    erf erfc erfi erfcx dawsn erfinv erfcinv ndtr log_ndtr ndtri ndtri_exp expi exp1
    gamma gammaln rgamma gammasgn psi zetac beta betaln poch gammainc gammaincc betainc betaincc
    j0 j1 jv jve y0 y1 yv yve i0 i0e i1 i1e iv ive k0 k0e k1 k1e kv kve
"""


def _from_scipy(name: str) -> Formula:
    def scalar(*operands: Lanes) -> Lanes:
        # Cython adds a last argument, a flag that a function outside a class ignores.
        arguments = [*(operand.frozen().value for operand in operands), constant(I32, 0)]
        return call_pure(SPECIAL_PREFIX + name, operands[0], arguments)

    return lane_by_lane(f"special.{name}", scalar)


def _inverse_mills(x: Lanes) -> Lanes:
    return math.sqrt(2 / math.pi) / SPECIAL_FORMULAS["erfcx"](x * -math.sqrt(0.5))


@kernel
def _logit(x: Lanes) -> Lanes:
    """The logarithm of the odds, of which the excess over 1 is exact near the middle."""
    return where(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))


def _entr(x: Lanes) -> Lanes:
    return where(x < 0, -math.inf, where(x == 0, 0, -x * log(x)))


@kernel
def _rel_entr(x: Lanes, y: Lanes) -> Lanes:
    ratio = x / y
    is_normal = (ratio > float(limits(x).tiny)) & (ratio < math.inf)
    apart = log(where(is_normal, ratio, x)) - where(is_normal, 0, log(y))
    inside = x * where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), apart)
    edge = where((x == 0) & (y >= 0), 0, x.like(math.inf))
    return where(((x > 0) & (y > 0)) | (x != x) | (y != y), inside, edge)


def _sum_powers(s: Lanes, q: Lanes) -> Lanes:
    """Σ (q + k) ** -s over k ≥ 0, for a positive `q`, by the Euler-Maclaurin formula."""
    total, base = s.f.variable(s.like(0).value), s.f.variable(q.value)
    with s.f.count(0, DIRECT_TERMS):
        total.set((s.holding(total.get()) + power(s.holding(base.get()), -s)).value)
        base.set((s.holding(base.get()) + 1).value)
    end = q + DIRECT_TERMS
    tail, rising = 1 / (s - 1) + 0.5 / end, s / end / end
    for k, correction in enumerate(CORRECTIONS):
        tail = tail + correction * rising
        rising = rising * ((s + 2 * k + 1) / end) * ((s + 2 * k + 2) / end)
    size = power(end, 1 - s)
    return s.holding(total.get()) + where(size == 0, 0, size * tail)


_power_sum = subroutine("power_sum", _sum_powers, f"noinline {PURE}")


@kernel
def _zeta(s: Lanes, q: Lanes) -> Lanes:
    """Hurwitz's, which `cython_special` lacks. Negative bases are summed as their mirror image."""
    floor = q.intrinsic("floor")
    total = s.f.variable(_power_sum(s, where(q < 0, q - floor, q)).value)
    with s.f.when((q < 0).any()):
        mirrored = _power_sum(s, floor + 1 - q) - _power_sum(s, 1 - q)
        negative = where(q < 0, power(s.like(-1), s) * mirrored, 0)
        total.set((s.holding(total.get()) + negative).value)
    is_pole = (s == 1) | ((q <= 0) & (q == floor))
    return where(s < 1, math.nan, where(is_pole, math.inf, s.holding(total.get())))


SPECIAL_FORMULAS: dict[str, Formula] = {name: _from_scipy(name) for name in _IN_SCIPY.split()} | {
    "below_peak": lambda x, peak: where(x == peak, 0, x - peak),
    "entr": _entr,
    "inverse_mills": _inverse_mills,
    "logit": _logit,
    "rel_entr": _rel_entr,
    "zeta": _zeta,
}
