"""The derivative at a singular point, as the limit of the derivatives at the points around it.

First the direction of approach breaks all ties. If the function is smooth and the limits agree,
they are its derivative. Otherwise it has a true kink, which keeps its convention: the order of tied
values is then left as it is, and at a jump their equality too. A pole is always resolved.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Program, memoized
from .approach import UP, Direction, approaching
from .series import PRECISIONS, Breaks, EndlessLoopError, Interpreter, PrecisionError, Series
from .series.arithmetic import CONSTANT, NONFINITE

Array = np.ndarray[Any, Any]
Blame = Callable[[list[Array]], list[Array]]
"""From a mask for each of the function's results, one for each slope that is made from them."""

_ACROSS = Direction(alternating=1)
# For a corner of the domain, where several bounds meet, as on a simplex of weights.
_CORNERS = Direction(1, 0, 1000), Direction(1, 0, -1000), Direction(-1, 0, 1000)
_SIDES = (UP, -UP), (_ACROSS, -_ACROSS), (Direction(1, 1),), _CORNERS
_FIRST_ORDER = (1, 0)


class Side(NamedTuple):
    """The limits from one direction, which are NaN outside the domain."""

    values: list[Array]
    rates: list[Array]  # of the values' change along the direction
    slopes: list[Array]


def limits_by_series(
    program: Program,
    arguments: Sequence[Array],
    values: list[Array],
    slopes: list[Array],
    blame: Blame,
) -> list[Array]:
    """Correct the `slopes` that the chain rule gave. `program` gives `values` and then them."""
    settled = [np.array(x) for x in slopes]
    is_open = [~mask for mask in blame([~np.isfinite(y) for y in values])]
    for breaks in sorted(Breaks, reverse=True):
        sides: dict[Direction, Side] = {}
        for directions in _SIDES:
            if not any(map(np.any, is_open)):
                return settled
            sides |= {d: _side(program, arguments, len(values), d, breaks) for d in directions}
            barred = blame([_bars(k, y, sides, breaks) for k, y in enumerate(values)])
            limits = [_agreed([x.slopes[k] for x in sides.values()]) for k in range(len(slopes))]
            if breaks == Breaks.EQUALITIES and not all(agree.all() for _, agree in limits):
                barred = [np.array(True)] * len(slopes)  # an equality is itself part of a kink
            usable = [
                mask & ~bar & agree & (~np.isinf(limit) | (breaks == Breaks.NONE))
                for mask, bar, (limit, agree) in zip(is_open, barred, limits, strict=True)
            ]
            for k, (limit, _) in enumerate(limits):  # where the chain rule was right
                is_open[k] = is_open[k] & ~(usable[k] & _close(limit, slopes[k]))
                usable[k] = usable[k] & is_open[k]
            is_outside = any(
                (x & np.isnan(y)).any() for x, (y, _) in zip(usable, limits, strict=True)
            )
            if not any(map(np.any, usable)) or (len(sides) > 4 and not is_outside):
                break
        for k, (limit, _) in enumerate(limits):
            taken = usable[k] & (~np.isnan(limit) | (breaks == Breaks.NONE))
            settled[k][taken] = np.broadcast_to(limit, taken.shape)[taken]
            is_open[k] = is_open[k] & ~taken
    return settled


_approaching = memoized(approaching)


def _side(
    program: Program, arguments: Sequence[Array], count: int, direction: Direction, breaks: Breaks
) -> Side:
    for precision in PRECISIONS:
        with contextlib.suppress(PrecisionError, EndlessLoopError):
            found = Interpreter(precision, breaks).run(_approaching(program, direction), arguments)
            results = [Series.of(x, precision) for x in found]
            for k, x in enumerate(results):
                known = x.part(
                    lambda order, k=k: order <= (_FIRST_ORDER if k < count else CONSTANT)
                )
                x.need_more(np.isnan(known.part(NONFINITE.__ne__).coefficients))
            limits = [x.standard() for x in results]
            return Side(limits[:count], [*map(_rate, results[:count])], limits[count:])
    nothing = [np.full(type.shape, np.nan, type.dtype) for type in program.output_types]
    return Side(nothing[:count], nothing[:count], nothing[count:])


def _rate(y: Series) -> Array:
    change = y.part(lambda order: order == NONFINITE or order > CONSTANT)
    return change.shifted(_FIRST_ORDER, -1).standard()


def _close(x: Array, y: Array, size: Any = 0) -> Array:
    """Whether they are equal but for rounding, in themselves or in terms of that `size`."""
    eps, size = np.finfo(x.dtype).eps, abs(x) + abs(y) + np.nan_to_num(size, posinf=0)
    largest = np.max(size, initial=0, where=np.isfinite(size))
    return (x == y) | (abs(x - y) < eps**0.7 * size + 16 * eps * largest)


def _agreed(limits: list[Array]) -> tuple[Array, Array]:
    """The first limit that is not NaN, and whether all such agree."""
    first, agree = limits[0], np.ones(limits[0].shape, bool)
    for limit in limits[1:]:
        first = np.where(np.isnan(first), limit, first)
        agree = agree & (np.isnan(limit) | _close(first, limit))
    return first, agree


def _bars(k: int, value: Array, sides: dict[Direction, Side], breaks: Breaks) -> Array:
    """Where result `k` jumps or, if all ties are broken, has a kink."""
    rates = {direction: side.rates[k] for direction, side in sides.items()}
    size = abs(value) + sum(np.nan_to_num(abs(rate), posinf=0) for rate in rates.values())
    barred = np.zeros(value.shape, bool)
    for side in sides.values() if breaks > Breaks.NONE else ():
        is_noise = abs(side.values[k] - value) < 64 * np.finfo(value.dtype).eps  # as in U @ Vᵀ
        barred |= ~(np.isnan(side.values[k]) | is_noise | _close(side.values[k], value, size))
    if breaks == Breaks.ALL:  # a derivative is linear in the direction
        sums = [rate + rates[-d] for d, rate in rates.items() if -d in rates]
        if Direction(1, 1) in rates:
            sums.append(rates[Direction(1, 1)] - rates[UP] - rates[_ACROSS])
        for total in sums:
            barred |= ~np.isnan(total) & ~_close(total, np.zeros_like(total), size)
        for rate in rates.values():
            barred |= np.isinf(rate)
    return barred
