"""The slopes of a call at a singular point: by probes where they suffice, and else by series."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ..ir import Equation, Program, evaluate, memoized
from ..primitives import Term
from ..primitives.ties import point_p, tolerance_p
from .approach import UP, fine_steps, least_step, move_at
from .derivative import LONG_STEP, Derivative
from .extrapolation import limits_by_extrapolation
from .findings import Findings
from .limits import limits_by_series
from .probes import SOLVER_ERRORS, STEPS, Array, Probes, Run, Trend, trend
from .series import NoSeriesError
from .witnesses import calls_back, holds_solver
from .work import total

# Series are the most exact, at some microseconds for each element and operation. A larger
# derivative takes the limits that probes find. A far larger one with a true kink keeps the chain
# rule's slopes, though series might find some of its partial derivatives.
MOST_SERIES_WORK, _MOST_WORK_AT_KINK = 300_000, 10_000_000
_CALL_WORK = 300  # what one call of NumPy costs, in elements


def resolve(
    derivative: Derivative, met: Findings, arguments: list[Array], slopes: list[Array], run: Run
) -> list[Array]:
    """Correct the `slopes` that the chain rule gave. What was `met` flags the lanes."""
    clash, doubt, pole = met.singular
    if derivative.batches:
        size, flags = derivative.batches[-1]
        lanes = np.flatnonzero((clash | doubt | pole).reshape(size, -1).any(1))
        if 8 * len(lanes) < size:  # so few are not worth compiling for
            batches = (*derivative.batches[:-1], (len(lanes), flags))
            own = [x[lanes] if flag else x for x, flag in zip(arguments, flags, strict=True)]
            few = dataclasses.replace(derivative, batches=batches)
            in_few = Findings(None, None, *(x[lanes] for x in met.singular))
            found = resolve(few, in_few, own, [x[lanes] for x in slopes], evaluate)
            slopes = [np.array(x) for x in slopes]
            for x, part in zip(slopes, found, strict=True):
                x[lanes] = part
            return slopes
    values = run(derivative.values, arguments)
    has_pole = bool(pole.any())
    with contextlib.suppress(NoSeriesError):
        if not holds_solver(derivative.function):
            return _by_probes_or_series(derivative, met, arguments, values, slopes, run)
        if has_pole or _may_be_guarded(derivative, met):
            return limits_by_series(derivative, arguments, values, slopes)
    return limits_by_extrapolation(derivative, arguments, values, slopes, has_pole, run)


def _by_probes_or_series(
    derivative: Derivative,
    met: Findings,
    arguments: list[Array],
    values: list[Array],
    slopes: list[Array],
    run: Run,
) -> list[Array]:
    clash, work = met.clash, _work(derivative.values_and_slopes)
    if clash.any() and is_small(derivative):
        return limits_by_series(derivative, arguments, values, slopes)
    # Where sums of the same terms meet, as in a large table, rounding decides how many of them tie.
    spread = 2 if work > _MOST_WORK_AT_KINK and not clash.any() else 1
    trends = _probed(derivative, arguments, spread, run)
    settled = trends and _by_probes(derivative, arguments, values, slopes, trends, met)
    return settled or limits_by_series(derivative, arguments, values, slopes)


def _by_probes(
    derivative: Derivative,
    arguments: list[Array],
    values: list[Array],
    slopes: list[Array],
    trends: list[Trend],
    met: Findings,
) -> list[Array] | None:
    has_pole, work = bool(met.pole.any()), _work(derivative.values_and_slopes)
    of_values, of_slopes = trends[: len(values)], trends[len(values) :]
    undefined = derivative.blame([~np.isfinite(y) for y in values], arguments, slopes)
    rows = [*zip(slopes, of_slopes, undefined, strict=True)]
    wrong = [(~y.is_clear | y.differs_from(x)) & ~z for x, y, z in rows]
    hides_infinity = has_pole and _any(y.diverges & np.isfinite(x) & ~z for x, y, z in rows)
    if not (hides_infinity or _any(wrong)):
        is_regular = not _any([*(each.is_broken & each.is_clear for each in trends), *undefined])
        jumps_from_afar = _any(each.is_broken & ~each.is_clear for each in of_values)
        is_unsure = (is_regular or jumps_from_afar) and _may_be_guarded(derivative, met)
        return None if is_unsure else slopes
    if is_small(derivative):
        return None

    kinked = derivative.sharing_kink([each.is_broken for each in of_slopes])
    jumps = [
        y.is_clear & (y.is_broken | y.differs_from(x))
        for x, y in zip(values, of_values, strict=True)
    ]
    jumps = derivative.blame(jumps, arguments, slopes)
    has_parts = (has_pole and _any(kinked + jumps)) or (
        derivative.may_meet_equality and _any(kinked)
    )
    if has_parts and work <= _MOST_WORK_AT_KINK:
        return None
    changes = [x & ~y & ~z for x, y, z in zip(wrong, kinked, jumps, strict=True)]
    unsure = derivative.blame([~each.is_clear for each in of_values], arguments, slopes)
    if _any(x & (y | ~z.is_clear) for x, y, z in zip(changes, unsure, of_slopes, strict=True)):
        return None
    return [np.where(x, y.limit, z) for x, y, z in zip(changes, of_slopes, slopes, strict=True)]


def _may_be_guarded(derivative: Derivative, met: Findings) -> bool:
    """Well below its scale, the slope of a guarded 0/0 cancels to zero, just as the guard's is."""
    if point_p in derivative.function.primitives and not met.pole.any():
        return bool(met.doubt.any()) and derivative.may_meet_equality  # any kink raises a doubt
    is_cheap = not holds_solver(derivative.function) and is_small(derivative)
    is_likely = derivative.may_meet_pole or derivative.may_meet_equality
    return bool(met.doubt.any()) and (is_likely or is_cheap)


def _any(masks: Iterable[Array]) -> bool:
    return any(mask.any() for mask in masks)


def _probed(
    derivative: Derivative, arguments: list[Array], spread: int, run: Run
) -> list[Trend] | None:
    """The trends of the values, then the slopes. Up to `spread` times the lasting ties may stay."""
    used = derivative.function.primitives
    if tolerance_p in used or calls_back(derivative.function):
        return None  # a short step would count as none, or the user's code might refuse it
    live = [k for k, flag in enumerate(derivative.live) if flag]
    moves = {k: move_at(Term(arguments[k]), UP, n).operand for n, k in enumerate(live)}
    eps = max(
        float(np.finfo(x.dtype).eps) for x in (*derivative.probe.outputs[:-1], *moves.values())
    )

    def at(step: float, step_at_zero: float | None = None) -> list[Array]:
        moved = list(arguments)
        for k, move in moves.items():
            length = np.where(moved[k] == 0, step_at_zero or step, step).astype(move.dtype)
            moved[k] = np.asarray(moved[k] + length * move)
        return _probe(derivative, moved, run)

    def finest(sign: int, steps: Sequence[float]) -> list[Array] | None:
        """The other inputs stay, unless they have ties of their own."""
        for at_zero, step in itertools.product(steps, (0, eps ** STEPS[-1])) if has_zeros else ():
            *arrays, ties = at(sign * step, sign * at_zero)
            if np.all(ties <= spread * lasting[sign]):
                return arrays
        return None

    def trends(ends: Iterable[list[Array] | None]) -> list[Trend]:
        up, down = (
            map(Probes, *rows, end or itertools.repeat(None))
            for rows, end in zip(sides, ends, strict=True)
        )
        return [trend(x, y, eps) for x, y in zip(up, down, strict=True)]

    # Rounding keeps the ties of a turning point over a short step, but not over a long one. No
    # step moves the point of an inner derivative.
    sides, is_free, has_zeros = [], True, any(np.any(arguments[k] == 0) for k in live)
    lasting = {sign: at(sign * LONG_STEP)[-1] for sign in (1, -1)}
    if point_p in used:
        lasting[1] = np.minimum(lasting[1], run(derivative.lasting_ties, arguments)[0])
    for sign, count in lasting.items():
        sides.append([at(sign * eps**power) for power in STEPS])
        is_free &= bool(np.all(np.array([row.pop() for row in sides[-1]]) <= spread * count))
    ends = [finest(sign, fine_steps(eps)) for sign in lasting]
    is_free = is_free and (all(ends) or not (has_zeros and is_small(derivative)))
    found = trends(ends)
    # A guarded curve looks like a kink if even that step is far above its scale.
    if derivative.may_meet_pole and _any(x.is_broken & x.is_clear & ~x.diverges for x in found):
        least = [finest(sign, [least_step(eps)]) for sign in lasting]
        found = trends(least) if all(least) else found
    return [each._replace(is_clear=each.is_clear & is_free) for each in found]


def _probe(derivative: Derivative, arguments: list[Array], run: Run) -> list[Array]:
    """The values, slopes and count of ties. Outside its domain a solver may raise, or give junk."""
    *types, count = derivative.probe.output_types
    try:
        *arrays, ties = run(derivative.probe, arguments)
    except SOLVER_ERRORS:
        return [*(np.full(x.shape, np.nan, x.dtype) for x in types), np.zeros(*count)]
    values = arrays[: len(derivative.values.outputs)]
    slopes = arrays[len(values) :]
    is_inside = derivative.in_lanes([~np.isnan(x) for x in slopes], values)
    return [*map(np.where, is_inside, values, itertools.repeat(np.nan)), *slopes, ties]


def is_small(derivative: Derivative) -> bool:
    return _work(derivative.values_and_slopes) <= MOST_SERIES_WORK


@memoized
def _work(program: Program) -> float:
    """What it takes to interpret a program, in elements."""
    return total(program, _own_work)


def _own_work(equation: Equation) -> float:
    return _CALL_WORK + sum(y.size for y in equation.outputs)
