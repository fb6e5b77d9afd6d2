"""What a traced sparse matrix stores, and the changes to that which leave its value alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .... import primitives as p
from ....ir import TracingError, current_trace
from ..array import TracedArray
from ..conversion import as_traced, holds_tracer, new_array, to_operand
from ..errors import refusal
from ..ownership import current, take_ownership
from ..sparse_types import SparseStandIn, is_any_sparse
from . import entries as e
from .dense_matrix import as_matrix, without_matrix
from .edits import Edits
from .entries import Array, Entries
from .indices import HeldIndices, index_arrays
from .layout import Layout
from .sharing import not_own, note_moved, note_shared

FIX = "Convert the matrix with .toarray(), or do that outside the transformed function."


def is_scalar(value: Any) -> bool:
    return not getattr(value, "ndim", np.iterable(value))


def operand_of(value: Any) -> Any:
    """A sparse matrix as `Entries`. Anything else is dense."""
    if isinstance(value, StoredSparse):
        return value.entries
    if not is_any_sparse(value):
        return without_matrix(value)
    if not holds_tracer(value):
        return Entries.of(value)
    data = current(value.data)  # which the function has set, or written to
    model = object.__new__(type(value))
    vars(model).update(vars(value), data=np.arange(1.0, data.size + 1).reshape(data.shape))
    layout, numbers = Entries.of(model)
    is_whole = layout.has_vector and layout.size == data.size
    return Entries(layout, data if is_whole else e.picked(data.ravel(), numbers - 1))


def _index_property(name: str) -> property:
    def refuse(*_: Any) -> None:
        raise refusal(f"{name} of a matrix with traced entries cannot be set. Make a new matrix.")

    return property(lambda self: self._index_attribute(name), refuse)


class StoredSparse(SparseStandIn):
    """A layout and entries, with any writes that have yet to be applied to them."""

    def __init__(self, entries: Entries, read_from: Edits | None = None) -> None:
        self._entries, self._maker, self._read_from = entries, current_trace(), read_from
        self._edits: Edits | None = None
        self._use_indices(HeldIndices())

    def _new(self, entries: Entries, read_from: Edits | None = None) -> Any:
        raise NotImplementedError

    @property
    def entries(self) -> Entries:
        """The value as of now."""
        self._held.require_unchanged()
        if self._edits is None:
            return self._entries
        entries = self._edits.applied()
        if self._maker is current_trace():
            if entries.layout.size > self._entries.layout.size:
                self._use_indices(HeldIndices())
            self._entries, self._edits = entries, None
        return entries

    shape = property(lambda self: self._entries.shape)
    ndim = property(lambda self: len(self.shape))
    dtype = property(lambda self: self._entries.data.dtype)
    format = property(lambda self: self._entries.layout.format)

    def _dense(self, value: Array) -> Array:
        return as_matrix(value) if self._entries.layout.is_matrix else value

    def _mapped(self, function: Callable[[Array], Array]) -> Any:
        return self._new(self.entries.mapped(function))

    @property
    def is_in_scope(self) -> bool:
        """Whether the trace that made it, which may be that of a branch, is still recording."""
        return self._maker is None or self._maker.is_active

    def _is_own(self) -> bool:
        data = self._entries.data
        is_given = isinstance(data, TracedArray) and data.storage.is_argument
        return self._maker is current_trace() and not is_given

    def _require_own(self) -> None:
        if not self._is_own():
            raise not_own()

    # The vector of entries

    def _as_stored(self, name: str) -> Entries:
        """For code that looks at the storage, which must then be as SciPy's would be."""
        layout, data = entries = self.entries
        is_countable = name == "nnz" and layout.format in ("dok", "lil")
        if not (layout.has_vector or is_countable):
            raise refusal(f"a traced {layout.kind.__name__} has no {name}. Call .tocsr() first.")
        if layout.is_shuffled and layout.has_vector:
            raise refusal(
                f"{name} may differ from SciPy's, which has its own order for the entries "
                "of this unsorted matrix. Call .sum_duplicates() first."
            )
        if layout.prunes:
            message = (
                f"{name} would differ from SciPy's, which drops those entries of this sparse "
                "matrix that happen to be zero. Assemble it from triplets, which keeps them."
            )
            p.check(to_operand(as_traced(data).astype(bool)), TracingError, message)
        return entries

    @property
    def data(self) -> Array:
        layout, data = self._as_stored("data")
        if layout.prunes and self._maker is current_trace():  # zeros that are written now stay
            self._entries = Entries(Layout(layout.ones()), data)
        return data

    @data.setter
    def data(self, values: Any) -> None:
        self._require_own()
        layout, values = self._as_stored("data").layout, as_traced(values)
        if values.shape != (layout.size,):
            raise refusal(f"data must keep its shape, {(layout.size,)}. Make a new matrix.")
        self._entries = Entries(Layout(layout.ones()), values)

    def eliminate_zeros(self) -> None:
        layout, old = self.entries
        data = new_array(old.operand)
        if self.format != "coo":  # the others close the gaps in place
            note_moved(old, data)
        self._entries = Entries(Layout(layout.ones(), layout, prunes=True), data)

    # Index arrays

    nnz = property(lambda self: self._as_stored("nnz").layout.ones().nnz)
    size = property(lambda self: self._as_stored("size").layout.size)
    col, coords, indices, indptr, row = map(
        _index_property, ("col", "coords", "indices", "indptr", "row")
    )

    def _use_indices(self, held: HeldIndices) -> None:
        self._held = held
        self._shown: dict[Any, Any] = {}
        held.join(self)

    def hold_indices(self, arrays: dict[Any, Any]) -> None:
        """Note arrays of the user's that SciPy's matrix would have as its `index_arrays`."""
        self._shown |= arrays
        for name, array in arrays.items():
            self._held.hold(name, array)

    def _sharing(self, entries: Entries, has_our_indices: bool) -> Any:
        result = self._new(entries)
        if has_our_indices:
            result._use_indices(self._held)
        return result

    def _index_attribute(self, name: str) -> Any:
        if (self.format == "coo") == name.startswith("ind") or self.format in ("dok", "lil"):
            raise AttributeError(name)
        layout = self._as_stored(name).layout
        keys = list(range(self.ndim)) if self.format == "coo" else ["indices", "indptr"]
        if missing := [key for key in keys if key not in self._shown]:
            arrays = [{k: x for k, x in index_arrays(layout.ones()).items() if k in missing}]
            self.hold_indices(take_ownership(arrays) if self._is_own() else arrays[0])
        if name == "row" and self.ndim == 1:
            return layout.ones().row
        shown = tuple(current(self._shown[key]) for key in keys)
        return shown if name == "coords" else shown[-1 if name in ("col", "indptr") else -2]

    # Sorting, which SciPy does in place and often unasked

    def sum_duplicates(self) -> None:
        layout, data = before = self.entries
        if layout.is_canonical:
            return
        if self._maker is not current_trace():  # new entries would not outlive this trace
            self.lose_order()
        elif self.format == "coo":  # which takes new arrays
            self._entries = e.canonical(before)
            self._use_indices(HeldIndices())
        elif isinstance(data, TracedArray) and data.storage.trace is self._maker:
            self._sort_in_place(data)
        else:
            self._entries = e.canonical(before)
            note_shared(self._entries.data, data)
            self._use_indices(HeldIndices())

    def _sort_in_place(self, old: TracedArray) -> None:
        """Those that share all our arrays are sorted with us. Any other sharer is spoiled."""
        before, (after, data) = self._entries.layout, e.canonical(self._entries)
        self._held.overwrite(after.ones())
        self._entries, order = Entries(after, data), before.find(after.keys)
        for other in self._held.matrices():
            if other is self or other._edits is not None:
                continue
            is_torn = other.format == "coo" and (before.has_duplicates or other._shown)
            if other._entries.data is old and not is_torn:
                other._entries = Entries(other._entries.layout.reordered(order), data)
            else:
                other._use_indices(HeldIndices(is_stale=True))
        note_moved(old, data)

    def sort_indices(self) -> None:
        if self.entries.layout.has_duplicates:
            raise refusal("sort_indices cannot keep duplicate entries. Call sum_duplicates.")
        self.sum_duplicates()

    def sort_as_in(self, operation: Callable[[Any], Any]) -> None:
        """Sum the duplicates if SciPy does so on the way, which depends on its version."""
        if not (layout := self.entries.layout).is_canonical:
            operation(model := layout.ones())
            if model.has_canonical_format:
                self.sum_duplicates()

    def lose_order(self) -> None:
        """Note that SciPy may have sorted the matrix, and so those that share its arrays."""
        for each in () if self._entries.layout.is_canonical else self._held.matrices():
            layout, data = each._entries
            each._entries = Entries(Layout(layout.ones(), layout, is_shuffled=True), data)
