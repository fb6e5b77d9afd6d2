"""Reductions and assignments: loops along the long axes of bounded arrays, masks along the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...control import Steps, scan
from ...ir import ArrayType, Operand
from ...ir.dims import without_axes
from ...ir.dtypes import sum_dtype
from ...primitives.reductions import Op, identity
from ...primitives.slicing import Mode
from ..tracer.long_loops import compiled_if_long
from ..tracer.operands import convert, elementwise, select
from ..tracer.regions import current_region
from ..tracer.views import View
from .extents import Extents, all_in_use, along, bounds_of
from .integers import Index, as_operand, compute, is_number, plus, same
from .regions import Region, locate
from .slabs import Slab

Point = dict[int, Index]
"""An index along some of the axes."""


def _sweep(
    extents: Extents,
    axes: Sequence[int],
    point: Point,
    state: Operand,
    step: Callable[[Point, Operand], Operand],
) -> Operand:
    """Nested loops along `axes`, which hand `state` from step to step."""
    if not axes:
        return step(point, state)

    def body(carry: list[Operand], _: Any) -> list[Operand]:
        counter, state = carry
        state = _sweep(extents, axes[1:], {**point, axes[0]: counter}, state, step)
        return [as_operand(plus(counter, 1)), state]

    def loop() -> list[Operand]:
        return scan(body, [as_operand(0), state], [], Steps(as_operand(extents[axes[0]].length)))

    if point or ((region := current_region()) is not None and region.is_repeated):
        return loop()[1]
    return compiled_if_long(loop, math.prod(extents[axis].bound for axis in axes))[1]


def _long_axes(extents: Extents) -> list[int]:
    if any(extent.mask is not None or not extent.bound for extent in extents):
        return []
    return [axis for axis, extent in enumerate(extents) if extent.is_long]


def _completed(point: Point, extents: Extents, axes: Sequence[int]) -> list[Index]:
    """An index along `axes`: the point, and every slot of the others."""
    rest = [axis for axis in axes if axis not in point]
    grid = {k: along(p.iota((extents[k].bound,)), n, len(rest)) for n, k in enumerate(rest)}
    return [point[axis] if axis in point else grid[axis] for axis in axes]


def _write_at(
    view: View, base: Operand, positions: Sequence[Index], values: Operand, mode: Mode = "set"
) -> Operand:
    view, indices, shape = locate(view, positions)
    if not indices:
        values = p.reshape(values, ())
        return view.write(base, values if mode == "set" else p.add(view.read(base), values))
    return view.scatter(base, p.broadcast(values, shape), indices, shape, mode)


def fold(slab: Slab, op: Op, axes: Sequence[int]) -> Slab:
    """Reduce the elements in use. Over none, the result is the identity of `op`."""
    extents, dtype = slab.extents, slab.dtype
    kept = [axis for axis in range(len(extents)) if axis not in axes]
    long = _long_axes(extents)
    rest = [axis for axis in range(len(extents)) if axis not in long]
    short = tuple(extents[axis] for axis in rest)
    folded = tuple(n for n, axis in enumerate(rest) if axis in axes)
    used = all_in_use(short, folded)

    def fold_short(x: Operand) -> Operand:
        x = p.broadcast(x, bounds_of(short))
        return p.reduce(
            x if used is None else select(used, x, np.array(identity(op, dtype))), op, folded
        )

    left = tuple(extents[axis] for axis in kept)
    if not long:
        return Slab.holding(fold_short(slab.padded()), left)
    terms = math.prod(extents[axis].bound for axis in axes)
    wide = sum_dtype(dtype, terms) if op == "add" else dtype
    start = p.full(ArrayType(without_axes(bounds_of(short), folded), wide), identity(op, wide))

    def one_term(point: Point, total: Operand) -> Operand:
        term = fold_short(slab.at(_completed(point, extents, range(len(extents))), extents))
        return elementwise(getattr(np, op), total, convert(term, wide))

    def one_total(point: Point) -> Operand:
        inner = [axis for axis in long if axis in axes]
        return convert(_sweep(extents, inner, point, start, one_term), dtype)

    outer = [axis for axis in long if axis in kept]
    if not outer:
        return Slab.holding(one_total({}), left)
    blank = Slab.holding(p.zeros(ArrayType(bounds_of(left), dtype))).source

    def store(point: Point, totals: Operand) -> Operand:
        return _write_at(blank.view, totals, _completed(point, extents, kept), one_total(point))

    return Slab.holding(_sweep(extents, outer, {}, blank.base, store), left)


def accumulate(slab: Slab, op: Op, axis: int) -> Slab:
    """The running fold along an axis."""
    extents, nothing = slab.extents, np.array(identity(op, slab.dtype))
    if not _long_axes(extents) or not extents[axis].is_long:
        used, x = all_in_use(extents, [axis]), slab.padded()
        return Slab.holding(
            p.accumulate(x if used is None else select(used, x, nothing), op, axis), extents
        )
    every_axis, result = range(len(extents)), stored(slab)
    later = list(extents)
    later[axis] = extents[axis]._replace(length=plus(extents[axis].length, -1))

    def step(point: Point, totals: Operand) -> Operand:
        before, index = (
            _completed({**point, axis: plus(point[axis], k)}, extents, every_axis) for k in (0, 1)
        )
        source = result.source._replace(base=totals)
        total = elementwise(getattr(np, op), source.at(before), source.at(index))
        return _write_at(source.view, totals, index, total)

    return Slab.holding(
        _sweep(tuple(later), _long_axes(extents), {}, result.source.base, step), extents
    )


def stored(slab: Slab, bounds: Sequence[int] | None = None) -> Slab:
    """A copy in the first slots of an array of its own, which has zeros in the others."""
    for axis in range(len(slab.extents)):
        slab = slab._replace(region=slab.region.compacted(axis))
    extents = slab.extents
    blank = p.zeros(ArrayType(bounds_of(extents) if bounds is None else tuple(bounds), slab.dtype))
    return Slab.holding(assign(Slab.holding(blank, extents), slab), extents)


def assign(target: Slab, values: Slab) -> Operand:
    """The target's base, after assigning values of its dtype that can be broadcast to it."""
    (view, base, *_), region, extents = target.source, target.region, target.extents
    if 0 in bounds_of(extents):
        return base
    every_axis = range(len(extents))
    long = _long_axes(extents)
    if not long:
        return _assign_padded(target, values.padded(extents))
    values = _apart_from(target, values.aligned(extents), extents)
    # A short axis is looped too, since only a loop leaves its spare slots alone.
    looped = [axis for axis in every_axis if not extents[axis].is_fixed]

    def store(point: Point, carry: Operand) -> Operand:
        index = _completed(point, extents, every_axis)
        elements = values.at(index, extents, (base, carry))
        return _write_at(view, carry, region.positions(index), elements)

    return _sweep(extents, looped, {}, base, store)


def _assign_padded(target: Slab, values: Operand) -> Operand:
    (view, base, *_), extents = target.source, target.extents
    every_axis = range(len(extents))
    if (used := all_in_use(extents, every_axis)) is not None:
        values = select(used, values, target.padded())
    if (window := target.region.as_view(view, values.shape)) is not None:
        return window.write(base, values)
    # A spare slot may be clamped onto one in use. Going backwards, that one is written last.
    backwards = tuple(
        range(n)[:: 1 if x.is_fixed else -1] for n, x in zip(values.shape, extents, strict=True)
    )
    index = [
        along(p.take_window(p.iota((len(r),)), (r,)), axis, len(extents))
        for axis, r in enumerate(backwards)
    ]
    positions = [
        compute(np.minimum, compute(np.maximum, x, 0), n - 1)
        for x, n in zip(target.region.positions(index), view.shape, strict=True)
    ]
    return _write_at(view, base, positions, p.take_window(values, backwards))


def scatter(
    target: Slab, positions: Sequence[Slab], values: Slab, extents: Extents, mode: Mode
) -> Operand:
    """The target's base, after writing values at positions, all broadcast to `extents`."""
    (view, base, *_), every_axis = target.source, range(len(extents))
    extents = tuple(extent._replace(mask=None) for extent in extents)
    if 0 in bounds_of(extents):
        return base
    *positions, values = (
        (stored(x) if _reads(x, base) else x).aligned(extents) for x in (*positions, values)
    )
    last = max((axis for axis in every_axis if not extents[axis].is_fixed), default=-1)

    def store(point: Point, carry: Operand) -> Operand:
        index = _completed(point, extents, every_axis)
        places = target.region.positions([x.at(index, extents) for x in positions])
        return _write_at(view, carry, places, values.at(index, extents), mode)

    return _sweep(extents, range(last + 1), {}, base, store)  # in C order, as the last write wins


def _reads(slab: Slab, base: Operand) -> bool:
    return any(leaf.base is base for leaf in slab.source.leaves)


def _apart_from(target: Slab, values: Slab, extents: Extents) -> Slab:
    """The same values, with copies of the parts that a loop might read after overwriting them."""
    source, base = values.source, target.source.base
    if not _reads(values, base):
        return values
    if all(x.matches(y) for x, y in zip(values.extents, extents, strict=True)):
        recipe = source.recipe
        if recipe is None and _in_step(target, values):
            return values
        is_whole = recipe and _moves_alike(values.region, Region.whole(recipe.extents))
        if recipe and is_whole and not any(_reads(table, base) for table in recipe.tables):
            inputs = tuple(_apart_from(target, x, recipe.extents) for x in recipe.inputs)
            return values._replace(source=source._replace(recipe=recipe._replace(inputs=inputs)))
    return stored(values)


def _in_step(target: Slab, values: Slab) -> bool:
    """Whether each element read is the one about to be written, or is never written."""
    first, second = target.source.view, values.source.view
    return (first is second or first == second) and _moves_alike(target.region, values.region)


def _moves_alike(first: Region, second: Region) -> bool:
    """Whether they differ at most along axes of the padded array that neither moves along."""
    if len(first.axes) != len(second.axes) or len(first.origin) != len(second.origin):
        return False
    if any(table is not None for table in (*first.tables, *second.tables)):
        return False
    for x, y in zip(first.axes, second.axes, strict=True):
        if is_number(x.extent.length, 1) and is_number(y.extent.length, 1):
            continue
        if x.follows is None or x.follows != y.follows or not same(x.step, y.step):
            return False
        if not same(first.origin[x.follows], second.origin[x.follows]):
            return False
    return True
