"""Step sizes for series, from the scale on which the function changes along each input.

Inputs come in any units. Where poles cancel, the terms of one that moves far for its scale would
leave only their rounding errors in the slopes of the others.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff import linearize_program, transpose_program
from ..control.nesting import filled
from ..ir import (
    Equation,
    Operand,
    Program,
    TracingError,
    evaluate,
    interpret,
    memoized,
    prune,
    rebind,
    record,
)
from ..ir.flags import spread
from ..primitives import Term
from ..primitives.ties import point_p
from .approach import UP, Mark, heading, mark_of, move_at, unsettled
from .probes import SOLVER_ERRORS, Array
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

_MOST_ALONE = 16  # more inputs are measured in groups, whose effects are of one magnitude
_MAGNITUDE, _ROUNDS = 100, 6
_EVEN = 8  # less is not worth leaving the directions in which Python's branches were traced
_FOLLOWING = 2**-12


def step_factors(values: Program, arguments: list[Array], solve: Solve | None) -> dict[Mark, Array]:
    """For each point in a program, what to multiply the usual steps by."""
    inputs = _Inputs(unsettled(values), arguments, solve)
    factors = np.ones(inputs.count)
    if inputs.count <= _MOST_ALONE:
        factors = np.array([inputs.factor(alone) for alone in np.eye(inputs.count)])
    # The effects that are lost fall in one group, which the next round tells apart.
    for _ in range(_ROUNDS if inputs.count > _MOST_ALONE else 0):
        groups = np.round(np.log(inputs.effects(factors)) / np.log(_MAGNITUDE))
        masks = [groups == each for each in np.unique(groups)]
        found = [inputs.factor(factors * x) for x in masks]
        if max(found) < _MAGNITUDE * min(found):
            factors *= min(found)
            break
        factors *= np.select(masks, found)
    is_even = np.all(abs(np.log(factors)) < np.log(_EVEN))
    return {} if is_even else inputs.by_mark(factors)


def slowed(program: Program, factors: dict[Mark, Array]) -> dict[Mark, Array]:
    """The factors, with far smaller ones for the points that are `following`."""
    marks = {mark_of(x) for x in _points(program) if x.params.get("follows")}
    return factors | {x: _FOLLOWING * np.asarray(factors.get(x, 1)) for x in marks}


class _Inputs:
    """The elements of all the points in a program, as one vector."""

    def __init__(self, values: Program, arguments: list[Array], solve: Solve | None) -> None:
        self._values, self._arguments, self._solve = values, arguments, solve
        self._marks = [*dict.fromkeys(map(mark_of, _points(values)))]
        self._ends = np.cumsum([0, *(math.prod(shape) for _, shape in self._marks)])
        self.count = int(self._ends[-1])

    def by_mark(self, vector: Array) -> dict[Mark, Array]:
        parts = zip(self._marks, np.split(vector, self._ends[1:-1]), strict=False)
        return {mark: x.reshape(mark[1]) for mark, x in parts}

    def _run(
        self, program: Program, steps: Array, observe: Callable[[Series], None] = lambda _: None
    ) -> list[Any]:
        along = heading(UP, self.by_mark(steps))
        # A solver may be off its domain in these runs, which the user did not ask for.
        failures = EndlessLoopError, NoSeriesError, *SOLVER_ERRORS
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(*failures):
            for terms in PRECISIONS[0], PRECISIONS[-1] - 1:
                run = Interpreter(
                    terms, Breaks.ALL, along, self._solve, rounds=True, observe=observe
                )
                with contextlib.suppress(PrecisionError):
                    return run.run(program, self._arguments)
        return []

    def factor(self, steps: Array, *, is_retry: bool = False) -> float:
        """It brings the steps among the scales on which the arrays of the program change."""
        curves: list[float] = []
        lines: list[float] = [1]
        too_steep: list[float] = []  # slopes whose powers may overflow

        def observe(x: Series) -> None:
            slope = float(np.max(abs(x.term((1, 0))), initial=0))
            if not curves and np.finfo(x.dtype).max ** 0.25 < slope < np.inf:
                too_steep.append(slope)
            powers = x.part(lambda order: order != NONFINITE and not order[1])
            if rate := _inverse_radius(powers.part(CONSTANT.__ne__)):
                curves.append(rate)
            elif not curves:
                lines.append(_inverse_radius(powers))

        self._run(self._values, steps, observe)
        if too_steep and not is_retry:
            share = _power_of_two(1 / too_steep[0])
            return share * self.factor(share * steps, is_retry=True)
        # The scale of a line is its distance from zero. It has no poles, so less will do too.
        rates = curves or [max(lines)]
        return _power_of_two(np.clip(1, 1 / max(rates), 1 / min(rates)))

    def effects(self, steps: Array) -> Array:
        """The step of each input, times the first term of the results' slope in it."""
        effects = np.zeros(self.count)
        if gradient := _gradient(self._values):
            program, marks = gradient
            found, parts = self._run(program, steps), self.by_mark(effects)
            for mark, x, slope in zip(marks, found[::2], found[1::2], strict=False):
                point, first = (Series.of(y, PRECISIONS[0]) for y in (x, slope))
                move = move_at(Term(np.asarray(point.standard())), UP, mark[0]).operand
                parts[mark] += abs(first.leading()[1] * move)
        return np.where(np.isfinite(effects), effects * steps, 0)


def _power_of_two(factor: float) -> float:
    """An exact one would undo the steps' random sizes, and two inputs' steps could then cancel."""
    return float(np.exp2(np.round(np.log2(factor))))


def _points(program: Program) -> Iterator[Equation]:
    for equation in program.equations:
        if equation.primitive is point_p:
            yield equation
        for each in equation.subprograms():
            yield from _points(each)


def _inverse_radius(x: Series) -> float:
    """The inverse of the least step at which a later term of some element rivals the first."""
    first, lead = x.leading()
    powers = np.array([power for power, _ in x.orders]).reshape(-1, *[1] * len(x.shape))
    gaps = powers - powers.ravel()[first]
    rates = (abs(x.coefficients).astype(float) / abs(lead)) ** (1 / gaps)
    return float(np.max(rates, initial=0, where=(gaps > 0) & np.isfinite(rates)))


@memoized
def _gradient(values: Program) -> tuple[Program, list[Mark]] | None:
    """For each point outside loops, its value and the gradient there of a sum of the results."""
    points = [x for x in values.equations if x.primitive is point_p]
    count, types = len(values.inputs), [x.outputs[0].type for x in points]

    def shifted(*operands: Operand) -> list[Operand]:
        shifts, places = iter(operands[count:]), list[Operand]()

        def apply(equation: Equation, given: list[Operand]) -> Sequence[Operand]:
            if equation.primitive is not point_p:
                return rebind(equation, given)
            places.append(p.add(rebind(equation, given)[0], next(shifts)))
            return places[-1:]

        return interpret(values, operands[:count], apply, lambda x: x) + places

    function = record(shifted, [*values.input_types, *types])
    live = (False,) * count + (True,) * len(types)
    wanted = (True,) * len(values.outputs) + (False,) * len(types)

    def reverse(*given: Operand) -> list[Operand]:
        inputs, rng = [*given, *map(p.zeros, types)], np.random.default_rng(0)
        parts = linearize_program(function, live, wanted)
        outputs = evaluate(parts.known, inputs)
        known = parts.residuals(inputs, outputs)
        seeds = [rng.uniform(0.5, 1.5, y.shape).astype(y.dtype) for y in parts.linear.outputs]
        linear = (False,) * len(known) + (True,) * len(types)
        program, is_found = transpose_program(parts.linear, linear, (True,) * len(seeds))
        slopes = filled(spread(evaluate(program, known + seeds), is_found), types, live[count:])
        pairs = zip(outputs[len(values.outputs) :], slopes, strict=False)
        return [x for pair in pairs for x in pair]

    try:
        return prune(record(reverse, values.input_types)), [*map(mark_of, points)]
    except TracingError:  # it has a rule for forward mode only
        return None
