"""Complex matrices, in their packed form, as calls of LAPACK or BLAS.

The solvers are called directly, since they run on stacks of small matrices and in loops. The
iterative factorisations go through NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir import Primitive
from ....primitives.elementwise import Term
from ....primitives.linalg.matrices import INT32
from ..arrays import Formula, MemRef
from ..library import call_library
from ..lowering import Lowering, lowers
from .calls import inlined, new_status, new_vectors


def _copied(lowering: Lowering, x: Formula) -> tuple[MemRef, MemRef]:
    """A copy in Fortran's order, and its real parts, whose addresses are those of its elements."""
    *batch, rows, columns, parts = range(len(x.shape))
    ref = lowering.copy(x, [*batch, columns, rows, parts])
    return ref, ref._replace(shape=ref.shape[:-1], strides=ref.strides[:-1])


def _call(lowering: Lowering, routine: str, *arguments: Any, writes: list[MemRef]) -> None:
    prefix, (height, width) = "c" if writes[0].buffer.dtype.itemsize == 4 else "z", writes[0].shape
    lowering.call(prefix + routine, arguments, writes, 4 * height * height * width)


def _lu(lowering: Lowering, a: Formula) -> list[Formula]:
    (factors, stack), status = _copied(lowering, a), new_status(lowering)
    n, pivots = stack.shape[-1], new_vectors(lowering, stack.shape[:-1], INT32)
    with lowering.each_matrix(stack, pivots) as (matrix, order):
        _call(lowering, "getrf", n, n, matrix, n, order, status, writes=[matrix, order, status])
    from_zero = inlined(lowering, lambda x: (Term(x) - 1).operand, lowering.read(pivots))
    return [lowering.read(factors), from_zero]


def _triangular_solve(
    lowering: Lowering, a: Formula, b: Formula, *, lower: bool, unit: bool, absorbing: bool
) -> list[Formula]:
    assert not absorbing, "the expansion of complex values adds that itself"
    (_, triangles), (result, stack) = _copied(lowering, a), _copied(lowering, b)
    (n, k), flags = stack.shape[-2:], ("L" if lower else "U", "N", "U" if unit else "N")
    one = lowering.copy(lowering.constant(np.array([1, 0], a.dtype)))
    with lowering.each_matrix(stack, triangles) as (x, matrix):
        if k == 1:
            _call(lowering, "trsv", *flags, n, matrix, n, x, 1, writes=[x])
        else:
            _call(lowering, "trsm", "L", *flags, n, k, one, matrix, n, x, n, writes=[x])
    return [lowering.read(result)]


def _cholesky(lowering: Lowering, a: Formula) -> list[Formula]:
    """The other triangle is left as it was."""
    (factor, stack), status = _copied(lowering, a), new_status(lowering)
    n = stack.shape[-1]
    with lowering.each_matrix(stack) as (matrix,):
        _call(lowering, "potrf", "L", n, matrix, n, status, writes=[matrix, status])
    return [lowering.read(factor)]


_DIRECT: dict[str, Callable[..., list[Formula]]] = {
    "lu": _lu,
    "triangular_solve": _triangular_solve,
    "cholesky": _cholesky,
}


@lowers("packed_call")
def _packed_call(
    lowering: Lowering, *operands: Formula, applied: Primitive, params: Any, **types: Any
) -> list[Formula]:
    if applied.name in _DIRECT and all(x.size for x in operands):
        return _DIRECT[applied.name](lowering, *operands, **dict(params))
    return call_library(lowering, applied, dict(params), operands, **types)
