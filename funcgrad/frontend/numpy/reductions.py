"""Sums, extremes, moments and their running forms."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import primitives as p
from ...ir import bind, has_derivative, is_real_float
from ...ir.dims import Shape
from ...primitives.reductions import identity
from ...primitives.ties import choice_p
from ..bounded.reductions import FOLDS, fold_in
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, deliver, new_array, to_operand
from ..tracer.operands import convert, select
from ..tracer.overrides import Function, dispatch, overrides
from .complex_numbers import squared_magnitude
from .indexing import fitted
from .support import frozen, tied
from .ufuncs import as_mask

_BOOL = np.dtype(bool)


def _axes(axis: Any, ndim: int) -> Shape:
    if axis is None:
        return tuple(range(ndim))
    if isinstance(axis, tuple):
        return normalize_axis_tuple(axis, ndim)
    axis = operator.index(axis)
    return () if ndim == 0 and axis in (0, -1) else (normalize_axis_index(axis, ndim),)


def _kept(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def fold(
    ufunc: np.ufunc,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = to_operand(a)
    axes = _axes(axis, x.ndim)
    op, dtype = fold_in(ufunc, x.dtype, dtype)
    if ufunc.identity is None and initial is None:
        if where is not True:
            raise ValueError(f"{op} has no identity, so a where mask needs 'initial'")
        if any(x.shape[k] == 0 for k in axes):
            raise ValueError(f"zero-size array to reduction operation {op} which has no identity")
    x = convert(x, dtype)
    if where is not True:
        mask = fitted(new_array(as_mask(where)), x.shape, _BOOL)
        x = select(mask, x, np.array(identity(op, dtype)))
    folded = p.reduce(x, op, axes)
    if op == "add" and not axes and has_derivative(dtype):  # even this sum starts from 0.0
        folded = p.add(folded, np.broadcast_to(np.zeros((), dtype), x.shape))
    result = TracedArray.holding(p.reshape(folded, _kept(x.shape, axes)) if keepdims else folded)
    if initial is not None:
        result = ufunc(result, new_array(fitted(initial, (), dtype)))
    return deliver(result, out)


def running(
    ufunc: np.ufunc, /, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> TracedArray:
    array = as_traced(a)
    x = to_operand(array.ravel() if axis is None or not array.ndim else array)
    op, dtype = fold_in(ufunc, x.dtype, dtype)
    axis = normalize_axis_index(0 if axis is None else axis, x.ndim)
    return deliver(new_array(p.accumulate(convert(x, dtype), op, axis)), out)


def _define_methods(ufunc: np.ufunc) -> None:
    @overrides(ufunc.reduce)
    def reduce(array: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
        return fold(ufunc, array, axis, *args, **kwargs)

    @overrides(ufunc.accumulate)
    def accumulate(array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        if not as_traced(array).ndim:
            raise TypeError("cannot accumulate on a scalar")
        return running(ufunc, array, operator.index(axis), dtype, out)


def _define_extreme(ufunc: np.ufunc, *functions: Function) -> None:
    @overrides(*functions)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return fold(ufunc, a, axis, None, out, keepdims, initial, where)


for _ufunc in FOLDS:
    _define_methods(_ufunc)
overrides(np.sum)(functools.partial(fold, np.add))
overrides(np.prod)(functools.partial(fold, np.multiply))
overrides(np.cumsum)(functools.partial(running, np.add))
overrides(np.cumprod)(functools.partial(running, np.multiply))
_define_extreme(np.maximum, np.max, np.amax)
_define_extreme(np.minimum, np.min, np.amin)
_define_extreme(np.logical_or, np.any)
_define_extreme(np.logical_and, np.all)


def _define_position(function: Function, ufunc: np.ufunc) -> None:
    @overrides(function)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        """The first place that holds the extreme. As in NumPy, a NaN is the extreme."""
        array = as_traced(a)
        flat = axis is None or not array.ndim
        x: Any = array.ravel() if flat else array
        along = normalize_axis_index(0 if axis is None else axis, x.ndim)
        if x.shape[along] == 0:
            raise ValueError(f"attempt to get {function.__name__} of an empty sequence")
        if is_real_float(x.dtype):
            best = new_array(bind(choice_p, to_operand(fold(ufunc, x, along))))
            x = frozen(x)
            wins = tied(x, np.expand_dims(best, along))
        else:
            x = frozen(x)
            wins = tied(x, fold(ufunc, x, along, keepdims=True))
        if has_derivative(x.dtype):
            wins |= np.isnan(x)
        places = np.where(wins, new_array(p.iota(x.shape, along)), x.shape[along] - 1)
        first = fold(np.minimum, places, along, keepdims=keepdims and not flat)
        return deliver(first.reshape((1,) * array.ndim) if keepdims and flat else first, out)


_define_position(np.argmax, np.maximum)
_define_position(np.argmin, np.minimum)


def _count(x: TracedArray, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(x.shape[k] for k in _axes(axis, x.ndim))
    return fold(np.add, dispatch(np.broadcast_to, where, x.shape), axis, np.int64, None, keepdims)


def _divided(total: TracedArray, count: Any) -> TracedArray:
    if not has_derivative(total.dtype):
        return (total / count).astype(total.dtype)
    return total / as_traced(count).astype(total.dtype)


@overrides(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> TracedArray:
    x = as_traced(a)
    if dtype is None and not has_derivative(x.dtype):
        dtype = np.float64
    total = fold(np.add, x, axis, dtype, keepdims=keepdims, where=where)
    return deliver(_divided(total, _count(x, axis, keepdims, where)), out)


@overrides(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> TracedArray:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    x = new_array(to_operand(a))
    if dtype is None and not has_derivative(x.dtype):
        dtype = np.float64
    if mean is None:
        mean = dispatch(np.mean, x, axis, dtype, keepdims=True, where=where)
    total = fold(np.add, squared_magnitude(x - mean), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(x, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_divided(total, np.maximum(freedom, 0)), out)


def root_of(square: TracedArray) -> TracedArray:
    """The root of a sum of squares, whose slope at zero is zero."""
    result: TracedArray = dispatch(np.sqrt, square).astype(square.dtype)
    return flat_at_zero(result, square) if has_derivative(square.dtype) else result


def flat_at_zero(size: TracedArray, power: TracedArray) -> TracedArray:
    """A norm, with the convention of a kink where its `power` is zero."""
    return TracedArray.holding(dispatch(np.where, tied(power, 0), 0, size).operand)


@overrides(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> TracedArray:
    return deliver(root_of(var(a, axis, dtype, None, *args, **kwargs)), out)


@overrides(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return fold(np.add, dispatch(np.diagonal, a, offset, axis1, axis2), -1, dtype, out)
