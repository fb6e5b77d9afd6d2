"""quad and the integrals of samples, against closed forms and SciPy."""

import math

import numpy as np
import pytest
from closed_forms import POINT, TRANSFORMS, assert_exact, assert_undefined
from scipy import integrate, optimize, special, stats
from scipy.integrate import quad

import funcgrad as fg
from funcgrad.solvers.quadrature.kronrod import NODES, estimate


def test_the_rule_is_exact_to_degree_31():
    degrees = np.arange(32)
    found = estimate(NODES[:, None] ** degrees).value
    np.testing.assert_allclose(found, 1 / (degrees + 1), rtol=1e-14)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_limits_and_integrand_move(transform):
    def f(p):
        return quad(lambda x, k: math.cos(k * x), p[0], p[0] * p[1] + 2, args=(p[1],))[0]

    assert_exact(
        f, lambda p: (np.sin(p[1] * (p[0] * p[1] + 2)) - np.sin(p[0] * p[1])) / p[1], transform
    )


def stepwise(p):
    def payoff(x):
        if x < p[0]:
            return x
        return 3.0 if x < p[1] else 0.0

    return quad(payoff, 0, 2, epsabs=1e-10, epsrel=1e-10, limit=200)[0]


INTEGRALS = {
    "upper tail": (
        lambda p: quad(lambda x: np.exp(-p[0] * x), p[1], np.inf),
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "lower tail": (
        lambda p: quad(lambda x: 1 / (p[0] + x * x), -np.inf, p[1]),
        lambda p: (np.arctan(p[1] / p[0] ** 0.5) + np.pi / 2) / p[0] ** 0.5,
    ),
    "whole line": (
        lambda p: quad(lambda x: np.exp(p[1] * x - p[0] * x * x), -np.inf, np.inf),
        lambda p: np.sqrt(np.pi / p[0]) * np.exp(p[1] ** 2 / 4 / p[0]),
    ),
    "reversed": (lambda p: quad(np.exp, p[1], p[0]), lambda p: np.exp(p[0]) - np.exp(p[1])),
    "empty": (
        lambda p: quad(np.exp, p[0], p[1] - 1.3 + 0.7),
        lambda p: np.exp(p[1] - 1.3 + 0.7) - np.exp(p[0]),
    ),
    "singular at zero": (
        lambda p: quad(lambda x: x ** (p[0] - 1.5), 0, p[1]),
        lambda p: p[1] ** (p[0] - 0.5) / (p[0] - 0.5),
    ),
    "turning point": (
        lambda p: quad(lambda x: 1 / math.sqrt(p[0] - p[1] * x * x), 0, np.sqrt(p[0] / p[1])),
        lambda p: np.pi / 2 / np.sqrt(p[1]),
    ),
    "quarter circle": (
        lambda p: quad(lambda x: np.sqrt(p[0] ** 2 - x * x), 0, p[0]),
        lambda p: np.pi / 4 * p[0] ** 2,
    ),
    "hidden oscillation": (
        lambda p: quad(lambda x: 1 + (p[0] - 0.7) * np.sin(90 * x), 0, p[1]),
        lambda p: p[1] + (p[0] - 0.7) * (1 - np.cos(90 * p[1])) / 90,
    ),
    "kink": (
        lambda p: quad(lambda x: np.maximum(x - p[0], 0) * p[1], 0, 2),
        lambda p: (2 - p[0]) ** 2 / 2 * p[1],
    ),
    "jumps": (lambda p: (stepwise(p),), lambda p: p[0] ** 2 / 2 + 3 * (p[1] - p[0])),
    "jump at the limit": (
        lambda p: quad(lambda x: stats.expon.pdf(x, p[0]) * x, p[0], np.inf),
        lambda p: p[0] + 1,
    ),
    "points": (
        lambda p: quad(lambda x: np.floor(x / p[0]), 0, 2, points=[2 * p[0], p[0], 5]),
        lambda p: 4 - 3 * p[0],
    ),
    "double": (
        lambda p: integrate.dblquad(lambda y, x: x * y**2, 0, p[0], 0, lambda x: p[1] * x),
        lambda p: p[1] ** 3 * p[0] ** 5 / 15,
    ),
}


@pytest.mark.parametrize(("f", "formula"), INTEGRALS.values(), ids=INTEGRALS)
def test_kinds_of_integral(f, formula):
    np.testing.assert_allclose(f(POINT)[0], formula(POINT), rtol=1e-6, atol=1e-12)
    assert_exact(lambda p: f(p)[0], formula, tolerance=1e-6)


@pytest.mark.parametrize("name", ["kink", "quarter circle", "upper tail"])
def test_second_derivatives(name):
    f, formula = INTEGRALS[name]
    assert_exact(lambda p: f(p)[0], formula, "hessian", tolerance=1e-6)


def test_the_accuracy_of_a_derivative_does_not_depend_on_its_scale():
    f, formula = INTEGRALS["hidden oscillation"]
    assert_exact(lambda p: 1e-30 * f(p)[0], lambda p: 1e-30 * formula(p))


def test_a_limit_that_is_infinite_only_when_the_program_runs():
    f = fg.jit(fg.grad(lambda ends: quad(stats.norm.pdf, ends[0], ends[1])[0]))
    for ends in [(-1, 2), (-np.inf, 2), (-1, np.inf), (-np.inf, np.inf)]:
        np.testing.assert_allclose(f(np.array(ends, float)), stats.norm.pdf(ends) * [-1, 1])


def test_a_quantile_is_a_root_of_an_integral():
    def quantile(p):
        area = lambda x: quad(lambda t: np.exp(-t * t / p[1]), 0, x)[0]  # noqa: E731
        return optimize.brentq(lambda x: area(x) - p[0], 0, 3)

    assert_exact(quantile, lambda p: p[1] ** 0.5 * special.erfinv(2 * p[0] / np.sqrt(np.pi * p[1])))


def test_a_gradient_in_many_parameters():
    weights = np.linspace(0, 1, 300)
    found = fg.grad(lambda w: quad(lambda x: w @ np.cos(np.arange(300) * x / 30), 0, 1)[0])(weights)
    np.testing.assert_allclose(found, np.sinc(np.arange(300) / 30 / np.pi), atol=1e-12)


def test_a_divergent_integral_warns_and_has_no_derivative():
    with pytest.warns(integrate.IntegrationWarning) as caught:
        assert_undefined(lambda p: quad(lambda x: p[0] / x, 0, 1)[0], transforms=[fg.grad])
    assert caught[0].filename == __file__


def test_a_jump_in_a_loop_whose_count_moves():
    def sawtooth(t, period):
        return fg.while_loop(lambda t: t > period, lambda t: t - period, t)

    def f(p):
        return quad(lambda t: p[1] * sawtooth(t, p[0]), 0, 1.7, limit=200)[0]

    assert_exact(f, lambda p: p[1] * (p[0] ** 2 + (1.7 - 2 * p[0]) ** 2 / 2), "grad, forward")


def test_jumps_that_would_move_apart_have_no_derivative():
    def f(p):
        return quad(lambda x: (x < p[0]) + 2.0 * (x < p[1]), 0, 1, points=[0.5])[0]

    assert_undefined(f, [0.5, 0.5], [fg.grad])


def test_a_complex_integrand():
    def f(p):
        return abs(quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0])

    assert_exact(f, lambda p: 2 * np.sin(p[0] * p[1] / 2) / p[0])


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 8])
@pytest.mark.parametrize(
    "rule", [integrate.simpson, integrate.trapezoid, integrate.cumulative_trapezoid]
)
def test_samples(rule, count):
    rng = np.random.default_rng(count)
    y, x = rng.normal(size=(count, 3)), np.cumsum(rng.uniform(0.5, 1, (count, 3)), axis=0)
    for call in [
        lambda y, x: rule(y, x=x, axis=0),
        lambda y, x: rule(y.T, x=x[:, 0]),
        lambda y, x: rule(y[:, 0], dx=x[0, 0]),
        lambda y, x: rule(y.astype(np.float32), axis=0),
    ]:
        (found, _), expected = fg.vjp(call, y, x), call(y, x)
        np.testing.assert_allclose(
            found, expected, rtol=1e-5 if found.dtype == "f4" else 1e-13, strict=True
        )


def test_samples_have_derivatives_in_their_points():
    def f(y, x):
        return integrate.simpson(y, x=x) + integrate.cumulative_trapezoid(y, x, initial=0) @ x

    fg.testing.check_grads(f, (np.sin(np.arange(6.0)), np.arange(6.0) ** 1.2), order=1)


def test_jumps_that_an_estimate_of_the_error_misses():
    """The sawtooth's derivative is a staircase, on which the two rules happen to agree."""
    slope = fg.jit(fg.grad(lambda p: quad(lambda t: t % p, 0, 2.5, limit=1000)[0]))
    for period in 0.23, 0.293, 0.2502, 0.50663512:
        teeth = 2.5 // period
        assert slope(period) == pytest.approx(teeth * ((teeth + 1) * period - 2.5), abs=1e-6)


def test_a_kink_beyond_the_last_node_of_a_panel():
    assert_exact(
        lambda p: quad(lambda t: np.maximum(t - p[0], 0), 0, 1)[0],
        lambda p: (1 - p[0]) ** 2 / 2,
        p=[0.5004],
        tolerance=1e-6,
    )


def test_an_integrand_that_is_nan_ends_the_search_at_once(monkeypatch):
    slope = fg.value_and_grad(lambda a: integrate.dblquad(lambda y, x: a**0.5 * x, 0, 1, 0, 1)[0])
    monkeypatch.setattr(integrate, "quad", None)
    with pytest.warns(integrate.IntegrationWarning):
        assert np.isnan(slope(np.float64(-1))).all()


def test_a_table_with_many_knots():
    knots = np.linspace(0, 1, 400)
    slope = fg.jit(fg.grad(lambda y: quad(lambda t: np.interp(t, knots, y), 0, 1)[0]))
    np.testing.assert_allclose(slope(knots), integrate.trapezoid(np.eye(400), knots), atol=1e-9)


def test_a_guarded_singularity_that_moves_with_its_limit():
    assert_exact(
        lambda p: quad(lambda x: abs(p[0] - p[1] * x * x) ** -0.5, 0, np.sqrt(p[0] / p[1]))[0],
        lambda p: np.pi / 2 / np.sqrt(p[1]),
    )
