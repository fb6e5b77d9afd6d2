"""Evenly spaced numbers, grids of coordinates, and conversions of indices."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ...ir import has_derivative
from ..tracer.conversion import as_traced, promotable
from ..tracer.errors import require_default
from ..tracer.overrides import overrides
from .array_creation import as_shape
from .support import Array, filled, finished, known, owned, positions, require


@overrides(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    require_default("device", device, None, "cpu")
    if (num := operator.index(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = np.result_type(as_traced(start), as_traced(stop), 1.0)
    first, last = owned(start).astype(working), owned(stop).astype(working)
    span, gaps = last - first, num - 1 if endpoint else num
    counts = positions((num, *span.shape))
    step = span / gaps if gaps > 0 else math.nan
    points = counts.astype(working) * (step if gaps > 0 else span) + first
    if endpoint and num > 1:
        points = np.where(counts == num - 1, last, points)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = owned(np.moveaxis(points, 0, axis))
    return (points, step) if retstep else points


@overrides(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    base = promotable(base)
    exponents = linspace(start, stop, num, endpoint, axis=-1)
    powers = np.moveaxis((base[..., None] if np.ndim(base) else base) ** exponents, -1, axis)
    return owned(powers if dtype is None else powers.astype(dtype))


@overrides(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    first, last = owned(start), owned(stop)
    require((first != 0) & (last != 0), ValueError, "Geometric sequence cannot include zero")
    working = np.result_type(first, last, 1.0, np.dtype(dtype))
    sign = np.sign(first.astype(working))
    first, last = first / sign, last / sign
    points = logspace(np.log10(first), np.log10(last), num, endpoint)
    points[:1] = first  # exactly, which the logarithm would not give back
    if endpoint and num > 1:
        points[-1] = last
    return owned(np.moveaxis(points * sign, 0, axis).astype(working if dtype is None else dtype))


@overrides(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids: Any = [
        (owned(x) if copy else as_traced(x)).reshape(
            [-1 if k == axis else 1 for k in range(len(xi))]
        )
        for x, axis in zip(xi, axes, strict=True)
    ]
    if not sparse:
        grids = np.broadcast_arrays(*grids)
    return tuple(map(owned, grids) if copy else grids)


@overrides(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = [owned(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    vectors = [np.flatnonzero(x) if x.dtype == bool else x for x in vectors]
    return meshgrid(
        *[x if x.size else x.astype(np.intp) for x in vectors], sparse=True, indexing="ij"
    )


def as_indices(value: Any) -> Array:
    index = owned(value)
    if has_derivative(index.dtype) and (index.size or not isinstance(value, list | tuple)):
        raise TypeError(f"Cannot cast indices from {index.dtype} to int64 by the rule 'same_kind'")
    return index.astype(np.intp)


def bounded(index: Array, length: int, mode: str) -> Array:
    """Indices from 0 to below `length`, brought there as `mode` says."""
    if mode == "wrap":
        return index % length
    if mode == "clip":
        return np.clip(index, 0, length - 1)
    if mode != "raise":
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    require((index >= 0) & (index < length), ValueError, f"an index is not in range({length})")
    return index


def _fastest_first(count: int, order: str) -> range:
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return range(count)[:: -1 if order == "C" else 1]


@overrides(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    extents = as_shape(shape)
    rest, found = bounded(as_indices(indices), math.prod(extents), "raise"), {}
    for axis in _fastest_first(len(extents), order):
        rest, found[axis] = divmod(rest, extents[axis])
    return tuple(found[axis] for axis in range(len(extents)))


@overrides(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    extents = as_shape(known(dims, "ravel_multi_index"))
    modes = [mode] * len(extents) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(extents):
        raise ValueError(f"multi_index and mode must be sequences of length {len(extents)}")
    flat = filled((), 0, np.intp)
    for axis in reversed(_fastest_first(len(extents), order)):
        index = bounded(as_indices(multi_index[axis]), extents[axis], modes[axis])
        flat = flat * extents[axis] + index
    return finished(flat)
