"""The continuous families, in the standardised variable."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.special import betaln, gammaln, log_ndtr, ndtr, xlog1py, xlogy

from ...frontend.numpy.support import standard
from ...primitives.special.incomplete import beta_density, gamma_density
from .._special_ufuncs import on_terms, weighted
from . import tails
from .tails import of_exponential, of_gamma, of_normal, of_odds, opposite, symmetric
from .univariate import Univariate, log1mexp

POSITIVE, UNIT = (0, np.inf), (0, 1)
LOG_2, LOG_PI = math.log(2), math.log(math.pi)


def _normal(x: Any) -> Any:
    return -0.5 * x**2 - (LOG_2 + LOG_PI) / 2


# The normal distribution and its relatives

Univariate("norm", logpdf=_normal, **of_normal(lambda x: x, lambda z: z))
Univariate(
    "lognorm",
    POSITIVE,
    is_open=True,
    logpdf=lambda x, s: _normal(np.log(x) / s) - np.log(s * x),
    **of_normal(lambda x, s: np.log(x) / s, lambda z, s: np.exp(s * z)),
    mean=lambda s: np.exp(s * s / 2),
    var=lambda s: np.exp(s * s) * np.expm1(s * s),
)
Univariate(
    "halfnorm",
    POSITIVE,
    logpdf=lambda x: _normal(x) + LOG_2,
    cdf=lambda x: special.erf(x / math.sqrt(2)),
    sf=lambda x: 2 * ndtr(-x),
)
Univariate(
    "skewnorm",
    valid=np.isfinite,
    logpdf=lambda x, a: _normal(x) + LOG_2 + log_ndtr(a * x),
    cdf=tails.skew_normal_cdf,
    sf=lambda x, a: tails.skew_normal_cdf(-x, -a),
)
Univariate(
    "levy",
    POSITIVE,
    is_open=True,
    logpdf=lambda x: _normal(1 / np.sqrt(x)) - 1.5 * np.log(x),
    cdf=lambda x: special.erfc(np.sqrt(0.5 / x)),
    sf=lambda x: special.erf(np.sqrt(0.5 / x)),
)


def _log_mass(low: Any, high: Any) -> Any:
    tail, beyond = tails.normal_mass(low, high)
    return tail + log1mexp(beyond)


def _share(low: Any, high: Any, a: Any, b: Any) -> Any:
    tail, beyond = tails.normal_mass(low, high)
    return np.exp(tail - _log_mass(a, b)) * -np.expm1(beyond)


def _log_share(low: Any, high: Any, a: Any, b: Any, rest: Any) -> Any:
    return np.where(standard(rest) < 0.5, np.log1p(-rest), _log_mass(low, high) - _log_mass(a, b))


Univariate(
    "truncnorm",
    lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    logpdf=lambda x, a, b: _normal(x) - _log_mass(a, b),
    cdf=lambda x, a, b: _share(a, x, a, b),
    sf=lambda x, a, b: _share(x, b, a, b),
    logcdf=lambda x, a, b: _log_share(a, x, a, b, _share(x, b, a, b)),
    logsf=lambda x, a, b: _log_share(x, b, a, b, _share(a, x, a, b)),
    mean=lambda a, b: np.exp(_normal(a) - _log_mass(a, b)) - np.exp(_normal(b) - _log_mass(a, b)),
)


def _smeared(x: Any, k: Any) -> Any:
    """The logarithm of what an exponential delay takes from the normal's lower tail."""
    return (0.5 / k - x) / k + log_ndtr(x - 1 / k)


Univariate(
    "exponnorm",
    logpdf=lambda x, k: _smeared(x, k) - np.log(k),
    cdf=lambda x, k: ndtr(x) - np.exp(_smeared(x, k)),
    sf=lambda x, k: ndtr(-x) + np.exp(_smeared(x, k)),
)


def _passage(x: Any, mu: Any, sign: int) -> Any:
    """The logarithm of a tail of the time at which a drifting walk first reaches 1."""
    direct = log_ndtr(sign * (x / mu - 1) / np.sqrt(x))
    mirrored = 2 / mu + log_ndtr(-(x / mu + 1) / np.sqrt(x))
    return direct + np.log1p(sign * np.exp(mirrored - direct))


Univariate(
    "invgauss",
    POSITIVE,
    is_open=True,
    logpdf=lambda x, mu: _normal((x / mu - 1) / np.sqrt(x)) - 1.5 * np.log(x),
    logcdf=lambda x, mu: _passage(x, mu, 1),
    logsf=lambda x, mu: _passage(x, mu, -1),
)
Univariate(
    "rice",
    POSITIVE,
    valid=lambda b: b >= 0,
    logpdf=lambda x, b: np.log(x * special.i0e(x * b)) - (x - b) ** 2 / 2,
    pdf=lambda x, b: x * special.i0e(x * b) * np.exp(-((x - b) ** 2) / 2),
)
Univariate(
    "vonmises",
    valid=lambda kappa: kappa >= 0,
    logpdf=lambda x, k: -2 * k * np.sin(x / 2) ** 2 - np.log(2 * math.pi * special.i0e(k)),
)

# Other families on the whole line


def _student(x: Any, df: Any) -> Any:
    found = np.log(tails.student_height(df)) - (df + 1) / 2 * np.log1p(x**2 / df)
    return np.where(standard(df) == np.inf, _normal(x), found)


Univariate("t", logpdf=_student, **symmetric(cdf=tails.student_cdf))
Univariate(
    "cauchy",
    logpdf=lambda x: -LOG_PI - 2 * np.log(np.hypot(1, x)),
    **symmetric(cdf=lambda x: np.arctan2(1, -x) / math.pi),
)
Univariate(
    "halfcauchy",
    POSITIVE,
    logpdf=lambda x: LOG_2 - LOG_PI - 2 * np.log(np.hypot(1, x)),
    cdf=lambda x: np.arctan(x) * (2 / math.pi),
    sf=lambda x: np.arctan2(1, x) * (2 / math.pi),
)
Univariate(
    "laplace",
    logpdf=lambda x: -abs(x) - LOG_2,
    **symmetric(
        cdf=lambda x: np.where(x > 0, 1 - np.exp(-x) / 2, np.exp(x) / 2),
        logcdf=lambda x: np.where(x > 0, np.log1p(-np.exp(-x) / 2), x - LOG_2),
        ppf=lambda q: np.where(q > 0.5, -np.log(2 - 2 * q), np.log(2 * q)),
    ),
)
Univariate(
    "logistic",
    logpdf=lambda x: special.log_expit(x) + special.log_expit(-x),
    **symmetric(cdf=special.expit, logcdf=special.log_expit, ppf=special.logit),
)


def _generalised_normal_cdf(x: Any, beta: Any) -> Any:
    is_central = standard(power := abs(x) ** beta) < 1e-9
    tail = special.gammaincc(1 / beta, np.where(is_central, 1, power)) / 2
    central = 0.5 + x * (1 - power / (beta + 1)) / (2 * special.gamma(1 + 1 / beta))
    return np.where(is_central, central, np.where(x < 0, tail, 1 - tail))


Univariate(
    "gennorm",
    logpdf=lambda x, beta: np.log(beta / 2) - gammaln(1 / beta) - abs(x) ** beta,
    **symmetric(cdf=_generalised_normal_cdf),
)

# Lifetimes and extremes

Univariate("expon", POSITIVE, logpdf=lambda x: -x, **of_exponential(lambda x: x, lambda h: h))
Univariate(
    "weibull_min",
    POSITIVE,
    logpdf=lambda x, c: np.log(c) + xlogy(c - 1, x) - x**c,
    **of_exponential(lambda x, c: x**c, lambda h, c: h ** (1 / c)),
    mean=lambda c: special.gamma(1 + 1 / c),
    var=lambda c: special.gamma(1 + 2 / c) - special.gamma(1 + 1 / c) ** 2,
)
Univariate(
    "weibull_max",
    (-np.inf, 0),
    logpdf=lambda x, c: np.log(c) + xlogy(c - 1, -x) - (-x) ** c,
    **opposite(of_exponential(lambda x, c: (-x) ** c, lambda h, c: -(h ** (1 / c)))),
)
Univariate(
    "invweibull",
    POSITIVE,
    is_open=True,
    logpdf=lambda x, c: np.log(c) - (c + 1) * np.log(x) - x**-c,
    **opposite(of_exponential(lambda x, c: x**-c, lambda h, c: h ** (-1 / c))),
)
Univariate(
    "rayleigh",
    POSITIVE,
    logpdf=lambda x: np.log(x) - x * x / 2,
    pdf=lambda x: x * np.exp(-x * x / 2),
    **of_exponential(lambda x: x * x / 2, lambda h: np.sqrt(2 * h)),
)
Univariate(
    "gompertz",
    POSITIVE,
    logpdf=lambda x, c: np.log(c) + x - c * np.expm1(x),
    **of_exponential(lambda x, c: c * np.expm1(x), lambda h, c: np.log1p(h / c)),
)
Univariate("gumbel_l", logpdf=lambda x: x - np.exp(x), **of_exponential(np.exp, np.log))
Univariate(
    "gumbel_r",
    logpdf=lambda x: -x - np.exp(-x),
    **opposite(of_exponential(lambda x: np.exp(-x), lambda h: -np.log(h))),
)
Univariate(
    "pareto",
    (1, np.inf),
    logpdf=lambda x, b: np.log(b) - (b + 1) * np.log(x),
    **of_exponential(lambda x, b: b * np.log(x), lambda h, b: np.exp(h / b)),
)
Univariate(
    "lomax",
    POSITIVE,
    logpdf=lambda x, c: np.log(c) - (c + 1) * np.log1p(x),
    **of_exponential(lambda x, c: c * np.log1p(x), lambda h, c: np.expm1(h / c)),
)
Univariate(
    "genpareto",
    lambda c: (0, np.where(standard(c) < 0, -1 / c, np.inf)),
    valid=np.isfinite,
    logpdf=lambda x, c: -weighted(1 + c, tails.log1p_over(x, c)),
    **of_exponential(tails.log1p_over, tails.expm1_over),
)


def _extreme(x: Any, c: Any) -> Any:
    reduced = tails.log1p_over(-x, c)
    found = weighted(1 - c, reduced) - np.exp(reduced)
    return np.where(np.isinf(reduced) & (standard(c) != 1), -np.inf, found)


Univariate(
    "genextreme",
    lambda c: (np.where(standard(c) < 0, 1 / c, -np.inf), np.where(standard(c) > 0, 1 / c, np.inf)),
    valid=np.isfinite,
    logpdf=_extreme,
    **opposite(
        of_exponential(
            lambda x, c: np.exp(tails.log1p_over(-x, c)),
            lambda h, c: -tails.expm1_over(np.log(h), c),
        )
    ),
)
Univariate(
    "fisk",
    POSITIVE,
    logpdf=lambda x, c: np.log(c) + xlogy(c - 1, x) + 2 * special.log_expit(-c * np.log(x)),
    cdf=lambda x, c: special.expit(c * np.log(x)),
    sf=lambda x, c: special.expit(-c * np.log(x)),
)

# Relatives of the gamma and the beta distribution


def _gamma(x: Any, a: Any) -> Any:
    return xlogy(a - 1, x) - x - gammaln(a)


def _chi(x: Any, df: Any) -> Any:
    return xlogy(df - 1, x) - x * x / 2 - gammaln(df / 2) - (df / 2 - 1) * LOG_2


def _beta_prime(x: Any, a: Any, b: Any) -> Any:
    return xlogy(a - 1, x) - (a + b) * np.log1p(x) - betaln(a, b)


Univariate(
    "gamma",
    POSITIVE,
    logpdf=_gamma,
    pdf=lambda x, a: on_terms(gamma_density, a, x),
    **of_gamma(lambda x, a: (a, x)),
    mean=lambda a: a,
    var=lambda a: a,
)
Univariate(
    "chi2",
    POSITIVE,
    logpdf=lambda x, df: _gamma(x / 2, df / 2) - LOG_2,
    pdf=lambda x, df: on_terms(gamma_density, df / 2, x / 2) / 2,
    **of_gamma(lambda x, df: (df / 2, x / 2)),
    mean=lambda df: df,
    var=lambda df: 2 * df,
)
Univariate("chi", POSITIVE, logpdf=_chi, **of_gamma(lambda x, df: (df / 2, x * x / 2)))
Univariate("maxwell", POSITIVE, logpdf=lambda x: _chi(x, 3), **of_gamma(lambda x: (1.5, x * x / 2)))
Univariate(
    "nakagami",
    POSITIVE,
    logpdf=lambda x, nu: _chi(x * np.sqrt(2 * nu), 2 * nu) + np.log(2 * nu) / 2,
    **of_gamma(lambda x, nu: (nu, nu * x * x)),
)
Univariate(
    "invgamma",
    POSITIVE,
    is_open=True,
    logpdf=lambda x, a: -(a + 1) * np.log(x) - 1 / x - gammaln(a),
    **opposite(of_gamma(lambda x, a: (a, 1 / x))),
)
Univariate(
    "beta",
    UNIT,
    logpdf=lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
    pdf=lambda x, a, b: on_terms(beta_density, a, b, x),
    cdf=lambda x, a, b: special.betainc(a, b, x),
    sf=lambda x, a, b: special.betaincc(a, b, x),
    mean=lambda a, b: a / (a + b),
    var=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
)
Univariate(
    "betaprime", POSITIVE, is_open=True, logpdf=_beta_prime, **of_odds(lambda x, a, b: (a, b, x))
)
Univariate(
    "f",
    POSITIVE,
    logpdf=lambda x, m, n: _beta_prime(x * m / n, m / 2, n / 2) + np.log(m / n),
    **of_odds(lambda x, m, n: (m / 2, n / 2, x * m / n)),
)

# Other families on an interval

Univariate(
    "uniform",
    UNIT,
    logpdf=np.zeros_like,
    cdf=lambda x: x,
    sf=lambda x: 1 - x,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
)
Univariate(
    "loguniform",
    lambda a, b: (a, b),
    valid=lambda a, b: (a > 0) & (b > a),
    logpdf=lambda x, a, b: -np.log(x) - np.log(np.log(b) - np.log(a)),
    cdf=lambda x, a, b: (np.log(x) - np.log(a)) / (np.log(b) - np.log(a)),
    sf=lambda x, a, b: (np.log(b) - np.log(x)) / (np.log(b) - np.log(a)),
)
Univariate(
    "truncexpon",
    lambda b: (0, b),
    logpdf=lambda x, b: -x - log1mexp(-b),
    cdf=lambda x, b: np.expm1(-x) / np.expm1(-b),
    sf=lambda x, b: np.exp(-x) * np.expm1(x - b) / np.expm1(-b),
)
Univariate(
    "powerlaw",
    UNIT,
    logpdf=lambda x, a: np.where(
        (standard(x) == 0) & (a < 1), -np.inf, np.log(a) + xlogy(a - 1, x)
    ),
    cdf=lambda x, a: x**a,
    sf=lambda x, a: -np.expm1(a * np.log(x)),
)


def _on_triangle(x: Any, c: Any, rising: Any, falling: Any) -> Any:
    return np.where((x < c) | (standard(c) == 1), rising, falling)


def _triangle(x: Any, c: Any) -> Any:
    return 2 * _on_triangle(x, c, x / c, (1 - x) / (1 - c))


Univariate(
    "triang",
    UNIT,
    valid=lambda c: (c >= 0) & (c <= 1),
    logpdf=lambda x, c: np.log(_triangle(x, c)),
    pdf=_triangle,
    cdf=lambda x, c: _on_triangle(x, c, x * x / c, (x * (2 - x) - c) / (1 - c)),
    sf=lambda x, c: _on_triangle(x, c, 1 - x * x / c, (1 - x) ** 2 / (1 - c)),
)
