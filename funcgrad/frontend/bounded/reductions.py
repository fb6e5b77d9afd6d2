"""Sums, extremes, moments and products of bounded arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ... import primitives as p
from ...ir import bind, has_derivative
from ...primitives.reductions import Op
from ...primitives.ties import choice_p, tied_p
from ..tracer.array import TracedArray
from ..tracer.constants import supported_dtype
from ..tracer.conversion import as_traced, new_array, to_operand
from .array import (
    Bounded,
    as_bounded,
    as_number,
    cast_slab,
    combine,
    from_slab,
    slab_of,
    unknown_length,
)
from .extents import require_equal
from .integers import compute, require
from .slabs import Slab
from .sweeps import accumulate, fold

FOLDS: dict[np.ufunc, Op] = {
    np.add: "add",
    np.multiply: "multiply",
    np.maximum: "maximum",
    np.minimum: "minimum",
    np.logical_or: "maximum",
    np.logical_and: "minimum",
}
_ON_BOOL: dict[Op, Op] = {"add": "maximum", "multiply": "minimum"}


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def _with_axes(x: Any, axes: tuple[int, ...], ndim: int) -> Any:
    """A reduced array with the axes that it lost, of length 1."""
    return x[tuple(None if axis in axes else slice(None) for axis in range(ndim))]


def _count(a: Bounded, axis: Any) -> Any:
    return as_number([a.extents[k] for k in _axes(axis, a.ndim)])


@functools.cache
def fold_in(ufunc: np.ufunc, given: np.dtype[Any], asked: Any) -> tuple[Op, np.dtype[Any]]:
    """The operation and the dtype with which NumPy folds values of the `given` dtype."""
    dtype = supported_dtype(ufunc.reduce(np.zeros(1, given), dtype=asked, keepdims=True).dtype)
    op = FOLDS[ufunc]
    return _ON_BOOL.get(op, op) if dtype.kind == "b" else op, dtype


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    a = as_bounded(a)
    axes = _axes(axis, a.ndim)
    op, dtype = fold_in(ufunc, a.dtype, dtype)
    if ufunc.identity is None and initial is None:
        message = f"zero-size array to reduction operation {op} which has no identity"
        for k in axes:
            require(compute(np.greater, a.extents[k].length, 0), ValueError, message)
    slab = cast_slab(a, dtype)
    if ufunc.identity is None and has_derivative(dtype) and any(x.is_long for x in slab.extents):
        result = _extreme(slab, op, axes)
    else:
        result = from_slab(fold(slab, op, axes))
    if initial is not None:
        result = ufunc(result, as_traced(initial).astype(dtype))
    return _with_axes(result, axes, a.ndim) if keepdims else result


def _extreme(slab: Slab, op: Op, axes: tuple[int, ...]) -> Any:
    """In a running maximum, the last of several ties would get half of the derivative."""
    x: Any = from_slab(combine(lambda x: x, [slab]))
    running = fold(slab, op, axes)
    best, frozen = (from_slab(combine(p.stop_gradient, [each])) for each in (running, slab))
    wins = _tied(frozen, _with_axes(_chosen(running), axes, x.ndim))
    zero = np.sum(np.where(wins & np.isfinite(x), _with_axes(best, axes, x.ndim) - x, 0), axes)
    return best - zero / np.maximum(np.sum(wins, axes, x.dtype), 1)


def _chosen(extreme: Slab) -> Any:
    """An extreme that only serves to find the elements that hold it."""
    return from_slab(combine(functools.partial(bind, choice_p), [extreme]))


def position(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`argmax` or `argmin`: the first place that holds the extreme, or a NaN."""
    a = as_bounded(a)
    axes = _axes(axis, a.ndim)
    message = "attempt to get the position of an extreme of an empty sequence"
    places: Any = 0
    for k in axes:
        extent = a.extents[k]
        require(compute(np.greater, extent.length, 0), ValueError, message)
        ranks = (
            Slab.counting(extent) if extent.mask is None else Slab.holding(extent.ranks(), [extent])
        )
        column = from_slab(combine(lambda x: x, [ranks]))[(..., *[None] * (a.ndim - k - 1))]
        places = places * as_number([extent]) + column
    extreme = fold(a.slab, FOLDS[ufunc], axes)
    best = _with_axes(_chosen(extreme), axes, a.ndim)
    if has_derivative(a.dtype):
        a = as_bounded(from_slab(combine(p.stop_gradient, [a.slab])))
    wins = (a == best) | (a != a)
    return np.min(np.where(wins, places, np.iinfo(np.int64).max), axes, keepdims=keepdims)


def _divided(total: Any, count: Any) -> Any:
    return (total / as_traced(count).astype(total.dtype)).astype(total.dtype)


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = as_bounded(a)
    dtype = np.float64 if dtype is None and not has_derivative(a.dtype) else dtype
    return _divided(reduce(np.add, a, axis, dtype, keepdims=keepdims), _count(a, axis))


def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    a = as_bounded(a)
    squares = _squared(a - mean(a, axis, dtype, keepdims=True))
    total = reduce(np.add, squares, axis, dtype, keepdims=keepdims)
    return _divided(total, np.maximum(_count(a, axis) - ddof, 0))


def _squared(x: Any) -> Any:
    return np.square(x) if x.dtype.kind != "c" else np.square(x.real) + np.square(x.imag)


def _tied(x: Any, y: Any) -> Any:
    """`x == y`, where that only picks the convention at a kink."""
    return from_slab(combine(functools.partial(bind, tied_p), [slab_of(x), cast_slab(y, x.dtype)]))


def _root(square: Any) -> Any:
    """The root of a sum of squares, whose slope at zero is zero."""
    return np.where(_tied(square, 0), 0, np.sqrt(square))[()]


def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    return _root(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if has_derivative(x.dtype) else x.astype(float)
    is_vector = len(_axes(axis, x.ndim)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return _root(np.sum(_squared(x), axis, keepdims=keepdims))
    if is_vector and ord == 1:
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    if is_vector and ord == np.inf:
        return np.max(np.abs(x), axis, keepdims=keepdims, initial=0)
    return np.linalg.norm(new_array(x.as_fixed("this norm")), ord, axis, keepdims)


def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(a, axis)
    a, weights = as_bounded(a), as_bounded(weights)
    if a.ndim != weights.ndim:
        raise unknown_length("np.average with weights of another rank")
    for pair in zip(a.extents, weights.extents, strict=True):
        require_equal(*pair, TypeError, "the shapes of a and weights differ")
    dtype = np.result_type(a.dtype, weights.dtype, *([] if has_derivative(a.dtype) else [float]))
    weights = weights.astype(dtype, copy=False)
    total = np.sum(weights, axis)
    p.check(to_operand(np.all(total != 0)), ZeroDivisionError, "Weights sum to zero")
    return np.sum(a * weights, axis) / total


def _sum_of_products(a: Bounded, b: Bounded, axis: int) -> Any:
    """Multiply, and sum along an axis counted from the end, whose lengths must be equal."""
    first, second = a.extents[axis], b.extents[axis]
    require_equal(first, second, ValueError, "the shapes of a product's operands are not aligned")
    if not first.matches(second):  # now that they are known to be equal, neither is broadcast
        shared = min(first, second, key=lambda x: (not x.is_fixed, x.bound))._replace(mask=None)
        a, b = (
            Bounded(x.root, x.region.compacted(x.ndim + axis).moved(x.ndim + axis, 0, shared))
            for x in (a, b)
        )
    products = a * b
    return reduce(np.add, products, axis, products.dtype)


def matmul(a: Any, b: Any, /) -> Any:
    a, b = as_bounded(a), as_bounded(b)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand does not have enough dimensions")
    if b.ndim == 1:
        return _sum_of_products(a, b, -1)
    if a.ndim == 1:
        return _sum_of_products(as_bounded(a[:, None]), b, -2)
    return _sum_of_products(as_bounded(a[..., None]), as_bounded(b[..., None, :, :]), -2)


def inner(a: Any, b: Any, /) -> Any:
    a, b = as_bounded(a), as_bounded(b)
    if not (a.ndim and b.ndim):
        return a * b
    return _sum_of_products(as_bounded(a[(..., *[None] * (b.ndim - 1), slice(None))]), b, -1)


def dot(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    return (
        matmul(a, b)
        if np.ndim(b) <= 2 and np.ndim(a) <= 2
        else inner(a, np.swapaxes(b, -1, -2) if np.ndim(b) > 1 else b)
    )


def running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> TracedArray:
    """`cumsum` and its kin."""
    a = as_bounded(np.ravel(a) if axis is None else a)
    axis = normalize_axis_index(0 if axis is None else axis, a.ndim)
    op, dtype = fold_in(ufunc, a.dtype, dtype)
    return from_slab(accumulate(cast_slab(a, dtype), op, axis))
