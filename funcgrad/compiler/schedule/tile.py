"""Cuts large nests into tiles, which threads share out and which fit the cache.

Neighbouring nests with an axis in common are cut together, so that a tile passes through them all
while it is in the cache. A sum across tiles is kept for each and added up in order afterwards.
The cuts depend on shapes alone, so no result depends on the number of threads.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from ...options import Options
from ..loop_ir.algebra import INT64, Algebra
from ..loop_ir.expressions import Affine, Buffer, Load, Lookup
from ..loop_ir.nodes import Block, Nest, Node, Statement, Store, Tiles, neutral
from ..loop_ir.stream import Stream

_MOST_TILES = 64
_LOOK_AHEAD = 12


def tile(block: Block, options: Options) -> None:
    pending, tiled = block[::-1], Block()
    while pending:
        node = pending[-1]
        for inner in node.blocks():
            tile(inner, options)
        group = _best_group(pending[: -_LOOK_AHEAD - 1 : -1], options)
        if group is None:
            tiled.append(pending.pop())
        else:
            tiled += group.as_tiles()
            pending[-_LOOK_AHEAD:] = [x for x in pending[-_LOOK_AHEAD:] if x not in group.axes]
    block[:] = tiled


def _best_group(nodes: Block, options: Options) -> _Group | None:
    first, best = nodes[0], None
    if not isinstance(first, Nest) or first.work < options.least_tiled_work // 20:
        return None
    for axis, extent in enumerate(first.domain):
        group = _Group(extent, options)
        if group.admit(first, axis):
            group.admit_followers(nodes[1:])
            # An outer axis leaves the inner loops whole, so another must gain clearly.
            if group.cut()[1] > 1 and (best is None or group.work > 1.5 * best.work):
                best = group
    return best


def _conflict(first: Node, second: Node) -> bool:
    mine, theirs = set(first.writes()), set(second.writes())
    return bool(
        mine & theirs or mine.intersection(second.reads()) or theirs.intersection(first.reads())
    )


class _Access(NamedTuple):
    """What a tile touches of a buffer. Without a pattern, it may be any of it."""

    writes: bool
    pattern: Hashable
    offsets: frozenset[int]

    @staticmethod
    def of(loads: list[Load], nest: Nest, axis: int, *, writes: bool) -> _Access:
        patterns = set[Hashable]()
        for load in loads:
            steps = [(load.at.stride(k), n) for k, n in enumerate(nest.domain) if k != axis]
            pattern = load.at.stride(axis), load.lookups, *sorted(s for s in steps if s[0])
            patterns.add(pattern if load.is_affine and load.at.stride(axis) else None)
        offsets = frozenset(load.at.offset for load in loads)
        return _Access(writes, patterns.pop() if len(patterns) == 1 else None, offsets)

    def stays_in_tile(self, other: _Access) -> bool:
        if not (self.writes or other.writes):
            return True
        writer, reader = (self, other) if self.writes else (other, self)
        is_alike = writer.pattern is not None and writer.pattern == reader.pattern
        return is_alike and reader.offsets <= writer.offsets


def _reads(nest: Nest, axis: int) -> list[tuple[Buffer, _Access]]:
    loads = defaultdict[Buffer, list[Load]](list)
    for load in nest.loads:
        loads[load.buffer].append(load)
    return [(buffer, _Access.of(each, nest, axis, writes=False)) for buffer, each in loads.items()]


class _Group:
    """Nests that are to be cut together, each along an axis of this `extent`."""

    def __init__(self, extent: int, options: Options) -> None:
        self.extent, self.options, self.work = extent, options, 0
        self.axes: dict[Nest, int] = {}  # its nests in order, and the axis that each is cut along
        self.partial: list[Statement] = []  # those that fold across tiles
        self._accesses: defaultdict[Buffer, list[_Access]] = defaultdict(list)

    def admit_followers(self, nodes: Block) -> None:
        """Take each nest that can be cut alike and can move ahead of those left behind."""
        left_behind = Block()
        for node in nodes:
            if isinstance(node, Nest) and not any(_conflict(node, x) for x in left_behind):
                axes = [axis for axis, extent in enumerate(node.domain) if extent == self.extent]
                if any(self.admit(node, axis) for axis in axes):
                    continue
            left_behind.append(node)

    def admit(self, nest: Nest, axis: int) -> bool:
        """Add the nest, cut along `axis`, if no tile would then depend on another."""
        if isinstance(nest, Stream):  # its domain is only a bound on its count
            return False
        if nest.is_sequential(axis) or (nest.has_running_fold and axis == len(nest.domain) - 1):
            return False
        written = {
            s: _Access.of([p for p, _ in s.stores], nest, axis, writes=True) for s in nest.stored
        }
        partial = [statement for statement, access in written.items() if access.pattern is None]
        cost = self.options.partial_cost
        if any(s.op is None or cost * s.buffer.size > nest.work for s in partial):
            return False
        accesses = [*_reads(nest, axis), *((s.buffer, access) for s, access in written.items())]
        if not all(old.stays_in_tile(new) for b, new in accesses for old in self._accesses[b]):
            return False
        for buffer, access in accesses:
            self._accesses[buffer].append(access)
        self.axes[nest] = axis
        self.partial += partial
        self.work += nest.work
        return True

    def cut(self) -> tuple[int, int]:
        """The length of a tile, and their number."""
        partial_work = self.options.partial_cost * sum(s.buffer.size for s in self.partial)
        most = min(_MOST_TILES, self.work // max(self.options.tile_work, partial_work))
        if self.work < self.options.least_tiled_work or most < 2:
            return self.extent, 1
        length = math.ceil(self.extent / 2 ** (most.bit_length() - 1))
        cuts_inner_loop = any(0 < axis == len(x.domain) - 1 for x, axis in self.axes.items())
        has_vectors = length >= 64 or any(len(nest.domain) == 1 for nest in self.axes)
        unit = 256 if cuts_inner_loop else 32 if has_vectors else 1  # whole vectors to a tile
        length += -length % unit
        whole, rest = divmod(self.extent, length)
        return length, whole + (rest >= min(length, 64))  # a short rest joins the last tile

    def as_tiles(self) -> Block:
        (length, count), algebra = self.cut(), Algebra()
        number = algebra.load(Buffer(INT64, 1), Affine(0))
        folds = {s: _fold_by_tile(algebra, s, number, count) for s in self.partial}
        axes: dict[Node, int] = {}
        for nest, axis in self.axes.items():
            statements = [folds[s].within_tile if s in folds else s for s in nest.statements]
            axes[Nest(nest.domain, statements, nest.registers)] = axis
        body = [*_merged([fold.clear for fold in folds.values()]), *axes]
        tiles = Tiles(body, axes, self.extent, length, count, number.buffer)
        return [tiles, *_merged([fold.combine for fold in folds.values()])]


class _FoldByTile(NamedTuple):
    clear: Statement  # the tile's own partial result
    within_tile: Statement
    combine: Statement  # all partial results, in order, once the tiles have ended


def _fold_by_tile(algebra: Algebra, statement: Statement, number: Load, count: int) -> _FoldByTile:
    total, op = statement.buffer, statement.op
    assert op is not None
    spacing = total.size + -total.size % 16  # so that threads share no cache line
    parts = Buffer(total.dtype, count * spacing)
    own = Lookup(number, spacing, count)
    nothing = algebra.constant(neutral(op, total.dtype), total.dtype)
    clear = Store(algebra.load(parts, Affine.along(0), [own]), nothing)
    stores = [
        Store(algebra.load(parts, place.at, [*place.lookups, own]), value)
        for place, value in statement.stores
    ]
    part = algebra.load(parts, Affine(0, (spacing, 1)), version=1)
    combine = Store(algebra.load(total, Affine.along(1)), part)
    return _FoldByTile(
        Statement((spacing,), [clear]),
        Statement(statement.domain, stores, op),
        Statement((count, total.size), [combine], op, statement.starts),
    )


def _merged(statements: list[Statement]) -> Block:
    domains = dict.fromkeys(statement.domain for statement in statements)
    return [Nest(domain, [s for s in statements if s.domain == domain]) for domain in domains]
