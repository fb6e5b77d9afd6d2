"""Interpolation on a rectilinear grid."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from scipy import interpolate

from ...frontend.numpy.support import Array, floating, frozen, owned, require
from ...frontend.tracer.errors import refusal
from ...frontend.tracer.overrides import overrides
from ...frontend.tracer.values import value_if_known
from ...ir import TracingError
from .._objects import STATIC, TracedObject, shared, stands_for
from .._splines import Stencil, at, combined, double, interval, spline_stencil, trailed
from .bsplines import make_interp_spline

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_DEGREES |= {f"{name}_legacy": k for name, k in _DEGREES.items()}

TensorSpline = tuple[tuple[Array, ...], Array]
"""The knots along each axis, and the coefficients."""


def tensor_spline(grid: Sequence[Array], values: Array, degrees: Sequence[int]) -> TensorSpline:
    """The interpolating one, by banded solves along one axis after another."""
    knots = []
    for axis, (x, k) in enumerate(zip(grid, degrees, strict=True)):
        if len(x) <= k:
            raise ValueError(f"There are {len(x)} points in dimension {axis}, too few for k={k}.")
        spline = make_interp_spline(x, values, k, axis=axis, check_finite=False)
        values = np.moveaxis(spline.c, 0, axis)
        knots.append(spline.t)
    return tuple(knots), values


def _spline_for(method: str, grid: Sequence[Array], values: Array) -> TensorSpline | None:
    if method in _DEGREES:
        return tensor_spline(grid, values, [_DEGREES[method]] * len(grid))
    if method in ("pchip", "splinef2d"):
        raise refusal(f"interpolation on a grid cannot trace method={method!r}. Use 'cubic'.")
    if method not in ("linear", "nearest"):
        raise ValueError(f"Method '{method}' is not defined")
    return None


def _cell(breaks: Array, x: Array) -> Stencil:
    piece = interval(breaks, x)
    start = at(breaks, piece)
    share = (x - start) / (at(breaks, piece + 1) - start if len(breaks) > 1 else np.inf)
    return Stencil([piece, piece + 1], [1 - share, share])


def _coordinates(xi: Any, count: int) -> Sequence[Array]:
    if isinstance(xi, tuple) and len(xi) > 1:
        columns = list(np.broadcast_arrays(*map(double, xi)))
    else:
        points = double(xi[0] if isinstance(xi, tuple) else xi)
        columns = list(
            np.moveaxis(points.reshape(-1, count) if points.ndim == 1 else points, -1, 0)
        )
    if len(columns) != count:
        raise ValueError(f"The points xi have dimension {len(columns)}, but the grid has {count}")
    return columns


class Grid(TracedObject):
    values: Array
    grid: tuple[Array, ...]
    fill_value: Array | None
    spline: TensorSpline | None
    method: str = field(metadata=STATIC)
    bounds_error: bool = field(metadata=STATIC)

    kind: ClassVar[Any] = interpolate.RegularGridInterpolator

    def _plain(self) -> Any:
        return self.kind(self.grid, self.values, self.method, self.bounds_error, self.fill_value)

    def _inside(self, columns: Sequence[Array], method: str, nu: Any) -> Array:
        spline = self.spline if method == self.method else None
        if spline := spline or _spline_for(method, self.grid, self.values):
            orders = [0] * len(columns) if nu is None else map(operator.index, nu)
            axes = zip(spline[0], columns, orders, strict=True)
            return combined(spline[1], [spline_stencil(t, _DEGREES[method], *x) for t, *x in axes])
        if nu is not None:
            raise ValueError(f"Can only compute derivatives for splines, got method={method!r}.")
        cells = list(map(_cell, self.grid, columns))
        if method == "linear":
            return combined(self.values, cells)
        return at(self.values, *(cell.indices[0] + (cell.weights[1] > 0.5) for cell in cells))

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Array:
        columns, rest = _coordinates(xi, len(self.grid)), self.values.ndim - len(self.grid)
        values = self._inside(columns, method or self.method, nu)
        inside = [(x >= g[0]) & (x <= g[-1]) for x, g in zip(columns, self.grid, strict=True)]
        if self.bounds_error:
            for axis, is_inside in enumerate(inside):
                message = f"One of the requested xi is out of bounds in dimension {axis}"
                require(is_inside, ValueError, message)
            return owned(values)
        if self.fill_value is not None:
            is_inside = trailed(functools.reduce(np.logical_and, inside), rest)
            values = np.where(is_inside, values, self.fill_value.astype(values.dtype))
        is_nan = functools.reduce(np.logical_or, map(np.isnan, columns))
        return owned(np.where(trailed(is_nan, rest), np.nan, values))


@stands_for(Grid, interpolate.RegularGridInterpolator)
def _from_scipy(given: Any) -> Grid:
    # SciPy's own coefficients, which an iteration found only to its tolerance.
    fitted = getattr(given, "_spline", None)
    spline = None if fitted is None else (tuple(map(double, fitted.t)), double(fitted.c))
    fill = None if given.fill_value is None else owned(given.fill_value)
    grid, raises = tuple(map(double, given.grid)), bool(given.bounds_error)
    return Grid(owned(given.values), grid, fill, spline, given.method, raises)


@overrides(interpolate.RegularGridInterpolator)
def regular_grid(
    points: Any,
    values: Any,
    method: str = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
    *,
    solver: Any = None,
    solver_args: Any = None,
) -> Grid:
    """A spline's system is solved exactly, whichever `solver` is named."""
    values, grid = floating(shared(values)), []
    for axis, given in enumerate(points):
        x = double(given)
        if x.shape != values.shape[axis : axis + 1] or not x.ndim:
            raise ValueError(f"The points of shape {x.shape} do not suit dimension {axis}")
        rises = ~(frozen(x)[-1] < frozen(x)[0])
        if (known := value_if_known(rises.operand)) is None:
            require(rises, TracingError, "A grid that only the run knows must ascend. Flip it.")
        elif not known:
            x, values = x[::-1], np.flip(values, axis)
        message = f"The points in dimension {axis} must be strictly ascending or descending"
        require(x[1:] > x[:-1], ValueError, message)
        grid.append(x)
    fill, spline = (
        None if fill_value is None else owned(fill_value),
        _spline_for(method, grid, values),
    )
    return Grid(values, tuple(grid), fill, spline, method, bool(bounds_error))


@overrides(interpolate.interpn)
def interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Array:
    return regular_grid(points, values, method, bounds_error, fill_value)(xi)
