"""Pulses made of comparisons or kinks, as `abs(u) < w` is, which may lie between a solver's nodes.

One may add nothing to the value, and yet its derivative in its width is not small. A march through
an interval sets the zeros of the switching functions apart, and looks at each piece between two.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..api.conditionals import cond
from ..api.derivatives import stop_gradient
from ..api.loops import while_loop
from ..api.vmap import vmap
from ..frontend.staging.closure import Closure
from ..ir import TracingError
from .hidden_jumps import ROUGH, Arguments, Interval, slopes
from .support import EPSILON, NONE, ZERO, Array, along, finite_or_zero, flat, generic_direction
from .switches import all_switches, switching_functions

_PAD = 1 / 8  # of an interval, so that a pulse at its end stays in view until it is about that wide
_ENDS, _GAPS = np.array([0, 0, 1, 1]), np.array([-0.25, 0, 0, 0.25])
_AROUND = np.multiply.outer(2.0 ** np.arange(-4, 4), [-1, 1])  # of a piece's extent
_WIDE = 2.0**-10  # of the span. The function's own bend may hide how so wide a pulse stands out
_TALL = 16  # times what the function falls further out, which around a kink is just as much
_LEAST_HEIGHT = 1e-7  # of the value. The two sides of a guard agree that well
_MOST_TRIALS = 1024


class _March(NamedTuple):
    start: Array
    width: Array
    signs: Array  # the last that were not zero
    has_flipped: Array  # for each switch
    entry: Array = ZERO  # a place just before the last zero
    passed: Array = np.int64(-1)  # the switch of the last zero
    has_found: Array = np.False_
    is_likely: Array = np.False_  # by the slope, or by a switch that changes its sign and back
    trials: Array = NONE


def _dips(places: Array, values: Array) -> Array:
    """Whether each switching function is steep enough to reach zero, and may turn back."""
    sizes = abs(values)
    before, across, after = slopes(places, sizes)
    is_steep = (-2.5 * before > sizes[1]) | (2.5 * after > sizes[2])
    least = np.minimum(before / across, after / across)
    return is_steep & ~((least > 0) & (least <= 1.5))


class Pulses:
    """The test for them. It has no derivative."""

    def __init__(self, f: Closure, direction: list[Array], is_higher_order: Array) -> None:
        """`direction` is a generic change of what `f` captured."""
        self.f, self.direction = stop_gradient(f), direction
        self.is_higher_order = is_higher_order
        self.switches = all_switches(self.f)

    def __bool__(self) -> bool:
        return self.switches is not None

    def has_edge(self, start: Arguments, end: Arguments) -> Array:
        """Whether a switching function changes its sign between two points."""
        assert self.switches is not None
        return np.any(np.sign(self.switches(*start)) * np.sign(self.switches(*end)) < 0)

    def lie_in(self, interval: Interval, span: Array, least: Array) -> tuple[Array, Array]:
        """Whether one taller than `least` is in or beside an interval, and whether one may be."""
        if (switches := self.switches) is None:
            return np.False_, np.False_
        before, after = interval.before / interval.width, interval.after / interval.width
        inner = interval.stencil(0.0)[1:3]  # clear of an end of the span, which may be singular
        low, high = inner[0] - np.minimum(before, _PAD), inner[1] + np.minimum(after, _PAD)
        ends = interval.at(np.arange(2.0))[0]
        finest = EPSILON * np.maximum(abs(ends).max() / abs(ends[1] - ends[0]), 2)

        def trial(state: _March) -> _March:
            start, end = state.start, np.minimum(state.start + state.width, high)
            width = end - start
            outside = start + width * (_ENDS + _GAPS)
            has_room = (outside > -before) & (outside < 1 + after)
            places = _ENDS + np.where(has_room, _GAPS, -_GAPS / 256)
            values = vmap(switches)(*interval.at(start + width * places))
            old, new = np.where(values[1] == 0, state.signs, np.sign(values[1])), np.sign(values[2])
            flips, zeros = old * new < 0, values[1] / (values[1] - values[2])
            spread = np.where(flips, zeros, 0).max() - np.where(flips, zeros, 1).min()
            may_dip = np.any(_dips(places, values) & ~flips)
            is_plain = ~((spread * width > finest / 4) | may_dip) | (width <= finest)
            has_zero = is_plain & flips.any()
            which, extent = np.argmax(flips), end - state.entry
            part = extent * interval.width / span
            returns = (
                has_zero
                & np.any(flips & state.has_flipped)
                & (width * interval.width > _WIDE * span)
            )

            def matters() -> Array:
                edges = np.stack([state.passed, which])
                change = self._widening(interval, np.stack([start, end]), edges) / span
                return self._stands_out(
                    interval, start + extent * np.append(0, _AROUND), part, change, least
                )

            is_bounded = has_zero & (state.passed >= 0)
            in_value, in_slope = cond(is_bounded, matters, lambda: np.zeros(2, bool))
            return _March(
                np.where(is_plain, end, start),
                np.where(is_plain, 2 * width, width / 2),
                np.where(is_plain & (new != 0), new, old),
                state.has_flipped | (has_zero & flips),
                np.where(has_zero, start, state.entry),
                np.where(has_zero, which, state.passed),
                in_value,
                state.is_likely | returns | in_slope,
                state.trials + 1,
            )

        def goes_on(state: _March) -> Array:
            return (state.start < high) & ~state.has_found & (state.trials < _MOST_TRIALS)

        signs = np.zeros(vmap(switches)(*interval.at(low[None])).shape[1:])
        end = while_loop(goes_on, trial, _March(low, high - low, signs, signs != 0))
        return end.has_found, end.has_found | end.is_likely

    def _widening(self, interval: Interval, places: Array, edges: Array) -> Array:
        """How fast the zeros of two switches move apart, each judged from a place near it."""
        ends = interval.at(np.arange(2.0))
        flow = tuple((x[1] - x[0]) / interval.width for x in ends)
        groups = [g for flag in (False, True) if (g := switching_functions(self.f, kinks=flag))]
        anywhere = (0.0, *generic_direction([x[0] for x in ends[1:]], [True] * len(ends[1:])))

        def velocity(edge: Array, *xs: Array) -> tuple[Array, Array]:
            def switch(f: Closure, xs: Arguments) -> Array:
                return np.concatenate([g.capturing(f.captured)(*xs) for g in groups])[edge]

            still = [np.zeros(x.shape) for x in self.direction]
            drift, speed = (
                along(switch, (self.f, xs), change)[1]
                for change in [(self.direction, anywhere), (still, flow)]
            )
            return drift / speed, (drift == 0) & (speed == 0)

        try:
            (first, second), is_flat = vmap(velocity)(edges, *interval.at(places))
        except TracingError:
            return np.inf
        return np.where(is_flat.any(), 0, abs(first - second))

    def _stands_out(
        self, interval: Interval, places: Array, part: Array, change: Array, least: Array
    ) -> Array:
        """Whether the value does, and the slope, in that part of the span and with that change.

        A pulse whose height is a parameter at zero shows only in the slope.
        """

        weight = np.where(self.is_higher_order, 1, np.fmin(part + change, 1))

        def at(*xs: Array) -> Array:
            try:
                value, slope = along(lambda f: flat(f(*xs)), (self.f,), (self.direction,))
            except TracingError:
                return weight * flat(self.f(*xs))[None]
            return np.stack([weight * value, (part > ROUGH) * part * finite_or_zero(slope)])

        before, after = interval.before / interval.width, interval.after / interval.width
        values = vmap(at)(*interval.at(np.clip(places, -before, 1 + after)))
        around = values[1:].reshape(*_AROUND.shape, *values.shape[1:])
        means, changes = around.mean(axis=1), around[:, 1] - around[:, 0]
        falls, near = abs(np.diff(means, axis=0)), means[:-2]
        # What an even slope leaves of the change across the place is the height of a step.
        steps = abs(2 * changes[:-1] - changes[1:])
        allowed = _TALL * (falls[:-1] + falls[1:]) + steps[:-1] + _LEAST_HEIGHT * abs(near)
        is_tall = abs(values[0] - near) > allowed + least
        # Between any two kinks the slope may stand out, so it counts only if the value is smooth.
        bend, fall = values[0, 0] - near[:, 0], near[:, 0] - means[1:-1, 0]
        is_smooth = abs(3 * bend - fall) <= abs(fall) / 64 + 64 * EPSILON * abs(near[:, 0])
        return np.stack([is_tall[:, 0].any(), np.any(is_tall[:, -1] & is_smooth)])
