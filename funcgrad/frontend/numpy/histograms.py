"""Counting into bins. Weights have derivatives; which bin a value falls in has none."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from ...ir.dtypes import is_complex
from ..tracer.conversion import promotable
from ..tracer.errors import WITHOUT_VALUES, refusal
from ..tracer.overrides import overrides
from ..tracer.values import value_if_known
from .numerical_ranges import as_indices
from .sorting import searchsorted
from .support import Array, filled, floating, known, owned, real_only, require, totals


@overrides(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    bins, length = as_indices(x), operator.index(minlength)
    amounts = (
        filled(bins.shape, 1, np.intp)
        if weights is None
        else real_only(weights, "bincount").astype(float)
    )
    if bins.ndim != 1 or amounts.shape != bins.shape or length < 0:
        raise ValueError("bincount needs a vector, weights of its length, and a minlength from 0")
    require(bins >= 0, ValueError, "the first argument of bincount must have no negative elements")
    fix = "Pass a minlength above the largest value."
    if (values := value_if_known(bins.operand)) is not None:
        length = max(length, int(values.max(initial=-1)) + 1)
    elif length:
        require(bins < length, ValueError, f"np.bincount cannot grow {WITHOUT_VALUES}. {fix}")
    else:
        raise refusal(f"the length of np.bincount is not known {WITHOUT_VALUES}. {fix}")
    return totals(amounts, bins, length)


def _edges(x: Array, bins: Any, limits: Any, dtype: Any = None) -> Array:
    if is_complex(x.dtype):
        raise refusal("a histogram of complex values is not supported. Bin .real, .imag or abs.")
    if np.ndim(bins) == 1:
        edges = owned(bins)
        require(edges[:-1] <= edges[1:], ValueError, "`bins` must increase monotonically")
        return edges
    if np.ndim(bins) or operator.index(bins) < 1:
        raise ValueError("`bins` must be a positive integer or a vector")
    if limits is None:
        limits = (x.min(), x.max()) if x.size else (0, 1)
    low, high = map(promotable, limits)
    is_valid = np.isfinite(low) & np.isfinite(high) & (low <= high)
    require(is_valid, ValueError, "a histogram's range must be finite, and must not decrease")
    dtype = np.result_type(low, high, x, 1.0) if dtype is None else dtype
    margin = owned(low == high).astype(np.result_type(low, high, 1.0)) / 2
    return np.linspace(low - margin, high + margin, operator.index(bins) + 1, dtype=dtype)


@overrides(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    x = owned(a)
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError("weights should have the same shape as a.")
    if isinstance(bins, str):
        values, limits, weights = (known(each, "histogram") for each in (a, range, weights))
        bins = len(np.histogram_bin_edges(values, bins, limits, weights)) - 1
    return _edges(x, bins, range)


def _binned(columns: list[Array], edges: list[Array], amounts: Array, density: Any) -> Array:
    shape = tuple(len(each) - 1 for each in edges)
    size, cell, inside = math.prod(shape), 0, True
    for x, each, count in zip(columns, edges, shape, strict=True):
        cell = cell * count + np.minimum(searchsorted(each, x, "right"), count) - 1
        inside = inside & (x >= each[0]) & (x <= each[-1])
    sums = totals(amounts, np.where(inside, cell, size), size + 1)[:size].reshape(shape)
    if not density:
        return owned(sums)
    widths = [np.diff(each).astype(np.float64) for each in edges]
    return sums / functools.reduce(np.multiply.outer, widths) / np.sum(sums)


@overrides(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    edges = histogram_bin_edges(a, bins, range, weights)
    amounts = filled((), 1, np.intp) if weights is None else owned(weights).ravel()
    return _binned([owned(a).ravel()], [edges], amounts, density), edges


@overrides(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    is_table = len(getattr(sample, "shape", ())) == 2
    columns = list(owned(sample).T if is_table else np.atleast_2d(owned(sample)))
    bins = list(bins) if np.iterable(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    if len(bins) != len(columns) or len(limits) != len(columns):
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    edges = [
        _edges(x, count, ends, floating(x).dtype if ends is None else np.float64)
        for x, count, ends in zip(columns, bins, limits, strict=True)
    ]
    amounts = real_only(1 if weights is None else weights, "histogramdd").astype(np.float64)
    return _binned(columns, edges, amounts, density), edges


@overrides(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    if np.iterable(bins) and len(list(bins)) > 2:
        bins = [bins, bins]
    counts, edges = histogramdd([owned(x), owned(y)], bins, range, density, weights)
    return counts, edges[0], edges[1]
