"""Laying stacks of matrices out for LAPACK, and calling it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....ir import ArrayType, Operand, record
from ....ir.dims import Shape
from ....primitives.linalg.matrices import INT32
from ...loop_ir.algebra import BOOL
from ...loop_ir.expressions import DType, Expr
from ..arrays import Formula, MemRef
from ..lowering import Lowering
from ..reductions import reduce


def inlined(lowering: Lowering, function: Callable[..., Operand], *operands: Formula) -> Formula:
    """Lower a function of primitives. It must not update an array, which others may read."""
    types = [ArrayType(x.shape, x.dtype) for x in operands]
    return lowering.run(record(lambda *xs: [function(*xs)], types), operands)[0]


def _by_columns(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def new_matrices(lowering: Lowering, shape: Shape, dtype: DType) -> MemRef:
    return lowering.allocate(shape, dtype, _by_columns(len(shape)))


def new_vectors(lowering: Lowering, shape: Shape, dtype: DType) -> MemRef:
    return lowering.allocate(shape, dtype, range(len(shape)))


def copied_matrices(lowering: Lowering, x: Formula) -> MemRef:
    """A copy in Fortran's order, for a routine to overwrite."""
    return lowering.copy(x, _by_columns(len(x.shape)))


def new_status(lowering: Lowering) -> MemRef:
    return lowering.allocate((), INT32)


def call(lowering: Lowering, routine: str, *arguments: Any, writes: list[MemRef]) -> None:
    """Call a routine named without its `d` or `s`. The first array written decides which."""
    prefix = "s" if writes[0].buffer.dtype.itemsize == 4 else "d"
    matrices = [x.shape for x in arguments if isinstance(x, MemRef) and len(x.shape) == 2]
    work = max(height * width for height, width in matrices) * min(writes[0].shape)
    lowering.call(prefix + routine, arguments, writes, work)


def everywhere(lowering: Lowering, predicate: str, ref: MemRef) -> Expr:
    return _fold(lowering, predicate, ref, "minimum")


def anywhere(lowering: Lowering, predicate: str, ref: MemRef) -> Expr:
    return _fold(lowering, predicate, ref, "maximum")


def _fold(lowering: Lowering, predicate: str, ref: MemRef, op: str) -> Expr:
    axes = sorted(range(len(ref.shape)), key=lambda axis: -ref.strides[axis])
    holds = lowering.elementwise(predicate, lowering.read(ref.permuted(axes)), dtype=BOOL)
    return reduce(lowering, holds, op=op, axes=range(len(axes))).parts[0]


def spoil_on_failure(lowering: Lowering, status: MemRef, *results: MemRef) -> None:
    """Fill results with NaN unless the status is zero."""
    algebra, (code,) = lowering.algebra, lowering.read(status).parts
    with lowering.only_if(algebra.apply("not_equal", code, algebra.constant(0, INT32), dtype=BOOL)):
        for ref in results:
            nan = algebra.constant(float("nan"), ref.buffer.dtype)
            lowering.write(ref, lowering.filled(ref.shape, nan))
