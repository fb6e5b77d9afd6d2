"""The bounded array that users' code sees."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, TracingError
from ...ir.dims import Shape
from ...options import current_options
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, new_array, operand_as
from ..tracer.errors import WITHOUT_VALUES, refusal
from ..tracer.operands import broadcast_together
from ..tracer.python_numbers import declare_range
from .extents import INT64, Extent, Extents, bounds_of, broadcast_extents, require_assignable
from .integers import Index, as_operand, compute, require, times
from .regions import Region
from .roots import Root
from .slabs import Recipe, Slab, Source
from .sweeps import assign, stored


def unknown_length(use: str) -> TracingError:
    return refusal(
        f"{use} needs the length of a slice or of x[mask], which is not known {WITHOUT_VALUES}. "
        "Keep the shape fixed with np.where(mask, x, 0), or reduce with np.sum(x, where=mask)."
    )


class Bounded(TracedArray):
    """An array with lengths that only the run will know, up to bounds that are known now.

    >>> from funcgrad.ir import ArrayType, Trace
    >>> with Trace() as trace:
    ...     length = trace.new_input(ArrayType((), np.dtype(np.int64)))
    ...     print(Bounded.of(as_traced(np.ones((5, 2))), [length, None]))
    TracedArray(float64[≤5, 2])
    """

    __slots__ = ("listed", "region", "root")

    def __init__(self, root: Root, region: Region) -> None:
        super().__init__(root.array.storage, readonly=root.array.readonly)
        self.root, self.region = root, region
        self.listed: Operand | None = None  # the length of the list of rows that it was made of

    @staticmethod
    def of(padded: TracedArray, lengths: Sequence[Operand | None]) -> Bounded:
        """A view of the first elements along each axis: all where the length is `None`."""
        extents = [
            Extent.fixed(bound) if length is None or not bound else Extent(bound, length)
            for bound, length in zip(padded.shape, lengths, strict=True)
        ]
        return Bounded(Root(padded), Region.whole(extents))

    @property
    def extents(self) -> Extents:
        return self.region.extents

    @property
    def bounds(self) -> Shape:
        return bounds_of(self.extents)

    @property
    def slab(self) -> Slab:
        """The value as of now."""
        return Slab(self.root.source(), self.region)

    def showing(self, region: Region) -> TracedArray:
        """Another view of the same padded array: an ordinary one, if it can be."""
        array, extents = self.root.array, region.extents
        if all(extent.is_fixed for extent in extents) and not self.root.source().recipe:
            view = region.as_view(array.full_view, bounds_of(extents))
            if view is not None:
                return array.viewed(view)
        return Bounded(self.root, region)

    def require_full(self, use: str) -> Shape:
        """The bounds, for a use that needs a fixed shape, which a whole window has."""
        if not all(extent.is_fixed or extent.is_window for extent in self.extents):
            raise unknown_length(use)
        message = (
            f"{use} needs a slice of a fixed length, but the end of the array cut this one short. "
            "Keep the slice inside the array."
        )
        for extent in self.extents:
            require(compute(np.equal, extent.length, extent.bound), TracingError, message)
        return self.bounds

    def as_fixed(self, use: str) -> Operand:
        return self.slab.padded(tuple(map(Extent.fixed, self.require_full(use))))

    @property
    def operand(self) -> Operand:
        return self.as_fixed("this use of an array")

    def assign(self, values: Operand) -> None:
        self.overwrite(new_array(values))

    def overwrite(self, value: Any) -> None:
        """`self[...] = value`."""
        self.require_writable()
        values = cast_slab(value, self.dtype)
        require_assignable(values.extents, self.extents)
        root, padded = self.root, self.root.array
        if self.region is root.region:  # as in `t /= t.sum()`, which stays a recipe
            result = combine(lambda x: x, [values], self.extents)
            padded.assign(result.source.base)
            root.holds(result)
        else:
            root.before_write()
            self.storage.replace(assign(Slab(Source.of(padded), self.region), values))

    @property  # type: ignore[misc]
    def shape(self) -> Any:
        return tuple(as_number([extent]) for extent in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> Any:
        return as_number(self.extents)

    def length(self) -> Any:
        """What `len` gives, which may be traced."""
        return self.shape[0]

    def __len__(self) -> int:
        extent = self.extents[0]
        return extent.bound if extent.is_fixed else self.require_full("len()")[0]

    def __iter__(self) -> Iterator[TracedArray]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(new_array(self.as_fixed("the truth of an array")))

    def __format__(self, spec: str = "") -> str:
        lengths = (f"{'' if x.is_fixed else '≤'}{x.bound}" for x in self.extents)
        return f"TracedArray({self.dtype}[{', '.join(lengths)}])"

    __repr__ = __str__ = __format__


def as_number(extents: Sequence[Extent]) -> Any:
    """The product of lengths as users' code sees it: a Python int, traced or not."""
    lengths: list[Index] = [1, *(extent.length for extent in extents)]
    length = functools.reduce(times, lengths)
    if isinstance(length, int):
        return length
    declare_range(length, 0, math.prod(bounds_of(extents)))
    number = TracedArray.holding(length)
    number.weak = True
    return number


def as_bounded(value: Any) -> Bounded:
    array = as_traced(value)
    return array if isinstance(array, Bounded) else Bounded.of(array, [None] * array.ndim)


def slab_of(value: Any) -> Slab:
    return as_bounded(value).slab


def cast_slab(value: Any, dtype: np.dtype[Any]) -> Slab:
    """A value as an assignment casts it."""
    if not isinstance(value, Bounded):
        array = as_traced(value)
        return slab_of(array) if array.dtype == dtype else Slab.holding(operand_as(value, dtype))
    if value.dtype == dtype:
        return value.slab
    return combine(lambda x: operand_as(new_array(x), dtype), [value.slab])


def combine(
    function: Callable[..., Operand],
    inputs: Sequence[Slab],
    extents: Extents | None = None,
    tables: Sequence[Slab] = (),
) -> Slab:
    """Apply an elementwise function to arrays that are broadcast together, or to `extents`."""
    extents = broadcast_extents(*(x.extents for x in inputs)) if extents is None else extents
    inputs = [x.aligned(extents) for x in inputs]
    padded = p.broadcast(function(*(x.padded(extents) for x in inputs)), bounds_of(extents))
    result = Slab.holding(padded, extents)
    if not any(x.is_long for x in extents) or any(x.mask is not None for x in extents):
        return result
    recipe = Recipe(lambda *x: function(*broadcast_together(*x)), (*inputs,), extents, (*tables,))
    result = result._replace(source=result.source._replace(recipe=recipe))
    return stored(result) if recipe.size > current_options().largest_recipe else result


def from_slab(slab: Slab) -> TracedArray:
    """A new array with the value that `combine` or a sweep gave."""
    if all(extent.is_fixed for extent in slab.extents):
        return TracedArray.holding(slab.source.base)
    return Bounded(Root(new_array(slab.source.base), slab), slab.region)


def to_padded(value: Any, bounds: Shape) -> tuple[Operand, list[Operand]]:
    """Any array in the first slots of one of shape `bounds`, and its length along each axis."""
    slab = slab_of(value)
    lengths = [extent.length for extent in slab.extents]
    for axis, (extent, bound) in enumerate(zip(slab.extents, bounds, strict=True)):
        if extent.bound > bound:
            message = f"an array grew past {bound} elements along axis {axis} inside a loop."
            if extent.is_fixed:
                raise refusal(message)
            require(compute(np.less_equal, extent.length, bound), TracingError, message)
            slab = slab._replace(region=slab.region.compacted(axis))
            shorter = Extent(bound, extent.length)
            slab = slab._replace(region=slab.region.moved(axis, 0, shorter))
    return stored(slab, bounds).source.base, [p.convert(as_operand(n), INT64) for n in lengths]
