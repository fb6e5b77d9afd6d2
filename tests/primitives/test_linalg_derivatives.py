"""Derivatives against finite differences and closed forms, and what they cost."""

import collections
import re

import numpy as np
import pytest
from linalg_cases import (
    CASES,
    LARGE,
    MODES,
    SMALL,
    as_scalar,
    assert_same,
    draw,
    interpreted,
    la,
    sl,
    slope,
    tall,
    wide,
)
from scipy.linalg import expm_frechet

import funcgrad as fg

both_modes = pytest.mark.parametrize("mode", MODES)
both_sizes = pytest.mark.parametrize("n", [SMALL, LARGE])

COMPOSED = {
    "truncated pinv": lambda a: la.pinv(a, 0.4),
    "lstsq": lambda a: (la.lstsq(a[0, :, :2], a[0, 0]), la.lstsq(wide(a[0]), a[0, 1:] ** 2)),
    "norm": lambda a: [la.norm(a, order, (1, 2)) for order in (None, "nuc", 2, 1)],
    "matrix_power": lambda a: la.matrix_power(a, -2),
    "transposed solve": lambda a: sl.solve(a, a * a, transposed=True),
    "long svd": lambda a: (la.svd(a[..., :2], False), la.svd(a[..., :2, :], False)),
}


def along(function, direction):
    return lambda a: fg.jvp(function, (a,), (direction,))[1]


@pytest.mark.parametrize("name", CASES | COMPOSED)
def test_three_orders_in_both_modes(name):
    f = as_scalar((CASES | COMPOSED)[name])
    a, v, w = (draw(2, 4, 4, seed=seed) for seed in range(3))
    first = slope(f, a, v)
    assert_same(along(f, v)(a), first, 1e-7)
    assert_same(np.vdot(fg.grad(f)(a), v), first, 1e-7)
    second = slope(fg.grad(f), a, v)
    assert_same(fg.hvp(f)(a, v), second, 1e-6)
    assert_same(fg.grad(lambda a: np.vdot(fg.grad(f)(a), v))(a), second, 1e-6)
    curvature = along(along(f, v), v)
    assert_same(np.vdot(fg.grad(curvature)(a), w), slope(curvature, a, w), 1e-5)


@pytest.mark.parametrize("shape", [(SMALL, SMALL), (LARGE, LARGE)])
@pytest.mark.parametrize("name", CASES)
def test_compiled_gradients(name, shape):
    gradient, a = fg.grad(as_scalar(CASES[name])), draw(*shape)
    assert_same(fg.jit(gradient)(a), gradient(a), 1e-9)


@pytest.mark.parametrize("n", [2, LARGE])
def test_compiled_hessians(n):
    def deviance(p):
        k = np.exp(p[0] * draw(n, n) / 9) + p[1] * np.eye(n)
        return draw(n) @ la.solve(k, draw(n)) + la.slogdet(k)[1] + la.det(k / 4)

    p = np.array([0.5, 4.0])
    expected = np.stack([slope(fg.grad(deviance), p, v) for v in np.eye(2)])
    assert_same(fg.jit(fg.hessian(deviance))(p), expected, 1e-8)


def cofactors(a):
    def minor(i, j):
        return la.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[(-1) ** (i + j) * minor(i, j) for j in range(len(a))] for i in range(len(a))])


def singular_matrices(n):
    repeated = np.round(3 * draw(n, n))
    repeated[-1] = repeated[0]
    lower_rank = draw(n, max(n - 2, 0))
    holed = draw(n, n) * (np.arange(n) != n // 2)
    return [repeated, holed, holed.T, np.eye(n, k=1), np.zeros((n, n)), lower_rank @ lower_rank.T]


@both_modes
@pytest.mark.parametrize("n", [1, 2, 3, 4, 10])
def test_the_gradient_of_det_at_singular_matrices(n, mode):
    gradient = mode(fg.grad(la.det))
    for a in singular_matrices(n):
        size = np.prod(np.maximum(la.svdvals(a), 1))
        np.testing.assert_allclose(gradient(a), cofactors(a), rtol=0, atol=1e-14 * size)


@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_the_hessian_of_det_at_singular_matrices(n):
    v = draw(n, n, seed=1)
    chain = np.diag(np.arange(n - 1) < n - 3, k=1).astype(float)
    for a in [*singular_matrices(n), np.eye(n), np.ones((n, n)), chain]:
        expected = slope(cofactors, a, v, step=0.5)  # exact for a polynomial of this degree
        np.testing.assert_allclose(fg.hvp(la.det)(a, v), expected, rtol=1e-11, atol=1e-11)


@both_modes
def test_repeated_eigenvalues(mode):
    a = 3 * np.eye(3)
    assert_same(mode(fg.grad(lambda a: np.sum(la.eigh((a + a.T) / 2)[0] ** 2)))(a), 2 * a)
    assert_same(mode(fg.grad(lambda a: np.sum(la.svd(a)[1] ** 2)))(a), 2 * a)

    def logarithm(a):
        w, v = la.eigh(a)
        return ((v * np.log(w)) @ v.T)[1, 0]

    turn = la.qr(draw(3, 3)).Q
    gradient = mode(fg.grad(logarithm))
    for a in (np.eye(3), turn @ np.diag([2.0, 2, 5]) @ turn.T):
        assert_same(gradient(a)[1, 0], slope(logarithm, a, np.eye(3, k=-1) * [1, 0, 0]), 1e-8)
    assert np.isnan(mode(fg.grad(lambda a: la.svd(a).U[0, 1]))(np.eye(3))).any()


def log_by_eigh(a):
    w, v = la.eigh(a)
    return (v * np.log(w)) @ v.T


def shrunk_by_svd(a):
    u, s, vh = la.svd(a)
    return u @ np.diag(s - 1) @ vh


def log_in_a_loop(a):
    return fg.fori_loop(0, 2, lambda _, total: total + log_by_eigh(a), np.zeros((3, 3)))


@both_modes
@pytest.mark.parametrize("f", [log_by_eigh, shrunk_by_svd, log_in_a_loop])
def test_a_function_of_a_matrix_is_smooth_at_repeated_values(f, mode):
    v, points = draw(3, 3), np.stack([np.eye(3), np.diag([1.0, 2, 3])])
    push = mode(lambda a: fg.jvp(f, (a,), (v,))[1])
    expected = np.stack([slope(f, a, v) for a in points])
    assert_same(push(points[0]), expected[0], 1e-8)
    assert_same(fg.vmap(push)(points), expected, 1e-8)


def test_every_forward_transform_is_right_at_repeated_values():
    a, v = np.eye(3), draw(3, 3)
    sparse = fg.sparse_jacobian(lambda x: log_by_eigh(x.reshape(3, 3))[1])(a.ravel())
    curvature = fg.hessian(lambda a: np.sum((la.eigvalsh(a) - 1) ** 2))(a)[1, 0, 1, 0]
    found = fg.jacfwd(log_by_eigh)(a)[1, 0, 1, 0], fg.linearize(log_by_eigh, a)[1](v)[1, 0]
    np.testing.assert_allclose([*found, sparse[0, 3], curvature], [1, v[1, 0], 1, 4], rtol=1e-12)


def test_zero_still_absorbs_the_arbitrary_columns_in_forward_mode():
    def rebuilt(a):
        u, s, vh = la.svd(a)
        return u @ (np.eye(5, 2) * s) @ vh

    v = draw(5, 2, seed=1)
    assert_same(fg.jvp(rebuilt, (draw(5, 2),), (v,))[1], v, 1e-10)


def test_pinv_is_smooth_at_repeated_singular_values():
    a, v = tall(np.eye(4)), draw(4, 3)
    for rcond in (None, 1e-3):
        f = as_scalar(lambda a, rcond=rcond: la.pinv(a, rcond))
        assert_same(np.vdot(fg.grad(f)(a), v), slope(f, a, v), 1e-8)
        assert_same(fg.hvp(f)(a, v), slope(fg.grad(f), a, v), 1e-8)


@pytest.mark.parametrize("factorise", [la.svd, lambda a: la.qr(a, "complete")])
def test_only_the_arbitrary_columns_of_a_full_basis_have_no_derivative(factorise):
    a, v = draw(5, 2), draw(5, 2, seed=1)
    used = as_scalar(lambda a: factorise(a)[0][:, :2])
    assert_same(np.vdot(fg.grad(used)(a), v), slope(used, a, v), 1e-8)
    assert np.isnan(fg.grad(lambda a: factorise(a)[0][0, 4])(a)).all()


def test_norms_are_flat_at_zero_and_their_squares_smooth():
    for order in (None, 1, 3, np.inf):
        assert not fg.grad(lambda x, order=order: la.norm(x, order))(np.zeros(2)).any()
    for order in ("fro", "nuc", 2):
        assert not fg.grad(lambda x, order=order: la.norm(x, order))(np.zeros((2, 2))).any()
    assert_same(fg.hessian(lambda x: la.norm(x) ** 2)(np.zeros(2)), 2 * np.eye(2))


@both_modes
@both_sizes
def test_zero_absorbs_infinity_in_a_solve(n, mode):
    def roots(b):
        return np.sqrt(la.solve(4 * np.eye(n), b)).sum()

    b = np.array([0.0] + [4.0] * (n - 1))
    assert_same(mode(fg.grad(roots))(b), np.where(b == 0, np.inf, 0.125))


@both_modes
@both_sizes
def test_an_unselected_matrix_gives_no_nan(n, mode):
    def first_only(a):
        return (la.solve(a, a * a) + la.inv(a) + la.cholesky(a))[0].sum() + la.slogdet(a)[1][0]

    slopes = mode(fg.grad(first_only))(np.stack([np.eye(n), np.full((n, n), np.nan)]))
    assert np.isfinite(slopes[0]).all() and not slopes[1].any()


@both_modes
def test_slogdet_has_no_finite_slope_at_a_singular_matrix(mode):
    slopes = mode(fg.grad(lambda a: la.slogdet(a)[1]))(np.ones((LARGE, LARGE)))
    assert not np.isfinite(slopes).all()


def test_expm_has_the_frechet_derivative():
    v = draw(3, 3, seed=1)
    for a in (np.zeros((3, 3)), 50 * np.eye(3, k=1), 20 * draw(3, 3)):
        assert_same(interpreted(along(sl.expm, v))(a), expm_frechet(a, v)[1])


def routines(n):
    def deviance(k, y):
        return y @ la.solve(k, y) + la.slogdet(k)[1]

    loops = str(fg.jit(fg.value_and_grad(deviance)).lower(np.eye(n), np.ones(n)))
    return collections.Counter(re.findall(r"\b(d[a-z]{4,5}|matmul)\(", loops))


def test_a_likelihood_and_its_gradient_share_one_factorisation():
    assert routines(300) == {"dgetrf": 1, "dgetri": 1, "dtrsv": 4, "dlaswp": 2}


def test_small_matrices_call_nothing():
    assert not routines(4)
