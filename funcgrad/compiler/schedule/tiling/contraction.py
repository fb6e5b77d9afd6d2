"""Array contraction: what only passes between the members of tiles needs room for one strip."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ...loop_ir.expressions import Affine, Buffer, Load
from ...loop_ir.nodes import Node, walk
from ...loop_ir.program import LoopProgram
from ...loop_ir.rewriting import Home, Mover
from ...loop_ir.tiles import SCRATCH_BYTES, Cut, Member, Private, Tiles
from ...target import CACHE_LINE
from ..memory import pack
from .accesses import Slab, by_buffer, slab


def contract_arrays(program: LoopProgram) -> None:
    all_tiles = [node for node in walk(program.body) if isinstance(node, Tiles)]
    if all_tiles:
        users, arguments = program.users(), set(program.arguments)
        for tiles in all_tiles:
            _contract(tiles, users, arguments)


def _contract(tiles: Tiles, users: dict[Buffer, list[Node]], arguments: set[Buffer]) -> None:
    steps = defaultdict[Buffer, list[int]](list)
    slabs = defaultdict[Buffer, set[Slab | None]](set)
    for step, (member, axis) in enumerate(tiles.members.items()):
        for buffer, loads in by_buffer([*member.loads, *member.places]).items():
            steps[buffer].append(step)
            slabs[buffer].update(_slab(x, member, axis) for x in loads)
    local = {x for x in steps if len(steps[x]) == len(users[x])} - arguments
    strips = {
        buffer: _Strip(buffer, first, tiles.cut)
        for buffer, (first, *others) in slabs.items()
        if first and not others and buffer in local
    }
    while True:  # the largest stay whole until the rest fit in a thread's scratch memory
        offsets, size = pack({x.buffer: [steps[k][0], steps[k][-1]] for k, x in strips.items()})
        if size <= SCRATCH_BYTES - CACHE_LINE:
            break
        del strips[max(strips, key=lambda buffer: strips[buffer].buffer.nbytes)]
    if strips:
        mover = Mover({whole: Home(x.buffer, x.moved) for whole, x in strips.items()})
        tiles.members = {mover.step(member): axis for member, axis in tiles.members.items()}
        tiles.private = {x.buffer: Private(offsets[x.buffer], x.stride) for x in strips.values()}
        tiles.scratch = Buffer(np.dtype(np.uint8), size)


def _slab(load: Load, member: Member, axis: int) -> Slab | None:
    """The buffer's slabs, if the load can do with those of one strip."""
    found, box = slab(load, member.domain, axis), [range(n) for n in member.domain]
    if found is None or load.buffer.is_tape or not load.at.lies_in(load.safe_offsets, box):
        return None
    # A row that a loop around picks may be read in a later step of that loop.
    return found if all(abs(lookup.stride) < found.stride for lookup in load.lookups) else None


class _Strip:
    """A buffer with room for the slabs of one strip."""

    def __init__(self, whole: Buffer, slabs: Slab, cut: Cut) -> None:
        self.stride, self.period = slabs.stride, slabs.stride * slabs.extent
        outer, line = -(-whole.size // self.period), CACHE_LINE // whole.dtype.itemsize
        # An odd number of cache lines apart, rows do not compete for the same few.
        self.spacing = (-(-self.stride * cut.longest // line) | 1) * line
        self.buffer = Buffer(whole.dtype, outer * self.spacing)

    def moved(self, at: Affine) -> Affine:
        outer, inner = divmod(at.offset, self.period)
        strides = (x if x % self.period else x // self.period * self.spacing for x in at.strides)
        return Affine.of(outer * self.spacing + inner, strides)
