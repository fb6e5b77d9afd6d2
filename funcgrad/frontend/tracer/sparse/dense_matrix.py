"""The `np.matrix` that sums and `todense` give for SciPy's old sparse classes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..array import TracedArray
from ..conversion import as_traced, to_operand
from ..errors import refusal
from ..overrides import Function, dispatch, name_of, overrides
from ..storage import Storage

_TO_ARRAYS = (np.array, np.asarray, np.ascontiguousarray, np.shape, np.ndim, np.size)
_SPECTRA = (np.linalg.eigvals, np.linalg.eigvalsh, np.linalg.slogdet)
_REDUCTIONS = (np.sum, np.mean, np.max, np.min, np.trace, np.linalg.norm, np.linalg.det)
_ROWS = (np.ndarray.flatten, np.squeeze)
_KEEP_MATRICES = (np.transpose, np.copy, np.dot, np.linalg.inv, np.ndarray.copy, np.ndarray.astype)


class TracedMatrix(TracedArray):
    """It takes what means the same as for an array, and the ways to make an array of it."""

    __slots__ = ()

    A = property(lambda self: TracedArray(self.storage, self.view))
    A1 = property(lambda self: self.A.ravel())
    I = property(lambda self: as_matrix(_inverse(self.A)))  # noqa: E741 (NumPy's name)
    H = property(lambda self: as_matrix(self.A.T.conj()))

    def ravel(self) -> Any:
        return as_matrix(self.A1)


def _inverse(a: Any) -> Any:
    return np.linalg.inv(a) if a.shape[0] == a.shape[1] else np.linalg.pinv(a)


def as_matrix(value: Any) -> Any:
    """A scalar stays one, and a vector becomes a row."""
    x = as_traced(value)
    return TracedMatrix(Storage(to_operand(np.atleast_2d(x)))) if x.ndim else x


def without_matrix(value: Any) -> Any:
    if isinstance(value, np.matrix):
        return np.asarray(value)
    return value.A if type(value) is TracedMatrix else value


@overrides(TracedMatrix, when="argument")
def _on_matrices(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_whole = len(args) == 1 and not kwargs
    is_ambiguous = function is np.power or (
        function is np.multiply and all(as_traced(x).ndim for x in map(without_matrix, args))
    )
    is_element = function is operator.getitem and type(args[1]) is tuple and len(args[1]) == 2
    gives_array = (
        function in (*_TO_ARRAYS, *_SPECTRA, np.ravel, np.diag)
        or name_of(function).startswith("scipy.linalg.")
        or (function is np.linalg.solve and without_matrix(args[-1]) is args[-1] and not kwargs)
        or (function in _REDUCTIONS and is_whole)
        or (is_element and all(isinstance(k, int | np.integer) for k in args[1]))
    )
    is_ufunc = isinstance(function, np.ufunc) and not (is_ambiguous or "out" in kwargs)
    if not (gives_array or is_ufunc or function in (*_ROWS, *_KEEP_MATRICES)):
        raise refusal(
            f"{name_of(function)} is not supported on the np.matrix that a traced sparse matrix "
            "gave. Convert that with np.asarray, or use SciPy's sparse arrays, such as csr_array."
        )
    result = dispatch(function, *map(without_matrix, args), **kwargs)
    return result if gives_array else as_matrix(result)
