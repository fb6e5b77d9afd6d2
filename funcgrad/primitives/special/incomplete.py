"""The regularised incomplete gamma and beta functions.

A derivative with respect to a shape parameter is the mass of one tail times the mean, over that
tail, of the score: the slope of the log density in that parameter. The mean comes from a fixed
quadrature rule, which is a formula, so higher derivatives follow by differentiating it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ..elementwise import Term, standard, times, where
from ..linear import stop_gradient
from ..reductions import reduce
from ..shape import broadcast, reshape
from .gamma import betaln, digamma_rise, gammaln, psi
from .table import iterative_row

# The trapezoid rule after a double-exponential change of variable, for what decays from 0 to ∞.
_STEPS = np.arange(-60, 71) / 16
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _NODES * (1 + np.exp(-_STEPS))
_LARGE = 16  # an exponent


def _stirling_rest(z: Any) -> Any:
    """What Stirling's formula lacks of `gammaln(z)`, for a large `z`."""
    w = 1 / (z * z)
    return (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w / 1188)))) / z


def _log_ratio(x: Any, excess: Any, mean: Any) -> Any:
    """`log(x / mean)`, given `x - mean` too."""
    return where(standard(excess / mean) < -0.49, np.log(x / mean), np.log1p(excess / mean))


def gamma_density(a: Any, x: Any) -> Any:
    """With a large shape, the logarithm's terms would cancel unless taken around the mean."""
    is_small = a - 1 < _LARGE
    around = (a - 1) * _log_ratio(x, x - a, a) - (x - a) - np.log(math.tau * a) / 2
    logarithm = where(is_small, -x - gammaln(a), around - _stirling_rest(a))
    # Only a power, unlike its logarithm, has the right slopes at zero.
    return where(x == np.inf, 0, times(where(is_small, x ** (a - 1), 1), np.exp(logarithm)))


def beta_density(a: Any, b: Any, x: Any) -> Any:
    """Like `gamma_density`, for each of two shapes."""
    small_a, small_b, n, excess = a - 1 < _LARGE, b - 1 < _LARGE, a + b, b * x - a * (1 - x)
    logs = where(small_a, 0, (a - 1) * np.log(x)) + where(small_b, 0, (b - 1) * np.log1p(-x))
    around = (
        (a - 1) * _log_ratio(n * x, excess, a)
        + (b - 1) * _log_ratio(n * (1 - x), -excess, b)
        + np.log((n / a) * (n / b) * (n / math.tau)) / 2
        + (_stirling_rest(n) - _stirling_rest(a) - _stirling_rest(b))
    )
    # Beside a large shape, a small one's power takes in that of `n`, which alone could overflow.
    small, large = where(small_a, a, b), where(small_a, b, a)
    rise = (large - 0.5) * np.log1p(small / large) - small + np.log(n)
    lopsided = logs + rise + (_stirling_rest(n) - _stirling_rest(large)) - gammaln(small)
    logarithm = where(small_a & small_b, -betaln(a, b), where(small_a | small_b, lopsided, around))
    scale = where(small_a & small_b, 1, n)
    left, right = (scale * x) ** (a - 1), (scale * (1 - x)) ** (b - 1)
    return times(where(small_a, left, 1) * where(small_b, right, 1), np.exp(logarithm))


def _per_node(x: Term) -> Any:
    shape = x.operand.shape
    return Term(broadcast(reshape(x.operand, (*shape, 1)), (*shape, _NODES.size)))


def _nodes(rate: Term) -> Any:
    """Offsets that cover an integrand which decays at this rate, leftwards if it is negative."""
    lengths = _per_node(1 / Term(stop_gradient(rate.operand)))
    return lengths * Term(broadcast(_NODES, lengths.operand.shape))


def _mean(values: Any, log_density: Any) -> Any:
    shape = values.operand.shape
    masses = np.exp(log_density) * Term(broadcast(_WEIGHTS, shape))
    moment, mass = (reduce(x.operand, "add", (len(shape) - 1,)) for x in (masses * values, masses))
    return Term(moment) / Term(mass)


def _decay_rate(slope: Any, curvature: Any) -> Any:
    """Of a log-concave density. Under 1, its curvature is soon spent and only the slope is left."""
    return np.maximum(slope, 0) + np.minimum(np.sqrt(curvature), curvature)


def _gammainc_shape_slope(a: Any, x: Any) -> Any:
    """The integration variable is log(t / x)."""
    is_lower = x < np.maximum(a, 1)
    offsets = _nodes(where(is_lower, -_decay_rate(a - x, a), _decay_rate(x - a, x)))
    mean = _mean(offsets, _per_node(a) * offsets - _per_node(x) * np.expm1(offsets))
    return times(where(is_lower, gammainc(a, x), -gammaincc(a, x)), np.log(x) - psi(a) + mean)


def _betainc_shape_slope(a: Any, b: Any, x: Any, *, of_first: bool) -> Any:
    """The integration variable is logit(t) − logit(x). An upper tail is mirrored to a lower."""
    is_lower = x < (a + 1) / (a + b + 2)
    near, far, edge = where(is_lower, a, b), where(is_lower, b, a), where(is_lower, x, 1 - x)
    offsets = _nodes(-_decay_rate(near - (a + b) * edge, near * (far + 1) / (a + b + 1)))
    far_logs = -np.log1p(_per_node(edge) * np.expm1(offsets))
    near_logs = offsets + far_logs
    logs = where(_per_node(is_lower if of_first else ~is_lower), near_logs, far_logs)
    mean = _mean(logs, _per_node(near) * near_logs + _per_node(far) * far_logs)
    score = np.log(x) + digamma_rise(a, b) if of_first else np.log1p(-x) + digamma_rise(b, a)
    return times(where(is_lower, betainc(a, b, x), -betaincc(a, b, x)), score + mean)


gammainc = iterative_row(
    special.gammainc,
    lambda a, x, _: _gammainc_shape_slope(a, x),
    lambda a, x, _: gamma_density(a, x),
)
gammaincc = iterative_row(
    special.gammaincc,
    lambda a, x, _: -_gammainc_shape_slope(a, x),
    lambda a, x, _: -gamma_density(a, x),
)
betainc = iterative_row(
    special.betainc,
    lambda a, b, x, _: _betainc_shape_slope(a, b, x, of_first=True),
    lambda a, b, x, _: _betainc_shape_slope(a, b, x, of_first=False),
    lambda a, b, x, _: beta_density(a, b, x),
)
betaincc = iterative_row(
    special.betaincc,
    lambda a, b, x, _: -_betainc_shape_slope(a, b, x, of_first=True),
    lambda a, b, x, _: -_betainc_shape_slope(a, b, x, of_first=False),
    lambda a, b, x, _: -beta_density(a, b, x),
)
