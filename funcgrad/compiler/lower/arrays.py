"""The two forms that an array takes while it is lowered: a formula, and a memory reference."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...ir.dims import Shape, row_of
from ..loop_ir.expressions import Buffer, DType, Expr, Load, Lookup

Looped = tuple[bool, ...]
"""For each axis, whether a loop runs along it. The others are unrolled."""


def stored_dtype(dtype: DType) -> DType:
    """The dtype in a kernel, where a tape is its address."""
    return np.dtype(np.int64) if row_of(dtype) else dtype


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Those of a compact array whose axes lie in memory in `order`, outermost first."""
    strides = dict(zip(order, row_major([shape[axis] for axis in order]), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))


def looped_only(values: Sequence[int], looped: Looped) -> tuple[int, ...]:
    return tuple(itertools.compress(values, looped))


def unrolled_shape(shape: Shape, looped: Looped) -> Shape:
    return tuple(1 if is_looped else n for n, is_looped in zip(shape, looped, strict=True))


def corners(shape: Shape, looped: Looped) -> Iterator[tuple[int, ...]]:
    """The index of each part's first element."""
    return itertools.product(*map(range, unrolled_shape(shape, looped)))


def dot(first: Sequence[int], second: Sequence[int]) -> int:
    return sum([x * y for x, y in zip(first, second, strict=False)])


class Formula(NamedTuple):
    """An array as one expression for each position along its unrolled axes, in C order.

    Loop index k of an expression runs along the k-th looped axis.
    """

    shape: Shape
    dtype: DType
    looped: Looped
    parts: tuple[Expr, ...]

    @property
    def domain(self) -> Shape:
        return looped_only(self.shape, self.looped)

    @property
    def box(self) -> list[range]:
        return [range(n) for n in self.domain]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def buffers(self) -> set[Buffer]:
        return {load.buffer for part in self.parts for load in part.loads()}


class MemRef(NamedTuple):
    """Where an array lies in a buffer. The offset and strides count elements."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    lookups: tuple[Lookup, ...] = ()

    @property
    def is_row_major(self) -> bool:
        pairs = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(n == 1 or found == wanted for n, found, wanted in pairs)

    @property
    def is_whole(self) -> bool:
        """Whether it is each element of its buffer exactly once."""
        order = sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])
        covers = math.prod(self.shape) == self.buffer.size and not self.buffer.is_tape
        return covers and not self.offset and not self.lookups and self.permuted(order).is_row_major

    def permuted(self, axes: Sequence[int]) -> MemRef:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def window(self, window: Sequence[range]) -> MemRef:
        return self._replace(
            shape=tuple(map(len, window)),
            strides=tuple(s * r.step for s, r in zip(self.strides, window, strict=True)),
            offset=self.offset + dot(self.strides, [r.start for r in window]),
        )

    def row(self, position: Expr) -> MemRef:
        """The slice at a position along the first axis, which must be in bounds."""
        extent, stride = self.shape[0], self.strides[0]
        lookups = (*self.lookups, Lookup(position, stride, extent)) if stride else self.lookups
        return self._replace(shape=self.shape[1:], strides=self.strides[1:], lookups=lookups)


def as_memref(formula: Formula) -> MemRef | None:
    """Where the array is, if it only reads evenly spaced elements of one buffer."""
    shape, _, looped, parts = formula
    first = parts[0] if parts else None
    if not isinstance(first, Load) or not first.is_affine:
        return None
    offsets = []
    for part in parts:
        if not isinstance(part, Load) or _pattern(part) != _pattern(first):
            return None
        offsets.append(part.at.offset - first.at.offset)
    loop_strides = map(first.at.stride, itertools.count())
    strides = tuple(
        next(loop_strides) if is_looped else offsets[step] if n > 1 else 0
        for n, is_looped, step in zip(
            shape, looped, row_major(unrolled_shape(shape, looped)), strict=True
        )
    )
    if offsets != [dot(corner, strides) for corner in corners(shape, looped)]:
        return None
    return MemRef(first.buffer, shape, strides, first.at.offset, first.lookups)


def _pattern(load: Load) -> tuple[object, ...]:
    return load.buffer, load.at.strides, load.lookups
