"""The memory for a kernel's temporaries. Reusing it saves faulting its pages in on each call."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from . import heap

LARGEST_KEPT = 2**26
_MOST_KEPT = 8  # each caller that runs at the same time needs its own

_idle: list[np.ndarray[Any, Any]] = []


def borrow(nbytes: int) -> np.ndarray[Any, Any]:
    try:
        arena = _idle.pop()
    except IndexError:
        return _allocate(nbytes)
    if len(arena) >= nbytes:
        return arena
    if nbytes > LARGEST_KEPT:
        _idle.append(arena)
    return _allocate(nbytes)


def _allocate(nbytes: int) -> np.ndarray[Any, Any]:
    if nbytes <= heap.shared.most_bytes:
        with contextlib.suppress(MemoryError):
            return np.empty(nbytes, np.uint8)
    raise MemoryError(
        f"there is not enough memory for {nbytes / 2**30:,.1f} GiB of intermediate values. If a "
        "loop saves them for its gradient, wrap stretches of it in funcgrad.checkpoint."
    )


def give_back(arena: np.ndarray[Any, Any]) -> None:
    if len(arena) <= LARGEST_KEPT and len(_idle) < _MOST_KEPT:
        _idle.append(arena)
