"""The accuracy of the derivatives across steep rises, which small steps give away.

The steps move with a rise if they can. Two at one place may move apart, and then a peak is left.
Its errors stay once it has cancelled, so they are judged by the derivative's size away from it.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...frontend.staging.closure import Closure
from ..hidden_jumps import SHARP, Line, is_overruled, local_scale, most_noise
from ..rounding import most_scatter
from ..support import EPSILON, ZERO, Array, finite_or_zero, pick, rarely
from .crossings import Crossing
from .frames import Frame, Outlook, Turn, largest, turned
from .probe import Probe
from .stepping import Method, Position, Step, System

_SMALL = 0.5  # of a typical step
_REACH = 4096  # steps, within which a marker's zero is taken for a rise that nothing else shows
_GROWTH = 16  # of a derivative in a typical step, beyond which it may be a peak


class Course(NamedTuple):
    """What the steps so far tell. The arrays have an element for each row of the probe."""

    frame: Frame = Frame()
    steps: Array = ZERO  # one that was cut short counts in part
    is_steep: Array = np.False_  # a row changed at a pace that doubles it in a typical step
    levels: Array = np.ones(3)  # the largest sizes, but for peaks
    noise: Array = np.zeros(3)  # the most that rounding a time may have cost


class Rises(NamedTuple):
    probe: Probe
    rates: Closure  # of the probe's rows, given a frame's lead
    method: Method
    markers: Closure
    start: Array
    span: Array  # which has a sign
    unit: Array  # the size of each element of the state

    def _typical_step(self, at: Position, course: Course) -> Array:
        return abs(at.t - self.start) / np.maximum(course.steps, 1)

    def is_sharp(self, at: Position) -> Array:
        return at.size <= SHARP * local_scale(at.t, abs(self.span))

    def _is_small(self, at: Position, course: Course) -> Array:
        return (at.size < _SMALL * self._typical_step(at, course)) | self.is_sharp(at)

    def _noise(self, at: Position, rates: Array) -> Array:
        return EPSILON * np.maximum(abs(at.t), abs(at.t - self.start)) * largest(rates, self.unit)

    def approach(
        self, at: Position, course: Course, is_close: Array
    ) -> tuple[Position, Course, Turn]:
        """Choose the frame of the next step, which `is_close` to a marker's zero if it is told."""
        probe, frame, is_small = self.probe, course.frame, self._is_small(at, course)
        stop = Turn(frame.is_moving, np.int64(self.markers.program.outputs[0].size - 1), ZERO + 1)

        rtol = np.min(self.method.system.rtol)

        def look() -> tuple[Turn, Array]:
            rates = self.rates(frame.lead, at.t, at.y)
            if not probe.moves_time:
                return stop, rates
            outlook = Outlook.of(probe, self.markers, at, frame, rates)
            measures = at.y[1], self.unit, self._typical_step(at, course)
            calmest = outlook.calmest(*measures)
            if is_overruled(probe.rate):  # a false slope does no harm on the very shortest steps
                return pick(self.is_sharp(at), calmest, stop), rates
            nearest = outlook.nearest(np.copysign(_REACH * at.size, self.span))
            # The second derivative may peak while the first is still calm.
            is_noisy = np.any(self._noise(at, rates) > rtol * course.levels) & ~frame.is_moving
            stays = is_small | outlook.needs(frame, *measures)
            is_blind = is_close | (is_noisy & ~calmest.is_due)
            return pick(stays, pick(is_blind & nearest.is_due, nearest, calmest), stop), rates

        is_alert = (is_small & course.is_steep) | is_close | frame.is_moving
        turn, rates = cond(is_alert, look, lambda: (stop, np.zeros(at.y.shape)))

        def change() -> tuple[Position, Frame, Array]:
            rows, new = turned(probe, self.markers, at, frame, turn, rates)
            f = self.rates(new.lead, at.t, rows)
            return at._replace(y=rows, memory=self.method.with_rate(at.memory, f)), new, f

        if probe.moves_time:
            at, frame, rates = rarely(turn.is_due, change, lambda: (at, frame, rates))
        noise = np.maximum(course.noise, self._noise(at, rates))
        return at, course._replace(frame=frame, noise=noise), turn

    def system(self, system: System, at: Position, course: Course) -> System:
        """In the frame, and with a tolerance that no peak loosens, as far as rounding allows."""
        sizes, rtol = np.maximum(largest(at.y, self.unit), 1), np.min(system.rtol)
        wanted = np.maximum(course.levels, course.noise / 100 / rtol) / sizes
        slack = np.clip(wanted, 100 * EPSILON / rtol, 1)[1:]
        return system._replace(rate=partial(self.rates, course.frame.lead), slack=slack)

    def after(self, step: Step, course: Course) -> Course:
        start, end, taken = step.start, step.end, abs(step.end.t - step.start.t)
        part = finite_or_zero(taken / self._typical_step(end, course))
        sizes, changes = largest(np.stack([end.y, end.y - start.y]), self.unit)
        may_peak = self._is_small(start, course) | course.frame.is_moving
        most = np.where(may_peak, (1 + _GROWTH * part) * course.levels, np.inf)
        return course._replace(
            steps=course.steps + np.fmin(taken / start.size, 1),
            is_steep=np.where(taken > 0, np.any(changes > part * sizes), course.is_steep),
            levels=np.maximum(course.levels, np.minimum(sizes, most)),
        )

    def across(self, at: Position, crossing: Crossing, course: Course) -> Course:
        """With the rounding errors in the height of a jump, which its term has too."""
        point = at.t, at.y[0]
        line = Line(point, (1.0, self.probe.rate(*point)))
        scale = np.maximum(abs(at.t), abs(self.span))
        errors = most_scatter(self.probe.rate, line.at, scale)
        noise = largest(errors * finite_or_zero(crossing.velocity), self.unit)
        return course._replace(noise=np.maximum(course.noise, [0, noise, 0]))

    def is_accurate(self, at: Position, course: Course) -> Array:
        """At the end, whether rounding has left the derivatives near their tolerance."""
        sizes = np.maximum(course.levels, largest(at.y, self.unit))
        rtol = np.max(self.method.system.rtol) / self.method.margin
        return np.all(course.noise <= most_noise(rtol * sizes, sizes))
