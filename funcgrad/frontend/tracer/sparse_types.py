"""Recognising SciPy's sparse matrices, and what stands for them, without importing SciPy."""

from __future__ import annotations

import functools
from typing import Any


class SparseStandIn:
    """The base of the class that stands for a sparse matrix in a trace."""


@functools.lru_cache(maxsize=1024)
def _is_sparse_class(kind: type) -> bool:
    bases = (base for base in kind.__mro__ if base.__module__.startswith("scipy.sparse."))
    return any(base.__name__ in ("sparray", "spmatrix") for base in bases)


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's own sparse arrays or matrices."""
    kind: type = type(value)
    return _is_sparse_class(kind)


def is_any_sparse(value: Any) -> bool:
    """Whether it is a sparse matrix, traced or not."""
    return isinstance(value, SparseStandIn) or is_sparse(value)
