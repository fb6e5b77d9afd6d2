"""Arrays that are made of a list of rows. If the list is empty, NumPy's has the shape `(0,)`.

Ours keeps all its axes, so any use that could tell the two apart assumes that there is a row.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...ir import Operand
from ..tracer.array import TracedArray
from ..tracer.assumptions import assume, refuse_unless
from ..tracer.conversion import new_array
from ..tracer.overrides import Function, dispatch
from ..tracer.state import state
from ..tracer.values import value_if_visible
from .array import Bounded

_EMPTY = (
    "this array was made of a list that is empty, so it has the shape (0,) and not that of its "
    "rows. Test the length of the list first."
)
_KEEP_SHAPE = {np.array, np.asarray, np.asanyarray, np.copy, np.ndarray.copy, np.ndarray.astype}
_OF_ALL_ELEMENTS = {
    *(np.sum, np.prod, np.mean, np.std, np.var, np.max, np.min, np.any, np.all, np.size),
    *(np.nansum, np.count_nonzero, np.linalg.norm),
}


def first_rows(padded: TracedArray, count: Any) -> TracedArray:
    """What `np.array` makes of a list of the first rows. Their number may be traced."""
    if type(count) is int:
        return new_array(padded[:count].operand if count else np.zeros(0))
    rows = Bounded.of(padded, [count.operand, *[None] * (padded.ndim - 1)])
    if padded.ndim == 1:
        return rows
    if state.is_wary or value_if_visible(count.operand) is not None:
        return rows if count > 0 else new_array(np.zeros(0))
    rows.listed = count.operand
    return rows


def require_rows(array: Any) -> None:
    """Before a use that shows how many axes an array has."""
    if is_listed(array) and not assume(has_rows := TracedArray.holding(array.listed) > 0, _EMPTY):
        refuse_unless(has_rows, _EMPTY)


def is_listed(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(type(x) is Bounded and x.listed is not None for x in value)
    return type(value) is Bounded and value.listed is not None


def _unlisted(value: Any) -> Any:
    if not is_listed(value):
        return value
    if type(value) is Bounded:
        return Bounded(value.root, value.region)
    return type(value)(map(_unlisted, value))


def _is_elementwise(function: Function, args: Any, count: Operand) -> bool:
    """Whether NumPy's result has the shape `(0,)` too, if the list is empty."""
    if function is operator.getitem:
        return type(args[1]) is slice
    if isinstance(function, np.ufunc) and function.signature is None and function.nout == 1:
        return all(getattr(x, "listed", None) is count or not np.ndim(_unlisted(x)) for x in args)
    return function in _KEEP_SHAPE


def _fails_if_empty(function: Function, args: Any) -> bool:
    """Whether it picks one row, and so raises `IndexError` for either shape."""
    if function is not operator.getitem:
        return False
    index = args[1][0] if type(args[1]) is tuple and args[1] else args[1]
    is_traced = type(index) is TracedArray and index.is_scalar and index.dtype.kind in "iu"
    return is_traced or type(index) is int


def call_on_listed(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    arrays = [y for x in args for y in (x if type(x) in (list, tuple) else [x])]
    arrays = [x for x in arrays if type(x) is Bounded and x.listed is not None]
    count, is_alone = arrays[0].listed, len(arrays) == 1 and arrays[0] is args[0]
    is_direct = is_alone or (isinstance(function, np.ufunc) and Bounded in map(type, args))
    is_plain = is_direct and kwargs.keys() <= {"dtype"}
    keeps_shape = is_plain and _is_elementwise(function, args, count)
    is_total = function in _OF_ALL_ELEMENTS and len(args) == 1
    if not (keeps_shape or (is_plain and (is_total or _fails_if_empty(function, args)))):
        for each in arrays:
            require_rows(each)
    result = dispatch(function, *map(_unlisted, args), **kwargs)
    if keeps_shape and type(result) is Bounded:
        result.listed = count
    return result
