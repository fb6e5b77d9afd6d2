"""Jumps that no one operation shows, as in `u / abs(u)` or `tanh(1e300 * u)`, found by value.

A solver halves each interval that is suspect. If that clears it, the function is merely steep
there, and the solver's nodes now see as much. If not, values on either side tell whether it jumps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import tree
from ..api.derivatives import stop_gradient
from ..api.vmap import vmap
from ..control.solver.primitive import solver_p
from ..frontend.staging.closure import Closure, convert_closure
from ..ir import TracingError, has_derivative
from .gauges import DIVISORS, LEVELS, MARKERS
from .support import EPSILON, NONE, Array, along
from .switches import readings

Arguments = tuple[Array, ...]  # the first is the variable of integration

FINEST = 2.0**-34  # of the local scale, as are the next three: a suspect interval is not halved
_SHORT = 2.0**-20  # a displacement within which a jump moves in a straight line
_WIDE = 2.0**-19  # where rounding no longer blurs a jump
_LEAST_GAP = 2.0**-30
_GAP = 2.0**-10  # of an interval, over which a slope is measured
_FURTHER = 16.0
_LEAST_JUMP, _LEAST_LEVEL, _NOISE = 1e-9, 1e-7, 1e-13  # relative to the values


def local_scale(x: Array, span: Array) -> Array:
    """A length by which to judge distances near `x`. `FINEST` of it is many floats wide."""
    return np.maximum(np.clip(abs(x), 2.0**-10 * span, span), 100 * EPSILON / FINEST * abs(x))


def stencil(width: Array, scale: Array, before: Array, after: Array) -> Array:
    """An interval's ends and a point just outside each, within the room that there is.

    They are measured in widths from its start.
    """
    gap = np.clip(_LEAST_GAP * scale / width, _GAP, 0.5)
    return np.stack([-np.minimum(gap, before / width), 0, 1, 1 + np.minimum(gap, after / width)])


def slopes(places: Array, values: Array) -> list[Array]:
    """Before, across and after the interval of a `stencil`."""
    return [(values[k + 1] - values[k]) / (places[k + 1] - places[k]) for k in range(3)]


def _nears_zero(places: Array, divisors: Array) -> Array:
    """Whether one may, by its steepness, unless it runs plainly from one end to the other."""
    sizes = abs(divisors)
    before, across, after = slopes(places, sizes)
    is_steep = (2.5 * abs(before) > sizes[1]) | (2.5 * abs(after) > sizes[2])
    first, last = before / across, after / across
    is_plain = (np.minimum(first, last) >= 0) & (np.minimum(first, last) <= 1.5)
    is_plain = is_plain & (np.maximum(first, last) >= 0.75)
    turns = abs(np.sign(divisors[1]) - np.sign(divisors[2])) > 0
    return np.any(turns | (is_steep & ~is_plain) | _enters_branch(divisors))


def _leaps(places: Array, levels: Array) -> Array:
    """Whether one changes by more than its slopes at the ends account for."""
    before, across, after = slopes(places, levels)
    most, least = np.fmax(np.fmax(before, after), 0), np.fmin(np.fmin(before, after), 0)
    excess = np.maximum(across - 1.25 * most, 1.25 * least - across)
    # A jump at an end, or just beyond, passes for a slope that would account for anything.
    steeper, gentler = np.maximum(abs(before), abs(after)), np.minimum(abs(before), abs(after))
    excess = np.fmax(excess, _GAP * (steeper - 32 * abs(across) - 4 * gentler))
    return np.any((excess > _LEAST_LEVEL * abs(levels[1]) + _NOISE) | _enters_branch(levels))


def _enters_branch(values: Array) -> Array:
    return np.isnan(values[1]) != np.isnan(values[2])


def _flat(values: Any) -> Array:
    return np.concatenate([np.ravel(x) for x in tree.leaves(values)])


class Line(NamedTuple):
    """Arguments that change evenly, at a rate of 1 in the first."""

    point: Arguments
    slope: Arguments

    def at(self, distance: Array) -> Arguments:
        return tuple(x + distance * dx for x, dx in zip(self.point, self.slope, strict=True))


class Verdict(NamedTuple):
    jumps: Array
    marker: Array  # the index of one that moves with the jump
    is_defined: Array  # false at a jump whose motion is not known

    @staticmethod
    def none() -> Verdict:
        return Verdict(np.False_, NONE, np.True_)


class Detector:
    """Tests for the hidden jumps of a function. Its results have no derivative."""

    def __init__(self, f: Closure) -> None:
        self.f = stop_gradient(f)
        tests = (DIVISORS, _nears_zero), (LEVELS, _leaps)
        self.tests = [(g, test) for gauge, test in tests if (g := readings(self.f, gauge))]

    def __bool__(self) -> bool:
        """Whether there can be any."""
        return bool(self.tests)

    def suspects(self, places: Array, arguments: Arguments) -> Array:
        """Whether there may be one within a `stencil`, given the arguments at its places."""
        values = vmap(lambda *xs: [g(*xs) for g, _ in self.tests])(*arguments)
        found = [test(places, x) for (_, test), x in zip(self.tests, values, strict=True)]
        return np.any(np.stack(found))

    def markers(self, *example: Array) -> Closure:
        """A vector of which one element may move with a jump. The last is the variable itself."""
        found = readings(self.f, MARKERS)
        if found and not has_slope(found, example):
            found = None

        def joined(captured: list[Array], *xs: Array) -> Array:
            return np.append(found.capturing(captured)(*xs), xs[0]) if found else xs[0][None]

        program = convert_closure("a solver", joined, self.f.captured, *example).program
        return Closure(self.f.captured, program, next)

    def examine(
        self,
        markers: Closure,
        line: Line,
        margin: Array,
        scale: Array,
        change: Callable[[Array], tuple[list[Array], Arguments]],
    ) -> Verdict:
        """Judge a suspect place, well within `margin` of the line's point.

        `change(has_marker)` gives a generic change of what `f` captured and of its arguments.
        """
        f, sides = self.f, np.array([-1.0, 1.0])
        reaches = np.stack([margin, np.maximum(_WIDE * scale, _FURTHER * margin)])
        offsets = (reaches[:, None, None] * np.outer([1, _FURTHER], sides)).ravel()
        values, marks = vmap(lambda s: (_flat(f(*line.at(s))), markers(*line.at(s))))(offsets)
        rises, floor = values[1::2] - values[::2], _LEAST_JUMP * abs(values[0])
        is_step, is_blurred_step = abs(rises[1::2] - rises[::2]) < abs(rises[::2]) / 2 - floor
        if _has_rules(f):
            is_honest = ~self._is_smoothed(line, offsets[-1], abs(rises[2]) / scale)
            is_step, is_blurred_step = is_step & is_honest, is_blurred_step & is_honest

        marks = np.where(is_step.any(), marks[:4], marks[4:])
        offsets = np.where(is_step.any(), offsets[:4], offsets[4:])
        near, far = marks[1] - marks[0], marks[3] - marks[2]
        is_simple_zero = (marks[0] * marks[1] < 0) & (abs(far / near / _FURTHER - 1) < 0.1)
        has_marker = is_simple_zero[:-1].any()
        marker = np.argmax(np.append(is_simple_zero[:-1], True))

        # A marker may vanish there by chance, so see that the jump does go where it says.
        direction, drift = change(has_marker)
        drifts = along(lambda g, xs: g(*xs), (markers, line.point), (direction, drift))[1]
        velocity = -(drifts / far)[marker] * (offsets[3] - offsets[2])
        size = np.maximum(_SHORT, 64 * margin / scale) / np.maximum(abs(velocity) / scale, 1)
        pairs = zip(f.captured, direction, strict=True)
        moved = f.capturing([x + size * dx if has_derivative(x.dtype) else x for x, dx in pairs])
        beside = Line(Line(line.at(size * velocity), drift).at(size), line.slope)
        low, high = vmap(lambda s: _flat(moved(*beside.at(s))))(offsets[2:4])
        is_followed = np.all(~is_step | (abs(high - low - rises[1]) < 0.01 * abs(rises[1])))
        stays = has_marker & (velocity == 0)
        is_clear = np.where(is_step.any(), is_followed, stays | ~is_blurred_step.any())
        return Verdict(is_step.any(), marker, is_clear)

    def _is_smoothed(self, line: Line, distance: Array, least: Array) -> Array:
        """Whether a custom rule gives a slope that `f` lacks, which then stands in for the jump."""

        def value(s: Array) -> Array:
            return _flat(self.f(*line.at(s)))

        try:
            claimed = along(value, (distance,), (1.0,))[1]
        except TracingError:
            return np.False_
        low, high = vmap(value)(distance * np.array([1 - _GAP, 1 + _GAP]))
        actual = (high - low) / (2 * _GAP * distance)
        return abs(claimed - actual) > 0.01 * (abs(actual) + least)


def _has_rules(f: Closure) -> bool:
    return any(x.traits.custom_rule and x is not solver_p for x in f.program.primitives)


def has_slope(f: Closure, example: Arguments) -> bool:
    """It has none in an argument that goes to a callback, which a derivative need not mind."""
    try:
        convert_closure("a solver", lambda *xs: along(f, xs, xs), *example)
    except TracingError:
        return False
    return True
