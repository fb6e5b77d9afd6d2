"""Large matrix products, by our own routine or by BLAS."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...ir.dtypes import sum_dtype
from ...primitives.contraction import Labels, Spec, label_extents, label_groups
from ..loop_ir.algebra import as_masked
from ..loop_ir.expressions import Affine, Load
from ..loop_ir.product import Groups, Product
from ..passes.products import layout, sides
from .arrays import Formula, MemRef, as_memref, row_major
from .contraction import contract, is_sparse
from .lowering import Lowering, lowers
from .updates import update

Pair = tuple[Formula, Formula]

_TERMS_IN_A_BLOCK = 256  # about as many as a matrix product sums apart from the rest
# Beyond both, BLAS's blocking for the outer caches wins more than its spinning threads cost ours.
_MOST_PRODUCTS, _LONGEST_THIN_SIDE = 2**27, 128
_MOST_ROWS_FOR_ANY_COLUMNS = 400  # with more, one copy of B beats gathering it for each block


@lowers("stored")
def _stored(lowering: Lowering, x: Formula, *, order: Sequence[int]) -> Formula:
    is_free = as_memref(x) or (not any(part.axes for part in x.parts) and x.domain)
    if is_free or all(as_masked(part) for part in x.parts):  # a diagonal needs no product
        return x
    return lowering.read(lowering.copy(x, order))


@lowers("products")
def _products(
    lowering: Lowering, *operands: Formula, spec: Spec, absorbing: bool, window: Any
) -> Formula:
    factors = operands if window is None else operands[1:]
    pairs = list(zip(factors[::2], factors[1::2], strict=True))
    if spec[2][-1] in label_groups(spec)[1]:  # the transpose is laid out as the result is read
        spec, pairs = (spec[1], spec[0], spec[2]), [(y, x) for x, y in pairs]
    if window is not None and _are_ours(pairs, spec, absorbing):
        (ref,), safe = lowering.writable(operands[:1], [x for pair in pairs for x in pair])
        pairs = list(zip(safe[::2], safe[1::2], strict=True))
        if _has_adjacent_columns(ref.window(window), spec[2], spec):
            _multiply(lowering, pairs, spec, absorbing, ref.window(window))
            return lowering.read(ref)
        operands = (lowering.read(ref),)
    total = _sum_of_products(lowering, pairs, spec, absorbing)
    if window is None:
        return total
    return update(lowering, operands[0], total, window=window, mode="add")


def _are_ours(pairs: Sequence[Pair], spec: Spec, absorbing: bool) -> bool:
    (_, *each), dtype = sides(spec, *pairs[0]), pairs[0][0].dtype
    is_huge = math.prod(each) > _MOST_PRODUCTS and min(each) > _LONGEST_THIN_SIDE
    is_widened = sum_dtype(dtype, each[1] // _TERMS_IN_A_BLOCK) != dtype
    return not (is_huge or is_widened or any(is_sparse(*pair, spec, absorbing) for pair in pairs))


def _sum_of_products(lowering: Lowering, pairs: list[Pair], spec: Spec, absorbing: bool) -> Formula:
    if _are_ours(pairs, spec, absorbing):
        return _multiply(lowering, pairs, spec, absorbing, None)
    if len(pairs) > 1:
        halves = (_sum_of_products(lowering, x, spec, absorbing) for x in (pairs[:1], pairs[1:]))
        return lowering.elementwise("add", *halves)
    ((x, y),) = pairs
    if is_sparse(x, y, spec, absorbing):
        return contract(lowering, x, y, spec=spec, absorbing=absorbing)
    wide = sum_dtype(x.dtype, sides(spec, x, y)[2] // _TERMS_IN_A_BLOCK)
    if wide == x.dtype:
        return _with_blas(lowering, x, y, spec, absorbing)
    a, b = (lowering.elementwise("convert", each, dtype=wide) for each in (x, y))
    product = _sum_of_products(lowering, [(a, b)], spec, absorbing)
    return lowering.elementwise("convert", product, dtype=x.dtype)


def _has_adjacent_columns(ref: MemRef, labels: Labels, spec: Spec) -> bool:
    return ref.permuted([*map(labels.index, label_groups(spec)[3])]).is_row_major


def _multiply(
    lowering: Lowering, pairs: list[Pair], spec: Spec, absorbing: bool, into: MemRef | None
) -> Formula:
    """Use our own routine. Products of views of the same two arrays are one, with more terms."""
    (left, right, out), extents = spec, label_extents(spec, *pairs[0])
    labels = [label for group in label_groups(spec) for label in group]
    groups = Groups(*([*map(labels.index, group)] for group in label_groups(spec)))

    def element(ref: MemRef, own: Labels) -> Load:
        strides = [ref.strides[own.index(x)] if x in own else 0 for x in labels]
        return lowering.algebra.load(ref.buffer, Affine.of(ref.offset, strides), ref.lookups)

    alike: dict[tuple[MemRef, MemRef], list[tuple[Load, Load]]] = {}
    for a, b in (map(lowering.memref, pair) for pair in pairs):
        is_reread = len(pairs) == 1 and sides(spec, a, b)[1] > _MOST_ROWS_FOR_ANY_COLUMNS
        if is_reread and not _has_adjacent_columns(b, right, spec):
            order = [right.index(label) for label in labels if label in right]
            b = lowering.copy(lowering.read(b), order)
        key = a._replace(offset=0), b._replace(offset=0)
        alike.setdefault(key, []).append((element(a, left), element(b, right)))
    shape, domain = (tuple(extents[label] for label in each) for each in (out, labels))
    order = sorted(layout(spec, 2, shape), key=lambda axis: out[axis] in label_groups(spec)[3])
    c = into or lowering.allocate(shape, pairs[0][0].dtype, order)
    for number, loads in enumerate(alike.values()):
        adds = into is not None or number > 0
        lowering.block.append(Product(domain, groups, loads, element(c, out), absorbing, adds))
        c.buffer.version += 1
    return lowering.read(c)


def _with_blas(lowering: Lowering, x: Formula, y: Formula, spec: Spec, absorbing: bool) -> Formula:
    extents, (left, right, out) = label_extents(spec, x, y), spec
    batch, rows, summed, columns = label_groups(spec)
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
        lowering.call("gemm", arguments, [c], work=m * n * k)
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
