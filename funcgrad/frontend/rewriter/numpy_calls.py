"""Calls to NumPy and SciPy that their own protocols would not hand over."""

from __future__ import annotations

import contextlib
from collections import deque
from typing import Any

import numpy as np

from ... import primitives as p
from ... import tree
from ...ir import TracingError, UnknownValueError, value_of
from ..bounded import Bounded
from ..tracer.array import TracedArray
from ..tracer.choices import note_made_of
from ..tracer.conversion import as_traced, destination, holds_tracer, to_operand, unlabelled
from ..tracer.labelled import is_labelled
from ..tracer.layout import is_in_c_order
from ..tracer.mixed_uses import follow_use
from ..tracer.overrides import Function, dispatch, find_override, method_override
from ..tracer.ownership import (
    call_pinning,
    current,
    note_possible_write,
    refresh,
    require_own,
    with_current,
)
from ..tracer.regions import current_region
from ..tracer.state import state
from .flow.lists import TracedList
from .flow.values import is_array

_LIKE = frozenset({"empty_like", "full_like", "ones_like", "zeros_like"})
_SHAPING = _LIKE | frozenset(
    "arange broadcast_to empty eye full geomspace identity indices linspace logspace ones repeat "
    "reshape resize swapaxes tile transpose tri zeros".split()
)
"""Their integer arguments decide a shape, so they give a plain array if only those are traced."""

_SOURCES_OF_DTYPE = {"array": 1, "asarray": 1, "full": 2, "hstack": 1, "stack": 1}
"""With this many arguments, the last gives the new array its dtype."""

_WRITE_TO_FIRST = frozenset(
    "at copyto fill_diagonal place put put_along_axis putmask shuffle".split()
)
_WRITE_TO_SELF = frozenset({"__setitem__", "fill", "partition", "put", "resize", "sort"})


def with_known_ints(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(with_known_ints, value))
    if isinstance(value, TracedArray) and value.is_scalar and value.dtype.kind in "iu":
        with contextlib.suppress(UnknownValueError):
            known = value_of(value.operand)
            return known.item() if value.weak else known[()]
    return value


def _for_shaping(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Replace each traced argument of which only the shape, or a known integer, is needed."""
    if args and isinstance(args[0], Bounded):
        return args, kwargs
    if name in _LIKE and args and holds_tracer(args[0]):
        model = as_traced(args[0])
        position = 3 if name == "full_like" else 2
        order = args[position] if len(args) > position else kwargs.get("order")
        if order in (None, "K", "A") and not is_in_c_order(model):
            return args, kwargs  # a plain array would have to guess the model's memory order
        args = np.broadcast_to(np.zeros((), model.dtype), model.shape), *args[1:]
        kwargs = kwargs if len(args) > 2 else {"order": "C", **kwargs}
    count = 1 if name.startswith("full") else len(args)  # a fill value may stay traced
    known = {k: x if k == "fill_value" else with_known_ints(x) for k, x in kwargs.items()}
    return (*with_known_ints(args[:count]), *args[count:]), known


def _unqueued(value: Any) -> Any:
    if isinstance(value := current(value), TracedList):
        return value.array()
    return list(value) if type(value) is deque and holds_tracer(list(value)) else value


def _joined_rows(function: Any, items: TracedList, axis: Any = 0, **options: Any) -> Any:
    """`np.stack` and its kin without an operation for each item, if the call is one of those."""
    if options or function not in (np.stack, np.vstack, np.column_stack, np.concatenate):
        return None
    if type(count := items.length()) is not int or not count:
        p.check(to_operand(count > 0), ValueError, "need at least one array to join")
    rows: Any = items.array()
    if function is np.stack:
        return rows if type(axis) is int and axis == 0 else np.moveaxis(rows, 0, axis)
    if rows.ndim == 2 and function in (np.vstack, np.column_stack):
        return rows if function is np.vstack else rows.T
    is_flat = function is np.concatenate and axis == 0 and rows.ndim > 1
    return rows.reshape(-1, *rows.shape[2:]) if is_flat else None


def _call_plain(function: Function, args: Any, kwargs: Any, written: list[Any]) -> Any:
    out = kwargs.get("out")
    candidates = [*written, *(out if isinstance(out, tuple) else [out])]
    targets = [each for each in candidates if isinstance(each, np.ndarray)]
    for target in targets:
        require_own(target)
    if current_region() is not None:  # a library may write to any argument
        given = (getattr(function, "__self__", None), *args, *kwargs.values())
        targets += [x for x in given if type(x) is np.ndarray and note_possible_write(x)]
    result = call_pinning(function, *args, **kwargs)
    for target in targets:
        refresh(target)
    return result


def _call_on_tracers(function: Function, args: Any, kwargs: Any) -> Any:
    refusals: list[Exception] = []
    try:
        with state.having(library_function=function, library_refusals=refusals):
            return function(*args, **kwargs)
    except (IndexError, SystemError, TypeError, ValueError) as error:
        if refusals and not isinstance(error, TracingError):
            raise refusals[0] from None  # compiled code has put its own error in place of ours
        raise


def call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function or a method of a library that has overrides."""
    name = getattr(function, "__name__", "")
    is_rows = len(args) == 1 and isinstance(current(args[0]), TracedList)
    if is_rows and (joined := _joined_rows(function, current(args[0]), **kwargs)) is not None:
        return joined
    args, kwargs = with_current((tuple(map(_unqueued, args)), kwargs))
    is_traced = holds_tracer([*args, *kwargs.values()])
    if is_traced and find_override(function) is not None:
        follow_use(function, args)
    if is_traced and name in _SHAPING and getattr(np, name, None) is function:
        args, kwargs = _for_shaping(name, args, kwargs)
        is_traced = holds_tracer([*args, *kwargs.values()])
    if is_traced:
        if find_override(function) is not None:
            kwargs.pop("like", None)
            result = dispatch(function, *args, **kwargs)
            if _SOURCES_OF_DTYPE.get(name) == len(args) and not kwargs and is_array(result):
                note_made_of(result, tree.leaves(args[-1]))
            return result
        if (override := method_override(function)) is not None:
            if not is_labelled(function.__self__):
                args = tuple(map(unlabelled, args))
                kwargs = {key: unlabelled(value) for key, value in kwargs.items()}
            return override(*args, **kwargs)
        return _call_on_tracers(function, args, kwargs)

    written = args[function.nin :] if isinstance(function, np.ufunc) else ()
    result = _call_plain(function, args, kwargs, [*written, *args[: name in _WRITE_TO_FIRST]])
    if (function is np.empty or function is np.empty_like) and result.dtype.kind in "biufc":
        result.fill(0)  # leftovers in memory would make each trace a different program
    return result


def call_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a plain array."""
    name, array = method.__name__, current(method.__self__)
    if name in _SHAPING:
        args, kwargs = _for_shaping(name, args, kwargs)
    if not holds_tracer([array, *args, *kwargs.values()]):
        return _call_plain(method, args, kwargs, [array] if name in _WRITE_TO_SELF else [])
    traced = destination(array) if name in _WRITE_TO_SELF else as_traced(array)
    return getattr(traced, name)(*args, **kwargs)
