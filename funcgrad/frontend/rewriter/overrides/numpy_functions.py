"""NumPy's callables that `__array_function__` and `__array_ufunc__` do not cover."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import numpy as np

from .... import tree
from ...numpy.complex_numbers import from_parts
from ...tracer.array import TracedArray
from ...tracer.constants import DTYPE_CODES
from ...tracer.conversion import as_traced, holds_tracer, operand_as, promotable, result_dtype
from ...tracer.overrides import Function, overrides
from ...tracer.ownership import pin, with_current
from ..calls import rewritten_for_library
from ..flow.lists import TracedList
from ..numpy_calls import call_library
from .iteration import as_list


@overrides(*{np.dtype(code).type for code in DTYPE_CODES}, when="called")
def _scalar(original: type, *args: Any) -> Any:
    if not holds_tracer(args):
        return original(*args)
    value = from_parts(*(as_traced(x).astype(float) for x in args)) if len(args) == 2 else args[0]
    return TracedArray.holding(operand_as(value, np.dtype(original)))


@overrides(np.isscalar, when="called")
def _isscalar(original: Function, element: Any) -> bool:
    return element.is_scalar if isinstance(element, TracedArray) else original(element)


@overrides(np.nditer, when="called")
def _nditer(original: Function, op: Any, *args: Any, **kwargs: Any) -> Any:
    for array in op if isinstance(op, list | tuple) else [op]:
        if isinstance(array, np.ndarray):
            pin(array, "np.nditer reads directly. Loop with np.ndenumerate or np.ndindex")
    return original(op, *args, **kwargs)


@overrides(np.fromiter, when="called")
def _fromiter(original: Function, iter: Any, dtype: Any, count: int = -1) -> Any:
    items = as_list(iter if count < 0 else itertools.islice(iter, count))
    if isinstance(items, TracedList):
        return items.array().astype(dtype)
    if holds_tracer(items) and len(items) >= count:
        return as_traced(items).astype(dtype)
    return original(items, dtype, count)


@overrides(type(np.r_).__getitem__, when="called")
def _joined(original: Function, joiner: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    entries = key if isinstance(key, tuple) else (key,)
    if not holds_tracer(entries) or any(isinstance(entry, str) for entry in entries):
        return original(joiner, key)
    parts = [promotable(np.r_[x] if isinstance(x, slice) else x) for x in entries]
    arrays = [np.atleast_1d(as_traced(x).astype(result_dtype(*parts))) for x in parts]
    if joiner is np.c_:
        arrays = [x[:, None] if x.ndim == 1 else x for x in arrays]
    return np.concatenate(arrays, axis=joiner.axis)


class _TracedResultError(Exception):
    pass


def _watching(vectorized: Any, function: Function) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        if holds_tracer(result := function(*args, **kwargs)):
            raise _TracedResultError
        return result

    return np.vectorize(call, vectorized.otypes, None, vectorized.excluded, vectorized.cache)


@overrides(np.vectorize.__call__, when="called")
def _vectorized(original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A Python loop, as it is in NumPy."""
    given = with_current(dict(enumerate(args)) | kwargs)
    looped = {key: x for key, x in given.items() if key not in self.excluded}
    arrays = {key: as_traced(x) if holds_tracer(x) else np.asarray(x) for key, x in looped.items()}
    if self.signature or self.pyfunc is None or not arrays:
        return original(self, *args, **kwargs)
    function = rewritten_for_library(self.pyfunc)
    if not holds_tracer(list(given.values())):
        with contextlib.suppress(_TracedResultError):  # as when a closure holds a traced value
            return original(_watching(self, function), *args, **kwargs)
    shape = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    arrays = {key: np.broadcast_to(x, shape) for key, x in arrays.items()}

    def result_at(index: tuple[int, ...]) -> Any:
        items = {k: x.item(index) if type(x) is np.ndarray else x[index] for k, x in arrays.items()}
        items = given | items
        return function(*[items[k] for k in range(len(args))], **{k: items[k] for k in kwargs})

    if not (results := list(map(result_at, np.ndindex(shape)))):
        return original(self, np.empty(shape))
    several = isinstance(results[0], tuple)
    columns = list(zip(*results, strict=True)) if several else [results]
    dtypes = self.otypes or [as_traced(column[0]).dtype for column in columns]
    stacked = [as_traced(x).astype(t).reshape(shape) for x, t in zip(columns, dtypes, strict=True)]
    return tuple(stacked) if several else stacked[0]


@overrides(
    tree.map, np.apply_along_axis, np.apply_over_axes, np.fromfunction, np.piecewise, when="called"
)
def _taking_functions(original: Function, *args: Any, **kwargs: Any) -> Any:
    def with_hooks(value: Any) -> Any:
        if original is np.piecewise and type(value) in (list, tuple):
            return type(value)(map(with_hooks, value))
        return rewritten_for_library(value) if callable(value) else value

    count = 1 if original is tree.map else len(args)
    return call_library(original, *map(with_hooks, args[:count]), *args[count:], **kwargs)
