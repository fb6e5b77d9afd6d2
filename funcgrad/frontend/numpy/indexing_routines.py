"""Choosing elements by index or by condition, to read or to write."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..tracer.conversion import as_traced, deliver, destination, promotable
from ..tracer.overrides import overrides
from . import indexing
from .numerical_ranges import as_indices, bounded
from .support import Array, finished, known_truth, owned, pick, require


def _wrapped(indices: Any, length: int, mode: str) -> Array:
    """Indices for a subscript, which itself checks them and takes negative ones."""
    index = as_indices(indices)
    return index if mode == "raise" else bounded(index, length, mode)


@overrides(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Array:
    x = np.atleast_1d(as_traced(a))
    if mode != "raise":
        length = x.size if axis is None else x.shape[normalize_axis_index(axis, x.ndim)]
        if not length and np.size(indices):
            raise IndexError("cannot do a non-empty take from an empty axes.")
        indices = _wrapped(indices, length, mode)
    return deliver(indexing.take(x, indices, axis), out)


def _along_axis_key(x: Array, indices: Any, axis: int) -> tuple[Array, ...]:
    index, axis = owned(indices), normalize_axis_index(axis, x.ndim)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    others = list(np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True))
    return (*others[:axis], index, *others[axis + 1 :])


@overrides(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    x = owned(arr).ravel() if axis is None else owned(arr)
    return x[_along_axis_key(x, indices, axis or 0)]


@overrides(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target = destination(arr)
    x = owned(target).ravel() if axis is None else owned(target)
    x[_along_axis_key(x, indices, axis or 0)] = values
    target[...] = x.reshape(target.shape)


@overrides(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target, values = destination(a), owned(v)
    flat, index = owned(target).flatten(), _wrapped(ind, target.size, mode).ravel()
    if values.size:
        flat[index] = np.resize(values, index.size)
    target[...] = flat.reshape(target.shape)


def _mask_for(target: Array, mask: Any) -> Array:
    if np.size(mask) != target.size:
        raise ValueError("mask and data must be the same size")
    return owned(mask).astype(bool).reshape(target.shape)


@overrides(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target: Array = destination(a)
    chosen = _mask_for(target, mask)
    if np.size(values):
        np.copyto(target, np.resize(owned(values), target.shape), "unsafe", chosen)


@overrides(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target: Array = destination(arr)
    chosen, values = _mask_for(target, mask), owned(vals).ravel()
    if not values.size:
        require(~chosen, ValueError, "Cannot insert from an empty array!")
        return
    turns = (np.cumsum(chosen) - 1) % values.size
    np.copyto(target, pick(values, turns).reshape(target.shape), "unsafe", chosen)


@overrides(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Array:
    mask = known_truth(condition, "compress")
    if np.ndim(mask) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, np.flatnonzero(mask), axis, out)


@overrides(np.ndarray.compress)
def _compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Array:
    return compress(condition, a, axis, out)


@overrides(np.extract)
def extract(condition: Any, arr: Any) -> Array:
    return compress(np.ravel(known_truth(condition, "extract")), arr)


@overrides(np.choose, np.ndarray.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    if isinstance(choices, list | tuple):
        dtype = np.result_type(*map(promotable, choices))
        choices = np.stack(np.broadcast_arrays(*[owned(x).astype(dtype) for x in choices]))
    table = np.moveaxis(owned(choices), 0, -1)
    index = bounded(as_indices(a), table.shape[-1], mode)
    shape = np.broadcast_shapes(index.shape, table.shape[:-1])
    table = np.broadcast_to(table, (*shape, table.shape[-1]))
    return deliver(finished(pick(table, np.broadcast_to(index, shape))), out)


@overrides(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("need as many cases as conditions, and at least one")
    choices = [promotable(x) for x in (*choicelist, default)]
    result = owned(choices[-1]).astype(np.result_type(*choices))
    for condition, choice in reversed(list(zip(condlist, choices, strict=False))):
        if as_traced(condition).dtype != bool:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        result = np.where(condition, choice, result)
    return result
