"""The memory for a kernel's temporaries. Reusing it saves faulting its pages in on each call."""

from __future__ import annotations

from typing import Any

import numpy as np

LARGEST_KEPT = 2**26
_MOST_KEPT = 8  # each caller that runs at the same time needs its own

_idle: list[np.ndarray[Any, Any]] = []


def borrow(nbytes: int) -> np.ndarray[Any, Any]:
    try:
        arena = _idle.pop()
    except IndexError:
        return np.empty(nbytes, np.uint8)
    if len(arena) >= nbytes:
        return arena
    if nbytes > LARGEST_KEPT:
        _idle.append(arena)
    return np.empty(nbytes, np.uint8)


def give_back(arena: np.ndarray[Any, Any]) -> None:
    if len(arena) <= LARGEST_KEPT and len(_idle) < _MOST_KEPT:
        _idle.append(arena)
