"""Reductions that pass over NaN. A NaN element gets a zero derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import has_derivative
from ..tracer.conversion import deliver
from ..tracer.overrides import Function, dispatch, overrides
from .reductions import root_of
from .support import Array, finished, owned, require


def _replaced(a: Any, value: float) -> Array:
    x = owned(a)
    return np.where(np.isnan(x), value, x) if has_derivative(x.dtype) else x


def _define_neutral(function: Function, plain: Function, neutral: int) -> None:
    @overrides(function)
    def skipping(a: Any, *args: Any, **kwargs: Any) -> Array:
        return dispatch(plain, _replaced(a, neutral), *args, **kwargs)


_define_neutral(np.nansum, np.sum, 0)
_define_neutral(np.nanprod, np.prod, 1)
_define_neutral(np.nancumsum, np.cumsum, 0)
_define_neutral(np.nancumprod, np.cumprod, 1)


def _define_extreme(function: Function, ufunc: np.ufunc) -> None:
    @overrides(function)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        return dispatch(ufunc.reduce, a, axis, None, out, keepdims, initial, where)


_define_extreme(np.nanmax, np.fmax)
_define_extreme(np.nanmin, np.fmin)


def _define_position(function: Function, plain: Function, worst: float) -> None:
    @overrides(function)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Array:
        found = plain(_replaced(a, worst), axis, out, keepdims=keepdims)
        require(np.any(~np.isnan(owned(a)), axis), ValueError, "All-NaN slice encountered")
        return found


_define_position(np.nanargmax, np.argmax, -np.inf)
_define_position(np.nanargmin, np.argmin, np.inf)


def _counted(a: Any, where: Any, dtype: Any) -> Array:
    x = owned(a)
    if has_derivative(x.dtype) and dtype is not None and not has_derivative(np.dtype(dtype)):
        raise TypeError("If a is inexact, then dtype must be inexact")
    return ~np.isnan(x) & where


@overrides(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Array:
    return np.mean(owned(a), axis, dtype, out, keepdims, where=_counted(a, where, dtype))


@overrides(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    x, counted = _replaced(a, 0), _counted(a, where, dtype)
    options = {"where": counted, "mean": mean, "correction": correction}
    variance = dispatch(np.var, x, axis, dtype, None, ddof, keepdims, **options)
    if has_derivative(x.dtype):
        lost = ddof if correction is None else correction
        variance = np.where(np.sum(counted, axis, keepdims=keepdims) > lost, variance, np.nan)
    return deliver(finished(variance), out)


@overrides(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Array:
    return deliver(root_of(nanvar(a, axis, dtype, None, *args, **kwargs)), out)
