"""Integrals of samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import overrides

Array = Any


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The values and the widths of the intervals, both along the last axis."""
    values: Array = as_traced(y)
    values = np.moveaxis(values, axis, -1)
    count = values.shape[-1]
    if x is None:
        return values, dx * np.ones(max(count - 1, 0), np.result_type(values[..., :0] * 1.0))
    points: Array = as_traced(x)
    if points.ndim not in (1, values.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    points = points if points.ndim == 1 else np.moveaxis(points, axis, -1)
    if points.shape[-1] != count:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return values, np.diff(points)


def _trapezoids(y: Array, widths: Array) -> Array:
    return widths * (y[..., 1:] + y[..., :-1]) / 2


@overrides(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(as_traced(y), x, dx, axis)


@overrides(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    y, widths = _samples(y, x, dx, axis)
    if not y.shape[-1]:
        raise ValueError("At least one point is required along `axis`.")
    sums = np.cumsum(_trapezoids(y, widths), axis=-1)
    if initial is not None:
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1), sums.dtype), sums], axis=-1)
    return np.moveaxis(sums, -1, axis)


def _ratio(x: Array, y: Array) -> Array:
    """Repeated points add nothing."""
    return np.where(y == 0, 0, x / np.where(y == 0, 1, y))


@overrides(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """A parabola through each three points. An interval that is left over takes the last three."""
    y, widths = _samples(y, x, dx, axis)
    if (count := y.shape[-1]) < 3:
        return np.sum(_trapezoids(y, widths), axis=-1)
    end = (count - 1) // 2 * 2
    h, k = widths[..., 0:end:2], widths[..., 1:end:2]
    weights = 2 - _ratio(1, _ratio(h, k)), (h + k) * _ratio(h + k, h * k), 2 - _ratio(h, k)
    terms = sum(weight * y[..., j : end + j : 2] for j, weight in enumerate(weights))
    total = np.sum((h + k) / 6 * terms, axis=-1)
    if count % 2:
        return total
    h, k = widths[..., -2], widths[..., -1]
    last = _ratio(k * (2 * k + 3 * h), h + k) * y[..., -1] + _ratio(k * (k + 3 * h), h) * y[..., -2]
    return total + (last - _ratio(k**3, h * (h + k)) * y[..., -3]) / 6
