"""Each primitive as calls of LAPACK or BLAS."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from .... import primitives as p
from ....ir import ArrayType, Operand
from ....lazy import importing
from ....primitives.elementwise import Term, where
from ....primitives.linalg.matrices import INT32, triangle
from ....primitives.linalg.qr import qr_p
from ....primitives.linalg.spectral import svd_p
from ....primitives.linalg.triangular import substitution_step
from ..arrays import Formula, MemRef, as_memref
from ..lowering import Lowering
from .calls import (
    anywhere,
    call,
    copied_matrices,
    everywhere,
    inlined,
    new_matrices,
    new_status,
    new_vectors,
    spoil_on_failure,
)

_BLOCK = 64  # workspace for each row: no blocked routine asks for more


def _workspace(lowering: Lowering, size: int, like: Formula | None = None) -> tuple[MemRef, int]:
    """Room for floats of the dtype of `like`, or else for integers, and its size."""
    return lowering.allocate((size,), INT32 if like is None else like.dtype), size


def _fortran_pivots(lowering: Lowering, pivots: Formula) -> MemRef:
    """The pivots counted from one. One that would take LAPACK out of the matrix swaps nothing."""

    def safe(pivots: Operand) -> Operand:
        given, own = Term(pivots), Term(p.convert(p.iota(pivots.shape, pivots.ndim - 1), INT32))
        return (where((own < given) & (given < pivots.shape[-1]), given, own) + 1).operand

    return lowering.copy(inlined(lowering, safe, pivots), range(len(pivots.shape)))


def lu(lowering: Lowering, a: Formula) -> list[Formula]:
    n, status = a.shape[-1], new_status(lowering)
    factors, pivots = copied_matrices(lowering, a), new_vectors(lowering, a.shape[:-1], INT32)
    with lowering.each_matrix(factors, pivots) as (matrix, order):
        call(lowering, "getrf", n, n, matrix, n, order, status, writes=[matrix, order, status])
    from_zero = inlined(lowering, lambda x: (Term(x) - 1).operand, lowering.read(pivots))
    return [lowering.read(factors), from_zero]


def inverse(lowering: Lowering, a: Formula, factors: Formula, pivots: Formula) -> Formula:
    n, status, result = a.shape[-1], new_status(lowering), copied_matrices(lowering, factors)
    work = _workspace(lowering, _BLOCK * n, a)
    with lowering.each_matrix(result, _fortran_pivots(lowering, pivots)) as (x, order):
        call(lowering, "getri", n, x, n, order, *work, status, writes=[x, work[0], status])
        spoil_on_failure(lowering, status, x)
    return lowering.read(result)


def swap_rows(lowering: Lowering, pivots: Formula, b: Formula, *, undo: bool) -> Formula:
    (n, k), result = b.shape[-2:], copied_matrices(lowering, b)
    with lowering.each_matrix(result, _fortran_pivots(lowering, pivots)) as (x, order):
        call(lowering, "laswp", k, x, n, 1, n, order, -1 if undo else 1, writes=[x])
    return lowering.read(result)


def _readable(lowering: Lowering, a: Formula) -> MemRef:
    """Square matrices in C or Fortran order, copied only if they are in neither."""
    ref = as_memref(a)
    if ref is not None and min(ref.strides[-2:]) == 1 and max(ref.strides[-2:]) >= a.shape[-1]:
        return ref
    return copied_matrices(lowering, a)


def triangular_solve(
    lowering: Lowering, a: Formula, b: Formula, *, lower: bool, unit: bool, absorbing: bool
) -> Formula:
    (n, k), stack, result = b.shape[-2:], _readable(lowering, a), copied_matrices(lowering, b)
    is_flipped, step = stack.strides[-2] != 1, max(stack.strides[-2:])
    flags = "L" if lower != is_flipped else "U", "T" if is_flipped else "N", "U" if unit else "N"
    with lowering.each_matrix(result, stack) as (x, matrix):
        if k == 1:
            call(lowering, "trsv", *flags, n, matrix, step, x, 1, writes=[x])
        else:
            call(
                lowering, "trsm", "L", *flags, n, k, a.dtype.type(1), matrix, step, x, n, writes=[x]
            )
    if absorbing:
        substitute = functools.partial(substitution_step, lower=lower, unit=unit)
        with lowering.only_if(anywhere(lowering, "isnan", result)):
            lowering.write(result, b)
            with lowering.counting(n) as count:
                operands = lowering.read(stack), lowering.read(result), lowering.scalar(count)
                lowering.assign([result], [inlined(lowering, substitute, *operands)])
    return lowering.read(result)


def _triangle(lowering: Lowering, ref: MemRef, *, lower: bool) -> Formula:
    """One triangle, stored: a mask that is left in a formula costs each reader a copy."""
    masked = inlined(lowering, functools.partial(triangle, lower=lower), lowering.read(ref))
    return lowering.read(copied_matrices(lowering, masked))


def cholesky(lowering: Lowering, a: Formula) -> list[Formula]:
    n, status, factor = a.shape[-1], new_status(lowering), copied_matrices(lowering, a)
    with lowering.each_matrix(factor) as (matrix,):
        call(lowering, "potrf", "L", n, matrix, n, status, writes=[matrix, status])
    return [_triangle(lowering, factor, lower=True)]


def qr(lowering: Lowering, a: Formula, *, full: bool) -> list[Formula]:
    (height, width), status = a.shape[-2:], new_status(lowering)
    q_type, r_type = qr_p.infer(ArrayType(a.shape, a.dtype), full=full)
    count, kept = min(height, width), q_type.shape[-1]
    packed, q = copied_matrices(lowering, a), new_matrices(lowering, *q_type)
    weights, _ = _workspace(lowering, count, a)
    work = _workspace(lowering, min(_BLOCK, count) * max(kept, width), a)
    with lowering.each_matrix(packed, q) as (matrix, basis):
        rest, scratch = (height, weights, *work, status), [weights, work[0], status]
        call(lowering, "geqrf", height, width, matrix, *rest, writes=[matrix, *scratch])
        reflectors = range(height), range(count)
        lowering.write(basis.window(reflectors), lowering.read(matrix.window(reflectors)))
        call(lowering, "orgqr", height, kept, count, basis, *rest, writes=[basis, *scratch])
    top = packed.window([range(n) for n in r_type.shape])
    return [lowering.read(q), _triangle(lowering, top, lower=False)]


@contextlib.contextmanager
def _iterating(lowering: Lowering, matrix: MemRef, results: list[MemRef]) -> Iterator[MemRef]:
    """Wrap an iterative routine, which may fail, or hang on a matrix that is not finite."""
    status = lowering.copy(lowering.scalar(lowering.algebra.constant(1, INT32)))
    with lowering.only_if(everywhere(lowering, "isfinite", matrix)):
        yield status
    spoil_on_failure(lowering, status, *results)


def eigh(lowering: Lowering, a: Formula, *, lower: bool, vectors: bool) -> list[Formula]:
    n, stack = a.shape[-1], copied_matrices(lowering, a)
    values = new_vectors(lowering, a.shape[:-1], a.dtype)
    work = _workspace(lowering, 1 + (6 + _BLOCK) * n + 2 * n * n * vectors, a)
    integers = _workspace(lowering, 3 + 5 * n)
    flags = "V" if vectors else "N", "L" if lower else "U"
    with (
        lowering.each_matrix(stack, values) as (v, w),
        _iterating(lowering, v, [v, w]) as status,
    ):
        writes = [v, w, work[0], integers[0], status]
        call(lowering, "syevd", *flags, n, v, n, w, *work, *integers, status, writes=writes)
    return [lowering.read(ref) for ref in (values, stack)[: 1 + vectors]]


def svd(lowering: Lowering, a: Formula, *, full: bool, vectors: bool) -> list[Formula]:
    (height, width), count = a.shape[-2:], min(a.shape[-2:])
    types = svd_p.infer(ArrayType(a.shape, a.dtype), full=full, vectors=vectors)
    results = [
        (new_matrices if type.ndim == len(a.shape) else new_vectors)(lowering, *type)
        for type in types
    ]
    with importing:
        from scipy.linalg import lapack
    size, _ = lapack.dgesdd_lwork(height, width, compute_uv=vectors, full_matrices=full)
    work = _workspace(lowering, int(size), a)
    integers, _ = _workspace(lowering, 8 * count)
    with (
        lowering.each_matrix(copied_matrices(lowering, a), *results) as (matrix, *factors),
        _iterating(lowering, matrix, factors) as status,
    ):
        u, s, vh = factors if vectors else factors * 3  # unwanted vectors are never written
        job = ("A" if full else "S") if vectors else "N"
        arguments = job, height, width, matrix, height, s, u, height, vh, vh.shape[0]
        writes = [matrix, *factors, work[0], integers, status]
        call(lowering, "gesdd", *arguments, *work, integers, status, writes=writes)
    return [lowering.read(ref) for ref in results]
