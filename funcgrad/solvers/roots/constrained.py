"""The derivative of a constrained minimum, as a root of the Karush-Kuhn-Tucker conditions."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...api.callback import pure_callback
from ...api.derivatives import grad, stop_gradient
from ...api.jacobians import jacobian
from ...lazy import importing
from ..support import Array, solve
from .derivative import Refined, refine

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


def _active_set(cost: Cost, constraints: Constraints, x: Array) -> tuple[Array, Array, Array]:
    """The sides, the multipliers, and the sizes of the constraints' terms.

    Barrier methods stop short of a limit, so nearness gives only a first guess. Newton steps
    correct it: they drop a constraint that pulls, and add one that they would cross.
    """
    slope, values, normals = grad(cost)(x), constraints.f(x), jacobian(constraints.f)(x)
    is_equality = constraints.low >= constraints.high

    def newton_step(hessian: Array, sides: Array) -> list[Array]:
        rows = np.where(sides[:, None] == 0, 0, normals)
        matrix = np.block([[hessian, rows.T], [rows, np.diag(sides == 0)]])
        gaps = np.where(sides == 0, 0, constraints.excess(values, sides))
        return np.split(solve(matrix, -np.concatenate([slope, gaps])), [x.size])

    sizes = np.abs(x).max() * np.abs(normals).max(axis=1)
    near = constraints.sides_reached(values, _NEAR * sizes + _ROUNDING**2)
    guess = stop_gradient((slope, normals, np.where(is_equality, -1, near), is_equality))
    sides = pure_callback(_independent, near, *guess)
    multipliers = newton_step(np.eye(x.size), sides)[1]
    hessian = jacobian(_lagrangian_slope(cost, constraints, multipliers))(x)
    for _ in range(_CORRECTIONS):
        step, multipliers = newton_step(hessian, sides)
        kept = np.where(is_equality | (sides * multipliers >= 0), sides, 0)
        crossed = constraints.sides_reached(values + normals @ step, -_ROUNDING * sizes)
        sides = np.where(sides == 0, crossed, kept)
    return sides, multipliers, sizes


def refine_constrained(
    costs: tuple[Cost, Cost], constraints: tuple[Constraints, Constraints], x: Array
) -> Refined:
    """`refine` for the unknowns and the multipliers. Each pair is the fixed and the moved."""
    fixed = constraints[0]
    sides, multipliers, sizes = stop_gradient(_active_set(costs[0], fixed, x))

    def residual(cost: Cost, constraints: Constraints) -> Callable[[Array], Array]:
        def conditions(both: Array) -> Array:
            point, multipliers = np.split(both, [x.size])
            slope = _lagrangian_slope(cost, constraints, np.where(sides == 0, 0, multipliers))
            excess = constraints.excess(constraints.f(point), sides)
            return np.concatenate([slope(point), np.where(sides == 0, multipliers, excess)])

        return conditions

    start = np.concatenate([x, multipliers])
    root = refine(residual(costs[0], fixed), residual(costs[1], constraints[1]), start)
    point, multipliers = np.split(stop_gradient(root.x), [x.size])
    values = fixed.f(point)
    presses = (fixed.low >= fixed.high) | (
        sides * multipliers >= -_ROUNDING * abs(multipliers).max()
    )
    is_inside = fixed.sides_reached(values, -_ROUNDING * (abs(values) + sizes)) == 0
    is_optimal = np.all(np.where(sides == 0, is_inside, presses))
    is_simple = root.is_simple & is_optimal
    return Refined(root.x[: x.size], is_simple, root.is_close, root.points[:, : x.size])
