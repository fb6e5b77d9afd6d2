"""Calls to scipy.stats with traced values, against SciPy on plain ones."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from against_scipy import POINT, assert_every_transform, assert_first_order
from numpy.testing import assert_allclose
from scipy import stats

import funcgrad as fg
from funcgrad.scipy import stats as ours

POINTS = [-np.inf, -30, -2, 0, 0.3, 1, 2, 5, 30, np.nan]
SHAPES = {
    "bernoulli": [0.3], "betabinom": [6, 1.5, 2.5], "binom": [6, 0.3], "genextreme": [-0.2],
    "geom": [0.3], "loguniform": [0.2, 3], "nbinom": [2.5, 0.4], "triang": [0.4],
    "truncnorm": [-1, 3], "zipf": [2.5],
}  # fmt: skip
UNIVARIATE = [x for x in ours.__all__ if hasattr(getattr(stats, x), "numargs")]


def methods_of(name):
    density = "pmf" if hasattr(getattr(stats, name), "pmf") else "pdf"
    tails = [] if name in ("rice", "vonmises") else ["cdf", "sf", "logcdf", "logsf"]
    return [getattr(getattr(stats, name), x) for x in (f"log{density}", density, *tails)]


def shapes_of(name):
    return SHAPES.get(name, [1.7, 2.5][: getattr(stats, name).numargs])


@pytest.mark.parametrize("name", UNIVARIATE)
def test_values_are_scipys_on_and_beyond_the_support(name):
    family, methods = getattr(stats, name), methods_of(name)
    x, *shapes = map(np.ravel, np.meshgrid(POINTS, *([s, -1, 0, 1] for s in shapes_of(name))))

    def each(x):
        return np.stack([method(x, *shapes) for method in methods])

    found = fg.trace(each)(x)(x)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        expected, is_invalid = each(x), np.isnan(family.support(*shapes)[0])
    assert np.isnan(found[:, is_invalid]).all()
    # Some of SciPy's logarithms are of a rounded tail, and at infinity some formulas give NaN.
    is_rounded = (expected < -12) & (found < -12) & (np.arange(len(methods)) > 3)[:, None]
    is_lost = (expected == -np.inf) & (found < -700) | (np.isinf(x) & np.isnan(expected))
    counts = ~(is_rounded | is_lost | is_invalid)
    assert_allclose(found[counts], expected[counts], rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("name", UNIVARIATE)
def test_slopes_within_and_outside_the_support(name):
    family, methods, shapes = getattr(stats, name), methods_of(name), shapes_of(name)
    is_discrete = isinstance(family, stats.rv_discrete)
    x = np.append(family.ppf([0.1, 0.6], *shapes), max(family.support(*shapes)[0] - 1, -2.5))

    def each(t):
        moved = [s if s == 6 else s + 0.3 * t for s in shapes]  # but for the count of trials
        placing = [] if is_discrete else [0.5 * t, 1 + 0.2 * t]
        return np.stack([method(x, *moved, *placing) for method in methods[:4]])

    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num((each(1e-6) - each(-1e-6)) / 2e-6)
    assert_allclose(fg.jvp(each, (0.0,), (1.0,))[1], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "name", "norm lognorm laplace gumbel_r genpareto genextreme t gamma beta truncnorm".split()
)
def test_quantiles(name):
    family, q = getattr(stats, name), np.array([1e-9, 0.2, 0.45, 0.7])

    def f(p):
        frozen = family(*(p[0] * s for s in shapes_of(name)), loc=p[1], scale=p[0])
        return np.concatenate([frozen.ppf(q * p[1]), frozen.isf(q=q) / 1e3])

    assert_first_order(f, tolerance=1e-7)
    ends = np.array([-1.0, 0, 1, np.nan])
    assert_allclose(
        fg.vjp(family(*shapes_of(name)).ppf, ends)[0], family.ppf(ends, *shapes_of(name))
    )


def test_summaries():
    def f(p):
        first, second, counts = stats.gamma(3 * p[0], 1, p[1]), stats.t(5, *p), stats.binom(9, p[0])
        parts = first.mean(), first.std(), first.median(), second.var(), second.entropy()
        return np.array([*parts, *second.interval(0.9), stats.uniform.support(*p)[1], counts.var()])

    assert_first_order(f)


def test_far_tails_keep_their_digits():
    for f, x, expected in [
        (stats.t(3).sf, 1e40, stats.t.sf(1e40, 3)),
        (stats.t(3).logcdf, 1e6, -stats.t.sf(1e6, 3)),
        (stats.gamma(2).logcdf, 100.0, -101 * np.exp(-100)),
        (stats.gumbel_r.logsf, 100.0, -100),
        (stats.fisk(2).logsf, 1e20, -40 * np.log(10)),
        (stats.truncnorm(40, np.inf).logsf, 50.0, stats.norm.logsf(50) - stats.norm.logsf(40)),
        (stats.f(3, 0.5).cdf, 1e20, 1 - stats.f.sf(1e20, 3, 0.5)),
    ]:
        assert_allclose(fg.vjp(f, x)[0], expected, rtol=1e-12)


@pytest.mark.parametrize("n", [20.0, 1e4, 1e9, 1e14])
def test_large_shapes_keep_their_digits(n):
    def densities(p):
        binomials = stats.binom.pmf(n / 2, n, p), stats.nbinom.pmf(n, n, p)
        return np.array([*binomials, stats.beta.pdf(p, n, n), stats.beta.pdf(p / n, 17.5, 40 * n)])

    p = 0.5 + 0.3 / n**0.5
    np.testing.assert_allclose(fg.jvp(densities, (p,), (p,))[0], densities(p), rtol=1e-8)
    slope = fg.grad(stats.gamma(n).cdf)(n)
    assert slope == pytest.approx(np.exp(-1 / (12 * n)) / np.sqrt(2 * np.pi * n), rel=1e-8 + n**-4)


@pytest.mark.parametrize(("k", "n"), [(0, 40.0), (3, 3e6), (10, 1e7), (15, 1e22)])
def test_so_does_a_small_shape_beside_a_large_one(k, n):
    p = (k + 0.5) / n
    exact = math.comb(int(n), k) * Fraction(p) ** k * math.exp((n - k) * math.log1p(-p))
    value, slope = fg.jvp(lambda p: stats.binom.pmf(k, n, p), (p,), (p,))
    assert_allclose([value, slope], [exact, exact * (k - (n - k) * p / (1 - p))], rtol=1e-12)
    mirrored = fg.vjp(lambda x: stats.beta.pdf(x, 2**30, k + 1), np.array([0, 1 - 2**-28, 1]))[0]
    assert_allclose(mirrored, stats.beta.pdf([1, 2**-28, 0], k + 1, 2**30), rtol=1e-7)


def test_every_transform_where_formulas_change():
    def f(p):
        shift, x = p[0] - POINT[0], np.array([0.0, 0.5, 2.0])
        extremes = stats.genextreme.logpdf(x, shift, scale=p[1]) + stats.t.cdf(x, 4, shift, p[1])
        return np.sum(extremes + stats.truncnorm.logpdf(x, -p[0] / p[1], np.inf))

    assert_every_transform(f)


def test_dirichlet():
    x, frozen = np.array([[0.2, 0.5], [0.3, 0.1], [0.5, 0.4]]), stats.dirichlet([1, 2, 3])
    assert_first_order(lambda p: stats.dirichlet.logpdf(x, [*p, 2]) + frozen.pdf(p / 4))


def test_multivariate_t():
    x, frozen = np.array([[0.2, 0.5], [3, -1]]), stats.multivariate_t([0, 1], [[2, 1], [1, 3]], 4)
    assert_first_order(
        lambda p: stats.multivariate_t.logpdf(x, p, np.diag(p), p[1]) + frozen.pdf(p)
    )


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
    with pytest.raises(fg.TracingError, match=r"scipy\.stats\.rice\.cdf is not supported"):
        fg.grad(lambda x: stats.rice.cdf(x, 3))(1.0)
    with pytest.raises(fg.TracingError, match="vonmises_line"):
        fg.grad(stats.vonmises_line(2).pdf)(4.0)
    with pytest.raises(TypeError, match="scale"):
        fg.grad(lambda mu: stats.poisson.logpmf(1, mu, scale=2))(1.0)
