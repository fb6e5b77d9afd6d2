"""Cubic interpolants. They differ only in the slopes that they choose at the breakpoints."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from ...frontend.numpy.support import Array, frozen, owned, require
from ...frontend.tracer.overrides import overrides
from .._banded import banded_solution
from .._splines import Stencil, double, solve_rows, trailed
from .piecewise import Piecewise, extrapolation

END_CONDITIONS = {"clamped": 1, "natural": 2}
"""The order of the derivative that each makes zero."""


class Samples(NamedTuple):
    x: Array
    y: Array  # with the axis of `x` first
    axis: int
    widths: Array  # which broadcast with `y`
    secants: Array


def _samples(x: Any, y: Any, axis: Any, *, is_real: bool = False) -> Samples:
    x, y = double(x), double(y)
    axis = normalize_axis_index(operator.index(axis), y.ndim)
    if np.iscomplexobj(x) or (is_real and np.iscomplexobj(y)):
        raise ValueError("this interpolator needs real values.")
    if x.shape != (y.shape[axis],) or len(x) < 2:
        raise ValueError(
            f"`x` must be a vector of at least 2 elements, as long as `y` along axis {axis}, but "
            f"their shapes are {x.shape} and {y.shape}."
        )
    require(np.isfinite(x), ValueError, "`x` must contain only finite values.")
    require(np.isfinite(y), ValueError, "`y` must contain only finite values.")
    y, widths = np.moveaxis(y, axis, 0), trailed(np.diff(x), y.ndim - 1)
    require(widths > 0, ValueError, "`x` must be strictly increasing sequence.")
    return Samples(x, y, axis, widths, np.diff(y, axis=0) / widths)


def _hermite(kind: type, data: Samples, slopes: Array, extrapolate: bool | str) -> Piecewise:
    before, after = data.secants - slopes[:-1], slopes[1:] - data.secants
    cubic, square = (after - before) / data.widths**2, (2 * before - after) / data.widths
    c = np.stack([cubic, square, slopes[:-1], data.y[:-1]])
    return Piecewise(c, data.x, extrapolate, data.axis, kind)


@overrides(interpolate.CubicHermiteSpline)
def hermite(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Piecewise:
    data, slopes = _samples(x, y, axis), double(dydx)
    if slopes.shape != owned(y).shape:
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    require(np.isfinite(slopes), ValueError, "`dydx` must contain only finite values.")
    slopes = np.moveaxis(slopes, data.axis, 0)
    return _hermite(interpolate.CubicHermiteSpline, data, slopes, extrapolation(extrapolate))


def _end_row(condition: Any, h: Array, m: Array) -> tuple[Any, Any, Array]:
    """The weights of the first two slopes, and their sum. At the far end, widths are negative."""
    if isinstance(condition, str):
        if condition == "not-a-knot" and len(h) == 1:
            return 1.0, 0.0, m[0]
        if condition == "not-a-knot":
            span = h[0] + h[1]
            return h[1], span, ((h[0] + 2 * span) * h[1] * m[0] + h[0] ** 2 * m[1]) / span
        if condition not in END_CONDITIONS:
            raise ValueError(f"bc_type={condition} is not allowed at one end.")
        condition = END_CONDITIONS[condition], np.zeros(m.shape[1:])
    order, value = operator.index(condition[0]), double(condition[1])
    if order not in (1, 2) or value.shape != m.shape[1:]:
        raise ValueError(f"an end needs the order 1 or 2, and a value of shape {m.shape[1:]}.")
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * m[0] - value * h[0] / 2)


def _smooth_slopes(data: Samples, start: Any, end: Any) -> Array:
    """Those that make the curvature continuous."""
    h, m = data.widths.ravel(), data.secants
    first, last = _end_row(start, h, m), _end_row(end, -h[::-1], m[::-1])
    if len(h) == 2 and all(isinstance(x, str) and x == "not-a-knot" for x in (start, end)):
        first, last = (1.0, 1.0, 2 * m[0]), (1.0, 1.0, 2 * m[1])  # one parabola
    sums = 3 * (data.widths[1:] * m[:-1] + data.widths[:-1] * m[1:])
    b = np.concatenate([first[2][None], sums, last[2][None]])
    rows = [0, first[1], h[:-1]], [first[0], 2 * (h[:-1] + h[1:]), last[0]], [h[1:], last[1], 0]
    bands = np.stack([np.hstack(row) for row in rows]).astype(b.dtype)
    return banded_solution(1, 1, bands, b.reshape(len(b), b.size // len(b))).reshape(b.shape)


def _periodic_slopes(data: Samples) -> Array:
    is_closed = np.isclose(frozen(data.y)[0], frozen(data.y)[-1], rtol=1e-15, atol=1e-15)
    require(
        is_closed, ValueError, "The first and last `y` must be identical for a periodic spline."
    )
    after, m = data.widths, data.secants
    before, index = np.roll(after, 1, 0), np.arange(len(m))
    weights = [x.ravel() for x in (after, 2 * (before + after), before)]
    b = 3 * (after * np.roll(m, 1, 0) + before * m)
    slopes = solve_rows(Stencil([index - 1, index, index + 1], weights), b, 1, is_cyclic=True)
    return np.concatenate([slopes, slopes[:1]])


@overrides(interpolate.CubicSpline)
def cubic_spline(
    x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    data, is_named = _samples(x, y, axis), isinstance(bc_type, str)
    if is_named and bc_type == "periodic":
        slopes, mode = _periodic_slopes(data), extrapolation(extrapolate, "periodic")
    else:
        start, end = (bc_type, bc_type) if is_named else bc_type
        slopes, mode = _smooth_slopes(data, start, end), extrapolation(extrapolate)
    return _hermite(interpolate.CubicSpline, data, slopes, mode)


def _monotone_end(h: Array, m: Array) -> Array:
    """The slope of the parabola through three points, limited so that it makes no overshoot."""
    slope = m[:1] + (m[0] - m[1]) * h[0] / (h[0] + h[1])
    is_steep = (np.sign(m[0]) != np.sign(m[1])) & (abs(slope) > 3 * abs(m[0]))
    return np.where(np.sign(slope) == np.sign(m[0]), np.where(is_steep, 3 * m[0], slope), 0)


@overrides(interpolate.PchipInterpolator)
def pchip(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Piecewise:
    data = _samples(x, y, axis, is_real=True)
    h, m = data.widths, data.secants
    pieces = [m, m]
    if len(m) > 1:
        left, right = h[:-1] + 2 * h[1:], 2 * h[:-1] + h[1:]
        is_monotone = np.sign(m[:-1]) * np.sign(m[1:]) > 0
        before, after = (np.where(is_monotone, each, 1) for each in (m[:-1], m[1:]))
        inner = np.where(is_monotone, (left + right) / (left / before + right / after), 0)
        pieces = [_monotone_end(h, m), inner, _monotone_end(h[::-1], m[::-1])]
    slopes = np.concatenate(pieces)
    return _hermite(interpolate.PchipInterpolator, data, slopes, extrapolation(extrapolate))


@overrides(interpolate.pchip_interpolate)
def pchip_interpolate(xi: Any, yi: Any, x: Any, der: Any = 0, axis: Any = 0) -> Any:
    curve = pchip(xi, yi, axis)
    return [curve(x, order) for order in der] if np.ndim(der) else curve(x, der)


@overrides(interpolate.Akima1DInterpolator)
def akima(
    x: Any, y: Any, axis: Any = 0, *, method: str = "akima", extrapolate: Any = None
) -> Piecewise:
    if method not in ("akima", "makima"):
        raise NotImplementedError(f"`method`={method} is unsupported.")
    data = _samples(x, y, axis, is_real=True)
    m = data.secants if len(data.x) > 2 else np.repeat(data.secants, 2, axis=0)
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    bends = abs(np.diff(m, axis=0)) + (abs(m[1:] + m[:-1]) / 2 if method == "makima" else 0)
    total = bends[:-2] + bends[2:]
    is_bent = total > 1e-9 * np.max(frozen(total), initial=0)
    weighted = m[1:-2] + bends[:-2] / np.where(is_bent, total, 1) * (m[2:-1] - m[1:-2])
    slopes = np.where(is_bent, weighted, (m[:-3] + m[3:]) / 2)[: len(data.x)]
    mode = extrapolation(extrapolate, False)
    return _hermite(interpolate.Akima1DInterpolator, data, slopes, mode)
