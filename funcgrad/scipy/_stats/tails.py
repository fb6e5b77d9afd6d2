"""Forms that the tails of several families have. Each gives formulas by their methods' names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ...api.custom import custom_jvp
from ...frontend.numpy.support import standard, times
from ...primitives.special.table import polynomial
from .families import Formula
from .univariate import by_scipy, log1mexp

Formulas = dict[str, Any]

_OPPOSITES = {"cdf": "sf", "logcdf": "logsf", "ppf": "isf"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def opposite(formulas: Formulas) -> Formulas:
    """For a change of variable that falls."""
    return {_OPPOSITES[name]: formula for name, formula in formulas.items()}


def symmetric(**lower: Formula) -> Formulas:
    def mirrored(name: str, f: Formula) -> Formula:
        return (lambda q, *xs: -f(q, *xs)) if name == "ppf" else (lambda x, *xs: f(-x, *xs))

    return lower | opposite({name: mirrored(name, f) for name, f in lower.items()})


def of_exponential(change: Formula, inverse: Formula | None = None) -> Formulas:
    """Where a change of variable, the cumulative hazard, is exponentially distributed."""
    formulas = {
        "cdf": lambda *xs: -np.expm1(-change(*xs)),
        "logcdf": lambda *xs: log1mexp(-change(*xs)),
        "logsf": lambda *xs: -change(*xs),
    }
    if inverse is not None:
        formulas["ppf"] = lambda q, *xs: inverse(-np.log1p(-q), *xs)
        formulas["isf"] = lambda q, *xs: inverse(0 - np.log(q), *xs)  # not -0.0
    return formulas


def of_normal(change: Formula, inverse: Formula) -> Formulas:
    def side(sign: int) -> Formulas:
        return {
            "cdf": lambda *xs: special.ndtr(sign * change(*xs)),
            "logcdf": lambda *xs: special.log_ndtr(sign * change(*xs)),
            "ppf": lambda q, *xs: inverse(sign * special.ndtri(q), *xs),
        }

    return side(1) | opposite(side(-1))


def of_gamma(change: Formula) -> Formulas:
    """`change` gives the shape of a gamma distribution, and its variable."""
    return {
        "cdf": lambda *xs: special.gammainc(*change(*xs)),
        "sf": lambda *xs: special.gammaincc(*change(*xs)),
    }


def of_odds(change: Formula) -> Formulas:
    """`change` gives the shapes of a beta distribution, and the odds of its variable."""

    def below(a: Any, b: Any, part: Any, rest: Any) -> Any:
        # The smaller share has the digits that the larger has lost.
        is_small, whole = standard(part) < standard(rest), part + rest
        lower = special.betainc(a, b, np.where(is_small, part / whole, 0.5))
        return np.where(
            is_small, lower, special.betaincc(b, a, np.where(is_small, 0.5, rest / whole))
        )

    def tail(is_lower: bool, a: Any, b: Any, odds: Any) -> Any:
        return below(a, b, odds, 1.0) if is_lower else below(b, a, 1.0, odds)

    return {
        "cdf": lambda *xs: tail(True, *change(*xs)),
        "sf": lambda *xs: tail(False, *change(*xs)),
    }


def log1p_over(x: Any, c: Any) -> Any:
    """`log1p(c * x) / c`, which is smooth where `c` is 0."""
    is_small = abs(standard(c * x)) < 0.03
    series = x * polynomial(-c * x, [1 / k for k in range(1, 14)])
    return np.where(is_small, series, np.log1p(np.maximum(c * x, -1)) / np.where(is_small, 1, c))


def expm1_over(x: Any, c: Any) -> Any:
    """The inverse of `log1p_over`."""
    at_infinity = np.where(standard(c) == 0, x, np.where(c * x > 0, x, -1 / c))
    return np.where(np.isinf(x), at_infinity, x * special.exprel(c * x))


def student_height(df: Any) -> Any:
    return special.poch(df / 2, 0.5) / np.sqrt(df * math.pi)


def student_cdf(x: Any, df: Any) -> Any:
    """Near 0 it is a series, since the slope of the beta function's tail is infinite there."""
    is_normal = standard(df) == np.inf
    df = np.where(is_normal, 1, df)
    is_central = standard(x * x) < 1e-3 * np.minimum(standard(df), 1)
    odds = np.where(is_central, 1, x * x / df)
    tail = of_odds(lambda: (0.5, df / 2, odds))["sf"]() / 2
    series: Any = 0
    for k in range(6, -1, -1):
        series = 1 / (2 * k + 1) - series * ((df + 1) / 2 + k) / (k + 1) * (x * x / df)
    outer = np.where(standard(x) < 0, tail, 1 - tail)
    found = np.where(is_central, 0.5 + student_height(df) * x * series, outer)
    return np.where(is_normal, special.ndtr(x), found)


def normal_mass(low: Any, high: Any) -> tuple[Any, Any]:
    """Logarithms: of the thinner tail that holds both limits, and of its share beyond them."""
    is_left = ~(standard(low) + standard(high) > 0)
    outer, inner = np.where(is_left, low, -high), np.where(is_left, high, -low)
    tail = special.log_ndtr(inner)
    beyond = special.log_ndtr(np.where(np.isinf(outer), inner, outer)) - tail
    return tail, np.where(np.isinf(outer), -np.inf, beyond)


@custom_jvp
def skew_normal_cdf(x: Any, a: Any) -> Any:
    return by_scipy("skewnorm.cdf", x, a)


@skew_normal_cdf.defjvp
def _skew_normal_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (x, a), (dx, da) = primals, tangents
    density = math.sqrt(2 / math.pi) * np.exp(-x * x / 2) * special.ndtr(a * x)
    skewing = np.exp(-x * x * (1 + a * a) / 2) / (math.pi * (1 + a * a))
    return skew_normal_cdf(x, a), times(density, dx) - times(skewing, da)
