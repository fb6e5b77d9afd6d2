"""Recovering a `View` from the address and strides of an ndarray."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ...ir.dims import Shape
from .constants import Constant
from .views import Parent, View


def in_memory_order(array: Constant) -> Constant:
    """An array that owns its memory, transposed so that it is in C order."""
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def view_into(base: Constant, array: Constant) -> View | None:
    """The part of `base` that `array` shows, if a `View` can say it.

    The base is in C order, or is the real or imaginary part of an array that is.
    """
    distances = (array.ctypes.data - base.ctypes.data, *array.strides)
    unit = base.itemsize if base.flags.c_contiguous else 2 * base.itemsize
    if array.dtype != base.dtype or any(each % unit for each in distances):
        return None
    offset, *strides = (each // unit for each in distances)
    steps = {axis: step for axis, step in enumerate(strides) if step and array.shape[axis] > 1}

    # The array may be a part of the base, or of the base under a shape that its strides suggest.
    sizes = [base.size, *sorted(set(map(abs, steps.values())) | {1}, reverse=True)]
    suggested = tuple(outer // inner for outer, inner in itertools.pairwise(sizes))
    whole = View.of(Parent(base.shape))
    for shape in (base.shape, suggested, (base.size,)):
        reshaped = whole.reshaped(shape) if math.prod(shape) == base.size else None
        if reshaped is not None and (view := _part(reshaped, array.shape, offset, steps)):
            return view

    # Or of a stretch of the base under such a shape, as is `base[2:6].reshape(2, 2)`.
    spans = [step * (array.shape[axis] - 1) for axis, step in steps.items()]
    low, high = (offset + sum(end(span, 0) for span in spans) for end in (min, max))
    flat, row = whole.reshaped((base.size,)), sizes[1]
    for start in range(low, max(low - row, -1), -1):
        rows = (high - start) // row + 1
        if flat and start + rows * row <= base.size and math.prod(suggested[1:]) == row:
            stretch = flat.sliced([slice(start, start + rows * row)])
            reshaped = stretch.reshaped((rows, *suggested[1:]))
            if reshaped and (view := _part(reshaped, array.shape, offset - start, steps)):
                return view
    return None


def _part(whole: View, shape: Shape, offset: int, steps: dict[int, int]) -> View | None:
    """The view whose axes each move along a different one of `whole`, without wrapping round."""
    extents, units = whole.shape, whole.strides
    starts = [int(start) for start in np.unravel_index(offset, extents)]
    key = [slice(start, start + 1) for start in starts]
    destinations: list[int | None] = [None] * len(extents)
    for axis, step in steps.items():
        k = next((k for k, unit in enumerate(units) if unit and step % unit == 0), None)
        if k is None or destinations[k] is not None:
            return None
        stop = starts[k] + shape[axis] * (step // units[k])
        key[k], destinations[k] = (
            slice(starts[k], stop if stop >= 0 else None, step // units[k]),
            axis,
        )
        if len(range(extents[k])[key[k]]) != shape[axis]:
            return None
    return whole.sliced(key).rearranged(shape, destinations)
