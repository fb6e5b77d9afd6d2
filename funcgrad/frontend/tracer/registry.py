"""Which function stands in for each of NumPy's when an argument is traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .counterparts import counterpart
from .errors import located, refusal
from .layout import has_layout, inherit_order

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

IMPLEMENTATIONS: dict[Function, Function] = {}
"""Keyed by function, by ufunc, or by a ufunc's method such as `np.add.reduce`."""

INTERCEPTORS: dict[type, Function] = {}
"""What gets `(function, *args, **kwargs)` instead, if an argument is of that type."""


def implements(*functions: Function) -> Callable[[F], F]:
    """Register a stand-in. It keeps NumPy's parameter names, and omits those it cannot honour."""

    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def name_of(function: Function) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if type(owner).__module__.startswith("scipy.stats"):
        distribution = getattr(getattr(owner, "dist", owner), "name", type(owner).__name__)
        return f"scipy.stats.{distribution}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if name is None:
        return name_of(type(function))
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"numpy.{name}"
    module = "numpy" if getattr(np, name, None) is function else getattr(function, "__module__", "")
    return f"{module.partition('._')[0]}.{name}" if module else name


def supported_functions() -> list[str]:
    """The names of the NumPy functions that accept traced arrays."""
    return sorted({name for name in map(name_of, IMPLEMENTATIONS) if name.startswith("numpy.")})


def dispatch(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call the stand-in for `function`."""
    for argument in args:
        if type(argument) in INTERCEPTORS:
            return INTERCEPTORS[type(argument)](function, *args, **kwargs)
    implementation = IMPLEMENTATIONS.get(function)
    if implementation is None:  # looking for a counterpart may import one that registers itself
        implementation = counterpart(function) or IMPLEMENTATIONS.get(function)
    if implementation is None:
        raise refusal(
            f"{name_of(function)} is not supported on traced arrays. Write it with the functions "
            "that are, or call it outside the transformed function."
        )
    try:
        result = implementation(*args, **kwargs)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise refusal(
                f"{name_of(function)} does not take these arguments when traced: {mismatch}."
            ) from None
        located(error)
        raise
    if has_layout(result) and type(result) not in INTERCEPTORS and result.ndim > 1:
        inherit_order(result, function, args, kwargs)
    return result
