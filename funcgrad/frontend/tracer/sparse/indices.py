"""The index arrays of a sparse matrix that users' code holds too.

A layout has its own copies, so a write to one of these would be lost. It is looked for instead.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import numpy as np

from ..array import TracedArray
from ..conversion import destination
from ..errors import refusal
from ..ownership import current, is_own
from ..storage import is_ours


def index_arrays(matrix: Any) -> dict[Any, Any]:
    """Those of SciPy's matrix by their names or, for coordinates, by their axes."""
    own = vars(matrix)
    named = {name: own[name] for name in ("indices", "indptr", "offsets") if name in own}
    return named | dict(enumerate(own.get("coords", ())))


def shares_indices(first: Any, second: Any) -> bool:
    pairs = itertools.product(index_arrays(first).values(), index_arrays(second).values())
    return any(np.may_share_memory(*pair) for pair in pairs)


def _state(array: Any) -> Any:
    array = current(array)
    return array.storage.value if isinstance(array, TracedArray) else array.copy()


def _is_in(state: Any, array: Any) -> bool:
    array = current(array)
    if isinstance(array, TracedArray):
        return array.storage.value is state
    return np.array_equal(array, state)


class HeldIndices:
    """One object serves all the matrices that share their index arrays, as `a` and `a.T` do."""

    def __init__(self, *, is_stale: bool = False) -> None:
        self._is_stale = is_stale
        self._held: list[tuple[Any, Any, Any]] = []  # a name, an array, and its state
        self._matrices: list[weakref.ref[Any]] = []

    def join(self, matrix: Any) -> None:
        self._matrices = [*map(weakref.ref, self.matrices()), weakref.ref(matrix)]

    def matrices(self) -> list[Any]:
        return [x for ref in self._matrices if (x := ref()) is not None and x._held is self]

    def hold(self, name: Any, array: Any) -> None:
        self._held.append((name, array, _state(array)))

    def require_unchanged(self) -> None:
        if self._is_stale or not all(_is_in(state, array) for _, array, state in self._held):
            raise refusal(
                "an index array of this sparse matrix has been written to, or sorted through "
                "another matrix, and funcgrad cannot follow that once the entries are traced. "
                "Write first, or make the matrix with copy=True."
            )

    def overwrite(self, model: Any) -> None:
        """Give them the model's indices, as SciPy does when it sorts a matrix."""
        for name, array, _ in self._held:
            indices, now = index_arrays(model).get(name), current(array)
            is_plain = isinstance(now, np.ndarray)
            if indices is None or (is_plain and np.array_equal(now, indices)):
                continue
            if not (is_own(now) if is_plain else is_ours(now.storage.trace)):
                raise refusal(
                    "SciPy would sort this matrix in place, and with it the index arrays that the "
                    "function was given or captured. Make it with copy=True, or sort them first."
                )
            destination(array)[: len(indices)] = indices
        self._held = [(name, array, _state(array)) for name, array, _ in self._held]
