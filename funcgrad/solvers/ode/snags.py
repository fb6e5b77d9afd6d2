"""The places at which the first integration ran into something, for the second to visit too.

With steps of its own, the second could pass over a narrow pulse that the first has met. Those that
the record has no room for are found again, by retaking the first integration's steps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...api.loops import while_loop
from ..support import NONE, Array, pick, rarely
from .stepping import Position, Step

_ROOM = 512
_SHARP_CUT = 0.5  # of a step's size


def _is_snag(step: Step) -> Array:
    return ~step.attempt.is_accepted & (step.attempt.factor < _SHARP_CUT)


class Snags(NamedTuple):
    """Times at which a step failed badly, and the sizes that were tried next. The last is spare."""

    times: Array
    sizes: Array
    origin: Position  # of the first integration
    number: Array = NONE
    latest: Array = np.float64(np.nan)

    @staticmethod
    def none(origin: Position) -> Snags:
        return Snags(np.zeros(_ROOM + 1), np.zeros(_ROOM + 1), origin)

    def after(self, step: Step) -> Snags:
        is_snag, t = _is_snag(step), step.start.t
        index = self.number - (is_snag & (self.latest == t))
        row = np.minimum(index, _ROOM)
        self.times[row], self.sizes[row] = t, step.end.size
        return self._replace(number=index + is_snag, latest=np.where(is_snag, t, self.latest))


class Tour(NamedTuple):
    """The second integration's way from snag to snag."""

    visited: Array
    time: Array  # of the next one, as is the size
    size: Array
    retaken: Position  # how far the first integration has been repeated

    @staticmethod
    def of(snags: Snags) -> Tour:
        return Tour(NONE, snags.times[0], snags.sizes[0], snags.origin)

    def bound(self, snags: Snags, t: Array, target: Array) -> Array:
        """For a step towards the target."""
        is_between = (np.minimum(t, target) < self.time) & (self.time < np.maximum(t, target))
        return np.where((self.visited < snags.number) & is_between, self.time, target)

    def visit(
        self, snags: Snags, at: Position, retake: Callable[[Position], Step]
    ) -> tuple[Tour, Position]:
        """At the next one, go on no faster than the first integration did."""
        is_there = (self.visited < snags.number) & (self.time == at.t)
        visited = self.visited + is_there
        row = np.minimum(visited, _ROOM)
        time, size = pick(is_there, (snags.times[row], snags.sizes[row]), (self.time, self.size))
        tour = Tour(visited, time, size, self.retaken)
        is_unrecorded = is_there & (visited >= _ROOM) & (visited < snags.number)
        return (
            rarely(is_unrecorded, lambda: tour._searching(snags, at.t, retake), lambda: tour),
            at._replace(size=np.where(is_there, np.minimum(at.size, self.size), at.size)),
        )

    def _searching(self, snags: Snags, t: Array, retake: Callable[[Position], Step]) -> Tour:
        """With the first snag beyond the time `t`."""
        direction = np.sign(snags.latest - snags.origin.t)

        def attempt(state: tuple[Array, Tour]) -> tuple[Array, Tour]:
            _, tour = state
            step = retake(tour.retaken)
            is_new = _is_snag(step) & (direction * step.start.t > direction * t)
            time, size = pick(is_new, (step.start.t, step.end.size), (tour.time, tour.size))
            is_left = step.attempt.is_accepted & (time != t)
            is_over = step.is_stuck | (direction * step.end.t > direction * snags.latest)
            return is_left | is_over, Tour(tour.visited, time, size, step.end)

        return while_loop(lambda state: ~state[0], attempt, (np.False_, self._replace(time=t)))[1]
