"""Chains of loops and products, cut into tiles for threads and into strips for the cache."""

import dataclasses

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.compiler.llvm.kernel import emit_kernel
from funcgrad.compiler.llvm.loop_plan import plan_loops
from funcgrad.compiler.llvm.prefetch import plan_prefetches
from funcgrad.compiler.loop_ir.nodes import Nest, walk
from funcgrad.compiler.loop_ir.product import Product
from funcgrad.compiler.loop_ir.races import has_race
from funcgrad.compiler.loop_ir.tiles import Tiles
from funcgrad.compiler.schedule.memory import plan_memory
from funcgrad.compiler.target import Target
from funcgrad.options import using_options

AVX2 = Target(32, has_fma=True, has_avx512=False)
SMALL = {
    "least_tiled_work": 100,
    "tile_work": 3000,
    "partial_cost": 1,
    "shortest_matmul_side": 2,
    "fewest_matmul_products": 8,
    "recompute_limit": 3,
}


def nodes(program, kind):
    return [node for node in walk(program.body) if isinstance(node, kind)]


def network(weights, x):
    return np.sum(np.tanh(np.tanh(x @ weights[0]) @ weights[1]) ** 2)


def features_by_rows(weights, x):
    return np.sum(np.tanh(weights[1].T @ np.tanh(weights[0].T @ x.T)) ** 2)


def softmax_of_similarities(weights, x):
    scores = (x @ weights[0]) @ weights[1]
    top = np.max(scores, axis=1, keepdims=True)
    return np.sum(np.log(np.sum(np.exp(scores - top), axis=1)) + top[:, 0])


@pytest.mark.parametrize("loss", [network, features_by_rows, softmax_of_similarities])
def test_the_temporaries_of_a_chain_do_not_grow_with_the_data(loss):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) / 8 for shape in [(20, 40), (40, 30)]]
    slopes = fg.jit(fg.grad(loss))
    x = rng.normal(size=(5003, 20))
    for compiled, interpreted in zip(slopes(weights, x), fg.grad(loss)(weights, x), strict=True):
        np.testing.assert_allclose(compiled, interpreted, rtol=1e-10, atol=1e-10)
    for rows in (50_000, 500_000):
        program = slopes.lower(weights, np.zeros((rows, 20)))
        assert plan_memory(program).arena_bytes < 2**21
        assert sum(table.nbytes for table in program.constants.values()) < 2**17


def test_a_lone_long_sum_of_products_is_shared_out():
    program = fg.jit(lambda x: x.T @ x).lower(np.zeros((30_000, 16)))
    (tiles,) = nodes(program, Tiles)
    assert tiles.cut.extent == 30_000
    assert tiles.cut.tiles >= 8


def test_partial_sums_are_not_cut_again_without_end():
    x = np.arange(64.0 * 81).reshape(64, 81)
    with using_options(least_tiled_work=100, tile_work=100, partial_cost=1):
        np.testing.assert_array_equal(fg.jit(lambda x: np.sum(x, axis=0))(x), np.sum(x, axis=0))


def test_a_product_with_a_matrix_beyond_the_cache_is_not_cut():
    program = fg.jit(lambda x, w: np.tanh(x @ w)).lower(
        np.zeros((4000, 100)), np.zeros((100, 3000))
    )
    assert any(isinstance(node, Product) for node in program.body)


def test_a_softmax_gradient_sums_its_exponentials_once():
    def logsumexp(x):
        return np.log(np.sum(np.exp(x - np.max(x)))) + np.max(x)

    x = np.random.default_rng(0).normal(size=1000)
    slope = fg.jit(fg.grad(logsumexp))
    np.testing.assert_allclose(slope(x), np.exp(x) / np.sum(np.exp(x)), rtol=1e-12)
    assert len([nest for nest in nodes(slope.lower(x), Nest) if nest.domain == (1000,)]) == 3


def test_a_large_result_takes_over_the_memory_of_its_last_operand():
    def softmax(x):
        y = np.exp(np.sin(x))
        return y / np.sum(y)

    x = np.random.default_rng(0).normal(size=300_001)
    np.testing.assert_allclose(fg.jit(softmax)(x), softmax(x), rtol=1e-12)
    assert plan_memory(fg.jit(softmax).lower(x)).arena_bytes < x.nbytes / 10


def test_an_array_that_neighbours_still_read_is_not_overwritten():
    def smoothed(x):
        y = np.exp(np.sin(x))
        y = y / np.sum(y)
        z = np.exp(np.roll(y, 1) - np.roll(y, -1))
        return z / np.sum(z) + y

    x = np.random.default_rng(0).normal(size=300_001)
    np.testing.assert_allclose(fg.jit(smoothed)(x), smoothed(x), rtol=1e-12)


@pytest.mark.parametrize("n", [200_000, 2**18 + 1, 2**18 + 33])
def test_a_stencil_and_its_transpose_share_their_tiles(n):
    def roughness(x):
        return np.sum((x[2:] - 2 * x[1:-1] + x[:-2]) ** 2)

    x = np.random.default_rng(0).integers(-9, 9, n).astype(float)
    both = fg.jit(fg.value_and_grad(roughness))
    np.testing.assert_equal(both(x), (roughness(x), 2 * np.convolve(np.diff(x, 2), [1, -2, 1])))
    assert len(nodes(both.lower(x), Tiles)) == 1


@pytest.mark.parametrize("rows", [2, 3])
def test_a_slice_that_runs_into_the_next_row_waits_for_it(rows):
    def f(x):
        y = np.exp(np.sin(x * np.arange(1.0, rows + 1)[:, None]))
        return y, np.cos(y.ravel()[: len(x) + 2])

    x = np.random.default_rng(0).normal(size=200_000)
    compiled = fg.jit(f)
    np.testing.assert_allclose(compiled(x)[1], f(x)[1], atol=1e-14)
    assert all(len(tiles.members) == 1 for tiles in nodes(compiled.lower(x), Tiles))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [20_040, 20_072, 20_100])
def test_a_product_adds_once_to_a_last_strip_of_another_length(dtype, n):
    def f(w, v, x, y):
        return np.abs(w @ x + v @ y)

    rng = np.random.default_rng(0)
    shapes = [(20, 16), (20, 16), (16, n), (16, n)]
    arguments = [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]
    compiled = fg.jit(f)
    np.testing.assert_array_equal(compiled(*arguments), f(*arguments))
    (tiles,) = nodes(compiled.lower(*arguments), Tiles)
    assert any(isinstance(x, Product) and x.accumulates for x in tiles.members)


def test_a_sum_that_cancels_does_not_swallow_an_infinite_factor():
    def slope(x, factor):
        return np.sum(x), fg.grad(lambda gain: factor * np.sum(gain * x))(np.ones(()))

    assert np.isnan(fg.jit(slope)(np.tile([1.0, -1.0], 50), np.float64(np.inf))[1])


def test_the_checker_finds_a_race_between_strips():
    def f(x):
        y = np.exp(np.sin(x))
        return y, y[::-1] * y

    with using_options(**SMALL):
        writer, reader = nodes(fg.jit(f).lower(np.zeros(5000)), Tiles)
    assert not has_race(writer)
    assert has_race(dataclasses.replace(writer, members=writer.members | reader.members))


def test_only_large_arrays_are_prefetched_and_a_stencil_once():
    def prefetched(n):
        program = fg.jit(lambda x: x[2:] - 2 * x[1:-1] + x[:-2]).lower(np.zeros(n))
        (nest,) = nodes(program, Nest)
        found = plan_prefetches(nest, plan_loops(nest, AVX2, None), nest.domain)
        assert ("llvm.prefetch" in emit_kernel(program, AVX2).text) == bool(found)
        return sorted((each.writes, len(each.ahead)) for each in found)

    assert prefetched(1000) == []
    assert prefetched(1_000_000) == [(False, 1), (True, 1)]


def _steps(rng, n):
    """Each takes an array of shape (n, 3, d) to another. Some mix the rows, and so end a group."""

    def integers(*shape):
        return rng.integers(-1, 2, shape).astype(float)

    w, stack, wide, picks = integers(9, 9), integers(3, 9, 9), integers(n, 3, 9), rng.permutation(9)
    return [
        lambda x: x @ w,
        lambda x: x @ w.T + wide,
        lambda x: np.einsum("nkd,kde->nke", x, stack),
        lambda x: np.einsum("ed,nkd->ekn", w, x).T,
        lambda x: (x @ np.swapaxes(wide, 1, 2)) @ wide,
        lambda x: wide @ np.einsum("nkd,nke->de", x, wide),
        lambda x: x[:, ::-1] * wide - np.sum(x, axis=2, keepdims=True),
        lambda x: x + np.max(x, axis=(1, 2), keepdims=True),
        lambda x: x - np.sum(x, axis=0),
        lambda x: np.roll(x, 1, 0) + x,
        lambda x: np.roll(x, 1, 2) - x[::-1],
        lambda x: np.concatenate([x[:1], x[1:] * wide[:-1] @ w]) + np.sum(x[:-1] * wide[1:]),
        lambda x: np.cumsum(x, axis=2) + x[..., picks],
        lambda x: (x.reshape(n, 27) * wide.reshape(n, 27)).reshape(x.shape),
        lambda x: np.concatenate([x[:, 1:] @ w + x[:, :-1] @ w.T, x[:, :1]], axis=1),
    ]


@pytest.mark.parametrize("seed", range(3, 17))
def test_random_chains_are_exact_on_small_integers(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.integers(70, 700))
    steps = _steps(rng, n)
    chain = [steps[k] for k in rng.integers(len(steps), size=4)]

    def f(x):
        for step in chain:
            x = step(x)
        return x

    def with_pullback(x, cotangent):
        y, pullback = fg.vjp(f, x)
        return y, pullback(cotangent)[0]

    x, cotangent = rng.integers(-2, 3, (2, n, 3, 9)).astype(float)
    with using_options(**SMALL, cache_bytes=int(rng.choice([2**13, 2**15, 2**17]))):
        compiled = fg.jit(with_pullback)
        assert nodes(compiled.lower(x, cotangent), Tiles)
        y, slope = compiled(x, cotangent)
    np.testing.assert_array_equal(y, f(x))
    expected = with_pullback(x, cotangent)[1]  # tied maxima share in fractions
    np.testing.assert_allclose(slope, expected, rtol=0, atol=1e-13 * np.max(np.abs(expected)))
