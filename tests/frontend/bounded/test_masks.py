"""`x[mask]`, where only the run will know the mask."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg

DATA = np.arange(1.0, 7.0).reshape(3, 2)
TRIPLE = np.array([1.0, 2.0, 4.0])
POINTS = np.array([[[0.5, -1], [-2, 3], [1.5, -0.7]], [[-0.5, 2], [4, 0.3], [-1, -3]]])


def scale(x):
    y = x.copy()
    y[y > 0] *= 2
    return y


def piecewise(x):
    y, m = np.zeros(x.shape), x > 0
    y[m] = np.sqrt(x[m]) * np.log(x[m])
    y[~m] = np.sqrt(-x[~m]) / DATA[~m]
    return y


def accumulate(x):
    y = DATA.copy()
    y[x > 0] += np.where(x[x > 0] > 1, x[x > 0] * 2, 1).clip(0, 5)
    return y


def rows(x):
    y, m = x * 1, x[:, 0] > 0
    y[m] = x[m] / np.sqrt(x[m, 0])[:, None] + np.array([1.0, 2.0])
    y[~m, 1] = x[~m].sum(axis=1)
    return y


def is_a_copy(x):
    y = x * 1
    part = y[x > 0]
    y[:] = 7
    part[part > 1] = 1
    part += 1
    y[x > 0] = part
    return y


def reductions(x):
    part = np.log(x[x > 0])
    by_row = x[x[:, 0] > 0].mean(axis=0)
    return np.array([part.sum(), np.mean(part), part.max(), np.min(part), part.size, *by_row])


def builtin_reductions(x):
    return sum(x[x > 0] ** 2) / x[x > 0].size


def other_mask(x):
    y = x.copy()
    y[x > 0] = x[x < 0] * TRIPLE
    return y


def array_into_mask(x):
    y = x.copy()
    y[x > 0] = TRIPLE * x[0, 0]
    return y


def selection_into_array(x):
    y = x.copy()
    y[:, 0] = x[x > 0]
    return y


def by_position(x):
    part = x[x > 0]
    tail = part[1:]
    part[-1] = 3 * part[0]
    return np.sort(tail)[0] + max(part) + np.cumsum(part) @ TRIPLE + part.argmin() + np.median(part)


def with_indices(x):
    rows, columns = np.nonzero(x[:2][x[:2, 0] > 0] > -9)
    return x[x[:, 0] > 0, [1]].sum() + DATA[rows, columns].sum()


@pytest.mark.parametrize(
    "f",
    [
        *(scale, piecewise, accumulate, rows, is_a_copy, reductions, builtin_reductions),
        *(other_mask, array_into_mask, selection_into_array, by_position, with_indices),
    ],
)
def test_selections_agree_with_numpy(f):
    def total(x):
        return np.sum(np.sin(f(x)))

    steps = 1e-6 * np.eye(6).reshape(6, 3, 2)
    slopes = [[(total(x + h) - total(x - h)) / 2e-6 for h in steps] for x in POINTS]
    slopes = np.reshape(slopes, POINTS.shape)
    assert_allclose(list(map(fg.jit(f), POINTS)), list(map(f, POINTS)), equal_nan=False)
    for gradient in fg.grad(total), fg.jit(fg.grad(total)):
        assert_allclose(list(map(gradient, POINTS)), slopes, atol=1e-7)
    assert_allclose(fg.vmap(fg.jacfwd(total))(POINTS), slopes, atol=1e-7)
    assert np.isfinite(fg.vmap(fg.hessian(total))(POINTS)).all()


def test_the_extreme_of_nothing_raises():
    with pytest.raises(ValueError, match="zero-size"):
        fg.jit(lambda x: x[x > 9].max())(DATA)


def test_a_length_that_does_not_fit_raises_as_in_numpy():
    with pytest.raises(ValueError, match="broadcast"):
        fg.jit(array_into_mask)(DATA)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[x > 0],
        lambda x: x[:, x[0] > 0],
        lambda x: np.linalg.det(x[x[:, 0] > 0]),
        lambda x: np.linspace(0, 1, len(x[x > 0])),
    ],
)
def test_uses_that_need_the_length_show_the_where_form(f):
    with pytest.raises(fg.TracingError, match=r"test_masks\.py:\d+.*np\.where\(mask"):
        fg.jit(f)(DATA)
