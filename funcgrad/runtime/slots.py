"""How a function for `@njit` code describes what it takes and gives."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import ArrayType


@dataclass(frozen=True)
class Slot:
    """One argument or result: an array or, at rank 0, a scalar."""

    path: str
    type: ArrayType
    value: float | None = None  # the only one that the kernel holds for
    is_static: bool = False  # the kernel does not take it
