"""Linear filters. As in SciPy, they sum in double precision."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e
from scipy import ndimage

from ...api.loops import fori_loop
from ...frontend.numpy.support import Array, filled, frozen, owned, positions, require, times
from ...frontend.tracer import is_weak
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.errors import require_default
from ...frontend.tracer.overrides import overrides
from ...frontend.tracer.values import value_if_known
from ...ir import has_derivative
from ...primitives.special.table import polynomial
from .._sliding import along, sliding
from .._splines import double, trailed
from .arguments import axes_of, delivered, extended, folded_index, for_each, padding_of

_LEAST_WEIGHT = np.finfo(float).eps  # SciPy skips smaller ones, in several dimensions
_NEGATIVE_RADIUS = "Radius must be a nonnegative integer."
_LEAST_SIGMA = 1e-15


def _correlated(
    x: Array, kernel: Any, origins: dict[int, int], mode: Any, cval: Any, product: Any = np.multiply
) -> Array:
    """The kernel has one dimension for each axis that has an origin."""
    kernel, shape, widths = owned(kernel), [1] * x.ndim, [(0, 0)] * x.ndim
    if kernel.ndim != len(origins) or not kernel.size:
        raise RuntimeError(f"weights of shape {kernel.shape} do not suit {len(origins)} axes")
    for axis, size in zip(sorted(origins), kernel.shape, strict=True):
        if not 0 <= (before := size // 2 + origins[axis]) < size:
            raise ValueError(f"Invalid origin for weights of length {size}")
        shape[axis], widths[axis] = size, (before, size - 1 - before)
    x = x.astype(np.result_type(x, kernel, np.float64))
    return sliding(extended(x, widths, mode, cval), kernel.reshape(shape), product) if x.size else x


def _filtered(
    input: Any, weights: Any, output: Any, origins: dict[int, Any], is_flipped: bool, *rest: Any
) -> Array:
    x, kernel = owned(input), owned(weights)
    is_whole = not (has_derivative(x.dtype) or has_derivative(kernel.dtype))
    origins = {axis: operator.index(origin) for axis, origin in origins.items()}
    if is_flipped:
        lengths = zip(sorted(origins), kernel.shape, strict=False)
        kernel, origins = np.flip(kernel), {k: m % 2 - 1 - origins[k] for k, m in lengths}
    elif np.iscomplexobj(kernel):
        kernel = kernel.conj()
    return delivered(_correlated(x, kernel, origins, *rest), x, output, is_whole=is_whole)


def _unless_negligible(weight: Array, x: Array) -> Array:
    """A skipped weight hides a NaN, and still has its slope."""
    return times(weight - np.where(abs(frozen(weight)) > _LEAST_WEIGHT, 0, frozen(weight)), x)


def _define(in_several: Any, in_one: Any, *, is_flipped: bool) -> None:
    @overrides(in_several)
    def along_several(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        axes = axes_of(owned(input), axes)
        origins = dict(zip(axes, for_each(origin, len(axes)), strict=True))
        return _filtered(
            input, weights, output, origins, is_flipped, mode, cval, _unless_negligible
        )

    @overrides(in_one)
    def along_one(
        input: Any,
        weights: Any,
        axis: Any = -1,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
    ) -> Array:
        origins = dict.fromkeys(axes_of(owned(input), axis), origin)
        return _filtered(input, weights, output, origins, is_flipped, mode, cval)


_define(ndimage.correlate, ndimage.correlate1d, is_flipped=False)
_define(ndimage.convolve, ndimage.convolve1d, is_flipped=True)


def _bell(offsets: Any, sigma: Any, order: int) -> tuple[Any, Any]:
    """A Gaussian's heights, and the weights of a correlation that smooths and differentiates."""
    z = offsets / sigma
    heights = np.exp(-0.5 * z * z)
    if not order:
        return heights, heights
    hermite = hermite_e.herme2poly([0] * order + [1]).tolist()
    return heights, heights * polynomial(z, hermite) / sigma**order


def _blurred_by_loop(
    x: Array, sigma: Array, radius: Array, axis: int, order: int, mode: str, cval: Any
) -> Array:
    """For a radius that only the run will know."""
    size = x.shape[axis]

    def add_tap(offset: Any, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        index, (height, weight) = positions((size,)) + offset, _bell(offset, sigma, order)
        shifted = along(x, folded_index(index, size, mode), axis)
        if padding_of(mode) == "constant":
            is_inside = trailed((index >= 0) & (index < size), x.ndim - axis - 1)
            shifted = np.where(is_inside, shifted, cval)
        return sums[0] + weight * shifted, sums[1] + height

    start = filled(x.shape, 0, x.dtype), np.float64(0)
    total, mass = fori_loop(-radius, radius + 1, add_tap, start)
    return total / mass


def _blurred(
    x: Array, sigma: Any, axis: int, order: Any, mode: Any, cval: Any, truncate: Any, radius: Any
) -> Array:
    if (order := operator.index(order)) < 0:
        raise ValueError("order must be non-negative")
    if is_weak(sigma):  # NumPy's zero gives NaN instead
        require(sigma != 0, ZeroDivisionError, "sigma must not be zero")
    sigma = double(sigma) if holds_tracer(sigma) else float(sigma)
    if radius is None:
        radius = truncate * sigma + 0.5
        if holds_tracer(radius):
            reach = frozen(radius).astype(np.int64)
            require(reach >= 0, ValueError, _NEGATIVE_RADIUS)
            if (radius := value_if_known(reach.operand)) is None:
                return _blurred_by_loop(x, sigma, reach, axis, order, mode, cval)
        radius = int(radius)
    if (radius := operator.index(radius)) < 0:
        raise ValueError(_NEGATIVE_RADIUS)
    heights, weights = _bell(np.arange(-radius, radius + 1), sigma, order)
    return _correlated(x, weights / heights.sum(), {axis: 0}, mode, cval)


@overrides(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Array:
    x = owned(input)
    (axis,) = axes_of(x, axis)
    result = _blurred(double(x), sigma, axis, order, mode, cval, truncate, radius)
    return delivered(result, x, output)


@overrides(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    x, axes = double(input), axes_of(owned(input), axes)
    options = (for_each(each, len(axes)) for each in (sigma, order, mode, radius))
    for axis, width, degree, ends, reach in zip(axes, *options, strict=True):
        is_blurred = width > _LEAST_SIGMA
        if holds_tracer(width):
            width = np.where(is_blurred, width, 0.1)
            x = np.where(
                is_blurred, _blurred(x, width, axis, degree, ends, cval, truncate, reach), x
            )
        elif is_blurred:
            x = _blurred(x, width, axis, degree, ends, cval, truncate, reach)
    return delivered(x, owned(input), output)


@overrides(ndimage.uniform_filter)
def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    x, axes = double(input), axes_of(owned(input), axes)
    options = (for_each(each, len(axes)) for each in (size, origin, mode))
    for axis, length, shift, ends in zip(axes, *options, strict=True):
        if (length := int(length)) > 1:
            x = _correlated(x, np.ones(length), {axis: operator.index(shift)}, ends, cval) / length
    return delivered(x, owned(input), output)


@overrides(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Array:
    if operator.index(size) < 1:
        raise RuntimeError("incorrect filter size")
    return uniform_filter(input, size, output, mode, cval, origin, axes=axis)


@overrides(ndimage.laplace)
def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Array:
    x, axes = owned(input), axes_of(owned(input), axes)
    pairs = zip(axes, for_each(mode, len(axes)), strict=True)
    total = sum(_correlated(x, [1.0, -2.0, 1.0], {axis: 0}, ends, cval) for axis, ends in pairs)
    return delivered(total if axes else x, x, output, is_whole=not has_derivative(x.dtype))


def _gaussian_slopes(order: int, x: Array, sigma: Any, mode: Any, cval: Any, **given: Any) -> Any:
    """The derivative of that order along each axis, of the blurred array."""
    require_default("the axes of a Gaussian derivative", given.pop("axes", None), None)
    pairs = zip((order * np.eye(x.ndim, dtype=int)).tolist(), for_each(mode, x.ndim), strict=True)
    return [
        gaussian_filter(double(x), sigma, row, None, ends, cval, **given) for row, ends in pairs
    ]


@overrides(ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, **given: Any
) -> Array:
    x = owned(input)
    return delivered(sum(_gaussian_slopes(2, x, sigma, mode, cval, **given)), x, output)


@overrides(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Any, sigma: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, **given: Any
) -> Array:
    x = owned(input)
    slopes = np.stack(_gaussian_slopes(1, x, sigma, mode, cval, **given))
    return delivered(np.linalg.norm(slopes, axis=0), x, output)


def _edges(
    centre: float,
    input: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Array:
    """A difference along one axis, smoothed along the others."""
    source = owned(input)
    (axis,), modes = axes_of(source, axis), for_each(mode, source.ndim)
    x = _correlated(source, [-1.0, 0.0, 1.0], {axis: 0}, modes[axis], cval)
    for other in (k for k in range(x.ndim) if k != axis):
        x = _correlated(x, [1.0, centre, 1.0], {other: 0}, modes[other], cval)
    return delivered(x, source, output, is_whole=not has_derivative(source.dtype))


overrides(ndimage.prewitt)(functools.partial(_edges, 1.0))
overrides(ndimage.sobel)(functools.partial(_edges, 2.0))
