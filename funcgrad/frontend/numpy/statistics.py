"""Weighted averages, ranges, covariances and the running totals of the array API."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...ir import has_derivative
from ...ir.dtypes import is_complex
from ..tracer.conversion import deliver
from ..tracer.overrides import Function, overrides
from .complex_numbers import from_parts
from .order_statistics import spread_weights
from .support import Array, finished, frozen, owned, require

_TURNS_ONE_ROW = np.cov(np.ones((1, 2)), rowvar=False, ddof=0).ndim == 2  # from NumPy 2.2


@overrides(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Array:
    x = owned(a)
    return np.subtract(x.max(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims), out=out)


@overrides(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = owned(a)
    axes = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        mean = np.mean(x, axes, keepdims=keepdims)
        total = np.full_like(mean, x.size / max(mean.size, 1))
    else:
        spread = spread_weights(owned(weights), x, axes)
        dtype = np.result_type(x, spread, *([] if has_derivative(x.dtype) else [np.float64]))
        total = np.sum(spread, axes, dtype, keepdims=keepdims)
        require(total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.sum(np.multiply(x, spread, dtype=dtype), axes, keepdims=keepdims) / total
    return (mean, finished(total)) if returned else mean


def _variables(m: Any, rowvar: bool, dtype: Any, is_first: bool) -> Array:
    """A row for each variable."""
    given = owned(m)
    if given.ndim > 2:
        raise ValueError("an array of observations has more than 2 dimensions")
    x = np.atleast_2d(given.astype(dtype))
    turns = len(x) != 1 or (is_first and given.ndim == 2 and _TURNS_ONE_ROW)
    return x.T if turns and not rowvar else x


def _observation_weights(name: str, weights: Any, count: int) -> Array:
    w = owned(weights).astype(np.float64)
    if w.shape != (count,):
        raise RuntimeError(f"{name} must be a vector with an element for each sample")
    require(w >= 0, ValueError, f"{name} cannot be negative")
    return w


@overrides(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = int(not bias) if ddof is None else ddof
    given = [m] if y is None else [m, y]
    dtype = np.result_type(*map(owned, given), np.float64) if dtype is None else dtype
    x = np.concatenate([_variables(each, rowvar, dtype, k == 0) for k, each in enumerate(given)])
    count, weights, reliability = x.shape[1], None, 1
    if fweights is not None:
        weights = _observation_weights("fweights", fweights, count)
        require(weights == np.rint(weights), TypeError, "fweights must be integer")
    if aweights is not None:
        reliability = _observation_weights("aweights", aweights, count)
        weights = reliability if weights is None else weights * reliability
    centred = (x - average(x, 1, weights, keepdims=True)).astype(dtype)
    if weights is None:
        products, freedom = centred @ centred.T.conj(), count - ddof
    else:
        total = np.sum(weights)
        products = centred @ (centred * weights).T.conj()
        freedom = total - ddof * np.sum(weights * reliability) / total
    scale = 1 / np.maximum(owned(freedom), 0)
    return owned((products * scale).astype(products.dtype).squeeze())


@overrides(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    r = c / deviations[:, None] / deviations
    clipped = np.clip(r.real, -1, 1)
    clipped = from_parts(clipped, np.clip(r.imag, -1, 1)) if is_complex(r.dtype) else clipped
    return r - frozen(r - clipped)  # the clip removes rounding errors: it is no kink


def _define_cumulative(function: Function, running: Function, neutral: int) -> None:
    @overrides(function)
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Array:
        array = np.atleast_1d(owned(x))
        if axis is None and array.ndim > 1:
            raise ValueError("For arrays which have more than one dimension, axis is required.")
        result = running(array, axis or 0, dtype)
        if include_initial:
            widths = [(k == (axis or 0) % array.ndim, 0) for k in range(array.ndim)]
            result = np.pad(result, np.array(widths, int), constant_values=neutral)
        return deliver(result, out)


_define_cumulative(np.cumulative_sum, np.cumsum, 0)
_define_cumulative(np.cumulative_prod, np.cumprod, 1)
