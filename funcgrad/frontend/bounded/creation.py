"""New arrays of a length that only the run will know, such as `np.zeros(i)` in a loop over `i`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced
from ..tracer.python_numbers import range_of
from .array import cast_slab, combine, from_slab
from .extents import Extent
from .integers import Index, as_operand, compute, distance, minus, plus, require, times
from .slabs import Slab
from .subscripts import as_integer, is_unknown

_LARGEST = 2**26  # elements; a looser bound would only waste memory


def _bounds(value: Any) -> tuple[int, int]:
    return range_of(value.operand) if is_unknown(value) else (int(value), int(value))


def _is_integer(value: Any) -> bool:
    return not np.ndim(value) and as_traced(value).dtype.kind in "iu"


def _extent(length: Index, bound: int) -> Extent:
    is_known = isinstance(length, int) or bound <= 0
    return Extent.fixed(max(bound, 0)) if is_known else Extent(bound, length)


def full(shape: Sequence[Any], value: Any, dtype: np.dtype[Any]) -> TracedArray | None:
    """`np.full`, if a length is unknown but has a bound."""
    if not any(map(is_unknown, shape)):
        return None
    bounds = [_bounds(length)[1] for length in shape]
    if np.prod(np.maximum(bounds, 1), dtype=float) > _LARGEST:
        return None
    lengths = list(map(as_integer, shape))
    for length in lengths:
        require(
            compute(np.greater_equal, length, 0), ValueError, "negative dimensions are not allowed"
        )
    return from_slab(
        combine(lambda x: x, [cast_slab(value, dtype)], tuple(map(_extent, lengths, bounds)))
    )


def arange(*args: Any) -> TracedArray | None:
    """`np.arange` of integers, if an end is unknown but the length has a bound."""
    if not any(map(is_unknown, args[:2])) or not all(map(_is_integer, args)):
        return None
    start, stop = (0, *args) if len(args) == 1 else args[:2]
    if len(args) > 2 and (is_unknown(args[2]) or not args[2]):
        return None
    first, last, step = as_integer(start), as_integer(stop), int(args[2]) if args[2:] else 1
    if (width := distance(first, last)) is not None:
        extent = Extent.fixed(len(range(0, width, step)))
    else:
        widest = _bounds(stop)[step > 0] - _bounds(start)[step < 0]
        if widest // step > _LARGEST:
            return None
        length = minus(0, compute(np.floor_divide, minus(first, last), step))
        extent = _extent(compute(np.maximum, length, 0), -(-widest // step))
    return from_slab(
        combine(lambda k: as_operand(plus(times(k, step), first)), [Slab.counting(extent)])
    )
