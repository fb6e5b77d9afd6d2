"""Contractions. Large matrix products are calls; the rest are sums that fuse with other work."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir import is_real_float
from ...ir.dtypes import sum_dtype
from ...primitives.contraction import Labels, Spec, label_extents, label_groups
from ..loop_ir.expressions import Expr
from .arrays import Formula, MemRef, as_memref, row_major
from .lowering import Lowering, lowers
from .reductions import diagonal_along, fold_looped, fold_unrolled
from .unrolling import MOST_PRODUCTS
from .views import laid_along, spread, transpose

_TERMS_IN_A_BLOCK = 256  # about as many as a matrix product sums apart from the rest


@lowers("contract")
def contract(lowering: Lowering, x: Formula, y: Formula, *, spec: Spec, absorbing: bool) -> Formula:
    extents = label_extents(spec, x, y)
    if 0 in extents.values():
        shape = tuple(extents[label] for label in spec[2])
        return lowering.filled(shape, lowering.algebra.constant(0, x.dtype))
    _, rows, summed, columns = label_groups(spec)
    sides = [math.prod(extents[label] for label in group) for group in (rows, summed, columns)]
    is_thick = min(sides) >= lowering.options.shortest_matmul_side
    is_large = is_thick and math.prod(sides) >= lowering.options.fewest_matmul_products
    is_sparse = absorbing and any(map(_is_diagonal, (x, y), spec, (summed, summed)))
    if is_real_float(x.dtype) and is_large and not is_sparse:
        dtype, wide = x.dtype, sum_dtype(x.dtype, sides[1] // _TERMS_IN_A_BLOCK)
        x, y = (lowering.elementwise("convert", each, dtype=wide) for each in (x, y))
        product = _as_call(lowering, x, y, spec, absorbing)
        return lowering.elementwise("convert", product, dtype=dtype)
    return _as_sum(lowering, x, y, spec, absorbing, is_sparse)


def _is_diagonal(x: Formula, labels: Labels, summed: list[int]) -> bool:
    looped = [label for label, is_looped in zip(labels, x.looped, strict=True) if is_looped]
    loops = [loop for loop, label in enumerate(looped) if label in summed]
    return any(all(diagonal_along(part, loop) for part in x.parts) for loop in loops)


def _as_sum(
    lowering: Lowering, x: Formula, y: Formula, spec: Spec, absorbing: bool, is_sparse: bool
) -> Formula:
    extents, out = label_extents(spec, x, y), spec[2]
    # Loops in the order of the largest array walk its memory, and fuse with its other users.
    by_size = sorted(spec, key=lambda part: math.prod(extents[label] for label in part))[::-1]
    labels = list(dict.fromkeys(label for part in by_size for label in part))
    labels.sort(key=lambda label: label in by_size[0])
    shape = tuple(extents[label] for label in labels)
    looped = lowering.unrolling.looped(shape, MOST_PRODUCTS)
    place = laid_along if is_sparse else spread  # with one term to a sum, little is repeated
    x, y = (
        place(lowering, operand, shape, [labels.index(label) for label in own], looped)
        for operand, own in zip((x, y), spec, strict=False)
    )
    domain = x.domain
    axes = [axis for axis, label in enumerate(labels) if label not in out]
    sums_in_loop = any(looped[axis] for axis in axes)  # then the loop adds NumPy's initial 0.0

    def sum_of_products(numbers: list[int]) -> Expr:
        pairs = [(x.parts[number], y.parts[number]) for number in numbers]
        total: Expr = lowering.algebra.constant(0, x.dtype, absent=absorbing or sums_in_loop)
        for pair in pairs:
            if absorbing:
                total = lowering.apply("add", domain, total, lowering.apply("scale", domain, *pair))
            else:
                total = lowering.apply("multiply_add", domain, *pair, total)
        return total

    result = fold_looped(lowering, fold_unrolled(x, axes, sum_of_products), "add", axes)
    kept = [label for label in labels if label in out]
    return transpose(lowering, result, axes=[kept.index(label) for label in out])


def _as_call(lowering: Lowering, x: Formula, y: Formula, spec: Spec, absorbing: bool) -> Formula:
    extents, (left, right, out) = label_extents(spec, x, y), spec
    batch, rows, summed, columns = label_groups(spec)
    if out[-1] in rows:  # compute the transpose, so that the result is laid out as it is read
        x, y, left, right, rows, columns = y, x, right, left, columns, rows
    order = [out.index(label) for label in batch + rows + columns]
    result = lowering.allocate(tuple(extents[label] for label in out), x.dtype, order)
    stacks = [
        _matrices(lowering, x, left, batch, rows, summed),
        _matrices(lowering, y, right, batch, summed, columns),
        _matrices(lowering, lowering.read(result), out, batch, rows, columns),
    ]
    with lowering.each_matrix(*stacks) as (a, b, c):
        (m, k), (_, n) = a.shape, b.shape
        arguments = [a, b, c, absorbing, m, n, k, *a.strides, *b.strides]
        lowering.call("matmul", arguments, [c], work=m * n * k)
    return lowering.read(result)


def _matrices(
    lowering: Lowering, x: Formula, labels: Labels, batch: list[int], *sides: list[int]
) -> MemRef:
    """The array as a stack of matrices that BLAS can read, copied only if it has to be."""
    order = [labels.index(label) for group in (batch, *sides) for label in group]
    ref = as_memref(x)
    if ref is None:  # stored in its own order, it fuses with whatever else loops over it
        ref = lowering.copy(x, range(len(x.shape)))
    found = _merged(ref.permuted(order), len(batch), len(sides[0]))
    if found is None:
        copied = lowering.copy(lowering.read(ref), order)
        found = _merged(copied.permuted(order), len(batch), len(sides[0]))
    assert found is not None
    return found


def _merged(ref: MemRef, batch_rank: int, row_rank: int) -> MemRef | None:
    shape, strides = list(ref.shape[:batch_rank]), list(ref.strides[:batch_rank])
    for side in (slice(batch_rank, batch_rank + row_rank), slice(batch_rank + row_rank, None)):
        stride = _common_stride(ref.shape[side], ref.strides[side])
        if stride is None:
            return None
        shape.append(math.prod(ref.shape[side]))
        strides.append(stride)
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    if (across == 1 and down >= columns) or (down == 1 and across >= rows):
        return ref._replace(shape=tuple(shape), strides=tuple(strides))
    return None


def _common_stride(shape: Sequence[int], strides: Sequence[int]) -> int | None:
    """The stride of these axes taken as one, if they are evenly spaced."""
    steps = [
        (s, unit) for n, s, unit in zip(shape, strides, row_major(shape), strict=True) if n > 1
    ]
    finest = steps[-1][0]
    return finest if all(stride == finest * unit for stride, unit in steps) else None
