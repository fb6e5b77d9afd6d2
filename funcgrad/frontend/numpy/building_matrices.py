"""Diagonals, triangles, and the Kronecker and cross products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, destination
from ..tracer.overrides import Function, overrides
from .shapes import outline
from .support import Array, finished, owned, positions


def _diagonal_numbers(shape: tuple[int, ...]) -> Array:
    """For each element of a matrix, how far it is above the main diagonal."""
    return positions(shape, 1) - positions(shape, 0)


def _where_or_zero(mask: Array, x: Array) -> Array:
    return np.where(mask, x, np.zeros((), x.dtype))


@overrides(np.diag)
def diag(v: Any, k: int = 0) -> Array:
    x, k = as_traced(v), operator.index(k)
    if x.ndim == 2:
        return x.diagonal(k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    by_column = np.pad(owned(x), (max(k, 0), max(-k, 0)))
    return _where_or_zero(_diagonal_numbers(by_column.shape * 2) == k, by_column)


@overrides(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Array:
    return diag(owned(v).ravel(), k)


def _define_triangle(function: Function, keeps: np.ufunc) -> None:
    @overrides(function)
    def triangle(m: Any, k: Any = 0) -> Array:
        x = owned(m)
        if not x.ndim:
            raise TypeError(f"{function.__name__} needs an array of at least one dimension")
        return _where_or_zero(keeps(_diagonal_numbers((x.shape * 2)[-2:]), k), x)


_define_triangle(np.tril, np.less_equal)
_define_triangle(np.triu, np.greater_equal)


@overrides(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    target, values = destination(a), owned(val)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError("array must be a matrix, or have dimensions of equal length")
    index = (np.arange(min(target.shape)),) * target.ndim
    if wrap and target.ndim == 2:
        index = np.divmod(np.arange(0, target.size, target.shape[1] + 1), target.shape[1])
    if values.size:
        target[index] = np.resize(values, len(index[0]))


def _define_indices(function: Function) -> None:
    @overrides(function)
    def indices_from(arr: Any, *args: Any, **kwargs: Any) -> Any:
        return function(outline(as_traced(arr)), *args, **kwargs)


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _define_indices(_function)


@overrides(np.kron)
def kron(a: Any, b: Any) -> Array:
    x, y = owned(a), owned(b)
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    x = x.reshape([k for n in outer for k in (n, 1)])
    y = y.reshape([k for n in inner for k in (1, n)])
    return finished((x * y).reshape([n * m for n, m in zip(outer, inner, strict=True)]))


@overrides(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = np.moveaxis(owned(a), axisa, -1), np.moveaxis(owned(b), axisb, -1)
    allowed = {2, 3} if np.lib.NumpyVersion(np.__version__) < "2.5.0" else {3}
    if not {x.shape[-1], y.shape[-1]} <= allowed:
        lengths = " or ".join(map(str, sorted(allowed)))
        raise ValueError(f"incompatible dimensions for cross product (dimension must be {lengths})")

    def term(i: int, j: int) -> Array:
        """A vector in the plane has no third component."""
        exists = i < x.shape[-1] and j < y.shape[-1]
        return x[..., i] * y[..., j] if exists else 0

    if x.shape[-1] == y.shape[-1] == 2:
        return owned(term(0, 1) - term(1, 0))
    components = [term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(components, axisc)


@overrides(np.linalg.cross)
def _cross_in_space(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    if not np.shape(x1)[axis] == np.shape(x2)[axis] == 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


@overrides(np.linalg.outer)
def _outer_of_vectors(x1: Any, x2: Any, /) -> Array:
    if not np.ndim(x1) == np.ndim(x2) == 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(owned(x1), owned(x2))


@overrides(np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    return np.vecdot(np.moveaxis(owned(x1), axis, -1), np.moveaxis(owned(x2), axis, -1))


@overrides(np.linalg.trace)
def _trace_of_last_axes(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return np.trace(owned(x), offset, -2, -1, dtype)


overrides(np.linalg.diagonal)(lambda x, /, *, offset=0: as_traced(x).diagonal(offset, -2, -1))
overrides(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: np.tensordot(owned(x1), x2, axes))


@overrides(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    shapes = [outline(x) if isinstance(x, TracedArray) else x for x in operands]
    return np.einsum_path(*shapes, optimize=optimize)
