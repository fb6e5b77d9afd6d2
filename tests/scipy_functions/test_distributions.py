"""Calls to scipy.stats with traced values, against SciPy on plain ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import funcgrad as fg
from funcgrad.scipy import stats as ours

POINTS = [-np.inf, -2, 0, 0.3, 1, 2, 5, np.nan]
FAMILIES = {
    "norm": ("logpdf pdf cdf logcdf sf logsf ppf isf", [0, 1], [-1, 0, 2]),
    "t": ("logpdf pdf", [-1, 3.5, 1e9, np.inf], [0.5], [-1, 2]),
    "weibull_min": ("logpdf pdf cdf sf logsf", [0, 1.7], [0, 0.5], [2]),
    "lognorm": ("logpdf pdf cdf logcdf sf logsf", [0, 0.7], [0, 0.5], [2]),
    "expon": ("logpdf pdf cdf sf logsf", [0, 0.5], [0, 2]),
    "gamma": ("logpdf pdf cdf sf", [0, 0.5, 1, 2, 20], [0], [2]),
    "beta": ("logpdf pdf cdf sf", [0, 1, 2, 20], [-1, 1, 2.5]),
    "poisson": ("logpmf pmf", [-1, 0, 2.5], [0, 1]),
    "binom": ("logpmf pmf", [-1, 0, 2, 2.5, 20], [0, 0.3, 1, 1.5]),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_values_are_scipys_and_unsupported_points_have_no_slope(name):
    methods, *parameters = FAMILIES[name]
    family, methods = getattr(stats, name), methods.split()
    args = [x.ravel().astype(float) for x in np.meshgrid(POINTS, *parameters)]

    def each(x, *parameters):
        return [getattr(family, method)(x, *parameters) for method in methods]

    with np.errstate(all="ignore"):
        expected = each(*args)
        low, high = family.support(*args[1:])
    assert_allclose(fg.jit(each)(*args), expected, rtol=1e-12)
    slopes = fg.grad(lambda args: each(*args)[0].sum())(args)
    assert_allclose(np.array(slopes)[:, (args[0] < low) | (args[0] > high)], 0)


def test_slopes_on_the_edge_of_the_support():
    assert fg.grad(lambda mu: stats.poisson.pmf(1, mu))(0.0) == 1
    assert fg.grad(lambda mu: stats.poisson.logpmf(0, mu))(0.0) == -1
    assert_allclose(fg.grad(lambda p: stats.binom.pmf(1, 5, p))(0.0), 5)


def test_frozen_distributions():
    frozen = stats.gamma(3, scale=2)
    assert_allclose(fg.grad(lambda x: frozen.logpdf(x))(1.0), 1.5)
    assert_allclose(fg.jit(fg.grad(lambda s: stats.norm(0, s).logpdf(4.0)))(2.0), 1.5)
    assert (
        ours.gamma(3, scale=2).logpdf(1.0) == ours.gamma.logpdf(1.0, 3, 0, 2) == frozen.logpdf(1.0)
    )


@pytest.mark.parametrize("cov", [2.0, [1.0, 3.0], [[2.0, 9.0], [0.5, 1.0]]])
@pytest.mark.parametrize("shape", [(2,), (3, 2), (4, 1, 2)])
def test_multivariate_normal(cov, shape):
    def each(x, mean, cov):
        return stats.multivariate_normal.logpdf(x, mean, cov), stats.multivariate_normal(
            mean, cov
        ).pdf(x)

    args = np.random.default_rng(0).normal(size=shape), np.array([0.5, -1]), np.array(cov)
    assert_allclose(fg.vjp(each, *args)[0], each(*args), rtol=1e-13, strict=True)


def test_what_is_not_honoured_is_refused():
    with pytest.raises(fg.TracingError, match=r"scipy\.stats\.t\.cdf is not supported"):
        fg.grad(lambda x: stats.t.cdf(x, 3))(1.0)
    with pytest.raises(TypeError, match="scale"):
        fg.grad(lambda mu: stats.poisson.logpmf(1, mu, scale=2))(1.0)
