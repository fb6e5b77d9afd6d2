"""The choice of the second integration's steps, and of how they move. It has no derivative."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ...api.conditionals import cond
from ..rounding import may_cancel
from ..support import EPSILON, Array, pick
from .chatter import Swings
from .crossings import Crossing, Switches
from .frames import Turn
from .integration import Problem, Report, Settings, Solution, Status, Stepper
from .lookout import Effort, Lookout
from .probe import STILL, Probe
from .rises import Course, Rises
from .snags import Tour
from .stepping import Position, Step, System, advance, least_size

# Where `sqrt(max(x, 0))` sets in, the derivative's rate is infinite, and no step is short enough
# for a tight tolerance. Steps that are this near the least size have a looser one.
_TINY, _LOOSE_TOLERANCE = 1e4, 1e-5


class Trail(NamedTuple):
    at: Position  # with the probe's rows
    is_sound: Array
    effort: Effort
    course: Course
    tour: Tour | None
    swings: Swings | None


class Plan(NamedTuple):
    step: Step
    crossing: Crossing | None
    turn: Turn | None
    crosses: Array  # a jump of either kind
    settles: Array = np.False_  # its end is to be at a fixed time
    is_in_rise: Array = np.False_


class Scout:
    def __init__(
        self, settings: Settings, problem: Problem, probe: Probe, found: tuple[Solution, Report]
    ) -> None:
        (solution, self.report), self.problem = found, problem
        self.kind, algebra, rates = (
            settings.method.for_derivatives(),
            settings.algebra,
            probe.rates(),
        )
        rtol = np.maximum(self.kind.margin * problem.rtol, 100 * EPSILON)
        atol = self.kind.margin * problem.atol

        def jacobian(t: Array, rows: Array) -> Array:
            return algebra.jacobian(probe.rate, t, rows[0])

        self.system = System(partial(rates, STILL), jacobian, rtol, atol, algebra)
        self.first = Stepper(problem, settings)
        self.method, self.switches = self.kind(self.system), Switches(probe, self.system)
        self.lookout = Lookout(probe, self.method, problem._replace(stop=solution.t_end))
        if self.lookout:
            sizes = abs(np.vstack([problem.y0, self.report.samples.y, solution.y_end])).max(axis=0)
            ends = problem.start, solution.t_end - problem.start
            self.rises = Rises(
                probe, rates, self.method, self.lookout.markers, *ends, atol / rtol + sizes
            )

    def start(self, change: Array) -> Trail:
        t, size = self.problem.start, self.report.first_size
        rows = np.stack([self.problem.y0, change, np.zeros(change.shape)])
        memory = self.method.remember(t, rows, self.system.rate(t, rows), size)
        is_sound = self.report.status != Status.FAILED.value
        tour = self.report.snags and Tour.of(self.report.snags)
        swings = Swings.none(self.switches.count()) if self.switches.jumps else None
        at = Position(t, rows, size, np.False_, memory)
        return Trail(at, is_sound, Effort(t), Course(), tour, swings)

    def attempt(self, trail: Trail, bound: Array) -> tuple[Trail, Plan]:
        """Try a step towards `bound`, and no further."""
        (at, is_sound, effort, course, tour, swings), lookout = trail, self.lookout
        if tour and (snags := self.report.snags):
            tour, at = tour.visit(snags, at, self.first.step)
            bound = tour.bound(snags, at.t, bound)
        system, most_size, crossing, turn = self.system, self.problem.most_size, None, None
        size = np.minimum(np.minimum(at.size, most_size), abs(bound - at.t))
        if self.switches.groups:
            h = self.switches.foreseeable(at, np.copysign(size, bound - at.t))
            most_size, size = np.where(abs(h) < size, abs(h), most_size), abs(h)
            crossing = self.switches.next_crossing(at, h, course.frame.lead)
            most_size, is_sound = np.minimum(most_size, crossing.most_size), ~crossing.is_undefined
        if lookout:
            is_close = effort.was_suspect & self.rises.is_sharp(at)
            if crossing:  # the steps will move with it, and the probe must do as they do
                is_close |= np.isfinite(crossing.distance) & course.frame.is_moving
            at, course, turn = self.rises.approach(at, course, is_close)
            system = lookout.muted(self.rises.system(system, at, course), at.t, size, effort)
        if crossing:
            slack = (size < _TINY * least_size(at.t)) * _LOOSE_TOLERANCE / np.max(system.rtol)
            system = system._replace(slack=[np.maximum(slack, x) for x in system.slack])

        step = advance(self.kind(system), at, bound, most_size)
        if lookout:
            step, is_located, effort = lookout.review(step, effort)
        plan = Plan(step, crossing, None, crossing.is_met_by(step) if crossing else np.False_)
        if crossing and swings:
            swings = swings.after(at.t, crossing, plan.crosses)
            is_sound = is_sound & ~swings.are_lost
        if crossing and lookout and may_cancel(self.rises.probe.rate):
            across = partial(self.rises.across, at, crossing, course)
            course = cond(plan.crosses, across, lambda: course)
        if turn:
            jump, is_defined = lookout.judge(at, is_located, course.frame.lead)
            is_sound = is_sound & is_defined & ~effort.is_wasted
            effort = effort._replace(last_jump=np.where(jump.is_due, at.t, effort.last_jump))
            plan, course = self._with_turn(plan, turn, jump, course), self.rises.after(step, course)
        return Trail(step.end, is_sound & ~step.is_stuck, effort, course, tour, swings), plan

    def _with_turn(self, plan: Plan, rise: Turn, jump: Turn, course: Course) -> Plan:
        """Steps stop moving as soon as they can, since a steep rise later on would magnify that."""
        turn = pick(jump.is_due, jump, rise._replace(is_due=rise.is_due & ~plan.crosses))
        step, crosses, is_in_rise = plan.step, plan.crosses | jump.is_due, course.frame.is_moving
        is_clear = ~crosses & ~is_in_rise & ~self.rises.is_sharp(step.start)
        return Plan(
            step, plan.crossing, turn, crosses, step.attempt.is_accepted & is_clear, is_in_rise
        )

    def has_succeeded(self, trail: Trail) -> Array:
        is_accurate = self.rises.is_accurate(trail.at, trail.course) if self.lookout else True
        return trail.is_sound & is_accurate
