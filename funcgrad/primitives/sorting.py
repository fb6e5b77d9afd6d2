"""Sorting and selecting along the last axis, where NaN is greatest.

Equal elements share their derivatives evenly.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ir import ArrayType, Equation, Operand, Primitive, bind, type_of
from ..ir.traits import Traits
from .elementwise import Term, attains, tied, where
from .indexing import gather, scatter
from .linear import convert, scale
from .reductions import accumulate, reduce
from .shape import broadcast, full, iota, reshape, with_batch_axis, zeros
from .slicing import concatenate, slice_along, writes_with

Array = np.ndarray[Any, Any]

FEW_RANKS = 8
"""For more ranks than this, sorting is quicker than selecting."""

_INT64 = np.dtype(np.int64)
_SHORTEST_PACKED = 256  # elements in all; below that, the passes cost more than they save


def _comparisons(equation: Equation) -> float:
    x = equation.operands[0]
    return x.size * math.log2(1 + x.shape[-1])


_TRAITS = Traits(cost=_comparisons, linear=None, speculatable=False, library=True)


def pick(x: Operand, index: Operand) -> Operand:
    """Elements along the last axis of `x`. The leading axes of `index` are its other axes."""
    rows = [iota(index.shape, axis) for axis in range(x.ndim - 1)]
    return gather(x, [*rows, index], tuple(range(x.ndim)))


argsort_p = Primitive("argsort", _TRAITS)
argsort_p.infer = lambda x: ArrayType(x.shape, _INT64)
argsort_p.batch = lambda size, operands, _: argsort(*operands)


def argsort(x: Operand) -> Operand:
    """The positions that sort the last axis. Equal elements keep their order."""
    return bind(argsort_p, x)


@argsort_p.rule
def _argsort_evaluate(x: Array) -> Array:
    """Sort keys whose last bits are the positions: NumPy has vector code only for plain sorts."""
    if x.size < _SHORTEST_PACKED or x.dtype.itemsize <= 2:  # for those it has a radix sort
        return np.argsort(x, kind="stable").astype(_INT64, copy=False)
    keys, spare = _keys(x), (x.shape[-1] - 1).bit_length()
    keys -= keys.min()
    lost = max(0, int(keys.max()).bit_length() + spare - 64)
    keys >>= lost
    keys <<= spare
    keys |= np.arange(x.shape[-1], dtype=np.uint64)
    keys.sort()
    order = (keys & (2**spare - 1)).view(_INT64)
    keys >>= spare
    if lost and (collides := keys[..., 1:] == keys[..., :-1]).any():
        # Sorting all that collide at once leaves each in its own run, as the runs are in order.
        in_run = np.zeros(x.shape, bool)
        in_run[..., 1:] = collides
        in_run[..., :-1] |= collides
        *rows, _ = places = np.nonzero(in_run)
        suspects = order[places]
        values = x[(*rows, suspects)]
        if (values[1:] < values[:-1]).any():  # most often they are equal, and so in order
            order[places] = suspects[np.lexsort([values, *rows[::-1]])]
    return order


def _keys(x: Array) -> Array:
    """New uint64s that order as the elements do, with both zeros equal and all NaNs too."""
    if x.dtype.kind == "u":
        return x.astype(np.uint64, order="C")
    if x.dtype.kind == "i":
        signed = x.astype(_INT64, order="C")
    else:
        floats = np.add(x, 0, order="C")
        floats[np.isnan(floats)] = np.nan
        bits = floats.view(f"i{x.dtype.itemsize}")
        bits ^= (bits >> (8 * x.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max
        signed = bits.astype(_INT64, copy=False)
    signed ^= np.iinfo(_INT64).min
    return signed.view(np.uint64)


def _sort_in_place(x: Array) -> Array:
    """Only zeros of both signs can show that NumPy's fastest sort is not stable."""
    signed = x[x == 0] if x.dtype.kind == "f" else ()
    x.sort()
    if len(signed):
        x[x == 0] = signed
    return x


sort_p = Primitive("sort", _TRAITS)
sort_p.infer = lambda x: x
writes_with(sort_p, _sort_in_place)
sort_p.batch = lambda size, operands, _: sort(*operands)


def sort(x: Operand) -> Operand:
    return bind(sort_p, x) if x.size and x.shape[-1] > 1 else x


def run_numbers(ordered: Operand) -> Operand:
    """Number the runs of equal elements in sorted rows, which are laid end to end."""
    last, length = ordered.ndim - 1, ordered.shape[-1]
    later, earlier = (Term(slice_along(ordered, last, range(k, length - 1 + k))) for k in (1, 0))
    first = full(ArrayType((*ordered.shape[:-1], 1), np.dtype(bool)), True)
    begins_run = convert(concatenate([first, (~tied(later, earlier)).operand], last), _INT64)
    numbers: Operand = (
        Term(accumulate(reshape(begins_run, (ordered.size,)), "add", 0)) - 1
    ).operand
    return numbers


@sort_p.rule
def _sort_jvp(primals: list[Operand], tangents: list[Operand]) -> tuple[Operand, Operand]:
    order = argsort(*primals)
    ordered, moved = pick(primals[0], order), pick(tangents[0], order)
    flat, runs = (order.size,), [run_numbers(ordered)]
    nothing = zeros(ArrayType(flat, ordered.dtype))
    sizes = scatter(nothing, full(type_of(nothing), 1), runs, (0,), "add")
    totals = scatter(nothing, reshape(moved, flat), runs, (0,), "add")
    shares = 1 / Term(gather(sizes, runs, (0,)))
    return ordered, reshape(scale(gather(totals, runs, (0,)), shares.operand), order.shape)


def _batched_with_ranks(primitive: Primitive) -> Primitive:
    primitive.batch = lambda size, operands, batched: bind(
        primitive, *with_batch_axis(size, operands, batched)
    )
    return primitive


order_statistics_p = _batched_with_ranks(Primitive("order_statistics", _TRAITS))
order_statistics_p.infer = lambda x, ranks: ArrayType(ranks.shape, x.dtype)


def order_statistics(x: Operand, ranks: Operand) -> Operand:
    """`pick(sort(x), ranks)`, without sorting if the ranks are few."""
    if ranks.shape[-1] > FEW_RANKS or not ranks.size:
        return pick(sort(x), ranks)
    return bind(order_statistics_p, x, ranks)


@order_statistics_p.rule
def _order_statistics_evaluate(x: Array, ranks: Array) -> Array:
    ranks, arranged, done = ranks.clip(0, x.shape[-1] - 1), np.array(x, order="C"), 0
    if len(wanted := np.unique(ranks)) > FEW_RANKS:
        arranged.sort()
    else:
        for rank in wanted:  # one by one, since NumPy has vector code only for one
            arranged[..., done:].partition(rank - done)
            done = rank + 1
    return np.take_along_axis(arranged, ranks, -1)


@order_statistics_p.rule
def _order_statistics_jvp(
    primals: list[Operand], tangents: list[Operand]
) -> tuple[Operand, Operand]:
    (x, ranks), found = primals, bind(order_statistics_p, *primals)
    pairs, last = (*ranks.shape, x.shape[-1]), (x.ndim,)
    each, dx = (
        Term(broadcast(reshape(y, (*x.shape[:-1], 1, x.shape[-1])), pairs))
        for y in (x, tangents[0])
    )
    wanted = Term(broadcast(reshape(found, (*found.shape, 1)), pairs))
    matches = attains(each, wanted) | (np.isnan(each) & np.isnan(wanted))
    count = Term(reduce(convert(matches.operand, x.dtype), "add", last))
    return found, scale(reduce(where(matches, dx, 0).operand, "add", last), (1 / count).operand)


argpartition_p = _batched_with_ranks(Primitive("argpartition", _TRAITS))
argpartition_p.infer = lambda x, ranks: ArrayType(x.shape, _INT64)
argpartition_p.evaluate = lambda x, ranks: np.argpartition(
    x, np.unique(ranks.clip(0, x.shape[-1] - 1))
).astype(_INT64, copy=False)


def argpartition(x: Operand, ranks: Operand) -> Operand:
    """Positions that bring the elements of these ranks to their places, the lesser before them."""
    return bind(argpartition_p, x, ranks) if x.size and ranks.size else argsort(x)
