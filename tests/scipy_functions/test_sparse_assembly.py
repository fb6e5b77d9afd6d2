"""A matrix that a loop assembles item by item becomes array code, whatever its size."""

import numpy as np
import pytest
from against_scipy import assert_first_order, flat
from scipy import linalg, sparse

import funcgrad as fg
from funcgrad.ir import prune
from funcgrad.options import using_options


def diffusion(k):
    """Five points, with harmonic means and fewer neighbours at the edges."""
    side = int(len(k) ** 0.5)
    k, matrix = k.reshape(side, side), sparse.lil_array((len(k), len(k)))
    for i, j in np.ndindex(side, side):
        row = i * side + j
        matrix[row, row] = 1
        for a, b in (1, 0), (-1, 0), (0, 1), (0, -1):
            if 0 <= i + a < side and 0 <= j + b < side:
                mean = 2 * k[i, j] * k[i + a, j + b] / (k[i, j] + k[i + a, j + b])
                matrix[row, row] += mean
                matrix[row, row + a * side + b] = -mean
    return matrix


def bars(k):
    """A small matrix for each element, from a product and a factorisation."""
    matrix = sparse.lil_array((len(k), len(k)))
    for e in range(len(k) - 1):
        shape = np.array([[k[e], e], [0, np.exp(k[e + 1])]])
        local = shape.T @ shape * np.linalg.det(shape) * k.mean()
        matrix[np.ix_([e, e + 1], [e, e + 1])] += local
    return matrix


def overwritten(k):
    """Sums of blocks that are stale, changed, moved, repeated or overwritten."""
    matrix = sparse.lil_matrix((len(k), len(k)))
    for e in range(len(k) - 3):
        here, local = np.ix_([e, e + 1], [e, e + 1]), np.outer(k[e : e + 2], k[:2])
        total = matrix[here]
        total += local
        if e % 6 == 1:
            matrix[e, e] = k[e]
        if e % 6 == 2:
            total *= 2
        matrix[np.ix_([e, e + 2], [e, e + 1]) if e % 6 == 3 else here] = total
        if e % 6 == 4:
            matrix[np.ix_([e, e], [e, e + 1])] += local
        if e % 6 == 5:
            matrix[e, :] = 0
    return matrix


def triplets(k):
    """With duplicates, constants, and a stop to the gradient."""
    rows, values = [], []
    for e in range(len(k)):
        rows += [e, e, e // 2]
        values += [k[e] ** 2, 3.0, -k[e] * fg.stop_gradient(k[e - 1])]
    return sparse.coo_array((values, (rows, rows[::-1])))


def recurrence(k):
    """Each step needs the one before, so only a part of it can be regrouped."""
    matrix, position = sparse.dok_array((len(k), len(k))), 0.0
    for e in range(len(k)):
        position = position / 2 + k[e]
        matrix[e, e], matrix[e, e - 1] = np.sin(position), max(position, 2.0)
    return matrix


def loss(assemble):
    return lambda k: np.sum(np.sin(assemble(k).tocsr() @ np.linspace(0, 1, len(k))))


@pytest.mark.parametrize("assemble", [diffusion, bars, overwritten, triplets, recurrence])
def test_regrouping_changes_no_result(assemble):
    k, f = np.random.default_rng(0).uniform(0.5, 1.5, 36), loss(assemble)
    value, slope = fg.value_and_grad(f)(k)
    assert value == pytest.approx(f(k), rel=1e-11)
    with using_options(fewest_regrouped_parts=10**9):
        np.testing.assert_allclose(slope, fg.grad(loss(assemble))(k), rtol=1e-9)


@pytest.mark.parametrize("assemble", [diffusion, bars, triplets])
def test_the_program_does_not_grow_with_the_mesh(assemble):
    programs = (fg.trace(loss(assemble))(np.ones(n))._staged.program for n in (36, 100))
    small, large = (len(prune(program).equations) for program in programs)
    assert large <= small < 400


@pytest.mark.parametrize("kind", [sparse.lil_matrix, sparse.lil_array, sparse.csr_array])
def test_only_lil_adds_in_place(kind):
    def add_to(matrix, p):
        matrix += p[0] * sparse.eye_array(3, k=1)
        matrix -= np.outer(np.arange(3), [p[1], 0, 1])
        matrix += np.eye(3)

    def f(p):
        matrix = kind(np.eye(3))
        add_to(matrix, p)
        matrix[:1] *= p[1]
        return matrix.toarray()

    assert_first_order(f)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_linear_algebra_on_the_result_of_todense():
    def f(p):
        a, b = (sparse.csr_matrix([[2.0, 1], [1, 3]]) * p[0]).todense(), p**2
        return flat(np.linalg.solve(a, b), np.linalg.eigvalsh(a), linalg.expm(a), np.asarray(a.I))

    assert_first_order(f)
