"""The twins of what `np.linalg` has, with SciPy's arguments, and generalised eigenproblems."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np
import scipy.linalg

from ...frontend.numpy.support import frozen, require
from ...frontend.tracer import TracedArray, to_operand
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.errors import refusal, require_default
from ...frontend.tracer.overrides import overrides
from ...ir.dtypes import is_complex
from ...lazy import importing
from ...primitives.linalg import matrices as m
from ...primitives.linalg.triangular import swap_rows
from .._linear_systems import on_matrices
from .._matrix_arguments import Array, floats, in_one_stack, require_square
from ..linalg import lu_factor, solve, solve_triangular

_MOST_DENSE = 64  # rows of a tridiagonal matrix


@overrides(scipy.linalg.inv)
def _inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Array:
    (a,) = floats(a, check_finite=check_finite)
    require_square(a)
    if assume_a is None:
        return np.linalg.inv(a)
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    return solve(a, identity, lower, check_finite=False, assume_a=assume_a)


@overrides(scipy.linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (a,) = floats(a, check_finite=check_finite)
    return np.linalg.det(a.astype(np.result_type(a.dtype, np.float64)))


@overrides(scipy.linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    floats(a, check_finite=check_finite)
    x = as_traced(a)
    if x.ndim == 1 and x.size and ord in (None, 2) and axis is None and not keepdims:
        # BLAS scales, so that no square overflows. A power of two changes no other result.
        largest = np.max(abs(frozen(x)))
        is_extreme = np.isfinite(largest) & (largest > 0) & ((largest > 1e15) | (largest < 1e-15))
        scale = np.where(is_extreme, np.exp2(np.floor(np.log2(largest))), 1)
        return np.linalg.norm(x / scale) * scale
    return np.linalg.norm(x, ord, axis, keepdims)


@overrides(scipy.linalg.lu)
def _lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Array, ...]:
    (a,) = floats(a, check_finite=check_finite)
    if len(set(a.shape[-2:])) > 1:
        raise refusal("scipy.linalg.lu of a traced array needs a square matrix. Use qr.")
    factors, pivots = lu_factor(a, check_finite=False)
    identity = np.eye(a.shape[-1], dtype=a.real.dtype)
    lower, upper = np.tril(factors, -1) + identity, np.triu(factors)
    ones = to_operand(np.broadcast_to(as_traced(identity), a.shape))
    order = TracedArray.holding(swap_rows(pivots.operand, ones, undo=True))
    if permute_l:
        return order @ lower, upper
    return np.argmax(order, axis=-1).astype(np.int32) if p_indices else order, lower, upper


@overrides(scipy.linalg.qr)
def _qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    require_default("scipy.linalg.qr's pivoting", bool(pivoting), False)
    if mode == "raw":
        raise refusal("scipy.linalg.qr's mode='raw' is not supported on traced arrays.")
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    (a,) = floats(a, check_finite=check_finite)
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@overrides(scipy.linalg.svd)
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if not compute_uv:
        return _svdvals(a, check_finite=check_finite)
    # The vectors' signs are the driver's.
    require_default("scipy.linalg.svd's lapack_driver", lapack_driver, "gesdd")
    return tuple(np.linalg.svd(floats(a, check_finite=check_finite)[0], full_matrices))


@overrides(scipy.linalg.svdvals)
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.svdvals(floats(a, check_finite=check_finite)[0])


@overrides(scipy.linalg.pinv)
def _pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = floats(a, check_finite=check_finite)
    rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    message = "atol and rtol values must be positive."
    require(as_traced(rtol >= 0) & (atol is None or atol >= 0), ValueError, message)
    values = np.linalg.svdvals(frozen(a))
    largest = values.max(axis=-1, initial=0)
    cutoff = rtol if atol is None else rtol + atol / np.where(largest > 0, largest, 1)
    inverse = np.linalg.pinv(a, cutoff)
    return (inverse, np.sum(values > (cutoff * largest)[..., None], -1)) if return_rank else inverse


@overrides(scipy.linalg.pinvh)
def _pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = floats(a, check_finite=check_finite)
    return _pinv(_hermitian(a, lower), atol=atol, rtol=rtol, return_rank=return_rank)


@overrides(scipy.linalg.lstsq)
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> tuple[Any, ...]:
    require_default("scipy.linalg.lstsq's lapack_driver", lapack_driver, None, "gelsd", "gelss")
    a, b = floats(a, b, check_finite=check_finite)
    if a.ndim > 2:
        raise refusal("scipy.linalg.lstsq of a traced array takes one matrix. Use vmap.")
    x, residuals, rank, values = np.linalg.lstsq(
        a, b, np.finfo(a.dtype).eps if cond is None else cond
    )
    return x, residuals[0] if b.ndim == 1 and residuals.size else residuals, rank, values


def _hermitian(a: Array, lower: bool) -> Array:
    require_square(a)
    return TracedArray.holding(m.hermitian(a.operand, lower=bool(lower)))


def _scipys_vectors(*matrices: Any, **options: Any) -> list[Any]:
    if not all(np.isfinite(x).all() for x in matrices):
        return [np.nan]
    return [scipy.linalg.eigh(*matrices, **options)[1]]


def _with_signs_of(model: Array, vectors: Array, duals: Array) -> Array:
    """Each of LAPACK's drivers has its own signs, and only running it shows them."""
    overlaps = np.sum(model.conj() * frozen(duals), axis=-2, keepdims=True).real
    return vectors * np.where(overlaps < 0, -1, 1).astype(overlaps.dtype)


@overrides(scipy.linalg.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    require_default("scipy.linalg.eigh's subset_by_value", subset_by_value, None)
    given = floats(*([a] if b is None else [a, b]), check_finite=check_finite)
    require_square(*given)
    (a, *metric), size = in_one_stack(*given), given[0].shape[-1]
    side: Literal["L", "U"] = "L" if lower else "U"
    first, last = (0, size - 1) if subset_by_index is None else map(int, subset_by_index)
    if subset_by_index is not None and not 0 <= first <= last < size:
        raise ValueError(
            f"Requested eigenvalue indices are not valid. Valid range is [0, {size - 1}]"
        )
    if type not in (1, 2, 3):
        raise ValueError('"type" keyword only accepts 1, 2, and 3.')
    reduced = a
    if metric:  # with b = L Lᴴ, an ordinary problem in Lᴴ v or L⁻¹ v
        factor, whole = np.linalg.cholesky(_hermitian(metric[0], lower)), _hermitian(a, lower)
        divide = functools.partial(solve_triangular, factor, lower=True, check_finite=False)
        reduced = (
            divide(divide(whole).mT.conj()) if type == 1 else factor.mT.conj() @ whole @ factor
        )
    if eigvals_only:
        return np.linalg.eigvalsh(reduced, side)[..., first : last + 1].copy()
    values, vectors = (x[..., first : last + 1] for x in np.linalg.eigh(reduced, side))
    duals = vectors
    if metric:
        vectors, duals = (divide(vectors, trans="C"), factor @ vectors)[:: -1 if type == 3 else 1]
    subset = None if subset_by_index is None else (first, last)
    options = {"lower": bool(lower), "type": type, "driver": driver, "subset_by_index": subset}
    (model,) = on_matrices("eigh", _scipys_vectors, a, *metric, like=[vectors], **options)
    return values.copy(), _with_signs_of(model, vectors, duals)


@overrides(scipy.linalg.eigvalsh)
def _eigvalsh(a: Any, b: Any = None, **options: Any) -> Array:
    return _eigh(a, b, eigvals_only=True, **options)


def _by_lapack(a: Any, _: None, **options: Any) -> Any:
    return scipy.linalg.eigh_tridiagonal(a.diagonal(), a.diagonal(1), **options)


@overrides(scipy.linalg.eigh_tridiagonal)
def _eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    with importing:  # scipy.sparse is slow to load
        from .._sparse.eigenpairs import diagonal_matrix, eigenpairs

    require_default("scipy.linalg.eigh_tridiagonal's select", select, "a", "i")
    d, e = floats(d, e, check_finite=check_finite)
    if d.ndim != 1 or e.shape != (len(d) - 1,) or is_complex(d.dtype):
        raise ValueError(
            f"d {d.shape} must be a real vector, with one more element than e {e.shape}"
        )
    first, last = (0, len(d) - 1) if select == "a" else map(int, select_range)
    if not 0 <= first <= last < len(d):
        raise ValueError("select_range out of bounds")
    if eigvals_only and len(d) <= _MOST_DENSE:  # whose higher derivatives hold at repeated values
        return np.linalg.eigvalsh(np.diag(d) + np.diag(e, 1) + np.diag(e, -1))[first : last + 1]
    a = diagonal_matrix(d) + diagonal_matrix(e, 1) + diagonal_matrix(e, -1)
    options = {"select": select, "select_range": (first, last), "tol": tol}
    options |= {"lapack_driver": lapack_driver, "check_finite": check_finite}
    pairs = eigenpairs("eigh_tridiagonal", _by_lapack, last + 1 - first, a, None, options)
    return pairs[0] if eigvals_only else pairs


@overrides(scipy.linalg.eigvalsh_tridiagonal)
def _eigvalsh_tridiagonal(d: Any, e: Any, *args: Any, **kwargs: Any) -> Array:
    return _eigh_tridiagonal(d, e, True, *args, **kwargs)


@overrides(scipy.linalg.polar)
def _polar(a: Any, side: str = "right") -> tuple[Array, Array]:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    (a,) = floats(a)
    u, _, vh = _svd(a, full_matrices=False)
    turn = u @ vh
    return turn, turn.mT.conj() @ a if side == "right" else a @ turn.mT.conj()


@overrides(scipy.linalg.orthogonal_procrustes)
def _orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> Any:  # noqa: N803
    a, b = floats(A, B, check_finite=check_finite)
    if a.ndim < 2 or a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"the shapes of A and B differ ({a.shape} vs {b.shape})")
    u, values, vh = _svd(a.mT.conj() @ b, check_finite=check_finite)
    return u @ vh, values.sum(axis=-1)
