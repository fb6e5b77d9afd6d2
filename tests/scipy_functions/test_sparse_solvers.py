"""Direct and iterative solves with sparse matrices."""

import numpy as np
import pytest
from against_scipy import (
    POINT,
    assert_close,
    assert_every_transform,
    assert_first_order,
    differences,
)
from scipy import sparse
from scipy.sparse import linalg

import funcgrad as fg
from funcgrad.solvers import superlu

N = 8
X = np.linspace(0.5, 1, N)
TIGHT = {"rtol": 1e-13}


def operator(p, drift=0.4):
    bands = [-1 - drift * p[1], 2 + X ** p[0], -1]
    return sparse.diags(bands, [-1, 0, 1], shape=(N, N), format="csc")


FIXED = operator(POINT)
FACTORS = linalg.splu(FIXED)


def preconditioned(p):
    a = operator(p)
    m = linalg.LinearOperator(a.shape, linalg.spilu(a).solve)
    return linalg.gmres(a, X, M=m, **TIGHT)[0]


def matrix_free(p):
    a = linalg.LinearOperator((N, N), lambda x: FIXED @ x + p[0] * x + np.roll(x, 1) / p[1])
    return linalg.gmres(a, X, **TIGHT)[0]


SOLVES = {
    "spsolve": lambda p: linalg.spsolve(operator(p), X * p[1]),
    "csr, columns": lambda p: linalg.spsolve(operator(p).tocsr(), np.outer(X, p)),
    "one column": lambda p: linalg.spsolve(operator(p), X[:, None]),
    "plain matrix": lambda p: linalg.spsolve(FIXED, X ** p[0]),
    "sparse right side": lambda p: linalg.spsolve(operator(p), FIXED).toarray(),
    "complex": lambda p: linalg.spsolve(operator(p) + 1j * p[0] * sparse.eye(N), X),
    "adjoint": lambda p: linalg.splu(operator(p) * (1 + 1j * p[0])).solve(X * p[1], "H"),
    "transposed": lambda p: linalg.splu(operator(p), "NATURAL").solve(X * p[1], trans="T"),
    "factorized": lambda p: (solve := linalg.factorized(operator(p)))(solve(X)),
    "captured factors": lambda p: FACTORS.solve(np.outer(X, p) ** 2),
    "plain factors": lambda p: linalg.factorized(FIXED)(X ** p[0]),
    "triangular": lambda p: linalg.spsolve_triangular(sparse.tril(operator(p), format="csr"), X),
    "cg": lambda p: linalg.cg(operator(p, 0), X * p[1], X, **TIGHT)[0],
    "cg, dense": lambda p: linalg.cg(operator(p, 0).toarray(), X, rtol=0, atol=1e-13)[0],
    "cg, Jacobi": lambda p: linalg.cg(
        a := operator(p, 0), X, M=sparse.diags(1 / a.diagonal()), **TIGHT
    )[0],
    "minres": lambda p: linalg.minres(operator(p, 0), X, **TIGHT)[0],
    "gmres": lambda p: linalg.gmres(operator(p), X ** p[1], restart=5, **TIGHT)[0],
    "bicgstab": lambda p: linalg.bicgstab(operator(p), X, **TIGHT)[0],
    "preconditioned": preconditioned,
    "matrix free": matrix_free,
}


@pytest.mark.parametrize("name", SOLVES)
def test_first_order(name):
    assert_first_order(SOLVES[name])


@pytest.mark.parametrize("name", ["factorized", "complex", "gmres"])
def test_every_transform(name):
    assert_every_transform(lambda p: np.sum(abs(SOLVES[name](p)) ** 2))


def test_one_factorisation_serves_the_value_and_every_derivative(monkeypatch):
    def stepped(p):
        return fg.fori_loop(0, 3, lambda k, x: linalg.spsolve(operator(p + k), x), X).sum()

    def once(p):
        return np.sum(SOLVES["factorized"](p) ** 2)

    made, original = [], superlu._weight
    monkeypatch.setattr(superlu, "_weight", lambda *args: made.append(1) or original(*args))
    for f, count in [(fg.hessian(once), 1), (fg.jit(fg.grad(once)), 1), (fg.grad(stepped), 3)]:
        made.clear()
        f(POINT)
        assert len(made) == count


@pytest.mark.parametrize("wrap", [lambda f: f, fg.jit])
def test_a_singular_matrix(wrap):
    def singular(p):
        return sparse.diags(p - POINT[0], format="csc")

    def guarded(p):
        try:
            return linalg.splu(singular(p)).solve(p).sum()
        except RuntimeError:
            return -p[1]

    with pytest.warns(linalg.MatrixRankWarning):
        found = wrap(fg.value_and_grad(lambda p: linalg.spsolve(singular(p), p).sum()))(POINT)
    assert np.isnan(fg.tree.ravel(found)[0]).all()
    with pytest.raises(RuntimeError, match="exactly singular"):
        wrap(fg.grad(lambda p: linalg.factorized(singular(p))(p).sum()))(POINT)
    assert_close(wrap(fg.grad(guarded))(POINT), [0, -1], 0)


def test_an_iteration_that_fails_says_so_and_has_no_derivative():
    def f(p):
        x, info = linalg.cg(operator(p, 0), X, maxiter=2)
        return x.sum(), info

    (value, info), slope = fg.value_and_grad(f, has_aux=True)(POINT)
    assert_close([value, info], f(POINT), 1e-14)
    assert np.isnan(slope[0])
    assert np.isnan(fg.jvp(lambda p: f(p)[0], (POINT,), (POINT,))[1])


def test_a_tiny_cotangent_is_solved_as_well_as_any():
    slopes = [
        fg.grad(lambda p, k=k: k * SOLVES["bicgstab"](p).sum())(POINT) / k for k in (1, 1e-30)
    ]
    assert_close(*slopes, 1e-10)


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda a: linalg.splu(a).L, "SuperLU.L"),
        (lambda a: linalg.spilu(a).solve(X), "spilu"),
        (lambda a: linalg.cg(a, X, callback=print)[0], "callback"),
    ],
)
def test_what_is_missing_is_named(f, named):
    with pytest.raises(fg.TracingError, match=named):
        fg.grad(lambda p: f(operator(p)).sum())(POINT)


def chain(p):
    """Singular, since nothing holds it."""
    strain = sparse.csr_array([[1.0, -1, 0], [0, 1, -1]])
    return strain.T @ sparse.diags_array(p) @ strain


@pytest.mark.parametrize("solver", [linalg.cg, linalg.minres])
def test_a_singular_system_gives_the_derivative_or_nan(solver):
    def x(p):
        return solver(chain(p), np.array([1.0, 0, -1]), rtol=1e-12)[0]

    for p in POINT, 1.05 * POINT:
        np.testing.assert_allclose(fg.grad(lambda p: x(p) @ [1, 0, -1])(p), -1 / p**2)
        assert np.isnan(fg.grad(lambda p: x(p)[0])(p)).all()


def test_cg_on_a_matrix_that_a_boundary_condition_made_unsymmetric():
    def f(p):
        a = chain(p).tolil()
        a[0, :] = 0
        a[0, 0] = 1
        return linalg.cg(a.tocsr(), np.array([p[0] - POINT[0], 0, 1]), rtol=1e-12)[0].sum()

    np.testing.assert_allclose(fg.grad(f)(POINT), [3 - 2 / POINT[0] ** 2, -1 / POINT[1] ** 2])


def test_some_eigenpairs():
    def modes(p):
        mass = sparse.diags(X ** p[1], format="csc")
        values, vectors = linalg.eigsh(operator(p, 0), 2, mass, sigma=0)
        alone = linalg.eigsh(operator(p, 0), 3, which="SM", return_eigenvectors=False)
        return values @ vectors[1] ** 2 + alone @ [1, 2, 3]

    assert_first_order(modes)
    assert_close(fg.hessian(modes)(POINT), differences(fg.grad(modes)), 1e-6)


def test_a_repeated_eigenvalue_has_a_slope_and_its_vectors_have_none():
    side = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5))

    def drum(tension):
        return linalg.eigsh(tension * sparse.kronsum(side, side), 3, sigma=0)

    values, vectors = fg.jvp(drum, (2.0,), (1.0,))[1]
    assert_close(values, drum(1.0)[0], 1e-10)
    assert_close(vectors[:, 0], np.zeros(25), 1e-8)
    assert np.isnan(vectors[:, 1:]).all()


def test_what_is_smooth_at_a_repeated_eigenvalue_gets_its_limit():
    side = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5))
    u, w = np.random.default_rng(0).normal(size=(2, 25))

    def heat(p):
        stiffness = sparse.kronsum(side, side) + sparse.diags_array(p[0] * u)
        mass = sparse.diags_array(1 + p[1] * w).tocsc()
        values, vectors = linalg.eigsh(stiffness.tocsc(), 3, mass, sigma=0)
        return (w @ vectors) ** 2 @ np.exp(-values)

    expected = differences(heat, np.zeros(2))
    for transform in fg.grad, fg.jacfwd:
        assert_close(transform(heat)(np.zeros(2)), expected, 1e-5)


@pytest.mark.filterwarnings("error")
def test_a_second_derivative_at_a_repeated_eigenvalue_is_never_a_wrong_number():
    ring = 2 * np.eye(8) - np.roll(np.eye(8), 1, 0) - np.roll(np.eye(8), -1, 0)  # its sum is zero

    def f(p):
        a = sparse.csr_array(ring) * p[0] + sparse.diags_array(0.1 + np.arange(8) * p[1])
        return np.sum(linalg.eigsh(a, 3, sigma=0, return_eigenvectors=False) ** 2)

    point = np.array([1.0, 0.0])
    assert_close(fg.grad(f)(point), differences(f, point), 1e-6)
    assert np.isnan(fg.jvp(fg.grad(f), (point,), (point,))[1]).all()
