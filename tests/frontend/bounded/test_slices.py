"""Slices whose ends only the run will know, against NumPy at every pair of ends."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import funcgrad as fg
from funcgrad.options import using_options

X = np.array([0.7, -1.2, 0.4, 2.1, -0.3, 1.6])
TABLE = np.arange(1.0, 7.0)
INDICES = np.array([4, -1, 0, 4, 2, 9])
ENDS = [np.array(pair) for pair in itertools.product([-8, -2, 0, 1, 3, 5, 7], [-7, -1, 0, 2, 4, 6])]


def matrix(x):
    return np.outer(x, TABLE) + np.sin(x)


def written(statement):
    def f(x, i, j):
        y, a = x * 1, matrix(x)
        statement(y, a, i, j)
        return y + a

    f.__name__ = statement.__name__
    return f


@written
def fill(y, a, i, j):
    y[i:j] = y[0] * 2
    a[i:, :j] = y[i:, None]


@written
def shift(y, a, i, j):
    y[1:j] = y[:j][:-1] if j > 0 else 3.0
    y[i:] += y[i:][::-1]


@written
def mismatched(y, a, i, j):
    y[:i] = TABLE[:j] * y[0]


@written
def window(y, a, i, j):
    y[i : i + 3] *= y[j]
    a[j : j + 2, i : i + 2] = y[2]


@written
def eliminate(y, a, i, j):
    a[j, i:] -= 0.5 * a[1, i:]
    a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, 0], a[0, i + 1 :])


@written
def swap(y, a, i, j):
    kept = a[0, i:].copy()
    a[0, i:] = a[j, i:]
    a[j, i:] = kept


@written
def views(y, a, i, j):
    part = y[i:]
    doubled = part * 2
    y[3] = 5
    part[1:][::2] += 1
    tail = doubled[1:]
    doubled /= 1 + np.sum(doubled**2)
    doubled[:j] += 1
    a[0, 0] = tail.sum() + doubled @ part
    a[:j].T[1] = 2


@written
def scattered(y, a, i, j):
    y[INDICES[i:j]] += y[i:j]
    np.add.at(a, (1, INDICES[i:j]), y[i:j])
    a[INDICES[i:j], :] = y[i:j, None]


@written
def masked(y, a, i, j):
    part = y[i:j]
    part[part > 0] **= 2
    a[:j][a[:j] < 0] = 0.5


READS = {
    "sum": lambda x, i, j: x[i:j].sum() + np.prod(x[:i]) + sum(x[j:] ** 2),
    "steps": lambda x, i, j: np.array([x[i:j:2].sum(), x[i:j:-1].sum(), x[i::-2] @ TABLE[i::-2]]),
    "traced step": lambda x, i, j: np.sum(x[i::j] * TABLE[i::j]) + np.sum(x[:i:j]),
    "lengths": lambda x, i, j: x * len(x[i:j]) + matrix(x)[i:, :j].size + x[:j][-3:2].shape[0],
    "extremes": lambda x, i, j: np.max(x[i:j]) - min(x[i:j]) + x[np.argmin(x[i:j])],
    "argmax": lambda x, i, j: x * np.argmax(matrix(x)[i:, :j]) + matrix(x)[i:].argmax(axis=0),
    "moments": lambda x, i, j: np.mean(x[:2][i:].sum() + x[: abs(j) + 2]) + x[: abs(i) + 3].std(),
    "norms": lambda x, i, j: (
        np.linalg.norm(x[i:j]) + np.linalg.norm(matrix(x)[:i], 1, axis=1).sum()
    ),
    "broadcast": lambda x, i, j: np.sum(x[:i] * TABLE[:j]),
    "with a fixed length": lambda x, i, j: x[i:j] * TABLE[:2],
    "dot": lambda x, i, j: np.dot(x[:i], x[j:]),
    "matrix products": lambda x, i, j: np.sum(x[:i] @ matrix(x)[:i, j:] @ matrix(x)[j:], axis=0),
    "matrices": lambda x, i, j: np.sum(np.sin(matrix(x)[i:, :j] @ matrix(x)[:j, 1:i])),
    "axes": lambda x, i, j: matrix(x)[i:j].sum(axis=0) + matrix(x)[:i, j:].sum(axis=1).sum(),
    "elements": lambda x, i, j: np.exp(x[i:])[j] + matrix(x)[i:][-1],
    "windows": lambda x, i, j: np.max(x[i : i + 3], initial=0) + np.sum(x[2 * j : 2 * (j + 1)]),
    "gathered": lambda x, i, j: x[INDICES[i:j]] @ TABLE[i:j] + matrix(x)[:, INDICES[i:j]].sum(1),
    "gathered from a slice": lambda x, i, j: np.cos(x[i:])[[0, -1]],
    "running": lambda x, i, j: np.cumsum(x[i:j]) @ np.cumprod(x[i:j]) + np.diff(x[i:]).sum(),
    "joined": lambda x, i, j: np.concatenate([x[:i], TABLE, x[j:]])[3:8].sum(),
    "sorted": lambda x, i, j: np.sort(x[i:j]) @ TABLE[i:j] + np.median(x[: abs(i) + 1]),
    "selected": lambda x, i, j: np.sum(np.log(x[i:j][x[i:j] > 0])) + np.any(x[:i] < 0),
    "powers": lambda x, i, j: (
        x * np.sum(2 ** INDICES[2:][i:j]) + np.sum(3 ** INDICES[abs(i) + 2 :])
    ),
}
CASES = READS | {
    f.__name__: f
    for f in (fill, shift, mismatched, window, eliminate, swap, views, scattered, masked)
}


def outcome(f, *args):
    try:
        return f(*args)
    except (IndexError, ValueError) as error:
        return type(error)


@pytest.fixture(params=["padded", "looped"])
def strategy(request):
    with using_options(longest_padded_axis=16 if request.param == "padded" else 0):
        yield


@pytest.mark.usefixtures("strategy")
@pytest.mark.parametrize("name", CASES)
def test_slices_agree_with_numpy(name):
    def f(x, ends):
        return CASES[name](x, ends[0], ends[1])

    def total(x, ends):
        return np.sum(np.sin(f(x, ends)))

    program, valid = fg.trace(f)(X, ENDS[0]), []
    for ends in ENDS:
        expected, found = outcome(f, X, ends), outcome(program, X, ends)
        if isinstance(expected, type):
            assert found is expected, ends
        else:
            assert_allclose(found, expected, err_msg=str(ends))
            valid.append(ends)
    valid = np.array(valid[:: 1 + len(valid) // 4])
    step = 1e-6 * np.cos(TABLE)
    slopes = [(total(X + step, ends) - total(X - step, ends)) / 2 for ends in valid]
    found = fg.vmap(fg.grad(total), in_axes=(None, 0))(X, valid)
    assert_allclose(found @ step, slopes, rtol=1e-5, atol=1e-12)
