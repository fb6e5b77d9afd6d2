"""The regularised incomplete gamma and beta functions.

A derivative with respect to a shape parameter is the mass of one tail times the mean, over that
tail, of the score: the slope of the log density in that parameter. The mean comes from a fixed
quadrature rule, which is a formula, so higher derivatives follow by differentiating it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ..elementwise import Term, times, where
from ..linear import stop_gradient
from ..reductions import reduce
from ..shape import broadcast, reshape
from .gamma import betaln, digamma_rise, gammaln, psi
from .table import iterative_row

# The trapezoid rule after a double-exponential change of variable, for what decays from 0 to ∞.
_STEPS = np.arange(-60, 71) / 16
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _NODES * (1 + np.exp(-_STEPS))


def _split_power(x: Any, log_x: Any, exponent: Any) -> tuple[Any, Any]:
    """`x ** exponent` as a factor and a logarithm. Only a factor has the right slopes at zero."""
    is_factor = exponent < 16
    return where(is_factor, x**exponent, 1), where(is_factor, 0, exponent * log_x)


def gamma_density(a: Any, x: Any) -> Any:
    factor, logarithm = _split_power(x, np.log(x), a - 1)
    return where(x == np.inf, 0, times(factor, np.exp(logarithm - x - gammaln(a))))


def beta_density(a: Any, b: Any, x: Any) -> Any:
    left, log_left = _split_power(x, np.log(x), a - 1)
    right, log_right = _split_power(1 - x, np.log1p(-x), b - 1)
    return left * right * np.exp(log_left + log_right - betaln(a, b))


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
