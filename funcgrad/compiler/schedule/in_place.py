"""Lets a large array take over the memory of one that it is computed from, element by element.

The store then goes to a line that was just read, and so is in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...options import Options
from ..loop_ir.expressions import Buffer
from ..loop_ir.nodes import Block, Nest, Node, Statement, walk
from ..loop_ir.product import Product
from ..loop_ir.program import LoopProgram
from ..loop_ir.rewriting import Home, Mover
from ..loop_ir.stream import Stream
from ..loop_ir.tiles import Member, Tiles
from .tiling.accesses import slab


def update_in_place(program: LoopProgram, options: Options) -> None:
    users, arguments = program.users(), set(program.arguments)
    holders = [node for node in walk(program.body) if not isinstance(node, Tiles)]
    for block in [program.body, *(x for node in holders for x in node.blocks())]:
        _update_block(block, users, arguments, options)


def _update_block(
    block: Block, users: dict[Buffer, list[Node]], arguments: set[Buffer], options: Options
) -> None:
    owners: dict[Node, Tiles | None] = {}  # the steps that can be rewritten, and their tiles
    for node in block:
        if isinstance(node, Tiles):
            owners |= dict.fromkeys(node.members, node)
        elif isinstance(node, Nest | Product) and not isinstance(node, Stream):
            owners[node] = None
    private = {buffer for tiles in owners.values() if tiles for buffer in tiles.private}
    homes: dict[Buffer, Home] = {}
    for nest in (node for node in reversed(owners) if isinstance(node, Nest)):
        for old, new in _overwritable(nest, options.cache_bytes):
            if old in homes or not private.isdisjoint((old, new)) or old in arguments:
                continue
            is_handed_on = users[old][-1] is nest is users[new][0]
            is_local = all(user in owners for user in (*users[old], *users[new]))
            if is_handed_on and is_local and _keeps_to_strips(old, owners[nest]):
                homes[old] = homes.get(new, Home(new))
    mover = Mover(homes)
    for position, node in enumerate(block if homes else ()):
        if isinstance(node, Tiles):
            node.members = {mover.step(x): axis for x, axis in node.members.items()}
        elif node in owners:
            assert isinstance(node, Member)
            block[position] = mover.step(node)


def _overwritable(nest: Nest, least_bytes: int) -> Iterator[tuple[Buffer, Buffer]]:
    """Pairs of an old buffer and a new one. Each new element is stored once the old one is read."""
    written = nest.writes()
    for statement in nest.stored:
        new = statement.buffer
        if new.nbytes < least_bytes or not _fills(statement) or new in nest.reads():
            continue
        later = nest.statements[nest.statements.index(statement) + 1 :]
        for old in dict.fromkeys(x.buffer for x in statement.loads if x not in nest.forwarded):
            if (old.dtype, old.size, old.is_tape) != (new.dtype, new.size, False) or old in written:
                continue
            places = {(x.at, x.lookups) for x in nest.loads if x.buffer is old}
            if places <= statement.addresses and not any(old in x.reads() for x in later):
                yield old, new
                break


def _fills(statement: Statement) -> bool:
    is_plain = bool(statement.forwarded) and not statement.running
    count = len(statement.stores) * math.prod(statement.domain)
    return is_plain and count == statement.buffer.size and not statement.buffer.is_tape


def _keeps_to_strips(buffer: Buffer, tiles: Tiles | None) -> bool:
    """Whether no strip can still need what another one overwrites."""
    slabs = {
        slab(load, member.domain, axis)
        for member, axis in (tiles.members.items() if tiles else ())
        for load in (*member.loads, *member.places)
        if load.buffer is buffer
    }
    return len(slabs) <= 1 and None not in slabs
