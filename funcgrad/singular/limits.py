"""The derivative at a singular point, as the limit of the derivatives at the points around it.

First the direction of approach breaks all ties. If the function is smooth and the limits agree,
they are its derivative. Otherwise it has a true kink, which keeps its convention: the order of tied
values is then left as it is, and at a jump their equality too. A pole is always resolved.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .approach import ACROSS, ACROSS_AND_UP, UP, Direction, Mark, heading
from .derivative import Derivative
from .linearised import linearised
from .scales import slowed, step_factors
from .series import (
    PRECISIONS,
    Breaks,
    EndlessLoopError,
    Interpreter,
    NoSeriesError,
    PrecisionError,
    Series,
    Solve,
)
from .series.arithmetic import CONSTANT, NONFINITE
from .witnesses import holds_solver

Array = np.ndarray[Any, Any]

# For a corner of the domain, where several bounds meet, as on a simplex of weights.
_CORNERS = Direction(1, 0, 1000), Direction(1, 0, -1000), Direction(-1, 0, 1000)
_SIDES = (UP, -UP), (ACROSS, -ACROSS), (ACROSS_AND_UP,), _CORNERS
_FIRST_ORDER = (1, 0)
_NOISE = 0.35  # as a power of the precision


class _Call(NamedTuple):
    derivative: Derivative
    arguments: list[Array]
    values: list[Array]
    slopes: list[Array]
    factors: dict[Mark, Array]  # of the steps

    def blame(self, masks: list[Array]) -> list[Array]:
        return self.derivative.blame(masks, self.arguments, self.slopes)


class Side(NamedTuple):
    """The limits from one direction, which are NaN outside the domain."""

    values: list[Array]
    rates: list[Array]  # of the values' change along the direction
    slopes: list[Array]
    eps: float = 0  # the least precision of anything that moved
    has_kept_rounding: bool = False


def limits_by_series(
    derivative: Derivative,
    arguments: list[Array],
    values: list[Array],
    slopes: list[Array],
    attempts: Sequence[Breaks] = (Breaks.ALL, Breaks.EQUALITIES, Breaks.NONE),
) -> list[Array]:
    """Correct the `slopes` that the chain rule gave, where the function has these `values`."""
    call = _Call(derivative, arguments, values, slopes, _factors(derivative, arguments))
    settled, is_open = list(slopes), [~x for x in call.blame([~np.isfinite(y) for y in values])]
    is_unseen = [np.zeros(x.shape, bool) for x in slopes]
    for breaks in attempts:
        # Rounding tells close values from ties. But times a pole it is a pole, so it goes next.
        for rounds in True, False:
            if not any(map(np.any, is_open)):
                return settled
            found, is_final = _limits(call, breaks, rounds, is_open)
            for k, (limit, holds) in enumerate(found):
                # Outside the domain on every side, the answer is NaN unless a kept tie guards it.
                is_last = is_final and breaks == Breaks.NONE
                holds = holds & is_open[k] & (np.isfinite(limit) | is_last)
                if breaks == Breaks.ALL:
                    is_unseen[k] = np.isnan(limit)
                elif breaks == Breaks.EQUALITIES:  # no side has shown whether there is a kink
                    limit = np.where(is_unseen[k], np.nan, limit)
                settled[k] = np.where(holds & _differs(limit, slopes[k]), limit, settled[k])
                is_open[k] = is_open[k] & ~holds
            if is_final:
                break
    return settled


def _limits(
    call: _Call, breaks: Breaks, rounds: bool, is_open: list[Array]
) -> tuple[list[tuple[Array, Array]], bool]:
    """Each slope's limit and where it holds, and whether they are free of rounding errors.

    More sides are tried while that would change a slope.
    """
    sides: dict[Direction, Side] = {}
    for directions in _SIDES:
        sides |= {direction: _side(call, direction, breaks, rounds) for direction in directions}
        columns = zip(*(x.slopes for x in sides.values()), strict=True)
        eps = max(x.eps for x in sides.values())
        limits, agree = zip(*map(partial(_agreed, eps=eps), columns, call.slopes), strict=True)
        barred = call.blame([_bars(k, y, sides, breaks, eps) for k, y in enumerate(call.values)])
        if breaks > Breaks.NONE:  # one kink may hide another, as among three that tie
            kinked = call.derivative.alongside([~each for each in agree])
            barred = list(map(np.logical_or, barred, kinked))
        holds = [x & ~y for x, y in zip(agree, barred, strict=True)]
        rows = zip(limits, call.slopes, holds, is_open, strict=True)
        changed = np.concatenate([x[a & b & _differs(x, y)] for x, y, a, b in rows])
        if not changed.size or (ACROSS_AND_UP in sides and not np.isnan(changed).any()):
            break
    return list(zip(limits, holds, strict=True)), not any(
        x.has_kept_rounding for x in sides.values()
    )


def _solve(derivative: Derivative) -> Solve | None:
    return linearised if holds_solver(derivative.function) else None


def _factors(derivative: Derivative, arguments: list[Array]) -> dict[Mark, Array]:
    factors = {}
    if derivative.may_meet_pole:
        factors = step_factors(derivative.marked_values, arguments, _solve(derivative))
    return slowed(derivative.function, factors)


def _side(call: _Call, direction: Direction, breaks: Breaks, rounds: bool) -> Side:
    program, arguments, count = call.derivative.values_and_slopes, call.arguments, len(call.values)
    along, solve = heading(direction, call.factors), _solve(call.derivative)
    # At full precision a remainder counts as a tie, but that of a solver is merely left out.
    for precision in (PRECISIONS[0], PRECISIONS[-1] - 1) if solve else PRECISIONS:
        with contextlib.suppress(PrecisionError, EndlessLoopError):
            interpreter = Interpreter(precision, breaks, along, solve, rounds=rounds)
            found = interpreter.run(program, arguments)
            results = [Series.of(x, precision) for x in found]
            for k, x in enumerate(results):
                known = x.part(partial(operator.ge, _FIRST_ORDER if k < count else CONSTANT))
                x.need_more(is_unknown := np.isnan(known.part(NONFINITE.__ne__).coefficients))
                if k >= count and is_unknown.any():
                    raise NoSeriesError  # or it would pass for a side outside the domain
            values, slopes = results[:count], [*map(_limit, results[count:])]
            limits, rates = [y.standard() for y in values], [*map(_rate, values)]
            if all(np.isnan(x).all() for x in slopes):  # an inner derivative may still give values
                limits = rates = [np.full_like(y, np.nan) for y in limits]
            return Side(limits, rates, slopes, interpreter.eps, interpreter.has_kept_rounding)
    if solve:
        raise NoSeriesError
    nothing = [np.full(type.shape, np.nan, type.dtype) for type in program.output_types]
    return Side(nothing[:count], nothing[:count], nothing[count:])


def _limit(slope: Series) -> Array:
    """A pole that is no larger than the rounding errors of the finite slopes is one of those."""
    finite = abs(slope.term(CONSTANT))
    noise = 64 * np.finfo(slope.dtype).eps * np.max(finite, initial=0, where=np.isfinite(finite))
    poles = {x: np.where(abs(c) < noise, 0, c) for x, c in slope.terms() if x < CONSTANT}
    return slope.holding(dict(slope.terms()) | poles).standard()


def _rate(y: Series) -> Array:
    change = y.part(lambda order: order == NONFINITE or order > CONSTANT)
    return change.shifted(_FIRST_ORDER, -1).standard()


def close(x: Array, y: Array, size: Any = 0, eps: float = 0) -> Array:
    """Whether they are equal but for rounding, in themselves or in terms of that `size`."""
    eps, size = max(eps, np.finfo(x.dtype).eps), abs(x) + abs(y) + np.nan_to_num(size, posinf=0)
    largest = np.max(size, initial=0, where=np.isfinite(size))
    return (x == y) | (abs(x - y) < eps**0.7 * size + 16 * eps * largest)


def _differs(limit: Array, slope: Array) -> Array:
    """By itself, however large the others are: inputs come in any units."""
    return ~np.isclose(limit, slope, rtol=np.finfo(slope.dtype).eps ** 0.7, atol=0)


def _agreed(limits: Sequence[Array], slope: Array, eps: float) -> tuple[Array, Array]:
    """The first limit that is not NaN, and whether all such agree.

    Poles that cancel cost digits. So they also agree if the chain rule's slope is far further off.
    """
    first, agree = limits[0], np.ones(limits[0].shape, bool)
    for limit in limits[1:]:
        first = np.where(np.isnan(first), limit, first)
        is_near = abs(limit - first) < eps**_NOISE * np.fmin(abs(first - slope), abs(first))
        agree = agree & (np.isnan(limit) | close(first, limit, 0, eps) | is_near)
    return first, agree


def _bars(k: int, value: Array, sides: dict[Direction, Side], breaks: Breaks, eps: float) -> Array:
    """Where result `k` jumps or, if all ties are broken, has a kink."""
    rates = {direction: side.rates[k] for direction, side in sides.items()}
    size = abs(value) + sum(np.nan_to_num(abs(rate), posinf=0) for rate in rates.values())
    barred = np.zeros(value.shape, bool)
    for side in sides.values() if breaks > Breaks.NONE else ():
        is_noise = abs(side.values[k] - value) < 64 * eps  # as in U @ Vᵀ
        barred |= ~(np.isnan(side.values[k]) | is_noise | close(side.values[k], value, size, eps))
    if breaks == Breaks.ALL:  # a derivative is linear in the direction
        sums = [rate + rates[-d] for d, rate in rates.items() if -d in rates]
        if ACROSS_AND_UP in rates:
            sums.append(rates[ACROSS_AND_UP] - rates[UP] - rates[ACROSS])
        for total in sums:
            barred |= ~np.isnan(total) & ~close(total, np.zeros_like(total), size, eps)
        for rate in rates.values():
            barred |= np.isinf(rate)
    return barred
