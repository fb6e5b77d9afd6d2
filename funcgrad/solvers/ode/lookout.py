"""Steps that close in on the rate's hidden jumps and steep rises, which their errors may miss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure
from ..hidden_jumps import (
    FINEST,
    ROUGH,
    Detector,
    Interval,
    Line,
    Verdict,
    local_scale,
    most_noise,
    sign_changes,
    slopes,
)
from ..pulses import Pulses
from ..support import NONE, ORDERS, ZERO, Array, generic_direction, pick, rarely
from .crossings import keep_pace
from .frames import Turn
from .integration import Problem
from .peaks import hides_peak
from .probe import Probe
from .stepping import Method, Position, Step, System, least_size

_NEGLIGIBLE = 0.01  # of the tolerance, for what a jump could add over the whole span
_DEGREE, _LEAST_HEIGHT = 8, 16  # of a polynomial that fits the rate, and of a jump, in tolerances
_LEAST_EDGE = 16  # least sizes: a step across an edge of a pulse need be no shorter
_MOST_DOUBTS, _HEADWAY = 2000, 1e-6  # so many suspect steps must cover this part of the span


class Pulse(NamedTuple):
    """The last attempt that held one."""

    time: Array = ZERO
    width: Array = ZERO
    is_lost: Array = np.False_  # one was too narrow for the digits of its time


class Effort(NamedTuple):
    """Suspect steps since a time. A solution that slides along a jump has no end of them."""

    since: Array
    doubts: Array = NONE
    last_jump: Array = np.float64(np.inf)  # its time
    was_suspect: Array = np.False_  # the last attempt, even if it failed anyway
    pulse: Pulse = Pulse()

    @property
    def is_wasted(self) -> Array:
        return (self.doubts > _MOST_DOUBTS) | self.pulse.is_lost


class Lookout:
    def __init__(self, probe: Probe, method: Method, problem: Problem) -> None:
        self.probe, self.method, self.problem = probe, method, problem
        self.detector, self.span = Detector(probe.rate), abs(problem.stop - problem.start)
        self.pulses = Pulses(probe.rate, probe.direction, probe.is_higher_order)
        if self.detector:
            self.markers = self.detector.markers(problem.start, problem.y0)

    def __bool__(self) -> bool:
        return bool(self.detector)

    def muted(self, system: System, t: Array, size: Array, effort: Effort) -> System:
        """Steps that move with a jump need not resolve its slope, which they may be unable to."""
        is_muted = np.maximum(size, abs(t - effort.last_jump) / 4) <= FINEST * local_scale(
            t, self.span
        )
        is_kept = ~is_muted | (np.arange(3)[:, None] == 0)
        return system._replace(rate=lambda t, rows: np.where(is_kept, system.rate(t, rows), 0))

    def review(self, step: Step, effort: Effort) -> tuple[Step, Array, Effort]:
        """The step, which is rejected if it is suspect and can be halved, and whether it cannot."""
        start, end, size = step.start, step.end, abs(step.h)
        scale = local_scale(start.t, self.span)
        # A step may dip across a jump and come back, so the chord is not enough.
        changes = np.stack([end.y[0] - start.y[0], step.attempt.polynomial[0][0]])

        def on_either(test: Callable[[Interval], Array]) -> Array:
            return vmap(lambda change: test(self._interval(step, change, scale)))(changes).any()

        is_suspect = on_either(lambda x: self.detector.suspects(x, scale, self.span))
        # A stencil keeps clear of the ends of the span, where the rate may be singular.
        chord = self._interval(step, changes[0], scale)
        is_suspect |= cond(
            np.minimum(chord.before, chord.after) <= 0,
            lambda: sign_changes(self.markers, chord, chord.stencil(0.0))[::2].any(),
            lambda: np.False_,
        )
        effort = effort._replace(was_suspect=is_suspect)
        least, is_taken = self.method.system.scale(start.y[0]) / self.span, step.attempt.is_accepted

        def matters() -> Array:
            return cond(
                on_either(lambda x: self._matters(x, least)),
                lambda: np.True_,
                lambda: hides_peak(self.detector, self.markers, chord, least),
            )

        is_suspect = cond(is_taken & (size > 0) & is_suspect, matters, lambda: np.False_)
        if self.detector.results:
            arc = self._interval(step, changes[0], scale, changes[1] - changes[0])
            is_suspect |= cond(
                is_taken & (size > 0),
                lambda: self.detector.is_rough(arc, _DEGREE, _LEAST_HEIGHT * least),
                lambda: np.False_,
            )
        is_at_edge = np.False_
        if self.pulses:
            has_pulse, is_at_edge, pulse = self._meet_pulse(step, chord, least, effort.pulse)
            is_suspect, effort = is_suspect | (is_taken & has_pulse), effort._replace(pulse=pulse)
        is_refused = (is_suspect & (size > FINEST * scale)) | (is_taken & is_at_edge)
        end = Position(
            np.where(is_refused, start.t, end.t),
            np.where(is_refused, start.y, end.y),
            np.where(is_refused, size / 2, end.size),
            is_refused | end.was_rejected,
            self.method.retract(is_refused, start.memory, end.memory),
        )
        attempt = step.attempt._replace(is_accepted=step.attempt.is_accepted & ~is_refused)
        is_past = abs(end.t - effort.since) > _HEADWAY * self.span
        since, doubts = pick(is_past, (end.t, NONE), (effort.since, effort.doubts + is_suspect))
        effort = effort._replace(since=since, doubts=doubts)
        return step._replace(end=end, attempt=attempt), is_suspect & ~is_refused, effort

    def _interval(self, step: Step, change: Array, scale: Array, bend: Array = None) -> Interval:
        """A line from a step's start. It is no shorter than the finest, to see the whole rise."""
        start = step.start
        before, ahead = abs(start.t - self.problem.start), abs(self.problem.stop - start.t)
        width = np.minimum(np.maximum(abs(step.h), FINEST * scale), ahead)

        def at(places: Array) -> tuple[Array, Array]:
            parts = places * (width / abs(step.h))
            y = start.y[0] + parts[:, None] * change
            arch = 0 if bend is None else np.maximum(parts * (1 - parts), 0)[:, None] * bend
            return start.t + parts * step.h, y + arch

        return Interval(width, before, ahead - width, at)

    def _meet_pulse(
        self, step: Step, chord: Interval, least: Array, last: Pulse
    ) -> tuple[Array, Array, Pulse]:
        """Whether a step may hold one, whether it is too long for an edge, and the latest.

        Control of the error allows steps as long as a slight pulse, and misjudges its kinks.
        """
        t, size = step.start.t, abs(step.h)

        def at(places: Array) -> tuple[Array, Array]:
            """The solution may graze a switch that its chord does not."""
            times, y = chord.at(places)
            return times, np.where(chord.width > size, y, vmap(step.interpolate)(times))

        path = chord._replace(at=at)
        is_met, may_be_met = cond(
            size > 0,
            lambda: self.pulses.lie_in(path, self.span, least),
            lambda: (np.False_, np.False_),
        )
        rtol, floor = np.min(self.method.system.rtol), _LEAST_EDGE * least_size(t)
        is_long = (abs(t - last.time) < 2 * last.width) & (
            size > np.maximum(rtol * last.width, floor)
        )
        ends = (t, step.start.y[0]), (t + step.h, step.attempt.y[0])
        is_at_edge = cond(is_long, lambda: self.pulses.has_edge(*ends), lambda: np.False_)
        is_lost = last.is_lost | (is_met & (floor > most_noise(rtol * size, 1e4 * size)))
        return may_be_met, is_at_edge, Pulse(*pick(is_met, (t, chord.width), last[:2]), is_lost)

    def _matters(self, interval: Interval, least: Array) -> Array:
        """Whether the rate leaves room for a jump that is not lost in the tolerance."""
        places = interval.stencil(ROUGH * self.span)
        first, across, last = slopes(places, vmap(self.probe.rate)(*interval.at(places)))
        first, last = np.where(np.isnan(first), last, first), np.where(np.isnan(last), first, last)
        # Around a kink, the change is anywhere between the two slopes.
        allowed = np.clip(abs(first - last) / 2, _NEGLIGIBLE * least, least / _NEGLIGIBLE)
        return np.any(abs(across - (first + last) / 2) > allowed)

    def judge(self, start: Position, is_located: Array, lead: Array) -> tuple[Turn, Array]:
        """The turn that follows a jump in a step, and whether there is a derivative."""
        probe, point = self.probe, (start.t, start.y[0])

        def examine() -> Verdict:
            scale, line = local_scale(start.t, self.span), Line(point, (1.0, probe.rate(*point)))

            def change(has_marker: Array) -> Any:
                # The probe may lack what jumps add, and so be zero where the derivative is not.
                (anywhere,) = generic_direction([start.y[0]], [True])
                at_fixed_time = start.y[1] - lead[0] * line.slope[1]
                return probe.direction, (0.0, np.where(has_marker, at_fixed_time, anywhere))

            return self.detector.examine(self.markers, line, 4 * FINEST * scale, scale, change)

        verdict = rarely(is_located, examine, Verdict.none)
        turn = Turn(verdict.jumps, verdict.marker, verdict.speed)
        if probe.moves_time:
            return turn, verdict.is_defined
        is_fixed = verdict.marker == self.markers.program.outputs[0].size - 1
        return turn._replace(is_due=np.False_), verdict.is_defined & (is_fixed | ~verdict.jumps)

    def shift(self, rate: Closure, t: Array, y: Array, turn: Turn) -> tuple[Array, Array]:
        """A step's start, moving with the marker of a turn that is due."""

        def switch(t: Array, y: Array) -> Array:
            return self.markers.capturing(rate.captured)(t, y)[turn.marker]

        def follow() -> tuple[Array, Array]:
            count = np.where(self.probe.is_higher_order, ORDERS, 1)
            return keep_pace(rate, switch, turn.speed, count, t, y)

        return rarely(turn.is_due, follow, lambda: (t, y)) if self.probe.moves_time else (t, y)
