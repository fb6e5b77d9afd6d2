"""Pulses made of comparisons or kinks, which lie between a solver's nodes."""

import numpy as np
import pytest
from closed_forms import long_mode
from scipy.integrate import quad, solve_ivp

import funcgrad as fg

# Each has the area 2 * w.
SHAPES = {
    "parabola": lambda u, w: 1.0 * (u**2 < w * w),
    "hat": lambda u, w: 2 * np.maximum(0, 1 - abs(u) / w),
    "abs": lambda u, w: 1.0 * (abs(u) < w),
    "two comparisons": lambda u, w: 1.0 * ((u > -w) & (u < w)),
    "remainder": lambda u, w: 1.0 * ((u + w) % 1 < 2 * w),
    "interp": lambda u, w: np.interp(u, np.array([-w, 0, w]), [0, 2, 0]),
}
SOLVERS = {
    "quad": lambda f, _: quad(f, 0, 1, limit=400)[0],
    "ode": lambda f, r: solve_ivp(lambda t, _: f(t), (0, 1), [0], rtol=r, atol=r / 100).y[0, -1],
}
QUICK = [("ode", "parabola")]
CASES = [
    pytest.param(solver, shape, marks=[] if (solver, shape) in QUICK else long_mode)
    for solver in SOLVERS
    for shape in SHAPES
]


@pytest.mark.parametrize(("solver", "shape"), CASES)
def test_the_derivative_has_a_pulse_that_the_value_passes_over(solver, shape):
    def total(p, rtol):
        c, w, h = p
        return SOLVERS[solver](lambda t: h * SHAPES[shape](t - c, w) * (1 + t) + np.sin(t), rtol)

    gradient, rng = fg.jit(fg.grad(total)), np.random.default_rng(0)
    for rtol, bound in (1e-3, 3e-2), (1e-8, 1e-5):
        for c, w in zip(rng.uniform(0.1, 0.9, 40), 10 ** rng.uniform(-6, -1, 40), strict=True):
            expected = 2 * np.array([w, 1 + c, w * (1 + c)])
            found = gradient(np.array([c, w, 1]), rtol)
            np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=f"{c} {w}")
    assert gradient(np.array([0.37, 1e-3, 0]), 1e-8)[2] == pytest.approx(2.74e-3, rel=1e-4)
    assert np.isnan(gradient(np.array([0.37, 1e-13, 1]), 1e-8)).all()


@long_mode
@pytest.mark.parametrize("solver", SOLVERS)
def test_second_derivative_of_a_hidden_pulse(solver):
    def total(p):
        return SOLVERS[solver](lambda t: np.exp(t) * (abs(t - p[0]) < p[1]), 1e-8)

    hessian = fg.jit(fg.hessian(total))
    for w in 0.05, 1e-5:
        found = hessian(np.array([0.37, w]))[0, 1]
        assert found == pytest.approx(2 * np.exp(0.37) * np.cosh(w), rel=1e-6)


@pytest.mark.parametrize("solver", [pytest.param("quad", marks=long_mode), "ode"])
def test_a_guard_that_keeps_its_width_is_no_pulse(solver):
    def total(c):
        return SOLVERS[solver](lambda t: np.where(abs(t - c) < 1e-12, 0, np.cos(t - c)), 1e-8)

    assert fg.jit(fg.grad(total))(0.37) == pytest.approx(np.cos(0.37) - np.cos(0.63), abs=1e-7)
