"""Options and odd inputs for which SciPy has its own behaviour."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
from scipy import stats

import funcgrad as fg
from funcgrad.testing import check_grads

MIXING = np.array([[1.0, 0.5], [0.2, 2.0], [-1.0, 0.3]])


def sources(a):
    return np.cos(np.linspace(-1, 2, a.shape[1]) + a.sum(0))


def mixed_density(a):
    normal = stats.multivariate_normal(np.zeros(3), a @ a.T, allow_singular=True, seed=0)
    return normal.logpdf(a @ sources(a))


@pytest.mark.parametrize(
    ("mixing", "order"), [(MIXING, 2), (np.eye(3), 1)], ids=["singular", "repeated"]
)
def test_a_singular_covariance_where_it_is_allowed(mixing, order):
    np.testing.assert_allclose(fg.jit(mixed_density)(mixing), mixed_density(mixing), rtol=1e-12)
    check_grads(mixed_density, (mixing,), order=order)


def test_its_curvature_at_repeated_eigenvalues():
    direction = np.random.default_rng(0).normal(size=(3, 3))

    def density(t):
        return mixed_density(np.eye(3) + t * direction)

    def exact(t):
        a = np.eye(3) + t * direction
        return -np.sum(sources(a) ** 2) / 2 - np.log(np.linalg.det(a))

    modes = itertools.product([fg.jacfwd, fg.jacrev], repeat=2)
    curvatures = [outer(inner(density)) for outer, inner in modes]
    found = [f(0.0) for f in (*curvatures, fg.jit(curvatures[1]))]
    np.testing.assert_allclose(found, fg.hessian(exact)(0.0), rtol=1e-9)


def test_a_frozen_distribution_keeps_allow_singular():
    frozen = stats.multivariate_normal(np.zeros(3), MIXING @ MIXING.T, allow_singular=True)
    x = np.array([MIXING @ [1.0, 2.0], [1.0, 0.0, 0.0]])
    assert frozen.logpdf(x)[1] == -np.inf
    np.testing.assert_allclose(fg.jit(lambda x: frozen.logpdf(x))(x), frozen.logpdf(x))


@pytest.mark.parametrize("transform", [fg.jit, fg.grad])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_covariance_must_be_finite(transform, bad):
    density = transform(lambda cov: stats.multivariate_normal.logpdf(np.ones(2), cov=cov))
    with pytest.raises(ValueError, match="infs or NaNs"):
        density(np.array([[1, bad], [0, 1]]))


def test_an_invalid_parameter_has_no_slope():
    assert np.isnan(fg.grad(lambda s: stats.norm.logpdf(1.0, 0, s))(-1.0))
    assert np.isnan(fg.jit(fg.grad(lambda a: stats.gamma(a).logpdf(1.0)))(-0.5))


@pytest.mark.parametrize("dtypes", ["hh", "??", "hf", "fb", "ii"])
def test_solve_has_scipys_dtype(dtypes):
    a, b = np.array([[1, 1], [0, 1]], dtypes[0]), np.ones(2, dtypes[1])
    solved = fg.jit(lambda a, b: scipy.linalg.solve(a, b))(a, b)
    np.testing.assert_array_equal(solved, scipy.linalg.solve(a, b), strict=True)


@pytest.mark.parametrize("diagonal", [[-np.inf, -1], [np.inf, np.nan, 1]])
def test_the_exponential_of_a_diagonal_that_is_not_finite(diagonal):
    def exponential(d):
        return scipy.linalg.expm(np.diag(d))

    d = np.array(diagonal)
    np.testing.assert_allclose(fg.jit(exponential)(d), np.diag(np.exp(d)))
    slope = fg.grad(lambda d: exponential(d)[-1, -1])(d)
    np.testing.assert_allclose(slope, [*np.zeros(len(d) - 1), np.exp(d[-1])])


@pytest.mark.filterwarnings("ignore:logm result may be inaccurate")
@pytest.mark.parametrize(
    "solve",
    [
        scipy.linalg.logm,
        lambda a: scipy.linalg.solve_discrete_lyapunov(a / 3, a),
        lambda a: scipy.sparse.linalg.gmres(a, a[0] ** 2)[0],
    ],
    ids=["logm", "lyapunov", "gmres"],
)
def test_solvers_in_single_precision(solve):
    a = np.array([[2, 0.5], [0, 1]], np.float32)
    (value, slope), exact = (
        fg.value_and_grad(lambda a: solve(a).sum())(x) for x in (a, a.astype(float))
    )
    assert (value.dtype, slope.dtype) == (solve(a).dtype, np.float32)
    np.testing.assert_allclose(slope, exact[1], atol=1e-4)


def test_a_quantile_at_the_end_of_its_support_stays_there():
    slopes = fg.jacfwd(lambda a: stats.beta.ppf([0, 1], a, 3.0))(2.0)
    np.testing.assert_array_equal(slopes, [0, 0])


@pytest.mark.parametrize("family", [stats.multivariate_normal, stats.multivariate_t])
def test_a_frozen_distribution_keeps_the_matrix_that_it_was_given(family):
    def mixture(scale):
        cov, parts = scale * np.eye(2), []
        for _ in range(2):
            parts.append(family(np.zeros(2), cov))
            cov *= 3
        return sum(each.pdf([1.0, 0.5]) for each in parts)

    np.testing.assert_allclose(fg.value_and_grad(mixture)(0.7)[0], mixture(0.7), rtol=1e-12)
