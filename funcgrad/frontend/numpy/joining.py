"""Joining arrays, splitting them and rolling them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import primitives as p
from ..tracer.array import TracedArray
from ..tracer.choices import is_chosen
from ..tracer.constants import supported_dtype
from ..tracer.conversion import as_traced, deliver, new_array, to_operand
from ..tracer.mixed_numbers import converted
from ..tracer.operands import convert, require_castable
from ..tracer.overrides import overrides
from .array_creation import as_shape, astype
from .indexing import take
from .shapes import moveaxis, ravel, reshape


@overrides(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: Any = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> TracedArray:
    pieces = [to_operand(ravel(x) if axis is None else x) for x in arrays]
    if not pieces:
        raise ValueError("need at least one array to concatenate")
    first = pieces[0].shape
    if not first:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(0 if axis is None else axis, len(first))
    dtypes = {piece.dtype for piece in pieces}
    dtype = supported_dtype(np.result_type(*dtypes) if dtype is None else dtype)
    for given in dtypes:
        require_castable(given, dtype, casting)
    for shape in {piece.shape for piece in pieces}:
        if len(shape) != len(first) or any(n != first[k] for k, n in enumerate(shape) if k != axis):
            raise ValueError(
                f"arrays of shapes {first} and {shape} cannot be concatenated along axis {axis}"
            )
    return deliver(new_array(p.concatenate([convert(x, dtype) for x in pieces], axis)), out)


@overrides(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **options: Any) -> TracedArray:
    arrays = list(arrays)
    pieces = [to_operand(x) for x in arrays]
    shapes = {piece.shape for piece in pieces}
    if len(shapes) != 1:
        raise ValueError(f"need arrays of one shape to stack, not of {sorted(shapes)}")
    (shape,) = shapes
    if not shape and not options:
        dtype = np.result_type(*{piece.dtype for piece in pieces})
        pairs = zip(arrays, pieces, strict=True)
        pieces = [converted(x, piece, dtype) if is_chosen(x) else piece for x, piece in pairs]
    axis = normalize_axis_index(axis, len(shape) + 1)
    slabs = [new_array(p.reshape(x, (*shape[:axis], 1, *shape[axis:]))) for x in pieces]
    return concatenate(slabs, axis, out, **options)


@overrides(np.vstack)
def vstack(tup: Any, **options: Any) -> TracedArray:
    return concatenate([np.atleast_2d(as_traced(x)) for x in tup], 0, **options)


@overrides(np.hstack)
def hstack(tup: Any, **options: Any) -> TracedArray:
    pieces = [np.atleast_1d(as_traced(x)) for x in tup]
    return concatenate(pieces, 1 if pieces and pieces[0].ndim > 1 else 0, **options)


@overrides(np.dstack)
def dstack(tup: Any) -> TracedArray:
    return concatenate([np.atleast_3d(as_traced(x)) for x in tup], 2)


@overrides(np.column_stack)
def column_stack(tup: Any) -> TracedArray:
    pieces = map(as_traced, tup)
    return concatenate([reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in pieces], 1)


@overrides(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    return concatenate([arr, values], axis)


@overrides(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[TracedArray]:
    array, cuts = as_traced(ary), as_shape(indices_or_sections)
    length = array.shape[axis]
    if not np.iterable(indices_or_sections):
        (count,) = cuts
        if count <= 0:
            raise ValueError("number sections must be larger than 0.")
        cuts = tuple(k * (length // count) + min(k, length % count) for k in range(1, count))
    before = [slice(None)] * normalize_axis_index(axis, array.ndim)
    bounds = zip((0, *cuts), (*cuts, length), strict=True)
    return [array[(*before, slice(start, stop))] for start, stop in bounds]


@overrides(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[TracedArray]:
    array = as_traced(ary)
    if not np.iterable(indices_or_sections) and array.shape[axis] % int(indices_or_sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(array, indices_or_sections, axis)


@overrides(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[TracedArray, ...]:
    return tuple(moveaxis(x, axis, 0))


@overrides(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    array = as_traced(a)
    if axis is None:
        return reshape(roll(ravel(array), shift, 0), array.shape)
    axes = normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    if isinstance(shift, TracedArray) and shift.is_scalar and not shift.weak:
        for k in axes:  # a shift that is data has no windows that are known while tracing
            array = take(array, (np.arange(array.shape[k]) - shift) % array.shape[k], k)
        return astype(array, array.dtype)
    x = to_operand(array)
    for step, k in np.broadcast(as_shape(shift), axes):
        if length := x.shape[k]:
            cut, along = -operator.index(step) % length, int(k)
            if cut:
                parts = range(cut, length), range(cut)
                x = p.concatenate([p.slice_along(x, along, part) for part in parts], along)
    return new_array(x)
