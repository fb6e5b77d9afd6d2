"""Values, shapes, dtypes and errors are NumPy's and SciPy's, interpreted and compiled."""

import itertools

import numpy as np
import pytest
from linalg_cases import (
    CASES,
    LARGE,
    MODES,
    SMALL,
    assert_same,
    definite,
    draw,
    interpreted,
    la,
    right,
    sl,
    tall,
    wide,
)

import funcgrad as fg

both_modes = pytest.mark.parametrize("mode", MODES)
both_sizes = pytest.mark.parametrize("n", [SMALL, LARGE])
HERE = r"test_linalg_values\.py:\d+"


@both_modes
@pytest.mark.parametrize("shape", [(20, SMALL, SMALL), (2, LARGE, LARGE)])
@pytest.mark.parametrize("name", CASES)
def test_stacks_of_matrices(name, shape, mode):
    a = draw(*shape)
    assert_same(mode(CASES[name])(a), CASES[name](a))


@both_modes
@both_sizes
def test_float32(n, mode):
    def everything(a):
        return [case(a) for case in CASES.values()]

    a = draw(n, n).astype(np.float32)
    assert_same(mode(everything)(a), everything(a), 2e-4)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (8, 8), (2, 3, 4, 4), (20, 2, 2, 2), (9, 9)])
def test_every_way_of_unrolling(shape):
    def solved(a, b):
        return la.solve(a, b), la.det(a), la.cholesky(definite(a))

    a, b = draw(*shape), draw(shape[-1], 30)
    assert_same(fg.jit(solved)(a, b), solved(a, b))


@pytest.mark.parametrize("shape", [(300, 2), (2, 300), (1, 40), (90, 50)])
def test_workspaces_suffice_for_any_shape(shape):
    def factors(a):
        return la.svd(a).S, la.svd(a, False), la.svdvals(a), la.qr(a, "complete")

    assert_same(fg.jit(factors)(draw(*shape)), factors(draw(*shape)), 1e-10)


@both_sizes
def test_pivoting_keeps_a_tiny_corner_harmless(n):
    a = np.eye(n)[::-1] + 1e-20 * np.eye(n)
    assert_same(fg.jit(la.inv)(a), la.inv(a), 1e-15)


@pytest.mark.parametrize("name", CASES)
def test_vmap(name):
    a = draw(2, 4, 4)
    lanes = fg.tree.map(lambda *xs: np.stack(xs), *map(CASES[name], a))
    assert_same(fg.vmap(CASES[name])(a), lanes)


def test_vmap_over_right_sides_factorises_once():
    a, b = draw(4, 4), draw(5, 4, 2)
    solve = fg.vmap(la.solve, (None, 0))
    assert_same(solve(a, b), la.solve(a, b))
    assert "5,4,4" not in str(fg.trace(solve)(a, b))


OPTIONS = [
    lambda a: la.solve(a[None], np.stack([right(a)] * 3)),
    lambda a: la.solve(a.astype(np.float32), (9 * a).astype(np.int16)),
    lambda a: la.inv((9 * a).astype(int)),
    lambda a: [la.qr(tall(a), "r"), la.qr(a[:, :1], "complete"), la.svd(a[:1])],
    lambda a: [la.svd(a, compute_uv=False, hermitian=True), la.pinv(a, hermitian=True)],
    lambda a: [la.pinv(a, rtol=None), la.pinv(a, rtol=0.4), la.pinv(a, abs(a[0, 0]))],
    lambda a: la.pinv(np.stack([a, a]), np.array([0.4, 0.0])),
    lambda a: [la.lstsq(x, b) for x in (tall(a), a) for b in (a[0], right(a))],
    lambda a: [la.lstsq(wide(a), a[0, 1:], rcond) for rcond in (-1, 0, 0.5, 2)],
    lambda a: [la.matrix_power(a, n) for n in (-3, 0, 1, 6)],
    lambda a: [la.matrix_power((3 * a).astype(int), n) for n in (0, 3)],
    lambda a: [la.multi_dot([a[0], a, tall(a)]), la.multi_dot([a[0], a, a, a[1]])],
    lambda a: [la.cond(a, p) for p in (None, -2, 1, "fro")] + [la.cond(0 * a, 1)],
    lambda a: [la.matrix_rank(a[:, :2] @ a[:2]), la.matrix_rank(a, 1.0)],
    lambda a: [la.norm(a[0], o) for o in (None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)],
    lambda a: [
        la.norm(a.reshape(2, 2, 4), order, axes, keepdims)
        for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
        for axes, keepdims in [((2, 0), True), ((1, 2), False)]
    ],
    lambda a: [la.norm(a, axis=0), la.norm(a > 0), la.norm(a[None], keepdims=True)],
    lambda a: [la.vector_norm(a, ord=3), la.vector_norm(a, axis=1), la.matrix_norm(a, ord=1)],
    lambda a: [
        sl.solve(definite(a), right(a), lower, assume_a=structure, transposed=transposed)
        for structure in (
            *(None, "gen", "sym", "her", "pos", "diagonal", "tridiagonal"),
            *("lower triangular", "upper triangular"),
        )
        for lower, transposed in itertools.product([False, True], repeat=2)
    ],
    lambda a: [sl.cholesky(definite(a)), sl.cho_factor(definite(a), True)[0]],
    lambda a: sl.cho_solve(sl.cho_factor(definite(a), lower=True), a[0]),
    lambda a: sl.lu_solve(sl.lu_factor(draw(4, 4, seed=1)), a[0]),
    lambda a: sl.expm(a[0, 0]),
]


@pytest.mark.parametrize("function", OPTIONS)
def test_options(function):
    a = draw(4, 4)
    assert_same(interpreted(function)(a), function(a))


@both_modes
@pytest.mark.parametrize("lower", [False, True])
def test_factors_can_be_arguments(mode, lower):
    factor, b = sl.cho_factor(definite(draw(3, 3)), lower), draw(3)
    assert_same(mode(sl.cho_solve)(factor, b), sl.cho_solve(factor, b))


def test_residuals_of_a_deficient_fit_are_nan():
    a, b = np.ones((4, 2)), draw(4)
    x, residuals, rank, _ = interpreted(la.lstsq)(a, b)
    assert_same(x, la.lstsq(a, b)[0])
    assert rank == 1 and np.isnan(residuals).all()


@both_modes
def test_empty_matrices(mode):
    def empty(a):
        none, square = a[:, :0], (a[:0, :0], a[None][:0])
        of_square = [la.inv, la.det, la.slogdet, la.cholesky, la.eigh, la.pinv, la.qr, la.svd]
        return (
            [function(x) for function in of_square for x in square],
            [la.solve(a, none), la.solve(square[0], a[:0]), sl.expm(square[0]), la.norm(none)],
            [(la.svd(x), la.qr(x, "complete"), la.lstsq(x, a[0, : len(x)])) for x in (none, a[:0])],
        )

    assert_same(mode(empty)(draw(3, 3)), empty(draw(3, 3)))


def test_determinants_stay_in_range():
    for entries in ([1e200, 1e200, 1e-200], [1e-200, 1e-200, 1e200], [1e200] * 2 + [1e-200] * 2):
        assert_same(interpreted(la.det)(np.diag(entries)), la.det(np.diag(entries)))


def test_expm_is_accurate_at_any_norm():
    expm = fg.jit(sl.expm)
    for size in (0, 1e-9, 1, 1e3):
        cos, sin = np.cos(size), np.sin(size)
        turned = expm(np.array([[0.0, -size], [size, 0.0]]))
        assert_same(turned, np.array([[cos, -sin], [sin, cos]]), 1e-12)
    for size in (1, 1e8, 1e30):
        expected = [[np.e, size * np.sinh(1)], [0, 1 / np.e]]
        np.testing.assert_allclose(expm(np.array([[1.0, size], [0, -1]])), expected, rtol=1e-9)
    np.testing.assert_allclose(expm(np.diag([-50.0, -300])), np.diag(np.exp([-50, -300])), 1e-12)
    for fast in (1e3, 1e20):  # one substance decays quickly into another, which decays slowly
        chain = np.array([[-fast, 0], [fast, -1]])
        expected = np.array([[0, 0], [fast / (fast - 1), 1]]) / np.e
        assert_same((expm(chain), expm(chain.T.copy())), (expected, expected.T), 1e-14)
    assert not expm(np.diag([-1e300, -1e200])).any()
    assert np.isnan(expm(np.full((2, 2), np.inf))).all()


@both_modes
@both_sizes
def test_singular_and_indefinite_matrices_raise(n, mode):
    good, singular = np.stack([np.eye(n)] * 2), np.stack([np.eye(n), np.ones((n, n))])
    for function in (lambda a: la.solve(a, a), lambda a: la.inv(a), lambda a: la.cholesky(a)):
        run = mode(function)
        with pytest.raises(la.LinAlgError, match=HERE):
            run(singular)
        assert_same(run(good), good)
    assert_same(mode(la.slogdet)(singular), la.slogdet(singular))


def test_rounding_does_not_hide_the_usual_singular_matrices():
    inv = fg.jit(la.inv)
    for a in ([[3, 3], [1, 1]], [[1, 2], [5, 10]], [[1, 2, 3], [4, 5, 6], [7, 8, 9]]):
        with pytest.raises(la.LinAlgError):
            inv(np.array(a, float))


@both_modes
@both_sizes
def test_an_untaken_lane_leaks_no_error_and_no_nan(n, mode):
    def guarded(a):
        return fg.cond(a[0, 0] > 0, lambda: la.inv(a).sum() + la.cholesky(a)[0, 0], a.sum)

    values, slopes = mode(fg.vmap(fg.value_and_grad(guarded)))(np.stack([np.eye(n), 0 * np.eye(n)]))
    assert_same(values, np.array([n + 1.0, 0]))
    assert_same(slopes[1], np.ones((n, n)))


@both_modes
@both_sizes
def test_matrices_that_are_not_finite(n, mode):
    direct = mode(lambda a: (la.inv(a), la.det(a), la.cholesky(a), la.qr(a).R))
    assert all(np.isnan(x).any() for x in direct(np.full((n, n), np.nan)))
    for function in (lambda a: la.eigh(a)[0], lambda a: la.svd(a)[1]):
        run = mode(function)
        assert np.isnan(run(np.diag([np.inf] * n) + 1)).all()
        with pytest.raises(la.LinAlgError, match="did not converge"):
            run(np.full((n, n), np.nan))


@both_modes
def test_the_unread_triangle_may_hold_anything(mode):
    def lower_only(a):
        solved = sl.solve_triangular(a, a[-1], lower=True, check_finite=False)
        return la.eigvalsh(a), la.cholesky(a), solved

    a = np.where(np.tri(LARGE), definite(draw(LARGE, LARGE)), np.nan)
    assert_same(mode(lower_only)(a), lower_only(a))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.inv(a[0]),
        lambda a: la.det(tall(a)),
        lambda a: la.solve(a, a[0, 1:]),
        lambda a: la.solve(a, a[0, 0]),
        lambda a: la.eigh(a, "X"),
        lambda a: la.qr(a, "thin"),
        lambda a: la.lstsq(a, a[1:]),
        lambda a: la.pinv(a, 0.1, rtol=0.1),
        lambda a: la.matrix_power(a, 0.5),
        lambda a: la.multi_dot([a, a[:1], a]),
        lambda a: la.norm(a, 3),
        lambda a: la.norm(a[0], "fro"),
        lambda a: la.norm(a, axis=(0, -2)),
        lambda a: sl.solve(a, a, assume_a="nice"),
        lambda a: sl.solve(a + np.nan, a),
        lambda a: sl.solve(0 * a, a),
        lambda a: sl.solve_triangular(0 * a, a),
        lambda a: sl.cho_factor(-definite(a)),
        lambda a: sl.cholesky(tall(a)),
        lambda a: sl.expm(tall(a)),
    ],
)
def test_bad_input_raises_what_the_plain_call_does(function):
    with pytest.raises((TypeError, ValueError)) as plain:
        function(draw(3, 3))
    with pytest.raises(plain.type, match=HERE):
        interpreted(function)(draw(3, 3))


@pytest.mark.parametrize(
    "function",
    [lambda a: la.qr(a, "raw"), lambda a: la.svd(a, hermitian=True), lambda a: sl.lu_factor(a[1:])],
)
def test_what_is_not_honoured_is_refused(function):
    with pytest.raises(fg.TracingError, match=HERE):
        interpreted(function)(draw(3, 3))


@both_sizes
def test_pivots_out_of_range_raise(n):
    with pytest.raises(ValueError, match="pivots"):
        fg.jit(sl.lu_solve)((np.eye(n), np.full(n, 10**6)), np.ones(n))
