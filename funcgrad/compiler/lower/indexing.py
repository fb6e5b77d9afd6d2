"""Gathers and scatters: loads and stores whose addresses are computed."""

from __future__ import annotations

from collections.abc import Sequence

from ..loop_ir.algebra import as_affine
from ..loop_ir.expressions import Affine, Expr, Load, Lookup
from .arrays import Formula, Looped, Shape, View, without
from .lowering import Lowering, lowers
from .unrolling import MOST_PARTS
from .views import relooped, spread


def _picked_shape(shape: Shape, indices: Sequence[Formula], axes: Sequence[int]) -> Shape:
    return (*indices[0].shape, *without(shape, axes))


def _places(
    lowering: Lowering, view: View, indices: Sequence[Formula], axes: Sequence[int], looped: Looped
) -> Formula:
    """A load for each element that the indices pick."""
    shape, rank = _picked_shape(view.shape, indices, axes), len(indices[0].shape)
    strides = (0,) * rank + without(view.strides, axes)
    picked = lowering.read(view._replace(shape=shape, strides=strides), looped)
    spread_indices = [spread(lowering, index, shape, range(rank), looped) for index in indices]
    parts = []
    for part, *positions in zip(picked.parts, *(i.parts for i in spread_indices), strict=True):
        assert isinstance(part, Load)
        at, lookups = part.at, list(part.lookups)
        for position, index, axis in zip(positions, spread_indices, axes, strict=True):
            extent, stride = view.shape[axis], view.strides[axis]
            if (regular := _regular(position, index, extent)) is not None:
                at = at.plus(regular, stride)
            else:
                lookups.append(Lookup(_clamped(lowering, position, extent), stride, extent))
        parts.append(lowering.algebra.load(view.buffer, at, lookups))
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
    picked = _places(lowering, lowering.view(x), indices, axes, lowering.unrolling.looped(shape))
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
    (view,), (x, *safe_indices) = lowering.claim([base], [x, *indices])
    places = _places(lowering, view, safe_indices, axes, x.looped)
    lowering.store(places, x, "add" if mode == "add" else None)
    return lowering.read(view)
