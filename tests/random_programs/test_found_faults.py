"""The smallest programs that show faults which random programs found."""

import numpy as np
import pytest
from program_writer import symbolic_arange

import funcgrad as fg


def assert_compiles_exactly(f, *args):
    found, expected = fg.jit(f)(*args), fg.trace(f)(*args)(*args)
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


def counted(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


@pytest.mark.parametrize("length", [19, 37, 129])
def test_the_last_vector_does_not_undo_an_addition(length):
    def f(x, y):
        x = x.copy()
        x[3] *= y
        return np.sum(x * x)

    assert_compiles_exactly(fg.grad(f), counted(16, length), counted(length))


def test_tiles_that_add_nothing_keep_a_negative_zero():
    def f(x, positions):
        x = x.copy()
        np.add.at(x, positions, 1.0)
        return x

    assert_compiles_exactly(f, np.full(20, -0.0), np.arange(400_000) % 7)


def test_the_sum_along_a_diagonal_starts_from_zero():
    def f(x):
        return np.where(symbolic_arange(20)[:, None] == symbolic_arange(20), x, 0).sum(0)

    assert_compiles_exactly(f, np.full(20, -0.0))


def test_a_sum_over_no_axes_starts_from_zero():
    scalar, vector = fg.jit(lambda x: (x[0].sum(), x.sum(())))(np.full(3, -0.0))
    assert not np.signbit([scalar, *vector]).any()
