"""A Dask loss gives the total of the plain call whatever the chunks, or is refused."""

import dask.array as da
import numpy as np
import pytest

import funcgrad as fg

X = np.random.default_rng(0).normal(size=60)

NOT_SUMS = {
    "mean": lambda w, x: np.mean((w * x - 1) ** 2),
    "penalty": lambda w, x: np.sum((w * x - 1) ** 2) + 1e-4 * w**2,
    "penalty with no value at zero": lambda w, x: np.sum((w * x - 1) ** 2) + w,
    "constant": lambda w, x: np.sum(w * x) + 1,
    "lag": lambda w, x: np.sum((x[1:] - w * x[:-1]) ** 2),
    "long lag": lambda w, x: np.sum((x[15:] - w * x[:-15]) ** 2),
    "centred": lambda w, x: np.sum((w - x + x.mean()) ** 2),
    "root": lambda w, x: np.linalg.norm(w - x),
    "maximum": lambda w, x: np.max(w + x),
    "running total": lambda w, x: np.sum(w * np.cumsum(x)),
    "position": lambda w, x: np.sum(w * x * np.arange(len(x))),
    "blocks": lambda w, x: np.sum(np.prod((w + x).reshape(-1, 10), axis=1)),
}


@pytest.mark.parametrize("loss", NOT_SUMS.values(), ids=NOT_SUMS)
def test_a_loss_that_depends_on_the_chunks_is_refused(loss):
    with pytest.raises(fg.TracingError, match=r"additivity\.py:\d+: .* not a sum over rows.*mean"):
        fg.dask.value_and_grad(loss)(0.0, da.from_array(X, chunks=20))


def test_chunks_of_one_row_are_tested():
    with pytest.raises(fg.TracingError, match="not a sum over rows"):
        fg.dask.value_and_grad(NOT_SUMS["mean"])(0.5, da.from_array(X[:3], chunks=1))


def test_a_penalty_that_is_switched_on_later_is_found():
    total = fg.dask.value_and_grad(lambda w, x, strength: np.sum(w * x**2) + strength * w**2)
    x = da.from_array(X, chunks=20)
    total(0.5, x, 0.0)
    with pytest.raises(fg.TracingError, match="not a sum over rows"):
        total(0.5, x, 0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_pass_even_at_a_perfect_fit(dtype):
    def loss(w, x, y):
        return np.sum((x @ w - y) ** 2) + len(x) * np.sum((w - 1) ** 2)

    x, w = X.reshape(-1, 3).astype(dtype), np.ones(3, dtype)
    value, _ = fg.dask.value_and_grad(loss)(w, da.from_array(x, 10), da.from_array(x @ w, 10))
    assert value < 1e-10


def test_one_chunk_needs_no_sum():
    value, _ = fg.dask.value_and_grad(NOT_SUMS["mean"])(0.5, da.from_array(X))
    assert value == pytest.approx(NOT_SUMS["mean"](0.5, X))
