"""What distributions have in common: how a call reaches a formula, frozen or not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.stats

from ...frontend.numpy.support import owned
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.errors import located, refusal
from ...frontend.tracer.overrides import overrides
from ...frontend.tracer.state import state

Formula = Callable[..., Any]
"""Takes the standardised variable and then the shape parameters, as traced float64 arrays."""

FAMILIES: dict[type, Distribution] = {}  # by the class of SciPy's distribution
# What its frozen distributions have besides methods.
_FIELDS = ("a", "alpha", "b", "cov", "cov_object", "df", "dim", "loc", "mean", "shape")


def _snapshot(value: Any) -> Any:
    if holds_tracer(value):
        return owned(value)
    return value.copy() if isinstance(value, np.ndarray) else value


class Distribution:
    """A family whose methods use the given formulas on traced arrays, and SciPy on plain ones."""

    def __init__(self, name: str, **formulas: Formula) -> None:
        self._name, self._formulas, self._original = name, formulas, getattr(scipy.stats, name)
        FAMILIES[type(self._original)] = self
        overrides(self._original)(self)
        overrides(self._original, when="owner")(self._in_place_of)

    def _in_place_of(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method.__name__)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"funcgrad.scipy.stats.{self._name}"

    def __call__(self, *parameters: Any, **keywords: Any) -> Any:
        if not holds_tracer([*parameters, *keywords.values()]):
            self._original(*parameters, **keywords)  # for its errors
        if self._name.startswith("multivariate"):  # SciPy factorises the matrix now, not when used
            parameters = (*parameters[:1], *map(_snapshot, parameters[1:]))
            keywords |= {k: _snapshot(keywords[k]) for k in ("cov", "shape") if k in keywords}
        return Frozen(self, parameters, keywords)

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        original = getattr(self._original, method)
        return functools.partial(self._call, method) if callable(original) else original

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not holds_tracer([*args, *kwargs.values()]):
            return getattr(self._original, method)(*args, **kwargs)
        try:
            return self._evaluate(method, *args, **kwargs)
        except (TypeError, ValueError) as error:
            located(error)
            raise

    def _evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._formula(method)(*args, **kwargs)

    def _formula(self, method: str) -> Formula:
        if method not in self._formulas:
            raise refusal(
                f"scipy.stats.{self._name}.{method} is not supported on these traced arrays. Write "
                f"it with scipy.special, or use one of {', '.join(self._formulas)}."
            )
        return self._formulas[method]


class Frozen:
    """A distribution whose parameters are fixed."""

    def __init__(self, family: Distribution, parameters: Any, keywords: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = family, parameters, keywords

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        if callable(getattr(self.dist, method, None)):
            return functools.partial(self._call, method)
        if not holds_tracer([*self.args, *self.kwds.values()]):
            return getattr(self.dist._original(*self.args, **self.kwds), method)
        if method in _FIELDS:
            raise refusal(f"a frozen scipy.stats.{self.dist._name} has no {method} when traced.")
        raise AttributeError(method)

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not holds_tracer([*args, *kwargs.values(), *self.args, *self.kwds.values()]):
            frozen = self.dist._original(*self.args, **self.kwds)
            return getattr(frozen, method)(*args, **kwargs)
        variable = [kwargs.pop(name) for name in ("x", "k", "q", "confidence") if name in kwargs]
        keywords = {name: x for name, x in self.kwds.items() if name != "seed"}
        unfrozen = getattr(self.dist, method)
        return unfrozen(*args, *variable, *self.args, **kwargs, **keywords)


@overrides(type(scipy.stats.norm()), type(scipy.stats.poisson(1)), when="owner")
def _frozen_univariate(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    frozen = method.__self__
    family = FAMILIES.get(type(frozen.dist))
    if family is not None and family._name == frozen.dist.name:  # `vonmises_line` shares a class
        return Frozen(family, frozen.args, frozen.kwds)._call(method.__name__, *args, **kwargs)
    with state.having(library_function=method):
        return method(*args, **kwargs)
