"""SciPy's sparse matrices often share their entries, with each other or with an array.

Where two have the same vector of entries, ours share it too. Any other sharing is noted, so that
after a write to one side, the other is refused instead of being stale.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import numpy as np

from ....ir import TracingError
from ..array import TracedArray
from ..conversion import destination
from ..errors import refusal
from ..ownership import is_own, mirrored
from ..sparse_types import is_sparse

_SHARED = (
    "this shares its entries with a sparse matrix or an array that has since been written to, and "
    "funcgrad cannot follow that write. Make the one from a .copy() of the other."
)
_MOVED = (
    "this shares its entries with a sparse matrix that SciPy has since sorted in place, as sum and "
    "spsolve do, or closed up, as eliminate_zeros does. Make the matrix with copy=True."
)

_lent: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by their ids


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


def note_moved(old: TracedArray, new: TracedArray) -> None:
    """For entries that SciPy sorts or closes up in place, and we into a copy."""
    new.storage.is_argument = old.storage.is_argument
    old.storage.spoil(_MOVED)


def note_lent(*matrices: Any) -> None:
    """Note that users' code has got at the lists of a LIL matrix, or the dict of a DOK one."""
    _lent.update({id(x): x for x in matrices if is_sparse(x) and x.format in ("dok", "lil")})


def require_unshared(matrix: Any) -> None:
    """Refuse SciPy's matrix if anything still holds what it has lent."""
    if id(matrix) not in _lent:
        return
    own = vars(matrix)
    parts = [own[name] for name in ("rows", "data", "_dict") if name in own]
    parts += [row for k in range(len(parts) * (matrix.format == "lil")) for row in parts[k]]
    # Its container, `parts` and the argument refer to each.
    if any(sys.getrefcount(parts[k]) > 3 for k in range(len(parts))):
        raise refusal(
            "this matrix shares its entries with another, a row view, or a variable that holds its "
            ".rows, .data or .values(), none of which would see a traced write. Take copies."
        )


def not_own() -> TracingError:
    return refusal(
        "this writes to a sparse matrix that the transformed function was given or captured. Work "
        "on a copy (a = a.copy()), or write a = a * x for a *= x."
    )
