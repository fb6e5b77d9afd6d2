"""The discrete families."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import betainc, betaincc, betaln, gammaln, xlog1py, xlogy, zeta

from ...frontend.tracer import to_operand
from ...frontend.tracer.values import known_value
from ...primitives.special.incomplete import beta_density, gamma_density
from .._special_ufuncs import constant, on_terms
from .tails import of_exponential, of_gamma, opposite
from .univariate import Univariate

COUNTS = 0, np.inf


def _is_count(n: Any) -> Any:
    return (n >= 0) & (np.floor(n) == n)


def _is_chance(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _log_ways(k: Any, n: Any) -> Any:
    return gammaln(n + 1) - (gammaln(k + 1) + gammaln(n - k + 1))


Univariate(
    "poisson",
    COUNTS,
    valid=lambda mu: mu >= 0,
    logpmf=lambda k, mu: xlogy(k, mu) - gammaln(k + 1) - mu,
    pmf=lambda k, mu: on_terms(gamma_density, k + 1, mu),
    **opposite(of_gamma(lambda k, mu: (k + 1, mu))),
    mean=lambda mu: mu,
    var=lambda mu: mu,
)
Univariate(
    "bernoulli",
    (0, 1),
    valid=_is_chance,
    logpmf=lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
    pmf=lambda k, p: np.where(constant(k) == 0, 1 - p, p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
    mean=lambda p: p,
    var=lambda p: p * (1 - p),
)
Univariate(
    "binom",
    lambda n, p: (0, n),
    valid=lambda n, p: _is_count(n) & _is_chance(p),
    logpmf=lambda k, n, p: _log_ways(k, n) + xlogy(k, p) + xlog1py(n - k, -p),
    pmf=lambda k, n, p: on_terms(beta_density, k + 1, n - k + 1, p) / (n + 1),
    cdf=lambda k, n, p: betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: betainc(k + 1, n - k, p),
    mean=lambda n, p: n * p,
    var=lambda n, p: n * p * (1 - p),
)
Univariate(
    "nbinom",
    COUNTS,
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=lambda k, n, p: n * np.log(p) + xlog1py(k, -p) - betaln(n, k + 1) - np.log(n + k),
    pmf=lambda k, n, p: on_terms(beta_density, n, k + 1, p) * p / (n + k),
    cdf=lambda k, n, p: betainc(n, k + 1, p),
    sf=lambda k, n, p: betaincc(n, k + 1, p),
    mean=lambda n, p: n * (1 - p) / p,
    var=lambda n, p: n * (1 - p) / p**2,
)
Univariate(
    "geom",
    (1, np.inf),
    valid=lambda p: (p > 0) & (p <= 1),
    logpmf=lambda k, p: np.log(p) + xlog1py(k - 1, -p),
    **of_exponential(lambda k, p: -k * np.log1p(-p)),
    mean=lambda p: 1 / p,
    var=lambda p: (1 - p) / p**2,
)
Univariate(
    "zipf",
    (1, np.inf),
    valid=lambda a: a > 1,
    logpmf=lambda k, a: -a * np.log(k) - np.log(zeta(a, 1.0)),
    cdf=lambda k, a: 1 - zeta(a, k + 1) / zeta(a, 1.0),
    sf=lambda k, a: zeta(a, k + 1) / zeta(a, 1.0),
)


def _beta_binomial(k: Any, n: Any, a: Any, b: Any) -> Any:
    return _log_ways(k, n) + betaln(k + a, n - k + b) - betaln(a, b)


def _beta_binomial_between(low: Any, high: Any, *shapes: Any) -> Any:
    use, fix = "a tail of scipy.stats.betabinom, which sums up to n,", "Make n a constant."
    counts = np.arange(np.nanmax(known_value(to_operand(shapes[0]), use, fix), initial=0) + 1)
    low, high, n, a, b = (each[..., None] for each in (low, high, *shapes))
    terms = np.exp(_beta_binomial(np.minimum(counts, constant(n)), n, a, b))
    return np.sum(np.where((counts >= low) & (counts <= high), terms, 0), axis=-1)


Univariate(
    "betabinom",
    lambda n, a, b: (0, n),
    valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    logpmf=_beta_binomial,
    cdf=lambda k, n, a, b: _beta_binomial_between(0 * k, k, n, a, b),
    sf=lambda k, n, a, b: _beta_binomial_between(k + 1, n, n, a, b),
)
