"""Matrix products by each route: fused sums, our own routine, and BLAS."""

import re

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.compiler.llvm.matmul import MATMUL_PREFIX, matmul_module
from funcgrad.compiler.loop_ir.nodes import Call, Nest, walk
from funcgrad.compiler.loop_ir.product import Product
from funcgrad.compiler.target import Target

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


def windows(x, w):
    n = x.shape[1] - 2
    return sum(x[:, i : i + n, j : j + n] @ w[i, j] for i in range(3) for j in range(3))


def small_integers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(float) for shape in shapes]


def calls(function, *args):
    return [node for node in walk(function.lower(*args).body) if isinstance(node, Call | Product)]


def test_a_sum_over_shifted_windows_is_one_product_without_copies():
    x, w = small_integers((3, 20, 20, 17), (3, 3, 17, 21))
    np.testing.assert_array_equal(fg.jit(windows)(x, w), windows(x, w))
    assert [type(node) for node in fg.jit(windows).lower(x, w).body] == [Product]

    slopes = fg.grad(lambda x, w: np.sum(windows(2 * x, w) ** 2), (0, 1))
    for compiled, interpreted in zip(fg.jit(slopes)(x, w), slopes(x, w), strict=True):
        np.testing.assert_array_equal(compiled, interpreted)
    assert len(calls(fg.jit(slopes), x, w)) == 1 + 9 + 9


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bihd,bjhd->bhij", [(3, 20, 4, 17), (3, 30, 4, 17)]),
        ("bhij,bjhd->bihd", [(3, 4, 20, 30), (3, 30, 4, 17)]),
        ("kij,nkj->nki", [(20, 33, 16), (250, 20, 16)]),
        ("ijb,jkb->kib", [(20, 16, 3), (16, 18, 3)]),
        ("iab,bajk->jik", [(16, 5, 7), (7, 5, 4, 6)]),
        ("ni,nj->ij", [(20_001, 13), (20_001, 18)]),
    ],
)
def test_a_stack_of_products_is_one_call_on_any_views(subscripts, shapes):
    def product(a, b):
        return np.einsum(subscripts, a[::-1], b[..., ::-1])

    a, b = small_integers(*shapes)
    np.testing.assert_array_equal(fg.jit(product)(a, b), product(a, b))
    assert len(calls(fg.jit(product), a, b)) == 1


def test_products_of_different_arrays_add_up_and_keep_what_others_read():
    def total(a, b, c, d):
        shared = a @ d
        return a @ b + c @ d + (a + 1) @ b, shared + c @ b, shared

    args = small_integers((30, 2000), (2000, 20), (30, 2000), (2000, 20))
    np.testing.assert_array_equal(fg.jit(total)(*args), total(*args))


def test_an_operand_is_stored_once():
    def layers(x, w):
        y = 2 * x
        return y @ w, y[1:] @ w, y.T @ y

    x, w = small_integers((100, 40), (40, 40))
    nests = [node for node in walk(fg.jit(layers).lower(x, w).body) if isinstance(node, Nest)]
    assert len([store for nest in nests for store in nest.stores]) == 1


def test_a_huge_product_goes_to_blas():
    a, b = small_integers((520, 530), (530, 540))
    a[:, 1], b[1, 2] = 0, np.inf
    slope = fg.jit(lambda b, t: fg.jvp(lambda a: a @ b, (t,), (t,))[1])
    assert [call.routine for call in calls(slope, b, a)] == ["gemm"]
    np.testing.assert_array_equal(slope(b, a), a @ np.nan_to_num(b, posinf=0))


@pytest.mark.parametrize("vector_bytes", [16, 32])
def test_no_store_of_the_routine_is_wider_than_a_panel(vector_bytes):
    target = Target(vector_bytes, has_fma=False, has_avx512=False)
    text = str(matmul_module(MATMUL_PREFIX + "8_2_0", target))
    widths = {int(lanes) for lanes in re.findall(r"store <(\d+) x double>", text)}
    assert max(widths) == 2 * vector_bytes // 8
