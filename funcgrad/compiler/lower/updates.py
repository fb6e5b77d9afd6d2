"""Writing part of an array, and joining arrays.

Where one piece is most of the result, the result is a formula that reads the piece shifted, so it
fuses with its readers. Otherwise the pieces are stored, in place where that is allowed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..loop_ir.algebra import equals
from ..loop_ir.expressions import Affine, Expr, Within
from .arrays import Formula, corners, dot, row_major, unrolled_shape
from .lowering import Lowering, lowers
from .views import relooped

_MOST = 0.7  # the share of the result above which a piece is read shifted
_MOST_SHIFTED_PIECES = 3
_THICKEST_EDGE = 2


def _can_shift(window: Sequence[range], base: Formula) -> bool:
    along_loops = [r for r, is_looped in zip(window, base.looped, strict=True) if is_looped]
    is_most = math.prod(map(len, along_loops)) >= _MOST * math.prod(base.domain)
    return is_most and all(abs(r.step) == 1 for r in along_loops)


def _is_edge(window: Sequence[range], base: Formula) -> bool:
    """Whether it is a thin strip at the rim of a formula that has edges of its own already."""
    pairs = zip(window, base.shape, base.looped, strict=True)
    cuts = [(r, n) for r, n, is_looped in pairs if is_looped and r != range(n)]
    at_rim = any(len(r) <= _THICKEST_EDGE and (r.start == 0 or r.stop == n) for r, n in cuts)
    has_edges = any(isinstance(x, Within) for part in base.parts for x in part.below)
    return at_rim and has_edges and all(r.step == 1 for r, _ in cuts)


def _overlay(
    lowering: Lowering, base: Formula, x: Formula, window: Sequence[range], mode: str
) -> Formula:
    """Lay `x` over a window of `base` without storing either. Steps along loops are 1 or -1."""
    algebra, domain, box = lowering.algebra, base.domain, base.box
    x = relooped(lowering, x, base.looped)
    along_loops = [r for r, is_looped in zip(window, base.looped, strict=True) if is_looped]
    indices = [Affine.along(k, -r.start * r.step, r.step) for k, r in enumerate(along_loops)]
    masks = [algebra.within(i, len(r), box) for i, r in zip(indices, along_loops, strict=True)]
    steps = row_major(unrolled_shape(base.shape, base.looped))
    parts, done = list(base.parts), dict[Expr, Expr]()
    for corner, part in zip(corners(x.shape, x.looped), x.parts, strict=True):
        place = [r[i] * (not loop) for r, i, loop in zip(window, corner, x.looped, strict=True)]
        old = parts[at := dot(place, steps)]
        new = algebra.substitute(part, indices, box, done)
        if mode == "add":
            new = algebra.apply("add", old, new)
        for mask in masks:
            new = algebra.apply("select", mask, new, old)
        parts[at] = lowering.bounded(new, domain)
    return base._replace(parts=tuple(parts))


@lowers("update")
def update(
    lowering: Lowering, base: Formula, x: Formula, *, window: Sequence[range], mode: str
) -> Formula:
    if not x.size:
        return base
    if mode == "add":  # only derivatives are added to windows, so these zeros are absent ones
        absent = lowering.algebra.absent(base.dtype)
        base = base._replace(parts=tuple(absent if equals(p, 0) else p for p in base.parts))
    # An overlay that is stored later would copy the rest of a base that could have stayed put.
    in_place = mode == "set" and base.domain and x.buffers().isdisjoint(base.buffers())
    in_place = in_place and lowering.is_spare(base)
    if not in_place and (_can_shift(window, base) or _is_edge(window, base)):
        return _overlay(lowering, base, x, window, mode)
    (ref,), (x,) = lowering.writable([base], [x])
    lowering.write(ref.window(window), x, "add" if mode == "add" else None)
    return lowering.read(ref)


@lowers("concatenate")
def concatenate(lowering: Lowering, *pieces: Formula, axis: int) -> Formula:
    pieces = tuple(piece for piece in pieces if piece.size)
    dtype, windows, stop = pieces[0].dtype, [], 0
    for piece in pieces:
        window = [range(n) for n in piece.shape]
        window[axis] = range(stop, stop := stop + piece.shape[axis])
        windows.append(window)
    shape = tuple(r.stop for r in windows[-1])
    blank = lowering.filled(shape, lowering.algebra.constant(0, dtype))
    largest = max(windows, key=lambda window: len(window[axis]))
    if blank.looped[axis] and not (
        _can_shift(largest, blank) and len(pieces) <= _MOST_SHIFTED_PIECES
    ):
        ref = lowering.allocate(shape, dtype)
        for piece, window in zip(pieces, windows, strict=True):
            lowering.write(ref.window(window), piece)
        return lowering.read(ref)
    joined = blank
    for piece, window in zip(pieces, windows, strict=True):
        joined = _overlay(lowering, joined, piece, window, "set")
    return joined
