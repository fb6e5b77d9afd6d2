"""Checking and converting arguments as `scipy.linalg` does."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..frontend.numpy.support import require
from ..frontend.tracer.conversion import as_traced

Array = Any


def floats(*values: Any, check_finite: bool = True) -> list[Array]:
    """In the one precision in which LAPACK would get them."""
    arrays = list(map(as_traced, values))
    dtype = np.result_type(np.float32, *[x.dtype for x in arrays])
    return [checked(x, check_finite).astype(dtype) for x in arrays]


def checked(x: Array, check_finite: bool) -> Array:
    if check_finite:
        require(np.isfinite(x), ValueError, "array must not contain infs or NaNs")
    return x


def require_square(*matrices: Array) -> None:
    for x in matrices:
        if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
            raise np.linalg.LinAlgError(f"expected a square matrix, but the shape is {x.shape}")


def in_one_stack(*matrices: Array) -> list[Array]:
    stack = np.broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [np.broadcast_to(x, stack + x.shape[-2:]) for x in matrices]
