"""Scalar expressions of loop indices. Equal ones are one object, made by `Algebra`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir import Primitive

DType = np.dtype[Any]
Box = Sequence[range]
"""The positions that each loop index takes."""


class Buffer:
    """A flat run of elements. A tape is as many rows of `size` as the kernel finds it needs."""

    __slots__ = ("dtype", "is_tape", "size", "version")

    def __init__(self, dtype: DType, size: int, *, is_tape: bool = False) -> None:
        self.dtype, self.size, self.is_tape = dtype, size, is_tape
        self.version = 0  # counts the writes lowered so far, which keeps loads around them apart

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Affine(NamedTuple):
    """An offset plus a multiple of each loop index. `of` makes the form that compares equal."""

    offset: int
    strides: tuple[int, ...] = ()

    @staticmethod
    def of(offset: int, strides: Iterable[int]) -> Affine:
        trimmed = list(strides)
        while trimmed and not trimmed[-1]:
            trimmed.pop()
        return Affine(offset, tuple(trimmed))

    @staticmethod
    def along(axis: int, start: int = 0, step: int = 1) -> Affine:
        return Affine.of(start, [0] * axis + [step])

    @property
    def axes(self) -> int:
        return sum(1 << axis for axis, stride in enumerate(self.strides) if stride)

    def stride(self, axis: int) -> int:
        return self.strides[axis] if axis < len(self.strides) else 0

    def plus(self, other: Affine, times: int = 1) -> Affine:
        axes = range(max(len(self.strides), len(other.strides)))
        strides = [self.stride(axis) + times * other.stride(axis) for axis in axes]
        return Affine.of(self.offset + times * other.offset, strides)

    def substituted(self, indices: Sequence[Affine]) -> Affine:
        total = Affine(self.offset)
        for stride, index in zip(self.strides, indices, strict=False):
            if stride:
                total = total.plus(index, stride)
        return total

    def span(self, box: Box) -> range:
        """From the least value to the greatest."""
        ends = [(s * r.start, s * (r.stop - 1)) for s, r in zip(self.strides, box, strict=False)]
        return range(self.offset + sum(map(min, ends)), self.offset + sum(map(max, ends)) + 1)

    def lies_in(self, allowed: range, box: Box) -> bool | None:
        """Whether the value is always or never in `allowed`; `None` if that varies."""
        span = self.span(box)
        if allowed.start <= span.start and span.stop <= allowed.stop:
            return True
        return False if span.stop <= allowed.start or allowed.stop <= span.start else None


class Expr:
    """`axes` has a bit for each loop index read; `below` lists subexpressions, operands first."""

    __slots__ = ("axes", "below", "cost", "dtype", "operands", "weight")

    def __init__(self, dtype: DType, operands: tuple[Expr, ...], axes: int, weight: int) -> None:
        self.dtype, self.operands, self.weight = dtype, operands, weight
        below: dict[Expr, None] = {}
        for operand in operands:
            axes |= operand.axes
            below.update(dict.fromkeys(operand.below))
            below[operand] = None
        self.axes: int = axes
        self.below: tuple[Expr, ...] = tuple(below)
        self.cost: int = weight + sum([expr.weight for expr in below])

    def depends_on(self, axis: int) -> bool:
        return bool(self.axes >> axis & 1)

    def loads(self) -> list[Load]:
        return [expr for expr in (*self.below, self) if isinstance(expr, Load)]


class Constant(Expr):
    """A number. An `absent` zero stands for no derivative, so adding it may be skipped.

    An ordinary zero may not be: it turns -0.0 into 0.0.
    """

    __slots__ = ("absent", "value")

    def __init__(self, value: Any, absent: bool) -> None:
        super().__init__(value.dtype, (), 0, 0)
        self.value, self.absent = value, absent


class Position(Expr):
    __slots__ = ("at",)

    def __init__(self, at: Affine) -> None:
        super().__init__(np.dtype(np.int64), (), at.axes, 1)
        self.at = at


class Within(Expr):
    """A mask on the loop indices, `0 <= at < count`. It marks edges, shifts and diagonals."""

    __slots__ = ("at", "count")

    def __init__(self, at: Affine, count: int) -> None:
        super().__init__(np.dtype(bool), (), at.axes, 0)
        self.at, self.count = at, count


class Lookup(NamedTuple):
    """A part of an address that is computed. The index is known to lie in `range(extent)`."""

    position: Expr
    stride: int
    extent: int


class Load(Expr):
    """An element of a buffer, as it is after write number `version`.

    Under a `select` on `Within`, `at` may leave the buffer where the element is not selected.
    """

    __slots__ = ("at", "buffer", "lookups", "version")

    def __init__(self, buffer: Buffer, version: int, at: Affine, lookups: tuple[Lookup, ...]):
        positions = tuple(lookup.position for lookup in lookups)
        gathers = any(position.axes for position in positions)
        super().__init__(buffer.dtype, positions, at.axes, 8 if gathers else 1)
        self.buffer, self.version, self.at, self.lookups = buffer, version, at, lookups

    @property
    def is_affine(self) -> bool:
        """Whether the loop indices move the address by fixed strides alone."""
        return not any(position.axes for position in self.operands)

    @property
    def safe_offsets(self) -> range:
        """The values of `at` that are inside the buffer, whatever the lookups give."""
        reaches = [lookup.stride * (lookup.extent - 1) for lookup in self.lookups]
        lowest, highest = sum(min(0, r) for r in reaches), sum(max(0, r) for r in reaches)
        return range(-lowest, self.buffer.size - highest)


class Apply(Expr):
    """An elementwise primitive by name, or `multiply_add`."""

    __slots__ = ("op",)

    def __init__(self, op: str, operands: tuple[Expr, ...], dtype: DType) -> None:
        weight = 1 if op == "multiply_add" else Primitive.registry[op].traits.instructions
        super().__init__(dtype, operands, 0, weight)
        self.op = op
