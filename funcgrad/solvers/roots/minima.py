"""The derivative of a minimum, as a root of its gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.derivatives import grad, linearize, stop_gradient
from ...api.jacobians import jacobian
from ...api.loops import while_loop
from ...api.vmap import vmap
from ...frontend.staging.boundary import separate
from ...frontend.staging.closure import convert_closure
from ...frontend.staging.implicit import moving_leaves
from ..support import MOST_DENSE_UNKNOWNS, NONE, Array, along, generic_direction, rarely
from .derivative import Refined, Residual, refine, system_inverse

Cost = Callable[[Array], Array]
Bounds = tuple[Array, Array] | None
Problem = Callable[[Any], tuple[Cost, Bounds]]  # from a solver's data

_NO_ENDS = -np.inf, np.inf
_MOST_CORRECTIONS = 30  # of the active set
_ROUNDING, _CONVERGED, _NEAR = 1e-9, 1e-6, 1e-3  # lengths, relative to x
_SMOOTH = 0.5  # of a slope, what a Newton step may leave. Across a kink, all of it is left


def _held(sides: Array, ends: Any, x: Array) -> Array:
    """A *side* is -1 for a variable at its lower bound, 1 at its upper one, and 0 if it is free."""
    return np.where(sides < 0, ends[0], np.where(sides > 0, ends[1], x))


def _conditions(slope: Residual, sides: Array, ends: Any) -> Residual:
    """A variable that presses against a bound has the equation that it equals the bound."""
    return lambda x: np.where(sides == 0, slope(x), x - _held(sides, ends, x))


class _ActiveSet(NamedTuple):
    sides: Array
    touching: Array  # the sides of the variables that are at a bound without pressing on it
    is_found: Array


def _active_set(slope: Residual, ends: Any, x: Array) -> _ActiveSet:
    """That at the minimum of the cost's quadratic model.

    Some methods stop short of a bound, so a Newton step along each axis gives a first guess. Full
    steps correct it: they free a variable that pulls, and hold one that they would take outside.
    """
    if x.size <= MOST_DENSE_UNKNOWNS:
        value, hessian = slope(x), jacobian(slope)(x)
        times, curvature = hessian.__matmul__, abs(np.diagonal(hessian))
    else:
        value, times = linearize(slope, x)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], x.size)
        curvature = np.mean(abs(times(signs)))
    low, high = ends

    def model(y: Array) -> Array:
        return value + times(y - x)

    def crossed(y: Array, slack: Array) -> Array:
        return np.where(y < low - slack, -1, np.where((y > high + slack) | (low == high), 1, 0))

    def correct(state: tuple[Array, _ActiveSet]) -> tuple[Array, _ActiveSet]:
        count, (sides, _, _) = state
        conditions = _conditions(model, sides, ends)
        y = x - system_inverse(conditions, x).apply(conditions(x))
        slack = _ROUNDING * (abs(x) + abs(y - x))
        pulls = (sides * model(y) > curvature * slack) & (low < high)
        new = np.where(sides == 0, crossed(y, slack), np.where(pulls, 0, sides))
        is_singular = ~np.isfinite(y).all()
        new = np.where(is_singular, sides, new)
        slack = newton_slack(x, y - x)
        is_idle = (abs(model(y)) <= curvature * slack) & (low < high) & ~is_singular
        reached = np.where(y <= low + slack, -1, np.where(y >= high - slack, 1, 0))
        return count + 1, _ActiveSet(new, np.where(is_idle, reached, 0), np.all(new == sides))

    guess = crossed(x - value / curvature, 0.0)
    start = NONE, _ActiveSet(guess, 0 * guess, np.False_)
    return while_loop(lambda s: (s[0] < _MOST_CORRECTIONS) & ~s[1].is_found, correct, start)[1]


def generic_rate(f: Callable[[Any], Any], data: Any, moved: Any) -> Any:
    """How `f(data)` changes with the leaves that move, in a direction that is special in no way."""
    arrays, template = separate(data)
    moves = [x is not y for x, y in zip(arrays, separate(moved)[0], strict=True)]
    return along(f, (data,), (template.fill(generic_direction(arrays, moves)),))[1]


def newton_slack(x: Array, step: Array) -> Array:
    """How far from the solution a Newton step may end: rounding, and the square of the step."""
    return _ROUNDING * (abs(x) + abs(step)) + np.minimum(step**2, _NEAR * abs(step))


def _sides_nearby(problem: Problem, data: Any, moved: Any, x: Array, at: _ActiveSet) -> Array:
    """The sides after a small, generic change of the data, and after the opposite one.

    Where variables touch their bounds, the minimum's rate of change is itself a bounded minimum.
    """

    def slope_and_bounds(data: Any) -> Any:
        cost, bounds = problem(data)
        return grad(cost)(x), bounds

    drift, rates = generic_rate(slope_and_bounds, data, moved)
    times = linearize(grad(problem(data)[0]), x)[1]
    is_touching = at.touching != 0
    rate = _held(np.where(is_touching, at.touching, at.sides), rates, np.zeros(x.size))

    def after(sign: Array) -> Array:
        is_limited = (np.where(is_touching, at.touching == k, at.sides != 0) for k in (-1, 1))
        ends = [np.where(y, sign * rate, end) for y, end in zip(is_limited, _NO_ENDS, strict=True)]
        found = _active_set(lambda y: times(y) + sign * drift, ends, np.zeros(x.size))
        return np.where(is_touching & found.is_found, found.sides, at.sides)

    return vmap(after)(np.array([1.0, -1.0]))


def mean_root(refine_at: Callable[[Array], Refined], sides: Array) -> tuple[Array, Array]:
    """The mean of the roots for a stack of active sets, and whether all are simple."""
    points, are_simple = vmap(lambda each: refine_at(each)[:2])(stop_gradient(sides))
    return points.mean(axis=0), are_simple.all()


def _stationary(cost: Cost, gradient: Residual, is_free: Array, x: Array) -> tuple[Array, Array]:
    """Whether a smooth minimum is near, and whether it is all but reached.

    The Hessian may be singular, so the test is a Newton step along the gradient alone.
    """
    slope = np.where(is_free, gradient(x), 0)
    square, bend = slope @ slope, slope @ along(gradient, (x,), (slope,))[1]
    step = np.where(square == 0, 0, slope * (square / bend))
    length, scale = np.abs(step).max(), np.abs(x).max()
    is_smooth = (bend > 0) & (abs(slope @ gradient(x - step)) <= _SMOOTH * square)
    is_near = (length <= _NEAR * scale) | (slope @ step <= _CONVERGED * abs(cost(x)))
    return (is_smooth & is_near) | (length <= _ROUNDING**1.5 * scale), length <= _CONVERGED * scale


def refine_minimum(
    problem: Problem, data: Any, moved: Any, x: Array, *, is_squared: bool = False
) -> Refined:
    """`refine` for the stationary point of a cost.

    Where several variables touch their bounds, not every active set occurs nearby. The derivative
    is the mean of those for two that do, so a tie shares evenly, as in `np.maximum`.
    """
    (cost, bounds), (moved_cost, moved_bounds) = problem(data), problem(moved)
    gradient = convert_closure("the gradient", grad(cost), x)  # derived once, for many uses

    def refine_at(sides: Array) -> Refined:
        fixed = _conditions(gradient, sides, bounds)
        moving = _conditions(grad(moved_cost), sides, moved_bounds)
        return refine(fixed, moving, x, is_squared=is_squared, source=gradient)

    is_free, is_found, resting = np.True_, np.True_, x
    if bounds is None:
        root = refine(gradient, grad(moved_cost), x, is_squared=is_squared)
    else:
        at = stop_gradient(_active_set(gradient, bounds, x))
        is_free, is_found, resting = at.sides == 0, at.is_found, _held(at.sides, moved_bounds, x)
        root = refine_at(at.sides)

        def shared() -> tuple[Array, Array]:
            return mean_root(refine_at, _sides_nearby(problem, data, moved, x, at))

        if x.size > 1 and moving_leaves(data, moved):
            is_tied = np.count_nonzero(at.touching) > 1
            point, is_simple = rarely(is_tied, shared, lambda: (root.x, root.is_simple))
            root = root._replace(x=point, is_simple=is_simple)
        root = root._replace(touches=np.any(at.touching != 0))
    is_smooth, is_close = _stationary(cost, gradient, is_free, stop_gradient(resting))
    flat = Refined(resting, is_smooth & is_found, is_close, root.points, root.noise)
    return root._replace(is_simple=root.is_simple & is_found, flat=flat)
