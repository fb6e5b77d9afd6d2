"""Between SciPy's matrices and ours: when one is first written to, and as a tree."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from .... import tree
from ..conversion import as_traced
from ..errors import refusal
from ..ownership import is_own, is_own_object, mirrored
from .entries import Entries
from .layout import Layout
from .matrix import STAND_INS, TracedSparse, as_traced_sparse, wrapped
from .sharing import not_own


def writable(matrix: Any) -> TracedSparse:
    """Turn a matrix that the function made into a traced one, for all that refer to it."""
    if not isinstance(matrix, TracedSparse):
        if not is_own_object(matrix):
            raise not_own()
        layout, data = as_traced_sparse(matrix).entries
        if not layout.has_vector:
            data = as_traced(data).copy()
        elif type(data) is np.ndarray and is_own(data):
            data = mirrored(data)  # which another matrix may hold too
        vars(matrix).clear()
        for kind in STAND_INS:
            with contextlib.suppress(TypeError):
                matrix.__class__ = kind
                break
        TracedSparse.__init__(matrix, Entries(layout, data))
    return matrix


def holding(layout: Layout, data: Any) -> Any:
    """A traced matrix for traced entries, and else SciPy's, which shares nothing with us."""
    if getattr(data, "shape", (layout.size,)) != (layout.size,):
        raise refusal(
            "sparse matrices cannot be stacked, as vmap, scan or a dense Jacobian would have "
            "them. Return .data or .toarray() instead."
        )
    return layout.filled(data) if isinstance(data, np.ndarray) else wrapped(Entries(layout, data))


def _opened(matrix: TracedSparse) -> tuple[list[Any], Layout]:
    layout, data = matrix.entries
    return [data], layout


for _kind in STAND_INS:
    tree.register(_kind, _opened, lambda layout, parts: holding(layout, *parts))
