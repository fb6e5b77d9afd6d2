"""What is asked of a dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from .dims import row_of


def is_real_float(dtype: np.dtype[Any]) -> bool:
    """Whether values are IEEE floats: ordered, and held in one floating-point register."""
    return dtype.kind == "f"


def has_derivative(dtype: np.dtype[Any]) -> bool:
    """Whether values vary continuously, and so carry a tangent. NumPy calls them inexact."""
    return element_dtype(dtype).kind in "fc"


def element_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """For a tape, the dtype of the numbers on it; otherwise the dtype itself."""
    return element_dtype(row.dtype) if (row := row_of(dtype)) else dtype


def is_complex(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "c"


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the real part."""
    return np.dtype(dtype.char.lower()) if is_complex(dtype) else dtype


def complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The complex dtype with the precision of a float or complex one."""
    return np.promote_types(dtype, np.complex64)


def sum_dtype(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    """The dtype in which to add so many terms one after another.

    In single precision the error grows with their number, and the sum stalls at 2²⁴ equal ones.
    """
    is_long = has_derivative(dtype) and terms > 1024
    return np.promote_types(dtype, np.float64) if is_long else dtype
