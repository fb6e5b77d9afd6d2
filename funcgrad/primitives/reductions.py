"""Folding axes with add, multiply, maximum or minimum, wholly or cumulatively.

The result keeps the operand's dtype. On booleans, maximum is `any` and minimum is `all`. The
extremes of complex numbers are composed from those of their parts.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from ..ir import (
    ArrayType,
    Operand,
    Primitive,
    bind,
    is_real_float,
    type_of,
)
from ..ir.dims import Axes, without_axes
from ..ir.dtypes import is_complex, real_dtype, sum_dtype
from ..ir.traits import single_pass
from .accumulator import Accumulator
from .complex_functions import HOLOMORPHIC, parts
from .complex_parts import from_parts
from .elementwise import Term, attains, where
from .linear import convert, scale
from .shape import broadcast, past_batch_axis, reshape, transpose
from .slicing import concatenate, slice_along

Op = Literal["add", "multiply", "maximum", "minimum"]
Dual = tuple[Operand, Operand]  # a value and its tangent


def identity(op: str, dtype: np.dtype[Any]) -> Any:
    """The value that `op` leaves others unchanged by."""
    if op in ("add", "multiply"):
        return dtype.type(op == "multiply")
    if dtype.kind == "b":
        return np.bool_(op == "minimum")
    if is_complex(dtype):
        return dtype.type(complex(*[identity(op, np.dtype(float))] * 2))
    if is_real_float(dtype):
        return dtype.type(np.inf if op == "minimum" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min)


def unreduced(reduced: Operand, shape: tuple[int, ...], axes: Axes) -> Operand:
    """Repeated along the `axes` that were folded away, to have the `shape` again."""
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(shape))
    return broadcast(reshape(reduced, kept), shape)


def _part(dual: Dual, axis: int, positions: range) -> Dual:
    return slice_along(dual[0], axis, positions), slice_along(dual[1], axis, positions)


def _joined(first: Dual, second: Dual, axis: int) -> Dual:
    return concatenate([first[0], second[0]], axis), concatenate([first[1], second[1]], axis)


def _combined(op: str, first: Dual, second: Dual) -> Dual:
    primitive = HOLOMORPHIC[np.multiply] if is_complex(first[0].dtype) else Primitive.registry[op]
    dual: Dual = primitive.jvp([first[0], second[0]], [first[1], second[1]])
    return dual


def _foldable(x: ArrayType, op: Op) -> ArrayType:
    assert not is_complex(x.dtype) or op in ("add", "multiply"), (x, op)
    return x


_FOLD = single_pass(linear=lambda equation, _: equation.params["op"] == "add", takes_complex=True)

reduce_p = Primitive("reduce", _FOLD)


def reduce(x: Operand, op: Op, axes: Axes) -> Operand:
    """Fold `axes` away. Over no elements the result is the identity of `op`."""
    if axes and is_complex(x.dtype) and op in ("maximum", "minimum"):
        return _complex_extreme(x, op, axes)
    return bind(reduce_p, x, op=op, axes=tuple(sorted(axes))) if axes else x


def _complex_extreme(z: Operand, op: Op, axes: Axes) -> Operand:
    """By the real parts, and among their ties by the imaginary ones. A NaN wins."""
    is_nan, worst = np.isnan(Term(z)), identity(op, real_dtype(z.dtype))
    rivals = is_nan | ~Term(unreduced(reduce(is_nan.operand, "maximum", axes), z.shape, axes))
    found = parts(Term(z))
    for part in found:
        best = reduce(where(rivals, part, worst).operand, op, axes)
        rivals = rivals & ((part == Term(unreduced(best, z.shape, axes))) | np.isnan(part))
    return from_parts(*(reduce(where(rivals, part, worst).operand, op, axes) for part in found))


@reduce_p.rule
def _reduce_infer(x: ArrayType, *, op: Op, axes: Axes) -> ArrayType:
    return ArrayType(without_axes(x.shape, axes), _foldable(x, op).dtype)


@reduce_p.rule
def _reduce_evaluate(x: Any, *, op: Op, axes: Axes) -> Any:
    dtype = x.dtype
    is_pairwise = x.flags.c_contiguous and axes[0] == x.ndim - len(axes)  # in NumPy's sum
    if op == "add" and not is_pairwise:
        dtype = sum_dtype(dtype, math.prod(x.shape[axis] for axis in axes))
    folded = getattr(np, op).reduce(x, axes, dtype=dtype, initial=identity(op, dtype))
    return folded.astype(x.dtype, copy=False)


@reduce_p.rule
def _reduce_jvp(
    primals: list[Operand], tangents: list[Operand], *, op: Op, axes: Axes
) -> tuple[Operand, Operand | None]:
    (x,), (dx,) = primals, tangents
    result = reduce(x, op, axes)
    if x.size == 0:
        return result, None
    if op == "add":
        return result, reduce(dx, op, axes)
    if op == "multiply":
        return result, reshape(_product_tangent(x, dx, axes), result.shape)
    winners = attains(Term(x), Term(unreduced(result, x.shape, axes))) | np.isnan(Term(x))
    count = Term(reduce(convert(winners.operand, x.dtype), "add", axes))
    total = reduce(where(winners, Term(dx), 0).operand, "add", axes)
    return result, scale(total, (1 / count).operand)


def _product_tangent(x: Operand, dx: Operand, axes: Axes) -> Operand:
    """Multiply neighbours in rounds. Dividing the product by each element would fail at zeros."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    x, dx = (reshape(transpose(y, [*axes, *others]), (length, x.size // length)) for y in (x, dx))
    dual = x, dx
    while length > 1:
        half = length // 2
        pairs = _part(dual, 0, range(0, 2 * half, 2)), _part(dual, 0, range(1, 2 * half, 2))
        dual = _joined(_combined("multiply", *pairs), _part(dual, 0, range(2 * half, length)), 0)
        length -= half
    return dual[1]


@reduce_p.rule
def _reduce_transpose(cotangent: Operand, x: Accumulator, *, op: Op, axes: Axes) -> None:
    x.add(unreduced(cotangent, x.shape, axes))


@reduce_p.rule
def _reduce_batch(size: int, operands: list[Operand], _: Any, *, op: Op, axes: Axes) -> Operand:
    return reduce(operands[0], op, past_batch_axis(axes))


accumulate_p = Primitive("accumulate", _FOLD)
accumulate_p.infer = lambda x, *, op, axis: _foldable(x, op)
accumulate_p.evaluate = lambda x, *, op, axis: getattr(np, op).accumulate(x, axis, x.dtype)
accumulate_p.batch = lambda size, operands, _, *, op, axis: accumulate(operands[0], op, axis + 1)


def accumulate(x: Operand, op: Op, axis: int) -> Operand:
    """The running fold along an axis: `cumsum`, `cumprod` and their kin."""
    if is_complex(x.dtype) and op in ("maximum", "minimum"):
        length, reach = x.shape[axis], 1
        while reach < length:  # each element covers twice as many of its predecessors as before
            spans = range(length - reach), range(reach, length)
            later = getattr(np, op)(*(Term(slice_along(x, axis, span)) for span in spans))
            x, reach = (
                concatenate([slice_along(x, axis, range(reach)), later.operand], axis),
                2 * reach,
            )
        return x
    return bind(accumulate_p, x, op=op, axis=axis) if x.shape[axis] > 1 else x


@accumulate_p.rule
def _accumulate_jvp(
    primals: list[Operand], tangents: list[Operand], *, op: Op, axis: int
) -> tuple[Operand, Operand]:
    (x,), (dx,) = primals, tangents
    if op == "add":
        return accumulate(x, op, axis), accumulate(dx, op, axis)
    if op != "multiply":
        result = accumulate(x, op, axis)
        return result, _running_extreme_tangent(x, dx, result, axis)
    dual, length, reach = (x, dx), x.shape[axis], 1
    while reach < length:  # each element covers twice as many of its predecessors as before
        earlier = _part(dual, axis, range(length - reach))
        later = _combined(op, earlier, _part(dual, axis, range(reach, length)))
        dual = _joined(_part(dual, axis, range(reach)), later, axis)
        reach *= 2
    return accumulate(x, op, axis), dual[1]


def _running_extreme_tangent(x: Operand, dx: Operand, result: Operand, axis: int) -> Operand:
    """The mean tangent of the elements so far that equal the extreme so far."""
    wins = attains(Term(x), Term(result)) | np.isnan(Term(x))
    sums = [where(wins, Term(dx), 0).operand, convert(wins.operand, x.dtype)]
    length, reach = x.shape[axis], 1
    while reach < length:
        spans = range(length - reach), range(reach, length)
        before, now = (Term(slice_along(result, axis, span)) for span in spans)
        is_same_extreme = attains(before, now) | np.isnan(before)
        for k, total in enumerate(sums):
            earlier, later = (Term(slice_along(total, axis, span)) for span in spans)
            later = later + where(is_same_extreme, earlier, 0)
            sums[k] = concatenate([slice_along(total, axis, range(reach)), later.operand], axis)
        reach *= 2
    return scale(sums[0], (1 / Term(sums[1])).operand)


@accumulate_p.rule
def _accumulate_transpose(cotangent: Operand, x: Accumulator, *, op: Op, axis: int) -> None:
    backwards = range(type_of(cotangent).shape[axis])[::-1]
    terms = convert(slice_along(cotangent, axis, backwards), sum_dtype(x.dtype, len(backwards)))
    x.add(slice_along(convert(accumulate(terms, op, axis), x.dtype), axis, backwards))
