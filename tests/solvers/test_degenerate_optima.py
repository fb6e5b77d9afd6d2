"""Roots and minima that are loosely solved, badly conditioned, flat, or in a corner."""

import numpy as np
import pytest
from closed_forms import POINT, assert_exact, assert_undefined
from scipy import optimize
from scipy.spatial.distance import pdist

import funcgrad as fg

T = np.linspace(0, 4, 15)


def test_a_very_loose_root_is_polished():
    def scalar(p):
        return optimize.bisect(lambda x: np.exp(5 * x) - p[1], 0, 2, xtol=3e-2)

    def several(p):
        found = optimize.newton(lambda x: x**3 - p, [2.0, 3.0], tol=5e-2, full_output=True)
        return found.root @ found.converged

    np.testing.assert_allclose(fg.grad(scalar)(POINT), [0, 1 / (5 * POINT[1])], rtol=1e-7)
    np.testing.assert_allclose(fg.grad(several)(POINT), POINT ** (-2 / 3) / 3, rtol=1e-7)


def test_a_kink_at_the_end_of_a_bracket_has_the_slope_from_inside():
    def f(a):
        return optimize.brentq(lambda x: x + 3 * abs(x) - a, 0, 1)

    assert fg.grad(f)(0.0) == pytest.approx(1 / 4)


def test_a_bound_that_only_a_step_in_all_variables_would_cross():
    def f(p):
        def residuals(x):
            return [x[0] + x[1] - p[0], 1e-3 * (x[0] - x[1] + 0.701)]

        return optimize.least_squares(residuals, [1.0, 1.0], bounds=(0, np.inf)).x[1]

    assert_exact(f, lambda p: p[0] / (1 + 1e-6), "forward")


def test_a_fit_whose_normal_equations_lose_most_digits():
    def f(a):
        def parabola(year, *c):
            return c[0] + c[1] * year + c[2] * year**2

        return optimize.curve_fit(parabola, T + 2000, np.exp(-T) + a * T**2, [1, 1, 1])[0][2]

    assert fg.grad(f)(0.01) == pytest.approx(1, rel=1e-4)


def relaxed(p):
    """Three atoms, which any shift or turn leaves at their minimum."""

    def energy(x):
        r = pdist(x.reshape(3, 2))
        return p[0] * np.sum((r - p[1]) ** 2 + r)

    return optimize.minimize(energy, [0, 0, 1, 0, 0.3, 1], tol=1e-7)


def test_the_value_of_a_minimum_with_a_symmetry_has_a_slope():
    expected = [3 * (POINT[1] - 0.25), 3 * POINT[0]]
    for transform in fg.grad, fg.jacfwd:
        np.testing.assert_allclose(transform(lambda p: relaxed(p).fun)(POINT), expected, rtol=1e-6)
    assert_undefined(lambda p: relaxed(p).x[0], transforms=[fg.grad])


def test_a_flat_minimum_moves_with_its_bound_and_has_no_second_derivative():
    def f(p):
        return optimize.minimize(lambda x: p[0] * x[0], [2, 2], bounds=[(p[1], 3), (0, 3)]).fun

    np.testing.assert_allclose(fg.grad(f)(POINT), POINT[::-1])
    assert_undefined(f, transforms=[fg.hessian])


def test_the_value_of_a_minimum_at_a_kink_gets_no_made_up_slope():
    assert_undefined(lambda p: optimize.minimize_scalar(lambda x: 9 * abs(x - p[0]) + x * x).fun)


def test_a_corner_at_which_more_constraints_meet_than_there_are_unknowns():
    def f(p):
        def cost(w):
            return w @ w / 10 - p[0] * w[0]

        budget = {"type": "eq", "fun": lambda w: w.sum() - p[1]}
        return optimize.minimize(cost, [0.3] * 3, bounds=[(0, p[1])] * 3, constraints=budget).fun

    assert_exact(f, lambda p: p[1] ** 2 / 10 - p[0] * p[1])


def _split(a, **limits):
    def cost(y):
        return (y[0] - a) ** 2 + (y[1] + a) ** 2 + y[0] * y[1]

    return optimize.minimize(cost, [1.0, 1.0], **limits).x


@pytest.mark.parametrize(
    "parts",
    [
        lambda a: _split(a, bounds=[(0, None)] * 2),
        lambda a: _split(a, constraints={"type": "ineq", "fun": lambda y: y}),
        lambda a: optimize.nnls(np.eye(2), a * np.array([1, -1]))[0],
        lambda a: optimize.minimize(lambda y: y @ y, [1, 1], bounds=[(a, 3), (-a, 3)]).x,
    ],
)
def test_variables_that_touch_their_bounds_together_share_evenly(parts):
    """The parts are `max(a, 0)` and `max(-a, 0)`, whose difference is smooth."""
    np.testing.assert_allclose(fg.jacrev(parts)(0.0), [0.5, -0.5])


def test_a_bound_that_is_only_touched_is_a_tie_that_others_may_cancel():
    root = np.linalg.cholesky([[1, 0.5], [0.5, 1]])

    def split(a):
        return optimize.nnls(root.T, np.linalg.solve(root, a * np.array([1, -1])))[0] @ [1, -1]

    def clamped(a):
        found = optimize.minimize(lambda y: (y[0] - a) ** 2, [1.0], bounds=[(0, None)])
        return found.x[0] - np.maximum(-a, 0)

    np.testing.assert_allclose([fg.grad(f)(0.0) for f in (split, clamped)], 1, rtol=1e-8)
