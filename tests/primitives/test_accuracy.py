"""The sums and products that transforms introduce lose no more digits than the user's own."""

import numpy as np
import pytest

import funcgrad as fg

N = 400_000
TENTH = np.float32(0.1)
both_ways = pytest.mark.parametrize("run", [lambda f: f, fg.jit], ids=["interpreted", "compiled"])


def tenths(*shape):
    return np.full(shape, TENTH)


def ones(*shape):
    return np.ones(shape, np.float32)


@both_ways
@pytest.mark.parametrize(
    ("loss", "shape", "width"),
    [
        (lambda b, y: np.sum(b * y), (3,), 3),
        (lambda b, y: np.sum(np.abs(b + y) * y), (40,), 40),
        (lambda b, y: np.sum(y @ b), (40,), 40),
        (lambda b, y: np.sum(np.abs(y @ b)), (16, 16), 16),
        (lambda b, y: np.sum(fg.vmap(lambda row: np.sum(row * b))(y)), (20,), 20),
        (lambda b, y: np.sum(b[(y[:, 0] > 1).astype(int)] * y), (1, 2), 2),
    ],
    ids=["thin broadcast", "broadcast", "matvec", "matmul", "vmap", "gather"],
)
def test_long_float32_sums_in_a_gradient(run, loss, shape, width):
    slope = run(fg.grad(loss))(ones(*shape), tenths(N, width))
    assert slope.dtype == np.float32
    np.testing.assert_allclose(slope, N * float(TENTH), rtol=2e-5)


@both_ways
def test_the_gradient_of_a_long_float32_cumsum(run):
    slope = run(fg.grad(lambda x: np.sum(np.cumsum(x) * TENTH)))(ones(N))
    np.testing.assert_allclose(slope, np.arange(N, 0, -1) * float(TENTH), rtol=1e-6)


@both_ways
def test_a_sum_under_vmap_is_as_good_as_the_plain_one(run):
    sums = run(fg.vmap(np.sum, in_axes=1))(tenths(N, 20))
    np.testing.assert_allclose(sums, N * float(TENTH), rtol=1e-6)


@both_ways
@pytest.mark.parametrize("derivative", [fg.grad, fg.jacfwd])
@pytest.mark.parametrize("z", [np.float32(-60), np.float64(-600)])
@pytest.mark.parametrize(
    "invert",
    [lambda y: 1 / y, np.reciprocal, lambda y: y**-1.0, lambda y: np.arctan2(1, y)],
    ids=["divide", "reciprocal", "power", "arctan2"],
)
def test_a_slope_that_underflows_only_on_its_own(run, derivative, z, invert):
    slope = run(derivative(lambda z: np.log(invert(1 + np.exp(-z)))))(z)
    np.testing.assert_allclose(slope, 1, rtol=1e-6)


@pytest.mark.parametrize("exponent", [-12, -11.5])
def test_a_negative_power_below_the_normal_range(exponent):
    x = np.float32([2000, 3000])
    np.testing.assert_allclose(fg.jit(lambda x: x**exponent)(x), x**exponent, rtol=1e-3)
