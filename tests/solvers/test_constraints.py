"""Constrained minima have the derivatives of their closed forms."""

import numpy as np
import pytest
from closed_forms import POINT, assert_exact, assert_undefined
from scipy import optimize

import funcgrad as fg


def nearest(p, constraints, **options):
    """The feasible point that is nearest to (1, p[1])."""

    def distance(x):
        return (x[0] - 1) ** 2 + (x[1] - p[1]) ** 2

    return optimize.minimize(distance, [0.1, 0.2], constraints=constraints, **options)


def on_circle(p):
    return p[0] / np.hypot(1, p[1])


def on_line(p):
    return 1 - p[0] * (p[0] + p[1] - 1) / (p[0] ** 2 + 1)


def disc(p):
    return {"type": "ineq", "fun": lambda x: p[0] ** 2 - x @ x}


def line(p):
    return {"type": "eq", "fun": lambda x, a: a * x[0] + x[1] - 1, "args": (p[0],)}


CASES = {
    "inequality": (disc, on_circle),
    "equality": (line, on_line),
    "inactive": (lambda p: [line(p), disc(9 * p)], on_line),
    "linear": (lambda p: optimize.LinearConstraint([p[0], 1], ub=1), on_line),
    "nonlinear": (lambda p: optimize.NonlinearConstraint(np.linalg.norm, 0.1, p[0]), on_circle),
}


@pytest.mark.parametrize("name", CASES)
def test_kinds_of_constraint(name):
    constraints, formula = CASES[name]

    def f(p):
        return nearest(p, constraints(p), tol=1e-13).x[0]

    assert fg.value_and_grad(f)(POINT)[0] == pytest.approx(f(POINT), rel=1e-7)
    assert_exact(f, formula, "grad, forward", tolerance=1e-6)


def test_every_transform():
    def f(p):
        return nearest(p, disc(p), tol=1e-13).fun

    assert_exact(f, lambda p: (np.hypot(1, p[1]) - p[0]) ** 2, "jit, hessian, vmap")


@pytest.mark.filterwarnings("ignore:delta_grad")
def test_a_barrier_method_that_stops_short_of_a_bound():
    def f(p):
        bounds = [(p[0], None), (None, None)]
        return nearest(p, line(p), bounds=bounds, method="trust-constr").x[1]

    np.testing.assert_allclose(fg.grad(f)(POINT), [-2 * POINT[0], 0], atol=1e-8)


def test_a_linear_program():
    def f(p):
        limits = optimize.LinearConstraint([[p[0], 1], [1, 0]], ub=[3, p[1]])
        return optimize.minimize(lambda x: -x.sum(), [0, 0], constraints=limits).x[1]

    assert_exact(f, lambda p: 3 - p[0] * p[1])


def test_constraints_that_the_method_ignores():
    with pytest.warns(RuntimeWarning, match="cannot handle constraints"):
        assert_exact(lambda p: nearest(p, disc(p), method="BFGS", tol=1e-9).x[1], lambda p: p[1])


def test_no_derivative_is_made_up():
    assert_undefined(lambda p: nearest(p, [line(p), line(p)]).x[0])
    assert_undefined(lambda p: nearest(p, [line(p), disc(p / 9)]).x[0])
