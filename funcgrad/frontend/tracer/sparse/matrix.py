"""The sparse matrix that users' code sees."""

from __future__ import annotations

import functools
import operator
from abc import ABC
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .... import primitives as p
from ....ir import ArrayType, TracingError, current_trace, has_derivative
from ....lazy import importing
from ..array import TracedArray
from ..conversion import as_traced, holds_tracer, to_operand
from ..errors import located, refusal
from ..ownership import current
from ..sparse_types import SparseStandIn, is_any_sparse
from ..values import running_library_function
from . import entries as e
from .dense_matrix import as_matrix, without_matrix
from .edits import Edits, selected_keys, with_dense
from .entries import Array, Entries
from .layout import Layout, flat_keys
from .sharing import not_own, note_overwritten, note_shared

FIX = "Convert the matrix with .toarray(), or do that outside the transformed function."

_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
_INDEX_ATTRIBUTES = frozenset("col coords indices indptr nnz row size".split())
_KEEPING_ZERO = frozenset(
    "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign "
    "sin sinh sqrt tan tanh trunc".split()
)


def _is_scalar(value: Any) -> bool:
    return not getattr(value, "ndim", np.iterable(value))


def operand_of(value: Any) -> Any:
    """A sparse matrix as `Entries`. Anything else is dense."""
    return as_traced_sparse(value).entries if is_any_sparse(value) else without_matrix(value)


def wrapped(value: Any) -> Any:
    return TracedSparse(value) if isinstance(value, Entries) else value


class TracedSparse(SparseStandIn):
    """Stands for a sparse array or matrix of any format, whose entries may be traced."""

    __array_ufunc__ = None  # so that arrays, traced or not, leave their operators to us
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, entries: Entries, *_: Any) -> TracedSparse:
        is_dict = issubclass(entries.layout.kind, dict)
        return dict.__new__(_TracedDictionary) if is_dict else object.__new__(cls)

    def __init__(self, entries: Entries, read_from: Edits | None = None) -> None:
        self._entries, self._maker, self._read_from = entries, current_trace(), read_from
        self._edits: Edits | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance` and `issparse` answer as for the plain matrix."""
        return self._entries.layout.kind

    @property
    def entries(self) -> Entries:
        """The value as of now."""
        if self._edits is None:
            return self._entries
        entries = self._edits.applied()
        if self._maker is current_trace():
            self._entries, self._edits = entries, None
        return entries

    shape = property(lambda self: self._entries.shape)
    ndim = property(lambda self: len(self.shape))
    dtype = property(lambda self: self._entries.data.dtype)
    format = property(lambda self: self._entries.layout.format)
    real = property(lambda self: self._mapped(np.real))
    imag = property(lambda self: self._mapped(np.imag))

    def _dense(self, value: Array) -> Array:
        return as_matrix(value) if self._entries.layout.is_matrix else value

    def _mapped(self, function: Callable[[Array], Array]) -> TracedSparse:
        return TracedSparse(self.entries.mapped(function))

    def _elementwise(self, function: Callable[[Array], Array]) -> TracedSparse:
        self.sum_duplicates()  # as in SciPy, this changes the order of our own `data` too
        return TracedSparse(e.distinct(self.entries).mapped(function))

    def _as_stored(self, name: str) -> Entries:
        """For code that looks at the storage, which must then be as SciPy's would be."""
        layout, data = entries = self.entries
        is_countable = name == "nnz" and layout.format in ("dok", "lil")
        if not (layout.has_vector or is_countable):
            raise refusal(f"a traced {layout.kind.__name__} has no {name}. Call .tocsr() first.")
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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(model := self._entries.layout.ones(), name):
            raise AttributeError(f"'TracedSparse' object has no attribute {name!r}")
        if name in _INDEX_ATTRIBUTES:
            found = getattr(self._as_stored(name).layout.ones(), name)
            for part in filter(np.ndim, found if name == "coords" else [found]):
                part.flags.writeable = False  # a write would be lost
            return found
        if name in _KEEPING_ZERO:
            return lambda: self._elementwise(getattr(np, name))
        if name.removeprefix("to") in _FORMATS:
            return functools.partial(self._converted, name)
        raise refusal(f"{type(model).__name__}.{name} is not supported with traced entries. {FIX}")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        user = running_library_function() or "code that needs a dense array"
        raise refusal(f"{user} does not take a sparse matrix with traced entries. {FIX}")

    def __repr__(self) -> str:
        return f"TracedSparse({self.format}, {ArrayType(self.shape, self.dtype)})"

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> TracedSparse:
        return self._converted("asformat", format, copy)

    def _converted(self, method: str, /, *args: Any, **kwargs: Any) -> TracedSparse:
        convert = operator.methodcaller(method, *args, **kwargs)
        if (args[0] if method == "asformat" else method[2:]) in (None, self.format):
            model = self._entries.layout.ones()
            return self if convert(model) is model else self.copy()
        return TracedSparse(e.converted(self.entries, convert))

    def copy(self, memo: Any = None) -> TracedSparse:
        return self._mapped(np.copy)

    __copy__ = __deepcopy__ = copy

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> TracedSparse:
        if self.dtype == dtype:
            return self.copy() if copy else self
        return TracedSparse(e.distinct(self.entries.mapped(lambda x: x.astype(dtype))))

    def toarray(self, order: Any = None) -> Array:
        return e.dense(self.entries)

    def todense(self, order: Any = None) -> Array:
        return self._dense(self.toarray())

    def transpose(self, axes: Any = None, copy: bool = False) -> TracedSparse:
        if axes is not None:
            return TracedSparse(e.reshaped(self.entries, lambda x: x.transpose(axes)))
        return TracedSparse(e.transposed((self.copy() if copy else self).entries))

    T = property(transpose)

    def reshape(self, *shape: Any, **options: Any) -> TracedSparse:
        shape = e.known_places(shape)
        return TracedSparse(e.reshaped(self.entries, lambda x: x.reshape(*shape, **options)))

    def diagonal(self, k: int = 0) -> Array:
        return e.reshaped(self.entries, lambda x: x.diagonal(e.known_places(k)))

    # Arithmetic

    def _sum_with(self, other: Any, ufunc: Any, *, on_left: bool) -> Any:
        a, b, step = self.entries, operand_of(other), 1 if on_left else -1
        if isinstance(b, Entries):
            first, second = (x.layout.ones() for x in (a, b)[::step])
            model = first + second if ufunc is np.add else first - -second
            return TracedSparse(e.combined(model, ufunc, *(a, b)[::step]))
        if not _is_scalar(b):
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
        if isinstance(b, Entries) or _is_scalar(b):
            total = e.converted(self._sum_with(other, ufunc, on_left=True).entries, a.layout.kind)
            self._entries = total.mapped(lambda x: x.astype(self.dtype))
            return self
        self._entries = with_dense(a, ufunc, b)
        if self._read_from and ufunc is np.add:
            self._read_from.note_sum(self._entries, a, b)
        return self

    __iadd__ = functools.partialmethod(_update, ufunc=np.add)
    __isub__ = functools.partialmethod(_update, ufunc=np.subtract)

    def multiply(self, other: Any) -> TracedSparse:
        a, b = self.entries, operand_of(other)
        if not isinstance(b, Entries):
            if _is_scalar(b):
                return self._mapped(lambda x: x * b)
            b = as_traced(b)
        model = a.layout.ones().multiply(e.ones_like(b))
        return TracedSparse(e.combined(model, np.multiply, a, b))

    def _product(self, other: Any, *, on_left: bool) -> Any:
        a, b = self.entries, operand_of(other)
        if isinstance(b, Entries):
            return wrapped(e.times_sparse(*(a, b)[:: 1 if on_left else -1]))
        result = e.times_dense(a, b, on_left=on_left)
        return result if b is other else as_matrix(result)

    __matmul__ = functools.partialmethod(_product, on_left=True)
    __rmatmul__ = functools.partialmethod(_product, on_left=False)

    def dot(self, other: Any) -> Any:
        return self.multiply(other) if _is_scalar(other) else self._product(other, on_left=True)

    def _star(self, other: Any, *, on_left: bool) -> Any:
        if self._entries.layout.is_matrix and not _is_scalar(other):
            return self._product(other, on_left=on_left)
        return self.multiply(other)

    __mul__ = functools.partialmethod(_star, on_left=True)
    __rmul__ = functools.partialmethod(_star, on_left=False)

    def __truediv__(self, other: Any) -> TracedSparse:
        if is_any_sparse(other):
            raise refusal(f"a traced sparse matrix cannot be divided by a sparse one. {FIX}")
        other = without_matrix(other)
        widened = self.astype(np.result_type(self.dtype, float), copy=False)  # as SciPy does
        return (widened if _is_scalar(other) else self).multiply(1 / as_traced(other))

    def __neg__(self) -> TracedSparse:
        return self._mapped(np.negative)

    def __abs__(self) -> TracedSparse:
        return self._elementwise(np.abs)

    def conjugate(self, copy: bool = True) -> TracedSparse:
        return self._mapped(np.conj) if copy or self.dtype.kind == "c" else self

    conj = conjugate

    def power(self, n: Any) -> TracedSparse:
        if not _is_scalar(n):
            raise located(NotImplementedError("input is not scalar"))
        p.check(to_operand(n != 0), NotImplementedError, "a zero power would be dense")
        return self._elementwise(lambda x: x**n)

    def __pow__(self, n: Any) -> TracedSparse:
        return matrix_power(self, n) if self._entries.layout.is_matrix else self.power(n)

    def _compare(self, other: Any) -> NoReturn:
        raise refusal(f"a sparse matrix with traced entries cannot be compared. {FIX}")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare

    def __bool__(self) -> bool:
        return bool(self.toarray())

    def sum(self, axis: Any = None, dtype: Any = None) -> Array:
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
        sums = self.sum(axis, dtype or (None if has_derivative(self.dtype) else float))
        return sums / (int(np.prod(self.shape)) // sums.size)

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    # Items

    def __getitem__(self, key: Any) -> Any:
        key, layout = e.known_places(key), self._entries.layout
        if self._edits is not None or (_is_pair_of_ints(key) and layout.format != "coo"):
            # During assembly, a read too must cost no more than it reads.
            keys, edits = selected_keys(self.shape, key), self._edits or Edits(self._entries)
            if not keys.ndim:
                return edits.read(keys)
            if keys.ndim == 2 and not layout.has_vector:
                return TracedSparse(edits.read_block(keys), edits)
        numbering = e.Numbering()
        found = numbering.stand_in(self.entries)[key]
        result = numbering.read(found)
        return as_matrix(result) if isinstance(found, np.matrix) else wrapped(result)

    def __iter__(self) -> Any:
        return (self[k] for k in range(self.shape[0]))

    def _require_own(self) -> None:
        data = self._entries.data
        is_given = isinstance(data, TracedArray) and data.storage.is_argument
        if is_given or self._maker is not current_trace():
            raise not_own()

    def _write(self, keys: Any, values: Any, source: Any = None) -> None:
        self._require_own()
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

    def _scale(self, other: Any, ufunc: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        self._require_own()
        layout, data = self.entries
        self._entries = Entries(layout, ufunc(data, other, out=data))
        return self

    __imul__ = functools.partialmethod(_scale, ufunc=np.multiply)
    __itruediv__ = functools.partialmethod(_scale, ufunc=np.divide)

    def sum_duplicates(self) -> None:
        layout, data = self.entries
        is_canonical = not layout.has_vector or layout.ones().has_canonical_format
        if not is_canonical and self._maker is current_trace():  # else they may as well stay
            self._entries = e.canonical(self.entries)
            note_shared(self._entries.data, data)

    def sort_indices(self) -> None:
        (ones := self.entries.layout.ones().copy()).sum_duplicates()
        if ones.nnz < self.entries.layout.ones().nnz:
            raise refusal("sort_indices cannot keep duplicate entries. Call sum_duplicates.")
        self.sum_duplicates()

    def eliminate_zeros(self) -> None:
        layout, data = self.entries
        self._entries = Entries(Layout(layout.ones(), prunes=True), data)


# An object can only change to a class with the same layout in memory, and SciPy's have three.
class _TracedDictionary(TracedSparse, dict):  # type: ignore[misc,type-arg]
    def _as_dict(self, *_: Any) -> NoReturn:
        raise refusal("a DOK matrix with traced entries cannot be used as a dict. Call .tocoo().")

    __len__ = __contains__ = __delitem__ = keys = values = items = get = _as_dict
    pop = popitem = clear = setdefault = update = _as_dict  # type: ignore[assignment]


class _Abstract(ABC):  # noqa: B024
    pass


class _TracedAbstract(_Abstract, TracedSparse):
    pass


STAND_INS = TracedSparse, _TracedAbstract, _TracedDictionary


def _is_pair_of_ints(key: Any) -> bool:
    return type(key) is tuple and [np.ndim(k) or type(k) is slice for k in key] == [0, 0]


def as_traced_sparse(matrix: Any) -> TracedSparse:
    """A sparse matrix of any format as a layout and its entries."""
    if isinstance(matrix, TracedSparse):
        return matrix
    if not holds_tracer(matrix):
        return TracedSparse(Entries.of(matrix))
    data = current(matrix.data)  # which the function has set, or written to
    model = object.__new__(type(matrix))
    vars(model).update(vars(matrix), data=np.arange(1.0, data.size + 1).reshape(data.shape))
    layout, numbers = Entries.of(model)
    is_whole = layout.has_vector and layout.size == data.size
    return TracedSparse(Entries(layout, data if is_whole else e.picked(data.ravel(), numbers - 1)))


def matrix_power(a: TracedSparse, power: Any) -> TracedSparse:
    power = e.known_places(power)
    model = a.entries.layout.ones()
    if a.shape[0] != a.shape[1]:
        raise located(TypeError("sparse matrix is not square"))
    if power < 0 or power != int(power):
        raise located(ValueError("exponent must be an integer that is not negative"))
    if not power:
        with importing:
            from scipy.sparse import eye_array

        return as_traced_sparse(type(model)(eye_array(a.shape[0], dtype=a.dtype)))
    return functools.reduce(operator.matmul, [a] * (int(power) - 1), a.copy())
