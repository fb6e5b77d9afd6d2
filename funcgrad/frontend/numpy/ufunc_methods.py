"""`reduce`, `accumulate`, `at` and `reduceat` of the ufuncs that no primitive folds.

An associative ufunc takes a logarithmic number of steps on whole arrays. Any other takes a loop.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...ir import bind, has_derivative, is_real_float
from ...ir.dims import without_axes
from ...primitives.ties import crowd_p
from ..tracer.conversion import deliver, destination, new_array, to_operand
from ..tracer.overrides import dispatch, find_override, overridden, overrides
from .indexing import fitted
from .sorting import order_of
from .support import (
    Array,
    filled,
    finished,
    folded,
    frozen,
    known,
    owned,
    pick,
    placed,
    positions,
    sharing_slopes,
    tied,
    totals,
)

_IGNORING_NAN: dict[np.ufunc, tuple[np.ufunc, float]] = {
    np.fmax: (np.maximum, -math.inf),
    np.fmin: (np.minimum, math.inf),
}
_EXTREMES = {np.maximum, np.minimum, np.fmax, np.fmin}
_ASSOCIATIVE = _EXTREMES | {
    *(np.add, np.multiply, np.logaddexp, np.logaddexp2, np.hypot, np.gcd),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    *(np.logical_and, np.logical_or, np.logical_xor),
}


def _cast_for(ufunc: np.ufunc, array: Any, dtype: Any) -> Array:
    x = owned(array)
    return x.astype(ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)


def _running(ufunc: np.ufunc, x: Array, segments: Array = None) -> Array:
    """The running fold of an associative ufunc along axis 0, begun anew in each segment."""
    reach = 1
    while reach < len(x):
        later = ufunc(x[:-reach], x[reach:])
        if segments is not None:
            later = np.where(segments[:-reach] == segments[reach:], later, x[reach:])
        x, reach = np.concatenate([x[:reach], later]), 2 * reach
    return x


def _without_nan(ufunc: np.ufunc, method: str, x: Array) -> Array:
    """Fold axis 0 with `fmax` or `fmin` by way of the primitive, in which ties share evenly."""
    (plain, worst), is_nan = _IGNORING_NAN[ufunc], np.isnan(x)
    if not has_derivative(x.dtype):
        return getattr(plain, method)(x)
    found = getattr(plain, method)(np.where(is_nan, worst, x))
    return np.where(getattr(np.logical_and, method)(is_nan), np.nan, found)


def _total(ufunc: np.ufunc, x: Array, counts: Array) -> Array:
    """Fold axis 0, whose first element counts. Others do where `counts` is, if it is given."""
    if ufunc in _IGNORING_NAN:
        idle = np.nan if has_derivative(x.dtype) else x[0]
        return _without_nan(ufunc, "reduce", x if counts is None else np.where(counts, x, idle))
    if ufunc not in _ASSOCIATIVE:
        if counts is None:
            return folded(ufunc, x[0], x[1:])
        return folded(lambda y, z, on: np.where(on, ufunc(y, z), y), x[0], x[1:], counts[1:])
    if counts is not None:
        x = np.where(counts, x, np.array(ufunc.identity).astype(x.dtype))
    while len(x) > 1:
        half = len(x) // 2
        x = np.concatenate([ufunc(x[:half], x[half : 2 * half]), x[2 * half :]])
    return x[0]


def _reduce(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = _cast_for(ufunc, array, dtype)
    is_all = axis is None or (not x.ndim and axis in (0, -1))
    axes = tuple(range(x.ndim)) if is_all else normalize_axis_tuple(axis, x.ndim)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ValueError(f"{ufunc.__name__} is not reorderable, so at most one axis may be given")
    kept = without_axes(x.shape, axes)
    length = math.prod(x.shape[k] for k in axes)

    def as_rows(y: Array) -> Array:
        return np.moveaxis(y, axes, range(len(axes))).reshape(length, *kept)

    rows, counts = as_rows(x), None
    if where is not True:
        counts = as_rows(new_array(fitted(where, x.shape, np.dtype(bool))))
        counts = np.concatenate([filled((1, *kept), True, bool), counts])
    if initial is None and ufunc.identity is not None:
        initial = np.array(ufunc.identity).astype(x.dtype)
    if initial is not None:
        rows = np.concatenate([new_array(fitted(initial, (1, *kept), x.dtype)), rows])
    elif counts is not None or not length:
        raise ValueError(f"{ufunc.__name__} has no identity, so this reduction needs 'initial'")
    total = _total(ufunc, rows, counts)
    return deliver(finished(np.expand_dims(total, axes) if keepdims else total), out)


def _accumulate(
    ufunc: np.ufunc, /, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    if not np.ndim(array):
        raise TypeError("cannot accumulate on a scalar")
    x = np.moveaxis(_cast_for(ufunc, array, dtype), operator.index(axis), 0)
    if ufunc in _IGNORING_NAN:
        x = _without_nan(ufunc, "accumulate", x)
    elif ufunc in _ASSOCIATIVE:
        x = _running(ufunc, x)
    elif len(x) > 1:
        x = np.concatenate([x[:1], folded(ufunc, x[0], x[1:], stacks=True)])
    return deliver(owned(np.moveaxis(x, 0, axis)), out)


def _extremes_at(ufunc: np.ufunc, base: Array, places: Array, values: Array) -> Array:
    """Of the values at one place the last is kept, so they are written with the best last."""
    order = order_of(frozen(values if ufunc in (np.maximum, np.fmin) else -values))
    if ufunc in _IGNORING_NAN:
        order = order[::-1]
    best = ufunc(base, placed(base, pick(places, order), pick(values, order)))

    rivals, places = np.concatenate([base, values]), np.concatenate([positions(base.shape), places])
    goal, losers = pick(frozen(best), places), len(base)
    is_lost = np.isnan(rivals) & np.isnan(goal)
    groups = np.where(tied(frozen(rivals), goal) | is_lost, places, losers)
    # Asked only where several win, since every `tied` that holds counts as a singular point.
    count = pick(totals(filled((), 1, rivals.dtype), groups, losers + 1), groups)
    in_crowd = new_array(bind(crowd_p, to_operand(tied(rivals, goal))))
    shares = np.where(count > 2, in_crowd, np.where(count > 1, tied(rivals, goal), False))
    shares |= is_lost & (count > 1)
    shared = np.where(shares, sharing_slopes(rivals, groups, losers + 1), rivals)
    return placed(np.pad(base, (0, 1)), groups, shared)[:losers]


def _applied_at(ufunc: np.ufunc, base: Array, places: Array, *values: Array) -> Array:
    """The vector `base` after `base[place] = ufunc(base[place], value)` for each in turn."""
    if not places.size:
        return base
    if values and values[0].dtype == ufunc(base[:0], values[0][:0]).dtype == base.dtype:
        if ufunc in _EXTREMES and is_real_float(base.dtype):
            return _extremes_at(ufunc, base, places, values[0])
        if ufunc in _ASSOCIATIVE:
            order = order_of(places)
            places = pick(places, order)
            found = ufunc(pick(base, places), _running(ufunc, pick(values[0], order), places))
            return placed(base, places, found)

    def step(x: Array, place: Array, *value: Array) -> Array:
        return placed(x, place, ufunc(pick(x, place), *value).astype(x.dtype))

    return folded(step, base, places, *values)


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    target = destination(a)
    if (b is None) != (ufunc.nin == 1):
        raise ValueError(f"{ufunc.__name__}.at takes {ufunc.nin - 1} operands after the indices")
    places, values = positions((target.size,)).reshape(target.shape)[indices], []
    if b is not None:
        given = owned(b)
        fits = (
            np.result_type(target.dtype, b if type(b) in (int, float, complex) else given)
            == target.dtype
        )
        dtype = target.dtype if fits and ufunc is not np.ldexp else given.dtype
        values = [np.broadcast_to(given.astype(dtype), places.shape).flatten()]
    result = _applied_at(ufunc, owned(target).ravel(), places.flatten(), *values)
    target[...] = result.reshape(target.shape)


def _reduceat(
    ufunc: np.ufunc, /, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Array:
    x = _cast_for(ufunc, array, dtype)
    x = np.moveaxis(x, normalize_axis_index(axis, x.ndim), 0)
    given = known(indices, f"{ufunc.__name__}.reduceat")
    starts = np.minimum.reduceat(np.arange(len(x)), given)  # as they are, but checked by NumPy
    later = np.maximum(np.diff(starts, append=len(x)) - 1, 0)  # elements after a segment's first
    segments = np.repeat(np.arange(len(starts)), later)
    offsets = np.arange(len(segments)) - (np.cumsum(later) - later)[segments]
    result = x[starts]
    dispatch(ufunc.at, result, segments, x[starts[segments] + 1 + offsets])
    return deliver(owned(np.moveaxis(result, 0, axis)), out)


_METHODS = {"at": _at, "reduce": _reduce, "accumulate": _accumulate, "reduceat": _reduceat}
for _ufunc in [f for f in overridden() if isinstance(f, np.ufunc)]:
    if _ufunc.nout == 1 and _ufunc.signature is None:
        _folds = _ufunc.nin == 2 and _ufunc is not np.ldexp  # whose operands differ in kind
        for _name in _METHODS if _folds else ["at"]:
            if find_override(_method := getattr(_ufunc, _name)) is None:
                overrides(_method)(functools.partial(_METHODS[_name], _ufunc))
