"""A method for a system that may or may not be stiff."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ..support import ZERO, Array
from .radau import Radau
from .runge_kutta import DormandPrince5
from .stepping import Attempt, Method, Position, combination

_NEAR_INSTABILITY = 2.5  # the step times the largest eigenvalue, whose limit is 3.3
_ENOUGH_EVIDENCE = 15  # steps


class _Memory(NamedTuple):
    evidence: Array  # of stiffness
    implicit: Any  # whose rate serves the explicit method too


class Automatic(Method):
    """Explicit steps until stability limits their size, and implicit ones from then on."""

    error_order = DormandPrince5.error_order

    def remember(self, t: Array, y: Array, f: Array, h: Array) -> Any:
        return _Memory(ZERO, Radau(self.system).remember(t, y, f, h))

    def attempt(self, at: Position, h: Array) -> Attempt:
        evidence, memory = at.memory

        def explicit() -> Attempt:
            found = DormandPrince5(self.system).attempt(at._replace(memory=memory.f), h)
            is_limited = _stiffness(found.stages) > _NEAR_INSTABILITY
            change = np.where(found.is_accepted, np.where(is_limited, 1, -0.5), 0)
            kept = _Memory(np.maximum(evidence + change, 0), memory._replace(f=found.memory))
            return found._replace(memory=kept, stages=np.zeros((3, at.y.shape[-1])))

        def implicit() -> Attempt:
            found = Radau(self.system).attempt(at._replace(memory=memory), h)
            quartic = [*found.polynomial, np.zeros(at.y.shape)]
            return found._replace(memory=_Memory(evidence, found.memory), polynomial=quartic)

        is_stiff = evidence >= _ENOUGH_EVIDENCE
        found: Attempt = cond(is_stiff, implicit, explicit)
        return found._replace(stages=(is_stiff, found.stages))

    def with_rate(self, memory: Any, f: Array) -> Any:
        return memory._replace(implicit=memory.implicit._replace(f=f))

    def retract(self, is_due: Array, before: Any, after: Any) -> Any:
        memory = Radau(self.system).retract(is_due, before.implicit, after.implicit)
        return after._replace(implicit=memory)

    def replay(self, rate: Any, t: Array, y: Array, h: Array, end: Array, stages: Any) -> Array:
        implicit, explicit = Radau(self.system), DormandPrince5(self.system)
        return cond(stages[0], implicit.replay, explicit.replay, rate, t, y, h, end, stages[1])


def _stiffness(slopes: list[Array]) -> Array:
    """The step times the largest eigenvalue, from the last two stages, which are at one time."""
    tableau = DormandPrince5.tableau
    apart = combination(tableau.B, slopes) - combination(tableau.A[-1], slopes)
    return np.sqrt(np.sum((slopes[-1] - slopes[-2]) ** 2) / np.sum(apart**2))
