"""What calls allocate, what they keep, and what happens when there is not enough."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from processes import linux_only, run
from scipy.optimize import rosen_der

import funcgrad as fg
from funcgrad.options import using_options
from funcgrad.runtime import arena


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def measured(function, *args):
    """The result of a second call, the most memory that it used, and what it left allocated."""
    function(*args)
    arena._idle.clear()
    tracemalloc.start()
    try:
        result = function(*args)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return result, peak, kept


@linux_only
def test_a_result_an_arena_or_a_tape_too_large_is_a_memory_error():
    script = """
        import resource

        def power(x, steps):
            return np.sum(fg.fori_loop(0, steps, lambda _, y: y * x, np.ones_like(x)))

        outer = fg.jit(lambda x: x[:, None] * x)
        folded = fg.jit(lambda x: np.sum((lambda y: y @ y)(x[:, None] + x)))
        slope, small, large = fg.jit(fg.grad(power)), np.ones(1000), np.ones(200_000)
        assert folded(small[:100]) == 4e6
        native = outer.to_numba(large)
        resource.setrlimit(resource.RLIMIT_AS, (2**36, 2**36))  # even if the system overcommits
        calls = [(outer, large), (native, large), (folded, large)]
        for function, *args in [*calls, (slope, small, 10**9), (slope, small, 2**62)]:
            try:
                function(*args)
            except MemoryError:
                print("refused")
        assert np.all(outer(small) == 1) and np.all(slope(small, 5) == 5)
    """
    assert run(script).split() == ["refused"] * 5


@linux_only
def test_a_million_calls_do_not_grow_the_process():
    script = """
        def pick(x, index, steps):  # with a tape and a check
            return fg.fori_loop(0, steps, lambda _, y: np.sin(y) * x[index], x[0])

        slope, x = fg.jit(fg.grad(pick)), np.ones(8)

        def call(count):
            failures = 0
            for k in range(count):
                try:
                    slope(x, 8 * (k % 2), 3)
                except IndexError:
                    failures += 1
            return failures

        call(10_000)
        before = resident_bytes()
        print(call(1_000_000), resident_bytes() - before)
    """
    failures, growth = map(int, run(script).split())
    assert failures == 500_000
    assert growth < 2**20


def test_a_gradient_of_ten_million_needs_no_array_but_its_result():
    x = np.linspace(-1, 1, 10_000_000)
    slope, peak, _ = measured(fg.jit(fg.grad(rosenbrock)), x)
    assert peak < 1.01 * x.nbytes
    assert_allclose(slope[:100_000], rosen_der(x[:100_001])[:-1], rtol=1e-12)


@pytest.mark.parametrize(("size", "is_kept"), [(100_000, True), (10_000_000, False)])
def test_only_a_small_arena_is_kept(size, is_kept):
    x = np.ones(size)
    total, peak, kept = measured(fg.jit(lambda x: np.sum(np.cumsum(x)[::-1] * x)), x)
    assert total == size * (size + 1) / 2
    assert peak >= x.nbytes
    assert (kept >= x.nbytes) == is_kept


@pytest.mark.parametrize("compiled", [lambda f: f, fg.jit], ids=["plain", "jit"])
def test_a_hessian_over_all_pairs_is_computed_in_blocks(compiled):
    def energy(x):  # the running sums are intermediates that the compiler has to store
        return np.sum(np.cumsum(np.cos(x[:, None] - x), axis=0)[-1] ** 2)

    x = np.linspace(0, 3, 251)
    result, peak, _ = measured(compiled(fg.hessian(energy)), x)
    assert "scan" in str(fg.trace(compiled(fg.hessian(energy)))(x))
    columns = [fg.hvp(energy)(x, np.eye(251)[k]) for k in range(0, 251, 10)]
    assert_allclose(result[::10], columns, rtol=0, atol=1e-8)
    assert_allclose(result, result.T, rtol=0, atol=1e-8)
    assert peak < len(x) * result.nbytes / 2  # half of one intermediate of a single pass


@pytest.mark.parametrize("size", [1, 10])
def test_jacobians_as_large_as_their_intermediates_take_one_pass(size):
    def residual(h, kernel):
        return h - 1.0 / (1.0 - kernel @ h)

    n = 400 * size
    dense = fg.trace(fg.jacobian(residual))(np.ones(n), np.broadcast_to(0.0, (n, n)))
    assert "scan" not in f"{dense} {fg.trace(fg.hessian(rosenbrock))(np.ones(100 * size))}"


def test_jit_keeps_one_pass_where_it_stores_no_intermediate():
    slope, x = fg.jacfwd(lambda x: np.sum(x**2)), np.arange(5000.0)
    assert "scan" in str(fg.trace(slope)(x))
    assert "in steps(" not in str(fg.jit(slope).lower(x))
    assert np.array_equal(fg.jit(slope)(x), 2 * x)


@pytest.mark.parametrize("transform", [fg.jacfwd, fg.jacrev, fg.hessian])
def test_blocks_change_no_result(transform):
    mixing = np.random.default_rng(0).normal(size=(23, 100))

    def model(p):
        hidden = np.sin(p["v"] @ mixing[:19] + p["m"].reshape(-1) @ mixing[19:])
        return (hidden[:11] * np.mean(hidden**2), np.ones(2)), {"hidden": hidden}

    def results():
        jacobian = transform(model, has_aux=True)
        slope = fg.grad(lambda p: sum(np.sum(x**2) for x in fg.tree.leaves(jacobian(p))))
        stacked = fg.tree.map(lambda x: np.stack([x, 2 * x]), p)
        found = [jacobian(p), fg.jit(jacobian)(p), fg.vmap(jacobian)(stacked)]
        found += [] if transform is fg.hessian else [slope(p)]
        return "scan" in str(fg.trace(jacobian)(p)), fg.tree.leaves(found)

    p = {"v": np.linspace(0, 1, 19), "m": np.eye(2)}
    was_blocked, expected = results()
    with using_options(jacobian_bytes=0, jacobian_overhead=0):
        is_blocked, found = results()
    assert is_blocked and not was_blocked
    for actual, wanted in zip(found, expected, strict=True):
        assert_allclose(actual, wanted, rtol=1e-10, atol=1e-12, strict=True)


@linux_only
def test_kernels_that_are_dropped_leave_the_process_level():
    script = """
        import gc
        check_slope(500_000)  # its workers must outlive its code
        sizes = []
        for n in range(20, 180):
            fg.jit(np.negative)(np.ones(n))
            if n in (99, 179):
                gc.collect()
                sizes.append(resident_bytes())
        check_slope(600_000)
        print((sizes[1] - sizes[0]) // 80)
    """
    assert int(run(script, FUNCGRAD_CACHE_MB=0)) < 20_000
