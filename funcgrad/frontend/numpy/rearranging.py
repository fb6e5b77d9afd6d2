"""Repeating, inserting, deleting, turning and tiling."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..tracer.conversion import as_traced, new_array, operand_as
from ..tracer.errors import require_default
from ..tracer.overrides import Function, overrides
from .array_creation import as_shape
from .shapes import outline
from .support import Array, filled, known, known_truth, owned


def _with_rank(x: Array, ndim: int) -> Array:
    return x.reshape((1,) * (ndim - x.ndim) + x.shape)


def _along_one_axis(a: Any, axis: Any) -> tuple[Array, int]:
    """The array and the axis, where `None` stands for the only axis of the flattened array."""
    x = owned(a)
    return (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


@overrides(np.tile)
def tile(A: Any, reps: Any) -> Array:  # noqa: N803 (NumPy's name)
    counts = as_shape(reps)
    x = _with_rank(owned(A), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spaced = x.reshape([k for n in x.shape for k in (1, n)])
    tiled = np.broadcast_to(spaced, [k for pair in pairs for k in pair])
    return owned(owned(tiled).reshape([count * n for count, n in pairs]))


@overrides(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    x, axis = _along_one_axis(np.atleast_1d(owned(a)), axis)
    counts = known(repeats, "repeat")
    if np.size(counts) != 1:
        return np.take(x, np.repeat(np.arange(x.shape[axis]), counts), axis)
    count, before, after = len(np.repeat(False, counts)), x.shape[:axis], x.shape[axis + 1 :]
    copies = np.broadcast_to(np.expand_dims(x, axis + 1), (*before, x.shape[axis], count, *after))
    return owned(owned(copies).reshape(*before, x.shape[axis] * count, *after))


@overrides(np.resize)
def resize(a: Any, new_shape: Any) -> Array:
    x, shape = owned(a).ravel(), as_shape(new_shape)
    if any(n < 0 for n in shape):
        raise ValueError("all elements of `new_shape` must be non-negative")
    if not x.size:
        return filled(shape, 0, x.dtype)
    size = math.prod(shape)
    return tile(x, -(-size // x.size))[:size].reshape(shape)


@overrides(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    x, axis = _along_one_axis(arr, axis)
    places = np.arange(x.shape[axis])
    if not isinstance(obj, slice) and np.ndim(obj) == 0 and as_traced(obj).dtype.kind == "i":
        gone = as_traced(places)[obj]  # one element goes wherever it is, so no value is needed
        return np.take(x, places[:-1] + (places[:-1] >= gone), axis)
    return np.take(x, np.delete(places, known(obj, "delete")), axis)


@overrides(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    x, axis = _along_one_axis(arr, axis)
    places, length = known(obj, "insert"), x.shape[axis]
    new = _with_rank(new_array(operand_as(values, x.dtype)), x.ndim)
    count = len(np.insert(np.empty(length, bool), places, False)) - length
    if count == 1:  # all the values go in at one place
        new = (
            np.moveaxis(new, 0, axis)
            if np.ndim(places) == 0 and not isinstance(places, slice)
            else new
        )
        count = new.shape[axis]
    new = np.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(length), places, np.arange(length, length + count))
    return np.take(np.concatenate([x, new], axis), order, axis)


@overrides(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb", axis: Any = None) -> Array:
    x, values = as_traced(filt), np.asarray(known_truth(filt, "trim_zeros"))
    shape = np.trim_zeros(values, trim, **({} if axis is None else {"axis": axis})).shape
    trims_front = "f" in trim.lower() and values.any()
    starts = np.argwhere(values).min(0) if trims_front else [0] * x.ndim
    parts = zip(starts, shape, x.shape, strict=True)
    return x[tuple(slice(at, at + n) if n < whole else slice(None) for at, n, whole in parts)]


@overrides(sliding_window_view)
def _windows(x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False) -> Array:
    require_default("writeable", writeable, False)
    source, widths = as_traced(x), as_shape(window_shape)
    sliding_window_view(outline(source), widths, axis)  # for its errors
    axes = (
        range(source.ndim) if axis is None else normalize_axis_tuple(axis, source.ndim, None, True)
    )
    return source.viewed(source.full_view.in_windows(widths, axes), readonly=True)


def _of_rank(a: Any, least: int, name: str) -> Array:
    x = as_traced(a)
    if x.ndim < least:
        raise ValueError(f"{name} only works on arrays of {least} or more dimensions")
    return x


overrides(np.flipud)(lambda m: _of_rank(m, 1, "flipud")[::-1])
overrides(np.fliplr)(lambda m: _of_rank(m, 2, "fliplr")[:, ::-1])


@overrides(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    x: Array = as_traced(m)
    first, second = normalize_axis_tuple(axes, x.ndim)
    for _ in range(operator.index(k) % 4):
        x = np.swapaxes(np.flip(x, second), first, second)
    return x[...]


@overrides(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    x = as_traced(a)
    numbered = np.empty(tuple(range(x.ndim)), bool)  # each axis is as long as its number
    return x.transpose(np.rollaxis(numbered, axis, start).shape)


def _define_split(function: Function, axis: int, least_rank: int) -> None:
    @overrides(function)
    def split(ary: Any, indices_or_sections: Any) -> list[Array]:
        x = _of_rank(ary, least_rank, function.__name__)
        return np.split(x, indices_or_sections, min(axis, x.ndim - 1))


_define_split(np.vsplit, 0, least_rank=2)
_define_split(np.hsplit, 1, least_rank=1)
_define_split(np.dsplit, 2, least_rank=3)


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists go, and the highest rank in them."""
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks, not tuples")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    found = [_nesting(each) for each in blocks]
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("lists of blocks must have one depth, and must not be empty")
    return found[0][0] + 1, max(rank for _, rank in found)


@overrides(np.block)
def block(arrays: Any) -> Array:
    depth, rank = _nesting(arrays)

    def joined(blocks: Any, levels: int) -> Array:
        if not levels:
            return _with_rank(owned(blocks), max(depth, rank))
        return np.concatenate([joined(each, levels - 1) for each in blocks], -levels)

    return joined(arrays, depth)
