"""The `flat` attribute of a traced array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from .array import TracedArray


class Flat:
    """The elements in C order, to read, assign to or loop over."""

    def __init__(self, array: TracedArray) -> None:
        self.array = array

    def __len__(self) -> int:
        return self.array.size

    def __iter__(self) -> Iterator[TracedArray]:
        return (self.array[index] for index in np.ndindex(self.array.shape))

    def __getitem__(self, key: Any) -> TracedArray:
        return self.array.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self.array.flatten()
        elements[key] = value
        self.array[...] = elements.reshape(self.array.shape)
