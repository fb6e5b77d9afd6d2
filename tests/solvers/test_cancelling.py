"""Roots and minima at and beside a point where the user's formula cancels."""

import numpy as np
import pytest
from scipy import optimize

import funcgrad as fg

DISTANCES = np.outer([1, -3.7], 10.0 ** -np.arange(2, 17)).ravel()
GROWTH = np.polynomial.Polynomial(1 / np.cumprod(np.arange(1.0, 12)))  # its Taylor series
ANNUITY = np.polynomial.Polynomial([0] + [1] * 10)  # in the discount factor


def growth(x):
    return (np.exp(x) - 1) / x


def assert_at_each(f, inputs, expected, rtol=1e-7):
    np.testing.assert_allclose(list(map(fg.jit(f), inputs)), expected, rtol=rtol)


def by_bisection(f, x):
    def halve(k, x):
        return (x - np.where(f(x).real > 0, 1, -1) * 0.5**k).astype(x.dtype)

    return fg.fori_loop(0, 60, halve, x)


ROOTS = {
    "custom_root": lambda a: fg.custom_root(
        lambda x: growth(x) - a, 0.3, by_bisection, lambda g, y: y / g(1.0)
    ),
    "brentq": lambda a: optimize.brentq(lambda x: growth(x) - a, -1, 2),
    "away from zero": lambda a: optimize.brentq(lambda x: growth(x - 300) - a, 299, 302),
    "in slopes alone": lambda a: optimize.brentq(lambda x: np.expm1(x) / x - a, -1, 2),
    "array": lambda a: optimize.newton(lambda x: growth(x) - [a, 2], [0.3, 1.0])[0],
    "system": lambda a: optimize.root(
        lambda x: [growth(x[0]) * x[1] - 1e3 * a, x[1] - 1e3], [0.1, 900]
    ).x[0],
    "least_squares": lambda a: optimize.least_squares(lambda x: growth(x) - a, [0.5]).x[0],
}


def test_a_solver_that_stops_where_rounding_flips_the_sign():
    def root(a, stop):
        def f(x):
            return np.log(1 + x) / x - a

        return fg.custom_root(f, stop, lambda _, x: x, lambda g, y: y / g(1.0))

    slope = fg.jit(fg.grad(root))
    for stop in -1.6653175962787897e-16, 3e-16, -2e-14, 1e-12:
        assert slope(1.0, stop) == pytest.approx(-2, rel=1e-7)


@pytest.mark.parametrize("name", ROOTS)
def test_a_root(name):
    assert_at_each(fg.grad(ROOTS[name]), GROWTH(DISTANCES), 1 / GROWTH.deriv()(DISTANCES))


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-3), (np.complex128, 1e-7)])
def test_a_custom_root_of_another_dtype(dtype, rtol):
    def root(a):
        found = fg.custom_root(
            lambda x: growth(x) - a, dtype(0.3), by_bisection, lambda g, y: y / g(dtype(1))
        )
        return found.real

    inputs = GROWTH(DISTANCES).astype(dtype).real
    assert_at_each(fg.grad(root), inputs, 1 / GROWTH.deriv()(DISTANCES), rtol)


def test_a_minimum_and_its_value():
    def lowest(a):
        found = optimize.minimize_scalar(lambda x: growth(x) - a * x, bounds=(-1, 1.1))
        return np.array([found.x, found.fun + a])

    expected = np.transpose([1 / GROWTH.deriv(2)(DISTANCES), 1 - DISTANCES])
    assert_at_each(fg.jacfwd(lowest), GROWTH.deriv()(DISTANCES), expected, rtol=1e-6)


def test_second_derivatives_in_a_batch():
    def rate(price):
        return optimize.brentq(lambda r: (1 - (1 + r) ** -10) / r - price, -0.1, 0.5)

    v = 1 / (1 + np.append(DISTANCES, [0, 0.2]))
    slope = -(v**2) * ANNUITY.deriv()(v)
    bend = v**4 * ANNUITY.deriv(2)(v) - 2 * v * slope
    np.testing.assert_allclose(fg.vmap(fg.hessian(rate))(ANNUITY(v)), -bend / slope**3, rtol=1e-5)


def test_rounding_errors_that_look_smooth_by_chance():
    def inverse_langevin(a):
        return optimize.brentq(lambda x: 1 / np.tanh(x) - 1 / x - a, -1, 2.3)

    curvature, points = fg.jit(fg.hessian(inverse_langevin)), np.geomspace(1e-6, 1e-4, 3000)
    np.testing.assert_allclose(list(map(curvature, points)), 10.8 * points, rtol=0, atol=1e-6)


def test_a_fine_ripple_is_no_noise():
    def root(a):
        return optimize.brentq(lambda x: (x + 1e-9 * np.sin(5e8 * x)) / x**0.5 - a, 0.5, 2)

    x, slope = fg.value_and_grad(root)(1.0)
    assert slope == pytest.approx(2 / (1 + np.cos(5e8 * x)), rel=1e-2)


@pytest.mark.parametrize(
    "residual",
    [
        lambda x, a: x + 1e-3 * np.sign(x - a),
        lambda x, a: growth(x) - 1 - x / 2 - x**2 / 6 - a,
        lambda x, a: np.log(abs(np.exp(x) - 1)) - np.log(abs(x)) - 1e-7 - a,
        lambda x, a: growth(x) + abs(x) / 9 - 1 - 1e-7 - a,
    ],
    ids=["a jump", "a triple root", "logarithms", "a kink beside the root"],
)
def test_no_slope_is_made_up(residual):
    assert np.isnan(fg.grad(lambda a: optimize.brentq(residual, -1, 1.3, (a,)))(0.0))
