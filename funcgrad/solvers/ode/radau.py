"""The Radau IIA method of order 5, for stiff systems: a cubic that fits the ODE at three nodes."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...frontend.staging.implicit import solved
from ..support import ZERO, Array, pick
from .collocation import DECOUPLED, NODES, POWERS, defect, mixed, newton_step
from .newton import Matrices, iterate
from .stepping import LEAST_FACTOR, MOST_FACTOR, Attempt, Method, Position, combination, work

_MOST_ITERATIONS = 6

_TO_POLYNOMIAL = np.linalg.inv(POWERS)
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3


class _Memory(NamedTuple):
    f: Array
    matrices: Matrices
    polynomial: Array  # of the last step, as are the next two
    h: Array
    error: Array


class Radau(Method):
    error_order, margin = 4, 1.0  # the estimate is two orders below the method

    def remember(self, t: Array, y: Array, f: Array, h: Array) -> Any:
        matrices = Matrices.blank(self.system.algebra, 1, 2)
        return _Memory(f, matrices, np.zeros((3, *y.shape)), ZERO, ZERO)

    def attempt(self, at: Position, h: Array) -> Attempt:
        system, algebra, last = self.system, self.system.algebra, at.memory
        matrices, done = last.matrices.ready_for(
            system, at, h, partial(DECOUPLED.factorise, algebra)
        )

        def correction(stages: Array) -> Array:
            lack = defect(system.rate, at.t, at.y, h, stages)
            return DECOUPLED.solve(algebra, matrices.factors, lack)

        newton = iterate(system, correction, _guess(last, h), system.scale(at.y), _MOST_ITERATIONS)
        end = at.y + newton.x[-1]
        # Solving filters out the stiff components, for which the estimate would be far too large.
        estimate = DECOUPLED.blocks[0, 0] * (h * last.f + combination(_ERROR, newton.x))
        scale = system.scale(np.maximum(abs(at.y), abs(end)))
        error = system.norm(algebra.solve(matrices.factors[0], estimate), scale)
        is_accepted = newton.has_converged & (error <= 1)

        # Gustafsson's controller expects the error to go on growing as it has.
        trend = np.where(last.error > 0, h / last.h * (last.error / error) ** 0.25, 1)
        factor = newton.safety(_MOST_ITERATIONS) * np.fmin(abs(trend), 1) * error**-0.25
        factor = np.minimum(np.fmax(factor, LEAST_FACTOR), MOST_FACTOR)
        is_slow = (newton.count > 2) & (newton.rate > 1e-3)
        keeps_factors = is_accepted & ~is_slow & (factor < 1.2)
        polynomial = mixed(_TO_POLYNOMIAL, newton.x)
        memory = _Memory(
            cond(is_accepted, lambda: system.rate(at.t + h, end), lambda: last.f),
            matrices.after(is_accepted, ~newton.has_converged | (is_accepted & is_slow)),
            *pick(is_accepted & (h != 0), (polynomial, h, error), last[2:]),
        )
        return Attempt(
            is_accepted,
            end,
            np.where(
                newton.has_converged, np.where(keeps_factors, 1, factor), matrices.retry_factor
            ),
            memory,
            done + work(3 * newton.count + is_accepted),
            list(polynomial),
            newton.x[:, 0],
        )

    def with_rate(self, memory: Any, f: Array) -> Any:
        return memory._replace(f=f)

    def retract(self, is_due: Array, before: Any, after: Any) -> Any:
        return pick(is_due, before._replace(matrices=after.matrices), after)

    def replay(self, rate: Any, t: Array, y: Array, h: Array, end: Array, stages: Any) -> Array:
        def surrogate(found: Any, data: Any, moved: Any) -> Array:
            rate, t, y, h, _ = moved
            lack = defect(rate, t, y, h, found[0])
            rate, t, y, h, _ = data
            return newton_step(algebra, rate, t, y, h, found[0], lack)

        algebra, data = self.system.algebra, (rate, t, y, h, stages)
        return y + solved("step", lambda data: (data[-1], None), surrogate, data)[0][-1]


def _guess(last: _Memory, h: Array) -> Array:
    """The stages that the last step's cubic predicts, unless this step is far longer."""
    ahead = 1 + NODES * h / last.h
    weights = np.stack([ahead, ahead**2, ahead**3], axis=1) - 1
    weights = np.where(abs(h) < 1.01 * MOST_FACTOR * abs(last.h), weights, 0)
    return np.sum(weights[:, :, None, None] * last.polynomial, axis=1)
