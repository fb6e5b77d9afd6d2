"""Subscripts of bounded arrays, and those that give one: traced slices and unknown masks."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import Operand, Var, has_derivative
from ...primitives.slicing import Mode
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced
from ..tracer.operands import convert, elementwise, select
from ..tracer.ownership import current
from ..tracer.values import value_if_known
from .array import Bounded, as_bounded, cast_slab, combine, from_slab, slab_of, unknown_length
from .extents import (
    INT64,
    Extent,
    Extents,
    all_in_use,
    bounds_of,
    broadcast_extents,
    require_assignable,
    require_equal,
    slice_of,
)
from .integers import Index, as_operand, choose, compute, plus, require, same
from .regions import Region
from .slabs import Slab
from .sweeps import assign, fold, scatter

Key = tuple[Any, ...]


def is_unknown(value: Any) -> bool:
    return isinstance(value, TracedArray) and value_if_known(value.operand) is None


def _is_unknown_mask(x: Any) -> bool:
    return isinstance(x, TracedArray) and x.dtype == bool and x.ndim > 0 and is_unknown(x)


def gives_bounded(key: Key) -> bool:
    """Whether only the run will know the shape of what a subscript picks."""
    for entry in key:
        if type(entry) is slice:
            if any(map(is_unknown, (entry.start, entry.stop, entry.step))):
                return True
        elif isinstance(entry := current(entry), Bounded) or _is_unknown_mask(entry):
            return True
    return False


def as_integer(value: Any) -> Index:
    if not is_unknown(value):
        return operator.index(value)
    if value.shape or value.dtype.kind not in ("iub" if value.weak else "iu"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return convert(value.operand, INT64)


def _wrapped(index: Index, length: Index) -> Index:
    return choose(compute(np.less, index, 0), plus(index, length), index)


def _is_inside(position: Index, length: Index) -> Operand:
    above, below = compute(np.greater_equal, position, 0), compute(np.less, position, length)
    return elementwise(
        np.bitwise_and, *(np.array(x) if type(x) is bool else x for x in (above, below))
    )


_OUT_OF_BOUNDS = "an index is out of bounds"


def _position(index: Index, extent: Extent) -> Index:
    if isinstance(index, int):
        require(-extent.bound <= index < extent.bound, IndexError, _OUT_OF_BOUNDS)
    position = _wrapped(index, extent.length)
    if not (isinstance(index, int) and extent.is_fixed):
        require(
            bool(extent.bound) and _is_inside(position, extent.length), IndexError, _OUT_OF_BOUNDS
        )
    return position


class _Subscript(NamedTuple):
    """A key as a view, and the arrays that index its axes from some axis on."""

    region: Region
    arrays: dict[int, TracedArray]
    is_apart: bool  # then NumPy puts the arrays' axes first


def _normalized(entry: Any) -> Any:
    """An entry as `None`, `...`, a slice, a traced array that has axes, or a position."""
    entry = current(entry)
    if entry is None or entry is Ellipsis or type(entry) in (int, slice):
        return entry
    array = as_traced(np.empty(0, INT64) if isinstance(entry, list) and not entry else entry)
    if has_derivative(array.dtype):
        raise IndexError("only integers, slices and integer or boolean arrays are valid indices")
    if not array.ndim and array.dtype == bool:
        raise unknown_length("a boolean scalar as an index")
    if array.ndim:
        return array
    index = convert(array.operand, INT64)
    return index if isinstance(index, Var) else int(index)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, TracedArray) and entry.dtype == bool else 1


def _parse(region: Region, key: Key) -> _Subscript:
    entries = [_normalized(entry) for entry in key]
    spare = len(region.axes) - sum(map(_axes_taken, entries))
    if spare < 0:
        raise IndexError(f"too many indices for array: array is {len(region.axes)}-dimensional")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    order: list[int | None] = []
    arrays, advanced, axis = {}, [], 0
    for place, entry in enumerate(entries):
        taken = spare if entry is Ellipsis else _axes_taken(entry)
        if entry is None:
            order.append(None)
        elif isinstance(entry, int | Var):
            advanced.append(place)
            position = _position(entry, region.axes[axis].extent)
            region = region.compacted(axis).moved(axis, position)
        else:
            if isinstance(entry, TracedArray):
                advanced.append(place)
                arrays[len(order)] = entry
            elif isinstance(entry, slice):
                region = _sliced(region, axis, entry)
            order += range(axis, axis + taken)
        axis += taken
    order += range(axis, len(region.axes))
    if order != list(range(len(region.axes))):
        region = region.rearranged(order)
    return _Subscript(
        region, arrays, bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    )


def _sliced(region: Region, axis: int, entry: slice) -> Region:
    start, stop, step = (
        None if x is None else as_integer(x) for x in (entry.start, entry.stop, entry.step)
    )
    if start is None and stop is None and step is None:
        return region
    region, step = region.compacted(axis), 1 if step is None else step
    first, extent = slice_of(region.axes[axis].extent, start, stop, step)
    return region.moved(axis, first, extent, step)


def read(array: TracedArray, key: Key) -> TracedArray:
    array = as_bounded(array)
    subscript = _parse(array.region, key)
    view = Slab(array.root.source(), subscript.region)
    if not subscript.arrays:
        if view.extents or any(entry is Ellipsis for entry in key):
            return array.showing(subscript.region)
        return TracedArray.holding(view.at([], ()))
    if (masked := _under_mask(subscript)) is not None:
        padded = p.reshape(view.padded(), bounds_of(masked.extents))
        return from_slab(Slab.holding(masked.in_order(padded), masked.result))
    region, positions, extents = _positions(subscript)
    table = view._replace(region=region)
    return from_slab(
        combine(lambda *index: table.at(index, table.extents), positions, extents, [table])
    )


def write(array: TracedArray, key: Key, value: Any, mode: Mode = "set") -> None:
    array = as_bounded(array)
    array.require_writable()
    subscript = _parse(array.region, key)
    view = Bounded(array.root, subscript.region)
    if not subscript.arrays:
        if mode == "add":
            view.overwrite(view + value)
        elif not _is_alias(view, value):  # as in `x[a:b] += y`, which has written through the view
            view.overwrite(value)
        return
    values, target = cast_slab(value, array.dtype), view.slab
    target = target._replace(source=target.source._replace(recipe=None))
    array.root.before_write()
    if (masked := _under_mask(subscript)) is not None:
        require_assignable(values.extents, masked.result)
        old, new = target.padded(), masked.in_place(values.padded(masked.result))
        new = p.reshape(new, old.shape)
        new = select(masked.mask, new if mode == "set" else p.add(old, new), old)
        array.storage.replace(assign(target, Slab.holding(new, target.extents)))
    else:
        region, positions, extents = _positions(subscript)
        require_assignable(values.extents, extents)
        array.storage.replace(
            scatter(target._replace(region=region), positions, values, extents, mode)
        )


def _is_alias(view: Bounded, value: Any) -> bool:
    if not isinstance(value, Bounded) or value.storage is not view.storage:
        return False
    first, second = view.region, value.region
    if value.root.array.view != view.root.array.view or len(first.axes) != len(second.axes):
        return False
    if any(x is not y for x, y in zip(first.tables, second.tables, strict=True)):
        return False
    return all(map(same, first.origin, second.origin)) and all(
        x.follows == y.follows and same(x.step, y.step) and x.extent.matches(y.extent)
        for x, y in zip(first.axes, second.axes, strict=True)
    )


class _Masked(NamedTuple):
    """What one mask picks. The axes that it covers are merged into `axis`."""

    mask: Operand  # which broadcasts against the view
    extents: Extents
    axis: int
    destination: int  # of that axis, in the result

    @property
    def result(self) -> Extents:
        others = [x for k, x in enumerate(self.extents) if k != self.axis]
        return (*others[: self.destination], self.extents[self.axis], *others[self.destination :])

    def in_order(self, x: Operand) -> Operand:
        return p.moveaxis(x, self.axis, self.destination)

    def in_place(self, x: Operand) -> Operand:
        return p.moveaxis(x, self.destination, self.axis)


def _mask_over(mask: TracedArray, covered: Extents) -> Operand:
    slab = slab_of(mask)
    for own, extent in zip(slab.extents, covered, strict=True):
        require_equal(own, extent, IndexError, "boolean index did not match the indexed array")
    used = all_in_use(covered, range(len(covered)))
    padded = slab.padded(covered)
    return padded if used is None else elementwise(np.bitwise_and, padded, used)


def _under_mask(subscript: _Subscript) -> _Masked | None:
    (axis, array), *others = subscript.arrays.items()
    if others or array.dtype != bool:
        return None
    extents = subscript.region.extents
    after = extents[axis + array.ndim :]
    mask = _mask_over(array, extents[axis : axis + array.ndim])
    merged = (*extents[:axis], Extent.masked(p.reshape(mask, (mask.size,))), *after)
    spread = p.reshape(mask, mask.shape + (1,) * len(after))
    return _Masked(spread, merged, axis, 0 if subscript.is_apart else axis)


def hits(mask: TracedArray, covered: Extents | None = None) -> list[TracedArray]:
    """`np.nonzero`."""
    covered = slab_of(mask).extents if covered is None else covered
    covered = tuple(extent._replace(mask=None) for extent in covered)
    padded = _mask_over(mask, covered)
    count = math.prod(padded.shape)
    extent = Extent.masked(p.reshape(padded, (count,)))
    positions = (p.reshape(p.iota(padded.shape, k), (count,)) for k in range(padded.ndim))
    return [from_slab(Slab.holding(x, [extent])) for x in positions]


def _positions(subscript: _Subscript) -> tuple[Region, list[Slab], Extents]:
    """The view without masks, the positions along each of its axes, and the result's extents."""
    region, arrays = subscript.region, dict[int, Slab]()
    for axis in range(len(region.axes)):
        region = region.compacted(axis)
    own = region.extents
    for axis, array in subscript.arrays.items():
        found = hits(array, own[axis : axis + array.ndim]) if array.dtype == bool else [array]
        arrays |= {k: _checked(slab_of(x), own[k]) for k, x in enumerate(found, axis)}
    picked = broadcast_extents(*(x.extents for x in arrays.values()), kind=IndexError)
    left = [axis for axis in range(len(own)) if axis not in arrays]
    split = 0 if subscript.is_apart else min(arrays)
    extents = (*(own[k] for k in left[:split]), *picked, *(own[k] for k in left[split:]))
    positions = []
    for axis, extent in enumerate(own):
        if axis in arrays:
            slab, trailing = arrays[axis], len(left) - split
        else:
            place = left.index(axis)
            slab = Slab.counting(extent)
            trailing = len(left) - place - 1 + len(picked) * (place < split)
        order = [*range(len(slab.extents)), *[None] * trailing]
        positions.append(slab._replace(region=slab.region.rearranged(order)))
    return region, positions, extents


def _checked(index: Slab, extent: Extent) -> Slab:
    """An array of indices with its negatives wrapped. Those in use must be in bounds."""
    wrapped = combine(lambda x: as_operand(_wrapped(convert(x, INT64), extent.length)), [index])
    inside = combine(lambda x: _is_inside(x, extent.length), [wrapped])
    p.check(
        fold(inside, "minimum", range(len(inside.extents))).source.base, IndexError, _OUT_OF_BOUNDS
    )
    return wrapped
