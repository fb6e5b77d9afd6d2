"""SciPy's sparse matrices inside a trace: a fixed layout, with entries that may be traced.

Places are always known, so SciPy does the work on them. An operation runs on stand-ins: ones give
the result's format, places and errors, and serial numbers show where each entry goes.
"""

from ..sparse_types import is_any_sparse, is_sparse
from .boundary import holding, writable
from .layout import Layout
from .matrix import TracedSparse, as_traced_sparse

__all__ = [
    "Layout",
    "TracedSparse",
    "as_traced_sparse",
    "holding",
    "is_any_sparse",
    "is_sparse",
    "writable",
]
