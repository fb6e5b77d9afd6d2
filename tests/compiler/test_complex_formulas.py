"""Compiled functions of complex numbers against NumPy's, over the whole plane and at its edges."""

import itertools

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.compiler.loop_ir.nodes import Nest, walk

UNARY = [
    getattr(np, name)
    for name in """
        reciprocal square sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin
        arccos arctan arcsinh arccosh arctanh absolute angle sign rint conjugate
        isnan isinf isfinite
    """.split()
]
both_widths = pytest.mark.parametrize("dtype", [np.complex128, np.complex64])


def grid(values, dtype):
    signed = [*values, *(-value for value in values)]
    return np.array([complex(*pair) for pair in itertools.product(signed, repeat=2)], dtype)


def edges(dtype):
    return grid([0.0, 0.5, 1.0, 2.0, np.inf, np.nan], dtype)


def extremes(dtype):
    limits = np.finfo(dtype)
    overflow = np.log(limits.max)
    small = [limits.smallest_subnormal * 8, limits.tiny, limits.eps**2, limits.eps, 1e-3]
    large = [30, 50, overflow + 0.2, 1 / limits.eps, limits.max**0.6, limits.max / 1.1]
    return grid([*small, 0.6, 0.8, 1, 1 + limits.eps, 1.5, *large], dtype)


def scattered(dtype):
    rng = np.random.default_rng(0)
    return (10 ** rng.uniform(-2, 1.5, 500) * np.exp(1j * rng.uniform(-4, 4, 500))).astype(dtype)


def assert_alike(found, expected, points, name, ulps=8):
    """Close as complex numbers, with the same infinities and NaN, and the same signs of zeros."""
    assert found.dtype == expected.dtype, name
    if expected.dtype == bool:
        return np.testing.assert_array_equal(found, expected, name)
    limits, parts = np.finfo(expected.dtype), [np.real, np.imag]
    size = np.max([np.where(np.isfinite(of(expected)), abs(of(expected)), 0) for of in parts], 0)
    for of in parts:
        x, y = of(found), of(expected)
        agree = (x == y) | (np.isnan(x) & np.isnan(y))
        agree |= abs(x - y) <= ulps * (limits.eps * size + limits.smallest_subnormal)
        agree &= (np.signbit(x) == np.signbit(y)) | (y != 0) | (x != 0)
        # C leaves signs open beside a NaN, and that of a zero at an infinity.
        is_open = np.isnan(points).any(0) | np.isnan(expected) | np.isinf(points).any(0) & (y == 0)
        agree |= is_open & (abs(x) == abs(y))
        assert agree.all(), (
            name,
            points[:, ~agree][:, :4],
            found[~agree][:4],
            expected[~agree][:4],
        )


@both_widths
@np.errstate(all="ignore")
def test_functions_of_one_number(dtype):
    z = np.concatenate([edges(dtype), extremes(dtype), scattered(dtype)])
    results = fg.jit(lambda z: [function(z) for function in UNARY])(z)
    # Elsewhere these magnify a rounding, or overflow as NumPy's fused products do not.
    fair = {np.exp2: abs(z) < 3, np.log1p: abs(np.log1p(z)) > 0.3, np.expm1: abs(z) < 80}
    fair[np.square] = np.isfinite(z * z)
    for function, found in zip(UNARY, results, strict=True):
        chosen = fair.get(function, True) | ~np.isfinite(z)
        assert_alike(found[chosen], function(z)[chosen], z[None, chosen], function.__name__)


@both_widths
@np.errstate(all="ignore")
def test_functions_of_two_numbers(dtype):
    values = np.concatenate([edges(dtype), scattered(dtype)[:20] / 10])
    z, w = (x.ravel() for x in np.meshgrid(values, values))
    binary = np.add, np.multiply, np.divide, np.less, np.greater_equal, np.equal, np.maximum
    results = fg.jit(lambda z, w: [function(z, w) for function in binary])(z, w)
    for function, found in zip(binary, results, strict=True):
        assert_alike(found, function(z, w), np.stack([z, w]), function.__name__)


@both_widths
@np.errstate(all="ignore")
def test_powers(dtype):
    z = np.concatenate([grid([0.0, 0.5, 1.0, 2.0], dtype), scattered(dtype)[:50] / 10])
    exponents = [0, 1, 2, 3, 7, -1, -4, 0.5, -1.5, 1j, 2 - 0.5j]
    written = fg.jit(lambda z: [z**w for w in exponents])(z)
    given = fg.jit(np.power)
    for w, found in zip(exponents, written, strict=True):
        np.testing.assert_allclose(found, z**w, 64 * np.finfo(dtype).eps, err_msg=str(w))
        w = np.full_like(z, w)
        np.testing.assert_allclose(given(z, w), np.power(z, w), 64 * np.finfo(dtype).eps)


@both_widths
def test_division_and_abs_do_not_overflow_early(dtype):
    limits = np.finfo(dtype)
    z = np.array([limits.max / 8, limits.tiny * 8], dtype) * dtype(3 + 4j) / 2
    quotient, size = fg.jit(lambda z: (z / z.conj(), abs(z)))(z)
    np.testing.assert_allclose(quotient, [-0.28 + 0.96j] * 2, 4 * limits.eps)
    np.testing.assert_allclose(size, z.real / 3 * 5, 4 * limits.eps)


def test_complex_arithmetic_fuses_into_one_real_loop():
    def loss(x, z):
        return np.sum(abs(np.exp(1j * x) * z - 1 / z) ** 2)

    loops = fg.jit(fg.value_and_grad(loss)).lower(np.ones(1000), np.ones(1000, complex))
    assert all(buffer.dtype == float for buffer in loops.arguments)
    assert [node.domain for node in walk(loops.body) if isinstance(node, Nest) and node.domain] == [
        (1000,)
    ]
