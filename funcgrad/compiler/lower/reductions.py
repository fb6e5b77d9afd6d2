"""Reductions, running folds and checks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from ...ir import Failure, is_real_float
from ...ir.dims import Shape, without_axes
from ...ir.dtypes import sum_dtype
from ...primitives.reductions import identity
from ..loop_ir.algebra import as_masked, equals
from ..loop_ir.expressions import Affine, Apply, Expr
from ..loop_ir.nodes import Assert, neutral
from .arrays import Formula, corners, row_major, unrolled_shape
from .lowering import Lowering, lowers
from .views import relooped


def fold_unrolled(x: Formula, axes: Sequence[int], fold: Callable[[list[int]], Expr]) -> Formula:
    """Shrink the unrolled ones of `axes` to length 1. `fold` takes the numbers of the parts."""
    shape = tuple(1 if k in axes and not x.looped[k] else n for k, n in enumerate(x.shape))
    groups: dict[Shape, list[int]] = {}
    for number, corner in enumerate(corners(x.shape, x.looped)):
        groups.setdefault(without_axes(corner, axes), []).append(number)
    return x._replace(shape=shape, parts=tuple(map(fold, groups.values())))


def fold_looped(lowering: Lowering, x: Formula, op: str, axes: Sequence[int]) -> Formula:
    """Finish a reduction whose unrolled axes have length 1."""
    if op == "add":
        for axis in axes:
            x = _sum_along_diagonal(lowering, x, axis) or x
    shape = without_axes(x.shape, axes)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if not any(x.looped[axis] for axis in axes):
        return relooped(
            lowering, Formula(shape, x.dtype, tuple(x.looped[k] for k in kept), x.parts)
        )
    dtype = x.dtype
    if op == "add" and any(x.looped[k] for k in kept):
        # The totals may be kept in memory, and only those in registers are widened later.
        x = lowering.elementwise("convert", x, dtype=sum_dtype(dtype, x.size // math.prod(shape)))
    total = lowering.allocate(shape, x.dtype)
    strides = tuple(0 if k in axes else total.strides[kept.index(k)] for k in range(len(x.shape)))
    lowering.write(total._replace(shape=x.shape, strides=strides), x, op, starts=True)
    return lowering.elementwise("convert", lowering.read(total), dtype=dtype)


def diagonal_along(part: Expr, loop: int) -> Affine | None:
    """The only position along a loop at which `part` is not zero, if there is just one."""
    masked = as_masked(part)
    if masked is None or masked[0].count > 1 or abs(step := masked[0].at.stride(loop)) != 1:
        return None
    return Affine.along(loop).plus(masked[0].at, -step)


def _sum_along_diagonal(lowering: Lowering, x: Formula, axis: int) -> Formula | None:
    """Pick the one term of each sum. This is what keeps a Jacobian's basis from costing n³."""
    loop, algebra = sum(x.looped[:axis]), lowering.algebra
    if not x.looped[axis] or not any(diagonal_along(part, loop) for part in x.parts):
        return None
    box = [r for k, r in enumerate(x.box) if k != loop]
    others = [Affine.along(k - (k > loop)) for k in range(len(x.domain))]
    parts = []
    for part in x.parts:
        # NumPy's sum starts from 0.0, which only a derivative can do without.
        zero = algebra.constant(0, x.dtype, absent=not _may_be_minus_zero([part]))
        if (solution := diagonal_along(part, loop)) is not None:
            solution = solution.substituted(others)
            indices = [*others[:loop], solution, *others[loop + 1 :]]
            term = algebra.substitute(part.operands[1], indices, box, {})
            exists = algebra.within(solution, x.shape[axis], box)
            term = algebra.apply("add", term, zero)
            parts.append(algebra.apply("select", exists, term, zero))
        elif equals(part, 0):
            parts.append(zero)
        else:
            return None
    shape, looped = list(x.shape), list(x.looped)
    shape[axis], looped[axis] = 1, False
    return Formula(tuple(shape), x.dtype, tuple(looped), tuple(parts))


def _may_be_minus_zero(terms: list[Expr]) -> bool:
    """Whether the sum could be -0.0, outside a derivative, where a zero's sign is free."""
    for term in terms:
        if isinstance(term, Apply) and term.op in ("square", "absolute", "exp"):
            return False
        for expr in (*term.below, term):
            if getattr(expr, "op", None) == "scale" or getattr(expr, "absent", False):
                return False
    return True


@lowers("reduce")
def reduce(lowering: Lowering, x: Formula, *, op: str, axes: Sequence[int]) -> Formula:
    if not x.size:
        nothing = lowering.algebra.constant(identity(op, x.dtype), x.dtype)
        return lowering.filled(without_axes(x.shape, axes), nothing)
    if op == "multiply" and is_real_float(x.dtype) and any(x.looped[axis] for axis in axes):
        # Taking the unrolled axes first would reorder the product, which might then overflow.
        looped = (x.looped[axis] or (axis in axes and n > 1) for axis, n in enumerate(x.shape))
        x = relooped(lowering, x, tuple(looped))

    def fold(numbers: list[int]) -> Expr:
        terms = [x.parts[number] for number in numbers]
        if op == "add" and not any(x.looped[axis] for axis in axes) and _may_be_minus_zero(terms):
            terms.insert(0, lowering.algebra.constant(0, x.dtype))  # NumPy's sum starts from 0.0
        return functools.reduce(functools.partial(lowering.apply, op, x.domain), terms)

    return fold_looped(lowering, fold_unrolled(x, axes, fold), op, axes)


@lowers("accumulate")
def _accumulate(lowering: Lowering, x: Formula, *, op: str, axis: int) -> Formula:
    if not x.looped[axis]:
        step, parts = row_major(unrolled_shape(x.shape, x.looped))[axis], list(x.parts)
        for number, corner in enumerate(corners(x.shape, x.looped)):
            if corner[axis]:
                parts[number] = lowering.apply(op, x.domain, parts[number - step], parts[number])
        return x._replace(parts=tuple(parts))

    if not any(x.looped[axis + 1 :]):
        places = lowering.read(result := lowering.allocate(x.shape, x.dtype), x.looped)
        lowering.store(places, x, running=op)
        return lowering.read(result)

    order = [axis, *(k for k in range(len(x.shape)) if k != axis)]
    rows, result = lowering.memref(x).permuted(order), lowering.allocate(x.shape, x.dtype)
    nothing = lowering.algebra.constant(neutral(op, x.dtype), x.dtype)
    start = lowering.filled(rows.shape[1:], nothing)
    running = lowering.copy(start)
    with lowering.counting(x.shape[axis], [running]) as position:
        total = lowering.elementwise(op, lowering.read(running), lowering.read(rows.row(position)))
        lowering.assign([running], [total])
        lowering.write(result.permuted(order).row(position), lowering.read(running))
    return lowering.read(result)


@lowers("check")
def check(lowering: Lowering, holds: Formula, *, failure: Failure) -> list[Formula]:
    (condition,) = reduce(lowering, holds, op="minimum", axes=range(len(holds.shape))).parts
    if not equals(condition, True):
        lowering.block.append(Assert(condition, failure))
    return []
