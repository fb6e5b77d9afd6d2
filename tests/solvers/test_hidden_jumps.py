"""Jumps that no one operation shows, against closed forms.

`HIDDEN_JUMPS=1000 pytest` draws that many points, and tries each disguise with each solver.
"""

import os

import numpy as np
import pytest
from closed_forms import TIGHT
from scipy.integrate import dblquad, odeint, quad, solve_ivp
from scipy.optimize import brentq, fsolve

import funcgrad as fg
from funcgrad.frontend.staging.closure import convert_closure
from funcgrad.solvers.hidden_jumps import Detector, Interval, Line

DRAWS = int(os.environ.get("HIDDEN_JUMPS", "0"))

long_mode = pytest.mark.skipif(not DRAWS, reason="slow to compile")

magnitude = fg.jit(np.abs)


def with_rule(slope):
    step = fg.custom_jvp(lambda u: np.where(u > 0, 1.0, -1.0))
    step.defjvp(lambda u, du: (step(*u), slope(*u) * du[0]))
    return step


def by_eigenvectors(u):
    first, second = np.linalg.eigh(u * np.diag([1.0, -1.0]))[1][:, 1]
    return first**2 - second**2


# Each is np.sign(u), for u from -2 to 2.
SIGNS = {
    "call": lambda u: u / magnitude(u),
    "loop": lambda u: u / fg.fori_loop(0, 2, lambda _, x: abs(x), u),
    "steep": lambda u: np.tanh(1e300 * u),
    "rule": with_rule(np.zeros_like),
    "plateau": lambda u: np.where(np.clip(u, 0, 2) == 0, -1.0, 1.0),
    "inverse": lambda u: abs(u) / u,
    "root of a power": lambda u: u * (u**4) ** -0.25,
    "maximum": lambda u: u / np.maximum(u, -u),
    "offset": lambda u: u / (abs(u) + 1e-300),
    "unit vector": lambda u: u / np.linalg.norm(u * np.array([0.6, 0.8])),
    "dot product": lambda u: u / np.sqrt((v := u * np.array([0.6, 0.8])) @ v),
    "hypot": lambda u: u / np.hypot(0.6 * u, 0.8 * u),
    "logistic": lambda u: 1 - 2 / (1 + np.exp(1e200 * u)),
    "ramp": lambda u: np.clip(1e200 * u, -1, 1),
    "above a plateau": lambda u: np.where(np.maximum(u, 0) > 0, 1.0, -1.0),
    "domain": lambda u: np.nan_to_num(1 + 0 * np.sqrt(u), nan=-1),
    "arctan": lambda u: (np.arctan(1 / u) + np.arctan(u)) * 2 / np.pi,
    "tan": lambda u: (u - np.arctan(np.tan(u + np.pi / 2))) * 2 / np.pi,
    "eigenvectors": by_eigenvectors,
}


@pytest.mark.parametrize("name", SIGNS)
def test_a_jump_is_suspected_and_has_a_marker(name):
    def judge(p):
        detector = Detector(convert_closure("test", lambda t: SIGNS[name](t - p), 0.0))
        intervals = (Interval(0.1, 1, 1, lambda x, t=t: (t + 0.1 * x,)) for t in (0.27, 0.6))
        around, beside = (
            detector.suspects(x, 1.0, 1.0) | detector.is_rough(x, 8, 1e-7) for x in intervals
        )
        line, change = Line((0.3 + 1e-11,), (1.0,)), ([np.float64(1)], (0.0,))
        verdict = detector.examine(detector.markers(0.0), line, 1e-10, 1.0, lambda _: change)
        return p, [around, ~beside, verdict.jumps, verdict.is_defined]

    assert all(fg.grad(judge, has_aux=True)(np.float64(0.3))[1])


SOLVERS = {
    "quad": lambda f: quad(lambda t: f(np.float64(t)), 0, 1, limit=999)[0],
    "RK45": lambda f, method="RK45": solve_ivp(
        lambda _, y: [1, f(y[0])], (0, 1), [0, 0], method, [0.5, 1], rtol=1e-9, atol=1e-12
    ).y[1, -1],
    "Radau": lambda f: SOLVERS["RK45"](f, "Radau"),
    "odeint": lambda f: odeint(lambda _, t: f(np.float64(t)), 0, [0, 1], mxstep=9999, **TIGHT)[
        1, 0
    ],
}
FUZZED = [(solver, [name]) for solver in SOLVERS for name in SIGNS] if DRAWS else []


@pytest.mark.parametrize(
    ("solver", "names"),
    FUZZED or [("quad", ["call", "loop", "steep", "rule"]), ("RK45", ["call", "plateau"])],
)
def test_jumps_of_any_height_and_a_rise_of_any_steepness(solver, names):
    def area(places, heights, steepness, frequency):
        def f(t):
            steps = [SIGNS[name](t - places[k]) for k, name in enumerate(names)]
            steps.append(np.tanh(steepness * (t - places[-1])))
            return np.sin(frequency * t) + (1 + t) * (heights @ np.stack(steps))

        return SOLVERS[solver](f)

    gradient, rng = fg.jit(fg.grad(area)), np.random.default_rng(0)
    for _ in range(DRAWS or 100):
        places = rng.uniform(0.02, 0.98, len(names) + 1)
        heights = rng.choice([-1, 1], len(places)) * 10 ** rng.uniform(-5, 0, len(places))
        found = gradient(places, heights, 10 ** rng.uniform(3, 16), rng.uniform(0, 20))
        expected = -2 * heights * (1 + places)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("solver", ["quad", pytest.param("ODE", marks=long_mode)])
def test_a_jump_very_near_a_limit(solver):
    def area(p, low, high):
        def f(t, _=None):
            return SIGNS["call"](np.float64(t) - p)

        if solver == "quad":
            return quad(f, low, high)[0]
        return solve_ivp(f, (low, high), [0], rtol=1e-8).y[0, -1]

    slope = fg.jit(fg.grad(area))
    for gap in 1e-9, 1e-12, 1e-20:
        assert slope(gap, 0.0, 1.0) == pytest.approx(-2)
        assert slope(-gap, -1.0, 0.0) == pytest.approx(-2)
        assert slope(-gap, 0.0, 1.0) == pytest.approx(0, abs=1e-9)
        assert slope(3.0, 0.0, 1 / gap) == pytest.approx(-2)
    assert slope(1 - 1e-9, 0.0, 1.0) == pytest.approx(-2)


def test_a_small_jump_beside_an_inner_solver():
    wave = fg.custom_jvp(lambda u: fg.pure_callback(lambda u: np.sin(u) + np.sign(u) / 1e6, u, u))
    wave.defjvp(lambda u, du: (wave(*u), np.cos(*u) * du[0]))

    def f(p):
        return SOLVERS["quad"](lambda t: wave(fsolve(lambda x: x**3 + x - t**3 - t, 0.5)[0] - p))

    expected = -np.sin(0.7) - np.sin(0.3) - 2e-6
    assert fg.jit(fg.grad(f))(0.3) == pytest.approx(expected, abs=1e-8)


@long_mode
def test_second_derivatives():
    def f(p):
        return SOLVERS["quad"](lambda t: np.exp(t) * SIGNS["call"](t - p))

    assert np.isclose(fg.jit(fg.grad(fg.grad(f)))(0.3), -2 * np.exp(0.3), rtol=1e-7)


@long_mode
def test_a_jump_in_the_outer_variable_of_a_double_integral():
    def f(p):
        return dblquad(lambda y, x: y * SIGNS["steep"](x - p), 0, 1, 0, 1)[0]

    assert np.isclose(fg.jit(fg.grad(f))(0.3), -1, rtol=1e-7)


def test_a_slope_that_a_rule_gives_to_a_step_stands_in_for_the_jump():
    def f(p):
        return SOLVERS["quad"](lambda t: with_rule(np.cos)(t - p))

    assert np.isclose(fg.jit(fg.grad(f))(0.3), -np.sin(0.7) - np.sin(0.3), rtol=1e-7)


@long_mode
@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_a_jump_whose_motion_nothing_tells_has_no_derivative():
    def f(p):
        return SOLVERS["quad"](lambda t: brentq(lambda x: x**3 - x, t - p - 2, t - p + 2))

    assert np.isnan(fg.jit(fg.grad(f))(0.3))


def test_a_solution_that_hovers_at_a_jump_has_no_derivative():
    def f(p):
        return solve_ivp(lambda _, y: p - SIGNS["call"](y), (0, 2), [1], atol=1e-3).y[0, -1]

    assert np.isnan(fg.jit(fg.grad(f))(0.3))
