"""Splits a long block into subroutines, which keeps LLVM's time linear in its length."""

from __future__ import annotations

from ..loop_ir.nodes import Block, Nest, Node, Subroutine, Tiles

_LONGEST_FUNCTION = 6000  # expressions
_LOOP_OVERHEAD = 100


def outline(block: Block) -> int:
    """Returns the size of what is left in the block's own function."""
    sizes = [_size(node) for node in block]
    if sum(sizes) <= _LONGEST_FUNCTION:
        return sum(sizes)
    subroutines, room = list[Subroutine](), 0
    for node, size in zip(block, sizes, strict=True):
        if size > room:
            subroutines.append(Subroutine([]))
            room = _LONGEST_FUNCTION // 2
        subroutines[-1].body.append(node)
        room -= size
    block[:] = subroutines
    return len(block)


def _size(node: Node) -> int:
    if isinstance(node, Tiles):
        return 1
    overhead = _LOOP_OVERHEAD if isinstance(node, Nest) and node.domain else 5
    return overhead + len(node.exprs) + sum(map(outline, node.blocks()))
