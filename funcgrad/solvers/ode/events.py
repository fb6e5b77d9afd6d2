"""Finding, within each step, the times at which functions of the state pass through zero."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.vmap import vmap
from ..roots.scalar import Limits, brent
from ..support import EPSILON, NONE, Array, along
from .stepping import Rate, Step

_LIMITS = Limits(4 * EPSILON, 4 * EPSILON, 100)


class Kind(NamedTuple):
    direction: float  # the sign of the slopes that count, or 0 for both
    terminal: int  # the occurrence that ends the integration, or 0 for none
    capacity: int


class Log(NamedTuple):
    """The occurrences of one event. The arrays have a spare row, for the next candidate."""

    value: Array  # of its function, at the start of the step
    occurrences: Array
    t: Array
    y: Array
    has_ended: Array

    @staticmethod
    def empty(kind: Kind, value: Array, size: int) -> Log:
        rows = kind.capacity + 1
        return Log(value, NONE, np.zeros(rows), np.zeros((rows, size)), np.False_)


def watch(
    step: Step, functions: list[Any], kinds: tuple[Kind, ...], logs: list[Log], direction: Array
) -> tuple[list[Log], Array]:
    """The logs after a step, and the time that it reached before any event ended it."""
    found = [_locate(step, *each) for each in zip(functions, kinds, logs, strict=True)]
    end = step.end.t
    for _, _, t, is_last in found:
        end = np.where(is_last & (direction * t < direction * end), t, end)
    updated = []
    for log, kind, (value, occurs, t, is_last) in zip(logs, kinds, found, strict=True):
        counts, row = occurs & (direction * t <= direction * end), np.minimum(log[1], kind.capacity)
        log.t[row], log.y[row] = t, step.interpolate(t)
        updated.append(Log(value, log.occurrences + counts, log.t, log.y, counts & is_last))
    return updated, end


def _locate(step: Step, function: Rate, kind: Kind, log: Log) -> tuple[Array, Array, Array, Array]:
    """The function's new value, whether and when the event occurs, and whether that is the end."""
    before, after = log.value, function(step.end.t, step.end.y[0])
    rises = (before <= 0) & (after >= 0) & (kind.direction >= 0)
    falls = (before >= 0) & (after <= 0) & (kind.direction <= 0)
    occurs = step.attempt.is_accepted & (rises | falls)

    def root() -> Array:
        return brent(
            lambda t: function(t, step.interpolate(t)), step.start.t, step.end.t, _LIMITS
        ).x

    t = cond(occurs, root, lambda: step.end.t)
    return after, occurs, t, occurs & (log.occurrences + 1 == kind.terminal)


def follow(function: Rate, rate: Rate, t: Array, y: Array, is_real: Array) -> tuple[Array, Array]:
    """Newton's step from occurrences of an event, which gives them their derivatives."""

    def moved(t: Array, y: Array, is_real: Array) -> tuple[Array, Array]:
        f = rate(t, y)
        value, slope = along(function, (t, y), (1.0, f))
        delay = -value / np.where(is_real, slope, 1)
        return t + delay, y + delay * f

    return vmap(moved)(t, y, is_real)
