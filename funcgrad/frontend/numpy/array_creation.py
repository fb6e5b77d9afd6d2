"""Making arrays: copies, casts, the `*_like` functions and those that take `like=`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...ir.dims import Shape
from ..bounded import creation
from ..bounded.subscripts import hits
from ..tracer.array import TracedArray
from ..tracer.constants import supported_dtype, to_constant
from ..tracer.conversion import (
    as_traced,
    destination,
    new_array,
    operand_as,
    promotable,
    to_operand,
)
from ..tracer.errors import require_default
from ..tracer.mixed_numbers import converted
from ..tracer.operands import convert, require_castable, select
from ..tracer.overrides import Function, overrides
from ..tracer.values import known_value, released_value, value_if_known
from .indexing import fitted
from .ufuncs import as_mask


def as_shape(shape: Any) -> Shape:
    """An int or a sequence of ints as a tuple. A traced int is specialised on."""
    return tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))


def _require_c_order(order: str | None) -> None:
    require_default("order", order, None, "C", "K", "A")


@overrides(np.copy)
def copy(a: Any, order: str = "K") -> TracedArray:
    _require_c_order(order)
    return new_array(as_traced(a).operand)


@overrides(np.ndarray.copy)
def _copy_method(a: TracedArray, order: str = "C") -> TracedArray:
    return astype(a, a.dtype, order)


@overrides(np.astype, np.ndarray.astype)
def astype(
    x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> TracedArray:
    _require_c_order(order)
    array, dtype = as_traced(x), supported_dtype(dtype)
    require_castable(array.dtype, dtype, casting)
    wrap = TracedArray.holding if array.is_scalar else new_array
    if dtype != array.dtype:
        return wrap(converted(array, to_operand(array), dtype))
    return wrap(array.operand) if copy or array.weak else array


@overrides(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0
) -> TracedArray:
    _require_c_order(order)
    result = as_traced(object)
    dtype = result.dtype if dtype is None else supported_dtype(dtype)
    if copy or result.is_scalar or dtype != result.dtype:
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        result = new_array(operand_as(result, dtype))
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@overrides(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> TracedArray:
    return array(a, dtype, copy=copy, order=order)


@overrides(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> TracedArray:
    source = as_traced(a)
    is_contiguous = source.storage.in_c_order and source.is_contiguous
    return array(source, dtype, copy=None if is_contiguous else True, ndmin=1)


@overrides(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> TracedArray:
    _require_c_order(order)
    require_default("device", device, None, "cpu")
    value = as_traced(fill_value)
    dtype = value.dtype if dtype is None else supported_dtype(dtype)
    lengths = tuple(shape) if np.iterable(shape) else (shape,)
    if (found := creation.full(lengths, value, dtype)) is not None:
        return found
    if any(n < 0 for n in as_shape(shape)):
        raise ValueError("negative dimensions are not allowed")
    return new_array(fitted(value, as_shape(shape), dtype))


@overrides(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> TracedArray:
    model = as_traced(a)
    dtype = model.dtype if dtype is None else dtype
    return full(model.shape if shape is None else shape, fill_value, dtype, order)


def _define_filled(value: bool, by_shape: Function, by_model: Function) -> None:
    @overrides(by_shape)
    def filled(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
        return full(shape, value, np.dtype(dtype), order, device=device)

    @overrides(by_model)
    def filled_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
        return full_like(a, value, dtype, order, shape=shape)


_define_filled(False, np.zeros, np.zeros_like)
_define_filled(False, np.empty, np.empty_like)
_define_filled(True, np.ones, np.ones_like)


def _define_concrete(function: Function) -> None:
    """A function whose arguments decide its result's shape, so that their values are needed."""

    def plain(value: Any) -> Any:
        if not isinstance(value, TracedArray):
            return value
        known = released_value(value.operand, f"np.{function.__name__}")
        return known.item() if value.weak else known[()]

    @overrides(function)
    def concrete(*args: Any, **kwargs: Any) -> TracedArray:
        _require_c_order(kwargs.get("order"))
        if function is np.arange and not kwargs and (found := creation.arange(*args)) is not None:
            return found
        result = function(*map(plain, args), **{k: plain(value) for k, value in kwargs.items()})
        return new_array(to_constant(result, copy=False))


for _function in (np.arange, np.eye, np.identity, np.tri):
    _define_concrete(_function)


@overrides(np.nonzero)
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    mask = convert(to_operand(a), np.dtype(bool))
    if mask.shape and value_if_known(mask) is None:
        return tuple(hits(new_array(mask)))
    known = known_value(mask, "np.nonzero", "Keep the shape fixed with np.where(mask, x, 0).")
    return tuple(new_array(to_constant(index)) for index in np.nonzero(known))


@overrides(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = destination(dst), as_traced(src)
    given = (
        np.result_type(source.dtype.type(0).item(), target.dtype) if source.weak else source.dtype
    )
    require_castable(given, target.dtype, casting)
    values = fitted(promotable(src), target.shape, target.dtype)
    if where is not True:
        mask = fitted(TracedArray.holding(as_mask(where)), target.shape, np.dtype(bool))
        values = select(mask, values, target.operand)
    target.assign(values)


@overrides(np.ndarray.fill)
def fill(a: TracedArray, value: Any) -> None:
    a[...] = TracedArray.holding(fitted(value, (), a.dtype))
