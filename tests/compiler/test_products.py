"""Matrix products by each route: fused sums, our own tiles, and BLAS."""

import numpy as np
import pytest

import funcgrad as fg

SIDES = [(5, 40, 33), (13, 300, 50), (70, 129, 64), (200, 257, 190), (40, 130, 13), (420, 410, 400)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("m", "k", "n"), SIDES)
def test_products_in_every_layout_are_exact_on_small_integers(m, k, n, dtype):
    def products(a, b, a_transposed, b_transposed, wider):
        lefts, rights = (a, a_transposed.T), (b, b_transposed.T, wider[:, 2:-1])
        return [left @ right for left in lefts for right in rights]

    rng = np.random.default_rng(0)
    a, wider = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(m, k), (k, n + 3)])
    b = wider[:, 2:-1]
    for product in fg.jit(products)(a, b, a.T, b.T, wider):
        np.testing.assert_array_equal(product, a @ b, strict=True)


@pytest.mark.parametrize(("m", "k", "n"), SIDES)
def test_a_zero_tangent_absorbs_an_infinity_at_every_size(m, k, n):
    b, tangent = np.ones((k, n)), np.ones((m, k))
    b[1, 2], tangent[:-1, 1] = np.inf, 0
    expected = np.full((m, n), k - 1.0)
    expected[-1], expected[-1, 2] = k, np.inf
    slope = fg.jit(lambda b, t: fg.jvp(lambda a: a @ b, (t,), (t,))[1])(b, tangent)
    np.testing.assert_array_equal(slope, expected)


def test_a_long_float32_product_keeps_its_digits():
    a, b = np.full((12, 80_000), 0.1, np.float32), np.full((80_000, 64), 0.1, np.float32)
    exact = 80_000 * float(a[0, 0]) ** 2
    # A single running sum is off by 6e-4.
    np.testing.assert_allclose(fg.jit(np.matmul)(a, b), exact, rtol=3e-5)
