"""Asks for the memory that a nest will reach a little later.

The processor's own prefetcher starts afresh on each page, so by itself it leaves a loop over a
large array waiting for a good part of its time.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..loop_ir.expressions import Load
from ..loop_ir.nodes import Nest
from ..target import CACHE_LINE
from .builder import I8, I32, VOID, Function, Value, constant
from .loop_plan import LoopPlan

_DISTANCE = 4096  # bytes
_SMALLEST_BUFFER = 2**20  # bytes; a smaller one is likely to be in the cache
_MOST_LINES = 64  # in one iteration


class Prefetch(NamedTuple):
    load: Load
    ahead: list[int]  # in bytes, from the load's address
    writes: bool


def plan_prefetches(nest: Nest, plan: LoopPlan, extents: Sequence[int]) -> list[Prefetch]:
    """What each iteration of the innermost loop asks for. The loops have these `extents`."""
    streams = defaultdict[Hashable, list[Load]](list)
    for load in (*nest.places, *nest.loads):
        is_large = load.buffer.is_tape or load.buffer.nbytes >= _SMALLEST_BUFFER
        if is_large and plan.loops and load.is_affine and load.at.stride(plan.loops[-1]) > 0:
            page = round(load.at.offset * load.dtype.itemsize / _DISTANCE)
            streams[load.buffer, load.at.strides, load.lookups, page].append(load)
    written = set(nest.places)
    found = [
        Prefetch(loads[0], _lines(loads, plan, extents), loads[0] in written)
        for loads in streams.values()
    ]
    return found if sum(len(each.ahead) for each in found) <= _MOST_LINES else []


def _lines(loads: list[Load], plan: LoopPlan, extents: Sequence[int]) -> list[int]:
    """For neighbouring loads: the lines that one iteration touches, moved some iterations on."""
    (*outer, axis), at, itemsize = plan.loops, loads[0].at, loads[0].dtype.itemsize
    step = plan.lanes if axis == plan.vector_axis else 1
    advance = step * at.stride(axis) * itemsize
    if advance < CACHE_LINE // 4:
        return []
    starts = [load.at.offset - at.offset for load in loads]
    lanes = [lane * at.stride(plan.vector_axis) for lane in range(plan.lanes)]
    lines = {
        (start + lane) * itemsize % advance // CACHE_LINE for start in starts for lane in lanes
    }
    steps, row = math.ceil(_DISTANCE / (CACHE_LINE * len(lines))), math.ceil(extents[axis] / step)
    distance = steps * advance
    outer = [each for each in outer if extents[each] > 1]
    if outer and row < 4 * steps:  # what comes next is in a later row
        distance = math.ceil(steps / row) * at.stride(outer[-1]) * itemsize
    return [distance + CACHE_LINE * line for line in sorted(lines)] if distance else []


def prefetch(f: Function, address: Value, ahead: int, *, writes: bool = False) -> None:
    """It never faults, so the address may be outside any buffer."""
    flags = (constant(I32, flag) for flag in (writes, 3, 1))  # into all caches, of data
    f.call("llvm.prefetch.p0", VOID, f.offset(address, I8, ahead), *flags)
