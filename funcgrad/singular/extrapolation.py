"""The limit of a derivative that goes through a solver, extrapolated from points nearby.

Series would follow the solver's iteration and not its solution, and the shortest probes are lost in
its tolerance. So the steps start long, and shrink for as long as that improves the estimate.
"""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .. import primitives as p
from ..ir import ArrayType, Equation, Operand, Program, interpret, memoized, prune, rebind, record
from ..primitives import Term
from ..primitives.ties import point_p, tolerance_p
from .approach import UP, Direction, nudged, without_checks
from .derivative import Derivative
from .probes import SOLVER_ERRORS, Array, Run

_STEPS = np.linspace(0.2, 0.8, 7)  # as powers of the precision
_LONG_STEPS = np.linspace(0.15, 0.3, 4)  # long enough to exceed the tolerance of `isclose`
_CORNERS = Direction(1, 0, 30), Direction(-1, 0, 30)  # for a point at which several bounds meet
_FEWEST_ROWS = 3  # from which to extrapolate
_NOISE = 2**-8  # the relative error of a solver at its default tolerance
_SLOWEST = 0.6  # the ratio of successive changes, beyond which they do not converge


class _Limit(NamedTuple):
    value: Array  # NaN outside the domain
    error: Array  # infinite where there is no limit to be seen
    size: Array  # against which the error counts


def limits_by_extrapolation(
    derivative: Derivative,
    arguments: list[Array],
    values: list[Array],
    slopes: list[Array],
    has_pole: bool,
    run: Run,
) -> list[Array]:
    """Correct the `slopes` that the chain rule gave, where the function has these `values`."""
    count, sides = len(values), list[list[_Limit]]()
    for direction in UP, -UP, *_CORNERS:
        if len(sides) < 2 or not any(np.any(~np.isnan(x.value)) for xs in sides for x in xs):
            sides.append(_limits(_approach(derivative, arguments, direction, run), count))
    limits, apart = zip(*map(_agreed, zip(*sides, strict=True)), strict=True)

    # Where the function jumps or has a true kink, the convention stands.
    jumps = [
        ~np.isfinite(y)
        | np.isinf(x.value)
        | broken
        | (abs(x.value - y) > x.error + 4 * _NOISE * x.size)
        for x, y, broken in zip(limits, values, apart, strict=False)
    ]
    kinks = list(apart[count:])
    if not has_pole:
        kinks = derivative.sharing_kink(kinks)
    rows = zip(
        limits[count:], slopes, derivative.blame(jumps, arguments, slopes), kinks, strict=True
    )
    return [np.where(a | b, x, _corrected(x, limit, has_pole)) for limit, x, a, b in rows]


def _corrected(slope: Array, limit: _Limit, has_pole: bool) -> Array:
    diverges = np.isinf(limit.value)
    is_confirmed = np.isfinite(limit.error) & (abs(slope - limit.value) <= limit.error)
    found = np.where(diverges | (limit.error <= _NOISE * limit.size), limit.value, np.nan)
    is_kept = is_confirmed | (diverges & (not has_pole))  # a branch guards the point
    return np.where(is_kept, slope, found).astype(slope.dtype)


def _agreed(sides: Sequence[_Limit]) -> tuple[_Limit, Array]:
    """The limit from the sides that are in the domain, and where those differ."""
    one, apart = sides[0], np.zeros(sides[0].value.shape, bool)
    for other in sides[1:]:
        one, other = (
            _Limit(*(np.where(np.isnan(x.value), b, a) for a, b in zip(x, y, strict=True)))
            for x, y in ((one, other), (other, one))
        )
        gap, size = abs(one.value - other.value), np.maximum(one.size, other.size)
        apart |= gap > 2 * (one.error + other.error) + _NOISE * size
        value = np.where(np.isinf(one.value), one.value, one.value / 2 + other.value / 2)
        one = _Limit(value, np.maximum(one.error, other.error) + np.nan_to_num(gap), size)
    return one, apart


def _limits(rows: Iterator[list[Array]], count: int) -> list[_Limit]:
    """The limit of each array. It reads rows until those after the first `count` are settled."""
    seen = [next(rows) for _ in range(_FEWEST_ROWS)]
    for row in rows:
        seen.append(row)
        found = [_limit(np.stack(column)) for column in zip(*seen, strict=True)]
        if all(is_settled for _, is_settled in found[count:]):
            break
    return [limit for limit, _ in found]


def _limit(terms: Array) -> tuple[_Limit, bool]:
    """Aitken's extrapolation, which is exact for a power of the step, and whether it is final."""
    if np.isnan(terms[2:4]).all() and not np.isnan(terms[:2]).all():
        # An optimiser that starts at the singular point does not leave it for a shorter step.
        return _Limit(terms[1], abs(terms[1] - terms[0]), _sizes(terms[:2]).max(0)), True
    changes = np.diff(terms, axis=0)
    ratios = changes[1:] / changes[:-1]
    converges = (ratios.real > 0) & (abs(ratios) < _SLOWEST)
    estimates = terms[2:] + np.where(converges, changes[1:] * ratios / (1 - ratios), 0)
    errors = np.nan_to_num(abs(np.diff(estimates, axis=0)), nan=np.inf, posinf=np.inf)
    sizes = _sizes(estimates[1:]) + np.where(converges[1:], _sizes(changes[:1]), 0)

    best = _Limit(estimates[1], errors[0], sizes[0])
    precision, is_final = np.finfo(terms.dtype).eps, np.zeros(terms.shape[1:], bool)
    for each in map(_Limit, estimates[1:], errors, sizes):
        # Once a fair estimate gets worse, rounding has taken over.
        is_final |= (each.error > best.error) & (best.error <= _NOISE / 16 * best.size)
        is_better = ~is_final & (each.error <= best.error)
        best = _Limit(*(np.where(is_better, a, b) for a, b in zip(each, best, strict=True)))
        is_final |= best.error <= precision**0.45 * best.size

    grows = (
        (abs(ratios[-2:]) > 0.9) & (ratios[-2:].real > 0) & (abs(terms[-2:]) > abs(terms[-3:-1]))
    )
    diverges = grows.all(0) & ~(best.error <= _NOISE * best.size)
    value = np.where(diverges, np.sign(terms[-1]) * np.inf, best.value)
    error = np.where(diverges, np.inf, best.error + 64 * precision * best.size)
    is_outside = np.isnan(terms[-2:]).all(0)
    return _Limit(value, error, best.size), bool(np.all(is_final | is_outside))


def _sizes(rows: Array) -> Array:
    sizes = np.nan_to_num(abs(rows), posinf=0)
    return sizes + np.max(sizes, tuple(range(1, sizes.ndim)), keepdims=True, initial=0) / 64


def _approach(
    derivative: Derivative, arguments: list[Array], direction: Direction, run: Run
) -> Iterator[list[Array]]:
    """The values and slopes at ever shorter steps. Beyond its domain a solver raises or warns."""
    program, count = _stepping(derivative.values_and_slopes), len(derivative.values.outputs)
    precision = max(float(np.finfo(x.dtype).eps) for x in (*program.outputs, *_points(program)))
    powers = _LONG_STEPS if tolerance_p in program.primitives else _STEPS
    steps = [np.array(direction) / np.abs(direction).sum() * precision**power for power in powers]

    def at(program: Program, step: Array) -> list[Array]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return run(program, [*map(np.asarray, step[::2]), *arguments])
        except SOLVER_ERRORS:
            return [np.full(x.shape, np.nan) for x in program.output_types]

    @functools.cache
    def ties(k: int) -> Array:
        return at(_stepping(derivative.marked_ties), steps[k])[0]

    rows: list[list[Array]] = []
    for k, step in enumerate(steps):
        if k >= _FEWEST_ROWS and np.any(ties(k) > ties(_FEWEST_ROWS - 1)):
            # Rounding has swallowed the step on its way to a tie, so the trend stands in.
            yield list(map(_continued, *rows[-_FEWEST_ROWS:]))
            return
        arrays = [
            x.astype(y.dtype) for x, y in zip(at(program, step), program.outputs, strict=True)
        ]
        values, slopes = arrays[:count], arrays[count:]
        is_inside = derivative.in_lanes([~np.isnan(x) for x in slopes], values)
        rows.append([*map(np.where, is_inside, values, itertools.repeat(np.nan)), *slopes])
        yield rows[-1]


def _continued(first: Array, second: Array, third: Array) -> Array:
    """The next term of a geometric approach."""
    change = third - second
    return np.where(second == first, third, third + change * change / (second - first))


def _points(program: Program) -> list[Operand]:
    return [x.outputs[0] for x in program.equations if x.primitive is point_p]


@memoized
def _stepping(program: Program) -> Program:
    """The program with two more inputs: the steps of its points upwards, and towards zero."""

    def moved(up: Operand, inward: Operand, *inputs: Operand) -> list[Operand]:
        def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
            if equation.primitive is not point_p:
                return rebind(equation, operands)
            (x,), seed = operands, equation.params["seed"]
            for step, direction in (up, UP), (inward, Direction(inward=1)):
                length = Term(p.broadcast(p.convert(step, x.dtype), x.shape))
                y = nudged(Term(x), direction, seed, length)
                x = p.select(np.isfinite(y).operand, y.operand, x)
            return [x]

        return interpret(without_checks(program), inputs, apply, lambda array: array)

    step = ArrayType((), np.dtype(np.float64))
    return prune(record(moved, [step, step, *program.input_types]))
