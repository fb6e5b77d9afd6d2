"""Transformed functions inside SciPy's solvers, against derivatives written out by hand."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.integrate import solve_ivp

import funcgrad as fg

START = np.array([1.3, 0.7, 0.8, 1.9])


@pytest.fixture(params=[lambda fun: fun, fg.jit], ids=["plain", "jit"])
def prepare(request):
    return request.param


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("BFGS", None),
        ("L-BFGS-B", None),
        ("SLSQP", None),
        ("Newton-CG", "hess"),
        ("Newton-CG", "hessp"),
        ("trust-exact", "hess"),
        ("trust-krylov", "hessp"),
        ("trust-constr", "hess"),
        ("trust-constr", "hessp"),
    ],
)
def test_minimize_takes_the_steps_of_the_exact_derivatives(prepare, method, second):
    ours = {"jac": fg.grad, "hess": fg.hessian, "hessp": fg.hvp}
    exact = {"jac": optimize.rosen_der, "hess": optimize.rosen_hess}
    exact["hessp"] = optimize.rosen_hess_prod
    used = ["jac", second] if second else ["jac"]
    derivatives = {name: prepare(ours[name](rosenbrock)) for name in used}
    found = optimize.minimize(prepare(rosenbrock), START, (100.0,), method, **derivatives)
    expected = optimize.minimize(optimize.rosen, START, (), method, **{k: exact[k] for k in used})
    assert found.success
    assert found.nit == expected.nit
    assert_allclose(found.x, expected.x, rtol=1e-7)


def test_minimize_over_a_tree_with_a_constraint(prepare):
    start, unravel = fg.tree.ravel({"a": 1.0, "b": np.zeros(2)})

    def height(vector):
        point = unravel(vector)
        return 2 * point["a"] + point["b"] @ np.array([1.0, 2.0])

    def radius(vector):
        return vector @ vector

    curvature = fg.hessian(lambda vector, weights: weights[0] * radius(vector))
    sphere = optimize.NonlinearConstraint(
        radius, 9, 9, prepare(fg.jacobian(radius)), prepare(curvature)
    )
    found = optimize.minimize(
        prepare(fg.value_and_grad(height)),
        start,
        method="trust-constr",
        jac=True,
        hess=prepare(fg.hessian(height)),
        constraints=sphere,
    )
    assert_allclose(found.x, [-2, -1, -2], rtol=1e-7)


def decay(t, height, rate, floor):
    """An exponential decay."""
    return height * np.exp(-rate * t) + floor


def decay_slopes(t, height, rate, floor):
    return np.column_stack([np.exp(-rate * t), -height * t * np.exp(-rate * t), np.ones_like(t)])


TIMES = np.linspace(0, 4, 30)
SAMPLES = decay(TIMES, 2.5, 1.3, 0.5) + 0.02 * np.cos(40 * TIMES)


@pytest.mark.parametrize("method", ["lm", "trf", "dogbox"])
def test_least_squares(prepare, method):
    def residuals(p, t, *, samples):
        return decay(t, *p) - samples

    options = {"method": method, "args": (TIMES,), "kwargs": {"samples": SAMPLES}}
    slopes = prepare(fg.jacobian(residuals))
    found = optimize.least_squares(prepare(residuals), [1, 1, 0], slopes, **options)
    expected = optimize.least_squares(residuals, [1, 1, 0], **options)
    assert_allclose(found.x, expected.x, rtol=1e-6)
    assert_allclose(found.jac, decay_slopes(TIMES, *found.x), rtol=1e-13)


@pytest.mark.parametrize("start", [None, [1, 1, 0]], ids=["from_signature", "integers"])
@pytest.mark.parametrize("method", ["lm", "trf"])
def test_curve_fit(prepare, method, start):
    def slopes(t, *p):
        return fg.jacfwd(lambda p: decay(t, *p))(np.array(p, float))

    options = {"p0": start, "method": method, "sigma": 1 + TIMES}
    found = optimize.curve_fit(prepare(decay), TIMES, SAMPLES, jac=prepare(slopes), **options)
    expected = optimize.curve_fit(decay, TIMES, SAMPLES, jac=decay_slopes, **options)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root(prepare, method):
    def equations(x, radius):
        return [x[0] ** 2 + x[1] ** 2 - radius**2, 4 * x[0] - 3 * x[1]]

    slopes = prepare(fg.jacobian(equations))
    found = optimize.root(prepare(equations), [1.0, 1.0], (5,), method, slopes)
    assert found.njev
    assert_allclose(found.x, [3, 4], rtol=1e-9)


@pytest.mark.parametrize("start", [1, 1.0])
def test_halleys_method_on_a_scalar(prepare, start):
    def excess(x):
        return x**3 - 2

    first, second = prepare(fg.grad(excess)), prepare(fg.grad(fg.grad(excess)))
    found = optimize.root_scalar(excess, x0=start, fprime=first, fprime2=second)
    assert_allclose(found.root, np.cbrt(2), rtol=1e-14)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_solve_ivp_on_a_stiff_oscillator(prepare, method):
    def rate(t, y, damping):
        return np.array([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)])

    def exact(t, y, damping):
        return np.array([[0, 1], [-2 * damping * y[0] * y[1] - 1, damping * (1 - y[0] ** 2)]])

    problem = {"t_span": (0, 2), "y0": [2, 0], "method": method, "args": (1000,)}
    found = solve_ivp(prepare(rate), jac=prepare(fg.jacobian(rate, argnums=1)), **problem)
    expected = solve_ivp(rate, jac=exact, **problem)
    assert found.njev == expected.njev > 0
    assert_allclose(found.y, expected.y, rtol=1e-7)


def test_a_jitted_event_keeps_its_attributes():
    def lands(t, y):
        return y[0]

    lands.terminal, lands.direction = True, -1
    flight = solve_ivp(lambda t, y: [y[1], -10], (0, 5), [0, 10], events=fg.jit(lands))
    assert_allclose(flight.t[-1], 2)


@pytest.mark.parametrize(
    "transform", [fg.checkpoint, fg.custom_jvp, fg.custom_vjp, fg.sparse_jacobian, fg.jit]
)
def test_the_model_is_still_recognisable(transform):
    wrapped = transform(decay)
    assert (wrapped.__name__, wrapped.__doc__) == ("decay", "An exponential decay.")
    assert inspect.signature(wrapped) == inspect.signature(decay)
