"""Rearranging axes. Results are views wherever NumPy's are."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import primitives as p
from ...ir.dims import Shape
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, new_array, result_dtype
from ..tracer.errors import require_default
from ..tracer.operands import broadcasts_to, common_shape
from ..tracer.overrides import Function, overrides
from ..tracer.views import View, only_unit_axes_differ
from .array_creation import as_shape


def outline(a: TracedArray) -> Any:
    """An ndarray of the same shape and no memory, on which NumPy works out shapes and errors."""
    return np.broadcast_to(np.False_, a.shape)


def _rearranged(a: TracedArray, view: View) -> TracedArray:
    return TracedArray.holding(a.operand) if a.is_scalar and not view.shape else a.viewed(view)


overrides(np.shape)(lambda a: as_traced(a).shape)
overrides(np.ndim)(lambda a: as_traced(a).ndim)
overrides(np.size)(lambda a, axis=None: np.size(outline(as_traced(a)), axis))
overrides(np.iscomplexobj)(lambda x: as_traced(x).dtype.kind == "c")
overrides(np.isrealobj)(lambda x: as_traced(x).dtype.kind != "c")


@overrides(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return result_dtype(*arrays_and_dtypes)


@overrides(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> TracedArray:
    require_default("order", order, "C", "F")
    array = as_traced(a)
    shape = outline(array).reshape(as_shape(shape)).shape
    if order == "F":
        return transpose(reshape(transpose(array), shape[::-1], copy=copy))
    if not (copy or array.storage.in_c_order or only_unit_axes_differ(shape, array.shape)):
        require_default("copy", copy, None)
        return _twin(array, shape)
    view = None if copy else array.full_view.reshaped(shape)
    if view is not None:
        return _rearranged(array, view)
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _copy(array, shape)


def _copy(array: TracedArray, shape: Shape) -> TracedArray:
    return new_array(p.reshape(array.operand, shape))


def _twin(array: TracedArray, shape: Shape) -> TracedArray:
    result = _copy(array, shape)
    array.storage.twin(result.storage)
    return result


@overrides(np.ndarray.reshape)
def _reshape_method(a: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@overrides(np.ravel)
def ravel(a: Any, order: str = "C") -> TracedArray:
    require_default("order", order, "C", "F")
    array = transpose(a) if order == "F" else as_traced(a)
    if not array.storage.in_c_order:
        return _twin(array, (array.size,))
    return reshape(array, -1, copy=None if array.is_contiguous else True)


@overrides(np.ndarray.flatten)
def flatten(a: Any, order: str = "C") -> TracedArray:
    return reshape(a, -1, order, copy=True)


@overrides(np.transpose)
def transpose(a: Any, axes: Any = None) -> TracedArray:
    array = as_traced(a)
    order = tuple(range(array.ndim))[::-1] if axes is None else as_shape(axes)
    shape = outline(array).transpose(order).shape
    order = normalize_axis_tuple(order, array.ndim)
    destinations = [order.index(axis) for axis in range(array.ndim)]
    return _rearranged(array, array.full_view.rearranged(shape, destinations))


@overrides(np.ndarray.transpose)
def _transpose_method(a: Any, *axes: Any) -> TracedArray:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@overrides(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> TracedArray:
    array = as_traced(a)
    order = list(range(array.ndim))
    first, second = normalize_axis_tuple((axis1, axis2), array.ndim, allow_duplicate=True)
    order[first], order[second] = second, first
    return transpose(array, order)


@overrides(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> TracedArray:
    return swapaxes(x, -1, -2)


@overrides(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    array = as_traced(a)
    numbered = np.empty(tuple(range(array.ndim)), bool)  # each axis is as long as its number
    return transpose(array, np.moveaxis(numbered, as_shape(source), as_shape(destination)).shape)


@overrides(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> TracedArray:
    array = as_traced(a)
    return reshape(array, outline(array).squeeze(None if axis is None else as_shape(axis)).shape)


@overrides(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> TracedArray:
    array = as_traced(a)
    return reshape(array, np.expand_dims(outline(array), as_shape(axis)).shape)


def _define_at_least(function: Function) -> None:
    @overrides(function)
    def at_least(*arrays: Any) -> Any:
        results = tuple(reshape(x, function(outline(x)).shape) for x in map(as_traced, arrays))
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _define_at_least(_function)


@overrides(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> TracedArray:
    x, shape = as_traced(array), as_shape(shape)
    if not broadcasts_to(x.shape, shape) or any(n < 0 for n in shape):
        raise ValueError(f"cannot broadcast an array of shape {x.shape} to shape {shape}")
    kept = [k if shape[k] == n else None for k, n in enumerate(x.shape, len(shape) - x.ndim)]
    return x.viewed(x.full_view.rearranged(shape, kept), readonly=True)


@overrides(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[TracedArray, ...]:
    arrays = [as_traced(x) for x in args]
    shape = common_shape(*[x.shape for x in arrays])
    return tuple(x[...] if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@overrides(np.flip)
def flip(m: Any, axis: Any = None) -> TracedArray:
    array = as_traced(m)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim))]


@overrides(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TracedArray:
    array, offset = as_traced(a), operator.index(offset)
    shape = outline(array).diagonal(offset, axis1, axis2).shape
    rows, columns = (normalize_axis_index(axis, array.ndim) for axis in (axis1, axis2))
    starts = {rows: max(-offset, 0), columns: max(offset, 0)}
    square = array.full_view.sliced(
        [
            slice(starts[k], starts[k] + shape[-1]) if k in starts else slice(None)
            for k in range(array.ndim)
        ]
    )
    others = iter(range(array.ndim))
    destinations = [len(shape) - 1 if k in starts else next(others) for k in range(array.ndim)]
    return array.viewed(square.rearranged(shape, destinations), readonly=True)
