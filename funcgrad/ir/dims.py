"""Shapes, axes and the type of an array."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Axes = tuple[int, ...]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_tape(self) -> bool:
        return row_of(self.dtype) is not None

    @property
    def row(self) -> ArrayType:
        """The type of one step's part of a tape, or of an array that a loop runs along."""
        return row_of(self.dtype) or ArrayType(self.shape[1:], self.dtype)

    def __str__(self) -> str:
        if self.is_tape:
            return f"tape[{self.row}]"
        name = "bool" if self.dtype.kind == "b" else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        return f"{name}[{','.join(map(str, self.shape))}]"


@functools.lru_cache(maxsize=1024)
def tape_of(row: ArrayType) -> ArrayType:
    """The type of a stack of rows whose number only the run decides. The rows may be tapes.

    It is a scalar, which `ir.tapes` describes. Dtypes compare by their titles, not their metadata.
    """
    fields = [((f"tape[{row}]", "address"), np.int64), ("owner", object)]
    return ArrayType((), np.dtype(fields, metadata={"row": row}))


def row_of(dtype: np.dtype[Any]) -> ArrayType | None:
    """What the rows are, if it is the dtype of a tape."""
    return dtype.metadata.get("row") if dtype.metadata else None


def without_axes(values: Iterable[int], axes: Container[int]) -> tuple[int, ...]:
    """A shape or strides, less the entries of `axes`."""
    return tuple(value for axis, value in enumerate(values) if axis not in axes)
