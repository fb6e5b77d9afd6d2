"""From a start in float32, each result has the dtype that SciPy gives it."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse
from scipy.sparse import linalg

import funcgrad as fg

ONE, ONES = np.float32(1), np.ones(2, np.float32)
MATRIX = sparse.csr_array(np.float32([[3, 1], [1, 4]]))


def cubic(p):
    return lambda x: x**3 + x - p


def minimum(p, method, *, has_slope=True):
    slope = (lambda x: np.sinh(x - p)) if has_slope else None
    found = optimize.minimize(lambda x: np.cosh(x - p).sum(), ONES, jac=slope, method=method)
    return found.x, found.fun


CASES = {
    "secant": lambda p: optimize.newton(cubic(p[0]), ONE, tol=1e-4),
    "newton": lambda p: optimize.newton(cubic(p[0]), ONE, lambda x: 3 * x**2 + 1, tol=1e-4),
    "a wider function": lambda p: optimize.newton(cubic(p.astype(float)[0]), ONE),
    "a wider start": lambda p: optimize.newton(cubic(p[0]), 1.0),
    "root_scalar": lambda p: optimize.root_scalar(cubic(p[0]), x0=ONE, x1=0.5, xtol=1e-4).root,
    "fixed_point": lambda p: optimize.fixed_point(lambda x: p / (1 + x), ONES, xtol=1e-4),
    "hybr": lambda p: optimize.root(cubic(p), ONES).x,
    "df-sane": lambda p: optimize.root(cubic(p), ONES, method="df-sane", tol=1e-5).x,
    "broyden1": lambda p: optimize.broyden1(cubic(p), ONES, f_tol=1e-4),
    "L-BFGS-B": lambda p: minimum(p, "L-BFGS-B"),
    "Nelder-Mead": lambda p: minimum(p, "Nelder-Mead", has_slope=False),
    "minres": lambda p: linalg.minres(MATRIX, p)[0],
    "cg": lambda p: linalg.cg(MATRIX, p)[0],
    "t_eval": lambda p: integrate.solve_ivp(lambda t, y: -y, (0, 1), p, t_eval=ONES[:1]).t,
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_as_scipys(name):
    f, p = CASES[name], np.float32([0.7, 1.3])
    found, slopes = fg.jvp(f, (p,), (p,))
    for x, slope, expected in zip(*map(fg.tree.leaves, (found, slopes, f(p))), strict=True):
        assert x.dtype == slope.dtype == np.asarray(expected).dtype
        np.testing.assert_allclose(x, expected, atol=2e-3)
        assert np.isfinite(slope).all()


@pytest.mark.parametrize("method", ["SLSQP", "TNC"])
def test_a_method_that_has_no_single_precision_gives_double(method):
    x, slope = fg.jvp(lambda p: minimum(p, method)[0], (ONES / 2,), (ONES,))
    assert x.dtype == np.float64
    np.testing.assert_allclose([x, slope], [ONES / 2, ONES], atol=1e-3)
