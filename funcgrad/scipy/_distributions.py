"""What distributions have in common: parameters, location and scale, support, and freezing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import scipy.stats

from ..frontend.tracer.conversion import holds_tracer
from ..frontend.tracer.errors import located, refusal
from ..frontend.tracer.overrides import overrides
from ..frontend.tracer.state import state
from ._special_ufuncs import as_dtype

Formula = Callable[..., Any]
"""Takes the standardised variable and then the shape parameters, as traced float64 arrays."""

_FAMILIES: dict[type, Distribution] = {}  # by the class of SciPy's distribution


class Distribution:
    """A family whose methods use the given formulas on traced arrays, and SciPy on plain ones."""

    def __init__(self, name: str, **formulas: Formula) -> None:
        self._name, self._formulas, self._original = name, formulas, getattr(scipy.stats, name)
        _FAMILIES[type(self._original)] = self
        overrides(self._original)(self)
        overrides(self._original, when="owner")(self._in_place_of)

    def _in_place_of(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method.__name__)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"funcgrad.scipy.stats.{self._name}"

    def __call__(self, *parameters: Any, **keywords: Any) -> Any:
        if not holds_tracer([*parameters, *keywords.values()]):
            self._original(*parameters, **keywords)  # for its errors
        return Frozen(self, parameters, keywords)

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        original = getattr(self._original, method)
        return functools.partial(self._call, method) if callable(original) else original

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not holds_tracer([*args, *kwargs.values()]):
            return getattr(self._original, method)(*args, **kwargs)
        if method not in self._formulas:
            raise refusal(
                f"scipy.stats.{self._name}.{method} is not supported on traced arrays. Write it "
                f"with scipy.special, or use one of {', '.join(self._formulas)}."
            )
        try:
            return self._evaluate(method, *args, **kwargs)
        except (TypeError, ValueError) as error:
            located(error)
            raise

    def _evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._formulas[method](*args, **kwargs)


class Frozen:
    """A distribution whose parameters are fixed."""

    def __init__(self, family: Distribution, parameters: Any, keywords: dict[str, Any]) -> None:
        self._family, self._parameters, self._keywords = family, parameters, keywords

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not holds_tracer([*args, *kwargs.values(), *self._parameters, *self._keywords.values()]):
            frozen = self._family._original(*self._parameters, **self._keywords)
            return getattr(frozen, method)(*args, **kwargs)
        variable = [kwargs.pop(name) for name in ("x", "k", "q") if name in kwargs]
        keywords = {name: x for name, x in self._keywords.items() if name != "seed"}
        unfrozen = getattr(self._family, method)
        return unfrozen(*args, *variable, *self._parameters, **kwargs, **keywords)


@overrides(type(scipy.stats.norm()), type(scipy.stats.poisson(1)), when="owner")
def _frozen_univariate(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    frozen = method.__self__
    if (family := _FAMILIES.get(type(frozen.dist))) is not None:
        return Frozen(family, frozen.args, frozen.kwds)._call(method.__name__, *args, **kwargs)
    with state.having(library_function=method):
        return method(*args, **kwargs)


@overrides(type(scipy.stats.multivariate_normal()), when="owner")
def _frozen_multivariate_normal(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    frozen, family = method.__self__, _FAMILIES[type(scipy.stats.multivariate_normal)]
    parameters = frozen.mean, frozen.cov, frozen.allow_singular
    return Frozen(family, parameters, {})._call(method.__name__, *args, **kwargs)


class Univariate(Distribution):
    """A continuous or discrete family, which is shifted by `loc` and, if continuous, scaled."""

    def __init__(
        self,
        name: str,
        valid: Formula | None = None,
        support: Formula | None = None,
        **formulas: Formula,
    ) -> None:
        """By default, all positive shape parameters are valid, and the support is everywhere."""
        super().__init__(name, **formulas)
        self._is_valid, self._is_supported = valid, support

    def _signature(self, method: str) -> Signature:
        is_discrete = isinstance(self._original, scipy.stats.rv_discrete)
        variable = "q" if method in ("ppf", "isf") else "k" if is_discrete else "x"
        shapes = (self._original.shapes or "").replace(",", " ").split()
        defaults = dict.fromkeys([variable, *shapes], Parameter.empty)
        optional = {"loc": 0} if is_discrete else {"loc": 0, "scale": 1}
        kind = Parameter.POSITIONAL_OR_KEYWORD
        return Signature([Parameter(k, kind, default=v) for k, v in (defaults | optional).items()])

    def _evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature(method).bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {name: as_dtype(x, float) for name, x in bound.arguments.items()}
        loc, scale = arguments.pop("loc"), arguments.pop("scale", 1.0)
        x, *shapes = arguments.values()
        formula, is_valid = self._formulas[method], scale > 0
        for holds in [self._is_valid(*shapes)] if self._is_valid else [each > 0 for each in shapes]:
            is_valid = is_valid & holds
        if method in ("ppf", "isf"):
            return _unless_invalid(formula(x, *shapes) * scale + loc, is_valid)

        x = (x - loc) / scale
        result = formula(x, *shapes)
        if method == "pdf":
            result = result / scale
        elif method == "logpdf":
            result = result - np.log(scale)
        if self._is_supported and method.endswith(("pdf", "pmf")):
            nothing = -np.inf if method.startswith("log") else 0.0
            result = np.where(self._is_supported(x, *shapes), result, nothing)
        return _unless_invalid(result, is_valid & ~np.isnan(x))


def _unless_invalid(result: Any, is_valid: Any) -> Any:
    """NaN elsewhere, by a product: a selected constant would have the slope 0, as at an optimum."""
    return (result * np.where(is_valid, 1.0, np.nan))[()]
