"""Steep rises and narrow pulses, against closed forms. `HIDDEN_JUMPS=100 pytest` tries more."""

import os

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp

import funcgrad as fg

IS_LONG = bool(os.environ.get("HIDDEN_JUMPS"))
METHODS = ["RK45", *["RK23", "DOP853", "Radau", "BDF", "LSODA"] * IS_LONG]


def area(f, method, times=None, rtol=1e-9):
    """From 0 to 1."""
    if method == "quad":
        return quad(lambda t: f(np.float64(t)), 0, 1, limit=500)[0]
    found = solve_ivp(lambda t, _: f(t), (0, 1), [0], method, times, rtol=rtol, atol=rtol / 100)
    return found.y[0, -1]


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("method", [*["quad"] * IS_LONG, *METHODS])
def test_the_curvature_across_a_rise_beside_one_that_stays(method):
    def f(p, k, other):
        def rate(t):
            return np.exp(t) * (np.tanh(k * (t - p)) + np.tanh(k * (t - other)))

        return area(rate, method, [0.25, 1])

    curvature = fg.jit(fg.jacfwd(fg.grad(f)))
    for k in 10 ** np.arange(2.5, 13, 0.5):
        for p in 0.25, 0.6180339:
            angle = np.pi / 2 / k
            expected = -2 * np.exp(p) * angle / np.sin(angle)
            assert curvature(p, k, 0.8) == pytest.approx(expected, rel=1e-7)
            # No motion of the nodes suits both rises, so rounding errors set a limit.
            found = curvature(p, k, p)
            assert found == pytest.approx(expected, rel=1e-5) or (k > 1e4 and np.isnan(found))


@pytest.mark.parametrize("method", METHODS)
def test_a_pulse_that_the_value_has_met(method):
    def f(p, width):
        def rate(t):
            return np.sin(5 * t) + t * np.exp(-(((t - p) / width) ** 2)) / width / np.sqrt(np.pi)

        return area(rate, method, rtol=1e-7)

    both, rng, met = fg.jit(fg.value_and_grad(f)), np.random.default_rng(0), 0
    for p, width in zip(rng.uniform(0.1, 0.9, 500), 10 ** rng.uniform(-5, -2, 500), strict=True):
        value, slope = both(p, width)
        if abs(value - p - (1 - np.cos(5)) / 5) < 1e-3:
            assert slope == pytest.approx(1, rel=1e-5)
            met += 1
    assert met > 20


def test_thousands_of_pulses_of_which_the_value_meets_some():
    def areas(height):
        def rate(t, _):
            phase = np.pi * t + 0.3 * np.sin(0.77 * t)
            return np.sin(5 * t) + height * 282 * np.exp(-((np.sin(phase) / 0.002) ** 2))

        times = np.arange(0.5, 5001)
        found = solve_ivp(rate, times[[0, -1]], [0], "BDF", times, rtol=1e-12, atol=1e-5)
        return np.diff(found.y[0] + np.cos(5 * times) / 5)

    values, slopes = fg.jvp(areas, (1.0,), (1.0,))
    assert np.sum(values > 0.2) > 100
    np.testing.assert_allclose(slopes[values > 0.2], values[values > 0.2], atol=0.01)


@pytest.mark.parametrize("method", ["quad", *METHODS * IS_LONG])
def test_many_pulses(method):
    def f(places, width=3e-3):
        def rate(t):
            return t * np.sum(np.exp(-(((t - places) / width) ** 2))) / width / np.sqrt(np.pi)

        return area(rate, method)

    places = np.linspace(0.03, 0.96, 40)
    value, slopes = fg.jit(fg.value_and_grad(f))(places)
    np.testing.assert_allclose([value / places.sum(), *slopes], 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "slope"),
    [
        (lambda u, w: (w**2 - u**2) / abs(w**2 - u**2), 4),
        (lambda u, w: w**2 / (w**2 + u**2), np.pi),
    ],
    ids=["box", "Lorentzian"],
)
def test_a_pulse_that_the_value_passes_over(shape, slope):
    gradient = fg.jit(fg.grad(lambda w, place: area(lambda t: shape(t - place, w), "quad")))
    rng = np.random.default_rng(0)
    for width in 10 ** rng.uniform(-14, -4, 100):
        for place in 0.5, rng.uniform(0.1, 0.9):
            found = gradient(width, place)
            is_right = found == pytest.approx(slope, rel=1e-6 + 10 * width)
            assert is_right or (width < 1e-7 and np.isnan(found))


@pytest.mark.parametrize("method", ["quad", *METHODS * IS_LONG])
def test_a_small_jump_of_an_eigenvector_that_turns(method):
    def level(u, height):
        cos, sin = np.cos(2 * u + 1), np.sin(2 * u + 1)
        vector = np.linalg.eigh(u * np.array([[cos, sin], [sin, -cos]]))[1][:, 1]
        return np.sin(4 * u) + height * vector[0] ** 2

    slope = fg.jit(fg.grad(lambda p, height: area(lambda t: level(t - p, height), method)))
    for p in 0.13, 0.29, 0.71:
        for height in 1e-5, 1e-3, 0.1:
            expected = level(-p, height) - level(1 - p, height)
            assert slope(p, height) == pytest.approx(expected, abs=1e-7)


@pytest.mark.skipif(not IS_LONG, reason="slow to compile")
@pytest.mark.parametrize("rtol", [1e-4, 1e-8])
def test_a_peak_inside_one_step_of_the_value(rtol):
    def f(width, place):
        return area(
            lambda t: np.exp(-(((t - place) / width) ** 2)) + np.sin(3 * t), "RK45", None, rtol
        )

    slope, rng = fg.jit(fg.grad(f)), np.random.default_rng(0)
    for width, place in zip(
        10 ** rng.uniform(-13, -3, 100), rng.uniform(0.1, 0.9, 100), strict=True
    ):
        found = slope(width, place)
        is_right = found == pytest.approx(np.sqrt(np.pi), rel=100 * rtol)
        assert is_right or (width < 1e-7 and np.isnan(found))


def test_a_rise_or_a_peak_at_a_limit():
    def shape(u):
        return np.tanh(u) + 0.1 / (1 + u**2)

    def f(p, high, width):
        return quad(lambda t: shape((t - p) / width) + np.sin(3 * t), 0, high, limit=200)[0]

    gradient = fg.jit(fg.grad(f, (0, 1)))
    for width in 10.0 ** -np.arange(3, 9):
        for p in np.add.outer([0, 1], width * np.array([-6, -2, 0, 2, 6])).ravel():
            first, last = shape(-p / width), shape((1 - p) / width)
            expected = first - last, last + np.sin(3)
            np.testing.assert_allclose(gradient(p, 1.0, width), expected, rtol=0, atol=1e-7)
