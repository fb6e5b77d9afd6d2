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
from ..hidden_jumps import Detector, has_slope
from ..support import Array, generic_direction, is_higher_order, pick, unchecked, undefined_unless
from .events import follow
from .integration import Problem, Report, Settings, Solution, Status
from .probe import Probe
from .scout import Scout, Trail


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
    trail: Trail


def _visit(
    settings: Settings,
    fixed: Problem,
    moved: Problem,
    times: tuple[Array, Array],
    found: tuple[Solution, Report],
) -> tuple[Array, Array]:
    """The state at each of the flagged times, on which a step lands, and whether all went well."""
    rate, known, y0 = unchecked(moved.rate), stop_gradient(fixed), moved.y0
    pairs = zip([fixed.y0, *fixed.rate.captured], [moved.y0, *rate.captured], strict=True)
    moves = [x is not y for x, y in pairs]
    moves[0] |= fixed.start is not moved.start
    change, *direction = generic_direction([known.y0, *known.rate.captured], moves)
    f = unchecked(known.rate)
    moves_time = bool(Detector(f)) and has_slope(f, (known.start, known.y0))
    probe = Probe(f, direction, is_higher_order(fixed), moves_time)
    if moves[0] and probe.may_start_at_pole:
        is_pinned = probe.pinned(known.start, known.stop, known.y0, change)
        change, y0 = np.where(is_pinned, 0, change), _without_derivative(y0, is_pinned)
    scout = Scout(settings, known, probe, stop_gradient(found))

    def take_step(walk: _Walk, target: Array) -> tuple[_Walk, Array, Array]:
        """With whether it arrives, and the state there."""
        t, y, bound = walk.t, walk.y, stop_gradient(target)
        trail, plan = scout.attempt(walk.trail, bound)
        if plan.crossing:
            t, y = scout.switches.shift(rate, t, y, plan.step, plan.crossing)
        if plan.turn:
            t, y = scout.lookout.shift(rate, t, y, plan.turn)
        # The last step makes up for all changes of the times, even if its length is zero. Amid a
        # rise, its length must be zero, and it is only a detour.
        step, accepted = plan.step, plan.step.attempt.is_accepted
        arrives = accepted & (step.end.t == bound) & ~plan.crosses
        arrives = arrives & (~plan.is_in_rise | (step.h == 0))
        goal, catches_up = np.where(arrives, target, step.end.t), arrives | plan.settles
        h, known_end = np.where(catches_up, goal - t, step.h), (step.end.y[0], step.attempt.stages)
        end = cond(accepted, lambda: scout.method.replay(rate, t, y, h, *known_end), lambda: y)
        onwards = np.where(catches_up, goal, step.end.t + (t - stop_gradient(t))), end
        t, y = pick(arrives & plan.is_in_rise, (t, y), onwards) if plan.turn else onwards
        return _Walk(t, y, trail), arrives, end

    def reach(walk: _Walk, row: tuple[Array, Array]) -> tuple[_Walk, Array]:
        target, is_wanted = row
        walk, _, y = while_loop(
            lambda state: state[0].trail.is_sound & ~state[1],
            lambda state: take_step(state[0], target),
            (walk, ~is_wanted, walk.y),
        )
        return walk, y if scout.lookout else walk.y

    walk, states = scan(reach, _Walk(moved.start, y0, scout.start(change)), times)
    return states, scout.has_succeeded(walk.trail)
