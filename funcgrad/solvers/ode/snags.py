"""The places at which the first integration ran into something, for the second to visit too.

With steps of its own, the second could pass over a narrow pulse that the first has met.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..support import NONE, Array
from .stepping import Position, Step

_ROOM = 512
_SHARP_CUT = 0.5  # of a step's size


class Snags(NamedTuple):
    """Times at which a step failed badly, and the sizes that were tried next. The last is spare."""

    number: Array
    times: Array
    sizes: Array

    @staticmethod
    def none() -> Snags:
        return Snags(NONE, np.zeros(_ROOM + 1), np.zeros(_ROOM + 1))

    def after(self, step: Step) -> Snags:
        is_snag = ~step.attempt.is_accepted & (step.attempt.factor < _SHARP_CUT)
        is_again = (self.number > 0) & (self.times[self.number - 1] == step.start.t)
        row = self.number - (is_snag & is_again)
        self.times[row], self.sizes[row] = step.start.t, step.end.size
        return self._replace(number=np.minimum(row + is_snag, _ROOM))

    def bound(self, visited: Array, t: Array, target: Array) -> Array:
        """For a step towards the target, when so many have been visited."""
        snag = self.times[visited]
        is_between = (np.minimum(t, target) < snag) & (snag < np.maximum(t, target))
        return np.where((visited < self.number) & is_between, snag, target)

    def visit(self, visited: Array, at: Position) -> tuple[Array, Position]:
        """At the next one, go on no faster than the first integration did."""
        is_there = (visited < self.number) & (self.times[visited] == at.t)
        size = np.where(is_there, np.minimum(at.size, self.sizes[visited]), at.size)
        return visited + is_there, at._replace(size=size)
