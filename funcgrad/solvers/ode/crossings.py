"""Steps across a jump of the rate, whose time may move with the parameters.

Control of the error makes such a step tiny. Just before it comes a step of length zero, whose
length has the derivative that keeps the jump a fixed way ahead. The steps then move with the jump,
and their derivatives of every order are right.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import fori_loop, while_loop
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure
from ..support import ORDERS, ZERO, Array, along, generic_direction
from ..switches import switching_functions
from .probe import Probe
from .runge_kutta import BogackiShampine3
from .stepping import Position, Rate, Step, System, least_size

_REACH = 1.5  # steps
_WINDOW = 0.05  # steps, on either side of a switch
_MOST_ERROR = 16  # tolerances, in the term of a jump


class Crossing(NamedTuple):
    """The next switch along the tangent to the solution."""

    distance: Array  # in time
    switch: Array
    speed: Array  # of its switching function
    most_size: Array  # of a step that meets no other switch, where that matters
    velocity: Array  # of its time, as the probe has it
    is_undefined: Array  # two jumps coincide but move apart, or the solution slides along one
    blur: Array  # how far the tolerance of the state may shift its time, if the rate jumps there

    def is_met_by(self, step: Step) -> Array:
        return step.attempt.is_accepted & (step.h != 0) & (self.distance <= _REACH * abs(step.h))


class Switches:
    def __init__(self, probe: Probe, system: System) -> None:
        self.probe, self.system = probe, system
        jumps, kinks = (switching_functions(probe.rate, kinks=flag) for flag in (False, True))
        self.jumps = jumps
        # A kink in the rate is a jump in its derivative, which matters from the second order.
        pairs = (jumps, True), (kinks, probe.is_higher_order)
        self.groups = [(functions, matters) for functions, matters in pairs if functions]

    def _values(self, captured: list[Array], t: Array, y: Array) -> Array:
        found = [f.capturing(captured)(t, y) for f, _ in self.groups]
        pairs = zip(found, self.groups, strict=True)
        return np.concatenate([np.where(matters, x, np.nan) for x, (_, matters) in pairs])

    def _speeds(self, t: Array, y: Array, f: Array) -> Any:
        return along(lambda t, y: self._values(self.probe.rate.captured, t, y), (t, y), (1.0, f))

    def count(self) -> int:
        return sum(f.program.outputs[0].size for f, _ in self.groups)

    def _uncertainty(self, at: Position, switch: Array) -> Array:
        """What the tolerance of the state leaves open of a switching function."""
        (weights,) = generic_direction([np.zeros(at.y[0].shape)], [True])
        error = weights * self.system.scale(at.y[0])
        values = partial(self._values, self.probe.rate.captured, at.t)
        return abs(along(values, (at.y[0],), (error,))[1][switch])

    def foreseeable(self, at: Position, h: Array) -> Array:
        """That step, halved until no switch of a jump in it is too curved for its tangent."""
        if (jumps := self.jumps) is None:
            return h
        point, f = (at.t, at.y[0]), self.probe.rate(at.t, at.y[0])
        values, speeds = along(jumps, point, (1.0, f))

        def is_misjudged(h: Array) -> Array:
            later, pace = along(jumps, (at.t + h, at.y[0] + h * f), (1.0, f))
            ahead, behind = -values / speeds / h, later / pace / h
            # One that leaps over zero, as that of `floor` does at a half, leads away from it.
            crosses = (np.sign(values) * np.sign(later) < 0) & ((ahead > 0) | (behind > 0))
            is_off = ~(abs(ahead - values / (values - later)) < _WINDOW / 2)
            return np.any(crosses & is_off) & (abs(h) > 100 * least_size(at.t))

        return while_loop(is_misjudged, lambda h: h / 2, h)

    def next_crossing(self, at: Position, h: Array, lead: Array) -> Crossing:
        slope = self.system.rate(at.t, at.y)
        values, speeds = self._speeds(at.t, at.y[0], slope[0])
        distances = -values / speeds * np.sign(h)
        is_near = (distances >= 0) & (distances <= _REACH * abs(h))
        distances = np.where(is_near, distances, np.inf)
        first = np.argmin(distances)

        def motion(t: Array, rows: Array) -> Array:
            point = t, rows[0], rows[1], lead[0]
            return np.concatenate([self.probe.slope(f, *point)[1] for f, _ in self.groups])

        def inspect() -> tuple[Array, Array, Array, Array]:
            window = _WINDOW * abs(h)
            low, high = distances[first], np.where(is_near, distances, 0).max()
            offsets = np.stack([low, low, high, high, low]) + window * np.array([-2, -1, 1, 2, 1])
            offsets = np.sign(h) * np.maximum(offsets, 0)
            t, y = at.t + offsets, at.y + offsets[:, None, None] * slope
            rates = vmap(self.system.rate)(t, y)
            before, across, after = abs(np.diff(rates[:4, :2], axis=0))
            smooth = 4 * np.maximum(before, after) * (2 + (high - low) / window)
            by_row = np.any(across > smooth + 1e-10 * abs(rates[1, :2]), axis=1)
            jumps = by_row[0] | (by_row[1] & self.probe.is_higher_order)

            velocities = motion(at.t, at.y) / speeds - lead[0]
            differs = abs(velocities - velocities[first]) > 1e-3 * abs(velocities[first])
            most = np.where(jumps & differs, distances, np.inf).min() / 2
            turned = self._speeds(t[2], y[2, 0], rates[2, 0])[1][first] / speeds[first]
            is_tiny = abs(at.y[0] - y[2, 0]) < 1000 * self.system.scale(at.y[0])
            # Past a later switch, such as the kink of `abs(u) < w`, it may turn back by itself.
            slides = by_row[0] & (turned < -1e-3) & is_tiny.all() & (high - low <= window)
            is_undefined = slides | (most < 100 * least_size(at.t))

            # A slight jump allows long steps, over which a curved switch changes its pace.
            then, rows = at.t + np.sign(h) * low, at.y + np.sign(h) * low * slope
            pace = motion(then, rows)[first] / self._speeds(then, rows[0], slope[0])[1][first]
            error = across[0] * abs(pace - lead[0] - velocities[first])
            is_curved = np.any(error > _MOST_ERROR * self.system.scale(at.y[1]))
            is_far = is_curved & (low > 100 * least_size(at.t))
            most = np.minimum(most, np.where(is_far, low / 2, np.inf))
            # A later switch may undo the first one's jump, and no node need lie between them.
            alone = abs(rates[4, 0] - rates[1, 0]) - 16 * np.maximum(before[0], after[0])
            is_undone = np.any(alone > 1e-7 * abs(rates[1, 0])) & (high - low > window) & ~by_row[0]
            most = np.minimum(most, np.where(is_undone, low + window, np.inf))
            blur = by_row[0] * self._uncertainty(at, first) / abs(speeds[first])
            return most, -velocities[first], is_undefined, blur

        found = cond(is_near.any(), inspect, lambda: (np.float64(np.inf), ZERO, np.False_, ZERO))
        return Crossing(distances[first], first, speeds[first], *found)

    def shift(
        self, rate: Closure, t: Array, y: Array, step: Step, crossing: Crossing
    ) -> tuple[Array, Array]:
        """The start of a step, moving with the switch that it may cross."""

        def switch(t: Array, y: Array) -> Array:
            return self._values(rate.captured, t, y)[crossing.switch]

        count = crossing.is_met_by(step) * np.where(self.probe.is_higher_order, ORDERS, 1)
        return keep_pace(rate, switch, crossing.speed, count, t, y)


def keep_pace(
    rate: Closure, switch: Rate, speed: Array, count: Array, t: Array, y: Array
) -> tuple[Array, Array]:
    """Take so many steps of length zero, after which the switching function has no derivative."""

    def follow(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        t, y = state
        value = switch(t, y)
        nothing = (stop_gradient(value) - value) / speed
        return t + nothing, BogackiShampine3.step(rate, t, y, nothing, rate(t, y))[0]

    return fori_loop(0, count, follow, (t, y))
