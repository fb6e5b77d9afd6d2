"""The value of a bounded array at one moment, to be read whole or one element at a time.

An elementwise result is recorded twice: padded, and as a recipe for any one element. A loop over
the elements in use follows the recipe, which leaves the padded form as dead code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import ArrayType, Operand, TracingError
from ..tracer.array import TracedArray
from ..tracer.storage import Storage
from ..tracer.views import Parent, View
from .extents import Extent, Extents, along, bounds_of
from .integers import Index, as_operand, compute, is_number, minus
from .regions import Region, locate

Swap = tuple[Operand, Operand] | None
"""An array that a loop is writing, and the loop's carry, to be read in its place."""


class Recipe(NamedTuple):
    """An array as a function of the elements of others, which are broadcast to its extents."""

    function: Callable[..., Operand]
    inputs: tuple[Slab, ...]
    extents: Extents
    tables: tuple[Slab, ...] = ()  # what the function itself reads, at any position

    @property
    def leaves(self) -> list[Source]:
        return [leaf for slab in (*self.inputs, *self.tables) for leaf in slab.source.leaves]

    @property
    def size(self) -> int:
        recipes = (slab.source.recipe for slab in (*self.inputs, *self.tables))
        return 1 + sum(recipe.size if recipe else 1 for recipe in recipes)


class Source(NamedTuple):
    """A padded array: a view of the value that its storage had."""

    view: View
    base: Operand
    storage: Storage | None = None
    recipe: Recipe | None = None
    counts: bool = False  # whether each element is its own position

    @staticmethod
    def of(array: TracedArray, recipe: Recipe | None = None) -> Source:
        return Source(array.full_view, array.storage.value, array.storage, recipe)

    @property
    def leaves(self) -> list[Source]:
        """The arrays in memory that reading an element comes down to."""
        return self.recipe.leaves if self.recipe else [self]

    @property
    def is_current(self) -> bool:
        with contextlib.suppress(TracingError):  # raised if a write to a twin has spoilt it
            return self.storage is None or self.storage.value is self.base
        return False

    def at(self, positions: Sequence[Index], swap: Swap = None) -> Operand:
        if self.counts:
            return as_operand(positions[0])
        if (recipe := self.recipe) is not None:
            return recipe.function(*(x.at(positions, recipe.extents, swap) for x in recipe.inputs))
        base = swap[1] if swap and swap[0] is self.base else self.base
        view, indices, shape = locate(self.view, positions)
        if not self.base.size or 0 in shape:
            return p.zeros(ArrayType(shape, base.dtype))
        return view.gather(base, indices, shape) if indices else view.read(base)


class Slab(NamedTuple):
    source: Source
    region: Region

    @staticmethod
    def holding(padded: Operand, extents: Sequence[Extent] | None = None) -> Slab:
        extents = [*map(Extent.fixed, padded.shape)] if extents is None else extents
        return Slab(Source(View.of(Parent(padded.shape)), padded), Region.whole(extents))

    @staticmethod
    def counting(extent: Extent) -> Slab:
        """`np.arange`."""
        source, region = Slab.holding(p.iota((extent.bound,)), [extent])
        return Slab(source._replace(counts=True), region)

    @property
    def extents(self) -> Extents:
        return self.region.extents

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.base.dtype

    def aligned(self, extents: Extents) -> Slab:
        """With the rank of the extents, and no mask but theirs."""
        region = self.region.with_rank(len(extents))
        for axis, extent in enumerate(extents):
            if not region.axes[axis].extent.matches(extent):
                region = region.compacted(axis)
        return self._replace(region=region)

    def at(self, index: Sequence[Index], extents: Extents, swap: Swap = None) -> Operand:
        """Elements of the array as broadcast to `extents`, to which it must be `aligned`."""
        own = [
            i if _lines_up(mine, theirs) else compute(np.minimum, i, minus(mine.length, 1))
            for i, mine, theirs in zip(index, self.extents, extents, strict=True)
        ]
        return self.source.at(self.region.positions(own), swap)

    def padded(self, extents: Extents | None = None) -> Operand:
        """Every slot of the array as broadcast to `extents`. Those not in use mean nothing."""
        extents = self.extents if extents is None else extents
        slab, shape = self.aligned(extents), bounds_of(extents)
        if 0 in shape:
            return p.zeros(ArrayType(shape, self.dtype))
        pairs = list(zip(slab.extents, extents, strict=True))
        if any(x.is_long or x.mask is not None for x in extents):
            slab = slab._replace(source=slab.source._replace(recipe=None))
        is_direct = all(is_number(x.length, 1) or x.matches(y) for x, y in pairs)
        if is_direct and slab.source.recipe is None:
            view = slab.region.as_view(slab.source.view, shape)
            if view is not None:
                return view.read(slab.source.base)
        slots = [p.iota((y.bound,)) if x.matches(y) else y.ranks() for x, y in pairs]
        index = [along(x, axis, len(shape)) for axis, x in enumerate(slots)]
        return p.broadcast(slab.at(index, extents), shape)


def _lines_up(mine: Extent, theirs: Extent) -> bool:
    """Whether an index can be used as it is: the run cannot find that one element is repeated."""
    return mine.is_fixed or mine.matches(theirs)
