"""Gathers and scatters: loads and stores whose addresses are computed."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dims import Shape, without_axes
from ..loop_ir.algebra import as_affine
from ..loop_ir.expressions import Affine, Expr, Load, Lookup
from .arrays import Formula, Looped, MemRef
from .lowering import Lowering, lowers
from .unrolling import MOST_PARTS
from .views import relooped, spread


def _picked_shape(shape: Shape, indices: Sequence[Formula], axes: Sequence[int]) -> Shape:
    return (*indices[0].shape, *without_axes(shape, axes))


def _places(
    lowering: Lowering, ref: MemRef, indices: Sequence[Formula], axes: Sequence[int], looped: Looped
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
            if (regular := _regular(position, index, extent)) is not None:
                at = at.plus(regular, stride)
            else:
                lookups.append(Lookup(_clamped(lowering, position, extent), stride, extent))
        parts.append(lowering.algebra.load(ref.buffer, at, lookups))
    return picked._replace(parts=tuple(parts))


def _regular(position: Expr, index: Formula, extent: int) -> Affine | None:
    """A part of an index as a stride along at most one loop, if it is one and stays in bounds."""
    at = as_affine(position)
    if at is None or at.axes.bit_count() > 1 or not at.lies_in(range(extent), index.box):
        return None
    # With parts such as i and i + 1, stores would seem to belong to one step, yet meet the next's.
    return None if at.axes and len(set(index.parts)) > 1 else at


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
    places = _places(lowering, ref, safe_indices, axes, x.looped)
    lowering.store(places, x, "add" if mode == "add" else None)
    return lowering.read(ref)
