"""`np.errstate(...="raise")` and its kin, as checks on the results of the user's operations."""

from __future__ import annotations

import contextvars
import functools
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import TracingError
from ...ir.source import is_users_file
from .state import state

_POLES = (np.log, np.log2, np.log10, np.log1p, np.arctanh)
_DIVISIONS = (np.divide, np.floor_divide)
_POWERS = (np.power, np.float_power, np.reciprocal)
_SHRINKING = (np.exp, np.exp2, np.multiply, np.divide, np.square, np.ldexp, *_POWERS)
_WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow"}
# What lies between the user's line and `dispatch`. Any other caller is an override at work.
_RELAYS = frozenset(
    {"array", "calls", "hooks", "library_calls", "numpy_calls", "operators", "overrides", "text"}
)


def _setting() -> Any:
    """The context variable in which NumPy keeps its error state. It is unset by default."""

    def find() -> Any:
        with np.errstate(all="ignore"):
            return next(iter(contextvars.copy_context()))

    return contextvars.Context().run(find)


NUMPY_SETTING = _setting()


def _raising(library: Any) -> list[str]:
    actions = library.geterr() if hasattr(library, "geterr") else {}
    # SciPy raises on "memory" by default, and that is no floating-point error.
    return [name for name, action in actions.items() if action == "raise" and name != "memory"]


def raising_errors() -> tuple[str, ...]:
    """The floating-point errors on which NumPy or `scipy.special` now raises."""
    numpys = () if NUMPY_SETTING.get(None) is None else _raising(np)
    return *numpys, *_raising(sys.modules.get("scipy.special"))


def may_raise() -> bool:
    return bool(state.warning_blocks or raising_errors())


def _is_special(function: Any) -> bool:
    special = sys.modules.get("scipy.special")
    return type(function) is np.ufunc and getattr(special, function.__name__, None) is function


def _are_warnings_errors() -> bool:
    filters = warnings.filters
    found = (action for action, _, kind, *_ in filters if issubclass(RuntimeWarning, kind))
    return next(found, None) == "error"


def _exceptions(function: Any) -> dict[str, type[Exception]]:
    """What the function would raise, for each floating-point error on which it does."""
    if _is_special(function):
        names = {"singular": "divide", "overflow": "over", "underflow": "under"}
        return {
            names.get(k, "invalid"): TracingError for k in _raising(sys.modules["scipy.special"])
        }
    found: dict[str, type[Exception]] = dict.fromkeys(_raising(np), FloatingPointError)
    if state.warning_blocks and _are_warnings_errors():
        found |= {name: RuntimeWarning for name, action in np.geterr().items() if action == "warn"}
    return found


def _is_called_by_user() -> bool:
    frame: FrameType | None = sys._getframe(2)  # that of `dispatch`
    while frame is not None and not is_users_file(name := frame.f_code.co_filename):
        is_scalar_arithmetic = frame.f_code.co_name == "_operate_on_python_scalars"
        if Path(name).stem not in _RELAYS or is_scalar_arithmetic:
            return Path(name).stem == "stage"  # which transforms NumPy's function itself
        frame = frame.f_back
    return True


def _errors(function: Any, inputs: list[Any], result: Any) -> dict[str, Any]:
    """Where each error arises, judged by what went in and what came out."""
    is_elementwise = type(function) is np.ufunc and function.signature is None

    def everywhere(test: Callable[[Any], Any]) -> Any:
        found = [test(x) if is_elementwise else np.all(test(x)) for x in inputs]
        return functools.reduce(np.logical_and, found, True)

    if result.dtype.kind in "iu":
        divides = function in (np.floor_divide, np.remainder, np.fmod)
        return {"divide": np.equal(inputs[1], 0)} if divides else {}
    if result.dtype.kind not in "fc":
        return {}
    infinite = np.isinf(result) & everywhere(np.isfinite)
    pole: Any = np.bool_(function in _POLES)
    if function in _DIVISIONS or function in _POWERS:
        pole = np.equal(inputs[function in _DIVISIONS], 0)
    errors = {
        "divide": infinite if _is_special(function) else infinite & pole,
        "over": infinite & ~pole,
        "invalid": np.isnan(result) & everywhere(lambda x: ~np.isnan(x)),
    }
    if function in _SHRINKING:
        is_tiny = np.absolute(result) < np.finfo(result.dtype).tiny
        errors["under"] = is_tiny & everywhere(lambda x: np.isfinite(x) & np.not_equal(x, 0))
    return errors


def call_checked(run: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
    """`run(function, args, kwargs)`, which raises as the error state asks."""
    if not (exceptions := _exceptions(function)) or not _is_called_by_user():
        return run(function, args, kwargs)
    count = function.nin if type(function) is np.ufunc else len(args)
    # Copies, since the call may write to them.
    inputs = [np.copy(x) for x in map(_numbers, (*args[:count], *kwargs.values())) if x is not None]
    inputs = inputs[:count] if type(function) is np.ufunc else inputs
    with np.errstate(all="ignore"):
        result = run(function, args, kwargs)
        for each in result if isinstance(result, tuple) else [result]:
            if hasattr(each := _numbers(each), "operand"):
                _check(function, _errors(function, inputs, each), exceptions, kwargs)
    return result


def _numbers(value: Any) -> Any:
    value = value.array() if hasattr(type(value), "plain_type") else value
    is_numbers = isinstance(value, int | float | list) or hasattr(type(value), "__array__")
    return value if is_numbers else None


def _check(function: Any, errors: dict[str, Any], exceptions: dict[str, Any], options: Any) -> None:
    name = getattr(function, "__name__", "this function")
    for error, arises in errors.items():
        if (kind := exceptions.get(error)) is None:
            continue
        message = f"{_WORDS.get(error, 'invalid value')} encountered in {name}"
        if type(function) is not np.ufunc or kind is TracingError:
            kind = TracingError
            message += ", which may raise in this error state. Test the result with np.isfinite."
        p.check(np.logical_not(arises & options.get("where", True)).operand, kind, message)
