"""Concrete values as the constants of a program."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any, Literal

import numpy as np

from ...ir.hashing import bits_of, compact, constant_key
from .errors import refusal
from .labelled import labelled_type

Constant = np.ndarray[Any, Any]

DTYPE_CODES = "?bhiqlBHIQLfdFD"
_SUPPORTED = {np.dtype(code): np.dtype(code) for code in DTYPE_CODES}
_SHARED_SIZE = 64  # below this, a copy costs less than looking for an earlier one
_ARITHMETIC = ("__array_ufunc__", "__array_function__", "__sub__")
_BOOKKEEPING = frozenset(
    f"__{name}__"
    for name in (
        "array_finalize array_priority doc format getstate init module new reduce reduce_ex repr "
        "setstate str"
    ).split()
)
"""What a subclass of ndarray may define without changing what it computes."""
_snapshots: weakref.WeakValueDictionary[Any, Constant] = weakref.WeakValueDictionary()


def supported_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype in native byte order, or an error that names it."""
    found: np.dtype[Any] = np.dtype(dtype)
    if found.kind in "biufc" and not found.isnative:
        found = found.newbyteorder("=")
    if found not in _SUPPORTED:
        kinds = {"U": "string", "S": "string", "T": "string", "V": "structured"}
        name = "longdouble" if found.char in "gG" else kinds.get(found.kind, found.name)
        raise refusal(
            f"{name} values are not supported. Use float64, float32, complex128, complex64, an "
            "integer type or bool."
        )
    return _SUPPORTED[found]


def _is_index(kind: type) -> bool:
    return kind.__module__.startswith("pandas") and kind.__name__.endswith("Index")


@functools.lru_cache(maxsize=256)
def _own_behaviour(kind: Any) -> str | None:
    """A method by which an array-like computes otherwise than the ndarray that it converts to."""
    if issubclass(kind, np.generic | np.memmap) or _is_index(kind) or labelled_type(kind):
        return None
    if not issubclass(kind, np.ndarray):
        is_array_like = hasattr(kind, "__array__")
        return next((name for name in _ARITHMETIC if is_array_like and hasattr(kind, name)), None)
    added = (name for base in kind.__mro__ if base not in np.ndarray.__mro__ for name in vars(base))
    return next((x for x in added if x in vars(np.ndarray) and x not in _BOOKKEEPING), None)


def _refuse_other_arithmetic(leaf: Any) -> None:
    """Refuse the array types whose meaning `np.asarray` would silently change."""
    masked, sparse = sys.modules.get("numpy.ma"), sys.modules.get("scipy.sparse")
    if masked and isinstance(leaf, masked.MaskedArray):
        raise refusal("masked arrays are not supported. Pass .filled(0) and the mask separately.")
    if isinstance(leaf, np.matrix):
        raise refusal("np.matrix is not supported. Convert it with np.asarray and multiply with @.")
    if sparse and sparse.issparse(leaf):
        raise refusal(
            "this needs a dense array, but got a scipy.sparse matrix. Use the matrix's own "
            "operators and methods, or convert it with .toarray()."
        )
    kind: type = type(leaf)
    if _is_index(kind) and leaf.dtype.kind in "fc" and leaf.hasnans:
        raise refusal(
            "a traced Index is a plain array, whose max and min would not skip the NaN in this "
            "one. Convert it with .to_series() or .to_numpy()."
        )
    if (name := _own_behaviour(kind)) is not None:
        raise refusal(
            f"{kind.__name__} has its own {name}, which tracing would bypass. Convert it with "
            "np.asarray if a plain array will do."
        )


def to_constant(leaf: Any, *, copy: bool = True) -> Constant:
    """A concrete value as a plain ndarray of a supported dtype."""
    kind = type(leaf)
    if kind is float or kind is bool:
        return np.array(leaf)
    if kind is int:
        return np.array(leaf, np.int64)
    if kind is not np.ndarray:
        _refuse_other_arithmetic(leaf)
    array = np.asarray(leaf)
    if array.dtype == object and array.ndim == 0 and kind is not np.ndarray:
        raise refusal(f"an object of type {kind.__name__} is neither an array nor a number.")
    dtype = supported_dtype(array.dtype)
    return snapshot(array, dtype) if copy or array.dtype != dtype else array


def snapshot(array: Constant, dtype: np.dtype[Any]) -> Constant:
    """A copy as `dtype`. Uses of arrays with the same bits share their copy."""
    core = compact(array)
    # Fortran's order stays, since it decides in which order NumPy adds.
    order: Literal["C", "F"] = "F" if core.flags.fnc else "C"
    if core.size < _SHARED_SIZE:
        copy = core.astype(dtype, order=order)
    else:
        current = core.astype(dtype, copy=False)
        key = core.shape, order, constant_key(current.flat[:: core.size // _SHARED_SIZE])
        earlier = _snapshots.get(key)
        if earlier is not None and np.array_equal(bits_of(earlier), bits_of(current)):
            copy = earlier
        else:
            copy = _snapshots[key] = current.astype(dtype, order=order, copy=current is core)
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)
