"""Gathers and scatters: loads and stores whose addresses are computed."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dims import Shape, without_axes
from ..loop_ir.algebra import as_affine
from ..loop_ir.expressions import Affine, Constant, Expr, Load, Lookup
from .arrays import Formula, Looped, MemRef
from .lowering import Lowering, lowers
from .unrolling import MOST_PARTS
from .views import relooped, spread


def _picked_shape(shape: Shape, indices: Sequence[Formula], axes: Sequence[int]) -> Shape:
    return (*indices[0].shape, *without_axes(shape, axes))


def _places(
    lowering: Lowering,
    ref: MemRef,
    indices: Sequence[Formula],
    axes: Sequence[int],
    looped: Looped,
    *,
    is_store: bool = False,
) -> Formula:
    """A load for each element that the indices pick."""
    shape, rank = _picked_shape(ref.shape, indices, axes), len(indices[0].shape)
    strides = (0,) * rank + without_axes(ref.strides, axes)
    picked = lowering.read(ref._replace(shape=shape, strides=strides), looped)
    spread_indices = [spread(lowering, index, shape, range(rank), looped) for index in indices]
    parts = []
    for part, *positions in zip(picked.parts, *(i.parts for i in spread_indices), strict=True):
        assert isinstance(part, Load)
        at, lookups = part.at, list(part.lookups)
        for position, index, axis in zip(positions, spread_indices, axes, strict=True):
            extent, stride = ref.shape[axis], ref.strides[axis]
            if regular := _regular(lowering, position, index, extent, is_store=is_store):
                at = at.plus(regular[0], stride)
                lookups += [regular[1]._replace(stride=stride)] if regular[1] else []
            else:
                lookups.append(Lookup(_clamped(lowering, position, extent), stride, extent))
        parts.append(lowering.algebra.load(ref.buffer, at, lookups))
    return picked._replace(parts=tuple(parts))


def _strided(lowering: Lowering, position: Expr) -> tuple[Affine, Expr] | None:
    """An integer as a sum of loop indices, plus something that no loop changes."""
    apply, op = lowering.algebra.apply, getattr(position, "op", None)
    if (at := as_affine(position)) is not None:
        return at, lowering.integer(0)
    if not position.axes:
        return Affine(0), position
    if op not in ("add", "subtract", "multiply"):
        return None
    first, second = (_strided(lowering, x) for x in position.operands)
    if first is None or second is None:
        return None
    if op != "multiply":
        return first[0].plus(second[0], 1 if op == "add" else -1), apply(op, first[1], second[1])
    for (at, start), factor in zip((first, second), position.operands[::-1], strict=True):
        if isinstance(factor, Constant) and abs(int(factor.value)) < 2**20:
            return Affine(0).plus(at, int(factor.value)), apply(op, start, factor)
    return None


def _regular(
    lowering: Lowering, position: Expr, index: Formula, extent: int, *, is_store: bool
) -> tuple[Affine, Lookup | None] | None:
    """A part of an index as strides along loops from some start, if it stays in bounds."""
    found = _strided(lowering, position)
    if found is None or (not position.axes and not isinstance(position, Constant)):
        return None
    at, start = found
    least, greatest = lowering.algebra.ranges.bounds(start)
    at = at.plus(Affine(least))
    if not at.lies_in(range(extent - (greatest - least)), index.box):
        return None
    # With parts such as i and i + 1, stores would seem to belong to one step, yet meet the next's.
    if is_store and at.axes and (len(set(index.parts)) > 1 or _has_repeats(at, index.domain)):
        return None
    shift = lowering.algebra.apply("subtract", start, lowering.integer(least))
    return at, Lookup(shift, 1, greatest - least + 1) if least < greatest else None


def _has_repeats(at: Affine, domain: Shape) -> bool:
    """Whether two points that differ along its loops may have one address, as under `i + j`."""
    reach = 0
    for stride, extent in sorted(
        (abs(s), n) for s, n in zip(at.strides, domain, strict=False) if s
    ):
        if stride <= reach:
            return True
        reach += stride * (extent - 1)
    return False


def _clamped(lowering: Lowering, position: Expr, extent: int) -> Expr:
    apply = lowering.algebra.apply
    not_negative = apply("maximum", position, lowering.integer(0))
    return apply("minimum", not_negative, lowering.integer(extent - 1))


@lowers("gather")
def _gather(lowering: Lowering, x: Formula, *indices: Formula, axes: Sequence[int]) -> Formula:
    shape = _picked_shape(x.shape, indices, axes)
    if not x.size:  # every index is out of bounds, which a check has reported
        return lowering.filled(shape, lowering.algebra.constant(0, x.dtype))
    picked = _places(lowering, lowering.memref(x), indices, axes, lowering.unrolling.looped(shape))
    return picked._replace(parts=tuple(lowering.bounded(p, picked.domain) for p in picked.parts))


@lowers("scatter")
def _scatter(
    lowering: Lowering, base: Formula, x: Formula, *indices: Formula, axes: Sequence[int], mode: str
) -> Formula:
    if not x.size:
        return base
    index_shape = indices[0].shape
    if mode == "set" and any(x.looped[: len(index_shape)]):
        # The last of repeated indices wins, so loops must visit them all, in order.
        rest = lowering.unrolling.looped(x.shape[len(index_shape) :], MOST_PARTS)
        x = relooped(lowering, x, (*(n > 1 for n in index_shape), *rest))
    (ref,), (x, *safe_indices) = lowering.writable([base], [x, *indices])
    places = _places(lowering, ref, safe_indices, axes, x.looped, is_store=True)
    lowering.store(places, x, "add" if mode == "add" else None)
    return lowering.read(ref)
