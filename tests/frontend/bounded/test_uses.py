"""Windows, new arrays of unknown length, carries, and what is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import funcgrad as fg
from funcgrad.frontend.bounded import Bounded, to_padded
from funcgrad.frontend.tracer import from_operand

X = np.cos(np.arange(40.0) ** 2)


def unpacked(x, i):
    a, b, c = x[3 * i : 3 * i + 3]
    return a * b - c


def written_through_a_function(x, i):
    y = np.outer(x, x)
    np.fill_diagonal(y[i : i + 2, i : i + 2], 7)
    np.multiply(x[i:], 2, out=y[0, i:])
    return y


def grown(x, i):
    part = x[:i]
    padded = np.zeros(len(part) + 1)
    padded[1:] = part
    padded[0] = 3
    return padded @ np.arange(len(part), -1, -1) + np.ones_like(part).sum()


USES = [
    *(unpacked, written_through_a_function, grown),
    lambda x, i: x[i : i + 4],
    lambda x, i: np.linalg.det(x[i : i + 4].reshape(2, 2)),
    lambda x, i: np.cross(x[i : i + 3], x[:3]) + np.array([x[i : i + 3], x[i + 1 : i + 4]]),
    lambda x, i: x[np.arange(i, i + 3)],
    lambda x, i: x[np.where(x > x[i])[0]].sum() + np.flatnonzero(x >= x[i])[-1],
    lambda x, i: np.vdot((x * (1 + 2j))[i:], np.exp(1j * x[i:])) + np.var(x[i:] * 1j),
    lambda x, i: np.average(x[: i + 1], weights=np.exp(x[: i + 1])) + np.ptp(x[i:]),
    lambda x, i: (
        np.nanmean(np.where(x > 0, x, np.nan)[i:]) + np.nanmax(np.where(x < 0, x, np.nan)[i:])
    ),
    lambda x, i: x.astype(np.float32)[i:].mean() * 2,
    lambda x, i: np.sum(x[i:] > 0, dtype=np.int8) + np.count_nonzero(np.round(x[:i])),
    lambda x, i: np.sum(np.column_stack([x[:i], x[1 : i + 1]]), axis=0),
]


@pytest.mark.parametrize("f", USES)
def test_uses_agree_with_numpy(f):
    places = np.array([0, 5, 11])
    expected, found = np.array([f(X, i) for i in places]), fg.vmap(f, (None, 0))(X, places)
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, rtol=1e-5 if found.dtype == np.float32 else 1e-12)


def test_a_window_that_is_cut_short_cannot_pass_for_a_whole_one():
    f = fg.jit(lambda x, at: x[at[0] : at[0] + 3])
    assert_array_equal(f(X, np.array([37])), X[37:])
    with pytest.raises(fg.TracingError, match=r"test_uses\.py:\d+.*cut this one short"):
        f(X, np.array([38]))


def test_a_reshaped_window_does_not_miss_a_write():
    def f(x, i):
        y = x * 1
        square = y[i : i + 4].reshape(2, 2)
        y[i] = 0
        return square

    with pytest.raises(fg.TracingError, match="reshape of a slice of unknown length"):
        fg.vmap(f, (None, 0))(X, np.arange(3))


def test_ties_in_a_long_slice_share_evenly():
    slope = fg.jit(fg.grad(lambda x, at: np.max(x[at[0] :])))(np.ones(40), np.array([36]))
    assert_array_equal(slope, [0] * 36 + [0.25] * 4)


def test_an_array_that_shrinks_can_be_a_carry():
    def plain(x):
        for _ in range(30):
            x = np.sin(x[1:]) + x[:-1] / len(x)
        return x[0] + x[-1]

    def rolled(x):
        def step(_, carry):
            y = Bounded.of(carry[0], [carry[1].operand])
            padded, lengths = to_padded(np.sin(y[1:]) + y[:-1] / len(y), x.shape)
            return from_operand(padded), from_operand(*lengths)

        padded, length = fg.fori_loop(0, 30, step, (x, np.int64(len(x))))
        return padded[0] + padded[length - 1]

    value, slope = fg.jit(fg.value_and_grad(rolled))(X)
    assert_allclose(value, plain(X))
    assert_allclose(slope, fg.grad(plain)(X), atol=1e-15)


def changed(text):
    def f(x, i):
        y = np.where(x < -0.5, np.nan, x) / 3
        write(y, i)
        return y

    write = eval(f"lambda y, i: {text}")
    return f


@pytest.mark.parametrize(
    "f",
    [
        changed("np.real(y[:i]).fill(7)"),
        changed("np.nan_to_num(y[:i], copy=False)"),
        changed("np.clip(y[:i], 0, 0.1, y[:i])"),
        changed("np.round(y[:i], 1, y[:i])"),
        changed("np.ravel(y[:i]).fill(7)"),
        lambda x, i: np.sort(np.where(x > 0.9, np.nan, x * (1 + 1j))[:i])[-1].imag,
        lambda x, i: np.average((99 * x).astype(np.int8)[:i], weights=np.int8(50 + 9 * x)[:i]),
        lambda x, i: 2 * x[:i][..., -1],
        lambda x, i: max(x[3:i], default=7.0),
        lambda x, i: max(np.where(x == x[0], np.nan, x)[:i]),
        lambda x, i: min(np.where(x == x[1], np.nan, x)[:i]),
    ],
)
def test_writes_and_awkward_values_agree_with_numpy(f):
    places = np.array([3, 11])
    assert_allclose(fg.vmap(f, (None, 0))(X, places), [f(X, i) for i in places], rtol=1e-12)


def without_imaginary_parts(x, i):
    z = x * (1 + 1j)
    z[:i].imag[:] = 0
    return z


@pytest.mark.parametrize(
    "f",
    [
        changed("np.ravel(y[:i:2]).fill(7)"),
        lambda x, i: np.median((x * 1j)[:i]),
        lambda x, i: np.sum(x[:i], dtype=np.float16),
    ],
)
def test_what_cannot_follow_numpy_is_refused(f):
    with pytest.raises(fg.TracingError):
        fg.vmap(f, (None, 0))(X, np.array([3, 11]))


def test_a_write_through_a_part_is_refused_for_its_own_cause():
    with pytest.raises(fg.TracingError, match=r"\.imag of a slice of unknown length gives a copy"):
        fg.vmap(without_imaginary_parts, (None, 0))(X, np.array([3, 11]))
