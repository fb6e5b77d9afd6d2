"""`scipy.linalg` for traced arrays, with SciPy's signatures. Plain arrays go to SciPy itself.

Leading axes are a stack of matrices. `overwrite_*` only permits writing, and none is done.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from .. import primitives as p
from ..frontend.numpy.complex_numbers import real_if
from ..frontend.numpy.linalg import (
    aligned,
    definite_factor,
    general_eigen,
    regular_factors,
    require_regular,
    solution,
)
from ..frontend.numpy.support import floating
from ..frontend.tracer import TracedArray, to_operand
from ..frontend.tracer.conversion import as_traced
from ..frontend.tracer.errors import refusal, require_default
from ..frontend.tracer.operands import convert
from ..frontend.tracer.overrides import overrides
from ..ir import Operand, has_derivative
from ..ir.dtypes import is_complex
from ..primitives import linalg
from ..primitives.elementwise import Term, where
from ..primitives.linalg import matrices as m
from ._banded import banded_solution, hermitian_bands
from ._exponential import exponential
from ._matrix_arguments import checked, floats
from ._overriding import public_override

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "eig",
    "eigvals",
    "expm",
    "lu_factor",
    "lu_solve",
    "solve",
    "solve_banded",
    "solve_triangular",
]

_BANDWIDTHS = {"diagonal": 0, "tridiagonal": 1}
_GENERAL = (None, "gen", "general", "banded")
_MIRRORS = {
    "sym": m.mirrored,
    "symmetric": m.mirrored,
    "her": m.hermitian,
    "hermitian": m.hermitian,
}
_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _system(a: Any, *others: Any, check_finite: bool) -> list[Operand]:
    """A square matrix and right-hand sides."""
    if len(shape := as_traced(a).shape) < 2 or shape[-2] != shape[-1]:
        raise ValueError(f"expected a square matrix, but the shape is {shape}")
    return [x.operand for x in floats(a, *others, check_finite=check_finite)]


def _as_transposed(a: Operand, trans: Any) -> tuple[Operand, bool]:
    """The matrix, conjugated if `trans` says so, and whether to solve with its transpose."""
    if trans not in _TRANSPOSES:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return p.conjugate(a) if _TRANSPOSES[trans] == "C" else a, _TRANSPOSES[trans] != "N"


def _substitute(
    a: Operand, b: Operand, *, lower: bool, flipped: bool, unit: bool = False
) -> Operand:
    (a,), b, shape = aligned([m.transposed(a) if flipped else a], b)
    return p.reshape(linalg.triangular_solve(a, b, lower=lower != flipped, unit=unit), shape)


def _substitute_twice(factor: Operand, b: Operand, *, lower: bool) -> Operand:
    (factor,), b, shape = aligned([factor], b)
    for flipped in (not lower, lower):
        b = _substitute(p.conjugate(factor) if flipped else factor, b, lower=lower, flipped=flipped)
    return p.reshape(b, shape)


@public_override(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    """Solve `a @ x = b`, reading only the part of `a` that `assume_a` and `lower` name.

    >>> import funcgrad as fg
    >>> fg.grad(lambda b: solve(np.diag([2.0, 4.0]), b).sum())(np.ones(2))
    array([0.5 , 0.25])
    """
    a, b = np.atleast_2d(as_traced(a)), np.atleast_1d(as_traced(b))
    if not has_derivative(np.result_type(a.dtype, b.dtype)):
        a = a.astype(float)  # of SciPy's dense solvers, this one alone widens short integers
    x, y = _system(a, b, check_finite=check_finite)
    if assume_a in ("pos", "positive definite"):
        factor = definite_factor(p.conjugate(x) if transposed else x, lower=bool(lower))
        return TracedArray.holding(_substitute_twice(factor, y, lower=bool(lower)))
    if assume_a in ("lower triangular", "upper triangular"):
        require_regular(x)
        is_lower = assume_a == "lower triangular"
        return TracedArray.holding(_substitute(x, y, lower=is_lower, flipped=bool(transposed)))
    if assume_a in _MIRRORS:
        x = _MIRRORS[assume_a](x, lower=lower)
    elif assume_a in _BANDWIDTHS:
        row, column = m.positions(x.shape)
        x = where(abs(row - column) <= _BANDWIDTHS[assume_a], Term(x), 0).operand
    elif assume_a not in _GENERAL:
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return TracedArray.holding(solution(regular_factors(x), y, flipped=bool(transposed)))


@public_override(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Solve with the matrix whose diagonals are the rows of `ab`.

    >>> import funcgrad as fg
    >>> fg.grad(lambda b: solve_banded((0, 0), np.array([[2.0, 4.0]]), b).sum())(np.ones(2))
    array([0.5 , 0.25])
    """
    (below, above), bands = l_and_u, as_traced(ab)
    if bands.ndim < 2 or bands.shape[-2] != below + above + 1:
        raise ValueError(f"ab needs l + u + 1 = {below + above + 1} rows, not shape {bands.shape}")
    given = [checked(floating(x), check_finite) for x in (bands, as_traced(b))]
    dtype = np.result_type(*[x.dtype for x in given])
    return banded_solution(int(below), int(above), *[x.astype(dtype) for x in given])


@overrides(scipy.linalg.solveh_banded)
def _solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    half = checked(as_traced(ab), check_finite)
    bands = hermitian_bands(half, lower=bool(lower))
    return solve_banded([half.shape[-2] - 1] * 2, bands, b, check_finite=check_finite)


@public_override(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Solve with one triangle of `a`.

    >>> solve_triangular(np.array([[2.0, 1.0], [9.0, 1.0]]), np.array([4.0, 2.0]))
    array([1., 2.])
    """
    x, y = _system(a, b, check_finite=check_finite)
    if not unit_diagonal:
        require_regular(x)
    (x, flipped), unit = _as_transposed(x, trans), bool(unit_diagonal)
    return TracedArray.holding(_substitute(x, y, lower=bool(lower), flipped=flipped, unit=unit))


@public_override(scipy.linalg.cholesky)
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The Cholesky factor: by default the upper one, from the upper triangle.

    >>> cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 1.],
           [0., 3.]])
    """
    (x,) = _system(np.atleast_2d(as_traced(a)), check_finite=check_finite)
    return TracedArray.holding(definite_factor(x, lower=lower))


@public_override(scipy.linalg.cho_factor)
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """The Cholesky factor and `lower`, for `cho_solve`. The other triangle is as SciPy leaves it.

    >>> cho_factor(np.array([[4.0]]))[0]
    array([[2.]])
    """
    (x,) = _system(np.atleast_2d(as_traced(a)), check_finite=check_finite)
    row, column = m.positions(x.shape)
    factor = Term(definite_factor(x, lower=lower))
    if np.lib.NumpyVersion(scipy.__version__) < "1.18.0":  # later ones put zeros there
        factor = where(row >= column if lower else row <= column, factor, Term(x))
    return TracedArray.holding(factor.operand), lower


@public_override(scipy.linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Any, Any], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """Solve with what `cho_factor` gave.

    >>> cho_solve(cho_factor(np.diag([4.0, 16.0])), np.array([2.0, 2.0]))
    array([0.5  , 0.125])
    """
    factor, lower = c_and_lower
    x, y = _system(factor, b, check_finite=check_finite)
    # The flag is traced once the pair has been an argument, and is an array for SciPy's stacks.
    if isinstance(lower, TracedArray | np.ndarray):
        given = TracedArray.holding(x)
        x, lower = (
            to_operand(np.where(as_traced(lower)[..., None, None], given, given.mT.conj())),
            True,
        )
    return TracedArray.holding(_substitute_twice(x, y, lower=bool(lower)))


@public_override(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    """The LU factors of a square matrix, in one array, and the pivots, for `lu_solve`.

    >>> lu_factor(np.array([[1.0, 1.0], [2.0, 4.0]]))[1]
    array([1, 1], dtype=int32)
    """
    if len(set(as_traced(a).shape[-2:])) > 1:
        raise refusal("lu_factor of a traced array needs a square matrix. Use np.linalg.qr.")
    factors, pivots = linalg.lu(*_system(a, check_finite=check_finite))
    return TracedArray.holding(factors), TracedArray.holding(pivots)


@public_override(scipy.linalg.lu_solve)
def lu_solve(
    lu_and_piv: tuple[Any, Any],
    b: Any,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Solve with what `lu_factor` gave.

    >>> lu_solve(lu_factor(np.array([[1.0, 1.0], [2.0, 4.0]])), np.array([3.0, 10.0]))
    array([1., 2.])
    """
    factors, y = _system(lu_and_piv[0], checked(as_traced(b), check_finite), check_finite=False)
    pivots, size = as_traced(lu_and_piv[1]), factors.shape[-1]
    if pivots.shape != factors.shape[:-1] or pivots.dtype.kind not in "iu":
        raise ValueError(f"the pivots must be integers of shape {factors.shape[:-1]}")
    is_valid = (np.arange(size) <= pivots) & (pivots < size)
    p.check(to_operand(is_valid), ValueError, "these pivots did not come from lu_factor")
    (factors, order), y, shape = aligned([factors, convert(pivots.operand, m.INT32)], y)
    factors, flipped = _as_transposed(factors, trans)
    solved = linalg.lu_solve(factors, order, y, flipped=flipped)
    return TracedArray.holding(p.reshape(solved, shape))


@public_override(scipy.linalg.eig)
def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """The eigenvalues and right eigenvectors of a square matrix. `b` and `left` are not traced.

    >>> eig(np.diag([2.0, 3.0]))[0]
    array([2.+0.j, 3.+0.j])
    """
    if b is not None or left:
        raise refusal(
            "scipy.linalg.eig does not support b or left on traced arrays. Use eigh for a "
            "symmetric pair, or else the eigenvalues of solve(b, a)."
        )
    require_default("homogeneous_eigvals", bool(homogeneous_eigvals), False)
    (x,) = _system(a, check_finite=check_finite)
    values, *vectors = general_eigen(TracedArray.holding(x), vectors=bool(right))
    if not right:
        return values
    return values, *(
        vectors if is_complex(x.dtype) else real_if(np.all(values.imag == 0), *vectors)
    )


@public_override(scipy.linalg.eigvals)
def eigvals(
    a: Any,
    b: Any = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """The eigenvalues of a square matrix, as complex numbers. `b` is not traced.

    >>> import funcgrad as fg
    >>> print(fg.grad(lambda k: eigvals(np.array([[0, 1], [-k, 0]])).imag.max())(4.0).round(6))
    0.25
    """
    return eig(
        a, b, right=False, check_finite=check_finite, homogeneous_eigvals=homogeneous_eigvals
    )


@public_override(scipy.linalg.expm)
def expm(A: Any) -> Any:  # noqa: N803 (SciPy's name)
    """The matrix exponential.

    >>> import funcgrad as fg
    >>> turn = np.array([[0.0, -1.0], [1.0, 0.0]])
    >>> print(f"{fg.grad(lambda t: expm(t * turn)[1, 0])(np.pi):.6f}")
    -1.000000
    """
    a = as_traced(A)
    a = a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError(f"expected a square matrix, but the shape is {a.shape}")
    return exponential(a if has_derivative(a.dtype) else a.astype(float))
