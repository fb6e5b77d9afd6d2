"""Splits a long block into subroutines, which keeps LLVM's time linear in its length."""

from __future__ import annotations

from ..loop_ir.nodes import Block, Nest, Node, Subroutine
from ..loop_ir.tiles import Tiles

_LOOP_OVERHEAD = 100


def outline(block: Block, longest: int) -> int:
    """Returns the size of what is left in the block's own function."""
    sizes = [_size(node, longest) for node in block]
    if sum(sizes) <= longest:
        return sum(sizes)
    subroutines, room = list[Subroutine](), 0
    for node, size in zip(block, sizes, strict=True):
        if size > room:
            subroutines.append(Subroutine([]))
            room = longest // 2
        subroutines[-1].body.append(node)
        room -= size
    block[:] = subroutines
    return len(block)


def _size(node: Node, longest: int) -> int:
    if isinstance(node, Tiles):
        return 1
    overhead = _LOOP_OVERHEAD if isinstance(node, Nest) and node.domain else 5
    return overhead + len(node.exprs) + sum(outline(inner, longest) for inner in node.blocks())
