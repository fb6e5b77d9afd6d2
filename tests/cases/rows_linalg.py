"""Linear algebra, at a size that is unrolled and at one that goes to LAPACK."""

from functools import partial

import numpy as np
import scipy.linalg
from case_table import case, matrix, positive_definite, real, signed

from funcgrad.scipy import linalg

LARGE = 13


def eigenspaces(a):
    """The signs and phases of the vectors are arbitrary."""
    values, vectors = np.linalg.eigh(a)
    return values, vectors * vectors[..., :1, :].conj()


def singular_spaces(a):
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    return u * u[..., :1, :].conj(), values, vh * vh[..., :1].conj()


def in_scipy(function, *draws):
    """A row for a function whose first argument is the module to use."""
    ours = partial(function, linalg)
    ours.__qualname__ = "scipy." + "+".join(function.__code__.co_names)
    case(ours, *draws, plain=partial(function, scipy.linalg))


for shape in [(2, 3, 3), (LARGE, LARGE)]:
    case(np.linalg.solve, matrix(*shape), signed(shape[-1]))
    case(np.linalg.inv, matrix(*shape))
    case(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), matrix(*shape))
    case(np.linalg.cholesky, positive_definite(*shape))
case(eigenspaces, positive_definite(2, 3, 3))
case(np.linalg.eigvalsh, positive_definite(3, 3))
case(singular_spaces, matrix(4, 3))
case(singular_spaces, matrix(2, 3))
case(lambda a: (np.linalg.svdvals(a), np.linalg.cond(a), np.linalg.matrix_rank(a)), matrix(3, 3))
case(np.linalg.qr, matrix(4, 3))
case(np.linalg.pinv, matrix(4, 3))
case(np.linalg.lstsq, matrix(4, 3), signed(4, 2))
case(lambda a: (np.linalg.matrix_power(a, 3), np.linalg.matrix_power(a, -2)), matrix(2, 2))
case(lambda *xs: np.linalg.multi_dot(xs), signed(2, 3), signed(3, 4), signed(4))
case(lambda x: [np.linalg.norm(x, order) for order in (None, 1, 3, np.inf)], signed(5))
case(lambda a: (np.linalg.matrix_norm(a, ord=2), np.linalg.vector_norm(a, axis=0)), matrix(3, 2))

in_scipy(lambda m, a, b: m.solve(a, b), matrix(3, 3), signed(3))
in_scipy(lambda m, a, b: m.solve_triangular(a, b), positive_definite(3, 3), signed(3, 2))
in_scipy(lambda m, a, b: m.cho_solve(m.cho_factor(a), b), positive_definite(3, 3), signed(3))
in_scipy(lambda m, a, b: m.lu_solve(m.lu_factor(a), b), matrix(3, 3), signed(3))
in_scipy(lambda m, a: m.cholesky(a), positive_definite(3, 3))
in_scipy(lambda m, a, b: m.solve_banded((0, 1), a, b), real(2, 3), signed(3))
in_scipy(lambda m, a: m.expm(a), signed(2, 2))
