"""The registry of overrides: what runs in place of a library's callable while tracing."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, MethodType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ...lazy import importing
from .error_state import call_checked, may_raise
from .errors import located, refusal
from .labelled import labelled_type
from .layout import has_layout, inherit_order

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
When = Literal["traced", "called", "owner", "argument"]


class Override(NamedTuple):
    target: Any
    function: Function


OVERRIDES: dict[tuple[When, Hashable], Override] = {}
_loaders: dict[str, Callable[[], object]] = {}


def _identity(target: Any) -> Hashable:
    """Not every callable can be hashed, and a method such as `np.add.at` is new each time."""
    return target if type(target) in (BuiltinFunctionType, MethodType) else id(target)


def overrides(*targets: Any, when: When = "traced") -> Callable[[F], F]:
    """Register a function to run in place of others. `when` says which calls it takes:

    - "traced": a call of the target with a traced argument. The override keeps the target's
      parameter names, and omits those that it cannot honour.
    - "called": any call of the target by rewritten code in a trace, as a solver needs when only
      a closure holds the traced value. A class's function stands for that method of its objects.
    - "owner": a call, with a traced argument, of any method of the target, an object or a class.
    - "argument": whatever is dispatched with an object of the target's exact type among its
      arguments, or in a list or a tuple there.
      For a Series or a DataFrame, it is any argument that is one or stands for one.

    With all but "traced", the override gets the callable that it replaces as its first argument.
    """

    def register(function: F) -> F:
        OVERRIDES.update({(when, _identity(each)): Override(each, function) for each in targets})
        return function

    return register


def loads_overrides(module: str) -> Callable[[F], F]:
    """Register what imports the overrides for a library's module, when a trace first meets it."""

    def register(load: F) -> F:
        _loaders[module] = load
        return load

    return register


def loadable_modules() -> list[str]:
    return list(_loaders)


def _load_overrides(target: Any) -> bool:
    """Run the loader for the target's module. Tells whether there was one."""
    # A ufunc need not name its module, and those that are not NumPy's are mostly SciPy's.
    default = "scipy.special" if type(target) is np.ufunc else ""
    parts = str(getattr(target, "__module__", None) or default).split(".")
    if isinstance(target, type) and target.__name__ == "SuperLU":  # which names none either
        parts = ["scipy", "sparse"]
    for module in (parts[0], ".".join(parts[:2])):
        if module in _loaders and module in sys.modules:
            with importing:
                _loaders[module]()
            return True
    return False


def find_override(target: Any, when: When = "traced") -> Function | None:
    key = when, _identity(target)
    found = OVERRIDES.get(key)
    if found is None and _load_overrides(target):
        found = OVERRIDES.get(key)
    return None if found is None else found.function


def method_override(method: Any) -> Function | None:
    """What to call in place of a bound method, if its owner or its class has an override."""
    if type(method) not in (BuiltinFunctionType, MethodType):
        return None
    owner = method.__self__
    found = find_override(owner, "owner") or find_override(type(owner), "owner")
    return None if found is None else functools.partial(found, method)


def overridden() -> list[Any]:
    """The callables that accept traced arguments, as far as their overrides are loaded."""
    return [each.target for (when, _), each in OVERRIDES.items() if when == "traced"]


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
    if type(function).__name__ == "fortran":  # a routine of BLAS or LAPACK, which names no module
        return f"the Fortran {name}"
    if getattr(function, "__objclass__", None) is np.ndarray:
        return f"numpy.{name}"
    module = "numpy" if getattr(np, name, None) is function else getattr(function, "__module__", "")
    return f"{module.partition('._')[0]}.{name}" if module else name


def supported_functions() -> list[str]:
    """The names of the NumPy functions that accept traced arrays."""
    return sorted({name for name in map(name_of, overridden()) if name.startswith("numpy.")})


def dispatch(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call the override of `function`."""
    if may_raise():
        return call_checked(_dispatch, function, args, kwargs)
    return _dispatch(function, args, kwargs)


def _dispatch(function: Function, args: Any, kwargs: Any) -> Any:
    for kind in map(type, (*args, *kwargs.values())):
        if (table := labelled_type(kind)) and (override := find_override(table, "argument")):
            return override(function, *args, **kwargs)
    for argument in (*args, *kwargs.values()):
        is_list = type(argument) in (list, tuple)
        for kind in map(type, filter(has_layout, argument) if is_list else [argument]):
            if found := OVERRIDES.get(("argument", id(kind))):
                return found.function(function, *args, **kwargs)
    override = find_override(function)
    if override is None:
        raise refusal(
            f"{name_of(function)} is not supported on traced arrays. Write it with the functions "
            "that are, or call it outside the transformed function."
        )
    try:
        result = override(*args, **kwargs)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        try:
            inspect.signature(override).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise refusal(
                f"{name_of(function)} does not take these arguments when traced: {mismatch}."
            ) from None
        located(error)
        raise
    if has_layout(result) and result.ndim > 1 and ("argument", id(type(result))) not in OVERRIDES:
        inherit_order(result, function, args, kwargs)
    return result
