"""Sparse direct solvers. SuperLU factorises once, for the value and for every derivative."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from ...frontend.numpy.support import require
from ...frontend.tracer import TracedArray, to_operand
from ...frontend.tracer import sparse as traced
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.errors import located, refusal
from ...frontend.tracer.overrides import Function, overrides
from ...frontend.tracer.sparse import entries as e
from ...frontend.tracer.sparse import is_any_sparse
from ...frontend.tracer.sparse.boundary import sum_duplicates
from ...frontend.tracer.sparse.stored import operand_of
from ...ir import current_source, type_of
from ...primitives.routine import Routine
from ...solvers.superlu import Factoriser, Solve, on_rows
from .._linear_systems import Array, run, solve_linear
from .calls import sparse_override

Reaction = Literal["raise", "warn", "ignore"]  # to a singular matrix, whose solutions are NaN


@dataclass(frozen=True, repr=False)
class _IsRegular(Routine):
    factorise: Factoriser

    def __call__(self, data: Any) -> list[Any]:
        return [self.factorise(data) is not None]


@dataclass(frozen=True, repr=False)
class _Unchanged(Routine):
    def __call__(self, data: Any) -> list[Any]:
        return [data]


@dataclass(frozen=True, repr=False)
class _SolveWith(Routine):
    """For the factors of a plain matrix."""

    factors: Any
    trans: str
    takes_stacks = True

    def __call__(self, b: Any) -> list[Any]:
        return [on_rows(self.factors, b, self.trans)]


def _in_direction(name: str, matvec: Any, solve: Any, rhs: Any, trans: str, like: Any) -> Array:
    """Solve for a vector or for columns, with a matrix of the shape and dtype of `like`."""
    b = as_traced(rhs)
    if trans not in ("N", "T", "H"):
        raise located(ValueError("trans must be N, T, or H"))
    if b.ndim not in (1, 2) or len(b) != like.shape[0]:
        raise located(ValueError(f"b of shape {b.shape} is of incompatible size"))
    b = b.astype(like.dtype, casting="safe").T
    if trans == "H":
        return _in_direction(name, matvec, solve, b.T.conj(), "T", like).conj()
    forwards, backwards = "NT" if trans == "N" else "TN"
    maps = (lambda x: matvec(x, trans), lambda y: solve(y, forwards), lambda y: solve(y, backwards))
    return solve_linear(name, *maps, b).T.copy()


class TracedLU:
    """Stands for a `SuperLU` object."""

    def __init__(self, function: Function, a: e.Entries, options: Any, singular: Reaction) -> None:
        if len(a.shape) != 2 or a.shape[0] != a.shape[1]:
            raise ValueError(f"can only factor square matrices, but the shape is {a.shape}")
        self.dtype = np.result_type(np.float32, a.data.dtype)
        a = e.distinct(e.converted(a, sparse.csc_array)).mapped(lambda x: x.astype(self.dtype))
        self.shape, self._name, self._matrix = a.shape, function.__name__, a
        given = {name: x for name, x in options.items() if x is not None}
        fixed = ((k, tuple(x.items()) if k == "options" else x) for k, x in given.items())
        self._factorise = Factoriser(function, a.layout, tuple(fixed))
        self._source = current_source() if singular == "warn" else None
        if singular == "raise":
            (is_regular,) = run(_IsRegular(self._name, self._factorise), a.data, like=[np.True_])
            require(is_regular, RuntimeError, "Factor is exactly singular")

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        layout, data = self._matrix

        def matvec(x: Array, trans: str) -> Array:
            entries = data
            if self._name == "spilu":  # which inverts some other matrix, so refuse a derivative
                operand = to_operand(data)
                (operand,) = _Unchanged("spilu").apply([operand], [type_of(operand)])
                entries = TracedArray.holding(operand)
            if trans == "N":
                return e.times_dense(e.Entries(layout, entries), x.T, on_left=True).T
            return e.times_dense(e.Entries(layout, entries), x, on_left=False)

        def solve(b: Array, trans: str) -> Array:
            routine = Solve(self._name, self._factorise, trans, self._source)
            return run(routine, data, b, like=[b])[0]

        return _in_direction(self._name, matvec, solve, rhs, trans, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(linalg.SuperLU, name):
            raise AttributeError(f"'SuperLU' object has no attribute {name!r}")
        raise refusal(
            f"SuperLU.{name} is not supported for a matrix with traced entries. Use .solve, or "
            "factorise .toarray() with scipy.linalg."
        )


def entries_of(matrix: Any) -> e.Entries:
    if isinstance(given := operand_of(matrix), e.Entries):
        return given
    numbering = e.Numbering()
    return numbering.read(sparse.csc_array(numbering.stand_in(given)))


@sparse_override(linalg.splu, linalg.spilu)
def _factorisation(function: Function, /, *args: Any, **kwargs: Any) -> TracedLU:
    options = inspect.signature(function).bind(*args, **kwargs).arguments
    matrix = options.pop("A")
    if is_any_sparse(matrix) and matrix.format == "csc":
        sum_duplicates(matrix)
    return TracedLU(function, entries_of(matrix), e.known_places(options), "raise")


@sparse_override(linalg.factorized)
def _factorized(_: Function, A: Any) -> Any:  # noqa: N803 (SciPy's name)
    return _factorisation(linalg.splu, A).solve


def _solution(a: e.Entries, b: Any, options: Any) -> Array:
    dtype = np.result_type(np.float32, a.data.dtype, b.dtype)
    factors = TracedLU(linalg.splu, a.mapped(lambda x: x.astype(dtype)), options, "warn")
    return factors.solve(b)


@sparse_override(linalg.spsolve)
def _spsolve(
    _: Function,
    A: Any,  # noqa: N803 (SciPy's name)
    b: Any,
    permc_spec: Any = None,
    use_umfpack: bool = True,
) -> Any:
    if is_any_sparse(A) and A.format in ("csr", "csc"):
        sum_duplicates(A)
    right = operand_of(b)
    right = e.dense(right) if isinstance(right, e.Entries) else as_traced(right)
    is_vector = right.ndim == 1 or right.shape[1:] == (1,)
    x = _solution(entries_of(A), right.ravel() if is_vector else right, {"permc_spec": permc_spec})
    if is_vector or not is_any_sparse(b):
        return x
    is_matrix = is_any_sparse(A) and operand_of(A).layout.is_matrix
    kind = sparse.csc_matrix if is_matrix else sparse.csc_array
    return traced.TracedSparse(e.converted(entries_of(x), kind))


@sparse_override(linalg.spsolve_triangular)
def _spsolve_triangular(
    _: Function,
    A: Any,  # noqa: N803 (SciPy's name)
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,  # noqa: N803
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    if overwrite_A and isinstance(A, traced.TracedSparse):
        A.lose_order()
    offset, triangle = int(unit_diagonal), sparse.tril if lower else sparse.triu
    a = traced.TracedSparse(
        e.reshaped(entries_of(A), lambda x: triangle(x, -offset if lower else offset))
    )
    if unit_diagonal:
        a = a + sparse.eye_array(a.shape[0], dtype=a.dtype)
    require(
        a.diagonal().astype(bool), np.linalg.LinAlgError, "A is singular: zero entry on diagonal."
    )
    return _solution(a.entries, as_traced(b), {"permc_spec": "NATURAL", "diag_pivot_thresh": 0})


@overrides(linalg.SuperLU, when="owner")
def _solve_with_plain_factors(method: Any, rhs: Any, trans: str = "N") -> Array:
    factors = method.__self__

    def solve(b: Array, trans: str) -> Array:
        return run(_SolveWith("SuperLU.solve", factors, trans), b, like=[b])[0]

    like = factors.solve(np.zeros((factors.shape[0], 0), np.float32))  # it shows no dtype
    # Only a derivative in the matrix would need its product, and this one is a constant.
    return _in_direction("SuperLU.solve", lambda x, _: x, solve, rhs, trans, like)
