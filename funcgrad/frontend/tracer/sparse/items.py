"""Reading and assigning the items of a traced sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..array import TracedArray
from ..conversion import as_traced, holds_tracer, to_operand
from ..errors import located
from . import entries as e
from .dense_matrix import as_matrix
from .edits import Edits, selected_keys
from .entries import Entries
from .layout import flat_keys
from .sharing import note_overwritten
from .stored import StoredSparse, operand_of


class SparseItems(StoredSparse):
    def __getitem__(self, key: Any) -> Any:
        self._held.require_unchanged()
        key, layout = e.known_places(key), self._entries.layout
        if self._edits is not None or (_is_pair_of_ints(key) and layout.format != "coo"):
            # During assembly, a read too must cost no more than it reads.
            keys, edits = selected_keys(self.shape, key), self._edits or Edits(self._entries)
            if not keys.ndim:
                return edits.read(keys)
            if keys.ndim == 2 and not layout.has_vector:
                return self._new(edits.read_block(keys), edits)
        numbering = e.Numbering()
        found = numbering.stand_in(self.entries)[key]
        result = numbering.read(found)
        if isinstance(result, Entries):
            return self._new(result)
        return as_matrix(result) if isinstance(found, np.matrix) else result

    def __iter__(self) -> Any:
        return (self[k] for k in range(self.shape[0]))

    def _write(self, keys: Any, values: Any, source: Any = None) -> None:
        self._require_own()
        self._held.require_unchanged()
        values = as_traced(values).astype(self.dtype)
        if values.shape != keys.shape:
            is_same = values.size == keys.size and np.squeeze(values).shape == keys.squeeze().shape
            values = values.reshape(keys.shape) if is_same else np.broadcast_to(values, keys.shape)
        written = TracedArray.holding(to_operand(values))
        if self._edits is None:
            layout = self._entries.layout
            self._unshare(is_in_place=not layout.has_vector or (layout.find(keys) >= 0).any())
            self._edits = Edits(self._entries)
        self._edits.write(keys, written, source)

    def _unshare(self, *, is_in_place: bool) -> None:
        """Before a write, take entries of our own. SciPy's stay shared unless it has to grow."""
        layout, data = self._entries
        self._entries = Entries(layout, TracedArray.holding(to_operand(data)))
        if is_in_place and layout.size and (layout.has_vector or isinstance(data, TracedArray)):
            note_overwritten(data)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not hasattr(kind := self._entries.layout.kind, "__setitem__"):
            raise located(TypeError(f"{kind.__name__!r} object does not support item assignment"))
        keys, source = selected_keys(self.shape, e.known_places(key)), operand_of(value)
        value = e.dense(source) if isinstance(source, Entries) else source
        if keys.ndim and not holds_tracer(value) and not np.any(value):
            # Clearing a row, as for a boundary condition, must not fill it with stored zeros.
            keys, value = keys[(self._edits or Edits(self._entries)).has(keys)], 0
        self._write(keys, value, source)

    def setdiag(self, values: Any, k: int = 0) -> None:
        (height, width), k, values = self.shape, e.known_places(k), as_traced(values)
        if not -height < k < width:
            raise located(ValueError("k exceeds array dimensions"))
        steps = np.arange(min(height + min(k, 0), width - max(k, 0)))
        if values.ndim:
            steps, values = steps[: len(values)], values[: len(steps)]
        self._write(flat_keys((steps - min(k, 0), steps + max(k, 0)), self.shape), values)


def _is_pair_of_ints(key: Any) -> bool:
    return type(key) is tuple and [np.ndim(k) or type(k) is slice for k in key] == [0, 0]
