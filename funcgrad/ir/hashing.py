"""The key by which constants are compared. It goes by bits: 0.0 is not -0.0, and NaN is NaN."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np


def compact(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The array without the repeats that broadcasting made."""
    if all(array.strides):
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def bits_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view as unsigned integers. For complex128, those are two along a new last axis."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else "(2,)u8")


def constant_key(array: np.ndarray[Any, Any], read_up_to: float = math.inf) -> Hashable:
    """A key that two constants share only if they have the same type and elements.

    An array of more than `read_up_to` elements is known by its address, unless it repeats one
    number. That takes no time, but holds only while the array is alive.
    """
    if array.size > read_up_to and any(array.strides):
        return array.shape, array.dtype, array.strides, array.ctypes.data
    core = compact(array)
    return array.shape, array.dtype, core.shape, core.tobytes()
