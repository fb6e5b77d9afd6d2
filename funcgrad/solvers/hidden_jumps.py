"""Jumps that no one operation shows, as in `u / abs(u)` or `tanh(1e300 * u)`, found by value.

A solver halves each interval that is suspect. If that clears it, the function is merely steep
there, and the solver's nodes now see as much. If not, values on either side tell whether it jumps.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..api.conditionals import cond
from ..api.derivatives import stop_gradient
from ..api.loops import scan
from ..api.vmap import vmap
from ..control.solver.primitive import solver_p
from ..frontend.staging.closure import Closure, convert_closure
from ..ir import TracingError, has_derivative
from ..singular.witnesses import calls_python
from .gauges import DIVISORS, LEVELS, MARKERS, OVERRULED, RESULTS
from .rounding import CLEARLY, scatter
from .support import EPSILON, NONE, Array, along, as_call, finite_or_zero, flat, polished, rarely
from .switches import readings

Arguments = tuple[Array, ...]  # the first is the variable of integration

FINEST = 2.0**-34  # of the local scale, as are the next four: a suspect interval is not halved
SHARP = 2.0**-26  # a rise whose slope is too rough to integrate
_SHORT = 2.0**-20  # a displacement within which a jump moves in a straight line
_WIDE = 2.0**-15  # beyond the tails of any jump
_LEAST_GAP = 2.0**-38  # over which a slope is measured
ROUGH = 2.0**-24  # of the span: that for a divisor, which may lose half its digits near a zero
_GAP, _INSET = 2.0**-10, 2.0**-20  # of an interval, as is the next
_MOST_GAP = 0.4  # at a half, a jump that is halfway up at an end would look like a parabola
_REACHES, _FURTHER = 8, 16.0  # a geometric series of distances, at which a place is examined
_RUNGS, _DEEPEST = 48, 1e-28  # another such series, inwards
_BLUR = 3  # the first of them at which rounding does not blur a jump
_LEAST_JUMP, _LEAST_LEVEL = 1e-9, 1e-7  # relative to the values
_NOISE = 1e-13  # of a level near zero


def local_scale(x: Array, span: Array) -> Array:
    """A length by which to judge distances near `x`. `FINEST` of it is many floats wide."""
    return np.maximum(np.clip(abs(x), 2.0**-10 * span, span), 100 * EPSILON / FINEST * abs(x))


def most_noise(tolerance: Array, size: Array) -> Array:
    """A bound on a derivative's rounding errors at a steep rise, past which it is NaN."""
    return np.maximum(25 * tolerance, 1e-9 * size)


class Interval(NamedTuple):
    width: Array
    before: Array  # the room in which the function may be evaluated, as is the next
    after: Array
    at: Callable[[Array], Arguments]  # stacked, for places that are measured in widths

    def stencil(self, least_gap: Array) -> Array:
        """The places of its ends, and of a point just outside each. It may lack room for those."""
        gap = np.clip(least_gap / self.width, _GAP, _MOST_GAP)
        before, after = (np.minimum(gap, room / self.width) for room in (self.before, self.after))
        inset = np.where(before > 0, 0, _INSET), np.where(after > 0, 0, _INSET)
        return np.stack([-before, inset[0], 1 - inset[1], 1 + after])


def slopes(places: Array, values: Array) -> list[Array]:
    """Before, across and after the interval of a stencil."""
    return [(values[k + 1] - values[k]) / (places[k + 1] - places[k]) for k in range(3)]


def _nears_zero(places: Array, divisors: Array, *, is_strict: Array) -> Array:
    """Whether one may, by its steepness, unless it runs plainly from one end to the other."""
    sizes = abs(divisors)
    before, across, after = slopes(places, sizes)
    is_steep = (2.5 * abs(before) > sizes[1]) | (2.5 * abs(after) > sizes[2])
    first, last = before / across, after / across
    is_plain = (np.minimum(first, last) >= 0) & (np.minimum(first, last) <= 1.5)
    is_plain = is_plain & (np.maximum(first, last) >= 0.75) & ~is_strict
    turns = abs(np.sign(divisors[1]) - np.sign(divisors[2])) > 0
    return np.any(turns | (is_steep & ~is_plain) | _enters_branch(divisors))


def _leaps(places: Array, levels: Array) -> Array:
    """Whether one changes by more than its slopes at the ends account for."""
    before, across, after = slopes(places, levels)
    most, least = np.fmax(np.fmax(before, after), 0), np.fmin(np.fmin(before, after), 0)
    excess = np.maximum(across - 1.25 * most, 1.25 * least - across)
    # A jump at an end, or just beyond, passes for a slope that would account for anything.
    gaps = np.diff(places)
    for own, other, gap in (before, after, gaps[0]), (after, before, gaps[2]):
        unexplained = gap * (abs(own) - 4 * abs(other)) - np.minimum(8 * gap, 0.25) * abs(across)
        excess = np.fmax(excess, unexplained)
    return np.any((excess > _LEAST_LEVEL * abs(levels[1]) + _NOISE) | _enters_branch(levels))


def _height(values: Array) -> Array:
    """Of a jump anywhere among Chebyshev's points. Of a polynomial of lower degree it is zero."""
    weights = 2.0 * (-1) ** np.arange(len(values))
    weights[[0, -1]] /= 2
    return abs(weights @ values)


def _enters_branch(values: Array) -> Array:
    return np.isnan(values[1]) != np.isnan(values[2])


def sign_changes(markers: Closure, interval: Interval, places: Array) -> Array:
    """For each two neighbours among the places, whether a marker has opposite signs there."""
    return _flips(vmap(markers)(*interval.at(places))).any(axis=1)


def _flips(values: Array) -> Array:
    return np.sign(values[:-1]) * np.sign(values[1:]) < 0


class Line(NamedTuple):
    """Arguments that change evenly, at a rate of 1 in the first."""

    point: Arguments
    slope: Arguments

    def at(self, distance: Array) -> Arguments:
        return tuple(x + distance * dx for x, dx in zip(self.point, self.slope, strict=True))


class Verdict(NamedTuple):
    jumps: Array
    marker: Array  # the index of one that moves with the jump
    speed: Array  # of that marker, along the line
    is_defined: Array  # false at a jump whose motion is not known
    is_steep: Array  # whether it jumps or not

    @staticmethod
    def none() -> Verdict:
        return Verdict(np.False_, NONE, np.float64(1), np.True_, np.False_)


class _Closeup(NamedTuple):
    """A function at ever smaller distances on both sides of a place that is no simple step.

    It may be a pulse or a peak that is too narrow to follow, and whose area changes.
    """

    rungs: Array  # the distances, inwards
    values: Array  # from left to right, as are the next two
    slopes: Array  # in the parameters
    marks: Array

    @staticmethod
    def of(
        f: Closure, markers: Closure, line: Line, centre: Array, reach: Array, change: Any
    ) -> _Closeup:
        def at(distance: Array) -> tuple[Array, Array, Array]:
            point = Line(line.at(centre), line.slope).at(distance)
            try:
                value, slope = along(lambda g, xs: flat(g(*xs)), (f, point), change)
            except TracingError:  # it has none in its variable
                value = flat(f(*point))
                slope = np.zeros(value.shape)
            return value, slope, markers(*point)

        least = np.maximum(16 * EPSILON * (abs(line.point[0]) + abs(centre)), _DEEPEST * reach)
        rungs = reach * (least / reach) ** np.linspace(0, 1, _RUNGS)
        return _Closeup(rungs, *vmap(at)(np.concatenate([-rungs, rungs[::-1]])))

    def has_edge(self, moves: Array, noise: Array) -> Array:
        """For each result, whether it leaps at the zero of one of the flagged markers."""
        steps = abs(np.diff(self.values, axis=0))
        least = 100 * np.fmax(steps[:-2], steps[2:]) + _LEAST_JUMP * abs(self.values[1:-2])
        has_zero = (_flips(self.marks) & moves).any(axis=1, keepdims=True)
        return np.any((steps[1:-1] > np.fmax(least, noise)) & has_zero[1:-1], axis=0)

    def has_peak(self, scale: Array) -> Array:
        """Whether inner rungs add more to the derivative than outer ones. At a pole they do not."""
        left, right = np.split(self.slopes, 2)
        shares = finite_or_zero(self.rungs[:, None] * abs(left + right[::-1]))
        least = _LEAST_JUMP * scale * finite_or_zero(abs(self.values[0])) + _NOISE
        return np.any(shares > 2 * shares[:2].max(axis=0) + least)


class Detector:
    """Tests for the hidden jumps of a function. Its results have no derivative."""

    def __init__(self, f: Closure) -> None:
        self.f = stop_gradient(f)
        self.divisors, self.levels = readings(self.f, DIVISORS), readings(self.f, LEVELS)
        self.results = readings(self.f, RESULTS)

    def __bool__(self) -> bool:
        """Whether there can be any."""
        return bool(self.divisors or self.levels or self.results)

    def suspects(
        self, interval: Interval, scale: Array, span: Array, is_strict: Array = np.False_
    ) -> Array:
        """Whether there may be one in an interval of the span. If strict, at any steep divisor."""
        found = np.False_
        tests = (
            (self.divisors, partial(_nears_zero, is_strict=is_strict), ROUGH * span),
            (self.levels, _leaps, _LEAST_GAP * scale),
        )
        for gauged, test, least_gap in tests:
            if gauged:
                places = interval.stencil(least_gap)
                found = found | test(places, vmap(gauged)(*interval.at(places)))
        return found

    def is_rough(self, interval: Interval, degree: int, least: Array) -> Array:
        """Whether a sealed result is no polynomial there, and `f` is so far from one too."""
        if not (results := self.results):
            return np.False_
        places = np.sin(np.linspace(0, np.pi / 2, degree + 1)) ** 2
        points = interval.at(np.clip(places, *interval.stencil(0.0)[1:3]))

        def is_uneven(values: Array) -> Array:
            floor = _LEAST_JUMP * abs(values).max(axis=0)
            return np.any(_height(values) > np.maximum(least, floor))

        def shows() -> Array:
            seems_so = is_uneven(vmap(lambda *xs: flat(self.f(*xs)))(*points))
            if solver_p not in self.f.program.primitives or not calls_python(self.f.program):
                return seems_so
            f = as_call(polished(self.f))
            return rarely(
                seems_so,
                lambda: is_uneven(scan(lambda _, xs: (None, flat(f(*xs))), None, points)[1]),
                lambda: np.False_,
            )

        values = vmap(results)(*points)
        is_odd = _height(values) > _LEAST_JUMP * abs(values[0]) + _NOISE
        enters_branch = np.isnan(values) != np.isnan(values[0])
        return cond(is_odd.any() | enters_branch.any(), shows, lambda: np.False_)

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
        reaches, count = margin * _FURTHER ** np.arange(_REACHES), _REACHES
        values, marks = vmap(lambda s: (flat(self.f(*line.at(s))), markers(*line.at(s))))(
            np.concatenate([-reaches, reaches])
        )
        # What an even slope leaves of a change is the same at any distance only across a step.
        changes = values[count:] - values[:count]
        heights = (_FURTHER * changes[:-1] - changes[1:]) / (_FURTHER - 1)
        least = _LEAST_JUMP * abs(values[0]) + abs(np.diff(heights, axis=0))
        # A sharp kink just beside the point leaves as much, in proportion to its distance.
        least += abs(values[1] - values[0] + values[count + 1] - values[count]) / (4 * _FURTHER)
        is_step = (abs(heights[:-1]) / 2 > least) & (reaches[2:, None] < scale / 4)
        is_smoothed = self._is_smoothed(line, _WIDE * scale, abs(changes[2]) / scale)
        is_step = is_step & ~is_smoothed
        # Where a guard hands over to a formula that cancels, its rounding errors look like a step.
        noise = CLEARLY * scatter(lambda s: self.f(*line.at(s)), reaches[1])
        is_step[0] &= ~(abs(heights[0]) < noise)
        # Rounding blurs some jumps, as that of `sin(u) / sqrt(1 - cos(u) ** 2)`.
        jumps = is_step[0].any()
        is_blurred = ~jumps & np.any(is_step[_BLUR] & ~(abs(heights[0]) < abs(heights[_BLUR]) / 2))

        rows = np.where(jumps, 0, _BLUR) + np.arange(2)
        lefts, rights = marks[rows], marks[rows + count]
        near, far = (rights - lefts) / reaches[rows, None]
        is_simple_zero = ((lefts[0] * rights[0] < 0) & (abs(far / near - 1) < 0.1))[:-1]
        marker, has_marker = np.argmax(np.append(is_simple_zero, True)), is_simple_zero.any()
        direction, drift = change(has_marker)
        speed = along(markers, *line)[1][marker]
        drifts = along(lambda g, xs: g(*xs), (markers, line.point), (direction, drift))[1]
        velocity = -drifts[marker] / speed

        # A marker may vanish there by chance, so see that the jump does go where it says.
        size = np.maximum(_SHORT, 64 * margin / scale) / np.maximum(abs(velocity) / scale, 1)
        pairs = zip(self.f.captured, direction, strict=True)
        moved = self.f.capturing(
            [x + size * dx if has_derivative(x.dtype) else x for x, dx in pairs]
        )
        beside = Line(Line(line.at(size * velocity), drift).at(size), line.slope)
        left, right = vmap(lambda s: flat(moved(*beside.at(s))))(reaches[1] * np.array([-1, 1]))
        follows = np.all(~is_step[0] | (abs(right - left - changes[1]) < 0.01 * abs(heights[0])))
        is_defined = np.where(jumps, follows, ~is_blurred | (has_marker & (velocity == 0)))

        offset = np.where(has_marker, -markers(*line.point)[marker] / speed, 0)
        in_frame = direction, Line(drift, line.slope).at(velocity)
        closeup = _Closeup.of(self.f, markers, line, offset, reaches[2], in_frame)
        has_peak = closeup.has_peak(scale) & ~is_step[:_BLUR].any()
        is_defined &= jumps | ~(
            has_peak | np.any(closeup.has_edge(drifts != 0, noise) & ~is_smoothed)
        )
        return Verdict(jumps, marker, speed, is_defined, is_step.any() & ~is_blurred)

    def _is_smoothed(self, line: Line, distance: Array, least: Array) -> Array:
        """Whether a custom rule gives a slope that `f` lacks, which then stands in for the jump."""

        def value(s: Array) -> Array:
            return flat(self.f(*line.at(s)))

        if not _has_rules(self.f):
            return np.False_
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


def is_overruled(f: Closure) -> bool:
    """Whether its slope may be false, so that moving nodes would change what a derivative means."""
    return readings(f, OVERRULED) is not None
