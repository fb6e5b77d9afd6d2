"""The broadcasts and casts that primitives leave to their callers."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import primitives
from ...ir import Operand, Var, current_source
from ...ir.dims import Shape
from ...ir.dtypes import is_complex
from ...primitives.elementwise import Term, apply
from .constants import snapshot


def convert(x: Operand, dtype: np.dtype[Any]) -> Operand:
    if x.dtype == dtype:
        return x
    if is_complex(x.dtype) and dtype.kind not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn_explicit(message, np.exceptions.ComplexWarning, *current_source())
        return convert(primitives.real(x), dtype)
    return primitives.convert(x, dtype) if isinstance(x, Var) else snapshot(x, dtype)


def require_castable(given: np.dtype[Any], dtype: np.dtype[Any], casting: Any) -> None:
    if not np.can_cast(given, dtype, casting):
        raise TypeError(f"Cannot cast array data from {given} to {dtype} by {casting!r}")


def common_shape(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(n in (1, m) for n, m in pairs)


def broadcast_together(*operands: Operand) -> list[Operand]:
    shape = common_shape(*[x.shape for x in operands])
    return [primitives.broadcast(x, shape) for x in operands]


def elementwise(function: Callable[..., Any], *operands: Operand) -> Operand:
    """Bind a function of the elementwise table to operands of one dtype."""
    return apply(function, *map(Term, broadcast_together(*operands))).operand


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    return primitives.select(*broadcast_together(condition, if_true, if_false))


def on_indices(ufunc: np.ufunc, x: Operand | int, y: Operand | int) -> Operand:
    """Arithmetic on int64 positions, done at once where both are known."""
    x, y = (np.array(each, np.int64) if isinstance(each, int) else each for each in (x, y))
    if isinstance(x, Var) or isinstance(y, Var):
        return elementwise(ufunc, x, y)
    return np.asarray(ufunc(x, y))
