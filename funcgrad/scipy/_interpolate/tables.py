"""`interp1d`."""

from __future__ import annotations

import operator
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import interpolate

from ...frontend.numpy.support import Array, floating, frozen, owned, require, times
from ...frontend.tracer.overrides import overrides
from ...ir import Var
from .._objects import STATIC, TracedObject, as_stand_in, shared, stands_for
from .._splines import at, in_place_of, interval, trailed
from .bsplines import make_interp_spline

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_RULES = ("linear", "nearest", "nearest-up", "previous", "next")


class Table(TracedObject):
    x: Array
    y: Array
    fills: tuple[Array, Array] | None  # below and above, unless it extrapolates
    spline: Any
    rule: str | int = field(metadata=STATIC)  # or the spline's degree
    axis: int = field(metadata=STATIC)
    bounds_error: bool = field(metadata=STATIC)

    kind: ClassVar[Any] = interpolate.interp1d

    def _plain(self) -> Any:
        fill_value = self.fills or "extrapolate"
        return self.kind(self.x, self.y, self.rule, self.axis, True, self.bounds_error, fill_value)

    def _linear(self, x: Array, y: Array) -> Array:
        # For a plain table SciPy calls np.interp, which differs at jumps and infinities.
        is_plain = self.fills is not None and y.ndim == 1 and y.dtype == np.float64
        is_plain &= self.x.dtype in (np.float64, np.int64)
        piece = interval(self.x, x, "right" if is_plain else "left")
        start, low, high = at(self.x, piece), at(y, piece), at(y, piece + 1)
        offset, width = (trailed(z - start, y.ndim - 1) for z in (x, at(self.x, piece + 1)))
        values = (high - low) / width * offset + low
        if not is_plain:
            return values
        share = np.where(width > 0, offset / width, offset + 1)
        return np.where(np.isfinite(values), values, times(1 - share, low) + times(share, high))

    def _stepwise(self, x: Array, y: Array) -> Array:
        breaks = floating(self.x)
        if self.rule in ("nearest", "nearest-up"):
            middles = np.pad(breaks[1:] / 2 + breaks[:-1] / 2, 1, constant_values=(-np.inf, np.inf))
            return at(y, interval(middles, x, "left" if self.rule == "nearest" else "right"))
        if self.rule == "next":
            piece, is_beyond = interval(np.pad(breaks, (1, 0), "edge"), x, "left"), x > breaks[-1]
        else:
            piece, is_beyond = interval(np.pad(breaks, (0, 1), "edge"), x), x < breaks[0]
        return np.where(trailed(is_beyond, y.ndim - 1), np.nan, at(y, piece))

    def __call__(self, x: Any) -> Array:
        x, y = floating(owned(x)), np.moveaxis(self.y, self.axis, 0)
        if self.spline is None:
            values = self._linear(x, y) if self.rule == "linear" else self._stepwise(x, y)
        else:
            values = self.spline(x).reshape(x.shape + y.shape[1:])
            if self.spline.k > 1:
                values = np.where(np.isnan(y).any(), np.nan, values)
        if self.fills is not None:
            outside = {"below": x < self.x[0], "above": x > self.x[-1]}
            for fill, (side, is_outside) in zip(self.fills, outside.items(), strict=True):
                if self.bounds_error:
                    message = f"A value in x_new is {side} the interpolation range."
                    require(~is_outside, ValueError, message)
                else:
                    is_outside = trailed(is_outside, y.ndim - 1)
                    values = np.where(is_outside, fill.astype(values.dtype), values)
        return in_place_of(self.axis, values, x)


def _fills(fill_value: Any, y: Array, axis: int) -> tuple[Array, Array] | None:
    if isinstance(fill_value, str) and fill_value == "extrapolate":
        return None
    is_pair = isinstance(fill_value, tuple) and len(fill_value) == 2
    shape = y.shape[:axis] + y.shape[axis + 1 :]
    below, above = (
        np.broadcast_to(owned(np.nan if x is None else x), shape or (1,)).reshape(shape)
        for x in (fill_value if is_pair else [fill_value] * 2)
    )
    return below, above


@stands_for(Table, interpolate.interp1d)
def _from_scipy(given: Any) -> Table:
    x, y = owned(given.x), owned(given.y)
    spline = as_stand_in(given._spline) if given._kind == "spline" else None
    rule, fills = (
        given._kind if spline is None else spline.k,
        _fills(given.fill_value, y, given.axis),
    )
    return Table(x, y, fills, spline, rule, given.axis, bool(given.bounds_error))


@overrides(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Table:
    rule = _DEGREES.get(kind, kind) if isinstance(kind, str) else operator.index(kind)
    if isinstance(rule, str) and rule not in _RULES:
        raise NotImplementedError(f"{kind} is unsupported: Use fitpack routines for other types.")
    kept = shared if assume_sorted and not copy else owned
    x, y = kept(x), floating(kept(y))
    axis = normalize_axis_index(operator.index(axis), y.ndim)
    if x.shape != (y.shape[axis],) or not len(x):
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    known = x.operand
    if not assume_sorted and (isinstance(known, Var) or not np.all(known[1:] >= known[:-1])):
        order = np.argsort(frozen(x), stable=True)
        x, y = x[order], np.take(y, order, axis)
    fills, spline = _fills(fill_value, y, axis), None
    if fills is None and bounds_error:
        raise ValueError("Cannot extrapolate and raise at the same time.")
    if not isinstance(rule, str):
        spline = make_interp_spline(x, np.moveaxis(y, axis, 0), rule, check_finite=False)
    raises = fills is not None and (bounds_error is None or bool(bounds_error))
    return Table(x, y, fills, spline, rule, axis, raises)
