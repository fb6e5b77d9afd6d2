"""SciPy's sparse matrices often share their entries, with each other or with an array.

Where two have the same vector of entries, ours share it too. Any other sharing is noted, so that
after a write to one side, the other is refused instead of being stale.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ....ir import TracingError
from ..array import TracedArray
from ..conversion import destination
from ..errors import refusal
from ..ownership import is_own, mirrored

_SHARED = (
    "this shares its entries with a sparse matrix or an array that has since been written to, and "
    "funcgrad cannot follow that write. Make the one from a .copy() of the other."
)


def shares_entries(first: Any, second: Any) -> bool:
    """For SciPy's matrices, or arrays."""
    if isinstance(first, dict) and isinstance(second, dict):  # DOK
        return first._dict is second._dict  # type: ignore[attr-defined]
    parts = (x if isinstance(x, np.ndarray) else getattr(x, "data", None) for x in (first, second))
    arrays = [x for x in parts if isinstance(x, np.ndarray)]
    return len(arrays) == 2 and np.may_share_memory(arrays[0], arrays[1])


def note_shared(result: TracedArray, source: Any) -> None:
    if type(source) is np.ndarray and is_own(source):
        source = mirrored(source)
    if isinstance(source, TracedArray):
        result.storage.may_be(source.storage, _SHARED)


def note_overwritten(data: Any) -> None:
    """For a write that SciPy does in place, and we do to a copy."""
    destination(data).storage.spoil(_SHARED)


def not_own() -> TracingError:
    return refusal(
        "this writes to a sparse matrix that the transformed function was given or captured. Work "
        "on a copy (a = a.copy()), or write a = a * x for a *= x."
    )
