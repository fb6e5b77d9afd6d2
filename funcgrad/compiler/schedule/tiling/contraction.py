"""Array contraction: what only passes between the members of tiles needs room for one strip."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...loop_ir.algebra import Algebra
from ...loop_ir.expressions import Affine, Apply, Buffer, Expr, Load
from ...loop_ir.nodes import Nest, Node, Store, walk
from ...loop_ir.program import LoopProgram
from ...loop_ir.tiles import SCRATCH_BYTES, Cut, Member, Private, Tiles
from ..memory import ALIGNMENT, pack
from .accesses import slab_stride


def contract_arrays(program: LoopProgram) -> None:
    all_tiles = [node for node in walk(program.body) if isinstance(node, Tiles)]
    if all_tiles:
        users = Counter(
            [*program.arguments, *(x for node in walk(program.body) for x in _used(node))]
        )
        for tiles in all_tiles:
            _contract(tiles, users)


def _used(node: Node) -> set[Buffer]:
    return {*(load.buffer for load in node.loads), *node.targets()}


def _contract(tiles: Tiles, users: Counter[Buffer]) -> None:
    steps, strides = defaultdict[Buffer, list[int]](list), defaultdict[Buffer, set[Any]](set)
    for step, (member, axis) in enumerate(tiles.members.items()):
        for buffer in (loads := _by_buffer(member)):
            steps[buffer].append(step)
            strides[buffer].update(_stride(x, member, axis) for x in loads[buffer])
    strips = {
        buffer: _Strip(buffer, stride, tiles.cut)
        for buffer, (stride, *others) in strides.items()
        if stride and not others and len(steps[buffer]) == users[buffer]
    }
    while True:
        offsets, size = pack({x.buffer: [steps[k][0], steps[k][-1]] for k, x in strips.items()})
        if size <= SCRATCH_BYTES - ALIGNMENT:
            break
        del strips[max(strips, key=lambda buffer: strips[buffer].buffer.nbytes)]
    if strips:
        mover = _Mover(strips)
        tiles.members = {mover.member(member): axis for member, axis in tiles.members.items()}
        tiles.private = {x.buffer: Private(offsets[x.buffer], x.stride) for x in strips.values()}
        tiles.scratch = Buffer(np.dtype(np.uint8), size)


def _by_buffer(member: Member) -> dict[Buffer, list[Load]]:
    loads = defaultdict[Buffer, list[Load]](list)
    for load in (*member.loads, *member.places):
        loads[load.buffer].append(load)
    return loads


def _stride(load: Load, member: Member, axis: int) -> int | None:
    """That of the buffer's slabs, if the load can do with those of one strip."""
    stride, box = slab_stride(load, member.domain, axis), [range(n) for n in member.domain]
    if stride is None or load.buffer.is_tape or not load.at.lies_in(load.safe_offsets, box):
        return None
    # A row that a loop around picks may be read in a later step of that loop.
    return stride if all(abs(lookup.stride) < stride for lookup in load.lookups) else None


class _Strip:
    """A buffer of shape `(outer, extent, stride)`, with its middle axis cut down to a strip."""

    def __init__(self, whole: Buffer, stride: int, cut: Cut) -> None:
        self.stride, self.period = stride, stride * cut.extent
        outer, line = -(-whole.size // self.period), ALIGNMENT // whole.dtype.itemsize
        # An odd number of cache lines apart, rows do not compete for the same few.
        self.spacing = (-(-stride * cut.longest // line) | 1) * line
        self.buffer = Buffer(whole.dtype, outer * self.spacing)

    def moved(self, at: Affine) -> Affine:
        outer, inner = divmod(at.offset, self.period)
        strides = (x if x % self.period else x // self.period * self.spacing for x in at.strides)
        return Affine.of(outer * self.spacing + inner, strides)


class _Mover:
    """Rewrites steps so that they use the strips."""

    def __init__(self, strips: dict[Buffer, _Strip]) -> None:
        self.strips, self.algebra = strips, Algebra()
        self._done: dict[Expr, Any] = {}

    def member(self, member: Member) -> Member:
        if isinstance(member, Nest):
            statements = [
                dataclasses.replace(x, stores=[Store(*self._each(*store)) for store in x.stores])
                for x in member.statements
            ]
            return Nest(member.domain, statements, member.registers)
        pairs = [(self._moved(a), self._moved(b)) for a, b in member.pairs]
        return dataclasses.replace(member, pairs=pairs, result=self._moved(member.result))

    def _each(self, *exprs: Expr) -> Iterator[Any]:
        return map(self._moved, exprs)

    def _moved(self, expr: Expr) -> Any:
        if expr not in self._done:
            self._done[expr] = self._move(expr, tuple(self._each(*expr.operands)))
        return self._done[expr]

    def _move(self, expr: Expr, operands: tuple[Expr, ...]) -> Expr:
        strip = self.strips.get(expr.buffer) if isinstance(expr, Load) else None
        if strip is None and operands == expr.operands:
            return expr
        if isinstance(expr, Apply):
            return Apply(expr.op, operands, expr.dtype)
        assert isinstance(expr, Load)
        lookups = [x._replace(position=p) for x, p in zip(expr.lookups, operands, strict=True)]
        buffer, at = (strip.buffer, strip.moved(expr.at)) if strip else (expr.buffer, expr.at)
        return self.algebra.load(buffer, at, lookups, expr.version)
