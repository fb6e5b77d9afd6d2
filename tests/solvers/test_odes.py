"""solve_ivp and odeint, against closed forms and SciPy's values."""

import re

import numpy as np
import pytest
from closed_forms import POINT, TIGHT, assert_exact, assert_undefined
from scipy import integrate, linalg, optimize
from scipy.integrate import odeint, solve_ivp

import funcgrad as fg

TIMES = np.linspace(0, 2, 6)


def logistic(p, method="RK45", **options):
    def rate(t, y, growth):
        return growth * y * (1 - y)

    return solve_ivp(rate, (0, 2), [p[1] / 9], method, TIMES, args=(p[0],), **options)


def logistic_formula(p):
    return np.sum(1 / (1 + (9 / p[1] - 1) * np.exp(-p[0] * TIMES)))


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF"])
def test_values_are_scipys_at_a_loose_tolerance(method):
    found, expected = fg.jit(lambda p: logistic(p, method))(POINT), logistic(POINT, method)
    is_explicit = method not in ("Radau", "BDF")
    np.testing.assert_allclose(found.y, expected.y, rtol=1e-9 if is_explicit else 1e-4)
    np.testing.assert_array_equal(found.t, TIMES)
    assert (found.success, found.status, found.message) == (True, 0, expected.message)
    assert found.sol is found.t_events is None


def test_every_transform():
    transforms = "grad, hessian, vmap"
    assert_exact(lambda p: logistic(p, **TIGHT).y.sum(), logistic_formula, transforms)


def test_a_repeated_gradient_without_jit_compiles_nothing(monkeypatch):
    slope = fg.grad(lambda p: logistic(p, **TIGHT).y.sum())
    slope(POINT)
    monkeypatch.setattr(fg.runtime.kernel, "to_loops", None)
    np.testing.assert_allclose(slope(2 * POINT), fg.grad(logistic_formula)(2 * POINT), rtol=1e-8)


def stiff_matrix(p):
    return np.array([[-1e6 * p[0], 1e6], [p[1], -3.0]])


@pytest.mark.parametrize(("method", "transforms"), [("BDF", "grad"), ("LSODA", "forward")])
def test_a_stiff_system(method, transforms):
    def f(p):
        found = solve_ivp(lambda t, y: stiff_matrix(p) @ y, (0, 1), [0, 1], method, **TIGHT)
        return found.y[0, -1] + np.where(found.nfev > 20_000, np.nan, 0)

    assert_exact(f, lambda p: linalg.expm(stiff_matrix(p))[0, 1], transforms)


def test_a_large_stiff_system_keeps_no_matrix_on_its_tape():
    size = 40
    second = (np.eye(size, k=1) - 2 * np.eye(size) + 0.8 * np.eye(size, k=-1)) * size**2

    def f(y0):
        rate = lambda t, y: (1 + t) * (second @ y)  # noqa: E731
        return solve_ivp(rate, (0, 0.1), y0, "Radau", rtol=1e-7, atol=1e-10).y[9, -1]

    slope = fg.jit(fg.grad(f))
    np.testing.assert_allclose(slope(np.ones(size)), linalg.expm(0.105 * second)[9], atol=1e-9)
    rows = re.findall(r"tape \w+: \w+\[(\d+)\]", str(slope.lower(np.ones(size))))
    assert max(map(int, rows)) <= 3 * size


def test_a_stiff_system_too_large_for_a_dense_jacobian():
    """Heat along a rod, one mode of which decays. The last state sums the rest: a dense row."""
    size = 2000
    mode = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    decay = 4 * (size * np.sin(np.pi / 2 / (size + 1))) ** 2

    def f(p):
        def rate(t, y):
            return np.append(p[0] * size**2 * np.diff(np.pad(y[:-1], 1), 2), y[:-1].mean())

        start = np.append(p[1] * mode, 0)
        return solve_ivp(rate, (0, 0.1), start, "BDF", rtol=1e-7, atol=1e-9).y[-1, -1]

    def formula(p):
        return -p[1] * mode.mean() * np.expm1(-0.1 * p[0] * decay) / (p[0] * decay)

    assert_exact(f, formula, "jit", tolerance=1e-6)


def test_a_large_stiff_system_with_a_dense_jacobian_is_refused():
    with pytest.raises(fg.TracingError, match="Radau with a dense Jacobian"):
        fg.vjp(
            lambda y0: solve_ivp(lambda t, y: y.mean() - y, (0, 1), y0, "Radau").y, np.ones(2001)
        )


def test_a_state_at_rest_whose_first_derivative_vanishes_too():
    def f(p):
        rate = lambda t, y: (p[0] - 0.7) * (p[1] - 1.3) * np.cos(30 * t)  # noqa: E731
        return solve_ivp(rate, (0, 5), [0.0], "Radau", **TIGHT).y[0, -1]

    assert_exact(f, lambda p: (p[0] - 0.7) * (p[1] - 1.3) * np.sin(150) / 30, "hessian")


def test_a_state_at_rest_with_many_parameters():
    frequencies = np.linspace(1, 20, 200)

    def f(forces):
        rate = lambda t, y: frequencies * forces * np.cos(frequencies * t)  # noqa: E731
        return solve_ivp(rate, (0, 3), np.zeros(200), "DOP853", **TIGHT).y[:, -1].sum()

    np.testing.assert_allclose(fg.grad(f)(np.zeros(200)), np.sin(3 * frequencies), atol=1e-8)


def test_traced_times_and_dense_output_backwards():
    def f(p):
        span = 2 * p[1], p[0]
        found = solve_ivp(lambda t, y: -t * y, span, [1], t_eval=span, dense_output=True, **TIGHT)
        return found.y.sum() + found.sol([p[1], 2.0])[0] @ [1, 2]

    def formula(p):
        return np.exp(2 * p[1] ** 2 - np.array([2 * p[1], p[0], p[1], 2]) ** 2 / 2) @ [1, 1, 1, 2]

    assert_exact(f, formula)


def test_events():
    def f(p):
        def ground(t, y):
            return y[0]

        ground.terminal, ground.direction = True, -1
        events = [ground, lambda t, y: y[1], lambda t, y: y[0] - 9]
        found = solve_ivp(lambda t, y: [y[1], -p[0]], (0, np.inf), [0, p[1]], events=events)
        assert found.status == 1 and not len(found.t_events[2])
        return found.t_events[0][0] + found.y[1, -1] + found.y_events[1][-1, 0] + found.t[-1]

    assert_exact(f, lambda p: 4 * p[1] / p[0] - p[1] + p[1] ** 2 / 2 / p[0], "jit, forward")


def test_a_terminal_event_cuts_the_times_short():
    def f(p):
        def crossing(t, y):
            return y[0]

        crossing.terminal = 2
        rate = lambda t, y: [y[1], -((5 * p[0]) ** 2) * y[0]]  # noqa: E731
        found = solve_ivp(rate, (0, 2), [p[1], 0], t_eval=TIMES, events=crossing, **TIGHT)
        return np.sum(found.y[0]) + np.sum(found.t_events[0])

    assert_exact(f, lambda p: p[1] * np.cos(5 * p[0] * TIMES[:4]).sum() + 2 * np.pi / 5 / p[0])


def test_the_solvers_own_steps():
    def solve(k):
        found = solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, 3), [1, 0], first_step=0.1)
        position, _ = found.y
        return position @ found.t + len(found.t)

    assert fg.jit(solve)(2.0) == pytest.approx(solve(2.0), rel=1e-12)


def test_writes_to_the_solvers_own_steps():
    def f(p):
        found = solve_ivp(lambda t, y: -p[0] * y, (0, 1), [p[1], 1], **TIGHT)
        end = found.y[:, -1]
        end[0] += 5
        found.y[0] *= 2
        return found.y[0, -1] + found.y[0].max()

    assert_exact(f, lambda p: 4 * (p[1] * np.exp(-p[0]) + 5))


def test_a_rate_that_changes_the_solvers_state_is_refused():
    def f(end):
        def rate(t, y):
            y[y < 0] = 0
            return -np.ones(1)

        return solve_ivp(rate, (0, end), [1.0]).y[0, -1]

    assert fg.grad(f)(0.5) == pytest.approx(-1)
    with pytest.raises(fg.TracingError, match="changed its argument in place"):
        fg.grad(f)(2.0)


def test_a_root_within_an_ode_within_a_loop():
    def step(y0, p):
        def rate(t, y):
            return -optimize.brentq(lambda z: z**3 - (p[0] * y[0]) ** 3, 0, 9)

        return solve_ivp(rate, (0, 0.5), y0, **TIGHT).y[:, -1]

    def f(p):
        return fg.fori_loop(0, 3, lambda _, y: step(y, p), p[1:])[0]

    assert_exact(f, lambda p: p[1] * np.exp(-1.5 * p[0]), "jit")


def test_a_jump_whose_time_moves():
    def f(p):
        return odeint(lambda y, t: (t < p[0]) - p[1] * y, 0, [0, 0.3, 0.3, 2], **TIGHT).sum()

    def formula(p):
        return (2 - 2 * np.exp(-0.3 * p[1]) + np.expm1(p[0] * p[1]) * np.exp(-2 * p[1])) / p[1]

    assert_exact(f, formula, tolerance=1e-8)


def test_a_jump_in_a_loop_whose_count_moves():
    def sawtooth(t, period):
        return fg.while_loop(lambda t: t > period, lambda t: t - period, t)

    def f(p):
        return odeint(lambda y, t: p[1] * sawtooth(t, p[0]), 0, [0, 1.7], hmax=0.05, **TIGHT)[1, 0]

    assert_exact(f, lambda p: p[1] * (p[0] ** 2 + (1.7 - 2 * p[0]) ** 2 / 2), "grad")


def test_a_jump_that_the_state_sets_off():
    def f(p):
        def rate(t, y):
            if y[0] > p[0]:
                return [0.3 * y[0]]
            return [p[1] + t]

        return solve_ivp(rate, (0, 2), [0], **TIGHT).y[0, -1]

    def formula(p):
        return p[0] * np.exp(0.3 * (2 + p[1] - np.sqrt(p[1] ** 2 + 2 * p[0])))

    assert_exact(f, formula, "hessian")


def test_a_solution_that_slides_along_a_jump_has_no_derivative():
    def f(p):
        return solve_ivp(lambda t, y: p[0] - 2 * np.sign(y), (0, 1.1), [p[1]], atol=1e-4).y[0, -1]

    assert_undefined(f, transforms=[fg.jacfwd])


def test_a_relay_has_no_derivative_once_its_swings_shrink_to_the_tolerance():
    def heat(level, rtol):
        def rate(t, y):
            return [(2.5 if y[1] < level else 0.0) - 1.1 * y[0], 3 * (y[0] - y[1])]

        return solve_ivp(rate, (0, 4), [0, 0], rtol=rtol, atol=rtol / 100).y[0, -1]

    slope = fg.jit(fg.jacfwd(heat))
    assert np.isnan(slope(1.0, 1e-3))
    differences = (heat(1 + 1e-5, 1e-13) - heat(1 - 1e-5, 1e-13)) / 2e-5
    np.testing.assert_allclose(slope(1.0, 1e-10), differences, rtol=1e-3)


def test_a_radial_equation_that_starts_at_its_pole():
    def f(p, slope=0.0):
        def rate(r, y):
            return [y[1], -(p[0] ** 2) * y[0] - 2 * y[1] / r if r > 0 else -(p[0] ** 2) * y[0] / 3]

        return solve_ivp(rate, (0, 2), [p[1], slope], **TIGHT).y[0, -1]

    assert_exact(f, lambda p: p[1] * np.sin(2 * p[0]) / (2 * p[0]), "jit, forward")
    assert np.isnan(fg.grad(f, 1)(POINT, 0.0))


def test_a_complex_state():
    def f(p):
        return solve_ivp(lambda t, y: 1j * p[0] * y, (0, 2), [p[1] + 0j], **TIGHT).y[0, -1].imag

    assert_exact(f, lambda p: p[1] * np.sin(2 * p[0]), "forward")


def test_a_solution_that_blows_up():
    def solve(p):
        found = solve_ivp(lambda t, y: p[0] * y**2, (0, 2), [p[1]], t_eval=TIMES)
        return found.y[0, 1], found

    slope, found = fg.grad(solve, has_aux=True)(POINT)
    expected = solve(POINT)[1]
    assert (found.success, found.status, found.message) == (False, -1, expected.message)
    np.testing.assert_allclose(found.y[0], [*expected.y[0], np.nan, np.nan, np.nan])
    assert np.isnan(slope).all()


def test_odeint_warns_when_the_program_runs():
    f = fg.jit(lambda a: odeint(lambda t, y: a * y**2, [1], TIMES, tfirst=True)[-1, 0])
    assert f(0.25) == pytest.approx(2)
    with pytest.warns(integrate.ODEintWarning):
        assert np.isnan(f(1.0))


@pytest.mark.parametrize(
    "options",
    [
        {"t_eval": [0, 3]},
        {"t_eval": [1, 0.5]},
        {"y0": [[1.0]]},
        {"y0": [np.nan]},
        {"method": "Euler"},
        {"atol": -1},
        {"atol": [1e-6, 1e-6]},
        {"max_step": 0},
        {"first_step": 5},
        {"fun": lambda t, y, k: [k, k]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_input_raises_as_in_scipy(options):
    def f(k):
        call = {"fun": lambda t, y, k: k * y, "t_span": (0, 2), "y0": [1.0], "args": (k,)}
        return solve_ivp(**call | options).y[0, -1]

    for function in (f, fg.grad(f)):
        with pytest.raises(ValueError):
            function(1.0)


def test_a_parameter_at_the_edge_of_its_domain_gets_the_slope_from_inside():
    def position(stiffness):
        omega = np.sqrt(stiffness)
        solution = solve_ivp(lambda t, y: [omega * y[1], -omega * y[0]], (0, 1), [1.0, 0], **TIGHT)
        return solution.y[0, -1]

    assert np.isnan(fg.grad(position)(-1.0))
    assert fg.grad(position)(0.0) == pytest.approx(-0.5, rel=1e-7)
