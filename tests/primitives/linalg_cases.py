"""Linear-algebra functions of a square matrix, and the oracles that they are held to."""

import numpy as np

import funcgrad as fg
from funcgrad.scipy import linalg as sl

la = np.linalg
SMALL, LARGE = 3, 17  # unrolled, and sent to LAPACK


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def definite(a):
    """Positive definite by either triangle, but not symmetric."""
    return a + 3 * a.shape[-1] * np.eye(a.shape[-1], dtype=a.dtype)


def tall(a):
    return a[..., :-1]


def wide(a):
    return a[..., :-1, :]


def right(a):
    return a[..., :2] ** 2


def vector(a):
    return a.reshape(-1)[: a.shape[-1]] ** 2


def rank_two(a):
    return a[..., :2] @ a[..., :2, :]


CASES = {
    "solve": lambda a: (la.solve(a, right(a)), la.solve(a, vector(a))),
    "inv": la.inv,
    "det": la.det,
    "slogdet": la.slogdet,
    "cholesky": lambda a: (la.cholesky(definite(a)), la.cholesky(definite(a), upper=True)),
    "eigh": lambda a: (la.eigh(a), la.eigh(a, "U"), la.eigvalsh(a)),
    "svd": lambda a: (la.svd(tall(a)), la.svd(wide(a), full_matrices=False), la.svdvals(a)),
    "qr": lambda a: (la.qr(tall(a), "complete"), la.qr(wide(a)), la.qr(tall(a))),
    "pinv": lambda a: (la.pinv(wide(a)), la.pinv(rank_two(a), 1e-5)),
    "solve_triangular": lambda a: (
        sl.solve_triangular(definite(a), right(a), trans="T"),
        sl.solve_triangular(a / 4, vector(a), lower=True, unit_diagonal=True),
    ),
    "cho_solve": lambda a: sl.cho_solve(sl.cho_factor(definite(a)), right(a)),
    "lu_solve": lambda a: (*sl.lu_factor(a), sl.lu_solve(sl.lu_factor(a), right(a), trans=1)),
    "expm": lambda a: sl.expm(3 * a - 4 * np.eye(a.shape[-1], dtype=a.dtype)),
}


def assert_same(found, expected, tolerance=1e-11):
    """The same containers, shapes and dtypes, and values to a share of each array's largest."""
    (leaves, structure), (wanted, wanted_structure) = map(fg.tree.flatten, (found, expected))
    assert structure == wanted_structure
    for x, y in zip(leaves, map(np.asarray, wanted), strict=True):
        size = np.max(abs(y), initial=0, where=np.isfinite(y))
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * size, strict=True)


def interpreted(function):
    return lambda *args: fg.trace(function)(*args)(*args)


MODES = [interpreted, fg.jit]


def as_scalar(function):
    """A weighted sum of all the floats that a function gives."""

    def total(a):
        leaves = [x for x in fg.tree.leaves(function(a)) if x.dtype.kind == "f"]
        return sum(np.sum(x * draw(*x.shape, seed=k)) for k, x in enumerate(leaves))

    return total


def slope(function, a, direction, step=1e-4):
    """The five-point difference along a direction."""
    far, near = (
        function(a + h * direction) - function(a - h * direction) for h in (2 * step, step)
    )
    return (8 * near - far) / (12 * step)
