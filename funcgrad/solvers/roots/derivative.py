"""The derivative of a root, from one more step of Newton's method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...api.callback import pure_callback
from ...api.conditionals import cond
from ...api.derivatives import linearize, stop_gradient
from ...api.implicit import custom_linear_solve
from ...api.jacobians import jacobian
from ...api.loops import while_loop
from ...frontend.staging.closure import convert_closure
from ...lazy import importing
from ..support import (
    EPSILON,
    MOST_DENSE_UNKNOWNS,
    NONE,
    Array,
    along,
    compiled,
    factorise,
    pick,
    solve,
)
from .noise import Noise, generic_signs, slope_noise

Residual = Callable[[Array], Array]

_CONTRACTION = 0.25  # at a multiple root, Newton's method reaches only a half
_POLISHED, _POLISHING = 1e-4, 0.2  # of a step, what the next would be if it is worth taking
_MOST_POLISHING = 6
_JUST_INSIDE = 1e-100
_LEAST_PIVOT = 1e-14
_NOISE, _LEAST_NOISE = 1e-5, 1e-10  # a step this small says nothing, relative to x and absolutely
_CONVERGED = 1e-6
_LONGEST_STEP, _SHORTER, _STEPS = 0.1, 0.3, 64  # a geometric series of trial steps
_FIRST_STEP = 9  # among those, one that suits most problems
_LINEAR = 1 / 32
_NEARLY_ALL = 0.9  # of a step, whose end may be a singular point


class Inverse(NamedTuple):
    """The inverse of a residual's Jacobian at one point."""

    apply: Callable[[Array], Array]
    is_regular: Array
    rows: Array = 0.0  # the sizes of the Jacobian's rows and columns, where those are known
    columns: Array = 1.0


def elementwise_inverse(residual: Residual, x: Array) -> Inverse:
    """For independent scalar equations."""
    slope = along(residual, (x,), (np.ones(x.shape, x.dtype),))[1]
    return Inverse(lambda y: y / slope, slope != 0)


def system_inverse(residual: Residual, x: Array) -> Inverse:
    """For a vector of equations: by a dense factorisation, or if that is too large, by GMRES."""
    if x.size > MOST_DENSE_UNKNOWNS:
        slope = linearize(residual, x)[1]
        rows = stop_gradient(abs(slope(generic_signs(x.shape))).mean())
        return Inverse(lambda y: custom_linear_solve(slope, y, _gmres, _gmres), True, rows)
    matrix = jacobian(residual)(x)
    # With its rows and columns of one size, a small pivot shows a lack of rank.
    rows = stop_gradient(np.abs(matrix).max(axis=1))
    matrix = matrix / rows[:, None]
    columns = stop_gradient(np.abs(matrix).max(axis=0))
    matrix = matrix / columns
    pivots = np.abs(np.diagonal(factorise(matrix)[0]))
    is_regular = pivots.min() > _LEAST_PIVOT
    return Inverse(lambda y: solve(matrix, y / rows) / columns, is_regular, rows, columns)


def _gmres(matvec: Residual, b: Array) -> Array:
    def run(product: Residual, b: Array) -> Array:
        with importing:
            from scipy.sparse.linalg import LinearOperator, gmres

        operator: Any = LinearOperator((b.size, b.size), product, dtype=b.dtype)
        x, failure = gmres(operator, b, rtol=1e-10, restart=200, maxiter=100)
        return x + np.nan if failure else x

    return pure_callback(run, b, compiled(convert_closure("gmres", matvec, b)), b)


class Refined(NamedTuple):
    x: Array  # it has the root's derivative
    is_simple: Array  # whether the root is one at which that exists
    is_close: Array  # whether the solver had all but reached it
    points: Array  # the solver's, and that from which the last step was taken
    noise: Callable[[], Noise]  # measures the rounding errors in the slopes there
    flat: Refined | None = None  # of a minimum that is not simple, a point at which its value moves
    touches: Array = False  # whether a minimum is at a limit without pressing on it, which is a tie


def _polished(
    residual: Residual, x: Array, inverse_at: Callable[[Residual, Array], Inverse], size: Residual
) -> tuple[Array, Array, Array]:
    """Newton's steps, while they gain digits: their end, the last one, and its residual."""

    def step(state: Any) -> Any:
        count, goes_on, error, kept = state
        inverse = inverse_at(residual, kept[0])
        change = inverse.apply(error)
        left = residual(kept[0] - change)
        ratio = size(inverse.apply(left)) / size(change)
        kept = pick(goes_on, (kept[0] - change, change, error), kept)
        return count + 1, goes_on & (ratio > _POLISHED) & (ratio < _POLISHING), left, kept

    error = residual(x)
    start = NONE, np.ones(size(x).shape, bool), error, (x, error, error)
    end = while_loop(lambda s: (s[0] < _MOST_POLISHING) & np.any(s[1]), step, start)
    return end[3]


def _off_a_kink(residual: Residual, x: Array, a: Array, b: Array) -> Array:
    """The root or, if it is a kink at an end of the bracket, a point just inside."""

    def at_end() -> Array:
        inside = x + np.sign(a + b - 2 * x) * (EPSILON * abs(x) + _JUST_INSIDE)
        here, there = (along(residual, (y,), (np.float64(1),))[1] for y in (x, inside))
        is_kink = np.isfinite(here) & (abs(there - here) > _CONVERGED * abs(there))
        return np.where(is_kink, inside, x)

    return cond((x == a) | (x == b), at_end, lambda: x)


def refine(
    fixed: Residual,
    moved: Residual,
    x: Array,
    inverse_at: Callable[[Residual, Array], Inverse] = system_inverse,
    *,
    bracket: tuple[Array, Array] | None = None,
    is_squared: bool = False,
    source: Residual | None = None,
) -> Refined:
    """Take Newton steps from a solver's result, the last with the `moved` residual.

    The others make up for a loose tolerance. The last two show whether the root is simple, which
    the Jacobian at an approximation cannot: Newton's method converges fast only at such a root.
    At an end of its `bracket`, the slope is that from inside. Normal equations are marked
    `is_squared`, since forming their matrix loses twice the digits that the problem does.
    If the residual shows only a part of the function that it comes from, that is its `source`.
    """

    def size(v: Array) -> Array:
        return abs(v) if inverse_at is elementwise_inverse else np.abs(v).max()

    start = x
    end, first, error = stop_gradient(_polished(fixed, x, inverse_at, size))
    inside = end if bracket is None else stop_gradient(_off_a_kink(fixed, end, *bracket))
    x = inside + (start - stop_gradient(start))
    inverse, change = inverse_at(fixed, x), moved(x)
    second = inverse.apply(change)
    if is_squared:
        second = second + inverse.apply(change - along(fixed, (x,), (second,))[1])
    allowed = _CONTRACTION * size(first)
    keeps_slope = size(inverse.apply(error) - first) <= allowed
    contracts = size(second) <= allowed + _NOISE * size(x) + _LEAST_NOISE
    is_close = size(end - start) <= _CONVERGED * size(x) + _LEAST_NOISE
    flattest = inverse.apply(np.random.default_rng(0).uniform(1, 2, x.shape))
    flattest = stop_gradient(flattest / size(flattest))
    if inverse_at is system_inverse:  # on a curve of roots, the slope along it vanishes on arrival
        ahead = along(fixed, (x - _NEARLY_ALL * stop_gradient(second),), (flattest,))[1]
        keeps_slope = keeps_slope & ~(size(inverse.apply(ahead) - flattest) > _CONTRACTION)
    responds = _responds(lambda x: inverse.apply(fixed(x)), x, flattest, size)
    is_simple = inverse.is_regular & keeps_slope & contracts & responds
    noise = partial(slope_noise, source or fixed, x, inverse.rows, inverse.columns, is_simple, size)
    points = np.stack([start, start + stop_gradient(end - start)])
    return Refined(x - second, is_simple, is_close, points, noise)


def _responds(residual: Residual, x: Array, direction: Array, size: Residual) -> Array:
    """Whether there are steps in that direction to which the residual responds in proportion.

    Around a multiple root its terms may cancel to exactly zero, so that Newton's method stands
    still at a small slope. There a step is lost in rounding, or else is too long to be linear.
    """
    value, longest = stop_gradient((residual(x), _LONGEST_STEP * np.maximum(size(x), 1)))

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, last, streak = state
        step = longest * _SHORTER ** ((count + _FIRST_STEP) % _STEPS)
        slope = stop_gradient(residual(x + step * direction) - value) / step
        # Outside the domain it is NaN, which is no evidence of a multiple root.
        differs = size(slope - last) >= _LINEAR * size(slope)
        return count + 1, slope, np.where(differs & (streak < 2), 0, streak + 1)

    start = NONE, np.zeros(x.shape), np.zeros(longest.shape, np.int64)
    return while_loop(lambda s: (s[0] < _STEPS + 2) & np.any(s[2] < 2), attempt, start)[2] >= 2
