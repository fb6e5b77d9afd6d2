"""SciPy's older entry points give their plain results, and the derivative of the solution."""

import numpy as np
import pytest
from closed_forms import POINT, assert_exact
from scipy import optimize

import funcgrad as fg


def cost(x, p):
    return np.sum(p[0] * x**4 / 4 - p[1] * x)


def slope(x, p):
    return p[0] * x**3 - p[1]


CALLS = {
    "fmin": lambda p: optimize.fmin(cost, 1, (p,), xtol=1e-3, full_output=True, disp=False),
    "fmin_bfgs": lambda p: optimize.fmin_bfgs(cost, [1], slope, (p,), gtol=1e-3, disp=False),
    "fmin_cg": lambda p: optimize.fmin_cg(cost, [1], args=(p,), full_output=True, disp=False),
    "fmin_powell": lambda p: optimize.fmin_powell(cost, [1], (p,), maxfun=900, disp=False),
    "fmin_l_bfgs_b": lambda p: optimize.fmin_l_bfgs_b(
        lambda x: (cost(x, p), slope(x, p)), [1], bounds=[(0, None)], factr=1e11, m=3
    )[:2],
    "fminbound": lambda p: optimize.fminbound(cost, 0, 3, (p,), xtol=1e-3, full_output=True),
    "brent": lambda p: optimize.brent(cost, (p,), (0, 1), 1e-4, full_output=True),
    "golden": lambda p: optimize.golden(cost, (p,), tol=1e-4),
    "leastsq": lambda p: optimize.leastsq(lambda x: slope(x, p) * [1, 2], [1], maxfev=99),
    "newton_krylov": lambda p: optimize.newton_krylov(lambda x: slope(x, p), [[1.0]], f_tol=1e-4),
    "broyden1": lambda p: optimize.broyden1(lambda x: slope(x, p), [1.0]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_result_and_its_derivative(call):
    found, slopes = fg.jvp(call, (POINT,), (np.array([0.0, 1.0]),))
    for ours, theirs in zip(*map(fg.tree.leaves, (found, call(POINT))), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-7)
    exact = np.cbrt(POINT[1] / POINT[0]) / (3 * POINT[1])
    np.testing.assert_allclose(fg.tree.leaves(slopes)[0], exact, rtol=1e-6)


def test_failures_are_reported_as_scipy_does():
    with pytest.raises(optimize.NoConvergence):
        fg.grad(lambda a: optimize.broyden1(lambda x: x * x + a, [1.0], maxiter=3)[0])(1.0)
    with pytest.warns(RuntimeWarning):
        stopped = fg.grad(lambda p: optimize.leastsq(slope, [9], (p,), maxfev=2)[0][0])(POINT)
    assert np.isnan(stopped).all()


def test_non_negative_least_squares():
    def f(p):
        x, distance = optimize.nnls([[p[0], 1], [0, 1], [0, 1]], [p[1], -p[0], -1])
        return x[0] + x[1] + distance

    assert_exact(f, lambda p: p[1] / p[0] + np.hypot(p[0], 1), "grad, hessian")


def test_the_full_output_of_curve_fit():
    def f(p):
        _, _, info, _, status = optimize.curve_fit(lambda x, a: a + 0 * x, p, p, full_output=True)
        return info["fvec"][0] * (status > 0)

    assert_exact(f, lambda p: (p[1] - p[0]) / 2)
