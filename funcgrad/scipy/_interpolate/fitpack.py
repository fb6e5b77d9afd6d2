"""FITPACK's splines. Any can be evaluated at traced points, and those that interpolate be built."""

from __future__ import annotations

import operator
from dataclasses import field
from typing import Any

import numpy as np
from scipy import interpolate

from ...frontend.numpy.support import Array, finished, owned, require
from ...frontend.tracer.errors import refusal, require_default
from ...frontend.tracer.overrides import name_of, overrides
from .._objects import STATIC, TracedObject, replaced, stands_for
from .._splines import clamped, combined, double, spline_stencil
from .bsplines import Spline, make_interp_spline
from .grids import tensor_spline

_BEYOND = ["extrapolate", "zeros", "raise", "const"]


def _code_of(ext: Any) -> int:
    code = _BEYOND.index(ext) if isinstance(ext, str) else operator.index(ext)
    if not 0 <= code < len(_BEYOND):
        raise ValueError(f"Unknown extrapolation mode {ext}.")
    return code


def _require_interpolation(function: Any, s: Any, bbox: Any) -> None:
    if s is None or s != 0:
        raise refusal(f"{name_of(function)} cannot smooth traced data. Pass s=0 to interpolate.")
    for each in bbox:
        require_default("bbox", each, None)


@overrides(interpolate.splev)
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    t, c, k = tck.tck if isinstance(tck, interpolate.BSpline) else tck
    if np.ndim(c) > 1:  # a parametric curve
        return [splev(x, (t, each, k), der, ext) for each in c]
    spline, x = Spline(double(t), double(c), operator.index(k)), double(x)
    if not 0 <= operator.index(der) <= spline.k:
        raise ValueError(f"0<=der={der}<=k={k} must hold")
    start, stop, beyond = spline.breaks[0], spline.breaks[-1], _BEYOND[_code_of(ext)]
    is_outside = (x < start) | (x > stop)
    if beyond == "raise":
        require(~is_outside, ValueError, "Found x value not in the domain")
    values = spline(clamped(x, start, stop) if beyond == "const" and not der else x, der)
    return owned(np.where(is_outside, 0, values)) if beyond == "zeros" else values


@overrides(interpolate.splrep)
def splrep(x: Any, y: Any, *, k: Any = 3, s: Any = None) -> tuple[Array, Array, int]:
    _require_interpolation(interpolate.splrep, 0 if s is None else s, ())
    t, c, k = make_interp_spline(x, y, k, check_finite=False).tck
    return t, np.pad(c, (0, k + 1)), k


class Curve(TracedObject):
    t: Array
    c: Array
    k: int = field(metadata=STATIC)
    ext: int = field(metadata=STATIC)
    kind: Any = field(metadata=STATIC)

    def _plain(self) -> Any:
        c = np.pad(self.c, (0, len(self.t) - len(self.c)))
        return self.kind._from_tck((self.t, c, self.k), self.ext)

    @property
    def _spline(self) -> Spline:
        return Spline(self.t, self.c, self.k)

    def __call__(self, x: Any, nu: Any = 0, ext: Any = None) -> Array:
        return splev(x, self._spline.tck, nu, self.ext if ext is None else ext)

    def get_knots(self) -> Array:
        return owned(self._spline.breaks)

    def get_coeffs(self) -> Array:
        return owned(self.c[: len(self.t) - self.k - 1])

    def integral(self, a: Any, b: Any) -> Array:
        return finished(self._spline.integrate(a, b, False))

    def derivative(self, n: Any = 1) -> Any:
        t, c, k = self._spline.derivative(n).tck
        ext = _code_of("zeros") if _BEYOND[self.ext] == "const" else self.ext
        return replaced(self, t=t, c=c, k=k, ext=ext)

    def antiderivative(self, n: Any = 1) -> Any:
        t, c, k = self._spline.antiderivative(n).tck
        return replaced(self, t=t, c=c, k=k)


@stands_for(
    Curve,
    interpolate.UnivariateSpline,
    interpolate.InterpolatedUnivariateSpline,
    interpolate.LSQUnivariateSpline,
)
def _curve_from_scipy(given: Any) -> Curve:
    t, c, k = given._eval_args
    return Curve(double(t), double(c), int(k), given.ext, type(given))


@overrides(interpolate.InterpolatedUnivariateSpline)
def interpolating_curve(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    ext: Any = 0,
    check_finite: bool = False,
) -> Curve:
    """Weights do not matter to a curve that passes through every point."""
    kind = interpolate.InterpolatedUnivariateSpline
    _require_interpolation(kind, 0, bbox)
    t, c, k = make_interp_spline(x, y, k, check_finite=check_finite).tck
    return Curve(t, c, k, _code_of(ext), kind)


@overrides(interpolate.UnivariateSpline)
def univariate_spline(
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: Any = 3,
    s: Any = None,
    ext: Any = 0,
    check_finite: bool = False,
) -> Curve:
    _require_interpolation(interpolate.UnivariateSpline, s, bbox)
    return interpolating_curve(x, y, w, bbox, k, ext, check_finite)


class Surface(TracedObject):
    c: Array
    knots: tuple[Array, ...]
    degrees: tuple[int, ...] = field(metadata=STATIC)
    kind: Any = field(metadata=STATIC)

    def _plain(self) -> Any:
        return self.kind._from_tck((*self.knots, self.c.ravel(), *self.degrees))

    def __call__(self, x: Any, y: Any, dx: Any = 0, dy: Any = 0, grid: bool = True) -> Array:
        points, stencils = [double(x), double(y)], []
        if grid:
            for each in map(np.ravel, points):
                require(each[1:] >= each[:-1], ValueError, "x and y must increase for a grid")
            points = [points[0].reshape(-1, 1), points[1].reshape(1, -1)]
        for t, k, z, order in zip(self.knots, self.degrees, points, (dx, dy), strict=True):
            if not 0 <= (order := operator.index(order)) < k:
                raise ValueError(f"the order of a derivative must be less than the degree, {k}")
            stencils.append(spline_stencil(t, k, clamped(z, t[k], t[-k - 1]), order))
        return owned(combined(self.c, stencils))

    def ev(self, xi: Any, yi: Any, dx: Any = 0, dy: Any = 0) -> Array:
        return self(xi, yi, dx, dy, grid=False)


@stands_for(
    Surface,
    interpolate.RectBivariateSpline,
    interpolate.SmoothBivariateSpline,
    interpolate.LSQBivariateSpline,
)
def _surface_from_scipy(given: Any) -> Surface:
    knots, degrees = tuple(map(double, given.get_knots())), tuple(map(int, given.degrees))
    shape = [len(t) - k - 1 for t, k in zip(knots, degrees, strict=True)]
    return Surface(double(given.get_coeffs()).reshape(shape), knots, degrees, type(given))


@overrides(interpolate.RectBivariateSpline)
def rect_bivariate_spline(
    x: Any, y: Any, z: Any, bbox: Any = (), kx: Any = 3, ky: Any = 3, s: Any = 0
) -> Surface:
    _require_interpolation(interpolate.RectBivariateSpline, s, bbox)
    degrees = operator.index(kx), operator.index(ky)
    knots, c = tensor_spline([double(x).ravel(), double(y).ravel()], double(z), degrees)
    return Surface(c, knots, degrees, interpolate.RectBivariateSpline)
