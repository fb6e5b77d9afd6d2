"""Python's functions that would cut a derivative, branch needlessly or expose a tracer."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir import UnknownValueError, Var, has_derivative, is_real_float, value_of
from ....primitives.linear import stop_gradient_p
from ...bounded import Bounded
from ...guards.places import ABSENT
from ...tracer.array import TracedArray
from ...tracer.choices import ask_type, possible_types
from ...tracer.conversion import as_traced, operand_as
from ...tracer.errors import located
from ...tracer.labelled import StandIn
from ...tracer.overrides import Function, overrides
from ...tracer.ownership import current, superseded, with_current
from ...tracer.python_numbers import check_whole
from ...tracer.sparse.sharing import note_lent
from ...tracer.values import visible_value
from .. import hooks, operators
from ..calls import rewritten_for_library, users_method
from ..flow.lists import FrozenList
from ..text import require_unrelated


def python_scalar(value: Any, kind: type | None = None) -> TracedArray:
    """A traced array of rank 0 as a traced Python number."""
    array = as_traced(value)
    if array.shape:
        raise located(TypeError("only 0-dimensional arrays can be converted to Python scalars"))
    dtype = np.dtype(kind or type(array.dtype.type(0).item()))
    result = (
        TracedArray.holding(operand_as(array, dtype)) if dtype != array.dtype else array[()].copy()
    )
    result.weak = True
    return result


def _is_one_tracer(args: tuple[Any, ...], kwargs: Any = None) -> bool:
    return len(args) == 1 and not kwargs and isinstance(args[0], TracedArray)


def _released(value: TracedArray) -> Any:
    """The plain value of a constant, or of what `stop_gradient` gave, if it has one."""
    operand = value.storage.value
    if isinstance(operand, Var):
        producer = operand.trace and operand.trace.producer(operand)
        if has_derivative(operand.dtype) and not (
            producer and producer.primitive is stop_gradient_p
        ):
            return None
    return visible_value(value.operand)


@overrides(float, when="called")
def _float(original: Function, *args: Any) -> Any:
    if not _is_one_tracer(args):
        require_unrelated(args[0] if args else None)
        return original(*args)
    is_float = possible_types(args[0]) == {float}  # which Python gives back as it is
    result, plain = args[0] if is_float else python_scalar(args[0], float), _released(args[0])
    return result if plain is None else original(plain)


@overrides(TracedArray.item, when="called")
def _item(original: Function, array: TracedArray, *position: Any) -> Any:
    if (plain := _released(array)) is not None:
        return plain.item(*position)
    key = position[0] if len(position) == 1 else position
    if not isinstance(key, tuple):
        return python_scalar(array.ravel()[key])
    return python_scalar(array[key] if key else array.reshape(()))


@overrides(TracedArray.tolist, when="called")
def _tolist(original: Function, array: TracedArray) -> Any:
    if (plain := _released(array)) is not None:
        return plain.tolist()
    return [_tolist(original, row) for row in array] if array.shape else python_scalar(array)


_ROUNDINGS: dict[Function, Any] = {
    int: np.trunc,
    round: np.rint,
    math.ceil: np.ceil,
    math.floor: np.floor,
    math.trunc: np.trunc,
}


@overrides(*_ROUNDINGS, when="called")
def _whole(original: Function, *args: Any, **kwargs: Any) -> Any:
    """A real int where the value is known, and else a traced one, which can still index."""
    if not _is_one_tracer(args, kwargs):
        return original(*args, **kwargs)
    number = python_scalar(args[0])
    try:
        return original(value_of(number.operand).item())
    except UnknownValueError:
        if is_real_float(number.dtype):
            check_whole(number)
        return python_scalar(
            _ROUNDINGS[original](number) if is_real_float(number.dtype) else number, int
        )


@overrides(type, when="called")
def _type(original: Function, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 3:  # a new class belongs to the module of its caller
        args = *args[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]}
    if len(args) == 1 and isinstance(args[0], StandIn | FrozenList):
        return args[0].plain_type
    if _is_one_tracer(args, kwargs):
        return ask_type(args[0], lambda kind: kind)
    return original(*args, **kwargs)


@overrides(len, when="called")
def _len(original: Function, items: Any, /) -> Any:
    if (method := users_method(items, "__len__")) is not None:
        return operator.index(method(items))
    return items.length() if isinstance(items, Bounded | StandIn) else original(items)


@overrides(isinstance, when="called")
def _isinstance(original: Function, value: Any, kinds: Any) -> bool:
    if isinstance(value, StandIn):
        return issubclass(value.plain_type, kinds)
    if isinstance(value, TracedArray) and kinds is not TracedArray:

        def is_among(kind: type) -> bool:
            with contextlib.suppress(TypeError):  # a protocol with attributes tests instances only
                return issubclass(kind, kinds)
            return original(value, kinds)

        return ask_type(value, is_among)
    return original(value, kinds)


@overrides(hasattr, when="called")
def _hasattr(original: Function, value: Any, name: str) -> bool:
    if isinstance(value, TracedArray):
        return ask_type(value, lambda kind: original(kind, name))
    if isinstance(value, StandIn) and original(value.plain_type, name):
        return True
    return _getattr(getattr, value, name, ABSENT) is not ABSENT


@overrides(vars, when="called")
def _vars(original: Function, *args: Any) -> Any:
    if not args:
        return sys._getframe(1).f_locals
    original(*args)  # for its errors
    return hooks.read_attribute(args[0], "__dict__")


@overrides(getattr, when="called")
def _getattr(original: Function, owner: Any, name: str, *default: Any) -> Any:
    try:
        return hooks.read_attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@overrides(object.__setattr__, when="called")
def _store(original: Function, owner: Any, name: str, value: Any) -> None:
    hooks.store_attribute(owner, name, value, original)


@overrides(setattr, when="called")
def _setattr(original: Function, owner: Any, name: str, value: Any) -> None:
    hooks.write_attribute(value, owner, name)


@overrides(abs, pow, when="called")
def _special_method(original: Function, *args: Any, **kwargs: Any) -> Any:
    if original is abs and len(args) == 1:
        return operators.unary(args[0], "abs")
    if original is pow and len(args) == 2 and not kwargs:
        return operators.OPERATORS["POWER"](*args)
    if original is pow and len(args) == 3:  # for integers only
        args = tuple(operator.index(x) if isinstance(x, TracedArray) else x for x in args)
    return original(*args, **kwargs)


@overrides(filter, itertools.starmap, when="called")
def _with_function_first(original: Function, function: Any, *rest: Any, **options: Any) -> Any:
    rest = tuple(map(hooks.iterable, rest))
    return original(None if function is None else rewritten_for_library(function), *rest, **options)


@overrides(sorted, list.sort, when="called")
def _sort(original: Function, *args: Any, key: Any = None, **options: Any) -> Any:
    return original(*args, key=None if key is None else rewritten_for_library(key), **options)


@overrides(itertools.accumulate, when="called")
def _accumulate(original: Function, iterable: Any, func: Any = None, **options: Any) -> Any:
    return original(map(current, iterable), rewritten_for_library(func or operator.add), **options)


@overrides(iter, itertools.chain, itertools.islice, itertools.pairwise, when="called")
def _over_iterables(original: Function, *args: Any, **options: Any) -> Any:
    return original(*map(hooks.iterable, args), **options)


@overrides(copy.copy, when="called")
def _copy(original: Function, x: Any) -> Any:
    note_lent(x, result := original(current(x)))
    return result


@overrides(copy.deepcopy, when="called")
def _deepcopy(original: Function, x: Any, memo: dict[int, Any] | None = None) -> Any:
    memo = {key: array.copy() for key, array in superseded()} if memo is None else memo
    return original(with_current(x), memo)


def _define_operator(function: Function, hook: Callable[..., Any]) -> None:
    overrides(function, when="called")(lambda _, *args: hook(*args))


_define_operator(operator.getitem, hooks.read_item)
_define_operator(operator.setitem, lambda target, key, value: hooks.write_item(value, target, key))
for _operation, _name in operators.METHOD_NAMES.items():
    _define_operator(getattr(operator, f"__{_name}__"), operators.OPERATORS[_operation])
    _define_operator(
        getattr(operator, f"__i{_name}__"), operators.OPERATORS[f"INPLACE_{_operation}"]
    )
