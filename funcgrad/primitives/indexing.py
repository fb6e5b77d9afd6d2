"""Reading and writing at positions that are computed.

The indices are int64 arrays of one shape, one for each of `axes`, which ascend. What they pick
has their shape followed by the axes that are left. They are clamped into bounds, so no index can
touch other memory; raising `IndexError` is the job of a `check` before them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import ArrayType, Operand, bind, type_of
from ..ir.dims import Axes, without_axes
from ..ir.dtypes import sum_dtype
from ..ir.traits import linear_in, single_pass
from .accumulator import Accumulator
from .elementwise import Term, where
from .linear import convert, select
from .reductions import reduce
from .shape import (
    broadcast,
    iota,
    linear_primitive,
    moveaxis,
    or_zeros,
    past_batch_axis,
    reshape,
    with_batch_axis,
    zeros,
)
from .slicing import IN_PLACE, Mode, writes_with


def _picked_type(x: ArrayType, indices: Sequence[ArrayType], axes: Axes) -> ArrayType:
    assert len(indices) == len(axes) and list(axes) == sorted(axes), (indices, axes)
    assert set(indices) == {ArrayType(indices[0].shape, np.dtype(np.int64))}, indices
    left = without_axes(x.shape, axes)
    return ArrayType((*indices[0].shape, *left), x.dtype)


def _indexed_first(x: Any, indices: Sequence[Any], axes: Axes) -> tuple[Any, tuple[Any, ...]]:
    clamped = (np.clip(i, 0, x.shape[axis] - 1) for i, axis in zip(indices, axes, strict=True))
    return np.moveaxis(x, axes, range(len(axes))), tuple(clamped)


def _with_own_lane(indices: Sequence[Operand], axes: Axes) -> tuple[list[Operand], Axes]:
    """Extend batched indices so that each lane addresses its own slice of a batched array."""
    return [iota(indices[0].shape), *indices], (0, *past_batch_axis(axes))


gather_p = linear_primitive(
    "gather", single_pass(linear_in(0), takes_complex=True), linear_operands=1
)
gather_p.infer = lambda x, *indices, axes: _picked_type(x, indices, axes)


def gather(x: Operand, indices: Sequence[Operand], axes: Axes) -> Operand:
    return bind(gather_p, x, *indices, axes=axes)


@gather_p.rule
def _gather_evaluate(x: Any, *indices: Any, axes: Axes) -> Any:
    view, key = _indexed_first(x, indices, axes)
    return view[key]


@gather_p.rule
def _gather_transpose(cotangent: Operand, x: Accumulator, *indices: Operand, axes: Axes) -> None:
    wide = sum_dtype(x.dtype, indices[0].size)  # they may all be one index
    # A wider copy of the array must not cost much more than the reads did.
    if wide != x.dtype and x.type.size <= 64 * cotangent.size:
        sums = scatter(
            zeros(ArrayType(x.shape, wide)), convert(cotangent, wide), indices, axes, "add"
        )
        x.add(convert(sums, x.dtype))
    else:
        x.value = scatter(or_zeros(x.value, x.type), cotangent, indices, axes, "add")


@gather_p.rule
def _gather_batch(
    size: int, operands: list[Operand], batched: list[bool], *, axes: Axes
) -> Operand:
    x, *indices = operands
    if not any(batched[1:]):
        return moveaxis(gather(x, indices, past_batch_axis(axes)), indices[0].ndim, 0)
    indices = with_batch_axis(size, indices, batched[1:])
    if batched[0]:
        indices, axes = _with_own_lane(indices, axes)
    return gather(x, indices, axes)


scatter_p = linear_primitive("scatter", IN_PLACE, linear_operands=2)


def scatter(
    base: Operand, values: Operand, indices: Sequence[Operand], axes: Axes, mode: Mode = "set"
) -> Operand:
    """`base`, with `values` written at the indices or added there. Of repeats, the last is set."""
    return bind(scatter_p, base, values, *indices, axes=axes, mode=mode)


@scatter_p.rule
def _scatter_infer(
    base: ArrayType, values: ArrayType, *indices: ArrayType, axes: Axes, mode: Mode
) -> ArrayType:
    assert values == _picked_type(base, indices, axes), (base, values, indices, axes)
    return base


def _scatter_in_place(base: Any, values: Any, *indices: Any, axes: Axes, mode: Mode) -> Any:
    view, key = _indexed_first(base, indices, axes)
    if mode == "set":
        view[key] = values
    else:
        np.add.at(view, key, values)
    return base


writes_with(scatter_p, _scatter_in_place)


@scatter_p.rule
def _scatter_transpose(
    cotangent: Operand, base: Any, values: Any, *indices: Operand, axes: Axes, mode: Mode
) -> None:
    picked = gather(cotangent, indices, axes)
    nothing = zeros(type_of(picked))
    if isinstance(values, Accumulator):
        if mode == "set" and indices[0].size > 1:
            kept = _last_writers(indices, tuple(base.shape[axis] for axis in axes))
            kept = reshape(kept, indices[0].shape + (1,) * (picked.ndim - indices[0].ndim))
            picked = select(broadcast(kept, picked.shape), picked, nothing)
        values.add(picked)
    if isinstance(base, Accumulator):
        base.add(scatter(cotangent, nothing, indices, axes) if mode == "set" else cotangent)


def _last_writers(indices: Sequence[Operand], extents: tuple[int, ...]) -> Operand:
    """For each index, flattened, whether no later one repeats it."""
    count = indices[0].size
    flat = [reshape(index, (count,)) for index in indices]
    order = iota((count,))
    if count * count > math.prod(extents):
        axes = tuple(range(len(extents)))
        table = scatter(zeros(ArrayType(extents, order.dtype)), order, flat, axes)
        last = gather(table, flat, axes)
    else:  # comparing pairs keeps a few writes from costing as much as the whole array
        pairs = (count, count)
        writer = Term(iota(pairs, 1))
        for index in flat:
            mine = Term(broadcast(reshape(index, (count, 1)), pairs))
            writer = where(mine == Term(broadcast(index, pairs)), writer, 0)
        last = reduce(writer.operand, "maximum", (1,))
    kept: Term = Term(last) == Term(order)
    return kept.operand


@scatter_p.rule
def _scatter_batch(
    size: int, operands: list[Operand], batched: list[bool], *, axes: Axes, mode: Mode
) -> Operand:
    base, values = with_batch_axis(size, operands[:2], batched[:2])
    indices = operands[2:]
    if not any(batched[2:]):
        values = moveaxis(values, 0, indices[0].ndim)
        return scatter(base, values, indices, past_batch_axis(axes), mode)
    indices, axes = _with_own_lane(with_batch_axis(size, indices, batched[2:]), axes)
    return scatter(base, values, indices, axes, mode)
