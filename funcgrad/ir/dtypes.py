"""What is asked of a dtype. The two questions differ for complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_real_float(dtype: np.dtype[Any]) -> bool:
    """Whether values are IEEE floats: ordered, and held in one floating-point register."""
    return dtype.kind == "f"


def has_derivative(dtype: np.dtype[Any]) -> bool:
    """Whether values vary continuously, and so carry a tangent. NumPy calls them inexact."""
    return dtype.kind == "f"
