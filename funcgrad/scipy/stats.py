"""`scipy.stats` for traced arrays, with SciPy's signatures. Plain arrays go to SciPy itself.

>>> import funcgrad as fg
>>> fg.grad(lambda loc: norm.logpdf(3.0, loc, scale=2.0))(1.0)
np.float64(0.5)
>>> fg.grad(lambda mu: poisson(mu).logpmf(4))(2.0)
np.float64(1.0)
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import (
    betainc,
    betaincc,
    betaln,
    gammainc,
    gammaincc,
    gammaln,
    log_ndtr,
    ndtr,
    ndtri,
    poch,
    xlog1py,
    xlogy,
)

from ..primitives.special.incomplete import beta_density, gamma_density
from . import special  # noqa: F401 (it registers the ufuncs)
from ._distributions import Distribution, Formula, Univariate
from ._multivariate_normal import log_density
from ._special_ufuncs import on_terms

__all__ = [
    "beta",
    "binom",
    "expon",
    "gamma",
    "lognorm",
    "multivariate_normal",
    "norm",
    "poisson",
    "t",
    "weibull_min",
]

_LOG_ROOT_2_PI = 0.5 * math.log(2 * math.pi)


def _densities(logpdf: Formula) -> dict[str, Formula]:
    return {"logpdf": logpdf, "pdf": lambda *args, **kwargs: np.exp(logpdf(*args, **kwargs))}


def _from_zero(x: Any) -> Any:
    """Unlike `maximum`, it leaves the whole slope at zero."""
    return np.where(x < 0, 0, x)


def _in_unit_interval(x: Any) -> Any:
    return np.where(x > 1, 1, _from_zero(x))


def _normal(x: Any) -> Any:
    return -0.5 * x**2 - _LOG_ROOT_2_PI


def _student(x: Any, df: Any) -> Any:
    height = np.log(poch(df / 2, 0.5)) - 0.5 * np.log(df * math.pi)
    return np.where(df == np.inf, _normal(x), height - (df + 1) / 2 * np.log1p(x**2 / df))


def _binomial(k: Any, n: Any, p: Any) -> Any:
    ways = gammaln(n + 1) - (gammaln(k + 1) + gammaln(n - k + 1))
    return ways + xlogy(k, p) + xlog1py(n - k, -p)


def _is_count(k: Any) -> Any:
    return (k >= 0) & (np.floor(k) == k)


multivariate_normal = Distribution("multivariate_normal", **_densities(log_density))

norm = Univariate(
    "norm",
    **_densities(_normal),
    cdf=ndtr,
    logcdf=log_ndtr,
    sf=lambda x: ndtr(-x),
    logsf=lambda x: log_ndtr(-x),
    ppf=ndtri,
    isf=lambda q: -ndtri(q),
)

t = Univariate("t", **_densities(_student))

lognorm = Univariate(
    "lognorm",
    **_densities(lambda x, s: _normal(np.log(x) / s) - np.log(s * x)),
    cdf=lambda x, s: ndtr(np.log(_from_zero(x)) / s),
    logcdf=lambda x, s: log_ndtr(np.log(_from_zero(x)) / s),
    sf=lambda x, s: ndtr(-np.log(_from_zero(x)) / s),
    logsf=lambda x, s: log_ndtr(-np.log(_from_zero(x)) / s),
    support=lambda x, s: x > 0,
)

expon = Univariate(
    "expon",
    **_densities(lambda x: -x),
    cdf=lambda x: -np.expm1(-_from_zero(x)),
    sf=lambda x: np.exp(-_from_zero(x)),
    logsf=lambda x: -_from_zero(x),
    support=lambda x: x >= 0,
)

weibull_min = Univariate(
    "weibull_min",
    **_densities(lambda x, c: np.log(c) + xlogy(c - 1, x) - x**c),
    cdf=lambda x, c: -np.expm1(-(_from_zero(x) ** c)),
    sf=lambda x, c: np.exp(-(_from_zero(x) ** c)),
    logsf=lambda x, c: -(_from_zero(x) ** c),
    support=lambda x, c: x >= 0,
)

gamma = Univariate(
    "gamma",
    logpdf=lambda x, a: xlogy(a - 1, x) - x - gammaln(a),
    pdf=lambda x, a: on_terms(gamma_density, a, x),
    cdf=lambda x, a: gammainc(a, _from_zero(x)),
    sf=lambda x, a: gammaincc(a, _from_zero(x)),
    support=lambda x, a: x >= 0,
)

beta = Univariate(
    "beta",
    logpdf=lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
    pdf=lambda x, a, b: on_terms(beta_density, a, b, x),
    cdf=lambda x, a, b: betainc(a, b, _in_unit_interval(x)),
    sf=lambda x, a, b: betaincc(a, b, _in_unit_interval(x)),
    support=lambda x, a, b: (x >= 0) & (x <= 1),
)

poisson = Univariate(
    "poisson",
    logpmf=lambda k, mu: xlogy(k, mu) - gammaln(k + 1) - mu,
    pmf=lambda k, mu: on_terms(gamma_density, k + 1, mu),
    valid=lambda mu: mu >= 0,
    support=lambda k, mu: _is_count(k),
)

binom = Univariate(
    "binom",
    logpmf=_binomial,
    pmf=lambda k, n, p: on_terms(beta_density, k + 1, n - k + 1, p) / (n + 1),
    valid=lambda n, p: _is_count(n) & (p >= 0) & (p <= 1),
    support=lambda k, n, p: _is_count(k) & (k <= n),
)
