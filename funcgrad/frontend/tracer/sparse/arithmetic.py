"""The operators and reductions of a traced sparse matrix."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .... import primitives as p
from ....ir import has_derivative
from ....lazy import importing
from ..conversion import as_traced, to_operand
from ..errors import located, refusal
from ..sparse_types import is_any_sparse
from . import entries as e
from .dense_matrix import as_matrix, without_matrix
from .edits import with_dense
from .entries import Array, Entries
from .indices import shares_indices
from .layout import flat_keys
from .stored import FIX, StoredSparse, is_scalar, operand_of


class SparseArithmetic(StoredSparse):
    def _elementwise(self, function: Callable[[Array], Array]) -> Any:
        self.sum_duplicates()  # as in SciPy, this changes the order of our own `data`
        return self._new(e.distinct(self.entries).mapped(function))

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if self.dtype == dtype:
            return self._mapped(np.copy) if copy else self
        return self._new(e.distinct(self.entries.mapped(lambda x: x.astype(dtype))))

    def _sum_with(self, other: Any, ufunc: Any, *, on_left: bool) -> Any:
        a, b, step = self.entries, operand_of(other), 1 if on_left else -1
        if isinstance(b, Entries):
            first, second = (x.layout.ones() for x in (a, b)[::step])
            model = first + second if ufunc is np.add else first - -second
            return self._new(e.combined(model, ufunc, *(a, b)[::step]))
        if not is_scalar(b):
            total = ufunc(*(e.dense(a), np.broadcast_to(b, a.shape))[::step])
            return as_matrix(total) if b is not other else self._dense(total)
        message = "adding a nonzero scalar to a sparse array is not supported"
        p.check(to_operand(b == 0), NotImplementedError, message)
        return self._mapped(lambda x: ufunc(*(x, 0)[::step]))

    __add__ = functools.partialmethod(_sum_with, ufunc=np.add, on_left=True)
    __radd__ = functools.partialmethod(_sum_with, ufunc=np.add, on_left=False)
    __sub__ = functools.partialmethod(_sum_with, ufunc=np.subtract, on_left=True)
    __rsub__ = functools.partialmethod(_sum_with, ufunc=np.subtract, on_left=False)

    def _update(self, other: Any, ufunc: Any) -> Any:
        """Of SciPy's formats, only LIL adds in place."""
        if self.format != "lil":
            return NotImplemented
        self._require_own()
        a, b = self.entries, operand_of(other)
        if isinstance(b, Entries) or is_scalar(b):
            total = e.converted(self._sum_with(other, ufunc, on_left=True).entries, a.layout.kind)
            self._entries = total.mapped(lambda x: x.astype(self.dtype))
            return self
        self._entries = with_dense(a, ufunc, b)
        if self._read_from and ufunc is np.add:
            self._read_from.note_sum(self._entries, a, b)
        return self

    __iadd__ = functools.partialmethod(_update, ufunc=np.add)
    __isub__ = functools.partialmethod(_update, ufunc=np.subtract)

    def multiply(self, other: Any) -> Any:
        a, b = self.entries, operand_of(other)
        if not isinstance(b, Entries):
            if is_scalar(b):
                return self._mapped(lambda x: x * b)
            b = as_traced(b)
        model = (source := a.layout.ones()).multiply(e.ones_like(b))
        return self._sharing(e.combined(model, np.multiply, a, b), shares_indices(model, source))

    def _product(self, other: Any, *, on_left: bool) -> Any:
        a, b = self.entries, operand_of(other)
        if isinstance(b, Entries):
            found = e.times_sparse(*(a, b)[:: 1 if on_left else -1])
            return self._new(found) if isinstance(found, Entries) else found
        result = e.times_dense(a, b, on_left=on_left)
        return result if b is other else as_matrix(result)

    __matmul__ = functools.partialmethod(_product, on_left=True)
    __rmatmul__ = functools.partialmethod(_product, on_left=False)

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if is_scalar(other) else self._product(other, on_left=True)

    def _star(self, other: Any, *, on_left: bool) -> Any:
        if self._entries.layout.is_matrix and not is_scalar(other):
            return self._product(other, on_left=on_left)
        return self.multiply(other)

    __mul__ = functools.partialmethod(_star, on_left=True)
    __rmul__ = functools.partialmethod(_star, on_left=False)

    def __truediv__(self, other: Any) -> Any:
        if is_any_sparse(other):
            raise refusal(f"a traced sparse matrix cannot be divided by a sparse one. {FIX}")
        other = without_matrix(other)
        widened = self.astype(np.result_type(self.dtype, float), copy=False)  # as SciPy does
        return (widened if is_scalar(other) else self).multiply(1 / as_traced(other))

    def __neg__(self) -> Any:
        return self._mapped(np.negative)

    def __abs__(self) -> Any:
        return self._elementwise(np.abs)

    def conjugate(self, copy: bool = True) -> Any:
        return self._mapped(np.conj) if copy or self.dtype.kind == "c" else self

    conj = conjugate

    def power(self, n: Any) -> Any:
        if not is_scalar(n):
            raise located(NotImplementedError("input is not scalar"))
        p.check(to_operand(n != 0), NotImplementedError, "a zero power would be dense")
        return self._elementwise(lambda x: x**n)

    def __pow__(self, n: Any) -> Any:
        return matrix_power(self, n) if self._entries.layout.is_matrix else self.power(n)

    def _compare(self, other: Any) -> NoReturn:
        raise refusal(f"a sparse matrix with traced entries cannot be compared. {FIX}")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare

    def _scale(self, other: Any, ufunc: Any) -> Any:
        if not is_scalar(other):
            return NotImplemented
        self._require_own()
        layout, data = self.entries
        self._entries = Entries(layout, ufunc(data, other, out=data))
        return self

    __imul__ = functools.partialmethod(_scale, ufunc=np.multiply)
    __itruediv__ = functools.partialmethod(_scale, ufunc=np.divide)

    def sum(self, axis: Any = None, dtype: Any = None) -> Array:
        self.sort_as_in(lambda x: x.sum(e.known_places(axis)))
        return self._sums(axis, dtype)

    def _sums(self, axis: Any, dtype: Any) -> Array:
        layout, data = self.entries
        data = as_traced(data).astype(dtype or np.zeros(1, self.dtype).sum().dtype)
        axes = range(self.ndim) if axis is None else axis
        summed = np.lib.array_utils.normalize_axis_tuple(e.known_places(axes), self.ndim)
        if len(summed) == self.ndim:
            return data.sum()
        kept = [k for k in range(self.ndim) if k not in summed]
        shape = tuple(self.shape[k] for k in kept)
        keys = flat_keys(tuple(layout.coordinates[k] for k in kept), shape)
        sums = e.totals(data, keys, int(np.prod(shape))).reshape(shape)
        return as_matrix(np.expand_dims(sums, summed)) if layout.is_matrix else sums

    def mean(self, axis: Any = None, dtype: Any = None) -> Array:
        if dtype is not None and not has_derivative(np.dtype(dtype)):
            raise refusal("the mean of a sparse matrix needs a floating dtype.")
        sums = self._sums(axis, dtype or (None if has_derivative(self.dtype) else float))
        return sums / (int(np.prod(self.shape)) // sums.size)


def matrix_power(a: StoredSparse, power: Any) -> Any:
    power = e.known_places(power)
    model = a.entries.layout.ones()
    if a.shape[0] != a.shape[1]:
        raise located(TypeError("sparse matrix is not square"))
    if power < 0 or power != int(power):
        raise located(ValueError("exponent must be an integer that is not negative"))
    if not power:
        with importing:
            from scipy.sparse import eye_array

        return a._new(Entries.of(type(model)(eye_array(a.shape[0], dtype=a.dtype))))
    return functools.reduce(operator.matmul, [a] * (int(power) - 1), a._mapped(np.copy))
