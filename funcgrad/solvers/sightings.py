"""Where a piecewise function is singular. Fixed samples could pass over a narrow piece."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import primitives as p
from ..api.conditionals import cond
from ..api.loops import fori_loop
from ..frontend.staging.closure import Closure
from ..frontend.staging.implicit import Points
from ..frontend.tracer import from_operand, to_operand
from ..ir import Equation, Operand, Program, has_derivative
from ..ir.flags import Flags
from ..primitives import Term
from ..singular.approach import UP, nudged
from ..singular.watch import count_any_ties
from .support import NONE, SAMPLES, Array, unchecked
from .switches import Gauge, all_switches, readings

Classifier = Callable[..., Array]

_STEP = 2**-20


def _zero_factors(equation: Equation, _: Flags, __: Program) -> list[Operand]:
    factors = equation.operands if equation.primitive.name == "multiply" else ()
    return [p.reduce((Term(x) == 0).operand, "maximum", tuple(range(x.ndim))) for x in factors]


_ZERO_FACTORS = Gauge(_zero_factors)


def classifier(f: Closure) -> Classifier | None:
    """For a piecewise function, a number for each way in which it is singular, or else zero.

    It is negative where a change of what `f` captured ends a tie, and odd too if only one of the
    state does. The factors that are zero set such kinds apart, since data of zero makes a tie last
    and a parameter of zero does not.
    """
    f = unchecked(f)
    if all_switches(f) is None:
        return None
    ties, zeros = Closure(f.captured, count_any_ties(f.program), next), readings(f, _ZERO_FACTORS)

    def of_singular(count: Array, *arguments: Array) -> Array:
        def trial(number: Array, lasts: Array) -> Array:
            """On either side, as a step may cross a switch that is close by."""
            step, of_state = (2.0 * (number % 2) - 1) * _STEP, number // 2
            nearby = ties.capturing([_nudged(x, k, step) for k, x in enumerate(f.captured)])
            state = [_nudged(x, len(f.captured), of_state * step) for x in arguments[1:]]
            lasts[of_state] |= nearby(arguments[0], *state) == count
            return lasts

        flags = zeros(*arguments) > 0 if zeros else np.zeros(0, bool)
        pattern = np.sum(flags * np.random.default_rng(0).integers(2**40, size=flags.shape))
        lasts = fori_loop(0, 2 * len(arguments), trial, np.zeros(len(arguments), bool))
        return np.where(lasts.all(), count, -2 * (count + pattern) - lasts[0])

    def kind(*arguments: Array) -> Array:
        count = ties(*arguments)
        return cond(count > 0, lambda: of_singular(count, *arguments), lambda: NONE)

    return kind


def _nudged(x: Array, seed: int, step: Array) -> Array:
    if not has_derivative(x.dtype):
        return x
    length = Term(to_operand(np.broadcast_to(step, x.shape).astype(x.dtype)))
    return from_operand(nudged(Term(to_operand(x)), UP, seed, length).operand)


class Sightings(NamedTuple):
    """The first point of each kind. The last row is spare."""

    number: Array
    kinds: Array
    arguments: list[Array]

    @staticmethod
    def none(*shapes: tuple[int, ...]) -> Sightings:
        rows = len(SAMPLES) + 1
        return Sightings(NONE, np.zeros(rows, np.int64), [np.zeros((rows, *x)) for x in shapes])

    def including(self, kind: Array, *arguments: Array) -> Sightings:
        is_new = (kind != 0) & ~np.any(self._is_real() & (self.kinds == kind))
        for rows, x in zip([self.kinds, *self.arguments], (kind, *arguments), strict=True):
            rows[self.number] = x
        # Kinds may be many, as at a front. Half the rows are kept for those that a parameter ends.
        is_new = is_new & (((kind < 0) & (kind % 2 == 0)) | (self.number < len(SAMPLES) // 2))
        return self._replace(number=np.minimum(self.number + is_new, len(SAMPLES)))

    def _is_real(self) -> Array:
        return np.arange(len(self.kinds)) < self.number

    def beside(self, *samples: Array) -> Points:
        """The samples, and then these points. The first sample fills the rows that are empty."""
        is_real, stacks = self._is_real(), []
        for fixed, rows in zip(samples, self.arguments, strict=True):
            stacks.append(np.concatenate([fixed, np.where(is_real, rows.T, fixed[:1].T).T]))
        may_end = is_real & (self.kinds < 0)
        return Points(stacks, np.append(np.zeros(len(samples[0]), bool), may_end))
