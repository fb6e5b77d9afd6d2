"""Poles and ties inside a solver's function, and roots that only rounding makes simple."""

import numpy as np
import pytest
from closed_forms import long_mode
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.integrate import quad, solve_ivp

import funcgrad as fg
from funcgrad.singular import resolve


def identity(x):
    return np.sign(x) * np.abs(x)


def final(rate, start, **options):
    return solve_ivp(lambda _, y: rate(y), (0, 1), start, rtol=1e-8, atol=1e-10, **options).y[0, -1]


def pulse(t, a):
    """It lies between any two of 24 points that are evenly spread over the unit interval."""
    return np.sqrt(a * np.maximum(1 - abs(t - 0.51) / 0.01, 0) ** 3) ** 2


def own_root(a):
    return fg.custom_root(
        lambda x: x + identity(x) - a, 1.0, lambda *_: a / 2, lambda g, y: y / g(1.0)
    )


SLOPES_AT_ZERO = {
    "pole in an integral": (lambda a: quad(lambda t: np.sqrt(a * t) ** 2, 0, 1)[0], 1 / 2),
    "zero outside it": (lambda a: quad(lambda t: np.sqrt(a * t), 0, 1)[0] ** 2, 4 / 9),
    "true kink in it": (lambda a: quad(lambda t: abs(a * t), 0, 1)[0], 0),
    "ties at rest": (lambda a: final(lambda y: -identity(y), [a]), np.exp(-1)),
    "drag": (lambda a: final(lambda v: -v - v * np.sqrt(v @ v), [a, 0]), np.exp(-1)),
    "brief pole": (lambda a: quad(lambda t: pulse(t, a), 0, 1, points=[0.5])[0], 1 / 200),
    "brief pole in a rate": (
        lambda a: final(lambda y: [pulse(y[1], a), 1], [0, 0], max_step=0.004),
        1 / 200,
    ),
    "brentq": (lambda a: optimize.brentq(lambda x: x + identity(x) - a, -1, 1), 1 / 2),
    "fsolve": (lambda a: optimize.fsolve(lambda x: x + identity(x) / 9 - a, 1)[0], 0.9),
    "far from zero": (
        lambda a: optimize.brentq(lambda x: x - identity((1.7e9 + a) - 1.7e9), -1, 2),
        1,
    ),
    "custom_root": (own_root, 1 / 2),
    "minimize": (lambda a: optimize.minimize(lambda x: abs(x) ** 2 + (x - a) ** 2, 0).x[0], 1 / 2),
    "least_squares": (lambda a: optimize.least_squares(lambda x: identity(x) - a, 0).x[0], 1),
}


@pytest.mark.parametrize("name", SLOPES_AT_ZERO)
def test_the_slope_is_the_limit(name):
    f, expected = SLOPES_AT_ZERO[name]
    assert_allclose(fg.grad(f)(0.0), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda a: optimize.newton(lambda x: x - np.cos(np.sqrt(a * x)), 1.0), 7 / 12),
        pytest.param(lambda a: quad(identity, 0, a)[0], 1, marks=long_mode),
    ],
    ids=["root", "limit of an integral"],
)
def test_so_is_the_curvature(f, expected):
    assert_allclose(fg.hessian(f)(0.0), expected, rtol=1e-7)


def test_measuring_the_scale_of_a_guard_raises_no_warning():
    def area(a):
        return quad(lambda t: 1.0 if a == 0 else np.expm1(a * t) / (a * t), 0, 1)[0]

    assert_allclose(fg.jit(fg.vmap(fg.grad(area)))(np.array([0.3, 0.0]))[1], 0.25)


def test_in_lanes_and_in_a_kernel():
    f, points = SLOPES_AT_ZERO["brentq"][0], np.array([0.0, 0.5])
    assert_allclose(fg.jit(fg.vmap(fg.jacfwd(f)))(points), [0.5, 0.5])
    assert_allclose(fg.grad(lambda x: fg.vmap(f)(x).sum())(points), [0.5, 0.5])


def test_a_tank_that_has_run_empty_needs_no_limit(monkeypatch):
    def level(k):
        return final(lambda h: -k * np.sqrt(np.maximum(h, 0)), [1.0], t_eval=[0.25])

    monkeypatch.setattr(resolve, "limits_by_extrapolation", None)
    assert_allclose(fg.grad(level)(4.0), -1 / 8, rtol=1e-6)


def in_cells(t, p):
    """The root's operand is zero in the first ten cells, for good, and in one more while p is."""
    cells = np.arange(101)
    weight, offset = (np.take(x, int(100 * t)) for x in (cells > 9, (cells > 9) & (cells != 13)))
    return np.cos(np.sqrt(p * weight + offset))


def by_steps(p):
    options = {"max_step": 0.004, "rtol": 1e-10, "atol": 1e-13}
    return solve_ivp(lambda t, _: [in_cells(t, p)], (0, 1), [0], **options).y[0, -1]


def by_state(p):
    options = {"max_step": 0.004, "rtol": 1e-10, "atol": 1e-13}
    return solve_ivp(lambda t, y: [in_cells(t, y[1]), 0], (0, 1), [0, p], **options).y[0, -1]


def by_panels(p):
    return quad(in_cells, 0, 1, (p,), limit=400)[0]


@pytest.mark.parametrize(
    "total", [by_steps, *(pytest.param(x, marks=long_mode) for x in (by_state, by_panels))]
)
def test_a_narrow_singular_stretch_after_many_pieces_and_one_that_lasts(total):
    assert_allclose(fg.jit(fg.grad(total))(0.0), -(0.01 + 0.89 * np.sin(1)) / 2, rtol=1e-7)


def test_a_solution_that_would_chatter_nearby_is_not_followed():
    slope = fg.grad(lambda a: final(lambda v: -np.sign(v) - v * abs(v), [a]))(0.0)
    assert np.isnan(slope)


def test_an_event_at_a_singular_point():
    def time(a):
        found = solve_ivp(lambda *_: 1, (0, 3), [-1.0], events=lambda t, y: identity(t - 1) - a)
        return found.t_events[0][0]

    assert_allclose(fg.grad(time)(0.0), 1)


def cube(x):
    return x**3 - 3 * x * x + 3 * x - 1


X = np.linspace(0, 1, 7)
HIDDEN = {
    "fsolve": lambda a: optimize.fsolve(lambda x: cube(x) - a, 2)[0],
    "brentq": lambda a: optimize.brentq(lambda x: cube(x) - a, 0, 2.5),
    "newton": lambda a: optimize.newton(lambda x: x * x - 2 * x + 1 - a, 2.0),
    "system": lambda a: optimize.root(lambda x: [cube(x[0]) - a, x[1] - x[0]], [2, 0]).x[1],
    "quartic": lambda a: optimize.minimize_scalar(lambda x: cube(x) * (x - 1) - a * x).x,
    "rank": lambda a: optimize.least_squares(lambda x: x[0] * x[1] * X - X**2 - a, [1, 2]).x[0],
}


@pytest.mark.parametrize("name", HIDDEN)
def test_rounding_hides_no_singular_jacobian(name):
    assert np.isnan(fg.grad(HIDDEN[name])(0.0))


def test_a_root_close_to_a_multiple_one_keeps_its_slope():
    assert_allclose(fg.grad(HIDDEN["brentq"])(1e-9), 1e6 / 3, rtol=1e-5)
    found = fg.grad(lambda a: optimize.brentq(lambda x: (x - 1) ** 3 - a, 0, 2.5, maxiter=999))
    assert_allclose(found(1e-21), 1e14 / 3, rtol=1e-5)
