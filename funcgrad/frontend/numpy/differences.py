"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...ir import has_derivative
from ..tracer.conversion import as_traced, promotable
from ..tracer.overrides import overrides
from .complex_numbers import from_parts
from .sorting import knots_before, order_of
from .support import (
    Array,
    filled,
    finished,
    floating,
    owned,
    part,
    pick,
    positions,
    real_only,
    require,
    standard,
    tied,
    times,
)

_ABSENT: Any = object()


@overrides(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = _ABSENT, append: Any = _ABSENT) -> Any:
    if (n := operator.index(n)) == 0:
        return as_traced(a)
    x = owned(a)
    if n < 0 or not x.ndim:
        raise ValueError("diff needs an order from 0, and input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    slab = tuple(1 if k == axis else length for k, length in enumerate(x.shape))
    pieces = [owned(each) for each in (prepend, x, append) if each is not _ABSENT]
    x = np.concatenate([y if y.ndim else np.broadcast_to(y, slab) for y in pieces], axis)
    difference = np.not_equal if x.dtype == bool else np.subtract
    for _ in range(n):
        x = difference(part(x, axis, 1), part(x, axis, 0, -1))
    return x


@overrides(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    x = owned(ary).ravel()
    pieces = [owned(each) for each in (to_begin, x[1:] - x[:-1], to_end) if each is not None]
    return np.concatenate(pieces, None, dtype=x.dtype)


def _slopes(f: Array, spacing: Any, edge_order: int) -> Array:
    """The derivative along the last axis, as that of the parabola through each three points."""
    if f.shape[-1] < edge_order + 1:
        raise ValueError("a numerical gradient needs at least (edge_order + 1) elements.")
    if np.ndim(spacing) == 0:
        steps = before = after = promotable(spacing)
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * steps)
    elif np.shape(spacing) == f.shape[-1:]:
        steps = diff(floating(owned(spacing)))
        before, after = steps[:-1], steps[1:]
    else:
        raise ValueError("distances must be scalars, or vectors as long as their dimension")
    chords = diff(f) / steps
    bends = diff(chords) / (before + after)
    if np.ndim(spacing):
        inner = (after * chords[..., :-1] + before * chords[..., 1:]) / (before + after)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - (before * bends)[..., :1], last + (after * bends)[..., -1:]
    return np.concatenate([first, inner, last], -1).astype(f.dtype)


@overrides(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    values = floating(owned(f))
    axes = range(values.ndim) if axis is None else normalize_axis_tuple(axis, values.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    slopes = tuple(
        finished(np.moveaxis(_slopes(np.moveaxis(values, k, -1), spacing, edge_order), -1, k))
        for k, spacing in zip(axes, spacings, strict=True)
    )
    return slopes[0] if len(slopes) == 1 else slopes


@overrides(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    values = owned(y)
    axis_of_values = normalize_axis_index(axis, values.ndim)
    if x is None:
        widths = promotable(dx)
    elif np.ndim(x) == 1:
        widths = diff(x).reshape(-1, *[1] * (values.ndim - axis_of_values - 1))
    else:
        widths = diff(x, axis=axis)
    return np.sum(widths * (part(values, axis, 1) + part(values, axis, 0, -1)) / 2.0, axis)


@overrides(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    x = owned(p)
    steps, dtype = diff(x, axis=axis), np.result_type(x, promotable(period))
    half, is_ambiguous = period / 2, True
    if not has_derivative(dtype):
        half, is_ambiguous = period // 2, period % 2 == 0
    wrapped = (steps + half) % period - half
    wrapped = np.where(is_ambiguous & (wrapped == -half) & (steps > 0), half, wrapped)
    is_jump = ~(abs(steps) < (period / 2 if discont is None else discont))
    turns = np.cumsum(np.where(is_jump, wrapped - steps, 0), axis)
    return np.concatenate([part(x, axis, 0, 1), part(x, axis, 1) + turns], axis).astype(dtype)


def _periodic(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """Knots in one period, in order, and one more on either side."""
    order = order_of(xp % period)
    xp, fp = pick(xp % period, order), pick(fp, order)
    knots = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
    return knots, np.concatenate([fp[-1:], fp, fp[:1]])


@overrides(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """On a knot, the slopes to either side share evenly. Beyond the ends the slope is zero."""
    if np.iscomplexobj(owned(fp)):
        ends = [None if each is None else owned(each) for each in (fp, left, right)]
        parts = ([None if z is None else of(z) for z in ends] for of in (np.real, np.imag))
        return from_parts(*(interp(x, xp, y, low, high, period) for y, low, high in parts))
    x, xp, fp = (real_only(each, "interp").astype(np.float64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of the same length, and not empty")
    if period is not None:
        require(owned(period) != 0, ValueError, "period must be a non-zero value")
        x, (xp, fp), left, right = x % abs(period), _periodic(xp, fp, abs(period)), None, None

    flat, widths = filled((1,), 0, np.float64), diff(xp)
    slopes = np.concatenate([flat, diff(fp) / widths, flat])  # slope k leads up to knot k
    has_width = np.concatenate([[True], widths > 0])
    arrivals = np.maximum.accumulate(np.where(has_width, positions(xp.shape), 0))
    knot = knots_before(xp, x) - 1
    slope, offset, start = pick(slopes, knot + 1), x - pick(xp, knot), pick(fp, knot)

    between, end = slope * offset + start, pick(fp, knot + 1)
    from_end = np.where(
        standard(start) == standard(end), start, slope * (x - pick(xp, knot + 1)) + end
    )
    between = np.where(np.isnan(between), from_end, between)  # where a value is infinite
    mean_slope = (slope + pick(pick(slopes, arrivals), knot)) / 2
    found = np.where(tied(x, pick(xp, knot)), start + times(offset, mean_slope), between)
    if len(xp) > 1:
        found = np.where(np.isnan(x), x, found)
    found = np.where(x < xp[0], fp[0] if left is None else left, found)
    return finished(np.where(x > xp[-1], fp[-1] if right is None else right, found))
