"""Broadcasts, transposes, slices and reshapes, as arithmetic on indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ir.dims import Shape
from ..loop_ir.algebra import INT64, as_masked
from ..loop_ir.expressions import Affine, Expr, Load
from .arrays import Formula, Looped, corners, dot, looped_only, row_major, unrolled_shape
from .lowering import Lowering, lowers


def reindex(
    lowering: Lowering,
    x: Formula,
    shape: Shape,
    indices: Sequence[Affine],
    looped: Looped | None = None,
) -> Formula:
    """The array of `shape` whose element at i is that of `x` at `indices` of i."""
    looped = lowering.unrolling.looped(shape) if looped is None else looped
    in_loops = [Affine.of(0, looped_only(index.strides, looped)).strides for index in indices]
    needed = tuple(bool(strides) or was for strides, was in zip(in_loops, x.looped, strict=True))
    if needed != x.looped:
        x = _rolled_up(lowering, x, needed)
    steps = row_major(unrolled_shape(x.shape, x.looped))
    steps = tuple(0 if is_looped else step for step, is_looped in zip(steps, x.looped, strict=True))
    box = [range(n) for n in looped_only(shape, looped)]
    done: dict[tuple[Affine, ...], dict[Expr, Expr]] = {}
    parts = []
    for corner in corners(shape, looped):
        starts = [index.offset + dot(index.strides, corner) for index in indices]
        moved = tuple(
            Affine(start, strides)
            for start, strides, is_looped in zip(starts, in_loops, x.looped, strict=True)
            if is_looped
        )
        part = x.parts[dot(starts, steps)]
        parts.append(lowering.algebra.substitute(part, moved, box, done.setdefault(moved, {})))
    return Formula(shape, x.dtype, looped, tuple(parts))


def _rolled_up(lowering: Lowering, x: Formula, looped: Looped) -> Formula:
    """The same array with loops along more of its axes."""
    if len(set(x.parts)) == 1 and not x.parts[0].axes:
        return x._replace(looped=looped, parts=tuple(x.parts[0] for _ in corners(x.shape, looped)))
    return lowering.read(lowering.memref(x), looped)


def relooped(lowering: Lowering, x: Formula, looped: Looped | None = None) -> Formula:
    """The same array with other axes unrolled: by default, the usual ones for its shape."""
    looped = lowering.unrolling.looped(x.shape) if looped is None else looped
    if looped == x.looped:
        return x
    return reindex(lowering, x, x.shape, [*map(Affine.along, range(len(x.shape)))], looped)


def spread(
    lowering: Lowering,
    x: Formula,
    shape: Shape,
    axes: Sequence[int | None],
    looped: Looped | None = None,
) -> Formula:
    """Lay the axes of `x` along `axes` of a new shape, and repeat it along the rest."""
    looped = lowering.unrolling.looped(shape) if looped is None else looped
    loops = [axis for axis, is_looped in enumerate(looped) if is_looped]
    if any(axis not in axes for axis in loops):
        kept = [axis for axis, is_looped in zip(axes, x.looped, strict=True) if is_looped]
        innermost = kept.index(loops[-1]) if loops[-1] in kept else None
        x = x._replace(parts=tuple(_fit_to_repeat(lowering, p, x, innermost) for p in x.parts))
    return laid_along(lowering, x, shape, axes, looped)


def laid_along(
    lowering: Lowering,
    x: Formula,
    shape: Shape,
    axes: Sequence[int | None],
    looped: Looped | None = None,
) -> Formula:
    """As `spread`, but what is repeated is computed again each time."""
    indices = [Affine(0) if axis is None else Affine.along(axis) for axis in axes]
    return reindex(lowering, x, shape, indices, looped)


def _fit_to_repeat(lowering: Lowering, part: Expr, x: Formula, innermost: int | None) -> Expr:
    """Store what a broadcast would compute again and again, with its elements adjacent."""
    if not part.loads() and part.cost <= 4:
        return part
    if innermost is None or not part.depends_on(innermost):
        return part if part.cost <= 3 else lowering.made_cheap(part, x.domain)
    if as_masked(part) is not None:
        return lowering.made_cheap(part, x.domain)
    is_adjacent = isinstance(part, Load) and part.is_affine and part.at.stride(innermost) == 1
    return part if is_adjacent else lowering.snapshot(part, x.domain)


@lowers("iota")
def _iota(lowering: Lowering, *, size: int) -> Formula:
    positions = Formula((size,), INT64, (True,), (lowering.algebra.position(Affine.along(0)),))
    return relooped(lowering, positions)


@lowers("broadcast")
def _broadcast(lowering: Lowering, x: Formula, *, shape: Shape) -> Formula:
    axes = [axis if n == shape[axis] else None for axis, n in enumerate(x.shape)]
    return spread(lowering, x, shape, axes)


@lowers("transpose")
def transpose(lowering: Lowering, x: Formula, *, axes: Sequence[int]) -> Formula:
    shape = tuple(x.shape[axis] for axis in axes)
    return spread(lowering, x, shape, [axes.index(axis) for axis in range(len(axes))])


@lowers("window")
def window(lowering: Lowering, x: Formula, *, window: Sequence[range]) -> Formula:
    indices = [Affine.along(axis, r.start, r.step) for axis, r in enumerate(window)]
    return reindex(lowering, x, tuple(map(len, window)), indices)


@lowers("reshape")
def reshape(lowering: Lowering, x: Formula, *, shape: Shape) -> Formula:
    looped = lowering.unrolling.looped(shape)
    if _loops(x.shape, x.looped) == _loops(shape, looped):
        return Formula(shape, x.dtype, looped, x.parts)
    if (indices := _splits(x.shape, shape)) is not None:
        return reindex(lowering, x, shape, indices)
    merged = lowering.row_major_memref(x)  # merging axes would need a division for each element
    return lowering.read(merged._replace(shape=shape, strides=row_major(shape)))


def _loops(shape: Shape, looped: Looped) -> tuple[Shape, Shape]:
    return looped_only(shape, looped), looped_only(row_major(shape), looped)


def _splits(old: Shape, new: Shape) -> list[Affine] | None:
    """The old indices in terms of the new, if each old axis is a run of new ones."""
    indices, start = [], 0
    for extent in old:
        stop = start
        while stop < len(new) and math.prod(new[start:stop]) < extent:
            stop += 1
        if math.prod(new[start:stop]) != extent:
            return None
        indices.append(Affine.of(0, [0] * start + list(row_major(new[start:stop]))))
        start = stop
    return indices
