"""The derivatives of an ODE's solution, from a second integration that is differentiated.

Its steps are chosen for the solution and a `Probe` of its derivatives, and are then constants.
Reverse mode transposes those steps, so it is as stable as they are, on stiff systems too.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import scan, while_loop
from ...frontend.tracer import from_operand, to_operand
from ...primitives.linear import scale
from ..hidden_jumps import Detector, has_true_slope
from ..support import (
    EPSILON,
    NONE,
    Array,
    generic_direction,
    is_higher_order,
    pick,
    unchecked,
    undefined_unless,
)
from .crossings import Switches
from .events import follow
from .integration import Problem, Report, Settings, Solution, Status
from .lookout import Effort, Lookout
from .probe import STILL, Probe
from .rises import Course, Rises
from .stepping import Position, System, advance, least_size

# Where `sqrt(max(x, 0))` sets in, the derivative's rate is infinite, and no step is short enough
# for a tight tolerance. Steps that are this near the least size have a looser one.
_TINY, _LOOSE_TOLERANCE = 1e4, 1e-5


def surrogate(
    settings: Settings, found: tuple[Solution, Report], fixed: Problem, moved: Problem
) -> Solution:
    """The solution again, at the times and the events that the first integration found."""
    (solution, report), rate = found, unchecked(moved.rate)
    direction = np.where(fixed.stop >= fixed.start, 1.0, -1.0)
    end: Array = np.where(report.status == Status.FINISHED.value, moved.stop, solution.t_end)
    parts = [moved.times, *solution.t_events]
    counts = [report.reached, *report.occurrences]
    is_real = [np.arange(len(t)) < count for t, count in zip(parts, counts, strict=True)]
    parts = [
        np.where(flags, t, stop_gradient(end)) for flags, t in zip(is_real, parts, strict=True)
    ]
    times = np.concatenate([*parts, end[None]])
    is_wanted = np.concatenate([*is_real, [True]])
    order: Any = np.argsort(direction * times, kind="stable") if settings.events else slice(None)
    visited, is_defined = _visit(settings, fixed, moved, (times[order], is_wanted[order]), found)
    states = visited[np.argsort(order)] if settings.events else visited

    y, *at_events, (y_end,) = np.split(states, np.cumsum([len(t) for t in parts]))
    t_events, y_events = [], []
    for k, event in enumerate(moved.events):
        t, state = follow(unchecked(event), rate, parts[k + 1], at_events[k], is_real[k + 1])
        t_events.append(t)
        y_events.append(state)
        end, y_end = pick(report.has_ended[k], (t[-1], state[-1]), (end, y_end))
    return undefined_unless(is_defined, Solution(y, end, y_end, t_events, y_events), fixed, moved)


def _without_derivative(x: Array, flags: Array) -> Array:
    """`x`, with a NaN for the derivative of the flagged elements, unless they are constant."""
    nothing, weights = x - stop_gradient(x), np.where(flags, np.nan, 0)
    return x + from_operand(scale(to_operand(nothing), to_operand(weights)))


class _Walk(NamedTuple):
    t: Array
    y: Array
    at: Position  # the same with the probe's rows, and without a derivative
    is_sound: Array
    effort: Effort
    course: Course
    snags: Array  # how many are behind


def _visit(
    settings: Settings,
    fixed: Problem,
    moved: Problem,
    times: tuple[Array, Array],
    found: tuple[Solution, Report],
) -> tuple[Array, Array]:
    """The state at each of the flagged times, on which a step lands, and whether all went well."""
    (solution, report), rate = stop_gradient(found), unchecked(moved.rate)
    known, size = stop_gradient(fixed), report.first_size
    known = known._replace(rate=unchecked(known.rate), stop=solution.t_end)
    pairs = zip([fixed.y0, *fixed.rate.captured], [moved.y0, *rate.captured], strict=True)
    moves = [x is not y for x, y in pairs]
    moves[0] |= fixed.start is not moved.start
    change, *direction = generic_direction([known.y0, *known.rate.captured], moves)
    detector = Detector(known.rate)
    moves_time = bool(detector) and has_true_slope(known.rate, (known.start, known.y0))
    probe = Probe(known.rate, direction, is_higher_order(fixed), moves_time)
    y0 = moved.y0
    if moves[0] and probe.may_start_at_pole:
        is_pinned = probe.pinned(known.start, known.stop, known.y0, change)
        change, y0 = np.where(is_pinned, 0, change), _without_derivative(y0, is_pinned)
    kind, rates, algebra = settings.method.for_derivatives(), probe.rates(), settings.algebra
    rtol, atol = np.maximum(kind.margin * known.rtol, 100 * EPSILON), kind.margin * known.atol
    system = System(
        partial(rates, STILL),
        lambda t, y: algebra.jacobian(known.rate, t, y[0]),
        rtol,
        atol,
        algebra,
    )
    method, switches = kind(system), Switches(probe, system)
    if detector:
        lookout = Lookout(detector, probe, method, known)
        unit = atol / rtol + abs(np.vstack([known.y0, report.samples.y, solution.y_end])).max(0)
        span = known.stop - known.start
        rises = Rises(probe, rates, method, lookout.markers, known.start, span, unit)

    def take_step(walk: _Walk, target: Array) -> tuple[_Walk, Array, Array]:
        t, y, at, is_sound, effort, course, snags = walk
        bound = stop_gradient(target)
        if report.snags:
            snags, at = report.snags.visit(snags, at)
            bound = report.snags.bound(snags, at.t, bound)
        most_size, current, is_near_switch = known.most_size, system, np.False_
        size = np.minimum(np.minimum(at.size, most_size), abs(bound - at.t))
        if switches.groups:
            crossing = switches.next_crossing(
                at, np.copysign(size, bound - at.t), course.frame.lead
            )
            most_size, is_sound = np.minimum(most_size, crossing.most_size), ~crossing.is_undefined
            is_near_switch = np.isfinite(crossing.distance)
        if detector:
            # The steps move with a switch in any case, and the probe must do as they do.
            is_close = (effort.was_suspect & rises.is_sharp(at)) | (
                is_near_switch & course.frame.is_moving
            )
            at, course, turn = rises.approach(at, course, is_close)
            current = lookout.muted(rises.system(system, at, course), at.t, size, effort)
        if switches.groups:
            slack = np.where(size < _TINY * least_size(at.t), _LOOSE_TOLERANCE / np.max(rtol), 0)
            current = current._replace(slack=[np.maximum(slack, x) for x in current.slack])
        step = advance(kind(current), at, bound, most_size)
        if detector:
            step, is_located, effort = lookout.review(step, effort)
        accepted, end, stages = step.attempt.is_accepted, step.end.y[0], step.attempt.stages
        crosses = settles = is_moving = np.False_
        if switches.groups:
            t, y, crosses = switches.shift(rate, t, y, np.where(accepted, step.h, 0), crossing)
        if detector:
            jump, is_defined = lookout.judge(at, is_located, course.frame.lead)
            turn = pick(jump.is_due, jump, turn._replace(is_due=turn.is_due & ~crosses))
            t, y = lookout.shift(rate, t, y, turn)
            crosses, is_sound = crosses | jump.is_due, is_sound & is_defined & ~effort.is_wasted
            effort = effort._replace(last_jump=np.where(jump.is_due, at.t, effort.last_jump))
            is_moving, course = course.frame.is_moving, rises.after(step, course)
            settles = accepted & ~crosses & ~is_moving & ~rises.is_sharp(at)
        # The last step makes up for all changes of the times, even if its length is zero. So does
        # any that can, if a steep rise might come and magnify them.
        arrives = accepted & (step.end.t == target) & ~crosses & (~is_moving | (step.h == 0))
        goal, catches_up = np.where(arrives, target, step.end.t), arrives | settles
        h = np.where(catches_up, goal - t, step.h)
        end = cond(accepted, lambda: method.replay(rate, t, y, h, end, stages), lambda: y)
        onwards = np.where(catches_up, goal, step.end.t + (t - stop_gradient(t))), end
        # Amid a rise, that last step is only a detour.
        t, y = pick(arrives & is_moving, (t, y), onwards) if detector else onwards
        return _Walk(t, y, step.end, is_sound & ~step.is_stuck, effort, course, snags), arrives, end

    def reach(walk: _Walk, row: tuple[Array, Array]) -> tuple[_Walk, Array]:
        target, is_wanted = row
        walk, _, y = while_loop(
            lambda state: state[0].is_sound & ~state[1],
            lambda state: take_step(state[0], target),
            (walk, ~is_wanted, walk.y),
        )
        return walk, y if detector else walk.y

    rows = np.stack([known.y0, change, np.zeros(change.shape)])
    memory = method.remember(known.start, rows, system.rate(known.start, rows), size)
    at = Position(known.start, rows, size, np.False_, memory)
    is_sound = report.status != Status.FAILED.value
    start = _Walk(moved.start, y0, at, is_sound, Effort(known.start), Course(), NONE)
    walk, states = scan(reach, start, times)
    return states, walk.is_sound & (rises.is_accurate(walk.at, walk.course) if detector else True)
