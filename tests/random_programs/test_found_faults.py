"""The smallest programs that show faults which random programs, or reading, have found."""

import numpy as np
import pytest
from program_writer import symbolic_arange

import funcgrad as fg
from funcgrad.frontend.tracer import from_operand, to_operand
from funcgrad.primitives import scatter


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


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 100), None), ((100, 2), None), ((3, 20, 30), (0, 2)), ((20, 16, 300), (0, 2))],
)
def test_a_product_over_several_axes_keeps_its_order(shape, axes):
    x = np.random.default_rng(0).uniform(0.9, 1.1, shape)
    np.testing.assert_array_equal(fg.jit(lambda x: x.prod(axes))(x), x.prod(axes))


def test_a_product_does_not_overflow_where_numpy_does_not():
    x = np.ones((20, 17, 1000))
    x[0, :, 0], x[1, :, :2] = 1e-200, 1e200
    expected = np.full(17, 1e-200 * 1e200 * 1e200)
    np.testing.assert_array_equal(fg.jit(lambda x: x.prod((0, 2)))(x), expected)


@pytest.mark.parametrize("length", [100, 400_000])
def test_additions_at_sliding_positions_end_before_they_are_read(length):
    def f(x, windows):
        positions = symbolic_arange(length)[:, None] + symbolic_arange(3)
        base, terms, places = map(to_operand, (x, windows, positions))
        return 2 * from_operand(scatter(base, terms, [places], (0,), "add"))[1:-1]

    assert_compiles_exactly(f, counted(length + 2), counted(length, 3))


def test_positions_wrap_around_as_integers_do():
    def f(x):
        positions = symbolic_arange(20) + 1
        for _ in range(64):
            positions = positions + positions
        return np.where(positions == 0, x, -x)

    assert_compiles_exactly(f, counted(20))
