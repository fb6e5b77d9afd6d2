"""The gamma function and its family: digamma, zeta, beta and the rising factorial."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ..elementwise import times, where
from ..euler_maclaurin import CORRECTIONS, DIRECT_TERMS
from .table import Formula, row

HURWITZ_ZETA = special._ufuncs._zeta


def sin_cos_pi(x: Any) -> tuple[Any, Any]:
    """sin(πx) and cos(πx), with the sine's zeros exact."""
    whole = np.rint(x)
    angle, sign = math.pi * (x - whole), 1 - 2 * abs(whole - 2 * np.rint(whole / 2))
    return sign * np.sin(angle), sign * np.cos(angle)


def digamma(x: Any) -> Any:
    """SciPy's `psi` loses digits just above a negative pole, which this reflection keeps."""
    cotangent = where(x < 0, math.pi / np.tan(math.pi * (x - np.rint(x))), 0)
    return psi(where(x < 0, 1 - x, x)) - cotangent


def digamma_rise(x: Any, step: Any) -> Any:
    """ψ(x + step) − ψ(x), without cancellation where `x` is large."""
    growth = np.log1p(step / x)
    series = growth
    for power, coefficient in ((1, 1 / 2), (2, 1 / 12), (4, -1 / 120), (6, 1 / 252)):
        series = series - coefficient * x**-power * np.expm1(-power * growth)
    return where((x > 100) & (x + step > 100), series, digamma(x + step) - digamma(x))


def _rgamma_slope(x: Any, out: Any) -> Any:
    """By reflection on the left, where each zero of 1/Γ meets a pole of ψ."""
    sine, cosine = sin_cos_pi(x)
    logarithmic = psi(where(x < 0.5, 1 - x, x))
    reflected = gamma(1 - x) * (cosine - sine * logarithmic / math.pi)
    return where(x < 0.5, reflected, -times(out, logarithmic))


def _zeta_exponent_slope(s: Any, q: Any) -> Any:
    """The Euler-Maclaurin sum for ζ(s, q), differentiated term by term."""
    direct = sum(times(np.log(q + k), (q + k) ** -s) for k in range(DIRECT_TERMS))
    end = q + DIRECT_TERMS
    tail, tail_slope = 1 / (s - 1) + 0.5 / end, -1 / np.square(s - 1)
    rising, rising_slope = 1 / end, 0  # s (s + 1) … (s + k) / end ** (k + 2), once k has begun
    for k in range(2 * len(CORRECTIONS) - 1):
        rising, rising_slope = rising * (s + k) / end, (rising_slope * (s + k) + rising) / end
        if k % 2 == 0:
            tail = tail + CORRECTIONS[k // 2] * rising
            tail_slope = tail_slope + CORRECTIONS[k // 2] * rising_slope
    return times(end ** (1 - s), tail_slope - np.log(end) * tail) - direct


gamma = row(special.gamma, lambda x, out: out * digamma(x))
gammaln = row(special.gammaln, lambda x, _: digamma(x))
row(special.rgamma, _rgamma_slope)
row(special.gammasgn)
psi = row(special.psi, lambda x, _: zeta(2, x))
zeta: Formula = row(
    HURWITZ_ZETA, lambda s, q, _: _zeta_exponent_slope(s, q), lambda s, q, _: -s * zeta(s + 1, q)
)
_zetac = row(special.zetac, lambda s, _: _zeta_exponent_slope(s, times(0, s) + 2))
betaln = row(
    special.betaln, lambda a, b, _: -digamma_rise(a, b), lambda a, b, _: -digamma_rise(b, a)
)
row(
    special.beta,
    lambda a, b, out: -out * digamma_rise(a, b),
    lambda a, b, out: -out * digamma_rise(b, a),
)
row(
    special.poch, lambda x, m, out: out * digamma_rise(x, m), lambda x, m, out: out * digamma(x + m)
)


def riemann_zeta(s: Any) -> Any:
    """By the functional equation on the left, where the sum for the slope would cancel."""
    is_left = s < -0.5
    right = 1 + _zetac(where(is_left, 1 - s, s))
    size = np.exp(gammaln(1 - s) + s * math.log(2 * math.pi)) / math.pi
    return where(is_left, times(sin_cos_pi(s / 2)[0], size) * right, right)
