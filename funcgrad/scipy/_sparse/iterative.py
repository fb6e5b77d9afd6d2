"""Krylov solvers. SciPy iterates, and a derivative is one more solve by the same method."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import norm
from scipy.sparse import linalg

from ...frontend.rewriter import rewritten
from ...frontend.rewriter.numpy_calls import call_library
from ...frontend.staging.closure import Closure, convert_closure
from ...frontend.staging.implicit import solved
from ...frontend.staging.linear_system import is_linear, transposed
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.errors import located, refusal
from ...frontend.tracer.overrides import Function, name_of, overrides
from ...frontend.tracer.sparse import as_traced_sparse, is_any_sparse
from ...frontend.tracer.sparse.dense_matrix import without_matrix
from ...solvers.support import undefined_unless
from .._linear_systems import Array, solve_linear
from .._solver_calls import as_options, in_scipy, refuse_options, solver_override

_SYMMETRIC = (linalg.cg, linalg.minres)
_RESTARTS = 3
_TOLERANCE = 1e-8  # for a derivative, where the value's own is only absolute


@overrides(linalg.LinearOperator, when="called")
def _linear_operator(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy finds the dtype by calling `matvec`, whose result may be traced."""
    given = (
        dict(zip(["shape", "matvec", "rmatvec", "matmat", "dtype"], args, strict=False)) | kwargs
    )
    if given.get("dtype") is None and len(args) < 5 and {"shape", "matvec"} <= given.keys():
        image = rewritten(given["matvec"])(np.zeros(given["shape"][-1], np.int8))
        kwargs["dtype"] = as_traced(image).dtype
    return call_library(kind, *args, **kwargs)


def _as_operator(solver: Function, a: Any, like: Array) -> Any:
    """A sparse matrix, a dense one or a closure: each is a tree of arrays."""
    if a is None or is_any_sparse(a):
        return a if a is None else as_traced_sparse(a)
    if not isinstance(a, linalg.LinearOperator):
        return np.atleast_2d(as_traced(without_matrix(a)))
    if type(a).__name__ == "MatrixLinearOperator":
        return _as_operator(solver, a.A, like)  # type: ignore[attr-defined]
    matvec = vars(a).get("_CustomLinearOperator__matvec_impl")
    if matvec is None and type(a).__module__.startswith("scipy"):
        raise refusal(
            f"{name_of(solver)} does not support sums or products of LinearOperators when its "
            "problem depends on a traced value. Write one LinearOperator with the whole matvec."
        )

    def product(x: Array) -> Array:
        image = rewritten(matvec or a._matvec)(x)  # type: ignore[attr-defined]
        return as_traced(image).astype(x.dtype, casting="same_kind").reshape(x.shape)

    return convert_closure(solver.__name__, product, like)


def _times(a: Any, x: Array) -> Array:
    return a(x) if isinstance(a, Closure) else (a @ x).astype(x.dtype)


def _flipped(a: Any, like: Array, *, may_stay: bool) -> Any:
    """The transpose. A function that has none by construction `may_stay`, as if symmetric."""
    if not isinstance(a, Closure):
        return a if a is None else a.T
    if may_stay and not is_linear(a, like):
        return convert_closure("the transpose", lambda x: a(x.conj()).conj(), like)
    return transposed(a)


def _for_scipy(a: Any, b: Array) -> Any:
    return linalg.LinearOperator((len(b),) * 2, a, dtype=b.dtype) if isinstance(a, Closure) else a


def _iterate(solver: Function, a: Any, b: Array, x0: Any, m: Any, options: Any) -> tuple[Any, Any]:
    def run(data: Any) -> tuple[Any, Any]:
        a, b, x0, m, options = data
        x, info = solver(_for_scipy(a, b), b, x0, M=_for_scipy(m, b), **options)
        return x.astype(b.dtype), np.int64(info)

    return in_scipy(run, (b, np.int64(0)), (a, b, x0, m, as_options(options)))


@np.errstate(all="ignore")
def _solve_or_nan(solver: Function, data: Any) -> Array:
    """A solution that its true residual confirms, which a solver's own test does not.

    That test can pass on a singular system. And `cg` may solve a matrix that is not quite
    symmetric, as after a boundary condition, and then fail on its transpose.
    """
    a, b, m, options = data
    a, m, rtol = _for_scipy(a, b), _for_scipy(m, b), options["rtol"]
    x, residual, whole = np.zeros_like(b), b, norm(b, check_finite=False)
    for method, given in [(solver, options)] * _RESTARTS + [(linalg.lgmres, {"rtol": rtol})]:
        if not (size := norm(residual, check_finite=False)) > 2 * rtol * whole:
            break
        # Scaled, since SciPy's tests for a breakdown are absolute.
        trial = x + size * method(a, residual / size, M=m, **given)[0]
        if norm(left := b - a @ trial, check_finite=False) < size:
            x, residual = trial, left
        if norm(residual, check_finite=False) <= _rounding(b) * whole:
            break
    is_solved = norm(residual, check_finite=False) <= max(2 * rtol, _rounding(b)) * whole
    return x.astype(b.dtype) if is_solved and np.isfinite(whole) else np.full_like(b, np.nan)


def _rounding(b: Array) -> float:
    """The relative residual that rounding may leave in a badly conditioned system."""
    return float(np.finfo(b.dtype).eps) ** 0.4


@solver_override(
    linalg.bicgstab, linalg.cg, linalg.cgs, linalg.gmres, linalg.lgmres, linalg.minres, linalg.tfqmr
)
def _krylov(solver: Function, A: Any, b: Any, x0: Any, M: Any, **options: Any) -> Any:  # noqa: N803
    refuse_options(solver, {name: options.get(name) for name in ("callback", "shift", "outer_v")})
    b, shape = as_traced(without_matrix(b)), A.shape if hasattr(A, "shape") else as_traced(A).shape
    if len(shape) != 2 or shape[0] != shape[1]:
        raise located(ValueError(f"expected square matrix, but got shape={shape}"))
    if b.shape not in ((shape[0],), (shape[0], 1)):
        raise located(ValueError(f"shapes of A {shape} and b {b.shape} are incompatible"))
    b = b.ravel().astype(np.result_type(np.float32, getattr(A, "dtype", float), b.dtype))
    a, m = (_as_operator(solver, x, b) for x in (A, M))
    if not (x0 is None or isinstance(x0, str)):
        x0 = as_traced(x0)

    def find(data: Any) -> Any:
        a, b, x0, m, options = data
        return _iterate(solver, a, b, x0, m, options)

    def correction(found: Any, data: Any, moved: Any) -> Any:
        (x, info), (a, _, _, m, given) = found, data
        # The value's guess, absolute tolerance and count of steps do not suit another right side.
        rtol = as_traced(given.get("rtol", 1e-5))
        suited = {k: x for k, x in given.items() if k not in ("atol", "maxiter")}
        suited["rtol"] = np.where(rtol > 0, rtol, _TOLERANCE)
        if given.get("maxiter") is not None:
            suited["maxiter"] = np.maximum(as_traced(given["maxiter"]), 10 * len(x))

        def inverse(a: Any, m: Any, y: Array) -> Array:
            return in_scipy(partial(_solve_or_nan, solver), y, (a, y, m, as_options(suited)))

        def transposed_inverse(y: Array) -> Array:
            flipped = _flipped(a, y, may_stay=solver in _SYMMETRIC)
            return inverse(flipped, _flipped(m, y, may_stay=True), y)

        maps = lambda y: _times(a, y), lambda y: inverse(a, m, y), transposed_inverse
        step = solve_linear(solver.__name__, *maps, moved[1] - _times(moved[0], x))
        return undefined_unless(info == 0, step, data[:2], moved[:2])

    def refined(found: Any, data: Any) -> Any:
        return found[0] + correction(found, data, data)

    x, info = solved(solver.__name__, find, correction, (a, b, x0, m, options), (), refined)
    info.weak = True
    # In single precision, some of them give a result in double.
    model = solver(np.eye(1, dtype=b.dtype), np.ones(1, b.dtype))[0]
    return x.astype(model.dtype, copy=False), info
