"""An array's values between its elements, by B-splines with evenly spaced knots."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from ...frontend.numpy.support import Array, frozen, owned, positions, require
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.errors import refusal
from ...frontend.tracer.overrides import overrides
from .._splines import Stencil, basis, clamped, combined, double, solve_rows
from .arguments import delivered, extended, folded_index, for_each, padding_of

_MARGIN = 12  # that SciPy adds in the modes for which its prefilter has no exact ends
_LONGEST_DENSE = 48
_SPLINE_ENDS = {"constant": "mirror", "wrap": "mirror"}
"""In these modes the spline is continued in one way, and the coordinates in another."""


def _weights(x: Array, order: int) -> list[Array]:
    """Those of the B-splines at a point between 0 and 1."""
    return basis(range(1 - order, order + 1), x)


def _prefiltered(x: Array, axis: int, order: Any, mode: Any) -> Array:
    """The coefficients of the spline that passes through the elements."""
    x, size = np.moveaxis(x, axis, 0), x.shape[axis]
    if size <= _LONGEST_DENSE:  # here SciPy's ends are not exact, so its own matrix is used
        c = np.tensordot(ndimage.spline_filter1d(np.eye(size), order, 0, mode=mode), x, 1)
    else:
        ends = (_SPLINE_ENDS | {"grid-constant": "mirror", "nearest": "reflect"}).get(mode, mode)
        reach, rows = order // 2, positions((size,))
        heights = _weights(owned(np.full(size, 0.0 if order % 2 else 0.5)), order)[: 2 * reach + 1]
        columns = [folded_index(rows + k, size, ends) for k in range(-reach, reach + 1)]
        c = solve_rows(Stencil(columns, heights), x, reach, is_cyclic=ends == "grid-wrap")
    return np.moveaxis(c, 0, axis)


def _placed(x: Array, size: int, order: int, mode: str) -> Array:
    """Coordinates, moved inside in those cases where folding the indices would not do."""
    padding = padding_of(mode)
    if padding in ("constant", "edge"):
        return clamped(x, -order - 1, size + order)
    if size == 1:
        return np.zeros_like(x)
    last = size - 1
    if mode == "wrap":
        return np.where(x < 0, last - (-x) % last, np.where(x > last, x % last, x))
    if order or padding == "wrap":
        return x
    repeats_edge = int(padding == "symmetric")  # a mirror turns the way that halves round
    period = 2 * (last + repeats_edge)
    is_turned = (x % period >= size) | ((x < 0) & (x % period > last + repeats_edge))
    return np.where(is_turned, period - repeats_edge - x % period, x % period)


def _stencil(x: Array, size: int, order: int, mode: str) -> Stencil:
    x = _placed(x, size, order, mode) + (0.0 if order % 2 else 0.5)
    cell = np.floor(x)
    if order == 1 and mode in _SPLINE_ENDS:  # the last element has the slope from inside
        cell = np.minimum(cell, size - 2)
    first, ends = cell.astype(np.int64) - order // 2, _SPLINE_ENDS.get(mode, mode)
    indices = [folded_index(first + k, size, ends) for k in range(order + 1)]
    return Stencil(indices, _weights(x - cell, order))


def _order_of(order: Any) -> int:
    if not 0 <= (degree := operator.index(order)) <= 5:
        raise RuntimeError("spline order not supported")
    return degree


def _coefficients(input: Any, order: Any, mode: Any, cval: Any, margin: int) -> Array:
    if not holds_tracer([input, cval]) and not np.iscomplexobj(input):
        padded = extended(np.asarray(input, float), margin, mode, cval)
        return owned(ndimage.spline_filter(padded, order, mode=mode))
    return spline_filter(extended(double(input), margin, mode, cval), order, None, mode)


def _resampled(
    input: Any, points: Sequence[Any], output: Any, order: Any, mode: Any, cval: Any, prefilter: Any
) -> Array:
    source, order, points = owned(input), _order_of(order), list(map(double, points))
    if len(points) != source.ndim or not points:
        raise RuntimeError("invalid shape for coordinate array")
    table, margin = double(source), 0
    if prefilter and order > 1:
        margin = _MARGIN if mode in ("nearest", "grid-constant") else 0
        table = _coefficients(input, order, mode, cval, margin)
    if mode == "grid-constant":
        table, margin = extended(table, 1, mode, cval), margin + 1
    axes = list(zip(points, table.shape, strict=True))
    values = combined(table, [_stencil(x + margin, size, order, mode) for x, size in axes])
    for x, size in axes if mode == "constant" else ():
        values = np.where((x >= 0) & (x <= size - 1), values, cval)
    return delivered(values, source, output, is_whole=not order and source.dtype.kind in "iu")


@overrides(ndimage.spline_filter)
def spline_filter(
    input: Any, order: Any = 3, output: Any = np.float64, mode: Any = "mirror"
) -> Array:
    x = double(input)
    for axis in range(x.ndim) if _order_of(order) > 1 else ():
        x = _prefiltered(x, axis, _order_of(order), mode)
    return delivered(x, owned(input), output)


@overrides(ndimage.map_coordinates)
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    if (points := owned(coordinates)).ndim < 2:
        raise RuntimeError("input and output rank must be > 0")
    return _resampled(input, points, output, order, mode, cval, prefilter)


@overrides(ndimage.shift)
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    grid = np.indices(owned(input).shape, float, sparse=True)
    points = list(map(operator.sub, grid, for_each(shift, len(grid))))
    return _resampled(input, points, output, order, mode, cval, prefilter)


@overrides(ndimage.zoom)
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
    *,
    grid_mode: bool = False,
) -> Array:
    before, points = owned(input).shape, []
    after = [round(n * each) for n, each in zip(before, for_each(zoom, len(before)), strict=True)]
    if grid_mode and mode in _SPLINE_ENDS:
        raise refusal(f"scipy.ndimage.zoom cannot trace grid_mode with {mode=}. Use 'grid-{mode}'.")
    for index, n, m in zip(np.indices(after, float, sparse=True), before, after, strict=True):
        points.append(
            (index + 0.5) * (n / m) - 0.5 if grid_mode else index * ((n - 1) / max(m - 1, 1))
        )
    return _resampled(input, points, output, order, mode, cval, prefilter)


@overrides(ndimage.affine_transform)
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    shape, matrix = owned(input).shape, double(matrix)
    rank, matrix = len(shape), np.diag(matrix) if matrix.ndim == 1 else matrix
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        is_affine = matrix[rank:].ravel() == np.eye(rank + 1)[rank : len(matrix)].ravel()
        require(is_affine, ValueError, "the last row of a homogeneous matrix must be 0, ..., 0, 1")
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    if output_shape is None:
        output_shape = shape if isinstance(output, type) else getattr(output, "shape", ()) or shape
    grid = np.indices(tuple(map(operator.index, output_shape)), float, sparse=True)
    if matrix.shape != (rank, len(grid)):
        raise RuntimeError(f"an affine matrix of shape {matrix.shape} does not suit these arrays")
    rows = zip(matrix, for_each(offset, rank), strict=True)
    points = [sum(map(operator.mul, row, grid), start) for row, start in rows]
    return _resampled(input, points, output, order, mode, cval, prefilter)


@overrides(ndimage.rotate)
def rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Array:
    shape = owned(input).shape
    if len(shape) != 2 or (reshape and holds_tracer(angle)):
        raise refusal(
            "scipy.ndimage.rotate traces only matrices, and a traced angle only with reshape=False."
        )
    blank = ndimage.rotate(
        np.zeros(shape), 0 if holds_tracer(angle) else angle, axes, reshape, order=0
    )
    radians = np.deg2rad(double(angle))
    # Quarter turns are exact, or the border would fall outside.
    cos, sin = (
        x - np.where(abs(frozen(x)) < 1e-15, frozen(x), 0)
        for x in (np.cos(radians), np.sin(radians))
    )
    matrix = np.stack([cos, sin, -sin, cos]).reshape(2, 2)
    offset = (np.array(shape) - 1) / 2 - matrix @ ((np.array(blank.shape) - 1) / 2)
    return affine_transform(
        input, matrix, offset, blank.shape, output, order, mode, cval, prefilter
    )
