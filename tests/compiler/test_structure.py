"""What the compiler's passes make of typical programs: loops, temporaries and calls."""

import functools
import math

import numpy as np
import pytest
import scipy.optimize

import funcgrad as fg
from funcgrad.compiler.llvm.kernel import emit_kernel
from funcgrad.compiler.llvm.loop_plan import band, plan_loops
from funcgrad.compiler.loop_ir.expressions import Apply
from funcgrad.compiler.loop_ir.nodes import Call, For, Nest, Reserve, Subroutine, walk
from funcgrad.compiler.loop_ir.product import Product
from funcgrad.compiler.loop_ir.tiles import Tiles
from funcgrad.compiler.schedule.memory import plan_memory
from funcgrad.compiler.target import Target
from funcgrad.options import using_options

AVX2 = Target(32, has_fma=True, has_avx512=False)


def lower(f, *args):
    return fg.jit(f).lower(*(np.zeros(x) if isinstance(x, tuple) else x for x in args))


def nodes(program, kind):
    return [node for node in walk(program.body) if isinstance(node, kind)]


def long_nests(program, points=100):
    return [nest for nest in nodes(program, Nest) if math.prod(nest.domain) >= points]


def operations(block):
    return [x.op for node in walk(block) for x in node.exprs if isinstance(x, Apply)]


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_a_chain_with_several_results_and_sums_is_one_loop_without_temporaries():
    def f(x, y):
        z = np.tanh(np.log1p(np.exp(x)) * y)
        return z, np.sum(z * z), np.max(np.sin(z))

    program = lower(f, (1000,), (1000,))
    assert len(long_nests(program)) == 1
    assert plan_memory(program).arena_bytes == 0


def test_transposed_slices_are_shifted_reads():
    program = lower(fg.grad(rosenbrock), (1_000_000,))
    assert len(long_nests(program)) == 1
    assert plan_memory(program).arena_bytes == 0


def test_a_periodic_stencil_is_one_loop():
    program = lower(lambda u: sum(np.roll(u, s, a) for s in (1, -1) for a in (0, 1)), (64, 64))
    assert [nest.domain for nest in nodes(program, Nest)] == [(64, 64)]


def test_small_arrays_need_no_loop_and_no_memory():
    program = lower(fg.grad(lambda a, b: np.sum(np.sin(a @ b @ a.T))), (3, 4), (4, 4))
    assert all(not nest.domain for nest in nodes(program, Nest))
    assert plan_memory(program).arena_bytes == 0


def test_pair_forces_store_no_array_of_pairs():
    def energy(x):
        return np.sum(1 / (np.sum((x[:, None] - x[None]) ** 2, axis=2) + 1) ** 3)

    program = lower(fg.grad(energy), (600, 3))
    assert len(long_nests(program, 600 * 600)) == 1
    assert plan_memory(program).arena_bytes < 8 * 600 * 600 / 2


def test_the_long_axis_is_vectorised_even_when_it_is_outermost():
    (nest,) = long_nests(lower(lambda x: np.exp(x / np.sum(x, 1, keepdims=True)), (500, 3)))
    assert nest.domain == (500,)
    assert plan_loops(nest, AVX2, None).lanes == 4


@pytest.mark.parametrize("jacobian", [fg.jacfwd, fg.jacrev])
def test_the_basis_of_a_jacobian_is_never_multiplied_by(jacobian):
    program = lower(jacobian(lambda x, a: np.tanh(a @ x)), (200,), (200, 200))
    assert not nodes(program, Call | Product)
    assert max(math.prod(nest.domain) for nest in nodes(program, Nest)) == 200 * 200
    assert plan_memory(program).arena_bytes < 8 * 200 * 200


def test_large_products_are_calls_with_no_copy_for_a_transpose():
    program = lower(lambda a, b: a.T @ b.T, (300, 200), (100, 300))
    assert [type(node) for node in program.body] == [Product]


def test_matrix_vector_products_pass_over_the_data_in_one_set_of_tiles():
    program = lower(fg.grad(lambda w, x: np.sum(np.tanh(x @ w))), (32,), (50_000, 32))
    (tiles,) = nodes(program, Tiles)
    assert not nodes(program, Call | Product)
    assert long_nests(program, 50_000) == list(tiles.members)


def test_repeats_are_shared_constants_folded_and_dead_code_dropped():
    def f(x):
        np.cos(x)
        return np.sin(x) * fg.jit(np.sin)(x) * fg.jit(np.exp)(2.0)

    assert sorted(operations(lower(f, (100,)).body)) == ["multiply", "multiply", "sin"]


def test_writing_one_element_does_not_copy_the_array():
    def f(x, i):
        y = x * 2
        for step in range(10):
            y[i + step] = y[i] + 1
        return y

    assert len(long_nests(lower(f, (1000,), np.int64(0)))) == 1


def test_temporaries_take_turns_in_the_arena():
    def f(x):
        for _ in range(20):
            x = np.tanh(x - np.mean(x))
        return x

    assert plan_memory(lower(f, (1000,))).arena_bytes < 3 * 8 * 1000


def test_a_loop_body_allocates_nothing_and_repeats_no_invariant_work():
    def f(rate, start, steps):
        return np.sum(fg.fori_loop(0, steps, lambda _, u: np.sin(u) * np.exp(rate), start))

    program = lower(fg.grad(f), (100,), (100,), np.int64(10))
    loops = nodes(program, For)
    assert len(loops) == 2 and nodes(program, Reserve)
    assert not any(isinstance(node, Reserve) for node in walk(loops))
    assert "exp" not in operations(loops)


def test_the_code_of_a_loop_does_not_grow_with_its_steps():
    def f(y, xs):
        return fg.scan(lambda y, x: (np.sin(y) + x, None), y, xs)[0]

    short, long = (emit_kernel(lower(fg.grad(f), 1.0, (n,)), AVX2).text for n in (10**6, 10**7))
    assert short.count("\n") == long.count("\n")


def test_a_very_long_program_is_split_into_subroutines():
    def f(x):
        for _ in range(4000):
            x = x * x - 1
        return x

    with using_options(most_unrolled=10**5):
        assert len(nodes(lower(f, 0.5), Subroutine)) > 1


def test_new_contents_of_a_captured_array_give_the_same_code():
    def text(table):
        return emit_kernel(lower(lambda x: x @ table, (20,)), AVX2).text

    rng = np.random.default_rng(0)
    assert text(rng.normal(size=(20, 3))) == text(rng.normal(size=(20, 3)))


@using_options(most_unrolled=10_000)
def test_checkpoints_save_memory_outside_loops_too():
    def layers(x):
        for _ in range(8):
            x = np.tanh(x - np.mean(x))
        return x

    def arena(block):
        deep = fg.grad(lambda x: np.sum(functools.reduce(lambda y, _: block(y), range(8), x)))
        return plan_memory(lower(deep, (1000,))).arena_bytes

    assert arena(fg.checkpoint(layers)) < arena(layers) / 3


def test_functions_of_a_small_array_share_a_vector():
    text = emit_kernel(lower(lambda x: np.exp(np.sin(x)), (4,)), AVX2).text
    assert text.count("call <4 x double> @funcgrad.exp.") == 1
    assert "call double @funcgrad." not in text.partition("define internal <")[0]


def test_unrolling_is_bounded_by_the_code_that_it_really_makes():
    def f(x):
        y = np.roll(x @ x.T, 1, 0)
        return [z.ravel()[:40] for z in (y, np.linalg.det(y), y.cumsum(1), np.pad(y, 1, "edge"))]

    assert emit_kernel(lower(fg.jacrev(f), (8, 8)), AVX2).text.count("\n") < 10_000


@pytest.mark.parametrize("n", [40, 67, 700])
def test_a_banded_hessian_skips_its_masks_beside_the_band(n):
    x = np.linspace(-1, 2, n)
    hessian = fg.jit(fg.hessian(rosenbrock))
    (nest,) = long_nests(hessian.lower(x), n * n)
    assert band(nest, 1).width == 3
    np.testing.assert_allclose(hessian(x), scipy.optimize.rosen_hess(x), rtol=1e-12)


@pytest.mark.parametrize("shift", [-50, -3, 0, 2, 61])
def test_bands_of_any_slope_keep_their_values(shift):
    def f(x):
        diagonals = np.diag(x, shift)[:64, :64]
        return diagonals + np.eye(64, k=shift + 1), diagonals[::-1, ::-1] - diagonals[:, ::-1]

    x = np.arange(1.0, 65)
    np.testing.assert_array_equal(fg.jit(f)(x), f(x))


def test_a_stencil_in_time_is_one_pass_for_each_step():
    def step(u, heat):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        u = u + np.tanh(around - 4 * u) + heat
        return u, np.sum(u * u)

    (loop,) = nodes(lower(functools.partial(fg.scan, step), (64, 64), (50,)), For)
    assert len(long_nests(loop, 64 * 64)) == 1
