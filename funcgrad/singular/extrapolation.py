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
from ..primitives.elementwise import where
from ..primitives.ties import point_p, tolerance_p
from .aitken import FEWEST_ROWS, NOISE, Limit, agreed, continued, limits_of
from .approach import UP, Direction, fine_steps, nudged
from .derivative import Derivative
from .line import like
from .probes import SOLVER_ERRORS, Array, Run

_STEPS = np.linspace(0.2, 0.8, 7)  # as powers of the precision
_LONG_STEPS = np.linspace(0.15, 0.3, 4)  # long enough to exceed the tolerance of `isclose`
_CORNERS = Direction(1, 0, 30), Direction(-1, 0, 30)  # for a point at which several bounds meet

# Zero gives no scale. At steps near 1, a function of joules looks kinked and one of metres flat.
_FINER, _FAINT = np.arange(1, 22) * 0.15, 0.4  # units and a response, as powers of the precision
_MOST_GROUPS = 256  # of zeros, each of which takes a solve to find its unit


class _Call(NamedTuple):
    derivative: Derivative
    arguments: list[Array]
    values: list[Array]
    slopes: list[Array]
    has_pole: bool
    run: Run
    units: Sequence[Array] = ()  # of the zeros in each live input, where they differ

    @property
    def has_zeros(self) -> bool:
        return any(np.any(x == 0) for x in itertools.compress(self.arguments, self.derivative.live))


class _Side(NamedTuple):
    limits: list[Limit]  # of the values, and then of the slopes
    changes: list[Array]  # where one does not hold much closer to the point


class _Attempt(NamedTuple):
    slopes: list[Array]
    limits: Sequence[Limit]  # which those come from, or confirm
    is_broken: bool  # it has a kink, a jump or an infinite slope
    is_doubtful: bool  # but does not much closer, so the steps may have been too long
    response: float  # the greatest relative change of a value, for each unit of the longest step


def limits_by_extrapolation(
    derivative: Derivative,
    arguments: list[Array],
    values: list[Array],
    slopes: list[Array],
    has_pole: bool,
    run: Run,
) -> list[Array]:
    """Correct the `slopes` that the chain rule gave, where the function has these `values`."""
    call = _Call(derivative, arguments, values, slopes, has_pole, run)
    first = _attempt(call, 1)
    if call.has_zeros and first.is_doubtful:
        return _at_finer_scale(call) or first.slopes
    if call.has_zeros and derivative.may_meet_pole and (coarse := _at_coarser_scale(call)):
        return list(map(_unless_refuted, first.slopes, slopes, first.limits, coarse))
    return first.slopes


def _unless_refuted(found: Array, chained: Array, fine: Limit, coarse: Limit) -> Array:
    """The `coarse` limit may be the same slope in full, or that of the asymptotes."""
    is_sure = (found != chained) & (fine.own_error <= NOISE * abs(found))
    differs = abs(coarse.value - found) > 4 * coarse.own_error + NOISE * abs(found)
    return np.where(differs & ~is_sure, np.nan, found)


def _at_finer_scale(call: _Call) -> list[Array] | None:
    """The first at which the function looks smooth. Further on, its formulas may cancel."""
    precision = _precision(call.derivative)
    units = precision**_FINER
    attempts = (_attempt(call, unit) for unit in units[units > fine_steps(precision)[0]])
    found = next((each for each in attempts if not each.is_broken), None)
    return found.slopes if found and found.response >= precision**_FAINT else None


def _at_coarser_scale(call: _Call) -> Sequence[Limit] | None:
    """If the results barely respond to the steps of some zeros, the scales at which they do."""
    types = list(itertools.compress(call.derivative.function.input_types, call.derivative.live))
    point = itertools.compress(call.arguments, call.derivative.live)
    is_zero = (
        np.any(x.reshape(-1, y.size) == 0, 0) for x, y in zip(point, types, strict=True) if y.size
    )
    zeros, ends = np.flatnonzero(np.concatenate([*is_zero])), np.cumsum([x.size for x in types])

    def by_input(vector: Array) -> list[Array]:
        parts = zip(np.split(vector, ends[:-1]), types, strict=True)
        return [x.reshape(type.shape) for x, type in parts]

    units = np.ones(ends[-1])
    for group in np.array_split(zeros, min(len(zeros), _MOST_GROUPS)):
        units[group] = _coarse_unit(call, by_input(np.bincount(group, minlength=len(units))))
    if np.all(units == 1):
        return None
    attempt = _attempt(call._replace(units=by_input(units)), 1)
    return None if attempt.is_broken else attempt.limits


def _coarse_unit(call: _Call, moves: list[Array]) -> float:
    """The unit in which the results respond to these inputs alone, or 1 if they never do."""
    unit, precision = 1.0, _precision(call.derivative)
    step = precision ** _STEPS[0]
    while unit < precision**-2:
        left, live = iter(moves), call.derivative.live
        arguments = [
            np.where(x == 0, step * unit * next(left), x).astype(x.dtype) if flag else x
            for x, flag in itertools.zip_longest(call.arguments, live)
        ]
        response = _response(call, _tried(call, call.derivative.values, arguments)) / step
        if not response < precision**_FAINT:
            return unit
        unit /= max(response, precision**0.8)
    return 1


def _response(call: _Call, values: list[Array]) -> float:
    """The greatest relative change of a value."""
    pairs = zip(values, call.values, strict=False)
    changes = (np.where(x == y, 0, abs(x - y) / (abs(x) + abs(y))) for x, y in pairs)
    return float(np.max([np.max(x, initial=0) for x in changes]))


def _tried(call: _Call, program: Program, arguments: list[Array]) -> list[Array]:
    """Beyond its domain a solver raises or warns."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return call.run(program, arguments)
    except SOLVER_ERRORS:
        return [np.full(x.shape, np.nan) for x in program.output_types]


def _attempt(call: _Call, unit: float) -> _Attempt:
    """With the inputs that are zero taken to be of the size `unit`."""
    derivative, arguments, values, slopes, has_pole, *_ = call
    count, ways, sides = len(values), list[_Way](), list[_Side]()
    for direction in UP, -UP, *_CORNERS:
        if len(sides) < 2 or all(np.isnan(x.value).all() for each in sides for x in each.limits):
            ways.append(_Way(call, direction, unit))
            sides.append(_side(call, ways[-1]))
    columns = zip(*(each.limits for each in sides), strict=True)
    limits, apart = zip(*map(agreed, columns), strict=True)

    # Where the function jumps or has a true kink, the convention stands.
    jumps = [
        np.isinf(x.value) | broken | (abs(x.value - y) > x.error + 4 * NOISE * x.size)
        for x, y, broken in zip(limits, values, apart, strict=False)
    ]
    kinks = list(apart[count:]) if has_pole else derivative.sharing_kink(list(apart[count:]))
    undefined = derivative.blame([~np.isfinite(y) for y in values], arguments, slopes)
    kept = list(map(np.logical_or, derivative.blame(jumps, arguments, slopes), kinks))
    broken = [
        (x | np.isinf(y.value)) & ~z
        for x, y, z in zip(kept, limits[count:], undefined, strict=True)
    ]
    changes = [*map(np.logical_or.reduce, zip(*(x.changes for x in sides), strict=True))]
    blamed = derivative.blame(list(map(np.logical_and, jumps, changes)), arguments, slopes)
    doubtful = [x & (y | z) for x, y, z in zip(broken, changes[count:], blamed, strict=True)]
    found = [
        np.where(is_doubtful, np.nan, np.where(a | b, x, _corrected(x, limit, has_pole)))
        for x, limit, a, b, is_doubtful in zip(
            slopes, limits[count:], kept, undefined, doubtful, strict=True
        )
    ]
    is_broken, is_unsure = (any(map(np.any, masks)) for masks in (broken, doubtful))
    return _Attempt(found, limits[count:], is_broken, is_unsure, ways[0].response)


def _side(call: _Call, way: _Way) -> _Side:
    limits = limits_of(way.rows(), len(call.values))
    # Where steps had to be longer, the finest shows only that the slope cancels.
    if not call.has_zeros or call.units or (finest := way.finest_row()) is None:
        return _Side(limits, [np.zeros(x.value.shape, bool) for x in limits])
    changes = list(map(Limit.is_refuted_by, limits, finest, way.row(FEWEST_ROWS - 1)))
    return _Side(list(map(Limit.sharpened, limits, finest)), changes)


def _corrected(slope: Array, limit: Limit, has_pole: bool) -> Array:
    diverges = np.isinf(limit.value)
    is_confirmed = limit.is_fair & (abs(slope - limit.value) <= limit.error)
    found = np.where(diverges | limit.is_fair, limit.value, np.nan)
    is_kept = is_confirmed | (diverges & (not has_pole))  # a branch guards the point
    return np.where(is_kept, slope, found).astype(slope.dtype)


def _precision(derivative: Derivative) -> float:
    program = derivative.values_and_slopes
    points = (x.outputs[0] for x in _outer_points(program))
    return max(float(np.finfo(x.dtype).eps) for x in (*program.outputs, *points))


class _Way:
    """The points on one side, at ever shorter steps."""

    def __init__(self, call: _Call, direction: Direction, unit: float) -> None:
        self._call, self._direction, self._unit = call, direction, unit
        self._shares = np.array(direction)[::2] / np.abs(direction).sum()
        has_tolerance = tolerance_p in call.derivative.function.primitives
        self.lengths = _precision(call.derivative) ** (_LONG_STEPS if has_tolerance else _STEPS)
        self.ties, self.row = functools.cache(self._ties), functools.cache(self._row)

    def _at(self, program: Program, k: int) -> list[Array]:
        call, points = self._call, _outer_points(program)
        steps = map(np.asarray, self._shares * self.lengths[k])
        own = dict(enumerate(call.units))
        units = (
            np.full(x.outputs[0].shape, self._unit * own.get(x.params["seed"], 1.0)) for x in points
        )
        return _tried(call, _stepping(program), [*steps, *call.arguments, *units])

    def _ties(self, k: int) -> Array:
        return self._at(self._call.derivative.marked_ties, k)[0]

    def _row(self, k: int) -> list[Array]:
        """The values, and then the slopes."""
        derivative, count = self._call.derivative, len(self._call.values)
        program = derivative.values_and_slopes
        arrays = [
            x.astype(y.dtype) for x, y in zip(self._at(program, k), program.outputs, strict=True)
        ]
        values, slopes = arrays[:count], arrays[count:]
        is_inside = derivative.in_lanes([~np.isnan(x) for x in slopes], values)
        pairs = zip(is_inside, values, strict=True)
        return [*(np.where(inside | np.isinf(y), y, np.nan) for inside, y in pairs), *slopes]

    @property
    def response(self) -> float:
        return _response(self._call, self.row(0)) / float(self.lengths[0])

    def finest_row(self) -> list[Array] | None:
        """With the zeros all but at the point, unless rounding then leaves a tie."""
        for step in fine_steps(_precision(self._call.derivative)):
            closer = _Way(self._call, self._direction, step / self.lengths[FEWEST_ROWS])
            if np.all(closer.ties(FEWEST_ROWS) <= self.ties(FEWEST_ROWS - 1)):
                return closer.row(FEWEST_ROWS)
        return None

    def rows(self) -> Iterator[list[Array]]:
        for k in range(len(self.lengths)):
            if k >= FEWEST_ROWS and np.any(self.ties(k) > self.ties(FEWEST_ROWS - 1)):
                # Rounding has swallowed the step on its way to a tie, so the trend stands in.
                yield list(map(continued, *map(self.row, range(k - FEWEST_ROWS, k))))
                return
            yield self.row(k)


def _outer_points(program: Program) -> list[Equation]:
    return [x for x in program.equations if x.primitive is point_p]


@memoized
def _stepping(program: Program) -> Program:
    """The program with more inputs: the steps upwards and inwards, and the sizes of zeros."""

    def moved(up: Operand, inward: Operand, *given: Operand) -> list[Operand]:
        inputs, units = given[: len(program.inputs)], iter(given[len(program.inputs) :])

        def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
            if equation.primitive is not point_p:
                return rebind(equation, operands)
            (x,), seed = operands, equation.params["seed"]
            size = where(Term(x) == 0, Term(p.convert(next(units), x.dtype)), 1)
            for step, direction in (up, UP), (inward, Direction(inward=1)):
                y = nudged(Term(x), direction, seed, size * like(step, x))
                x = p.select(np.isfinite(y).operand, y.operand, x)
            return [x]

        return interpret(program, inputs, apply, lambda array: array)

    step = ArrayType((), np.dtype(np.float64))
    sizes = (step._replace(shape=x.outputs[0].shape) for x in _outer_points(program))
    return prune(record(moved, [step, step, *program.input_types, *sizes]))
