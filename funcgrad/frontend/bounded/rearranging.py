"""Transposing, joining and sorting bounded arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import primitives as p
from ...ir import ArrayType, has_derivative, is_real_float
from ...primitives.reductions import identity
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, new_array, result_dtype
from ..tracer.operands import select
from ..tracer.overrides import dispatch
from .array import Bounded, as_bounded, cast_slab, from_slab
from .extents import Extent, all_in_use, bounds_of, require_equal
from .integers import Index, plus
from .routines import ROUTINES, routine_for
from .slabs import Slab
from .sweeps import assign


@routine_for(np.transpose)
def _transpose(a: Bounded, axes: Any = None) -> TracedArray:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return a.showing(a.region.rearranged(order))


@routine_for(np.swapaxes)
def _swapaxes(a: Bounded, axis1: int, axis2: int) -> TracedArray:
    order = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return _transpose(a, order)


@routine_for(np.flip)
def _flip(m: Bounded, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


@routine_for(np.ravel)
def _ravel(a: Bounded) -> Any:
    if a.ndim != 1:
        return NotImplemented
    (axis,), whole = a.region.axes, a.root.array
    is_dense = isinstance(axis.step, int) and axis.step == 1 and axis.follows == whole.ndim - 1
    if is_dense and whole.is_contiguous:
        return a
    a.storage.twin((result := a.copy()).storage)  # NumPy copies all but the shortest
    return result


ROUTINES[np.ndarray.flatten] = lambda a: a.copy() if a.ndim == 1 else NotImplemented


@routine_for(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int = 0) -> TracedArray:
    dtype = result_dtype(*map(as_traced, arrays))
    slabs = [cast_slab(as_bounded(x), dtype) for x in arrays]
    extents = [x._replace(mask=None) for x in slabs[0].extents]
    axis = normalize_axis_index(axis, len(extents))
    if any(len(x.extents) != len(extents) for x in slabs):
        raise ValueError("all the input arrays must have same number of dimensions")
    pieces = [x.extents[axis]._replace(mask=None) for x in slabs]
    is_window = all(x.is_fixed or x.is_window for x in pieces)
    length = functools.reduce(plus, (x.length for x in pieces))
    extents[axis] = Extent(sum(bounds_of(pieces)), length, None, is_window)
    joined = Slab.holding(p.zeros(ArrayType(bounds_of(extents), dtype)), extents)
    start: Index = 0
    for slab, piece in zip(slabs, pieces, strict=True):
        for k, pair in enumerate(zip(slab.extents, extents, strict=True)):
            if k != axis:
                require_equal(*pair, ValueError, "the input arrays differ along another axis")
        place = joined._replace(region=joined.region.moved(axis, start, piece))
        joined, start = Slab.holding(assign(place, slab), extents), plus(start, piece.length)
    return from_slab(joined)


@routine_for(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    arrays = [as_traced(x) for x in arrays]
    before = [slice(None)] * normalize_axis_index(axis, arrays[0].ndim + 1)
    return _concatenate([x[(*before, None)] for x in arrays], axis)


@routine_for(np.hstack)
def _hstack(tup: Sequence[Any]) -> Any:
    arrays = [x if np.ndim(x) else as_traced(x)[None] for x in tup]
    return _concatenate(arrays, min(np.ndim(arrays[0]) - 1, 1))


ROUTINES[np.column_stack] = lambda tup: _hstack(
    [x if x.ndim > 1 else x[:, None] for x in map(as_traced, tup)]
)
ROUTINES[np.vstack] = lambda tup: _concatenate(
    [x if x.ndim > 1 else x[None] for x in map(as_traced, tup)]
)


@routine_for(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    if axis is None:
        arr, values, axis = np.ravel(as_traced(arr)), np.ravel(as_traced(values)), 0
    return dispatch(np.concatenate, [arr, values], axis)


@routine_for(np.sort)
def _sort(a: Bounded, axis: int = -1) -> TracedArray:
    """The spare slots get a value that sorts last."""
    axis, extents = normalize_axis_index(axis, a.ndim), list(a.extents)
    nan = complex(np.nan, np.nan) if a.dtype.kind == "c" else np.nan
    last = np.array(nan if has_derivative(a.dtype) else identity("minimum", a.dtype), a.dtype)
    used, x = all_in_use(extents, [axis]), a.slab.padded()
    ordered = dispatch(np.sort, new_array(x if used is None else select(used, x, last)), axis)
    extents[axis] = extents[axis]._replace(mask=None)
    return from_slab(Slab.holding(ordered.operand, extents))


@routine_for(np.median)
def _median(a: Any) -> Any:
    if a.ndim != 1 or a.dtype.kind == "c":
        return NotImplemented
    ordered, size = (
        np.append(
            _sort(a if is_real_float(a.dtype) else a.astype(float)),
            a.dtype.type(np.nan) if is_real_float(a.dtype) else np.nan,
        ),
        a.size,
    )
    middle = (ordered[(size - 1) // 2] + ordered[size // 2]) / 2
    return np.where(np.isnan(ordered[size - 1]), np.nan, middle)[()]
