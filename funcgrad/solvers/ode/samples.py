"""The points of a solution at which a derivative looks for the rate's poles and ties."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...api.loops import while_loop
from ..sightings import Classifier, Sightings
from ..support import NONE, SAMPLES, Array
from .stepping import Position, Step

_JUST_AFTER = 1e-9  # the start, as a part of the span


class Samples(NamedTuple):
    """The states of the steps that passed some fixed times, and the singular ones of any step."""

    taken: Array
    t: Array
    y: Array
    sightings: Sightings | None

    @staticmethod
    def none(start: Array, stop: Array, size: int, *, is_piecewise: bool) -> Samples:
        t = start + (stop - start) * np.append(_JUST_AFTER, SAMPLES)
        sightings = Sightings.none((), (size,)) if is_piecewise else None
        return Samples(NONE, t, np.zeros((len(t), size)), sightings)

    def after(self, step: Step, at: Position, direction: Array, kind: Classifier | None) -> Samples:
        def is_due(state: tuple[Array, Array]) -> Array:
            t = self.t[np.minimum(state[0], len(self.t) - 1)]
            is_passed = step.attempt.is_accepted & (direction * t <= direction * at.t)
            return is_passed & (state[0] < len(self.t))

        def take(state: tuple[Array, Array]) -> tuple[Array, Array]:
            row, y = state
            y[row] = at.y[0]
            return row + 1, y

        taken, y = while_loop(is_due, take, (self.taken, self.y))
        if self.sightings is None or kind is None:
            return Samples(taken, self.t, y, None)
        # Not at the step's end, which may be a round number and so lie exactly on a switch.
        t = step.start.t + 0.5**0.5 * (at.t - step.start.t)
        state = step.interpolate(t)
        seen = np.where(step.attempt.is_accepted, kind(t, state), 0)
        return Samples(taken, self.t, y, self.sightings.including(seen, t, state))

    def points(self) -> Any:
        """The last that was taken stands in for those that an event or a failure cut off."""
        rows = np.minimum(np.arange(len(self.t)), np.maximum(self.taken - 1, 0))
        t, y = self.t[rows], self.y[rows]
        return (t, y) if self.sightings is None else self.sightings.beside(t, y)
