"""The twins of np.linalg, matrix equations, special matrices and banded systems."""

import numpy as np
import pytest
from against_scipy import POINT, assert_close, assert_every_transform, assert_first_order, flat
from scipy import linalg

import funcgrad as fg

BASE, CHANGE, OTHER = np.random.default_rng(3).normal(size=(3, 4, 4))
BANDS = np.random.default_rng(4).normal(size=(2, 4, 6)) + np.array([0, 5, 0, 0])[:, None]


def general(p):
    return BASE + 0.3 * p[0] * CHANGE + 0.1 * p[1] ** 2 * OTHER


def definite(p):
    return general(p) @ general(p).T + np.eye(4)


def stable(p):
    return general(p) / 4 - np.eye(4) / 3


def tall(p):
    return general(p)[:, :3]


def hermitian(p):
    return definite(p) + 1j * p[0] * (OTHER - OTHER.T) / 5


def unsigned(pair):
    """LAPACK's signs may flip between the points of a finite difference."""
    return flat([pair[0], pair[1] * pair[1][0]])


FUNCTIONS = {
    "inv": lambda p: linalg.inv(general(p)),
    "det": lambda p: linalg.det(general(p)),
    "norm": lambda p: linalg.norm(general(p), 1) + linalg.norm(1e200 * p) / 1e200,
    "lu": lambda p: flat(linalg.lu(general(p)) + linalg.lu(general(p), True)),
    "lu, indices": lambda p: flat(linalg.lu(general(p), p_indices=True)),
    "qr": lambda p: flat(linalg.qr(tall(p)) + linalg.qr(tall(p), mode="economic")),
    "qr, r": lambda p: linalg.qr(tall(p), mode="r")[0],
    "svd": lambda p: flat([*linalg.svd(tall(p), False), linalg.svdvals(general(p))]),
    "pinv": lambda p: flat(linalg.pinv(tall(p), atol=1e-9, return_rank=True)),
    "pinvh": lambda p: linalg.pinvh(general(p), lower=False),
    "lstsq": lambda p: flat(linalg.lstsq(tall(p), OTHER[0] * p[0])),
    "eig": lambda p: flat([*linalg.eig(general(p)), linalg.eigvals(definite(p))]),
    "eigh": lambda p: flat([unsigned(linalg.eigh(general(p), lower=x)) for x in (True, False)]),
    "eigh, complex": lambda p: unsigned(linalg.eigh(hermitian(p))),
    "eigh, subset": lambda p: flat(linalg.eigh(definite(p), subset_by_index=[1, 2])),
    "eigh, pair": lambda p: flat(linalg.eigh(general(p), definite(p))),
    "eigh, complex pair": lambda p: flat(linalg.eigh(hermitian(p), hermitian(p[::-1]).conj())),
    "eigh, type 2": lambda p: flat(linalg.eigh(general(p), definite(p), type=2, lower=False)),
    "eigh, type 3": lambda p: flat(linalg.eigh(general(p), definite(p), type=3)),
    "eigvalsh": lambda p: linalg.eigvalsh(general(p), definite(p), subset_by_index=(0, 1)),
    "sqrtm": lambda p: linalg.sqrtm(definite(p) + OTHER / 3),
    "sqrtm at the identity": lambda p: linalg.sqrtm(np.eye(4) + general(p) - general(POINT)),
    "sqrtm, complex result": lambda p: linalg.sqrtm(general(p) + general(p).T),
    "logm": lambda p: linalg.logm(definite(p) + OTHER / 3),
    "logm, defective": lambda p: linalg.logm(np.array([[p[0], p[1]], [0, 0.7]])),
    "logm, complex result": lambda p: linalg.logm(general(p) + general(p).T),
    "cosm": lambda p: linalg.cosm(general(p)) + linalg.sinm(hermitian(p) / 9),
    "coshm": lambda p: linalg.coshm(general(p)) + 2 * linalg.sinhm(general(p)),
    "fractional power": lambda p: linalg.fractional_matrix_power(definite(p) + OTHER / 3, -p[0]),
    "whole power": lambda p: linalg.fractional_matrix_power(general(p), -2.0),
    "polar": lambda p: flat([*linalg.polar(tall(p)), *linalg.polar(general(p), "left")]),
    "procrustes": lambda p: flat(linalg.orthogonal_procrustes(tall(p), OTHER[:, :3])),
    "tridiagonal": lambda p: unsigned(linalg.eigh_tridiagonal(general(p)[0], tall(p)[1])),
    "tridiagonal, some": lambda p: linalg.eigvalsh_tridiagonal(
        general(p)[0], tall(p)[1], "i", (1, 2)
    ),
    "sylvester": lambda p: linalg.solve_sylvester(general(p), definite(p)[:3, :3], tall(p)),
    "lyapunov": lambda p: linalg.solve_continuous_lyapunov(stable(p) + 0.1j * BASE, general(p)),
    "discrete lyapunov": lambda p: linalg.solve_discrete_lyapunov(stable(p) * (1 + 0.2j), BASE),
    "riccati": lambda p: linalg.solve_continuous_are(
        general(p), tall(p), definite(p), np.eye(3) * p[1]
    ),
    "discrete riccati": lambda p: linalg.solve_discrete_are(
        stable(p), tall(p), definite(p), np.eye(3) * p[1]
    ),
    "toeplitz": lambda p: flat([linalg.toeplitz([3, 1j * p[0], 0]), linalg.toeplitz(p, BASE[0])]),
    "hankel": lambda p: flat([linalg.hankel(p), linalg.hankel(BASE[0], p), linalg.circulant(p**2)]),
    "block_diag": lambda p: linalg.block_diag(tall(p), 2, p),
    "companion": lambda p: linalg.companion(general(p)[0]) + linalg.leslie(tall(p)[0], p),
    "convolution": lambda p: (
        linalg.convolution_matrix(p, 4, "same") + linalg.fiedler(general(p)[0])
    ),
    "khatri_rao": lambda p: linalg.khatri_rao(tall(p), tall(p)[:2]),
    "banded": lambda p: linalg.solve_banded((2, 1), BANDS[0] + p[0], BANDS[1].T * p[1]),
    "banded, complex": lambda p: linalg.solve_banded(
        (1, 1), BANDS[0, :3] + 1j * p[0], np.arange(6)
    ),
    "hermitian banded": lambda p: linalg.solveh_banded(
        BANDS[0, :2] + p[0] * (1 + 0.3j), BANDS[1, 0]
    ),
    "lower banded": lambda p: linalg.solveh_banded(
        BANDS[0, 1:] + p[0] / 9, BANDS[1, 0], lower=True
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_order(name):
    assert_first_order(FUNCTIONS[name], tolerance=1e-7)


@pytest.mark.parametrize(
    "names", ["eigh, pair; banded", "sqrtm; logm", "sylvester; discrete riccati"]
)
def test_every_transform(names):
    def f(p):
        return sum(np.sum(np.sin(FUNCTIONS[name](p))) for name in names.split("; "))

    assert_every_transform(f)


@pytest.mark.parametrize("matrix", [general, hermitian])
def test_eigenvectors_have_scipys_signs(matrix):
    found = fg.vjp(lambda p: linalg.eigh(matrix(p))[1], POINT)[0]
    assert_close(found, linalg.eigh(matrix(POINT))[1], 1e-12)


def test_stacks():
    def f(p):
        both = np.stack([definite(p), definite(p[::-1])])
        return [
            linalg.sqrtm(both),
            linalg.eigh(both, both[0] + np.diag(BASE[0] ** 2))[1],
            linalg.solve_banded((2, 1), BANDS * p[0], np.ones(6)),
        ]

    found = fg.vjp(f, POINT)[0]
    first, metric = definite(POINT), definite(POINT) + np.diag(BASE[0] ** 2)
    assert_close(found[0][0], linalg.sqrtm(first), 1e-13)
    assert_close(found[1][0], linalg.eigh(first, metric)[1], 1e-11)
    assert_close(found[2][1], linalg.solve_banded((2, 1), BANDS[1] * POINT[0], np.ones(6)), 1e-13)


def test_a_banded_solve_holds_nothing_larger_than_its_bands():
    bands = np.ones((3, 30_000)) * [[1], [4], [1]]
    slope = fg.grad(lambda ab: linalg.solve_banded((1, 1), ab, ab[0]).sum())
    assert (
        max(
            y.size
            for each in fg.trace(slope)(bands)._staged.program.equations
            for y in each.outputs
        )
        <= bands.size
    )
    assert_close(slope(bands)[1, 15_000], -1 / 36, 1e-13)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_the_dtype_of_a_banded_solve(dtype):
    given = np.array([[0, 1], [3, 3], [1, 0]], dtype), np.array([1, 2], dtype)
    found = fg.vjp(
        lambda _: fg.vmap(lambda ab: linalg.solve_banded((1, 1), ab, given[1]))(given[0][None]), 1.0
    )[0]
    np.testing.assert_array_equal(found[0], linalg.solve_banded((1, 1), *given), strict=True)


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (lambda p: linalg.solve_banded((0, 1), 0 * np.outer(p, p), p), linalg.LinAlgError),
        (lambda p: linalg.solveh_banded(-np.outer(p, p), p), linalg.LinAlgError),
        (lambda p: linalg.eigh(definite(p), -definite(p)), linalg.LinAlgError),
        (lambda p: linalg.inv(general(p) + np.inf), ValueError),
        (lambda p: linalg.sqrtm(tall(p)), ValueError),
        (lambda p: linalg.solve_continuous_are(p[0], 0.0, 1.0, 1.0), linalg.LinAlgError),
    ],
)
def test_failures_raise_as_in_scipy(f, kind):
    for call in (f, lambda p: fg.vjp(f, p)):
        with pytest.raises(kind):
            call(POINT)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [linalg.sqrtm, linalg.logm, lambda a: linalg.solve_continuous_lyapunov(a, np.eye(2))],
)
def test_a_singular_equation_has_no_derivative(function):
    assert np.isnan(fg.grad(lambda p: function(np.diag(p - POINT[0])).real.sum())(POINT)[0])


def test_what_is_missing_is_named():
    for f, named in [
        (lambda a: linalg.schur(a)[0], "schur"),
        (lambda a: linalg.blas.dgemm(1.0, a, a), "dgemm"),
        (lambda a: linalg.blas.dscal(a[0, 0], np.ones(2)), "dscal"),
        (lambda a: linalg.get_lapack_funcs("potrf", [a])(a)[0], "dpotrf"),
        (lambda a: linalg.qr(a, pivoting=True)[0], "pivoting"),
        (lambda a: linalg.eigh(a, subset_by_value=(0, 1))[0], "subset_by_value"),
        (lambda a: linalg.eig(a, a)[0], "eig does not support b"),
        (lambda a: fg.vmap(linalg.sqrtm)(-a[None]), r"astype\(complex\)"),
    ]:
        with pytest.raises(fg.TracingError, match=named):
            fg.vjp(f, definite(POINT))


def test_the_first_fractional_power_is_the_matrix_itself():
    def f(p):
        a = general(p)
        linalg.fractional_matrix_power(a, 1)[0] *= p[0]
        return a

    assert_first_order(f)


def test_the_curvature_at_repeated_tridiagonal_eigenvalues():
    def f(p):
        return np.sum(linalg.eigvalsh_tridiagonal(1 + np.arange(3) * p[0], np.ones(2) * p[1]) ** 2)

    np.testing.assert_allclose(fg.hessian(f)(np.zeros(2)), np.diag([10, 8]), atol=1e-9)
