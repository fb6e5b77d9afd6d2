"""Piecewise polynomials: `PPoly`, and what its subclasses inherit."""

from __future__ import annotations

import math
import operator
from dataclasses import field
from typing import Any

import numpy as np
from scipy import interpolate

from ...frontend.numpy.support import Array, frozen, owned, positions, require
from ...frontend.tracer.overrides import overrides
from .._objects import STATIC, TracedObject, replaced, shared, stands_for
from .._splines import at, double, in_place_of, interval, packed, trailed, wrapped


def extrapolation(given: Any, default: Any = True) -> bool | str:
    given = default if given is None else given
    return "periodic" if isinstance(given, str) and given == "periodic" else bool(given)


class Piecewise(TracedObject):
    c: Array  # by falling power, by piece, and then by the axes of a value
    x: Array
    extrapolate: bool | str = field(metadata=STATIC)
    axis: int = field(metadata=STATIC)
    kind: Any = field(metadata=STATIC)

    def _plain(self) -> Any:
        if self.x.ndim != 1:
            raise ValueError(f"a {self.kind.__name__} cannot have a batch of breakpoints")
        return self.kind.construct_fast(self.c, self.x, self.extrapolate, self.axis)

    def _rising(self, x: Array) -> Array:
        """Breakpoints may fall, though only in a `PPoly` itself."""
        if self.kind is not interpolate.PPoly:
            return x
        return np.where(frozen(self.x)[-1] >= frozen(self.x)[0], x, -x)

    def _is_inside(self, x: Array) -> Array:
        breaks, x = self._rising(self.x), self._rising(x)
        return (x >= breaks[0]) & (x <= breaks[-1])

    def _locate(self, x: Array) -> tuple[Array, Array]:
        piece = interval(self._rising(self.x), self._rising(x))
        return piece, x - at(self.x, piece)

    def _within(self, piece: Array, offset: Array, order: int) -> Array:
        """A derivative of the pieces' polynomials or, if negative, an integral from their start."""
        offset, total = trailed(offset, self.c.ndim - 2), None
        for row, factor in enumerate(_factors(len(self.c), order)):
            term = at(self.c, row, piece) * factor
            total = term if total is None else total * offset + term
        if total is None:
            return np.zeros_like(at(self.c, 0, piece))
        return total * offset**-order if order < 0 else total

    def _areas(self) -> Array:
        return self._within(positions((len(self.x) - 1,)), np.diff(self.x), -1)

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Array:
        if (nu := operator.index(nu)) < 0:
            raise ValueError("Order of derivative cannot be negative")
        x, mode = owned(x).astype(np.float64), extrapolation(extrapolate, self.extrapolate)
        x = wrapped(x, self.x[0], self.x[-1]) if mode == "periodic" else x
        values = self._within(*self._locate(x), nu)
        is_defined = ~np.isnan(x) if mode else self._is_inside(x)
        values = np.where(trailed(is_defined, self.c.ndim - 2), values, np.nan)
        return in_place_of(self.axis, values, x)

    def derivative(self, nu: Any = 1) -> Any:
        if (nu := operator.index(nu)) < 0:
            return self.antiderivative(-nu)
        factors = np.array(_factors(len(self.c), nu) or [0.0])
        return replaced(self, c=self.c[: len(factors)] * trailed(factors, self.c.ndim - 1))

    def antiderivative(self, nu: Any = 1) -> Any:
        if (nu := operator.index(nu)) <= 0:
            return self.derivative(-nu)
        powers = self.c * trailed(np.array(_factors(len(self.c), -1)), self.c.ndim - 1)
        totals = np.cumulative_sum(self._areas()[:-1], axis=0, include_initial=True)
        c = np.concatenate([powers, totals[None]])
        return replaced(self, c=c, extrapolate=self.extrapolate is True).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        limits = np.stack([owned(x).astype(np.float64).reshape(()) for x in (a, b)])
        mode, areas = extrapolation(extrapolate, self.extrapolate), self._areas()
        whole = positions((len(areas),))
        turns: Any = 0
        if mode == "periodic":
            laps = frozen((limits - self.x[0]) // (self.x[-1] - self.x[0]))
            limits, turns = wrapped(limits, self.x[0], self.x[-1]), laps[1] - laps[0]
        pieces, offsets = self._locate(limits)
        # Only the pieces in between are summed, so that a small tail keeps its digits.
        counts = (whole < pieces[1]).astype(float) - (whole < pieces[0]) + turns
        ends = self._within(pieces, offsets, -1)
        counts = trailed(counts, areas.ndim - 1)
        total = np.sum(np.where(counts != 0, counts * areas, 0), axis=0) + (ends[1] - ends[0])
        return owned(total if mode else np.where(self._is_inside(limits).all(), total, np.nan))


def _factors(count: int, order: int) -> list[float]:
    """What a derivative, or the first integral, multiplies the remaining coefficients by."""
    powers = range(count - 1, max(order, 0) - 1, -1)
    return [1 / (k + 1) if order < 0 else float(math.perm(k, order)) for k in powers]


@stands_for(
    Piecewise,
    interpolate.PPoly,
    interpolate.CubicHermiteSpline,
    interpolate.CubicSpline,
    interpolate.PchipInterpolator,
    interpolate.Akima1DInterpolator,
)
def _from_scipy(given: Any) -> Piecewise:
    mode = extrapolation(given.extrapolate)
    return Piecewise(double(given.c), double(given.x), mode, given.axis, type(given))


@overrides(interpolate.PPoly)
def ppoly(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> Piecewise:
    c, x, axis = shared(c), packed(shared(x)), operator.index(axis)
    if not 0 <= axis < c.ndim - 1:
        raise ValueError(f"axis={axis} does not suit coefficients of shape {c.shape}")
    c = packed(np.moveaxis(c, (axis, axis + 1), (0, 1)))
    if x.shape != (c.shape[1] + 1,) or 0 in c.shape[:2]:
        raise ValueError(f"coefficients of shape {c.shape} do not suit breakpoints of {x.shape}")
    is_sorted = np.all(np.diff(x) >= 0) | np.all(np.diff(x) <= 0)
    require(is_sorted, ValueError, "`x` must be strictly increasing or decreasing.")
    return Piecewise(c, x, extrapolation(extrapolate), axis, interpolate.PPoly)
