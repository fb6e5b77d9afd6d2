"""Integrands that lose their digits around a removable singularity, against mpmath."""

import mpmath
import numpy as np
from scipy.integrate import quad

import funcgrad as fg


def planck(u):
    return u / mpmath.expm1(u) if u else mpmath.mpf(1)


def exact_slopes(scale, place):
    """Of the integral of `planck(scale * (t - place))` from 0 to 1."""
    low, high = -scale * place, scale * (1 - place)
    total = mpmath.quad(planck, [low, high]) / scale
    at_ends = (1 - place) * planck(high) + place * planck(low)
    return float((at_ends - total) / scale), float(planck(low) - planck(high))


def test_a_guard_at_a_limit():
    def f(scale):
        def integrand(t):
            u = scale * t
            return 1 - u / 2 if abs(u) < 1e-8 else u / (np.exp(u) - 1)

        return quad(integrand, 0, 1)[0]

    slope = fg.jit(fg.grad(f))
    for scale in np.linspace(0.5, 3, 6):
        np.testing.assert_allclose(slope(scale), exact_slopes(scale, 0)[0], rtol=1e-8)


def test_a_bare_quotient_that_moves():
    def f(scale, place):
        return quad(lambda t: (u := scale * (t - place)) / (np.exp(u) - 1), 0, 1)[0]

    gradient, rng = fg.jit(fg.grad(f, (0, 1))), np.random.default_rng(0)
    for point in zip(10 ** rng.uniform(-1, 1.3, 40), rng.uniform(0.05, 0.95, 40), strict=True):
        np.testing.assert_allclose(gradient(*point), exact_slopes(*point), rtol=1e-8)
