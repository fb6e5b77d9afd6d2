"""np.linalg's solvers and factorisations. Like NumPy, they always compute in double precision."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ... import primitives as p
from ...ir import Operand, type_of
from ...ir.dims import Shape
from ...ir.dtypes import is_complex, real_dtype
from ...primitives import linalg
from ...primitives.linalg import matrices as m
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, deliver, to_operand
from ..tracer.errors import refusal
from ..tracer.operands import common_shape, convert
from ..tracer.overrides import overrides
from .complex_numbers import real_if, squared_magnitude
from .support import require

_FLOAT64 = np.dtype(np.float64)
_ROUNDING = 1e-13  # singular values below this share of the largest are zeros, rounded
_UNSET: Any = object()
_IS_EIG_ALWAYS_COMPLEX = is_complex(np.linalg.eigvals(np.eye(0)).dtype)  # from NumPy 2.5

# NumPy does not export the types of its results.
_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(0)))
_EigResult: Any = type(np.linalg.eig(np.eye(0)))
_EighResult: Any = type(np.linalg.eigh(np.eye(0)))
_SVDResult: Any = type(np.linalg.svd(np.eye(0)))
_QRResult: Any = type(np.linalg.qr(np.eye(0)))


def _widened(a: Any, *others: Any) -> Operand:
    """In double precision, and complex if any of the arrays is."""
    x = to_operand(a)
    return convert(x, np.result_type(_FLOAT64, x.dtype, *[as_traced(y).dtype for y in others]))


def _matrices(a: Any, *others: Any, square: bool = False) -> Operand:
    x = _widened(a, *others)
    if x.ndim < 2:
        raise LinAlgError(f"a matrix needs at least two dimensions, but the shape is {x.shape}")
    if square and x.shape[-2] != x.shape[-1]:
        raise LinAlgError(f"the last two dimensions must be square, but the shape is {x.shape}")
    return x


def _result(x: Operand, *inputs: Any) -> Any:
    is_single = all(real_dtype(as_traced(each).dtype) == np.float32 for each in inputs)
    single = np.dtype(np.complex64 if is_complex(x.dtype) else np.float32)
    return TracedArray.holding(convert(x, single) if is_single else x)


def require_regular(triangular: Operand) -> None:
    is_regular: Any = p.Term(m.diagonal(triangular)) != 0
    message = "Singular matrix. Regularise it, or use np.linalg.lstsq."
    p.check(is_regular.operand, LinAlgError, message)


def regular_factors(a: Operand) -> linalg.Factored:
    factored = linalg.factored(a)
    require_regular(factored.factors)
    return factored


def definite_factor(a: Operand, *, lower: bool) -> Operand:
    """The Cholesky factor that fills the same triangle as is read."""
    factor = linalg.cholesky(a if lower else m.transposed(a))
    fails = p.Term(m.diagonal(factor)) <= 0  # as in NumPy, a NaN passes
    message = "Matrix is not positive definite. Adding a little to its diagonal may help."
    p.check((~fails).operand, LinAlgError, message)
    return factor if lower else m.transposed(factor)


def aligned(a: Sequence[Operand], b: Operand) -> tuple[list[Operand], Operand, Shape]:
    """Broadcast a matrix, or its parts, with a right-hand side, which is made a matrix too.

    The shape is that of the solution.
    """
    shape, is_vector = a[0].shape, b.ndim == 1
    if not b.ndim or b.shape[-1 if is_vector else -2] != shape[-1]:
        raise ValueError(f"shapes {shape} and {b.shape} are incompatible as matrix and right side")
    b = p.reshape(b, (*b.shape, 1)) if is_vector else b
    batch = common_shape(shape[:-2], b.shape[:-2])
    b = p.broadcast(b, (*batch, *b.shape[-2:]))
    parts = [p.broadcast(x, (*batch, *x.shape[len(shape) - 2 :])) for x in a]
    return parts, b, b.shape[:-1] if is_vector else b.shape


def solution(a: linalg.Factored, b: Operand, *, flipped: bool = False) -> Operand:
    parts, b, shape = aligned(a, b)
    return p.reshape(linalg.solve(linalg.Factored(*parts), b, flipped=flipped), shape)


@overrides(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    factored = regular_factors(_matrices(a, b, square=True))
    return _result(solution(factored, _widened(b, a)), a, b)


@overrides(np.linalg.inv)
def inv(a: Any) -> Any:
    return _result(linalg.inverse(regular_factors(_matrices(a, square=True))), a)


@overrides(np.linalg.det)
def det(a: Any) -> Any:
    return _result(linalg.determinant(linalg.factored(_matrices(a, square=True))), a)


@overrides(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    factored = linalg.factored(_matrices(a, square=True))
    sign = linalg.determinant_sign(factored.factors, factored.pivots)
    logarithm = linalg.log_determinant(factored)
    if is_complex(sign.dtype):  # which turns with the logarithm's imaginary part
        angle = p.Term(p.imag(logarithm))
        turn = convert((angle - p.Term(p.stop_gradient(angle.operand))).operand, sign.dtype)
        sign = (p.Term(sign) * np.exp(p.Term(turn) * 1j)).operand
    return _SlogdetResult(_result(sign, a), _result(p.real(logarithm), a))


@overrides(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    return _result(definite_factor(_matrices(a, square=True), lower=not upper), a)


@overrides(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "full", "f", "economic", "e"):
        raise refusal(f"qr's mode={mode!r} is not supported on traced arrays. Use 'reduced'.")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode {mode!r}")
    q, r = (_result(x, a) for x in linalg.qr(_matrices(a), full=mode == "complete"))
    return r if mode == "r" else _QRResult(q, r)


def _require_converged(a: Operand, values: Operand, what: str) -> None:
    """NumPy raises for a NaN in the matrix, and gives NaN for an infinity."""
    has_infinity = np.isinf(TracedArray.holding(a)).any(axis=(-2, -1))
    holds = has_infinity | ~np.isnan(TracedArray.holding(values)).any(axis=-1)
    p.check(to_operand(holds), LinAlgError, f"{what} did not converge. Look for NaN in the matrix.")


def _eigen(a: Any, side: str, *, vectors: bool) -> list[Any]:
    if side.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    x = _matrices(a, square=True)
    results = linalg.eigh(x, lower=side.upper() == "L", vectors=vectors)
    if x.shape[-1] > 2:  # LAPACK solves smaller ones in closed form, and passes a NaN on
        _require_converged(x, results[0], "Eigenvalues")
    return [_result(each, a) for each in results]


@overrides(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:  # noqa: N803 (NumPy's name)
    return _EighResult(*_eigen(a, UPLO, vectors=True))


@overrides(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:  # noqa: N803 (NumPy's name)
    return _eigen(a, UPLO, vectors=False)[0]


def general_eigen(a: Any, *, vectors: bool) -> list[Any]:
    """The eigenvalues, and perhaps the vectors, as complex arrays."""
    x = _matrices(a, square=True)
    require(np.isfinite(TracedArray.holding(x)), LinAlgError, "Array must not contain infs or NaNs")
    results = linalg.eig(x, vectors=vectors)
    _require_converged(x, results[0], "Eigenvalues")
    return [_result(each, a) for each in results]


def _as_numpy_types_them(a: Any, values: Any, *vectors: Any) -> tuple[Any, ...]:
    if _IS_EIG_ALWAYS_COMPLEX or is_complex(as_traced(a).dtype):
        return values, *vectors
    return real_if(np.all(values.imag == 0), values, *vectors)


@overrides(np.linalg.eig)
def eig(a: Any) -> Any:
    return _EigResult(*_as_numpy_types_them(a, *general_eigen(a, vectors=True)))


@overrides(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    return _as_numpy_types_them(a, *general_eigen(a, vectors=False))[0]


def _singular(a: Operand, *, full: bool = False, vectors: bool = True) -> list[Operand]:
    results = linalg.svd(a, full=full, vectors=vectors)
    _require_converged(a, results[vectors], "SVD")
    return results


def _as_read(a: Any, hermitian: bool) -> Operand:
    return m.hermitian(_matrices(a, square=True), lower=True) if hermitian else _matrices(a)


@overrides(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian and compute_uv:
        raise refusal("svd's vectors are not supported with hermitian=True. Use np.linalg.eigh.")
    factors = _singular(_as_read(a, hermitian), full=bool(full_matrices), vectors=bool(compute_uv))
    results = [_result(x, a) for x in factors]
    return _SVDResult(*results) if compute_uv else results[0]


@overrides(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _pseudoinverse(a: Operand, cutoff: Any) -> tuple[Any, Any]:
    """The pseudoinverse without singular values up to `cutoff` of the largest, and its rank."""

    def truncated(a: Operand) -> tuple[Any, Any, Any]:
        u, s, vh = map(TracedArray.holding, _singular(a))
        largest = s.max(axis=-1, keepdims=True, initial=0)
        dropped = s <= as_traced(cutoff)[..., None] * largest
        loses_much = (dropped & (s > _ROUNDING * largest)).any(axis=-1)[..., None, None]
        weights: Any = np.where(dropped, 0, 1 / s)
        return (
            vh.mT.conj() @ (weights[..., None] * u.mT.conj()),
            (~dropped).sum(axis=-1),
            loses_much,
        )

    fixed = p.stop_gradient(a)
    value, rank, loses_much = truncated(fixed)
    smooth = TracedArray.holding(
        linalg.as_pseudoinverse(p.broadcast(a, value.mT.shape), value.operand)
    )
    if not isinstance(cutoff, TracedArray) and np.all(np.less_equal(cutoff, _ROUNDING)):
        return smooth, rank
    # Dropping values that are not zeros changes the derivative: the singular vectors give it.
    moving = np.where(loses_much, TracedArray.holding(a), TracedArray.holding(fixed))
    return np.where(loses_much, truncated(to_operand(moving))[0], smooth), rank


@overrides(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    x = _as_read(a, hermitian)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rtol is None:
        rcond = max(x.shape[-2:]) * np.finfo(as_traced(a).dtype).eps
    elif rcond is None:
        rcond = 1e-15 if rtol is _UNSET else rtol
    return _result(to_operand(_pseudoinverse(x, rcond)[0]), a)


@overrides(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    """The residuals' shape cannot follow the rank, so they are NaN where NumPy's are empty."""
    x, right = _matrices(a, b), TracedArray.holding(_widened(b, a))
    if x.ndim != 2 or right.ndim not in (1, 2) or len(right) != x.shape[0]:
        raise LinAlgError(f"Incompatible dimensions {x.shape} and {right.shape}")
    (height, width), eps = x.shape, np.finfo(float).eps
    if rcond is None:
        rcond = eps * max(height, width)
    is_usable = (rcond > 0) & (rcond < 1)  # LAPACK takes any other for the unit roundoff
    inverse, rank = _pseudoinverse(x, np.where(is_usable, rcond, eps / 2))
    matrix, fit = TracedArray.holding(x), inverse @ right
    fit = fit + inverse @ (right - matrix @ fit)  # refined, as an inverse leaves a large residual
    squares = np.where(
        rank == width, squared_magnitude(right - matrix @ fit).sum(axis=0), np.nan
    ).ravel()
    (values,) = _singular(x, vectors=False)
    residuals = squares if height > width else squares[:0]
    results = [_result(to_operand(each), a, b) for each in (fit, residuals)]
    return *results, rank.astype(np.int32), _result(values, a, b)


@overrides(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    _matrices(a, square=True)
    if not hasattr(n, "__index__"):
        raise TypeError("exponent must be an integer")
    exponent = n.__index__()
    base = inv(a) if exponent < 0 else as_traced(a)
    if exponent == 0:
        return TracedArray.holding(m.identity(type_of(base.operand)))
    power = base
    for bit in f"{abs(exponent):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


@overrides(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    factors: list[Any] = [as_traced(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(factors[0], factors[1], out=out)
    first, *middle, last = factors
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in middle):
        raise LinAlgError(
            "only the first and last arrays may be vectors, and the rest are matrices"
        )
    for left, right in itertools.pairwise(factors):
        if left.shape[-1] != right.shape[0]:
            raise ValueError(f"shapes {left.shape} and {right.shape} not aligned")
    count = len(factors)
    labels = [[k, k + 1] for k in range(count)]
    labels[0], labels[-1] = labels[0][2 - first.ndim :], labels[-1][: last.ndim]
    arguments = [item for pair in zip(factors, labels, strict=True) for item in pair]
    return deliver(np.einsum(*arguments, labels[0][:-1] + labels[-1][1:]), out)
