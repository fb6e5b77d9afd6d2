"""What the families of one variable share: location and scale, support, tails and quantiles."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import scipy.stats

from ...api.implicit import implicit_root
from ...frontend.numpy.support import require, standard, times
from ...frontend.tracer.conversion import holds_tracer
from ...primitives.routine import Routine
from .. import special  # noqa: F401 (it registers the ufuncs)
from .._linear_systems import run
from .._special_ufuncs import as_dtype
from .families import Distribution, Formula

_BEYOND = {"cdf": (0, 1), "sf": (1, 0), "logcdf": (-np.inf, 0), "logsf": (0, -np.inf)}
"""The values below and above the support."""

_SUMMARIES = ("entropy", "mean", "median", "std", "support", "var")
_VARIABLES = {"ppf": "q", "isf": "q", "interval": "confidence"}


@dataclass(frozen=True, repr=False)
class _Method(Routine):
    def __call__(self, *arrays: Any) -> list[Any]:
        family, method = self.name.split(".")
        return [getattr(getattr(scipy.stats, family), method)(*arrays)]


def by_scipy(name: str, *arrays: Any) -> Any:
    """Call a method such as "t.ppf" when the program runs. The result has no derivative."""
    arrays = np.broadcast_arrays(*arrays)
    return run(_Method(name), *arrays, like=[arrays[0]])[0]


def log1mexp(x: Any) -> Any:
    """`log(1 - exp(x))`, with all its digits."""
    return np.where(standard(x) < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _log_of(tail: Formula, other: Formula, /, *args: Any) -> Any:
    mass = tail(*args)
    return np.where(standard(mass) < 0.5, np.log(mass), np.log1p(-other(*args)))


def _exp_of(logarithm: Formula, /, *args: Any) -> Any:
    return np.exp(logarithm(*args))


def _unless_invalid(result: Any, is_valid: Any) -> Any:
    """NaN elsewhere, by a product: a selected constant would have the slope 0, as at an optimum."""
    return (result * np.where(is_valid, 1.0, np.nan))[()]


class Univariate(Distribution):
    """A continuous or discrete family, which is shifted by `loc` and, if continuous, scaled.

    Its formulas need only hold within the `support`: two limits, or a formula for them. By default
    all positive shape parameters are `valid`. Where one of a density or a tail and its logarithm
    is missing, it follows from the other, and quantiles follow from the tails.
    """

    def __init__(
        self,
        name: str,
        support: Any = (-np.inf, np.inf),
        *,
        valid: Formula | None = None,
        is_open: bool = False,
        **formulas: Formula,
    ) -> None:
        super().__init__(name, **formulas)
        self._support, self._is_valid, self._is_open = support, valid, is_open
        self._is_discrete = isinstance(self._original, scipy.stats.rv_discrete)
        known = self._formulas
        for method in ("pdf", "pmf", "cdf", "sf"):
            if f"log{method}" in known:
                known.setdefault(method, functools.partial(_exp_of, known[f"log{method}"]))
        for tail, other, inverse in (("cdf", "sf", "ppf"), ("sf", "cdf", "isf")):
            if tail in known:
                known.setdefault(
                    f"log{tail}", functools.partial(_log_of, known[tail], known[other])
                )
                known.setdefault(inverse, functools.partial(self._quantile, inverse, known[tail]))

    def _quantile(self, method: str, tail: Formula, q: Any, *shapes: Any) -> Any:
        found = by_scipy(f"{self._name}.{method}", q, *shapes)
        if self._is_discrete:
            return found
        return implicit_root(
            lambda x: tail(x, *shapes) - q,
            found,
            lambda _, guess: guess,
            lambda slope, y: times(y, 1 / slope(np.ones_like(y))),  # at an end, both may be 0
        )

    def _limits(self, shapes: Any) -> Any:
        return self._support(*shapes) if callable(self._support) else self._support

    def _signature(self, method: str) -> Signature:
        variable = _VARIABLES.get(method, "k" if self._is_discrete else "x")
        shapes = (self._original.shapes or "").replace(",", " ").split()
        names = shapes if method in _SUMMARIES else [variable, *shapes]
        optional = {"loc": 0} if self._is_discrete else {"loc": 0, "scale": 1}
        defaults = dict.fromkeys(names, Parameter.empty) | optional
        kind = Parameter.POSITIONAL_OR_KEYWORD
        return Signature([Parameter(k, kind, default=v) for k, v in defaults.items()])

    def _evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if method not in (*_SUMMARIES, "interval"):
            self._formula(method)
        bound = self._signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        loc, scale = (as_dtype(x, float) for x in (given.pop("loc"), given.pop("scale", 1)))
        shapes = [as_dtype(x, float) for x in given.values()]
        x: Any = None if method in _SUMMARIES else shapes.pop(0)
        is_valid = scale > 0
        for holds in [self._is_valid(*shapes)] if self._is_valid else [each > 0 for each in shapes]:
            is_valid = is_valid & holds

        def placed(z: Any) -> Any:
            return _unless_invalid(z * scale + loc, is_valid)

        def quantile(name: str, q: Any) -> Any:
            return placed(_unless_invalid(self._formula(name)(q, *shapes), (q >= 0) & (q <= 1)))

        if method in ("ppf", "isf"):
            return quantile(method, x)
        if method == "median":
            return quantile("ppf", as_dtype(0.5, float))
        if method == "interval":
            require(~(abs(x - 0.5) > 0.5), ValueError, "alpha must be between 0 and 1 inclusive")
            return quantile("ppf", (1 - x) / 2), quantile("ppf", (1 + x) / 2)
        if method == "support":
            return tuple(map(placed, self._limits(shapes)))
        if x is None:
            name = "var" if method == "std" else method
            is_plain = not holds_tracer(list(given.values()))
            z = getattr(self._original, name)(**given) if is_plain else self._formula(name)(*shapes)
            if method == "mean":
                return placed(z)
            z = z + np.log(scale) if method == "entropy" else z * scale**2
            return _unless_invalid(
                (np.sqrt(z) if method == "std" else z) + np.zeros(loc.shape), is_valid
            )
        z = (x - loc) / scale
        result = (
            self._tail(method, z, shapes)
            if method in _BEYOND
            else self._density(method, z, shapes, scale)
        )
        return _unless_invalid(result, is_valid & ~np.isnan(z))

    def _density(self, method: str, x: Any, shapes: Any, scale: Any) -> Any:
        (low, high), result = self._limits(shapes), self._formulas[method](x, *shapes)
        if not self._is_discrete:
            result = result / scale if method == "pdf" else result - np.log(scale)
        is_inside = np.isfinite(x) & (np.floor(x) == x if self._is_discrete else True)
        if self._support != (-np.inf, np.inf):
            is_inside &= (x > low if self._is_open else x >= low) & (x <= high)
        return np.where(is_inside, result, -np.inf if method.startswith("log") else 0.0)

    def _tail(self, method: str, x: Any, shapes: Any) -> Any:
        """At an end of the support the formula is used, which has the slope from inside."""
        (low, high), x = self._limits(shapes), np.floor(x) if self._is_discrete else x
        is_below = (x <= low if self._is_open else x < low) | (standard(x) == -np.inf)
        is_above = (x >= high if self._is_discrete else x > high) | (standard(x) == np.inf)
        below, above = _BEYOND[method]
        return np.where(
            is_below, below, np.where(is_above, above, self._formulas[method](x, *shapes))
        )
