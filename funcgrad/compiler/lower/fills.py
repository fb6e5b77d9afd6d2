"""Fills only as much of a temporary as the loops that use it can reach.

The copy of a slice has room for the longest that the slice could be. Filling all of that would
cost more than the slice itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ..loop_ir.expressions import Affine, Buffer, Constant, Expr, Load, Lookup
from ..loop_ir.nodes import Block, For, Node, Statement, Store, walk
from .writer import Writer

_SHORTEST = 256  # a shorter fill costs little


def narrow_fills(writer: Writer, outputs: Iterable[Buffer]) -> None:
    uses = Counter([*(load.buffer for load in _accesses(writer.block)), *outputs])
    for block in [writer.block, *(x for node in walk(writer.block) for x in node.blocks())]:
        has_loops = any(isinstance(node, For) for node in block)
        for fill in list(filter(_is_fill, block)) if has_loops else ():
            assert isinstance(fill, Statement)
            _narrow(writer, block, fill, uses[fill.buffer] - 1)


def _accesses(nodes: Iterable[Node]) -> list[Load]:
    return [load for node in walk(nodes) for load in (*node.loads, *node.places)]


def _is_fill(node: Node) -> bool:
    if not isinstance(node, Statement) or node.op or node.running or len(node.stores) != 1:
        return False
    (place, value), size = node.stores[0], node.buffer.size
    is_whole = node.domain == (size,) and (place.at, place.lookups) == (Affine.along(0), ())
    return is_whole and size >= _SHORTEST and isinstance(value, Constant)


def _narrow(writer: Writer, block: Block, fill: Statement, uses: int) -> None:
    buffer, algebra = fill.buffer, writer.algebra
    later = {
        node: [load for load in _accesses([node]) if load.buffer is buffer]
        for node in block[block.index(fill) + 1 :]
    }
    loads = [load for each in later.values() for load in each]
    first = next((node for node, each in later.items() if each), None)
    if len(loads) != uses or not isinstance(first, For):
        return

    def is_reached(position: Expr) -> bool:
        op = getattr(position, "op", None)
        if op == "minimum" and any(map(is_reached, position.operands)):
            return True
        if op == "maximum" and all(map(is_reached, position.operands)):
            return True
        is_first = isinstance(position, Constant) and position.value == 0
        return is_first or bool(algebra.ranges.compare("less", position, first.count))

    for load in loads:
        is_element = load.at == Affine(0) and [x.stride for x in load.lookups] == [1]
        if not is_element or not is_reached(load.lookups[0].position):
            return
    count = algebra.apply("maximum", first.count, writer.integer(1))
    outer, writer.block = writer.block, []
    with writer.counting(algebra.apply("minimum", count, writer.integer(buffer.size))) as index:
        place = algebra.load(buffer, Affine(0), [Lookup(index, 1, buffer.size)])
        writer.block.append(Statement((), [Store(place, fill.stores[0].value)]))
    block.remove(fill)
    block.insert(block.index(first), *writer.block)
    writer.block = outer
