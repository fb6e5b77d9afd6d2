"""Tapes at high orders, in other dtypes, and on their way between kernels and the interpreter."""

import gc
import math

import numpy as np
import pytest

import funcgrad as fg


def power(x, n):
    """`x` to the power `1 + n * (n - 1) / 2`, by a triangle of products."""

    def row(i, y):
        return fg.while_loop(lambda s: s[0] < i, lambda s: (s[0] + 1, s[1] * x), (0, y))[1]

    return fg.fori_loop(0, n, row, x)


@pytest.mark.parametrize("inside", [lambda f: f, fg.jit], ids=["interpreted", "kernels"])
def test_reverse_mode_at_every_order(inside):
    f = inside(power)
    for order in range(1, 4):
        f = fg.grad(f)
        np.testing.assert_allclose(f(1.1, np.array(4)), math.perm(7, order) * 1.1 ** (7 - order))


def test_lanes_of_unequal_lengths_at_third_order():
    x, n = np.array([1.1, 0.9, 1.2, 0.7]), np.array([4, 0, 3, 2])
    exponents = 1 + n * (n - 1) // 2
    expected = [math.perm(k, 3) * y ** float(k - 3) for y, k in zip(x, exponents, strict=True)]
    second = fg.grad(lambda x: np.sum(fg.vmap(fg.grad(power))(x, n)))
    np.testing.assert_allclose(fg.jit(fg.grad(lambda x: np.sum(second(x))))(x), expected)


def test_a_pullback_keeps_its_tapes_and_reads_them_anywhere():
    def f(x, n):
        return power(x * (1 + 0.5j), n).real

    x, n = np.linspace(0.5, 1, 60).reshape(20, 3), np.array(4)
    expected = (7 * x**6 * (1 + 0.5j) ** 7).real
    pullbacks = [fg.vjp(lambda x, g=g: g(x, n), x)[1] for g in (f, fg.jit(f))]
    fg.jit(fg.grad(lambda x, n: np.sum(f(x, n))))(2 * x, n)  # which must not reuse their memory
    gc.collect()
    for pullback in pullbacks:
        for way in (pullback, fg.jit(pullback), fg.disable_jit()(pullback)):
            np.testing.assert_allclose(way(np.ones_like(x))[0], expected, rtol=1e-12)


@pytest.mark.parametrize("count", [10**6, np.array(10**6)], ids=["static", "traced"])
def test_a_million_single_precision_cotangents_add_up(count):
    def drift(rate, count):
        return fg.fori_loop(0, count, lambda _, y: abs(y) + np.float32(0.1) * rate, rate)

    slope = fg.jit(fg.grad(drift), static_argnums=1 if type(count) is int else ())
    found = slope(np.float32(1), count)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, 100_001, rtol=1e-5)
