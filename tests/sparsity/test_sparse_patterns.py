"""Patterns and values, against dense derivatives at several points."""

import numpy as np
import pytest
from scipy import sparse

import funcgrad as fg

N = 12
RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(size=(1, N)) * [[1], [-1]]  # so that each side of a choice is seen
MATRIX = RANDOM.normal(size=(N, N)) * (RANDOM.random((N, N)) < 0.2)
SPARSE = sparse.csr_array(MATRIX)
MASK = np.arange(N) % 3 == 0
REPEATS = np.array([0, 3, 3, 7, 0, 11])


def stored(matrix):
    return sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


def written_with_repeats(x):
    out = x**2
    out[REPEATS] = np.sin(x[3:9])
    np.add.at(out, REPEATS[::-1], x[:6] ** 3)
    return out


def stencil_loop(x):
    def body(i, out):
        out[i] = x[i - 1] * np.sin(x[i]) * x[i + 1]
        return out

    return fg.fori_loop(1, len(x) - 1, body, np.zeros_like(x))


def shift_in_place(x):
    def body(i, y):
        y[i] = np.sin(y[i + 1])
        return y

    return fg.fori_loop(0, len(x) - 1, body, x)


def nested_loops(x):
    grid = x.reshape(3, 4)

    def row(i, out):
        def cell(j, out):
            out[i, j] = grid[i - 1, j] * grid[i, j - 1]
            return out

        return fg.fori_loop(1, 4, cell, out)

    return fg.fori_loop(1, 3, row, np.zeros_like(grid)).ravel()


def counted_while(x):
    def body(state):
        i, out = state
        out[i] = x[i] * x[i - 1]
        return i + 2, out

    return fg.while_loop(lambda state: state[0] < N, body, (1, np.zeros_like(x)))[1]


def converging_while(x):
    return fg.while_loop(lambda y: np.sum(y**2) > 0.1, lambda y: np.sin(y) / 2, 3 + x**2)


def branch_on_step(x):
    def body(i, out):
        out[i] = fg.cond(i % 2 == 0, lambda: x[i] ** 2, lambda: x[i - 1] * x[0])
        return out

    return fg.fori_loop(0, N, body, np.zeros_like(x))


@fg.custom_jvp
def rounded(x):
    return np.floor(x) + 0.5


rounded.defjvp(lambda primals, tangents: (rounded(*primals), np.roll(tangents[0], 1) * primals[0]))


@fg.custom_vjp
def differences(x):
    return np.diff(x) ** 2


differences.defvjp(
    lambda x: (differences(x), 2 * np.diff(x)),
    lambda slope, g: (-np.diff(np.concatenate([[0.0], slope * g, [0.0]])),),
)


def deposit(x):
    out = np.zeros_like(x)
    np.add.at(out, np.arange(N) - (x > 0), x**2)
    return out


def upwind_loop(x):
    def body(i, out):
        out[i] = np.sin(x[i - (x[i] > 0)])
        return out

    return fg.fori_loop(0, N, body, np.zeros_like(x))


def traced_write(x):
    out = (x**2).reshape(4, 3)
    out[np.argmax(x[:4])] = np.sin(x[:3])
    return out.ravel()


EXACT = {
    "stencil": lambda x: np.diff(np.sin(x), 2),
    "roll": lambda x: np.roll(x, 2) * x[::-1],
    "grid": lambda x: (x.reshape(3, 4).T[1:] * x[:3]).ravel(),
    "arrowhead": lambda x: np.concatenate([[np.sum(x**3)], x[1:] * x[0]]),
    "both sides of where": lambda x: np.where(x > 0, x**2, np.roll(x, 1) ** 3),
    "constant where": lambda x: np.where(MASK, x**2, np.roll(x, 1) ** 3),
    "constant factor": lambda x: MASK * np.sin(x) * np.roll(x, 1),
    "constant mask": lambda x: x[MASK] ** 2,
    "constant indices": written_with_repeats,
    "dense matrix": lambda x: np.sin(MATRIX @ x) + x**2 @ MATRIX,
    "matrix as a factor": lambda x: np.sum(MATRIX * np.sin(x), axis=1),
    "sparse matrix": lambda x: np.sin(SPARSE @ x) + x**2 @ SPARSE,
    "matrix product": lambda x: (x[:6].reshape(3, 2) @ x[6:].reshape(2, 3)).ravel(),
    "cumsum": lambda x: np.cumsum(x**2)[::3],
    "cumprod": lambda x: np.cumprod(x.reshape(4, 3), axis=1).ravel(),
    "maxima": lambda x: np.max(x.reshape(6, 2), axis=1) ** 2,
    "upwind": lambda x: np.sin(x[np.where(x > 0, np.arange(N) - 1, (np.arange(N) + 1) % N)]),
    "deposit": deposit,
    "upwind loop": upwind_loop,
    "traced index": lambda x: np.take_along_axis(
        x.reshape(6, 2), np.argmax(x.reshape(6, 2), axis=1)[:, None], 1
    ).ravel(),
    "stack of solves": lambda x: np.linalg.solve(
        9 * np.eye(2) + x[:8].reshape(2, 2, 2), x[8:].reshape(2, 2, 1)
    ).ravel(),
    "stop_gradient": lambda x: x**2 * fg.stop_gradient(np.sum(x)),
    "call": lambda x: fg.checkpoint(np.diff)(fg.jit(np.sin)(x)),
    "vmap": lambda x: fg.vmap(lambda row: row * row[0])(x.reshape(4, 3)).ravel(),
    "cond": lambda x: fg.cond(x[0] > 0, lambda: x**2, lambda: np.sin(x[::-1])),
    "delay": lambda x: fg.scan(lambda last, now: (now, last * now), 1.0, x)[1],
    "recurrence": lambda x: fg.scan(lambda c, v: (np.sin(c) + v,) * 2, 0.0, x, reverse=True)[1],
    "rows of a matrix": lambda x: fg.scan(lambda _, row: (None, np.sin(row @ x)), None, MATRIX)[1],
    "time steps": lambda x: fg.fori_loop(0, 3, lambda _, u: np.sin(u + np.roll(u, 1)), x),
    "stencil loop": stencil_loop,
    "shift in place": shift_in_place,
    "nested loops": nested_loops,
    "counted while": counted_while,
    "converging while": converging_while,
    "branch on the step": branch_on_step,
    "custom_jvp": rounded,
    "custom_vjp": differences,
    "constant": lambda x: np.ones(3),
}
COVERED = {
    "traced write": traced_write,
    "sort": lambda x: np.sort(x.reshape(6, 2), axis=1).ravel() ** 2,
    "traced bound": lambda x: fg.fori_loop(0, np.argmax(x[:3]), lambda _, u: u * np.roll(u, 1), x),
    "cholesky": lambda x: np.linalg.cholesky(9 * np.eye(3) + x[:9].reshape(3, 3)).ravel(),
}


def compare(sparse_derivative, dense_derivative, *, exact):
    seen = False
    for x in POINTS:
        found, expected = sparse_derivative(x), dense_derivative(x)
        np.testing.assert_allclose(found.toarray(), expected, rtol=1e-11, atol=1e-12)
        seen = seen | (expected != 0)
    if exact:
        np.testing.assert_array_equal(stored(found).toarray(), seen)
    found.check_format()


@pytest.mark.parametrize("name", EXACT | COVERED)
def test_jacobian(name):
    f = (EXACT | COVERED)[name]
    compare(fg.sparse_jacobian(f), fg.jacrev(f), exact=name in EXACT)


HESSIANS = [
    "arrowhead",
    "constant factor",
    "sparse matrix",
    "cond",
    "delay",
    "stencil loop",
    "counted while",
    "converging while",
    "custom_jvp",
    "custom_vjp",
    "constant",
]


@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name):
    def energy(x):
        return np.sum(np.cos(EXACT[name](x)))

    compare(fg.sparse_hessian(energy), fg.hessian(energy), exact=name != "cond")


def test_a_long_loop_is_tridiagonal():
    x = np.linspace(1, 2, 200_000)
    found = fg.sparse_jacobian(stencil_loop)(x)
    assert found.nnz == 3 * (len(x) - 2)
    np.testing.assert_allclose(found.diagonal(1)[1:], x[:-2] * np.sin(x[1:-1]), rtol=1e-13)


def test_a_long_loop_that_writes_in_branches():
    def f(x):
        def body(i, out):
            def write(value):
                copy = out.copy()
                copy[i] = value
                return copy

            return fg.cond(x[i] > 0, lambda: write(x[i] ** 2), lambda: write(3 * x[i - 1]))

        return fg.fori_loop(1, len(x), body, np.zeros_like(x))

    x = np.random.default_rng(1).normal(size=20_000)
    found = fg.sparse_jacobian(f)(x)
    assert found.nnz == 2 * (len(x) - 1)
    np.testing.assert_array_equal(found.diagonal()[1:], np.where(x > 0, 2 * x, 0)[1:])
    np.testing.assert_array_equal(found.diagonal(-1), np.where(x > 0, 0, 3)[1:])


def test_dense_intermediates_cost_nothing():
    x = np.linspace(1, 2, 50_000)
    found = fg.sparse_jacobian(lambda x: np.append(x**2, (np.cumsum(x) - x.sum())[-2] + x[0]))(x)
    assert found.nnz == 2 * len(x)


def test_a_branch_with_a_result_that_reads_nothing():
    rotation = pytest.importorskip("scipy.spatial.transform").Rotation

    def f(angles):
        return rotation.from_euler("xyz", angles).as_euler("xyz")

    found = fg.sparse_jacobian(f)(np.array([0.1, 0.2, 0.3])).toarray()
    np.testing.assert_allclose(found, np.eye(3), atol=1e-12)
