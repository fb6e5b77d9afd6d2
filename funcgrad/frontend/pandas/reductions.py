"""Reductions and running totals, which skip NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...ir import has_derivative
from ..tracer.array import TracedArray
from ..tracer.errors import require_default
from ..tracer.labelled import is_labelled
from ..tracer.overrides import Function
from ..tracer.values import known_value
from .arithmetic import blanked, by_rows, combine
from .objects import (
    IS_BEFORE_3,
    TracedSeries,
    axis_number,
    cast,
    lift,
    like,
    method,
    numeric,
    unsupported,
)
from .positions import moved, positions


def _as_float(values: TracedArray) -> Any:
    return values if has_derivative(values.dtype) else values.astype(float)


def _or_nan(values: Any, counted: Any) -> Any:
    return np.where(counted, _as_float(values), np.nan)


def _total(plain: Function, values: Any, axis: Any, counted: Any, min_count: int = 0) -> Any:
    total = plain(values, axis, where=counted)
    return _or_nan(total, np.sum(counted, axis) >= min_count) if min_count else total


def _spread(plain: Function, values: Any, axis: Any, counted: Any, ddof: int = 1) -> Any:
    if IS_BEFORE_3 and values.dtype.kind == "c":  # which drops the imaginary parts
        raise unsupported("the variance of complex values before pandas 3")
    return plain(_as_float(values), axis, ddof=ddof, where=counted)


def _standard_error(values: Any, axis: Any, counted: Any, ddof: int = 1) -> Any:
    return _spread(np.nanstd, values, axis, counted, ddof) / np.sqrt(np.sum(counted, axis))


def _extreme(plain: Function, values: Any, axis: Any, counted: Any) -> Any:
    if not values.size:
        return np.sum(values, axis) * np.nan
    if has_derivative(values.dtype):
        return plain(_or_nan(values, counted), axis)
    return plain(values, axis)


def _quantile(values: Any, axis: Any, counted: Any, q: Any = 0.5) -> Any:
    """Sorting puts NaN last, so the counted values come first."""
    if not values.size:
        return np.sum(values, axis) * np.nan
    if values.dtype.kind == "c":
        raise unsupported("a median or a quantile of complex numbers")
    ordered = np.sort(_or_nan(values, counted), axis)
    last = np.maximum(np.sum(counted, axis, keepdims=axis is not None) - 1, 0)
    axis, place = axis or 0, np.reshape(q * last, np.shape(last) or 1)
    below, above = (
        np.take_along_axis(ordered, rounding(place).astype(int), axis)
        for rounding in (np.floor, np.ceil)
    )
    share = place - np.floor(place)
    return np.squeeze(np.where(share == 0, below, (1 - share) * below + share * above), axis)


# Each takes the values, the axis, and the mask of those that count.
_REDUCTIONS: dict[str, tuple[Function, tuple[str, ...]]] = {
    "sum": (functools.partial(_total, np.sum), ("min_count",)),
    "prod": (functools.partial(_total, np.prod), ("min_count",)),
    "mean": (lambda values, axis, counted: np.mean(values, axis, where=counted), ()),
    "var": (functools.partial(_spread, np.nanvar), ("ddof",)),
    "std": (functools.partial(_spread, np.nanstd), ("ddof",)),
    "sem": (_standard_error, ("ddof",)),
    "min": (functools.partial(_extreme, np.nanmin), ()),
    "max": (functools.partial(_extreme, np.nanmax), ()),
    "median": (_quantile, ()),
    "any": (lambda values, axis, counted: np.any(values, axis, where=counted), ()),
    "all": (lambda values, axis, counted: np.all(values, axis, where=counted), ()),
}


def _reduce(x: Any, name: str, compute: Function, model: Any, axis: Any, skipna: bool) -> Any:
    """`model` is the stand-in's result."""
    along = axis_number(x, axis) if is_labelled(model) else None
    present = None if along == 1 else x.present

    def reduce(values: TracedArray, axis: int | None) -> Any:
        shown = np.ones((), bool) if present is None else by_rows(present, values)
        if present is not None and not has_derivative(values.dtype) and name in ("min", "max"):
            return getattr(np, name)(values[present], axis)
        missing = np.isnan(values)
        if name in ("any", "all") and not skipna:
            missing = np.zeros_like(missing)
        result = compute(values, axis, shown & ~missing)
        if skipna or not has_derivative(result.dtype):
            return result
        return np.where(np.any(missing & shown, axis), np.nan, result)

    if along == 0 and isinstance(x.data, list):
        result = np.stack([reduce(numeric(column), 0) for column in x.data])
    else:
        result = reduce(x.matrix(), along)
    if along is None:
        return cast(result, np.asarray(model).dtype, name)[()]
    return like(model, cast(result, model.dtype, name), x.present if along == 1 else None)


def _numeric_part(x: Any, numeric_only: bool) -> Any:
    if not numeric_only or x.ndim == 1:
        return x
    kept = x.stand_in().dtypes.map(lambda dtype: dtype.kind in "biuf").to_numpy(bool)
    return moved(x, positions(x.axes[1])[kept], 1)


def _define(name: str, compute: Function, own: tuple[str, ...]) -> None:
    @method(name)
    def reduction(
        x: Any, axis: Any = 0, skipna: bool = True, numeric_only: bool = False, **options: Any
    ) -> Any:
        for option in options.keys() - own:  # NumPy passes `dtype` and `out`
            require_default(option, options.pop(option), None)
        x = _numeric_part(x, numeric_only)
        model = getattr(x.stand_in(), name)(axis=axis, skipna=skipna, **options)
        if options.get("min_count"):  # which may turn integers into NaN
            model = model * 1.0
        return _reduce(x, name, functools.partial(compute, **options), model, axis, skipna)


for _name, (_compute, _own) in _REDUCTIONS.items():
    _define(_name, _compute, _own)


@method("count")
def count(x: Any, axis: Any = 0) -> Any:
    return x.notna().sum(axis)


@method("quantile")
def quantile(x: Any, q: Any = 0.5, axis: Any = 0, numeric_only: bool = False) -> Any:
    x = _numeric_part(x, numeric_only)
    if not isinstance(q, int | float):
        raise unsupported("quantile with several or traced levels")
    model = x.stand_in().quantile(q, **({} if x.ndim == 1 else {"axis": axis}))
    return _reduce(x, "quantile", functools.partial(_quantile, q=q), model, axis, True)


def _define_position(name: str, plain: Function) -> None:
    @method(f"arg{name}", of=TracedSeries)
    def position(x: TracedSeries, axis: Any = None, out: None = None) -> Any:
        x.require_rows(f"arg{name}")
        return plain(x.matrix())

    @method(f"idx{name}", of=TracedSeries)
    def label(x: TracedSeries) -> Any:
        found = plain(blanked(x).matrix()).operand
        return x.axes[0][int(known_value(found, f"idx{name}", f"Use arg{name} and .iloc."))]


_define_position("min", np.nanargmin)
_define_position("max", np.nanargmax)


def _define_running(name: str, accumulate: Function, neutral: float) -> None:
    @method(name)
    def running(x: Any, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        for option, value in options.items():
            require_default(option, value, None)
        along = axis_number(x, axis)

        def run(values: Any) -> Any:
            if along == 0 and x.present is not None:
                if not has_derivative(values.dtype) and np.isinf(neutral):
                    x.require_rows(name)
                values = np.where(by_rows(x.present, values), values, neutral)
            if not skipna or not has_derivative(values.dtype):
                return accumulate(values, along)
            missing = np.isnan(values)
            return np.where(missing, np.nan, accumulate(np.where(missing, neutral, values), along))

        return x.holding(run(x.matrix())) if along else x.each(run)


_define_running("cumsum", np.cumsum, 0)
_define_running("cumprod", np.cumprod, 1)
_define_running("cummax", np.maximum.accumulate, -np.inf)
_define_running("cummin", np.minimum.accumulate, np.inf)


def _centred_pairs(a: Any, b: Any) -> tuple[Any, Any]:
    """Two Series less their means, under the labels at which both have a value."""
    a, b = blanked(a), blanked(lift(b))
    if "c" in (a.dtype.kind, b.dtype.kind):
        raise unsupported("cov or corr of complex numbers")
    model = a.stand_in() * b.stand_in() * 1.0
    a, b = (
        combine(
            lambda *pair, k=k: _or_nan(pair[k], ~(np.isnan(pair[0]) | np.isnan(pair[1]))),
            model,
            (a, b),
        )
        for k in range(2)
    )
    return a - a.mean(), b - b.mean()


@method("cov", of=TracedSeries)
def cov(x: Any, other: Any, *, ddof: int = 1) -> Any:
    a, b = _centred_pairs(x, other)
    return _or_nan((a * b).sum() / (a.count() - ddof), a.count() > ddof)[()]


@method("corr", of=TracedSeries)
def corr(x: Any, other: Any) -> Any:
    a, b = _centred_pairs(x, other)
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())
