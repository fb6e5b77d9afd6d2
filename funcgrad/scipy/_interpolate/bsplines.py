"""`BSpline`, and the spline of any degree through given points."""

from __future__ import annotations

import math
import operator
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from ...frontend.numpy.support import Array, frozen, owned, require
from ...frontend.tracer.overrides import overrides
from .._objects import STATIC, TracedObject, replaced, shared, stands_for
from .._splines import (
    Stencil,
    clamped,
    combined,
    double,
    in_place_of,
    packed,
    solve_rows,
    spline_stencil,
    trailed,
    wrapped,
)
from .cubics import END_CONDITIONS
from .piecewise import Piecewise, extrapolation


class Spline(TracedObject):
    t: Array
    c: Array  # its first axis may be longer than the knots need
    k: int = field(metadata=STATIC)
    extrapolate: bool | str = field(default=True, metadata=STATIC)
    axis: int = field(default=0, metadata=STATIC)

    kind: ClassVar[Any] = interpolate.BSpline

    def _plain(self) -> Any:
        return self.kind(
            self.t, np.moveaxis(self.c, 0, self.axis), self.k, self.extrapolate, self.axis
        )

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    @property
    def breaks(self) -> Array:
        return self.t[self.k : len(self.t) - self.k]

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
        x, mode = owned(x).astype(np.float64), extrapolation(extrapolate, self.extrapolate)
        start, stop = self.breaks[0], self.breaks[-1]
        x = wrapped(x, start, stop) if mode == "periodic" else x
        values = combined(self.c, [spline_stencil(self.t, self.k, x, operator.index(nu))])
        if not mode:
            values = np.where(trailed((x >= start) & (x <= stop), self.c.ndim - 1), values, np.nan)
        return in_place_of(self.axis, values, x)

    def _with(self, t: Array, c: Array, k: int, mode: str) -> Any:
        """As FITPACK has them, with as many coefficients as knots."""
        widths = [(0, len(t) - len(c))] + [(0, 0)] * (c.ndim - 1)
        return replaced(self, t=t, c=np.pad(c, widths, mode), k=k)  # type: ignore[call-overload]

    def derivative(self, nu: Any = 1) -> Any:
        if (nu := operator.index(nu)) <= 0:
            return replaced(self.antiderivative(-nu), extrapolate=self.extrapolate) if nu else self
        if nu > self.k:
            raise ValueError(f"Order of derivative ({nu}) must be <= order of spline ({self.k})")
        t, k = self.t[1:-1], self.k
        spans = trailed(t[k:] - t[:-k], self.c.ndim - 1)
        require(spans > 0, ValueError, "The spline has repeated knots and is not differentiable")
        c = np.diff(self.c[: len(spans) + 1], axis=0) * k / spans
        return self._with(t, c, k - 1, "constant").derivative(nu - 1)

    def antiderivative(self, nu: Any = 1) -> Any:
        if (nu := operator.index(nu)) <= 0:
            return self.derivative(-nu)
        t, k = self.t, self.k + 1
        spans = trailed(t[k:] - t[:-k], self.c.ndim - 1)
        c = np.cumulative_sum(self.c[: len(spans)] * spans, axis=0, include_initial=True) / k
        once = self._with(np.pad(t, 1, "edge"), c, k, "edge")
        return replaced(once, extrapolate=self.extrapolate is True).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        breaks, mode = self.breaks, extrapolation(extrapolate, self.extrapolate)
        if not mode:
            a, b = (clamped(double(x), breaks[0], breaks[-1]) for x in (a, b))
        taylor = [
            combined(self.c, [spline_stencil(self.t, self.k, breaks[:-1], j, is_tied=True)])
            / math.factorial(j)
            for j in range(self.k + 1)
        ]
        c = np.stack(taylor[::-1])
        return Piecewise(c, breaks, mode or True, 0, interpolate.PPoly).integrate(a, b)


@stands_for(Spline, interpolate.BSpline)
def _from_scipy(given: Any) -> Spline:
    mode = extrapolation(given.extrapolate)
    return Spline(double(given.t), double(given.c), int(given.k), mode, given.axis)


@overrides(interpolate.BSpline)
def bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Spline:
    t, c, k = packed(shared(t)), shared(c), operator.index(k)
    axis = normalize_axis_index(operator.index(axis), c.ndim)
    if t.ndim != 1 or not 0 <= k < len(t) - k - 1 <= c.shape[axis]:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    is_sorted = np.all(np.diff(t) >= 0) & np.isfinite(t).all() & (t[k] < t[len(t) - k - 1])
    require(is_sorted, ValueError, "Knots must be finite and sorted, and span an interval.")
    return Spline(t, packed(np.moveaxis(c, axis, 0)), k, extrapolation(extrapolate, False), axis)


def _default_knots(x: Array, k: int, has_conditions: bool) -> Array:
    """Without conditions at the ends, the points nearest to them are no knots."""
    sites = x if k % 2 or has_conditions else (x[1:] + x[:-1]) / 2
    skipped = 1 if has_conditions else (k + 1) // 2
    return np.concatenate(
        [np.repeat(x[:1], k + 1), sites[skipped:-skipped], np.repeat(x[-1:], k + 1)]
    )


def _periodic(x: Array, y: Array, k: int, axis: int) -> Spline:
    count = len(x) - 1
    sites = x[:-1] if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2])
    laps, index = np.divmod(np.arange(-k, count + k + 1), count)
    t = sites[index] + laps * (x[-1] - x[0])
    c = solve_rows(spline_stencil(t, k, x[:-1], is_tied=True), y[:-1], k, is_cyclic=True)
    return Spline(t, c[np.arange(count + k) % count], k, "periodic", axis)


def _conditions(given: Any, shape: tuple[int, ...], k: int) -> list[tuple[int, Array]]:
    """The order and the value of each derivative that is fixed at one end."""
    if isinstance(given, str):
        if given not in END_CONDITIONS:
            raise ValueError(f"Unknown boundary condition : {given}")
        given = [(END_CONDITIONS[given], np.zeros(shape))]
    pairs = [(operator.index(j), double(x).reshape(1, *shape)) for j, x in given or ()]
    if not all(0 <= order <= k for order, _ in pairs):
        raise ValueError(f"Bad boundary conditions for a spline of degree {k}.")
    return pairs


@overrides(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: bool = True,
) -> Spline:
    x, y, k = double(x), packed(shared(y)), operator.index(k)
    axis = normalize_axis_index(operator.index(axis), y.ndim)
    y, name = np.moveaxis(y, axis, 0), bc_type if isinstance(bc_type, str) else None
    if x.shape != y.shape[:1] or k < 0:
        raise ValueError(f"Shapes of x {x.shape} and y {y.shape} and degree {k} are incompatible")
    for each in (x, y) if check_finite else ():
        require(np.isfinite(each), ValueError, "Array must not contain infs or nans.")
    require(~(x[1:] <= x[:-1]), ValueError, "Expect x to be a 1D strictly increasing sequence.")
    if name == "periodic":
        is_closed = np.isclose(frozen(y)[0], frozen(y)[-1], atol=1e-15)
        require(is_closed, ValueError, "The first and last y of a periodic spline must match.")
    is_free = bc_type is None or name in ("not-a-knot", "periodic")
    ends = (None, None) if is_free else (name, name) if name else bc_type
    left, right = (_conditions(each, y.shape[1:], k) for each in ends)
    if k == 0 or (k == 1 and t is None):
        if left or right or t is not None:
            raise ValueError(f"Too much info for k={k}: t and bc_type can only be None.")
        return Spline(np.pad(x, (k, 1), "edge"), packed(y), k, True, axis)
    if name == "periodic":
        if t is not None:
            raise NotImplementedError("A periodic spline chooses its own knots t.")
        return _periodic(x, y, k, axis)

    is_tied = t is None
    t = _default_knots(x, k, bool(left or right)) if is_tied else double(t)
    b = np.concatenate([*(value for _, value in left), y, *(value for _, value in right)])
    if t.shape != (len(b) + k + 1,):
        raise ValueError(f"{t.size} knots do not match {len(b)} conditions at degree {k}.")
    require(t[1:] >= t[:-1], ValueError, "Expect t to be a 1-D sorted array_like.")
    require(~((x[0] < t[k]) | (x[-1] > t[-k])), ValueError, "Out of bounds: x must lie within t.")
    sites = [*((x[:1], j) for j, _ in left), (x, 0), *((x[-1:], j) for j, _ in right)]
    indices, weights = zip(
        *(spline_stencil(t, k, *site, is_tied=is_tied) for site in sites), strict=True
    )
    rows = Stencil(*(np.hstack([np.stack(x) for x in each]) for each in (indices, weights)))
    return Spline(t, solve_rows(rows, b, k), k, True, axis)
