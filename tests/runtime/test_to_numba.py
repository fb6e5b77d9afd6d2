"""Jitted functions called from inside `@njit` code."""

import collections
import gc
import sys

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal
from processes import run

import funcgrad as fg

Line = collections.namedtuple("Line", "slope intercept")


def test_a_loop_runs_with_no_python_in_between():
    target = np.array([1.0, -2.0, 3.0])
    step = fg.jit(fg.value_and_grad(lambda x: np.sum((x - target) ** 2))).to_numba(np.zeros(3))

    @numba.njit(nogil=True)
    def descend(x, count):
        for _ in range(count):
            value, slope = step(x)
            x = x - 0.25 * slope
        return value, x

    descend(np.zeros(3), 1)
    calls = []
    gc.disable()  # a collection would run callbacks and finalisers that other tests left behind
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        value, x = descend(np.zeros(3), 100)
    finally:
        sys.setprofile(None)
        gc.enable()
    assert len(calls) <= 2  # `descend`, and Numba's boxing of its result
    assert value == 0
    assert_array_equal(x, target)


def test_arrays_of_any_layout():
    function = fg.jit(lambda x: x * np.arange(12.0).reshape(3, 4))
    native, base = function.to_numba(np.ones((3, 4))), np.arange(48.0).reshape(6, 8)
    unaligned = np.zeros(97, np.uint8)[1:].view(np.float64).reshape(3, 4)
    unaligned[:] = base[:3, :4]
    fortran, repeated = np.asfortranarray(base[:3, :4]), np.broadcast_to(base[0, :4], (3, 4))
    for x in (base[:3, :4].copy(), fortran, base[::2, ::-2], repeated, unaligned):
        assert_array_equal(native(x), function.__wrapped__(x), strict=True)


def test_scalars_tuples_and_dtypes():
    def model(line, x, mask, nothing, count):
        y = line.slope * x + line.intercept
        return Line(y, np.any(mask)), (~mask, count + 1, None, x[:0]), x

    x, mask = np.arange(3, dtype=np.float32), np.array([True, False])
    native = fg.jit(model).to_numba(Line(1.0, np.float32(0)), x, mask, None, 1)
    args = Line(2, np.float32(0.5)), x, mask, None, np.array(4)
    found = numba.njit(lambda *args: native(*args))(*args)
    assert type(found[0]) is Line and found[1][2] is None
    for actual, expected in zip(fg.tree.leaves(found), fg.tree.leaves(model(*args)), strict=True):
        assert_array_equal(actual, expected, strict=True)
    assert not np.shares_memory(found[2], x)


def test_threads_an_arena_and_blas_give_the_bits_of_a_call_from_python():
    x = np.random.default_rng(0).normal(size=(2, 400, 400)) / 20
    slope = fg.jit(fg.grad(lambda x: np.sum(np.tanh(x @ x))))
    native = slope.to_numba(x[0])

    @numba.njit(nogil=True)
    def both(x):
        return native(x[0]), native(x[1])

    assert_allclose(both(x), [fg.grad(slope.__wrapped__.__wrapped__)(y) for y in x], atol=1e-12)
    assert_array_equal(both(x), [slope(y) for y in x])


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((np.ones(4), 2, 0.5), ValueError, r"args\[0\] of shape \(3,\)"),
        ((np.ones(8)[::2], 2, 0.5), ValueError, r"args\[0\] of shape \(3,\)"),
        ((np.ones(3), 1, 0.5), ValueError, r"args\[1\] == 2"),
        ((np.ones(3), 2, 1.5), ValueError, r"args\[2\] == 0.5"),
        ((np.ones(3, np.float32), 2, 0.5), TypingError, r"args\[0\] of type array\(float64, 1d"),
        ((np.ones((3, 1)), 2, 0.5), TypingError, r"args\[0\] of type"),
        ((1.0, 2, 0.5), TypingError, r"args\[0\] of type"),
        ((np.ones(3), 2.0, 0.5), TypingError, r"args\[1\] of type int64, but got float64"),
        ((np.ones(3), 2), TypingError, "args of type"),
    ],
)
def test_a_mismatch_raises(args, error, message):
    head = fg.jit(lambda x, count, scale: x[:count] * scale, static_argnums=2)
    native = head.to_numba(np.ones(3), 2, 0.5)
    assert native(np.ones(3), 2, 0.5).tolist() == [0.5, 0.5]
    with pytest.raises(error, match=message):
        native(*args)


def test_failures_are_raised_and_leak_nothing():
    script = """
        import numba
        from numba.core.runtime import rtsys

        function = fg.jit(lambda x, i: (x * x[i], np.sum(np.cumsum(x)[::-1] * x)))
        x = np.ones(20_000)
        native = function.to_numba(x[::2], 0)

        @numba.njit
        def count_failures(x):
            failures = 0
            for k in range(300):
                try:
                    native(x[:: 2 + k % 3 // 2], 10**6 * (k % 3))
                except Exception:
                    failures += 1
            return failures

        print(count_failures(x))
        references = sys.getrefcount(x)
        try:
            native(x[::2], 10**6)
        except IndexError:
            print("IndexError")
        statistics = rtsys.get_allocation_stats()
        assert statistics.alloc == statistics.free > 600, statistics
        assert sys.getrefcount(x) == references
    """
    assert run(script, NUMBA_NRT_STATS=1).split() == ["200", "IndexError"]


def test_numba_does_not_cache_a_caller_with_a_kernel_that_may_change(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(globals(), "double", fg.jit(lambda x: 2 * x).to_numba(1.0))
    with pytest.warns(numba.NumbaWarning, match="Cannot cache"):
        assert numba.njit(cache=True)(lambda x: double(x))(2.0) == 4  # noqa: F821


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (lambda p: p["x"], {"x": 1.0}, r"args\[0\] is a dict"),
        (lambda p: p[0], (1.0, "name"), r"args\[0\]\[1\] is a str"),
        (lambda x: (x, [x]), 1.0, r"result\[1\] is a list"),
        (lambda x: "done", 1.0, "result is a str"),
        (fg.jit(lambda x: fg.pure_callback(np.sin, x, x)), 1.0, r"\.py:\d+ uses pure_callback"),
    ],
)
def test_what_cannot_cross_is_refused(function, example, message):
    with pytest.raises(fg.TracingError, match=rf"test_to_numba.py:\d+: to_numba .*{message}"):
        fg.jit(function).to_numba(example)


def test_it_is_refused_inside_a_trace():
    with pytest.raises(fg.TracingError, match="while a function was being traced"):
        fg.grad(lambda x: fg.jit(lambda y: x * y).to_numba(1.0))(1.0)
