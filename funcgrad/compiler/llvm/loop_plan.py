"""Chooses how a nest runs: the axis that vectors lie along, their width, and the order of loops."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from ...ir import is_real_float
from ..loop_ir.expressions import Affine, Load, Within
from ..loop_ir.nodes import Nest
from ..target import Target

_CLEAR_GAIN = 0.7  # vectors built lane by lane are slow to compile, so they must earn it
_MOST_LANE_ACCESSES = 640
_SMALL_BODY = 12
_BAND_SHARE = 8  # a band is at most so small a part of a row


class LoopPlan(NamedTuple):
    loops: list[int]  # outermost first; an axis that one vector covers has none
    vector_axis: int
    lanes: int


def plan_loops(nest: Nest, target: Target, tiled: tuple[int, int] | None) -> LoopPlan:
    """`tiled` is an axis that is cut into tiles, and their length."""
    domain = nest.domain
    axes = [axis for axis, extent in enumerate(domain) if extent > 1]
    best = LoopPlan(axes, 0, 1)
    if not axes or any(s.op is None and not s.is_injective for s in nest.stored):
        return best  # where stores may overwrite each other, order matters
    floats = [expr.dtype.itemsize for expr in nest.exprs if is_real_float(expr.dtype)]
    native = min(16, target.vector_bytes // max(floats, default=8))
    least = _CLEAR_GAIN * _cost(nest, axes[-1], 1)
    for axis in axes[-1:] if nest.has_running_fold else reversed(axes):
        if nest.is_sequential(axis):
            continue
        is_tiled = tiled is not None and tiled[0] == axis
        most = math.gcd(tiled[1], 64) if tiled and is_tiled else domain[axis]
        lanes = min(native, 2 ** (most.bit_length() - 1))
        scattered = sum(_is_lane_by_lane(load, axis) for load in _accesses(nest))
        while lanes > 1 and scattered * lanes > min(_MOST_LANE_ACCESSES, 64 + math.prod(domain)):
            lanes //= 2
        if lanes > 1 and (cost := _cost(nest, axis, lanes)) < least:
            lanes = _widened(nest, axis, lanes, most)
            loops = [other for other in axes if other != axis]
            has_loop = is_tiled or nest.has_running_fold or lanes < domain[axis]
            best, least = LoopPlan([*loops, axis] if has_loop else loops, axis, lanes), cost
    return best


def _accesses(nest: Nest) -> list[Load]:
    return [*nest.loads, *(place for place, _ in nest.stores)]


def _is_lane_by_lane(load: Load, axis: int) -> bool:
    return abs(load.at.stride(axis)) > 1 or any(x.depends_on(axis) for x in load.operands)


def _arithmetic(nest: Nest, axis: int) -> int:
    return sum(x.weight for x in nest.exprs if x.depends_on(axis) and not isinstance(x, Load))


def _cost(nest: Nest, axis: int, lanes: int) -> float:
    """About how many instructions one iteration takes, with `axis` innermost."""
    extent, accesses = nest.domain[axis], _accesses(nest)
    varying = [load for load in accesses if load.depends_on(axis)]
    each_step: float = 2 + _arithmetic(nest, axis) + len(nest.stores)
    each_step += sum(1.5 * lanes if _is_lane_by_lane(x, axis) else 1 for x in varying)
    sums = sum(not place.depends_on(axis) for place, _ in nest.stores)
    each_loop = 2 + len(accesses) - len(varying) + 2 * math.log2(lanes) * sums
    return (each_step * math.ceil(extent / lanes) + each_loop) / extent


def _widened(nest: Nest, axis: int, lanes: int, most: int) -> int:
    """Make a vector several registers wide, where a short body would wait on its own totals."""
    is_short = _arithmetic(nest, axis) + len(_accesses(nest)) <= _SMALL_BODY
    if not is_short or any(_is_lane_by_lane(load, axis) for load in _accesses(nest)):
        return lanes
    if nest.has_running_fold or not any(statement.op for statement in nest.statements):
        return lanes
    choices = [wider for wider in (4 * lanes, 2 * lanes) if wider <= 32]
    return next((wider for wider in choices if most % wider == 0 or most >= 8 * wider), lanes)


def interior(nest: Nest, loops: list[int]) -> list[range]:
    """The largest box in which no mask on a single loop changes."""
    cuts = [{0, extent} for extent in nest.domain]
    for mask in nest.exprs:
        if isinstance(mask, Within) and mask.axes.bit_count() == 1:
            axis, offset = len(mask.at.strides) - 1, mask.at.offset
            step = mask.at.strides[axis]
            for bound in (0, mask.count):  # the first index on the far side of each bound
                cut = -((offset - bound) // step) if step > 0 else (offset - bound) // -step + 1
                if axis in loops and 0 < cut < nest.domain[axis]:
                    cuts[axis].add(cut)
    return [max((range(*ends) for ends in pairwise(sorted(each))), key=len) for each in cuts]


class Band(NamedTuple):
    """Neighbouring diagonals, outside which all these masks fail."""

    masks: list[Within]
    start: Affine  # the first index along the innermost axis, from the outer indices
    width: int


def band(nest: Nest, axis: int) -> Band | None:
    """The band that the masks mark along an axis, as in the Jacobian of a stencil."""
    by_slope: dict[tuple[int, ...], dict[Within, range]] = {}
    for mask in nest.exprs:
        if isinstance(mask, Within) and mask.axes.bit_count() > 1:
            step = mask.at.stride(axis)
            if abs(step) == 1 and mask.count * _BAND_SHARE <= nest.domain[axis]:
                zero = Affine.along(axis).plus(mask.at, -step)  # where `mask.at` is 0
                first = zero.offset if step > 0 else zero.offset + 1 - mask.count
                by_slope.setdefault(zero.strides, {})[mask] = range(first, first + mask.count)
    if not by_slope:
        return None
    slope, spans = max(by_slope.items(), key=lambda pair: len(pair[1]))
    start, stop = min(x.start for x in spans.values()), max(x.stop for x in spans.values())
    is_narrow = (stop - start) * _BAND_SHARE <= nest.domain[axis]
    return Band(list(spans), Affine(start, slope), stop - start) if is_narrow else None
