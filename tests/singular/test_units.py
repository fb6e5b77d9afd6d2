"""An input that is zero gives no scale, so a guard there must work in any unit."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, sparse

import funcgrad as fg

FORMULAS = {  # with their limits and slopes at zero
    "bose": (lambda u: u / np.expm1(u), 1, -0.5),
    "naive": (lambda u: (np.exp(u) - 1) / u, 1, 0.5),
    "langevin": (lambda u: 1 / np.tanh(u) - np.reciprocal(u), 0, 1 / 3),
    "saturating": (np.tanh, 0, 1),
    "parabola": (lambda u: u + u * u, 0, 1),
}


def guarded(name, unit, guard=lambda x: x != 0):
    formula, limit, slope = FORMULAS[name]
    return lambda x: np.where(guard(x), formula(x / unit), limit), slope / unit


def through_the_unknown(f, x):
    return optimize.brentq(lambda y: y - f(x * (1 + 0 * y)), -1e30, 1e30, maxiter=999)


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *itertools.product(FORMULAS, [1e-34, 4e-21, 1e-12, 1e6]),
        # In so large a unit the naive formula computes a jump.
        *((name, 1e20) for name in FORMULAS if name != "naive"),
    ],
)
def test_a_guard(name, unit):
    for f, slope in guarded(name, unit), guarded(name, unit, lambda x: x * x > 0):
        assert_allclose(fg.grad(f)(0.0), slope)


@pytest.mark.parametrize("name", FORMULAS)
def test_beside_a_tie_that_rounding_keeps(name):
    f, slope = guarded(name, 4e-21)
    gradient = fg.grad(lambda x: f(x[0]) * np.where(1 + x[1] != 1, 1 + x[1], 1))(np.zeros(2))
    assert_allclose(gradient[0], slope)


@pytest.mark.parametrize("unit", [4e-21, 1e20])
@pytest.mark.parametrize("name", FORMULAS)
def test_before_a_solver(name, unit):
    f, slope = guarded(name, unit)
    solved = fg.jacfwd(lambda x: optimize.brentq(lambda y, a: y - a, -9, 9, args=(f(x),)))
    assert_allclose(solved(0.0), slope)


@pytest.mark.parametrize(("name", "unit"), [("langevin", 1), ("naive", 1e-8), ("bose", 4e-21)])
def test_in_a_solver(name, unit):
    f, slope = guarded(name, unit)
    assert_allclose(fg.grad(lambda x: through_the_unknown(f, x))(0.0), slope, rtol=1e-3)


@pytest.mark.parametrize("unit", [1e10, 1e20])
def test_a_slope_that_cancels_at_every_step_in_a_solver_is_not_taken_for_zero(unit):
    f, _ = guarded("bose", unit)
    assert np.isnan(fg.grad(lambda x: through_the_unknown(f, x))(0.0))


def test_noise_at_the_finest_step_is_no_infinite_slope():
    f, slope = guarded("langevin", 4.14e-21)
    assert_allclose(fg.grad(lambda x: f(x * 0.5))(0.0), slope / 2)


def test_beside_an_input_in_another_unit():
    f, slope = guarded("bose", 1)
    gradient = fg.grad(lambda x: f(x[0]) * np.exp(x[1] / 4e-21))(np.array([0, 4e-21]))
    assert_allclose(gradient, np.e * np.array([slope, 1 / 4e-21]))


def test_before_an_ode():
    f, slope = guarded("naive", 4e-21)

    def final(x):
        return integrate.solve_ivp(
            lambda _, y, k: -k * y, (0, 1), [1.0], args=(f(x),), rtol=1e-9
        ).y[0, -1]

    assert_allclose(fg.grad(final)(0.0), -slope / np.e, rtol=1e-3)


def test_in_a_sparse_matrix():
    f, slope = guarded("bose", 1)

    def first(x):
        matrix = sparse.diags([f(x) * np.ones(3)], [0], format="csc")
        return sparse.linalg.spsolve(matrix, np.ones(3))[0]

    assert_allclose(fg.grad(first)(0.0), -slope, rtol=1e-6)


def test_the_curvature_of_a_root_whose_parameter_has_a_branch():
    def root(x):
        target = 1.0 if x == 0 else x / np.expm1(x)
        return optimize.brentq(lambda y: y - target, 0, 3)

    assert_allclose(fg.hessian(root)(0.0), 1 / 6, rtol=1e-5)


def bose(u):
    return np.where(u == 0, 1, u / np.expm1(u))


def quotient(a, b):
    return np.where(a == 0, np.exp(b), (np.exp(a + b) - np.exp(b)) / a)


PAIRS = {  # with their gradients and Hessians at zero
    "product": (lambda a, b: bose(a) * bose(b), [-0.5, -0.5], [[1 / 6, 1 / 4], [1 / 4, 1 / 6]]),
    "quotient": (quotient, [0.5, 1], [[1 / 3, 1 / 2], [1 / 2, 1]]),
    "factor": (lambda a, b: (bose(a) - 1) * np.exp(b), [-0.5, 0], [[1 / 6, -0.5], [-0.5, 0]]),
}


@pytest.mark.parametrize("units", [(1, 4e-21), (1e-6, 1), (1e6, 1e-6)], ids=str)
@pytest.mark.parametrize("name", PAIRS)
def test_two_zeros_in_different_units(name, units):
    f, gradient, hessian = PAIRS[name]
    units, zero = np.array(units), np.zeros(2)

    def scaled(p):
        return f(*(p / units))

    for derivative in fg.grad, fg.jacfwd:
        assert_allclose(derivative(scaled)(zero) * units, gradient, atol=1e-9)
    assert_allclose(fg.hessian(scaled)(zero) * np.outer(units, units), hessian, atol=1e-9)


@pytest.mark.parametrize("count", [5, 300])
def test_many_zeros_in_different_units(count):
    units = 10.0 ** np.resize([0, -20, 9, -7], count)
    gradient = fg.grad(lambda p: np.prod(bose(p / units)))(np.zeros(count))
    assert_allclose(gradient * units, -0.5)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float64, 1e10), (np.float32, 1e8)])
def test_a_guard_in_a_large_unit_in_a_solver_is_not_lost_beside_another_slope(dtype, unit):
    def root(p):
        return through_the_unknown(lambda x: bose(x / unit), p[0]) + p[1]

    for derivative in fg.grad, fg.jacfwd:
        first, second = derivative(root)(np.zeros(2, dtype))
        assert np.isnan(first) or np.isclose(first * unit, -0.5, rtol=1e-2)
        assert_allclose(second, 1, rtol=1e-5)


@pytest.mark.parametrize("derivative", [fg.grad, fg.jacfwd])
def test_single_precision_before_a_solver(derivative):
    def root(p):
        return optimize.brentq(lambda y, a: y - a, -9, 9, args=(bose(p[0]) + p[1],))

    assert_allclose(derivative(root)(np.zeros(2, np.float32)), [-0.5, 1], rtol=1e-5)


def by_parts(x):
    both = np.stack([x, -x])
    return np.where(both > 0, both, 0) @ np.array([1, -1], x.dtype)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float64, 1e-25), (np.float32, 1e-9)])
@pytest.mark.parametrize("same", [by_parts, lambda x: by_parts(np.sin(x))], ids=["line", "curve"])
def test_ties_that_cancel_beside_a_far_steeper_slope(same, dtype, unit):
    def f(p):
        return same(p[0]) + np.exp(p[1] / unit)

    for derivative in fg.grad(f), fg.jacfwd(f), fg.jit(fg.jacrev(f)):
        assert_allclose(derivative(np.zeros(2, dtype)), [1, 1 / unit], rtol=1e-6)


@pytest.mark.parametrize("weights", [(0.14, -1.3), (30, -1e-3), (1e5, -7)])
def test_scaled_steps_do_not_cancel_each_other(weights):
    def f(p):
        x = p @ np.array(weights)
        return np.exp(1.0 if x == 0 else np.expm1(x) / x)

    assert_allclose(fg.grad(f)(np.zeros(2)), np.e / 2 * np.array(weights))


def test_a_mended_formula_of_ties_that_cancel_across_elements():
    def f(p):
        x = by_parts(p[0] / 1e-14) + p[1]
        return np.exp(np.where(x >= 0, x, 0) - np.where(x <= 0, -x, 0))

    assert_allclose(fg.grad(f)(np.zeros(2)), [1e14, 1])


def test_probes_correct_a_faint_slope_that_the_far_step_bends(monkeypatch):
    monkeypatch.setattr("funcgrad.singular.resolve.MOST_SERIES_WORK", 0)
    weights = np.array([2.4e4, 1e-8])
    found = fg.grad(lambda p: np.exp(by_parts(np.sin(p @ weights))))(np.zeros(2))
    assert_allclose(found, weights, rtol=1e-7)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 4e-21), (np.float64, 1e-200)])
def test_a_guard_in_a_unit_whose_square_underflows(dtype, unit, count):
    found = fg.grad(lambda p: bose(p / unit).sum())(np.zeros(count, dtype))
    assert_allclose(found * unit, -0.5, rtol=1e-5)
