"""Cuts large nests and matrix products into tiles for threads, and those into strips for the cache.

Neighbouring steps with an axis in common are cut together, so that a strip passes through them all
while it is in the cache, and what they hand on need not be stored whole. The cuts depend on shapes
alone, so no result depends on the number of threads.
"""

from __future__ import annotations

from ....options import Options
from ...loop_ir.nodes import Block
from ...loop_ir.program import LoopProgram
from .contraction import contract_arrays
from .gathering import best_group
from .partial import as_tiles

_LOOK_AHEAD = 32  # steps; a bound keeps the time linear in the length of a block


def tile(program: LoopProgram, options: Options) -> None:
    _tile_block(program.body, options)
    contract_arrays(program)


def _tile_block(block: Block, options: Options) -> None:
    for node in block:
        for inner in node.blocks():
            _tile_block(inner, options)
    pending, tiled = block[::-1], Block()  # the next step is the last
    while pending:
        group = best_group(pending[: -_LOOK_AHEAD - 1 : -1], options)
        if group is None:
            tiled.append(pending.pop())
            continue
        taken = {*group.ahead, *group.members}
        pending[-_LOOK_AHEAD:] = [x for x in pending[-_LOOK_AHEAD:] if x not in taken]
        tiles, combining = as_tiles(group)
        _tile_block(group.ahead, options)
        tiled += [*group.ahead, tiles]
        pending += reversed(combining)
    block[:] = tiled
