"""Medians and quantiles, with and without regard to NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...ir import has_derivative, is_real_float
from ..tracer.array import is_weak
from ..tracer.conversion import deliver, holds_tracer
from ..tracer.overrides import Function, overrides
from .sorting import insertion_points, of_ranks, order_of
from .support import Array, filled, finished, floating, owned, pick, require, tied, times

_PLOTTING_POSITIONS = {  # alpha and beta of Hyndman and Fan
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _closest(n: Array, q: Array) -> Array:
    rank = n * q - 1.5
    return np.floor(rank) + (rank % 2 != 1)


_STEPWISE_RANKS: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q - 1) + 1) / 2,
    "closest_observation": _closest,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATING = {"linear", "averaged_inverted_cdf", "midpoint", *_PLOTTING_POSITIONS}


def _rank(method: str, n: Array, q: Array) -> Array:
    """Where the quantile lies among `n` sorted elements."""
    if method in _STEPWISE_RANKS:
        return _STEPWISE_RANKS[method](n, q)
    if method == "linear":
        return (n - 1) * q
    alpha, beta = _PLOTTING_POSITIONS[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


class _Samples:
    """An array as rows, one for each element of a reduction's result."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        x = owned(a)
        self.axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
        extents = [(1 if k in self.axes else n, k in self.axes) for k, n in enumerate(x.shape)]
        self.shape = tuple(n for n, is_reduced in extents if keepdims or not is_reduced)
        self.rows = self.as_rows(x)
        self.is_empty = not self.rows.shape[1]
        self.skips_nan = skips_nan
        self.count = filled((len(self.rows), 1), self.rows.shape[1], np.int64)
        if skips_nan:
            self.count = np.sum(~np.isnan(self.rows), 1, keepdims=True)

    def as_rows(self, x: Array) -> Array:
        length = math.prod(x.shape[k] for k in self.axes)
        moved = np.moveaxis(x, self.axes, range(-len(self.axes), 0))
        return moved.reshape(math.prod(self.shape), length)

    def at(self, *ranks: Array) -> list[Array]:
        """The elements of these ranks in each row, all from one selection."""
        together = np.minimum(np.concatenate(ranks, 1), self.count - 1)
        return np.split(of_ranks(self.rows, together), len(ranks), 1)

    def result(self, found: Array, leading: tuple[int, ...] = ()) -> Array:
        """Shape a column for each quantile. A NaN that counts spoils its row."""
        if has_derivative(found.dtype) and not (self.is_empty or self.skips_nan):
            nan = np.sum(np.where(np.isnan(self.rows), self.rows, 0), 1, keepdims=True)
            found = np.where(np.isnan(nan), nan, found)
        return finished(found.T.reshape(leading + self.shape))


def _interpolated(samples: _Samples, rank: Array, dtype: Any, moves: bool) -> Array:
    below = np.floor(rank)
    low, high, *lower = samples.at(below, below + 1, *[below - 1] * moves)
    fraction, gap = (rank - below).astype(dtype), high - low
    found = np.where(fraction >= 0.5, high - gap * (1 - fraction), low + gap * fraction)
    if moves:  # on an element, the slopes to either side share the derivative along the rank
        bend = (gap - (low - lower[0])) / 2
        found = np.where(tied(fraction, 0), found - times(fraction, bend), found)
    return found


def _weighted(samples: _Samples, weights: Array, q: Array, skips_nan: bool) -> Array:
    require(weights >= 0, ValueError, "Weights must be non-negative.")
    weights = samples.as_rows(weights)
    if skips_nan:
        weights = np.where(np.isnan(samples.rows), 0, weights)
    weights = pick(weights, order_of(samples.rows))
    below = np.cumsum(weights, 1, np.float64)
    total = below[:, -1:]
    is_usable = (np.isfinite(total) & (total > 0)) | (samples.count == 0)
    require(is_usable, ValueError, "Weights included NaN, inf or were all zero.")
    shares = np.where(below == 0, -1, below / total).astype(q.dtype)  # level 0 skips weights of 0
    return samples.at(insertion_points(shares, np.broadcast_to(q, (len(shares), len(q)))))[0]


def _define_quantile(function: Function, whole: int, skips_nan: bool) -> None:
    @overrides(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Array:
        x, levels = owned(a), owned(q)
        # Which dtype a level of each kind gives depends on NumPy's version.
        example = (
            levels.dtype.type(0).item() if is_weak(q) else np.zeros(levels.shape, levels.dtype)
        )
        options = {"method": method, "weights": None if weights is None else np.ones(2)}
        dtype = function(np.ones(2, x.dtype), example, **options).dtype
        message = f"q must be in the range [0, {whole}]"
        require((levels >= 0) & (levels <= whole), ValueError, message)
        samples, fractions = _Samples(x, axis, keepdims, skips_nan), levels.ravel() / whole
        if samples.is_empty:
            if not skips_nan:
                raise IndexError("an empty array has no quantiles")
            found = filled((len(samples.count), levels.size), np.nan, floating(x).dtype)
        elif weights is not None:
            spread = spread_weights(owned(weights), x, None if axis is None else samples.axes)
            found = _weighted(samples, spread, fractions, skips_nan)
        else:
            rank = _rank(method, samples.count.astype(fractions.dtype), fractions)
            if method in _INTERPOLATING and is_real_float(dtype):
                found = _interpolated(samples, rank, dtype, holds_tracer(q))
            else:
                (found,) = samples.at(rank)
            found = found.astype(dtype)
        return deliver(samples.result(found, levels.shape), out)


def spread_weights(weights: Array, x: Array, axes: Any) -> Array:
    """Weights for all of `x`, from those for all of it or for its `axes` alone."""
    if weights.shape == x.shape:
        return weights
    if axes is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != tuple(x.shape[k] for k in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
    shape = [n if k in axes else 1 for k, n in enumerate(x.shape)]
    return np.broadcast_to(weights.transpose(np.argsort(axes)).reshape(shape), x.shape)


def _define_median(function: Function, skips_nan: bool) -> None:
    @overrides(function)
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        samples = _Samples(floating(owned(a)), axis, keepdims, skips_nan)
        if samples.is_empty:
            found = filled(samples.count.shape, np.nan, samples.rows.dtype)
        else:
            low, high = samples.at((samples.count - 1) // 2, samples.count // 2)
            found = np.where(samples.count % 2 == 1, low, (low + high) / 2)
        return deliver(samples.result(found), out)


_define_quantile(np.quantile, 1, skips_nan=False)
_define_quantile(np.percentile, 100, skips_nan=False)
_define_quantile(np.nanquantile, 1, skips_nan=True)
_define_quantile(np.nanpercentile, 100, skips_nan=True)
_define_median(np.median, skips_nan=False)
_define_median(np.nanmedian, skips_nan=True)
