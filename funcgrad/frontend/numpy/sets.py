"""Distinct elements, and arrays as sets. All but `isin` need to know values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import is_real_float
from ..tracer.overrides import Function, overrides
from .sorting import in_order, order_of, searchsorted
from .support import Array, filled, known, owned, pick, sharing_slopes


def _representatives(x: Array, first: Any, inverse: Any, axis: Any) -> Array:
    """The slices at `first`, whose derivatives are the means over all that repeat them."""
    slices = x.ravel() if axis is None else np.moveaxis(x, axis, 0)
    if is_real_float(x.dtype) and x.size:
        width = x.size // len(slices)
        groups = (inverse.reshape(-1, 1) * width + np.arange(width)).ravel()
        shared = sharing_slopes(slices.ravel(), owned(groups), len(first) * width)
        slices = shared.reshape(slices.shape)
    return owned(np.moveaxis(slices[first], 0, axis or 0))


@overrides(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    **options: Any,
) -> Any:
    _, *found = np.unique(known(ar, "unique"), True, True, True, axis, **options)
    values = _representatives(owned(ar), found[0], found[1], axis)
    wanted = (return_index, return_inverse, return_counts)
    extras = [owned(each) for each, flag in zip(found, wanted, strict=True) if flag]
    return (values, *extras) if extras else values


def _define_unique(function: Function, *wanted: bool) -> None:
    result_type = type(function(np.empty(0)))
    overrides(function)(lambda x: result_type(*unique(x, *wanted, equal_nan=False)))


_define_unique(np.unique_all, True, True, True)
_define_unique(np.unique_inverse, False, True)
_define_unique(np.unique_counts, False, False, True)
overrides(np.unique_values)(lambda x: unique(x, equal_nan=False))


@overrides(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Array:
    x, table = owned(element), owned(test_elements).ravel()
    np.isin(np.empty(0, x.dtype), np.empty(0, table.dtype), kind=kind)  # each gives one answer
    if not table.size:
        return filled(x.shape, invert, bool)
    table = pick(table, order_of(table))
    return owned((pick(table, searchsorted(table, x)) == x) != bool(invert))


def _distinct(ar: Any, assume_unique: bool) -> Array:
    return owned(ar).ravel() if assume_unique else unique(owned(ar))


@overrides(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(np.concatenate([owned(ar1), owned(ar2)], None))


@overrides(np.intersect1d)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    values = known(ar1, "intersect1d"), known(ar2, "intersect1d")
    _, first, second = np.intersect1d(*values, assume_unique, return_indices=True)
    both = np.concatenate([owned(ar1), owned(ar2)], None)
    _, starts, runs = np.unique(known(both, "intersect1d"), return_index=True, return_inverse=True)
    common = _representatives(both, starts, runs, None)[runs[first]]
    return (common, owned(first), owned(second)) if return_indices else common


@overrides(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    x = _distinct(ar1, assume_unique)
    return x[known(isin(x, ar2, invert=True), "setdiff1d")]


@overrides(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    x, y = _distinct(ar1, assume_unique), _distinct(ar2, assume_unique)
    return in_order(np.concatenate([setdiff1d(x, y, True), setdiff1d(y, x, True)]))
