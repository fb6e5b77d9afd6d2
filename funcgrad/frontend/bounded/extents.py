"""The length of one axis and its bound, under NumPy's rules for slicing and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import ArrayType, Operand
from ...ir.dims import Shape
from ...options import current_options
from ..tracer.operands import convert, elementwise
from .integers import (
    Index,
    as_operand,
    choose,
    compute,
    distance,
    either,
    is_number,
    minus,
    plus,
    require,
    same,
)

INT64 = np.dtype(np.int64)


class Extent(NamedTuple):
    """An axis with `bound` slots, of which the first `length`, or those of a `mask`, are in use."""

    bound: int
    length: Index
    mask: Operand | None = None
    is_window: bool = False  # as in x[i:i + 3], it falls short of its bound only at an array's end

    @staticmethod
    def fixed(length: int) -> Extent:
        return Extent(length, length)

    @staticmethod
    def masked(mask: Operand) -> Extent:
        if not mask.size:
            return Extent.fixed(0)
        return Extent(mask.size, p.reduce(convert(mask, INT64), "add", (0,)), mask)

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.length, int)

    @property
    def is_long(self) -> bool:
        """Whether a loop over the slots in use is cheaper than computing them all."""
        is_prefix = not self.is_fixed and self.mask is None
        return is_prefix and self.bound > current_options().longest_padded_axis

    def matches(self, other: Extent) -> bool:
        """Whether the same slots are certain to be in use."""
        if self.mask is None or other.mask is None:
            return self.mask is other.mask and same(self.length, other.length)
        return same(self.mask, other.mask)

    def in_use(self) -> Operand:
        if self.mask is not None:
            return self.mask
        return elementwise(np.less, p.iota((self.bound,)), as_operand(self.length))

    def ranks(self) -> Operand:
        """For each slot in use, how many come before it."""
        if self.mask is None:
            return p.iota((self.bound,))
        return as_operand(minus(p.accumulate(convert(self.mask, INT64), "add", 0), 1))

    def slots(self) -> Operand:
        """The slots in use, in order, and then zeros."""
        places = as_operand(choose(self.in_use(), self.ranks(), self.bound))
        blank = p.zeros(ArrayType((self.bound + 1,), INT64))
        found = p.scatter(blank, p.iota((self.bound,)), [places], (0,))
        return p.slice_along(found, 0, range(self.bound))


ONE = Extent.fixed(1)
Extents = tuple[Extent, ...]


def bounds_of(extents: Sequence[Extent]) -> Shape:
    return tuple(extent.bound for extent in extents)


def along(x: Operand, axis: int, ndim: int) -> Operand:
    """A vector laid along one of `ndim` axes, to be broadcast along the others."""
    return p.reshape(x, tuple(x.size if k == axis else 1 for k in range(ndim)))


def all_in_use(extents: Sequence[Extent], axes: Sequence[int]) -> Operand | None:
    """Which elements are in use along these axes; `None` if all are."""
    found = None
    for axis in axes:
        if not extents[axis].is_fixed:
            used = along(extents[axis].in_use(), axis, len(extents))
            found = used if found is None else elementwise(np.bitwise_and, found, used)
    return found


def broadcast_extents(*shapes: Extents, kind: type[Exception] = ValueError) -> Extents:
    ndim = max(map(len, shapes))
    joined = [ONE] * ndim
    for shape in shapes:
        for axis, extent in enumerate(shape, ndim - len(shape)):
            joined[axis] = _broadcast(joined[axis], extent, kind)
    return tuple(joined)


def _broadcast(x: Extent, y: Extent, kind: type[Exception]) -> Extent:
    if is_number(x.length, 1) or is_number(y.length, 1):
        return y if is_number(x.length, 1) else x
    if x.matches(y):
        return min(x, y, key=lambda extent: extent.bound)
    is_one = [compute(np.equal, extent.length, 1) for extent in (x, y)]
    agree = either(compute(np.equal, x.length, y.length), *is_one)
    require(agree, kind, "operands could not be broadcast together: their lengths differ")
    if x.is_fixed or y.is_fixed:
        return x if x.is_fixed else y
    is_window = x.is_window and y.is_window and x.bound == y.bound
    return Extent(max(x.bound, y.bound), choose(is_one[0], y.length, x.length), None, is_window)


def require_equal(x: Extent, y: Extent, kind: type[Exception], message: str) -> None:
    if not x.matches(y):
        require(compute(np.equal, x.length, y.length), kind, message)


def require_assignable(values: Extents, target: Extents) -> None:
    message = "could not broadcast input array into the shape of its destination"
    spare = (ONE,) * (len(values) - len(target))
    for value, place in zip(values[::-1], (*spare, *target)[::-1], strict=False):
        if not is_number(value.length, 1) and not value.matches(place):
            fits = (compute(np.equal, value.length, n) for n in (1, place.length))
            require(either(*fits), ValueError, message)


def slice_of(
    extent: Extent, start: Index | None, stop: Index | None, step: Index
) -> tuple[Index, Extent]:
    """The first position and the extent of a slice of an axis that has no mask."""
    size = extent.length
    if isinstance(size, int) and all(isinstance(x, int | None) for x in (start, stop, step)):
        taken = range(size)[start:stop:step]  # type: ignore[index]
        return taken.start, Extent.fixed(len(taken))
    require(compute(np.not_equal, step, 0), ValueError, "slice step cannot be zero")
    ascends = compute(np.greater, step, 0)
    if ascends is True:
        first = 0 if start is None else _clipped(start, size, 0, None)
        last = size if stop is None else _clipped(stop, size, None, size)
        span, stride = minus(last, first), step
    else:
        low, high = choose(ascends, 0, -1), choose(ascends, size, minus(size, 1))
        first = choose(ascends, low, high) if start is None else _clipped(start, size, low, high)
        last = choose(ascends, high, low) if stop is None else _clipped(stop, size, low, high)
        span = choose(ascends, minus(last, first), minus(first, last))
        stride = choose(ascends, step, minus(0, step))
    if not is_number(stride, 1):
        span = plus(compute(np.floor_divide, minus(span, 1), stride), 1)
    length = compute(np.maximum, span, 0)
    if isinstance(length, int):
        return first, Extent.fixed(length)
    bound, is_window = _bound_of_slice(extent, start, stop, step)
    return (first, Extent(bound, length, None, is_window)) if bound else (0, Extent.fixed(0))


def _clipped(position: Index, size: Index, low: Index | None, high: Index | None) -> Index:
    """A slice's end, counted from the start. An empty slice needs only one limit at each end."""
    if isinstance(position, int):
        if position >= 0:
            return position if high is None else compute(np.minimum, position, high)
        return (
            plus(size, position) if low is None else compute(np.maximum, plus(size, position), low)
        )
    position = choose(compute(np.less, position, 0), plus(position, size), position)
    position = compute(np.maximum, position, 0 if low is None else low)
    clipped: Index = compute(np.minimum, position, size if high is None else high)
    return clipped


def _bound_of_slice(
    extent: Extent, start: Index | None, stop: Index | None, step: Index
) -> tuple[int, bool]:
    """The most elements that a slice can have, and whether it is a window of that width."""
    if not isinstance(step, int):
        return extent.bound, False
    width = None if start is None or stop is None else distance(start, stop)
    ends = [x if isinstance(x, int) else None for x in (start, stop)]
    is_static = all(isinstance(x, int | None) for x in (start, stop))
    lower, upper = (0, 1) if step > 0 else (1, 0)
    if not extent.is_fixed and (ends[lower] or 0) < 0 <= (ends[upper] or 0):
        ends[upper] = None  # x[-3:2] is longest when x is short
    bound = len(range(extent.bound)[ends[0] : ends[1] : step])
    if width is not None and width * step >= 0 and len(range(0, width, step)) <= bound:
        return len(range(0, width, step)), True
    return bound, is_static and extent.is_window
