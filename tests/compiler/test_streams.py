"""Innermost loops whose counts only the run knows are vectorised, under a guard."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad.options import using_options

X = np.random.default_rng(0).normal(size=70)
PLACES = np.random.default_rng(1).integers(-70, 70, 70)


def shifted(i, y, shift):
    y[i] = 2 * y[i + shift]


def strided(i, y, shift):
    y[2 * i] = np.exp(X[i + shift]) + i


def histogram(i, y, shift):
    y[PLACES[i] + shift] += X[i]


def into_one(i, y, shift):
    y[shift] += y[i]


def both_loaded_first(i, y, shift):
    first, second = y[i], y[i + shift]
    y[i], y[i + shift] = first + 1, second + X[i]


def opposite_ways(i, y, shift):
    y[69 - i] -= X[i] * X[i // 2 + shift]


def only_some(i, y, shift):
    y[i] = fg.cond(X[i] > 0, lambda: X[i + shift], lambda: y[i])


STEPS = [shifted, strided, histogram, into_one, both_loaded_first, opposite_ways, only_some]


@pytest.mark.parametrize("step", STEPS)
def test_every_count_and_overlap_agrees_with_python(step):
    def f(x, numbers):
        def body(i, y):
            step(i, y, numbers[1])
            return y

        return fg.fori_loop(0, numbers[0], body, x)

    compiled = fg.jit(f)
    assert "in range(in1[0])" in str(compiled.lower(X, np.zeros(2, int)))
    for count in (-1, 0, 1, 7, 8, 9, 16, 33, 35, 36, 70, 71):
        for shift in (-35, -1, 0, 1, 3, 35):
            expected, numbers = X.copy(), np.array([count, shift])
            try:
                for i in range(count):
                    step(i, expected, shift)
            except IndexError:
                with pytest.raises(IndexError):
                    compiled(X, numbers)
            else:
                assert_allclose(compiled(X, numbers), expected, err_msg=str(numbers))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_what_lies_past_the_end_is_left_out(dtype):
    def f(x, ends):
        part = x[ends[0] : ends[1]]
        return part.max(), part.min(), (part * part).sum(), np.all(part > 0)

    compiled, x = fg.jit(f), np.arange(-5, 65).astype(dtype)
    for ends in np.array([[6, 7], [0, 5], [6, 39], [3, 70], [69, 99]]):
        assert_array_equal(compiled(x, ends), f(x, ends))


def test_flags_are_folded_in_vectors():
    def f(x, count):
        def body(i, flags):
            return flags[0] | (x[i] > 1.3), flags[1] & (x[i] > -2)

        return fg.fori_loop(0, count[0], body, (np.False_, np.True_))

    compiled = fg.jit(f)
    assert "in range(in1[0])" in str(compiled.lower(X, np.array([3])))
    for n in range(0, 71, 3):
        assert compiled(X, np.array([n])) == (np.any(X[:n] > 1.3), np.all(X[:n] > -2))


def test_a_costly_loop_is_not_cut_into_tiles_of_its_bound():
    def f(x, count):
        return np.sum(np.exp(x[: count[0]]))

    with using_options(least_tiled_work=0, tile_work=50, partial_cost=1):
        assert_allclose(fg.jit(f)(X, np.array([40])), f(X, [40]))


def test_a_recurrence_stays_a_loop():
    def f(x, count):
        return fg.fori_loop(0, count[0], lambda i, total: total * x[i] + 1, 0.0)

    assert "in range(" not in str(fg.jit(f).lower(X, np.array([3])))
