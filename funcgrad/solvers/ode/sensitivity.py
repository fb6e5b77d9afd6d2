"""The derivatives of an ODE's solution, from a second integration that is differentiated.

Its steps are chosen for the solution and a `Probe` of its derivatives, and are then constants.
Reverse mode transposes those steps, so it is as stable as they are, on stiff systems too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import scan, while_loop
from ...frontend.tracer import from_operand, to_operand
from ...primitives.linear import scale
from ..support import (
    EPSILON,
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
from .probe import Probe
from .stepping import Position, advance, least_size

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
    visited, is_defined = _visit(settings, fixed, moved, (times[order], is_wanted[order]), report)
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


def _visit(
    settings: Settings, fixed: Problem, moved: Problem, times: tuple[Array, Array], report: Report
) -> tuple[Array, Array]:
    """The state at each of the flagged times, on which a step lands, and whether all went well."""
    rate, known, size = unchecked(moved.rate), stop_gradient(fixed), report.first_size
    pairs = zip([fixed.y0, *fixed.rate.captured], [moved.y0, *rate.captured], strict=True)
    moves = [x is not y for x, y in pairs]
    moves[0] |= fixed.start is not moved.start
    change, *direction = generic_direction([known.y0, *known.rate.captured], moves)
    probe = Probe(unchecked(known.rate), direction, is_higher_order(fixed))
    y0 = moved.y0
    if moves[0] and probe.may_start_at_pole:
        is_pinned = probe.pinned(known.start, known.stop, known.y0, change)
        change, y0 = np.where(is_pinned, 0, change), _without_derivative(y0, is_pinned)
    kind = settings.method.for_derivatives()
    rtol, atol = np.maximum(kind.margin * known.rtol, 100 * EPSILON), kind.margin * known.atol
    system = probe.system(rtol, atol, settings.algebra)
    method, switches = kind(system), Switches(probe, system)
    lookout = Lookout(probe, method, known)

    def take_step(walk: _Walk, target: Array) -> tuple[_Walk, Array]:
        (t, y, at, is_sound, effort), bound = walk, stop_gradient(target)
        most_size = known.most_size
        size = np.minimum(np.minimum(at.size, most_size), abs(bound - at.t))
        current = lookout.muted(system, at.t, size, effort) if lookout else system
        if switches.groups:
            crossing = switches.next_crossing(at, np.copysign(size, bound - at.t))
            most_size, is_sound = np.minimum(most_size, crossing.most_size), ~crossing.is_undefined
            slack = np.where(size < _TINY * least_size(at.t), _LOOSE_TOLERANCE / np.max(rtol), 1)
            current = current._replace(slack=np.maximum(slack, 1))
        step = advance(kind(current), at, bound, most_size)
        if lookout:
            step, is_located, effort = lookout.review(step, effort)
        accepted, end, stages = step.attempt.is_accepted, step.end.y[0], step.attempt.stages
        arrives = accepted & (step.end.t == bound)
        crosses = is_clear_of_jump = np.False_
        if switches.groups:
            t, y, crosses = switches.shift(rate, t, y, np.where(accepted, step.h, 0), crossing)
        if lookout:
            t, y, jumps, is_defined = lookout.shift(rate, t, y, step, is_located)
            crosses, is_sound = crosses | jumps, is_sound & is_defined & ~effort.is_wasted
            is_clear_of_jump = accepted & ~crosses & lookout.is_past_jump(at.t, effort)
            last_jump = np.where(jumps, at.t, np.where(is_clear_of_jump, np.inf, effort.last_jump))
            effort = effort._replace(last_jump=last_jump)
        # The last step makes up for all changes of the times, even if its length is zero. So does
        # the first beyond a hidden jump, since a steep rise later on would magnify them.
        arrives = arrives & ~crosses
        goal, catches_up = np.where(arrives, target, step.end.t), arrives | is_clear_of_jump
        h = np.where(catches_up, goal - t, step.h)
        end = cond(accepted, lambda: method.replay(rate, t, y, h, end, stages), lambda: y)
        t = np.where(catches_up, goal, step.end.t + (t - stop_gradient(t)))
        return _Walk(t, end, step.end, is_sound & ~step.is_stuck, effort), arrives

    def reach(walk: _Walk, row: tuple[Array, Array]) -> tuple[_Walk, Array]:
        target, is_wanted = row
        walk, _ = while_loop(
            lambda state: state[0].is_sound & ~state[1],
            lambda state: take_step(state[0], target),
            (walk, ~is_wanted),
        )
        return walk, walk.y

    rows = np.stack([known.y0, change, np.zeros(change.shape)])
    memory = method.remember(known.start, rows, system.rate(known.start, rows), size)
    at = Position(known.start, rows, size, np.False_, memory)
    start = _Walk(moved.start, y0, at, report.status != Status.FAILED.value, Effort(known.start))
    walk, states = scan(reach, start, times)
    return states, walk.is_sound
