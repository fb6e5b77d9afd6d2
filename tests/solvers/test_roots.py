"""SciPy's root finders and optimisers, against closed forms and the plain calls."""

import math
import re

import numpy as np
import pytest
from closed_forms import POINT, TRANSFORMS, assert_exact, assert_undefined
from scipy import integrate, optimize, sparse

import funcgrad as fg

X = np.linspace(0, 2, 9)


def cubic(x, p):
    return p[0] * x**3 - p[1]


def cube_root(p):
    return np.cbrt(p[1] / p[0])


class Model:
    def __init__(self, p):
        self.p = p

    def __call__(self, x):
        return cubic(x, self.p)

    def slope(self, x):
        return 3 * self.p[0] * x * x

    def energy(self, x):
        return np.sum(self.p[0] * x**4 / 4 - self.p[1] * x)

    def all_three(self, x):
        return self(x), self.slope(x), 6 * self.p[0] * x


def with_slope(m):
    return lambda x: (m.energy(x), m(x))


SOLVERS = {
    **{
        name: lambda m, name=name: getattr(optimize, name)(cubic, 0, 3, (m.p,))
        for name in ["brentq", "brenth", "ridder", "bisect", "toms748"]
    },
    "secant": lambda m: optimize.newton(m, 2),
    "newton": lambda m: optimize.newton(m, m.p[0], m.slope),
    "halley": lambda m: optimize.newton(m, 2.0, m.slope, fprime2=lambda x: 6 * m.p[0] * x),
    "newton on an array": lambda m: optimize.newton(m, 1 + X, m.slope)[4],
    "root_scalar": lambda m: optimize.root_scalar(m, bracket=[0, 3]).root,
    "root_scalar from a point": lambda m: optimize.root_scalar(m, x0=1.0).root,
    "root_scalar with derivatives": lambda m: (
        optimize.root_scalar(m.all_three, x0=1, fprime=True, fprime2=True).root
    ),
    "fsolve": lambda m: optimize.fsolve(m, 1)[0],
    "fsolve in full": lambda m: optimize.fsolve(
        m, [1, 2], fprime=lambda x: np.diag(m.slope(x)), full_output=True
    )[0][1],
    **{
        f"root by {name}": lambda m, name=name: optimize.root(
            m, [1, 1.5], method=name, tol=1e-11
        ).x[1]
        for name in ["hybr", "lm", "krylov", "df-sane"]
    },
    "fixed_point": lambda m: optimize.fixed_point(lambda x: x - m(x) / 5, 1.0),
    "minimize_scalar": lambda m: optimize.minimize_scalar(m.energy).x,
    "bounded": lambda m: (
        optimize.minimize_scalar(m.energy, bounds=(0, 3), options={"xatol": 1e-9}).x
    ),
    **{
        f"minimize by {name}": lambda m, name=name: optimize.minimize(
            m.energy, [1, 2], method=name, tol=1e-9
        ).x[0]
        for name in ["BFGS", "Nelder-Mead"]
    },
    "minimize with a gradient": lambda m: optimize.minimize(
        with_slope(m), [1.0], jac=True, tol=1e-9
    ).x[0],
    "minimize with a Hessian": lambda m: optimize.minimize(
        m.energy, [1.0], method="trust-exact", jac=m, hess=lambda x: np.diag(m.slope(x)), tol=1e-9
    ).x[0],
    "least_squares": lambda m: optimize.least_squares(m, [1, 2], gtol=1e-14).x[0],
    "curve_fit": lambda m: optimize.curve_fit(lambda x, a: m.p[0] * a**3 * x, X, m.p[1] * X)[0][0],
}


@pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)
def test_every_solver(solve):
    def f(p):
        return solve(Model(p))

    assert fg.value_and_grad(f)(POINT)[0] == pytest.approx(f(POINT), rel=1e-11)
    assert_exact(f, cube_root, "grad, hessian")


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", ["brentq", "fsolve"])
def test_every_transform(name, transform):
    assert_exact(lambda p: SOLVERS[name](Model(p)), cube_root, transform)


@pytest.mark.parametrize("method", ["brentq", "brenth", "ridder", "bisect", "secant", "newton"])
def test_the_report_is_scipys(method):
    def solve(a):
        start = {"x0": 2.0} if method in ("secant", "newton") else {"bracket": (0, 3)}
        slope = {"fprime": math.exp} if method == "newton" else {}
        return optimize.root_scalar(lambda x: math.exp(x) - a, method=method, **start, **slope)

    found, expected = fg.vjp(lambda a: (a, solve(a)), 2.0, has_aux=True)[2], solve(2.0)
    assert isinstance(found, optimize.RootResults) and found.root == pytest.approx(expected.root)
    assert (found.converged, found.flag, found.method) == (True, "converged", method)
    assert abs(found.iterations - expected.iterations) <= 1
    assert abs(found.function_calls - expected.function_calls) <= 2


def test_a_start_at_the_root():
    assert (
        fg.grad(lambda a: optimize.newton(lambda x: x * x - a, 2.0, lambda x: 2 * x))(4.0) == 0.25
    )
    assert fg.grad(lambda a: optimize.brentq(lambda x: x * x - a, 2, 3))(4.0) == 0.25


def test_a_loose_tolerance_costs_the_derivative_little():
    f = lambda p: optimize.bisect(cubic, 0, 3, (p,), xtol=1e-4)  # noqa: E731
    np.testing.assert_allclose(fg.grad(f)(POINT), fg.grad(cube_root)(POINT), rtol=1e-7)


BOUNDED = {
    **{
        name: lambda f, top, name=name: optimize.minimize(
            lambda x: np.sum(f(x) ** 2),
            [0, 0],
            method=name,
            bounds=[(None, None), (-1, top)],
            tol=1e-12,
        )
        for name in ["L-BFGS-B", "SLSQP"]
    },
    "Bounds": lambda f, top: optimize.minimize(
        lambda x: np.sum(f(x) ** 2), [0, 0], bounds=optimize.Bounds(-9, [9, top]), tol=1e-12
    ),
    "least_squares": lambda f, top: optimize.least_squares(f, [0, 0], bounds=(-9, [9, top])),
}


@pytest.mark.parametrize("solve", BOUNDED.values(), ids=BOUNDED)
def test_an_active_bound_that_moves(solve):
    def f(p):
        found = solve(lambda x: np.array([x[0] - p[0] * x[1], x[1] - 2]), p[1])
        return found.x[0] + np.sum(found.fun)

    def formula(p):
        return p[0] * p[1] + (p[1] - 2) ** (1 if solve is BOUNDED["least_squares"] else 2)

    assert_exact(f, formula, "grad, hessian", tolerance=1e-6)


def test_a_bound_that_the_method_ignores():
    def f(a):
        return optimize.minimize(lambda x: (x[0] - a) ** 2, [0], method="CG", bounds=[(0, 1)]).x[0]

    with pytest.warns(RuntimeWarning, match="bounds"):
        assert fg.grad(f)(2.0) == pytest.approx(1)


def differences(f, p, h=1e-4):
    return [(f(p + h * v) - f(p - h * v)) / (2 * h) for v in np.eye(len(p))]


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_the_fields_of_a_fit(loss):
    def f(p):
        def residuals(c, scale=1):
            return scale * np.exp(-c[0] * X) - 1 / (1 + p[0] * X**2)

        tight = {"ftol": None, "xtol": 1e-15, "gtol": None, "jac": "3-point"}
        fit = optimize.least_squares(
            residuals, 1, loss=loss, f_scale=p[1] / 5, kwargs={"scale": 1.1}, **tight
        )
        return fit.x[0] + fit.cost + fit.fun[3] + fit.jac[5, 0]

    np.testing.assert_allclose(fg.grad(f)(POINT), differences(f, POINT), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("shape", ["vector", "matrix"])
def test_curve_fit_with_errors_and_its_covariance(shape):
    def f(p):
        sigma = 1 + p[1] * X if shape == "vector" else np.eye(9) + p[1] * np.outer(X, X)
        best, covariance = optimize.curve_fit(
            lambda x, a, b: a + b * x,
            X * p[0],
            np.sin(p[1] * X),
            sigma=sigma,
            jac=lambda x, *_: np.stack([x**0, x], 1),
        )
        return best[1] + np.sqrt(np.diag(covariance)).sum()

    np.testing.assert_allclose(fg.grad(f)(POINT), differences(f, POINT), atol=1e-6)


def test_a_system_too_large_for_a_dense_jacobian():
    target = np.linspace(1, 2, 20_000)

    def f(k):
        return optimize.fixed_point(
            lambda x: target + k * np.roll(x, 1), target, method="iteration"
        ).sum()

    assert fg.grad(f)(0.5) == pytest.approx(4 * target.sum())


def test_a_problem_with_nothing_traced_is_left_to_scipy():
    calls = []

    def untraceable(x):
        calls.append(x)
        return float(str(x)) - 2

    def f(a):
        return a * optimize.brentq(untraceable, 0, 5) * optimize.fmin(np.cos, 3, disp=False)[0]

    assert fg.grad(f)(1.0) == f(1.0) and all(type(x) is float for x in calls)


def test_what_is_lacking_still_runs_on_known_values_that_have_no_derivative():
    def f(a):
        cost = lambda x: np.sum((x - fg.stop_gradient(a)) ** 2)  # noqa: E731
        fixed = {"type": "eq", "fun": lambda x: x[0] - x[1]}
        best = optimize.minimize(cost, [0, 1], jac=fg.grad(cost), constraints=fixed).x[0]
        return a * (best + optimize.brute(cost, [(0, 4)], Ns=5, finish=None))

    assert fg.grad(f)(2.0) == pytest.approx(4)


FAILURES = {
    "same signs": lambda p: optimize.brentq(cubic, 2, 3, (p,)),
    "not a number": lambda p: optimize.bisect(lambda x: p[0] * (np.nan if x > 1 else -1), 0, 3),
    "too few steps": lambda p: optimize.brentq(cubic, 0, 3, (p,), maxiter=2),
    "no root": lambda p: optimize.newton(lambda x: x * x + p[0], 3.0, lambda x: 2 * x),
    "flat": lambda p: optimize.newton(lambda x: x * x + p[0], 0.0, lambda x: 2 * x),
    "no tolerance": lambda p: optimize.ridder(cubic, 0, 3, (p,), xtol=0),
    "no fixed point": lambda p: optimize.fixed_point(lambda x: x + p[0], 0.0, method="iteration"),
    "no fit": lambda p: optimize.curve_fit(lambda x, a: np.exp(a * x), X, p[0] * X, maxfev=2)[0][0],
    "unknown method": lambda p: optimize.minimize(Model(p).energy, [1], method="best").fun,
}


@pytest.mark.parametrize("f", FAILURES.values(), ids=FAILURES)
def test_exceptions_are_scipys(f):
    with pytest.raises((ValueError, RuntimeError)) as plain:
        f(POINT)
    with pytest.raises(plain.type):
        fg.grad(f)(POINT)


@pytest.mark.parametrize("name", ["same signs", "no fit"])
def test_a_failure_can_be_caught(name):
    def f(p):
        try:
            return FAILURES[name](p)
        except (RuntimeError, ValueError):
            return 3 * p[1]

    np.testing.assert_array_equal(fg.grad(f)(POINT), [0, 3])


UNDEFINED = {
    "unconverged": lambda p: optimize.brentq(cubic, 0, 3, (p,), maxiter=2, disp=False),
    "unsuccessful": lambda p: optimize.root(lambda x: x**2 + p[0], [1.0]).x[0],
    "stopped": lambda p: optimize.minimize(Model(p).energy, [3.0], options={"maxiter": 1}).x[0],
    "triple root": lambda p: optimize.bisect(lambda x: (x - 1) ** 3 - (p[0] - 0.7), 0, 3),
    "double root": lambda p: optimize.root(lambda x: (x - 1) ** 2 - (p[0] - 0.7), [2.0]).x[0],
    "line of roots": lambda p: optimize.root(
        lambda x: np.array([0.1, 0.7]) * (x[0] + 3 * x[1] - p[0]), [0, 0], method="lm"
    ).x[0],
    "jump": lambda p: optimize.brentq(lambda x: np.sign(x - p[0]) + x / 9, 0, 3),
    "minimum at a kink": lambda p: optimize.minimize_scalar(lambda x: 9 * abs(x - p[0]) + x * x).x,
}


@pytest.mark.parametrize("f", UNDEFINED.values(), ids=UNDEFINED)
def test_no_derivative_is_made_up(f):
    assert_undefined(f, transforms=(fg.grad, fg.jacfwd, fg.hessian))


def test_a_failure_in_one_lane_or_branch_spares_the_others():
    def f(a):
        found = optimize.root(lambda x: x**2 - a, [1.0])
        return found.x[0] if found.success else -a

    np.testing.assert_allclose(fg.vmap(fg.grad(f))(np.array([4.0, -1.0])), [0.25, -1])


def test_fsolve_warns_when_the_program_runs():
    f = fg.jit(lambda a: optimize.fsolve(lambda x: x**2 - a, 1.0)[0])
    assert f(4.0) == pytest.approx(2)
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        f(-1.0)


def test_the_message_of_a_run_reaches_an_exception_and_the_caller():
    def solve(a):
        return optimize.root(lambda x: x**2 - a, [1.0])

    @fg.jit
    def f(a):
        found = solve(a)
        if not found.success:
            raise RuntimeError(f"gave up: {found.message}")
        return found

    assert f(4.0).message == solve(4.0).message
    with pytest.raises(RuntimeError, match=re.escape(f"gave up: {solve(-1.0).message}")):
        f(-1.0)


LACKING = {
    "callback": lambda p: optimize.minimize(Model(p).energy, [1], callback=lambda x: None),
    "hess_inv": lambda p: optimize.minimize(Model(p).energy, [1]).hess_inv,
    "scipy.optimize.brute": lambda p: optimize.brute(Model(p).energy, [(0, 1)]),
    "scipy.optimize.fmin_tnc": lambda p: optimize.fmin_tnc(Model(p).energy, [1], approx_grad=True),
    "scipy.optimize.lsq_linear": lambda p: optimize.lsq_linear(np.eye(2), p),
    "scipy.optimize.linprog": lambda p: optimize.linprog(p),
    "weight": lambda p: integrate.quad(Model(p), 0, 1, weight="cos", wvar=1),
    "full_output": lambda p: integrate.odeint(lambda y, t: p[0] * y, 1, X, full_output=True),
    "scipy.integrate.quad_vec": lambda p: integrate.quad_vec(Model(p), 0, 1),
    "scipy.integrate.solve_bvp": lambda p: integrate.solve_bvp(
        lambda x, y: p[0] * y, lambda a, b: a - 1, X, X[None]
    ),
}


@pytest.mark.parametrize("name", LACKING)
def test_what_is_lacking_is_named(name):
    with pytest.raises(fg.TracingError, match=rf"test_roots.py:\d+: .*{name}"):
        fg.grad(LACKING[name])(POINT)


def test_a_vectorized_solver_whose_closure_alone_is_traced():
    def f(p):
        def root(c, end):
            return optimize.brentq(lambda x: x**3 - c * p[0], 0, end)

        return np.vectorize(root)([1.0, 8.0], end=9).sum()

    assert_exact(f, lambda p: 3 * p[0] ** (1 / 3))


def test_a_jacobian_may_be_sparse():
    def f(p):
        return optimize.least_squares(lambda x: x**2 - p, [1, 1], lambda x: sparse.diags(2 * x)).x[
            0
        ]

    assert_exact(f, lambda p: np.sqrt(p[0]))


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda p: integrate.RK45(lambda t, y: -p[0] * y, 0, [1.0], 1), "scipy.integrate.R"),
        (lambda p: optimize.milp(p), "scipy.optimize.milp"),
    ],
)
def test_a_routine_is_named_behind_a_closure_and_through_compiled_code(f, named):
    with pytest.raises(fg.TracingError, match=named):
        fg.vjp(f, np.ones(2))


@pytest.mark.parametrize("transform", [fg.grad, fg.jit])
def test_an_error_of_the_function_is_not_taken_for_the_solvers(transform):
    def f(a, kind):
        def step(x):
            if x > 0.5:
                raise kind("out of range")
            return x * a + 1

        return optimize.fixed_point(step, 0.0)

    for kind in RuntimeError, NotImplementedError:
        with pytest.raises(kind, match="out of range"):
            transform(lambda a: f(a, kind))(3.0)  # noqa: B023
