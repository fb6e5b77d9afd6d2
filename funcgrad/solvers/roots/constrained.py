"""The derivative of a constrained minimum, as a root of the Karush-Kuhn-Tucker conditions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.callback import pure_callback
from ...api.derivatives import grad, stop_gradient
from ...api.jacobians import jacobian
from ...api.vmap import vmap
from ...frontend.staging.implicit import moving_leaves
from ...lazy import importing
from ..support import Array, rarely, solve
from .derivative import Refined, refine
from .minima import generic_rate, mean_root, newton_slack

Cost = Callable[[Array], Array]

_NEAR = 1e-4  # a constraint this close to x, relative to its size, starts out as active
_CORRECTIONS = 3  # of the active set
_ROUNDING = 1e-8


class Constraints(NamedTuple):
    """`low <= f(x) <= high`. A *side* is -1 where the lower limit is active, 1 the upper, or 0."""

    f: Callable[[Array], Array]
    low: Array
    high: Array

    def excess(self, values: Array, sides: Array) -> Array:
        return values - np.where(sides < 0, self.low, np.where(sides > 0, self.high, 0))

    def sides_reached(self, values: Array, slack: Array) -> Array:
        return np.where(values - self.low < slack, -1, np.where(self.high - values < slack, 1, 0))


Problem = Callable[[Any], tuple[Cost, Constraints]]  # from a solver's data


def _lagrangian_slope(cost: Cost, constraints: Constraints, multipliers: Array) -> Cost:
    return grad(lambda x: cost(x) + multipliers @ constraints.f(x))


def _independent(slope: Array, normals: Array, sides: Array, is_equality: Array) -> Array:
    """Of the active constraints, independent ones that bear the slope. It runs on plain arrays.

    At a corner of a simplex, more are active than there are unknowns. Where the minimum has a
    derivative they all stay active as it moves, so those that are left out change nothing.
    """
    with importing:
        from scipy.optimize import nnls

    if not (np.isfinite(slope).all() and np.isfinite(normals[sides != 0]).all()):
        return sides
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    units = np.divide(normals, lengths, out=np.zeros(normals.shape), where=lengths > 0)
    if np.linalg.matrix_rank(units[sides != 0], _ROUNDING) == np.count_nonzero(sides):
        return sides
    is_kept = np.zeros(len(sides), bool)
    for k in np.flatnonzero(is_equality):
        if (length := np.linalg.norm(units[k])) > _ROUNDING:
            is_kept[k], direction = True, units[k] / length
            units -= np.outer(units @ direction, direction)
    others = (sides != 0) & ~is_equality & (np.linalg.norm(units, axis=1) > _ROUNDING)
    if others.any():
        borne = np.linalg.lstsq(units[others].T, slope)[0] @ units[others]
        is_kept[others] = nnls((sides[:, None] * units)[others].T, -borne)[0] > 0
    return np.where(is_kept, sides, 0)


class _Model(NamedTuple):
    """A quadratic cost and linear constraints, as functions of a step."""

    hessian: Array
    slope: Array
    normals: Array
    values: Array

    def newton_step(self, limits: Constraints, sides: Array) -> list[Array]:
        """The step and the multipliers."""
        rows = np.where(sides[:, None] == 0, 0, self.normals)
        matrix = np.block([[self.hessian, rows.T], [rows, np.diag(sides == 0)]])
        gaps = np.where(sides == 0, 0, limits.excess(self.values, sides))
        return np.split(solve(matrix, -np.concatenate([self.slope, gaps])), [self.slope.size])

    def corrected(self, limits: Constraints, sides: Array, sizes: Array) -> tuple[Array, Array]:
        """The sides and multipliers. Steps drop a constraint that pulls, and add one they cross."""
        for _ in range(_CORRECTIONS):
            step, multipliers = self.newton_step(limits, sides)
            kept = np.where((limits.low >= limits.high) | (sides * multipliers >= 0), sides, 0)
            crossed = limits.sides_reached(self.values + self.normals @ step, -_ROUNDING * sizes)
            sides = np.where(sides == 0, crossed, kept)
        return sides, multipliers


class _ActiveSet(NamedTuple):
    sides: Array
    multipliers: Array
    sizes: Array  # of the constraints' terms
    model: _Model


def _active_set(cost: Cost, constraints: Constraints, x: Array) -> _ActiveSet:
    """Barrier methods stop short of a limit, so nearness gives only a first guess."""
    slope, values, normals = grad(cost)(x), constraints.f(x), jacobian(constraints.f)(x)
    is_equality = constraints.low >= constraints.high
    sizes = np.abs(x).max() * np.abs(normals).max(axis=1)
    near = constraints.sides_reached(values, _NEAR * sizes + _ROUNDING**2)
    guess = stop_gradient((slope, normals, np.where(is_equality, -1, near), is_equality))
    sides = pure_callback(_independent, near, *guess)
    model = _Model(np.eye(x.size), slope, normals, values)
    multipliers = model.newton_step(constraints, sides)[1]
    model = model._replace(hessian=jacobian(_lagrangian_slope(cost, constraints, multipliers))(x))
    return _ActiveSet(*model.corrected(constraints, sides, sizes), sizes, model)


def _touching(limits: Constraints, at: _ActiveSet, x: Array) -> Array:
    """The sides of the inequalities that are met with equality, but bear nothing."""
    hessian, _, normals, values = at.model
    step, multipliers = at.model.newton_step(limits, at.sides)
    slack = abs(normals) @ (newton_slack(x, step) + _ROUNDING**2)
    # A multiplier is idle if, without it, the constraint's value would move by less than that.
    squares, curvatures = np.sum(normals**2, axis=1), np.sum(normals @ hessian * normals, axis=1)
    is_idle = abs(multipliers) * squares**2 <= abs(curvatures) * slack
    reached = limits.sides_reached(values + normals @ step, slack)
    return np.where(is_idle & (limits.low < limits.high), reached, 0)


def _sides_nearby(
    problem: Problem, data: Any, moved: Any, x: Array, at: _ActiveSet, touching: Array
) -> Array:
    """The sides after a small, generic change of the data, and after the opposite one."""
    sides = np.where(touching == 0, at.sides, touching)

    def slope_and_excess(data: Any) -> tuple[Array, Array]:
        cost, limits = problem(data)
        return _lagrangian_slope(cost, limits, at.multipliers)(x), limits.excess(limits.f(x), sides)

    drift, rates = generic_rate(slope_and_excess, data, moved)
    held = np.where(touching == 0, at.sides, 0)
    low, high = (np.where((held != 0) | (touching == k), 0, k * np.inf) for k in (-1, 1))
    limits = problem(data)[1]._replace(low=low, high=high)

    def after(sign: Array) -> Array:
        model = at.model._replace(slope=sign * drift, values=sign * rates)
        return model.corrected(limits, held, 0 * at.sizes)[0]

    return vmap(after)(np.array([1.0, -1.0]))


def refine_constrained(problem: Problem, data: Any, moved: Any, x: Array) -> Refined:
    """`refine` for the unknowns and the multipliers. Ties share as in `refine_minimum`."""
    cost, fixed = problem(data)
    at = stop_gradient(_active_set(cost, fixed, x))

    def residual(sides: Array, cost: Cost, constraints: Constraints) -> Callable[[Array], Array]:
        def conditions(both: Array) -> Array:
            point, multipliers = np.split(both, [x.size])
            slope = _lagrangian_slope(cost, constraints, np.where(sides == 0, 0, multipliers))
            excess = constraints.excess(constraints.f(point), sides)
            return np.concatenate([slope(point), np.where(sides == 0, multipliers, excess)])

        return conditions

    def refine_at(sides: Array) -> Refined:
        start = np.concatenate([x, at.multipliers])
        return refine(residual(sides, cost, fixed), residual(sides, *problem(moved)), start)

    def shared() -> Array:
        mean, is_simple = mean_root(refine_at, _sides_nearby(problem, data, moved, x, at, touching))
        return np.where(is_simple, mean, root.x)

    root, touching = refine_at(at.sides), stop_gradient(_touching(fixed, at, x))
    point, multipliers = np.split(stop_gradient(root.x), [x.size])
    values = fixed.f(point)
    presses = (fixed.low >= fixed.high) | (
        at.sides * multipliers >= -_ROUNDING * abs(multipliers).max()
    )
    is_inside = fixed.sides_reached(values, -_ROUNDING * (abs(values) + at.sizes)) == 0
    is_optimal = np.all(np.where(at.sides == 0, is_inside, presses) | (touching != 0))
    found = root.x
    if len(touching) > 1 and moving_leaves(data, moved):
        found = rarely(np.count_nonzero(touching) > 1, shared, lambda: root.x)
    is_simple = root.is_simple & is_optimal
    points, touches = root.points[:, : x.size], np.any(touching != 0)
    return Refined(found[: x.size], is_simple, root.is_close, points, root.noise, touches=touches)
