"""Between SciPy's matrices and ours: when one is first written to, and as a tree."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from .... import tree
from ..array import TracedArray
from ..conversion import as_traced, holds_tracer
from ..errors import refusal
from ..ownership import is_own, is_own_object, mirrored
from .entries import Entries
from .indices import index_arrays
from .layout import Layout
from .matrix import STAND_INS, TracedSparse, as_traced_sparse
from .sharing import not_own, note_overwritten, require_unshared
from .stored import operand_of


def writable(matrix: Any) -> TracedSparse:
    """Turn a matrix that the function made into a traced one, for all that refer to it."""
    if not isinstance(matrix, TracedSparse):
        if not is_own_object(matrix):
            raise not_own()
        require_unshared(matrix)
        (layout, data), indices = operand_of(matrix), index_arrays(matrix)
        if not layout.has_vector:
            data = as_traced(data).copy()
            if matrix.format in ("bsr", "dia") and _is_ours(matrix.data):
                note_overwritten(matrix.data)
        elif type(data) is np.ndarray and is_own(data):
            data = mirrored(data)  # which another matrix may hold too
        vars(matrix).clear()
        for kind in STAND_INS:
            with contextlib.suppress(TypeError):
                matrix.__class__ = kind
                break
        TracedSparse.__init__(matrix, Entries(layout, data))
        matrix.hold_indices(indices)
    return matrix


def _is_ours(data: Any) -> bool:
    return isinstance(data, TracedArray) or is_own(data)


def sortable(matrix: Any) -> TracedSparse:
    """A traced matrix, whose being sorted in place will show in the given one."""
    traced = as_traced_sparse(matrix)
    is_changing = traced is not matrix and holds_tracer(matrix) and is_own_object(matrix)
    return writable(matrix) if is_changing and not traced.entries.layout.is_canonical else traced


def sum_duplicates(matrix: Any) -> None:
    """As SciPy's solvers do to their argument. The caller's own matrices stay as they are."""
    if holds_tracer(matrix):
        sortable(matrix).sum_duplicates()
    elif is_own_object(matrix) and is_own(matrix.data) and is_own(matrix.indices):
        matrix.sum_duplicates()


def holding(layout: Layout, data: Any) -> Any:
    """A traced matrix for traced entries, and else SciPy's, which shares nothing with us."""
    if getattr(data, "shape", (layout.size,)) != (layout.size,):
        raise refusal(
            "sparse matrices cannot be stacked, as vmap, scan or a dense Jacobian would have "
            "them. Return .data or .toarray() instead."
        )
    if isinstance(data, np.ndarray):
        return layout.filled(data)
    return TracedSparse(Entries(layout, data))


def _opened(matrix: TracedSparse) -> tuple[list[Any], Layout]:
    layout, data = matrix.entries
    return [data], layout


for _kind in STAND_INS:
    tree.register(_kind, _opened, lambda layout, parts: holding(layout, *parts))
