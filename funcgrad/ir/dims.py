"""Shapes, axes and the type of an array."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Axes = tuple[int, ...]

RUNTIME_LENGTH = -1
"""The leading extent of a tape: what a loop stacks when only the run decides its length."""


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
        return self.shape[:1] == (RUNTIME_LENGTH,)

    def __str__(self) -> str:
        name = "bool" if self.dtype.kind == "b" else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        extents = ",".join("?" if n == RUNTIME_LENGTH else str(n) for n in self.shape)
        return f"{name}[{extents}]"


def without_axes(values: Iterable[int], axes: Container[int]) -> tuple[int, ...]:
    """A shape or strides, less the entries of `axes`."""
    return tuple(value for axis, value in enumerate(values) if axis not in axes)
