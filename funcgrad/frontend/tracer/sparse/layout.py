"""Where a sparse matrix stores its entries."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ....lazy import cached_property

Coordinates = tuple[Any, ...]

_INDEX_ARRAYS = {"csr": ("indices", "indptr"), "csc": ("indices", "indptr"), "coo": ("coords",)}


def stored(matrix: Any) -> Any:
    """The matrix in a format whose `data` is a vector of its entries: its own, or else CSR."""
    return matrix if matrix.format in _INDEX_ARRAYS else matrix.tocsr()


class Layout:
    """A matrix without its entries. Equal layouts share a compiled kernel.

    It `prunes` if SciPy would have left out those entries that turn out to be zero. It
    `is_shuffled` if SciPy may hold them in another order. It has both from the `sources` that it
    was computed from.
    """

    def __init__(
        self, matrix: Any, *sources: Layout, prunes: bool = False, is_shuffled: bool = False
    ) -> None:
        self.kind, self.format, self.shape = type(matrix), matrix.format, matrix.shape
        self.prunes: bool = prunes or any(x.prunes for x in sources)
        self.is_shuffled: bool = is_shuffled or any(x.is_shuffled for x in sources)
        matrix = stored(matrix)
        self.size: int = matrix.nnz
        self._stored_kind = type(matrix)
        self._index = {x: copy.deepcopy(getattr(matrix, x)) for x in _INDEX_ARRAYS[matrix.format]}
        self._attributes = {**vars(matrix), **dict.fromkeys(["data", *self._index])}

    def __hash__(self) -> int:
        return hash((self.shape, self.size))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Layout)
            and (self.kind, self.shape) == (other.kind, other.shape)
            and all(np.array_equal(x, other._index[name]) for name, x in self._index.items())
        )

    @property
    def has_vector(self) -> bool:
        """Whether the entries are in the order of SciPy's `data`."""
        return self.kind is self._stored_kind

    @property
    def is_matrix(self) -> bool:
        """Whether it is of the old classes, which go with `np.matrix`."""
        return any(base.__name__ == "spmatrix" for base in self.kind.__mro__)

    def stored_with(self, data: Any) -> Any:
        """As `stored` would give it. It shares nothing with us."""
        matrix = object.__new__(self._stored_kind)  # its constructor would check every index again
        vars(matrix).update(self._attributes, data=data, **copy.deepcopy(self._index))
        return matrix

    def filled(self, data: Any) -> Any:
        """SciPy's matrix with these entries."""
        matrix = self.stored_with(data)
        return matrix if self.has_vector else self.kind(matrix)

    def ones(self) -> Any:
        return self.filled(np.ones(self.size))

    @cached_property
    def is_canonical(self) -> bool:
        """Whether `sum_duplicates` would leave it as it is."""
        return not self.has_vector or (self.ones().has_canonical_format and not self.is_shuffled)

    def reordered(self, order: Any) -> Layout:
        """With only these entries, which sort each row of CSR or each column of CSC."""
        model = self.ones()
        if self.format == "coo":
            model.coords, model.data = tuple(x[order] for x in model.coords), model.data[order]
        else:
            model.sum_duplicates()
        # SciPy's `data` keeps its length, with what is left of the duplicates at its end.
        return Layout(model, prunes=self.prunes, is_shuffled=len(order) < self.size)

    @cached_property
    def coordinates(self) -> Coordinates:
        return tuple(
            x.astype(np.int64) for x in self.stored_with(np.ones(self.size)).tocoo().coords
        )

    @cached_property
    def keys(self) -> Any:
        """Each entry's position in the flattened dense matrix."""
        return flat_keys(self.coordinates, self.shape)

    @cached_property
    def _sorted(self) -> tuple[Any, Any]:
        order = np.argsort(self.keys, kind="stable")
        return np.append(self.keys[order], -1), np.append(order, -1)

    @cached_property
    def has_duplicates(self) -> bool:
        return not np.diff(self._sorted[0]).all()

    def find(self, keys: Any) -> Any:
        """The entry at each key, or -1."""
        ascending, order = self._sorted
        found = np.searchsorted(ascending[:-1], keys)
        return np.where(ascending[found] == keys, order[found], -1)


def flat_keys(coordinates: Coordinates, shape: tuple[int, ...]) -> Any:
    return np.ravel_multi_index(coordinates, shape).astype(np.int64, copy=False)
