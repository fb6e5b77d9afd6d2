"""Root finders for a scalar function, each a rule for its next point around one loop.

Brent's method is that of his "Algorithms for Minimization without Derivatives" (1973), chapter 4.
Its hyperbolic variant is due to Bus and Dekker (1975).
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.loops import while_loop
from ..support import NONE, ZERO, Array, pick

Function = Callable[[Array], Array]


class Outcome(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1
    EXHAUSTED = 2
    SAME_SIGNS = 3
    NOT_A_NUMBER = 4
    FLAT = 5


class Limits(NamedTuple):
    xtol: Array
    rtol: Array
    iterations: Array

    def tolerance(self, x: Array) -> Array:
        return self.xtol + self.rtol * abs(x)


class Search(NamedTuple):
    x: Array
    outcome: Array
    iterations: Array
    calls: Array


class _Point(NamedTuple):
    x: Array
    f: Array


class _Step(NamedTuple):
    x: Array
    outcome: Array
    calls: Any
    memory: Any


def _outcome(*cases: tuple[Array, Outcome]) -> Array:
    """The outcome of the first case that holds."""
    found: Array = np.int64(Outcome.RUNNING)
    for holds, outcome in reversed(cases):
        found = np.where(holds, np.int64(outcome), found)
    return found


def _iterate(step: Callable[[Any], _Step], start: Search, memory: Any, limits: Limits) -> Search:
    def goes_on(state: tuple[Search, Any]) -> Array:
        return (state[0].outcome == Outcome.RUNNING.value) & (
            state[0].iterations < limits.iterations
        )

    def advance(state: tuple[Search, Any]) -> tuple[Search, Any]:
        so_far, found = state[0], step(state[1])
        search = Search(found.x, found.outcome, so_far.iterations + 1, so_far.calls + found.calls)
        return search, found.memory

    end = while_loop(goes_on, advance, (start, memory))[0]
    is_exhausted = end.outcome == Outcome.RUNNING.value
    return end._replace(outcome=np.where(is_exhausted, Outcome.EXHAUSTED.value, end.outcome))


def _bracket(f: Function, a: Array, b: Array) -> tuple[_Point, _Point, Search]:
    left, right = _Point(a, f(a)), _Point(b, f(b))
    outcome = _outcome(
        (np.isnan(left.f) | np.isnan(right.f), Outcome.NOT_A_NUMBER),
        ((left.f == 0) | (right.f == 0), Outcome.CONVERGED),
        (~_straddle(left, right), Outcome.SAME_SIGNS),
    )
    return left, right, Search(np.where(left.f == 0, a, b), outcome, NONE, np.int64(2))


def _straddle(first: _Point, second: _Point) -> Array:
    return np.signbit(first.f) != np.signbit(second.f)


def bisect(f: Function, a: Array, b: Array, limits: Limits) -> Search:
    left, _, start = _bracket(f, a, b)

    def step(memory: tuple[Array, Array]) -> _Step:
        low, width = memory[0], memory[1] / 2
        middle = _Point(low + width, f(low + width))
        is_done = (middle.f == 0) | (abs(width) < limits.tolerance(middle.x))
        outcome = _outcome((np.isnan(middle.f), Outcome.NOT_A_NUMBER), (is_done, Outcome.CONVERGED))
        return _Step(middle.x, outcome, 1, (pick(_straddle(left, middle), low, middle.x), width))

    return _iterate(step, start, (a, b - a), limits)


def ridder(f: Function, a: Array, b: Array, limits: Limits) -> Search:
    """False position, after multiplying by the exponential that puts three points in line."""

    def step(ends: tuple[_Point, _Point]) -> _Step:
        (left, right), half = ends, (ends[1].x - ends[0].x) / 2
        middle = _Point(left.x + half, f(left.x + half))
        size = np.maximum(abs(left.f), abs(right.f))  # the squares might overflow or vanish
        spread = np.sqrt((middle.f / size) ** 2 - (left.f / size) * (right.f / size))
        shift = np.sign(left.f) * half * middle.f / size / spread
        room = np.maximum(abs(half) - limits.tolerance(middle.x) / 2, 0)
        x = middle.x + np.copysign(np.fmin(abs(shift), room), shift)
        new = _Point(x, f(x))
        kept = pick(_straddle(new, left), (left, new), (new, right))
        left, right = pick(_straddle(new, middle), (new, middle), kept)
        is_done = (new.f == 0) | (abs(right.x - left.x) < limits.tolerance(x))
        is_nan = np.isnan(middle.f) | np.isnan(new.f)
        outcome = _outcome((is_nan, Outcome.NOT_A_NUMBER), (is_done, Outcome.CONVERGED))
        return _Step(x, outcome, 2, (left, right))

    left, right, start = _bracket(f, a, b)
    return _iterate(step, start, (left, right), limits)


class _Brent(NamedTuple):
    best: _Point
    last: _Point
    opposite: _Point  # its sign differs from the best point's
    step: Array
    step_before: Array


def brent(f: Function, a: Array, b: Array, limits: Limits, *, hyperbolic: bool = False) -> Search:
    """Interpolate while that shrinks the steps fast enough, and otherwise bisect."""

    def arranged(state: _Brent) -> tuple[_Brent, Array]:
        best, last = state.best, state.last
        gap = best.x - last.x
        state = pick(_straddle(best, last), _Brent(best, last, last, gap, gap), state)
        swapped = state._replace(best=state.opposite, last=best, opposite=best)
        state = pick(abs(state.opposite.f) < abs(best.f), swapped, state)
        is_narrow = abs(state.opposite.x - state.best.x) < limits.tolerance(state.best.x)
        return state, (state.best.f == 0) | is_narrow

    def step(state: _Brent) -> _Step:
        best, last, opposite = state[:3]
        least, half = limits.tolerance(best.x) / 2, (opposite.x - best.x) / 2
        near, far = ((each.f - best.f) / (each.x - best.x) for each in (last, opposite))
        if hyperbolic:
            slope = (opposite.f * near - last.f * far) / (opposite.f - last.f)
        else:
            slope = near * far * (opposite.f - last.f) / (opposite.f * far - last.f * near)
        trial = -best.f / np.where(last.x == opposite.x, near, slope)
        is_improving = (abs(state.step_before) > least) & (abs(best.f) < abs(last.f))
        is_short = 2 * abs(trial) < np.minimum(abs(state.step_before), 3 * abs(half) - least)
        steps = pick(is_improving & is_short, (trial, state.step), (half, half))
        x = best.x + np.where(abs(steps[0]) > least, steps[0], np.copysign(least, half))
        new = _Point(x, f(x))
        state, is_done = arranged(_Brent(new, best, opposite, *steps))
        outcome = _outcome((np.isnan(new.f), Outcome.NOT_A_NUMBER), (is_done, Outcome.CONVERGED))
        return _Step(state.best.x, outcome, 1, state)

    left, right, start = _bracket(f, a, b)
    state, is_done = arranged(_Brent(right, left, left, ZERO, ZERO))
    # The test that ends the search counts as an iteration.
    begun = Search(state.best.x, _outcome((is_done, Outcome.CONVERGED)), np.int64(1), start.calls)
    return _iterate(step, pick(start.outcome == Outcome.RUNNING.value, begun, start), state, limits)


def newton(
    f: Function, slope: Function, curvature: Function | None, x0: Array, limits: Limits
) -> Search:
    """Newton's method or, with the second derivative, Halley's."""

    def step(x: Array) -> _Step:
        value = f(x)
        # At a root the derivatives are not called, since they need not exist there.
        return cond(
            value == 0,
            lambda: _Step(x, np.int64(Outcome.CONVERGED), np.int64(1), x),
            lambda: move(x, value),
        )

    def move(x: Array, value: Array) -> _Step:
        first = slope(x)
        change = value / first
        if curvature is not None:
            bend = change * curvature(x) / first / 2
            change = np.where(abs(bend) < 1, change / (1 - bend), change)  # never backwards
        new = np.where(first == 0, x, x - change)
        is_done = abs(new - x) <= limits.tolerance(x)
        outcome = _outcome((first == 0, Outcome.FLAT), (is_done, Outcome.CONVERGED))
        return _Step(new, outcome, np.int64(2 if curvature is None else 3), new)

    return _iterate(step, Search(x0, _outcome(), NONE, NONE), x0, limits)


def secant(f: Function, x0: Array, x1: Array, limits: Limits) -> Search:
    def step(points: tuple[_Point, _Point]) -> _Step:
        old, new = points
        is_flat = old.f == new.f
        x = new.x - (new.x - old.x) * (new.f / (new.f - old.f))
        x = np.where(is_flat, (old.x + new.x) / 2, x)
        is_done = abs(x - new.x) <= limits.tolerance(new.x)
        outcome = _outcome((is_flat, Outcome.FLAT), (is_done, Outcome.CONVERGED))
        goes_on = outcome == Outcome.RUNNING.value
        value = cond(goes_on, lambda: f(x), lambda: new.f)
        return _Step(x, outcome, goes_on, (new, _Point(x, value)))

    first, second = _Point(x0, f(x0)), _Point(x1, f(x1))
    points = pick(abs(second.f) < abs(first.f), (second, first), (first, second))
    return _iterate(step, Search(x1, _outcome(), NONE, np.int64(2)), points, limits)
