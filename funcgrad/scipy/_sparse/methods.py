"""Methods of SciPy's own sparse matrices that meet traced values, and NumPy's functions of ours."""

from __future__ import annotations

import inspect
from types import MethodType
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from ...frontend.rewriter.numpy_calls import call_library
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.errors import refusal
from ...frontend.tracer.overrides import Function, name_of, overrides
from ...frontend.tracer.ownership import take_ownership, with_current
from ...frontend.tracer.sparse import TracedSparse, as_traced_sparse, is_any_sparse, writable
from ...frontend.tracer.sparse.arithmetic import matrix_power
from ...frontend.tracer.sparse.boundary import sortable
from ...frontend.tracer.sparse.entries import converted, distinct, known_places
from ...frontend.tracer.sparse.matrix import STAND_INS
from ...frontend.tracer.sparse.sharing import note_lent
from ...frontend.tracer.sparse.stored import FIX
from .building import CLASSES
from .calls import sparse_override

_ITEMS = ("__getitem__", "__setitem__")
_WRITING = ("__setitem__", "eliminate_zeros", "setdiag", "sort_indices", "sum_duplicates")
_LENDING = ("getrowview", "items", "keys", "values")
_AS_METHODS = {np.sum: "sum", np.mean: "mean", np.transpose: "transpose", np.conjugate: "conj"}
_AS_ATTRIBUTES = {np.shape: "shape", np.ndim: "ndim", np.real: "real", np.imag: "imag"}

_METHODS = {
    member
    for kind in CLASSES
    for name, member in inspect.getmembers(kind, inspect.isfunction)
    if name in _ITEMS or not name.startswith("_")
}


@overrides(*_METHODS, when="called")
def _method(function: Function, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, (args, kwargs) = function.__name__, with_current((args, kwargs))
    if name in _ITEMS:
        args = known_places(args[0]), *args[1:]
    if not holds_tracer([matrix, *args, *kwargs.values()]):
        found = [call_library(MethodType(function, matrix), *args, **kwargs)]
        if name in _LENDING:
            note_lent(matrix, *found)
        return take_ownership(found)
    traced = writable(matrix) if name in _WRITING else sortable(matrix)
    return getattr(traced, name)(*args, **kwargs)


@overrides(*(getattr(sparse.csr_array, x).fget for x in ("T", "real", "imag")), when="called")
def _property(getter: Function, matrix: Any) -> Any:
    if holds_tracer(matrix):
        return getattr(sortable(matrix), getter.__name__)
    return call_library(getter, matrix)


@overrides(*STAND_INS, when="argument")
def _numpy_function(function: Function, matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_any_sparse(matrix):
        if function in _AS_METHODS:
            return getattr(matrix, _AS_METHODS[function])(*args, **kwargs)
        if function in _AS_ATTRIBUTES:
            return getattr(matrix, _AS_ATTRIBUTES[function])
        if function is np.absolute:
            return abs(matrix)
    raise refusal(f"{name_of(function)} does not take a sparse matrix with traced entries. {FIX}")


@sparse_override(linalg.matrix_power)
def _matrix_power(_: Function, A: Any, power: Any) -> Any:  # noqa: N803 (SciPy's name)
    return matrix_power(as_traced_sparse(A), power)


@sparse_override(linalg.norm)
def _norm(_: Function, x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not is_any_sparse(x):
        raise TypeError("input is not sparse. use numpy.linalg.norm")
    (x := sortable(x)).sort_as_in(lambda model: linalg.norm(model, ord, axis))
    a = distinct(converted(x.entries, sparse.coo_array))
    if axis is None and ord in (None, "f", "fro"):
        return np.linalg.norm(a.data)
    magnitudes = abs(TracedSparse(a))
    if axis is None and ord in (1, -1, np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(magnitudes.sum(axis=int(abs(ord) != 1)))
    if isinstance(axis, int) and ord in (None, 1, 2):
        return magnitudes.sum(axis) if ord == 1 else np.sqrt(magnitudes.power(2).sum(axis))
    raise refusal(f"scipy.sparse.linalg.norm does not support this ord when traced. {FIX}")
