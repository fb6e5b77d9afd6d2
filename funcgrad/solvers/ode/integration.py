"""The loop that integrates an initial value problem. It is never differentiated."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from ...api.loops import while_loop
from ...frontend.staging.closure import Closure
from ...frontend.tracer import from_operand, to_operand
from ...ir import bind
from ...primitives.ties import patience_p
from ..hidden_jumps import Detector
from ..sightings import classifier
from ..support import NONE, Array
from .algebra import Algebra
from .events import Kind, Log, watch
from .samples import Samples
from .snags import Snags
from .stepping import Method, Position, Step, System, advance, first_size, work

_MANY_STEPS = 100_000  # for a hundredth of the span


class Status(enum.IntEnum):
    FAILED = -1
    FINISHED = 0
    ENDED_BY_EVENT = 1
    RUNNING = 2


class Problem(NamedTuple):
    rate: Closure
    events: list[Closure]
    start: Array
    stop: Array
    y0: Array
    times: Array  # at which the solution is wanted, in the order of integration
    rtol: Array
    atol: Array
    most_size: Array
    first_size: Array | None = None
    landings: Array | None = None  # times that no step may pass
    most_steps: Array | None = None  # between two of `times`


class Settings(NamedTuple):
    method: type[Method]
    algebra: Algebra
    events: tuple[Kind, ...] = ()
    lands_on_times: bool = False
    extrapolates: bool = False  # to times that the integration does not reach
    recorded_steps: int = 0


class Solution(NamedTuple):
    """The results that have derivatives. Rows that were not reached are NaN."""

    y: Array
    t_end: Array
    y_end: Array
    t_events: list[Array]
    y_events: list[Array]


class Report(NamedTuple):
    status: Array
    reached: Array  # how many of the times
    occurrences: list[Array]
    has_ended: list[Array]
    work: Array
    first_size: Array
    steps: Array
    step_times: Array
    samples: Samples
    snags: Snags | None


class _Run(NamedTuple):
    at: Position
    status: Array
    reached: Array
    y: Array
    logs: list[Log]
    work: Array
    steps: Array
    steps_at_output: Array
    step_times: Array
    samples: Samples
    snags: Snags | None


def _if_probing(flag: Array) -> Array:
    """False in the user's own solve, and the flag in those nearby that a limit asks for."""
    return flag & ~from_operand(bind(patience_p, to_operand(flag)))


class Stepper:
    """The first integration's steps. Each depends on its start alone, so they can be retaken."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        system = System(
            lambda t, y: problem.rate(t, y[0])[None],
            lambda t, y: settings.algebra.jacobian(problem.rate, t, y[0]),
            problem.rtol,
            problem.atol,
            settings.algebra,
        )
        self.problem, self.settings, self.method = problem, settings, settings.method(system)
        self.direction = np.where(problem.stop >= problem.start, 1.0, -1.0)
        self.times = np.append(problem.times, problem.stop)  # so that there is always a next one

    def step(self, at: Position, reached: Array | None = None) -> Step:
        """An attempt, when so many of the times are behind."""
        problem, direction, bound = self.problem, self.direction, self.problem.stop
        if self.settings.lands_on_times:
            if reached is None:
                reached = np.searchsorted(direction * problem.times, direction * at.t, "right")
            bound = self.times[reached]
        if problem.landings is not None:
            landings = direction * problem.landings
            nearest = np.where(landings > direction * at.t, landings, np.inf).min()
            bound = direction * np.minimum(nearest, direction * bound)
        return advance(self.method, at, bound, problem.most_size)


def integrate(problem: Problem, settings: Settings) -> tuple[Solution, Report]:
    rate, start, y0, count = problem.rate, problem.start, problem.y0[None], len(problem.times)
    stepper, kind_of_point = Stepper(problem, settings), classifier(rate)
    method, direction, times = stepper.method, stepper.direction, stepper.times

    def write_outputs(run: _Run, step: Step, until: Array) -> tuple[Array, Array]:
        def is_due(state: tuple[Array, Array]) -> Array:
            is_passed = direction * times[state[0]] <= direction * until
            return step.attempt.is_accepted & (state[0] < count) & is_passed

        def write(state: tuple[Array, Array]) -> tuple[Array, Array]:
            row, y = state
            y[row] = step.interpolate(times[row])
            return row + 1, y

        return while_loop(is_due, write, (run.reached, run.y)) if count else (run.reached, run.y)

    def take_step(run: _Run) -> _Run:
        step = stepper.step(run.at, run.reached)
        accepted, at = step.attempt.is_accepted, step.end
        logs, end = watch(step, problem.events, settings.events, run.logs, direction)
        status = np.where(accepted & (at.t == problem.stop), Status.FINISHED.value, run.status)
        for log in logs:
            status = np.where(log.has_ended, Status.ENDED_BY_EVENT.value, status)
        if logs:
            at = at._replace(t=end, y=step.interpolate(end)[None])
        is_last = (status != Status.RUNNING.value) & settings.extrapolates
        reached, y = write_outputs(run, step, np.where(is_last, direction * np.inf, end))
        steps = run.steps + accepted
        since = np.where(reached > run.reached, steps, run.steps_at_output)
        # Beside a state at rest, dry friction makes the solution chatter in steps of about `atol`.
        is_crawling = steps > _MANY_STEPS * (1 + 100 * abs((at.t - start) / (problem.stop - start)))
        has_failed = step.is_stuck | _if_probing(is_crawling)
        if problem.most_steps is not None:
            has_failed = has_failed | (steps - since > problem.most_steps)
        if settings.recorded_steps:
            run.step_times[np.minimum(steps, settings.recorded_steps - 1)] = end
        status = np.where(has_failed, Status.FAILED.value, status)
        done = run.work + step.attempt.work
        samples = run.samples.after(step, at, direction, kind_of_point)
        records = run.step_times, samples, run.snags and run.snags.after(step)
        return _Run(at, status, reached, y, logs, done, steps, since, *records)

    f, size = method.system.rate(start, y0), problem.first_size
    size = first_size(method, start, y0, f, problem.stop - start) if size is None else size
    pairs = zip(problem.events, settings.events, strict=True)
    origin = Position(start, y0, size, np.False_, method.remember(start, y0, f, direction * size))
    run = _Run(
        origin,
        np.int64(Status.RUNNING),
        NONE,
        np.full((count, y0.size), np.nan),
        [Log.empty(kind, event(start, y0[0]), y0.size) for event, kind in pairs],
        work(2 if problem.first_size is None else 1),
        NONE,
        NONE,
        np.broadcast_to(start, settings.recorded_steps),
        Samples.none(start, problem.stop, y0.size, is_piecewise=kind_of_point is not None),
        Snags.none(origin) if kind_of_point or Detector(rate) else None,
    )
    run = while_loop(lambda run: run.status == Status.RUNNING.value, take_step, run)
    events = [log.t[:-1] for log in run.logs], [log.y[:-1] for log in run.logs]
    ends = [log.occurrences for log in run.logs], [log.has_ended for log in run.logs]
    steps = run.steps, run.step_times, run.samples, run.snags
    report = Report(run.status, run.reached, *ends, run.work, size, *steps)
    return Solution(run.y, run.at.t, run.at.y[0], *events), report
