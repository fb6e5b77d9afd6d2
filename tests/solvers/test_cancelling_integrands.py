"""Integrands that lose their digits around a removable singularity, against mpmath.

`HIDDEN_JUMPS=100 pytest` tries more.
"""

import mpmath
import numpy as np
import pytest
from closed_forms import long_mode
from scipy.integrate import quad, solve_ivp

import funcgrad as fg


def planck(u):
    return u / mpmath.expm1(u) if u else mpmath.mpf(1)


def exact_slopes(scale, place):
    """Of the integral of `planck(scale * (t - place))` from 0 to 1."""
    low, high = -scale * place, scale * (1 - place)
    total = mpmath.quad(planck, [low, high]) / scale
    at_ends = (1 - place) * planck(high) + place * planck(low)
    return float((at_ends - total) / scale), float(planck(low) - planck(high))


def guarded(u, reach):
    return 1 - u / 2 if abs(u) < reach else u / (np.exp(u) - 1)


def test_a_guard_that_stays_at_a_limit():
    slope = fg.jit(fg.grad(lambda scale: quad(lambda t: guarded(scale * t, 1e-8), 0, 1)[0]))
    for scale in np.linspace(0.5, 3, 6):
        np.testing.assert_allclose(slope(scale), exact_slopes(scale, 0)[0], rtol=1e-8)


@long_mode
@pytest.mark.parametrize("solver", ["quad", "ODE"])
def test_a_guard_that_moves_adds_no_rounding_errors(solver):
    def f(place, reach):
        def integrand(t, _=None):
            return guarded(1.3 * (t - place), reach)

        if solver == "quad":
            return quad(integrand, 0, 1)[0]
        return solve_ivp(integrand, (0, 1), [0], rtol=1e-8, atol=1e-10).y[0, -1]

    slope = fg.jit(fg.grad(f))
    for place in 0.0, 0.5:
        for reach in 1e-6, 1e-10, 1e-12, 1e-14:
            found = slope(place, reach)
            may_be_lost = reach < 1e-6 and (solver, place) != ("quad", 0)
            is_right = found == pytest.approx(exact_slopes(1.3, place)[1], abs=2e-7)
            assert is_right or (may_be_lost and np.isnan(found))


def test_a_bare_quotient_that_moves():
    def f(scale, place):
        return quad(lambda t: (u := scale * (t - place)) / (np.exp(u) - 1), 0, 1)[0]

    gradient, rng = fg.jit(fg.grad(f, (0, 1))), np.random.default_rng(0)
    for point in zip(10 ** rng.uniform(-1, 1.3, 40), rng.uniform(0.05, 0.95, 40), strict=True):
        np.testing.assert_allclose(gradient(*point), exact_slopes(*point), rtol=1e-8)
