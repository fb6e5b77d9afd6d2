"""Jumps that no comparison shows, against the same function written with one."""

import numpy as np
import pytest
from closed_forms import TIGHT, assert_exact
from scipy.integrate import quad, solve_ivp

import funcgrad as fg
from funcgrad.frontend.staging.closure import convert_closure
from funcgrad.solvers.switches import switching_functions

LEVELS = np.array([2.0, -1.0, 1.0, 5.0])


def rivals(u):
    return np.array([-9 - u, 0, u, -20])


# Each is np.sign(u), for u from -1 to 1.
SIGNS = {
    "argmax": lambda u: np.take(LEVELS, np.argmax(rivals(u))),
    "argmin": lambda u: np.take(LEVELS, np.argmin(-np.stack([rivals(u)] * 2, 1), axis=0))[1],
    "argsort": lambda u: np.take(LEVELS, np.argsort(rivals(u))[-1]),
    "searchsorted": lambda u: np.take(LEVELS, np.searchsorted([-2, 0, 2], u)),
    "arctan2": lambda u: (np.arctan2(u, -1) + np.arctan(u)) / np.pi,
    "through the origin": lambda u: 1 - 2 * np.arctan2(0, u) / np.pi,
    "complex log": lambda u: (np.log(1j * u - 1).imag + np.arctan(u)) / np.pi,
    "complex power": lambda u: ((1j * u - 1) ** 0.5 / np.sqrt(1 - 1j * u)).imag,
}


def weighted(p):
    """The integral of `exp(t) * sign(t - p[0] / p[1])` from 0 to 1."""
    return 1 + np.e - 2 * np.exp(p[0] / p[1])


@pytest.mark.parametrize("name", SIGNS)
def test_a_switch_passes_through_zero_at_the_jump(name):
    def switches(u):
        return switching_functions(convert_closure("test", SIGNS[name], u))(u)

    before, after = fg.vmap(switches)(np.array([-1e-9, 1e-9]))
    assert np.any((before * after < 0) & (abs(before - after) < 1e-8))


@pytest.mark.parametrize("name", ["argsort", "complex log"])
def test_in_an_integral(name):
    def f(p):
        return quad(lambda t: np.exp(t) * SIGNS[name](p[1] * t - p[0]), 0, 1, limit=99)[0]

    assert_exact(f, weighted)


@pytest.mark.parametrize("name", ["argmax"])
def test_in_an_ode(name):
    def f(p):
        def rate(t, y):
            return [p[1], np.exp(t) * SIGNS[name](y[0])]

        return solve_ivp(rate, (0, 1), [-p[0], 0], **TIGHT).y[1, -1]

    assert_exact(f, weighted, "forward", tolerance=1e-6)


@pytest.mark.parametrize("largest", [np.max, lambda x: np.sort(x)[-1]], ids=["max", "sort"])
def test_the_kink_of_an_extreme_bends_an_integral(largest):
    assert_exact(
        lambda p: quad(lambda t: largest(rivals(p[1] * t - p[0])), 0, 1)[0],
        lambda p: (p[1] - p[0]) ** 2 / (2 * p[1]),
        "hessian",
    )


def test_a_square_root_that_sets_in():
    def area(p):
        return quad(lambda x: np.sqrt(np.maximum(p[0] ** 2 - x * x, 0)), -1, p[1], limit=99)[0]

    def spill(p):
        return solve_ivp(lambda t, _: max(t - p[0], 0) ** 0.5, (0, p[1]), [0], **TIGHT).y[0, -1]

    assert_exact(area, lambda p: np.pi / 2 * p[0] ** 2, "jit", tolerance=1e-6)
    assert_exact(spill, lambda p: (p[1] - p[0]) ** 1.5 / 1.5, "forward", tolerance=1e-5)
