"""The special functions: values against SciPy, and derivatives against mpmath."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import special

import funcgrad as fg

INF = np.inf
AWKWARD = [-INF, -800, -3, -2.5, -1, -0.3, 0, 1e-9, 0.3, 0.5000001, 1, 2, 7.5, 40, INF, np.nan]
UFUNCS = {
    1: "erf erfc erfi erfcx dawsn erfinv erfcinv ndtr log_ndtr ndtri ndtri_exp expit log_expit "
    "logit entr gamma gammaln loggamma rgamma psi expi exp1 exprel j0 j1 y0 y1 i0 i1 i0e i1e k0 "
    "k1 k0e k1e",
    2: "xlogy xlog1py rel_entr kl_div beta betaln poch gammainc gammaincc jv yv iv kv ive kve",
    3: "betainc betaincc",
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("arity", UFUNCS)
def test_values_and_dtypes_are_scipys(arity, dtype):
    def each(*args):
        return {name: getattr(special, name)(*args) for name in UFUNCS[arity].split()}

    args = [x.ravel() for x in np.meshgrid(*[np.array(AWKWARD, dtype)] * arity)]
    compiled, info = fg.jit(each)(*args), np.finfo(dtype)
    precise = each(*[x.astype(float) for x in args])  # some float32 loops of SciPy's lose digits
    for name, plain in each(*args).items():
        with np.errstate(over="ignore"):
            expected = precise[name].astype(plain.dtype)
        assert_allclose(
            compiled[name], expected, 50 * info.eps, info.tiny, err_msg=name, strict=True
        )


def test_compiled_zeta_and_polygamma_are_scipys():
    def each(s, q):
        return special.zeta(s, q), special.polygamma(2, q), special.zeta(s)

    s, q = np.meshgrid([-4, -2.5, 0, 0.5, 1, 2, 2.5, 4, 60], [-30.3, -2, -0.2, 0, 1e-3, 1, 25, 1e7])
    assert_allclose(fg.jit(each)(s, q), each(s, q), rtol=1e-13)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


SLOPES = {
    "log_ndtr": (
        special.log_ndtr,
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        [-1e4, -40, -10.1, -6, 0.5, 30],
    ),
    "erfcx": (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [-3, 1, 7.2, 1e4]),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [-50, 0.1, 50]),
    "gamma": (special.gamma, mp.gamma, [-3 + 1e-10, -1 - 1e-10, 1e-10, 0.5, 100]),
    "rgamma": (special.rgamma, mp.rgamma, [-3, 0, 0.7, 20]),
    "psi": (special.psi, mp.digamma, [-3 + 1e-10, -0.3, 2, 1e8]),
    "betaln": (
        lambda a: special.betaln(a, 0.5),
        lambda a: mp.log(mp.beta(a, 0.5)),
        [0.1, 101, 1e10],
    ),
    "zeta": (special.zeta, mp.zeta, [-7.3, -2, 0, 0.5, 3, 30]),
    "j1": (special.j1, lambda x: mp.besselj(1, x), [0, 1e-8, -3]),
    "i1": (special.i1, lambda x: mp.besseli(1, x), [0, 1e-8, -3]),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [-60, -2, 0.1, 52, 1e7]),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-60, 2, 1e7]),
    "k1e": (special.k1e, lambda x: mp.besselk(1, x) * mp.exp(x), [1e3, 1e7]),
    "gammainc": (
        lambda x: special.gammainc(3, x),
        lambda x: mp.mpf(1) - mp.exp(-x) * (1 + x + x * x / 2),
        [1e-9, 9],
    ),
    "gammaincc a": (
        lambda a: special.gammaincc(a, 30.0),
        lambda a: upper_gamma(a, 30),
        [0.011, 5.5, 30.5, 70.5],
    ),
    "gammaincc small a": (
        lambda a: special.gammaincc(a, 0.6),
        lambda a: upper_gamma(a, 0.6),
        [0.11, 0.9, 3.5],
    ),
    "betainc a": (
        lambda a: special.betainc(a, 2.5, 0.7),
        lambda a: lower_beta(a, 2.5, 0.7),
        [0.1, 3, 9, 200],
    ),
    "betainc b": (
        lambda b: special.betainc(0.5, b, 0.2),
        lambda b: lower_beta(0.5, b, 0.2),
        [0.1, 3, 9, 60],
    ),
}


@pytest.mark.parametrize("name", SLOPES)
def test_three_derivatives_agree_with_mpmath(name):
    function, exact, points = SLOPES[name]
    for order, tolerance in ((1, 1e-12), (2, 1e-10), (3, 1e-9)):
        function = fg.grad(function)
        with mp.workdps(30):
            expected = [float(mp.chop(mp.diff(exact, mp.mpf(x), order), 1e-250)) for x in points]
        for batched in [fg.vmap(function), fg.jit(fg.vmap(function))][: 1 + (order == 2)]:
            assert_allclose(batched(np.array(points, float)), expected, tolerance)


def test_slopes_at_zeros_and_infinities():
    assert fg.grad(special.xlogy, (0, 1))(0.0, 2.0) == (np.log(2), 0)
    assert fg.hessian(special.gammainc, 1)(2.0, 0.0) == 1
    assert fg.grad(special.xlogy, 1)(0.0, 0.0) == 0
    assert_allclose(fg.vmap(fg.hessian(special.expit))(np.array([-800.0, 800.0])), 0)
    slope = fg.grad(lambda a, b=None: special.logsumexp(a, b=b))
    assert_allclose(slope(np.array([-INF, -INF])), [0.5, 0.5])
    assert_allclose(slope(np.array([-INF, 1, INF])), [0, 0, 1])
    assert_allclose(slope(np.array([0, 900.0]), np.array([2, 0.0])), [1, 0])
    by_weight = fg.grad(lambda b: special.logsumexp(np.log([1, 3]), b=b))
    assert_allclose(by_weight(np.array([2, 0.0])), [0.5, 1.5])


@pytest.mark.parametrize(
    "b", [None, np.array([1.0, 1.0]), np.array([-2.0, 1.0]), np.array([1.0, 0])]
)
def test_logsumexp_is_scipys(b):
    def each(a):
        return special.logsumexp(a, 1, b), *special.logsumexp(a, -1, b, return_sign=True)

    a = np.array([[0, -40], [-INF, -INF], [INF, 1], [np.nan, 1], [900, 901], [-INF, 2], [1, 1]])
    if np.lib.NumpyVersion(scipy.__version__) < "1.17.0":  # its signs at infinities were others
        a = a[~np.isinf(a).any(axis=1)]
    assert_allclose(fg.jit(each)(a), each(a), rtol=1e-14)


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit])
def test_a_missing_derivative_raises_only_when_it_is_read(wrap):
    with pytest.raises(fg.TracingError, match=r"test_special_functions.py:\d+.*jv.*its order"):
        wrap(fg.grad(lambda v: special.jv(v, 2.0)))(1.0)
    unread = fg.grad(lambda v: v * fg.stop_gradient(special.jv(v, 2.0)))
    assert_allclose(wrap(unread)(1.0), special.j1(2.0))


def test_an_unsupported_method_of_a_ufunc_is_refused():
    with pytest.raises(fg.TracingError, match="reduce is not supported"):
        fg.grad(lambda x: special.xlogy.reduce(x))(np.ones(2))


def test_the_functions_are_loaded_at_first_use():
    code = """
import sys, funcgrad
assert not {"scipy.special", "scipy.stats"} & set(sys.modules)
import scipy.special
assert funcgrad.grad(scipy.special.expit)(0.0) == 0.25
assert "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
