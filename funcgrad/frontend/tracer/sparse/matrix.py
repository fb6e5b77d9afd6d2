"""The sparse matrix that users' code sees, and its conversions."""

from __future__ import annotations

import functools
import operator
from abc import ABC
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ....ir import ArrayType
from ..conversion import holds_tracer
from ..errors import refusal
from ..values import running_library_function
from . import entries as e
from .arithmetic import SparseArithmetic
from .edits import Edits
from .entries import Array, Entries
from .indices import index_arrays
from .items import SparseItems
from .stored import FIX, operand_of

_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
_KEEPING_ZERO = frozenset(
    "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign "
    "sin sinh sqrt tan tanh trunc".split()
)


class TracedSparse(SparseArithmetic, SparseItems):
    """Stands for a sparse array or matrix of any format, whose entries may be traced."""

    __array_ufunc__ = None  # so that arrays, traced or not, leave their operators to us
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, entries: Entries, *_: Any) -> TracedSparse:
        is_dict = issubclass(entries.layout.kind, dict)
        return dict.__new__(_TracedDictionary) if is_dict else object.__new__(cls)

    def _new(self, entries: Entries, read_from: Edits | None = None) -> Any:
        return TracedSparse(entries, read_from)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance` and `issparse` answer as for the plain matrix."""
        return self._entries.layout.kind

    real = property(lambda self: self._mapped(np.real))
    imag = property(lambda self: self._mapped(np.imag))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(model := self._entries.layout.ones(), name):
            raise AttributeError(f"'TracedSparse' object has no attribute {name!r}")
        if name in _KEEPING_ZERO:
            return lambda: self._elementwise(getattr(np, name))
        if name.removeprefix("to") in _FORMATS:
            return functools.partial(self._to_format, name)
        raise refusal(f"{type(model).__name__}.{name} is not supported with traced entries. {FIX}")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        user = running_library_function() or "code that needs a dense array"
        raise refusal(f"{user} does not take a sparse matrix with traced entries. {FIX}")

    def __repr__(self) -> str:
        return f"TracedSparse({self.format}, {ArrayType(self.shape, self.dtype)})"

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        return self._to_format("asformat", format, copy)

    def _to_format(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        convert = operator.methodcaller(method, *args, **kwargs)
        if (args[0] if method == "asformat" else method[2:]) in (None, self.format):
            model = self._entries.layout.ones()
            return self if convert(model) is model else self.copy()
        return self.converted(convert)

    def converted(self, conversion: Callable[[Any], Any], dtype: Any = None) -> Any:
        """In the format that `conversion` gives to SciPy's matrix."""
        self.sort_as_in(conversion)
        entries = e.converted(self.entries, conversion)
        return self._sharing(entries.typed(dtype), entries.data is self._entries.data)

    def copy(self, memo: Any = None) -> Any:
        return self._mapped(np.copy)

    __deepcopy__ = copy

    def __copy__(self) -> Any:
        return self._sharing(self.entries, has_our_indices=True)

    def toarray(self, order: Any = None) -> Array:
        return e.dense(self.entries)

    def todense(self, order: Any = None) -> Array:
        return self._dense(self.toarray())

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        if copy:
            return self.copy().transpose(axes)
        if axes is None:
            entries = e.transposed(self.entries)
        else:
            entries = e.reshaped(self.entries, lambda x: x.transpose(axes))
        return self._sharing(entries, self._entries.layout.has_vector)

    T = property(transpose)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        reshape = operator.methodcaller("reshape", *e.known_places(shape), **options)
        model = self._entries.layout.ones()
        return self if reshape(model) is model else TracedSparse(e.reshaped(self.entries, reshape))

    def diagonal(self, k: int = 0) -> Array:
        return e.reshaped(self.entries, lambda x: x.diagonal(e.known_places(k)))

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def __bool__(self) -> bool:
        return bool(self.toarray())


# An object can only change to a class with the same layout in memory, and SciPy's have three.
class _TracedDictionary(TracedSparse, dict):  # type: ignore[type-arg]
    def _as_dict(self, *_: Any) -> NoReturn:
        raise refusal("a DOK matrix with traced entries cannot be used as a dict. Call .tocoo().")

    __len__ = __contains__ = __delitem__ = keys = values = items = get = _as_dict
    pop = popitem = clear = setdefault = update = _as_dict  # type: ignore[assignment]


class _Abstract(ABC):  # noqa: B024
    pass


class _TracedAbstract(_Abstract, TracedSparse):
    pass


STAND_INS = TracedSparse, _TracedAbstract, _TracedDictionary


def as_traced_sparse(matrix: Any) -> TracedSparse:
    """A sparse matrix of any format as a layout and its entries."""
    if isinstance(matrix, TracedSparse):
        return matrix
    traced = TracedSparse(operand_of(matrix))
    if holds_tracer(matrix):
        traced.hold_indices(index_arrays(matrix))
    return traced
