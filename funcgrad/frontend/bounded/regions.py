"""Which elements of a padded array a bounded one shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import Operand, Var
from ...ir.dims import Shape
from ..tracer.views import Entry, View
from .extents import ONE, Extent, Extents
from .integers import Index, as_operand, is_number, plus, times


class Axis(NamedTuple):
    extent: Extent
    follows: int | None = None  # the axis of the padded array that it moves along
    step: Index = 1


class Region(NamedTuple):
    axes: tuple[Axis, ...]
    origin: tuple[Index, ...]  # the first element's position, along each axis of the padded array
    tables: tuple[Operand | None, ...]  # where a position is a rank under a mask, the slots

    @staticmethod
    def whole(extents: Sequence[Extent]) -> Region:
        axes = tuple(Axis(extent, k) for k, extent in enumerate(extents))
        return Region(axes, (0,) * len(axes), (None,) * len(axes))

    @property
    def extents(self) -> Extents:
        return tuple(axis.extent for axis in self.axes)

    def rearranged(self, order: Sequence[int | None]) -> Region:
        """With these axes in this order. `None` is a new one; one left out is held at 0."""
        return self._replace(axes=tuple(Axis(ONE) if k is None else self.axes[k] for k in order))

    def with_rank(self, ndim: int) -> Region:
        """With leading axes of length 1 added or dropped."""
        count = len(self.axes)
        return self.rearranged([k if k >= 0 else None for k in range(count - ndim, count)])

    def moved(self, axis: int, start: Index, extent: Extent = ONE, step: Index = 1) -> Region:
        """A part of an axis that has no mask."""
        old, origin, axes = self.axes[axis], list(self.origin), list(self.axes)
        if old.follows is not None:
            origin[old.follows] = plus(origin[old.follows], times(start, old.step))
        axes[axis] = Axis(extent, old.follows, times(old.step, step))
        return Region(tuple(axes), tuple(origin), self.tables)

    def compacted(self, axis: int) -> Region:
        """The same elements, in the first slots of the axis."""
        extent, follows, _ = self.axes[axis]
        if extent.mask is None:
            return self
        tables = (extent.slots() if k == follows else x for k, x in enumerate(self.tables))
        return self.moved(axis, 0, extent._replace(mask=None))._replace(tables=tuple(tables))

    def positions(self, index: Sequence[Index]) -> list[Index]:
        """Where the elements at an index lie. Its entries broadcast together."""
        found = list(self.origin)
        for (extent, follows, step), i in zip(self.axes, index, strict=True):
            if follows is not None and not is_number(extent.length, 1):
                found[follows] = plus(found[follows], times(i, step))
        return [
            x if table is None else p.gather(table, [as_operand(x)], (0,))
            for x, table in zip(found, self.tables, strict=True)
        ]

    def as_view(self, padded: View, shape: Shape) -> View | None:
        """So many slots along each axis as an ordinary view, if it is known where they start."""
        if any(table is not None for table in self.tables):
            return None
        key: list[Entry] = [pinned(x) for x in self.origin]
        destinations: dict[int, int] = {}
        for number, ((extent, follows, step), count) in enumerate(
            zip(self.axes, shape, strict=True)
        ):
            if follows is None or is_number(extent.length, 1):
                continue
            start = self.origin[follows]
            if not (isinstance(start, int) and isinstance(step, int)) or start < 0:
                return None
            stop = start + step * count
            key[follows] = part = slice(start, None if stop < 0 else stop, step)
            if len(range(padded.shape[follows])[part]) != count:
                return None
            destinations[follows] = number
        return padded.sliced(key).rearranged(shape, [destinations[k] for k in sorted(destinations)])


def pinned(position: Index) -> int | Var:
    return position if isinstance(position, Var) else int(position)


def locate(view: View, positions: Sequence[Index]) -> tuple[View, dict[int, Operand], Shape]:
    """The view at the positions that are scalars, the other positions, and their common shape."""
    arrays = [x for x in positions if not isinstance(x, int) and x.shape]
    key = [slice(None) if any(x is y for y in arrays) else pinned(x) for x in positions]
    return (
        view.sliced(key),
        dict(enumerate(arrays)),
        np.broadcast_shapes(*(x.shape for x in arrays)),
    )
