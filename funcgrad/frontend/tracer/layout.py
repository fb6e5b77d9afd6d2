"""Which arrays NumPy would hold in C order.

Storage has no memory order, but NumPy's results follow that of their inputs, and it decides
whether `reshape` gives a view. Where the order may not be C's, we do not guess: see `Storage.twin`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .storage import Storage

_GIVE_C_ORDER = {
    np.ascontiguousarray,
    np.ndarray.copy,
    np.ndarray.reshape,
    np.reshape,
    np.dot,
    np.outer,
    np.take,
}


def has_layout(value: Any) -> bool:
    """Whether it is a traced array."""
    return isinstance(getattr(value, "storage", None), Storage)


def is_in_c_order(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_in_c_order, value))
    if isinstance(value, np.ndarray):
        strides = value.strides
    elif not has_layout(value):
        return True
    elif value.view is None or not value.storage.in_c_order:
        return bool(value.storage.in_c_order)
    else:
        strides = value.view.strides
    steps = [abs(step) for step, n in zip(strides, value.shape, strict=True) if step and n > 1]
    return steps == sorted(steps, reverse=True)


def inherit_order(result: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """Mark a new result whose order NumPy would take from an argument that is not in C order."""
    if result.view is not None or "out" in kwargs or kwargs.get("order") == "C":
        return
    if function in _GIVE_C_ORDER or (function is np.matmul and result.ndim == 2):
        return
    if not is_in_c_order([*args, *kwargs.values()]):
        result.storage.forget_order()
