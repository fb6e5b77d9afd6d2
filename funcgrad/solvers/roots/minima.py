"""The derivative of a minimum, as a root of its gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...api.derivatives import grad, linearize, stop_gradient
from ...api.jacobians import jacobian
from ...api.loops import while_loop
from ...frontend.staging.closure import convert_closure
from ..support import MOST_DENSE_UNKNOWNS, NONE, Array, along
from .derivative import Refined, Residual, refine, system_inverse

Cost = Callable[[Array], Array]
Bounds = tuple[Array, Array] | None

_MOST_CORRECTIONS = 30  # of the active set
_ROUNDING, _CONVERGED, _NEAR = 1e-9, 1e-6, 1e-3  # lengths, relative to x
_SMOOTH = 0.5  # of a slope, what a Newton step may leave. Across a kink, all of it is left


def _held(sides: Array, ends: Any, x: Array) -> Array:
    """A *side* is -1 for a variable at its lower bound, 1 at its upper one, and 0 if it is free."""
    return np.where(sides < 0, ends[0], np.where(sides > 0, ends[1], x))


def _conditions(slope: Residual, sides: Array, ends: Any) -> Residual:
    """A variable that presses against a bound has the equation that it equals the bound."""
    return lambda x: np.where(sides == 0, slope(x), x - _held(sides, ends, x))


def _active_set(slope: Residual, ends: Any, x: Array) -> tuple[Array, Array]:
    """The sides at the minimum of the cost's quadratic model, and whether that was found.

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

    def correct(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, sides, _ = state
        conditions = _conditions(model, sides, ends)
        y = x - system_inverse(conditions, x).apply(conditions(x))
        slack = _ROUNDING * (abs(x) + abs(y - x))
        pulls = (sides * model(y) > curvature * slack) & (low < high)
        new = np.where(sides == 0, crossed(y, slack), np.where(pulls, 0, sides))
        is_singular = ~np.isfinite(y).all()
        new = np.where(is_singular, sides, new)
        return count + 1, new, np.all(new == sides)

    start = NONE, crossed(x - value / curvature, 0.0), np.False_
    return while_loop(lambda s: (s[0] < _MOST_CORRECTIONS) & ~s[2], correct, start)[1:]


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
    costs: tuple[Cost, Cost], bounds: tuple[Bounds, Bounds], x: Array, *, is_squared: bool = False
) -> Refined:
    """`refine` for the stationary point of a cost. Each pair is the fixed and the moved."""
    gradient = convert_closure("the gradient", grad(costs[0]), x)  # derived once, for many uses
    fixed: Residual = gradient
    moved = grad(costs[1])
    is_free, is_found, resting = np.True_, np.True_, x
    if bounds[0] is not None:
        sides, is_found = stop_gradient(_active_set(fixed, bounds[0], x))
        fixed, moved = _conditions(fixed, sides, bounds[0]), _conditions(moved, sides, bounds[1])
        is_free, resting = sides == 0, _held(sides, bounds[1], x)
    root = refine(fixed, moved, x, is_squared=is_squared)
    is_smooth, is_close = _stationary(costs[0], gradient, is_free, stop_gradient(resting))
    flat = Refined(resting, is_smooth & is_found, is_close, root.points)
    return root._replace(is_simple=root.is_simple & is_found, flat=flat)
