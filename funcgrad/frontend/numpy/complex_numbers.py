"""The parts of complex arrays, and the functions whose results are complex only for some values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import has_derivative
from ...ir.dtypes import complex_dtype, is_complex, real_dtype
from ..tracer.array import TracedArray
from ..tracer.constants import supported_dtype
from ..tracer.conversion import as_traced, new_array, to_operand
from ..tracer.errors import WITHOUT_VALUES, refusal
from ..tracer.overrides import Function, dispatch, overrides
from ..tracer.state import state
from ..tracer.values import value_if_known
from .support import Array, finished, floating, owned


@overrides(np.real)
def real(val: Any) -> TracedArray:
    array = as_traced(val)
    return array.part(0) if is_complex(array.dtype) else array


@overrides(np.imag)
def imag(val: Any) -> TracedArray:
    array = as_traced(val)
    if is_complex(array.dtype):
        return array.part(1)
    zeros = TracedArray.holding(p.imag(array.operand))
    zeros.weak, zeros.readonly = array.weak, True
    return zeros


def from_parts(x: Array, y: Array) -> Array:
    """x + iy for two float arrays, with their infinities and signed zeros as they are."""
    dtype = np.result_type(x, y)
    x, y = np.broadcast_arrays(owned(x).astype(dtype), owned(y).astype(dtype))
    return TracedArray.holding(p.from_parts(to_operand(x), to_operand(y)))


def squared_magnitude(x: Array) -> Array:
    return np.square(x.real) + np.square(x.imag) if is_complex(x.dtype) else np.square(x)


def _is_known_true(condition: Any) -> bool:
    """Of one that narrows a dtype. If only the run knows, the dtype may be wider than NumPy's."""
    known = value_if_known(to_operand(condition))
    for log in state.logs if known is None else ():
        log.has_promoted = True
    return bool(known)


def real_if(holds: Array, *arrays: Array) -> tuple[Array, ...]:
    """The real parts if `holds` is known to be true. If only the run knows, they stay complex."""
    return tuple(finished(z.real) for z in arrays) if _is_known_true(holds) else arrays


@overrides(np.angle)
def angle(z: Any, deg: bool = False) -> Array:
    z = owned(z)
    return np.arctan2(z.imag if is_complex(z.dtype) else 0, z.real) * (180 / math.pi if deg else 1)


overrides(np.isreal)(lambda x: owned(x).imag == 0)
overrides(np.iscomplex)(lambda x: owned(x).imag != 0)


@overrides(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Array:
    z = dispatch(np.asarray, a)
    if not is_complex(z.dtype):
        return z
    is_close: Any = np.all(abs(z.imag) < (np.finfo(z.dtype).eps * tol if tol > 1 else tol))
    known = value_if_known(is_close.operand)
    if known is None:
        raise refusal(f"the dtype of np.real_if_close is not known {WITHOUT_VALUES}. Take .real.")
    return z.real if known else z


@overrides(np.sort_complex)
def sort_complex(a: Any) -> Array:
    x = np.sort(owned(a))
    return x if is_complex(x.dtype) else x.astype("F" if x.dtype.char in "bhBH" else "D")


@overrides(np.ndarray.view)
def _view(a: TracedArray, dtype: Any = None) -> Array:
    """Between a complex array and the floats that it interleaves."""
    dtype = a.dtype if dtype is None or dtype is np.ndarray else supported_dtype(dtype)
    if dtype == a.dtype:
        return a[...]
    if not has_derivative(dtype) or real_dtype(dtype) != real_dtype(a.dtype):
        raise refusal(f"a traced {a.dtype} array cannot be viewed as {dtype}. Use astype.")
    if not a.ndim or (is_complex(dtype) and a.shape[-1] % 2):
        raise ValueError(f"an array of shape {a.shape} cannot be viewed as {dtype}")
    if a.size and not a[(0,) * (a.ndim - 1)].is_contiguous:
        raise ValueError(
            "To change to a dtype of a different size, the last axis must be contiguous"
        )
    if is_complex(dtype):
        viewed = from_parts(a[..., ::2], a[..., 1::2])
    else:
        viewed = np.stack([a.real, a.imag], -1).reshape(*a.shape[:-1], 2 * a.shape[-1])
    result = new_array(viewed.operand)
    a.storage.twin(result.storage)  # it is a copy, so it cannot show a later write
    return result


def _widened(x: Any, is_outside: Function) -> Array:
    """The argument of a function of `np.emath`: complex, unless known to lie in the real domain."""
    x = owned(x)
    if is_complex(x.dtype) or _is_known_true(~np.any(is_outside(x))):
        return x
    return x.astype("F" if x.dtype.char in "bBhH" else complex_dtype(floating(x).dtype))


def _is_negative(x: Array) -> Array:
    return x < 0


def _define_widening(name: str, is_outside: Function) -> None:
    overrides(getattr(np.emath, name))(lambda x: getattr(np, name)(_widened(x, is_outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _define_widening(_name, _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _define_widening(_name, lambda x: abs(x) > 1)


@overrides(np.emath.logn)
def _logn(n: Any, x: Any) -> Array:
    return np.log(_widened(x, _is_negative)) / np.log(_widened(n, _is_negative))


@overrides(np.emath.power)
def _power(x: Any, p: Any) -> Array:
    exponent = owned(p)
    is_whole = _is_known_true(np.all(exponent >= 0))
    return np.power(_widened(x, _is_negative), exponent if is_whole else exponent * 1.0)
