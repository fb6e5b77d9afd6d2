"""The points of a solution at which a derivative looks for the rate's poles and ties."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...api.loops import while_loop
from ..support import NONE, SAMPLES, Array
from .stepping import Position, Step

_JUST_AFTER = 1e-9  # the start, as a part of the span


class _Pieces(NamedTuple):
    """A point in each piece of the rate that a step was in. The last row is spare."""

    taken: Array
    keys: Array  # of the signs of the switching functions
    t: Array
    y: Array

    def including(self, counts: Array, t: Array, y: Array, switches: Array) -> _Pieces:
        weights = np.random.default_rng(0).integers(2**40, size=switches.shape)
        key = np.sum(np.where(switches > 0, weights, np.where(switches < 0, -weights, 0)))
        is_new = counts & ~np.any((self.keys == key) & (np.arange(len(self.keys)) < self.taken))
        self.keys[self.taken], self.t[self.taken], self.y[self.taken] = key, t, y
        return self._replace(taken=np.minimum(self.taken + is_new, len(self.keys) - 1))


class Samples(NamedTuple):
    """The states of the steps that passed some fixed times, and one in each piece."""

    taken: Array
    t: Array
    y: Array
    pieces: _Pieces | None

    @staticmethod
    def none(start: Array, stop: Array, size: int, *, is_piecewise: bool) -> Samples:
        t = start + (stop - start) * np.append(_JUST_AFTER, SAMPLES)
        y = np.zeros((len(t), size))
        pieces = _Pieces(NONE, np.zeros(t.shape, np.int64), np.zeros(t.shape), y.copy())
        return Samples(NONE, t, y, pieces if is_piecewise else None)

    def after(
        self, step: Step, at: Position, direction: Array, switches: Callable[..., Array] | None
    ) -> Samples:
        def is_due(state: tuple[Array, Array]) -> Array:
            t = self.t[np.minimum(state[0], len(self.t) - 1)]
            is_passed = step.attempt.is_accepted & (direction * t <= direction * at.t)
            return is_passed & (state[0] < len(self.t))

        def take(state: tuple[Array, Array]) -> tuple[Array, Array]:
            row, y = state
            y[row] = at.y[0]
            return row + 1, y

        taken, y = while_loop(is_due, take, (self.taken, self.y))
        if self.pieces is None or switches is None:
            return Samples(taken, self.t, y, None)
        # Not at the step's end, which may be a round number and so lie exactly on a switch.
        t = step.start.t + 0.5**0.5 * (at.t - step.start.t)
        state = step.interpolate(t)
        pieces = self.pieces.including(step.attempt.is_accepted, t, state, switches(t, state))
        return Samples(taken, self.t, y, pieces)

    def points(self) -> tuple[Array, Array]:
        """The last that was taken stands in for those that an event or a failure cut off."""
        rows = np.minimum(np.arange(len(self.t)), np.maximum(self.taken - 1, 0))
        t, y = self.t[rows], self.y[rows]
        if self.pieces is None:
            return t, y
        is_real = np.arange(len(t)) < self.pieces.taken
        more = np.where(is_real, self.pieces.t, t), np.where(is_real[:, None], self.pieces.y, y)
        return np.concatenate([t, more[0]]), np.concatenate([y, more[1]])
