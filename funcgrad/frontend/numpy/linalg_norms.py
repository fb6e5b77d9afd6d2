"""Norms of vectors and matrices, and the measures of a matrix that rest on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...ir import has_derivative
from ...ir.dims import Shape
from ...ir.dtypes import real_dtype
from ...primitives import linalg
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, to_operand
from ..tracer.overrides import overrides
from .complex_numbers import squared_magnitude
from .reductions import flat_at_zero, root_of


def _floating(x: Any) -> Any:
    array = as_traced(x)
    return array if has_derivative(array.dtype) else array.astype(float)


def _of_vectors(x: Any, order: Any, axes: Shape, keepdims: bool) -> Any:
    over: Any = {"axis": axes, "keepdims": keepdims}
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return root_of(squared_magnitude(x).sum(**over))
    if order == np.inf:
        return abs(x).max(**over, initial=0)
    if order == -np.inf:
        return abs(x).min(**over)
    if order == 0:
        return (x != 0).astype(real_dtype(x.dtype)).sum(**over)
    if order == 1:
        return abs(x).sum(**over)
    size = (power := (abs(x) ** float(order)).sum(**over)) ** (1 / float(order))
    return flat_at_zero(size, power if order > 0 else size)


def _of_matrices(x: Any, order: Any, axes: Shape, keepdims: bool) -> Any:
    if axes[0] == axes[1]:
        raise ValueError("Duplicate axes given.")
    if order in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, keepdims)
    if order in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        size = _of_vectors(values, 1 if order == "nuc" else order * np.inf, (-1,), False)
        return np.expand_dims(size, axes) if keepdims else size
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = abs(x).sum(axis=axes[0 if abs(order) == 1 else 1], keepdims=True)
    return _of_vectors(sums, order * np.inf, axes, keepdims)


@overrides(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _floating(x)
    if axis is None:
        axis = tuple(range(x.ndim))
        if ord is None:
            return _of_vectors(x, 2, axis, keepdims)
    chosen = axis if isinstance(axis, tuple) else (int(axis),)
    if len(chosen) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm.")
    axes = tuple(normalize_axis_index(k, x.ndim) for k in chosen)
    return (_of_vectors if len(axes) == 1 else _of_matrices)(x, ord, axes, keepdims)


@overrides(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _floating(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return _of_vectors(x, ord, axes, keepdims)


@overrides(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@overrides(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    x = _floating(x)
    if not math.prod(x.shape[-2:]):
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        values = np.linalg.svdvals(x)
        ends = values[..., 0], values[..., -1]
        ratio = ends[1] / ends[0] if p == -2 else ends[0] / ends[1]
    elif x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise np.linalg.LinAlgError(f"this norm needs a square matrix, but the shape is {x.shape}")
    else:  # a singular matrix is no error here
        inverse: Any = TracedArray.holding(
            linalg.inverse(linalg.factored(to_operand(x.astype(np.result_type(x.dtype, float)))))
        )
        inverse = np.where(np.isfinite(inverse).all(axis=(-2, -1), keepdims=True), inverse, np.nan)
        ratio = (matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)).astype(real_dtype(x.dtype))
    return np.where(np.isnan(ratio) & ~np.isnan(x).any(axis=(-2, -1)), np.inf, ratio)[()]


@overrides(np.linalg.matrix_rank)
def matrix_rank(
    A: Any,  # noqa: N803 (NumPy's name)
    tol: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = None,
) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    x: Any = as_traced(A)
    if x.ndim < 2:
        return (x != 0).any().astype(int)
    values = np.linalg.svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(x.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(axis=-1, initial=0) * rtol
    return (values > as_traced(tol)[..., None]).sum(axis=-1)
