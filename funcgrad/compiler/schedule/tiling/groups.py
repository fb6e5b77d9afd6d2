"""Chooses which steps to cut together, along which axis, and how finely."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ....options import Options
from ...loop_ir.expressions import Buffer
from ...loop_ir.nodes import Block, Nest, Node, Statement
from ...loop_ir.product import Product
from ...loop_ir.stream import Stream
from ...loop_ir.tiles import Cut, Member
from .accesses import Access, reads

_ENOUGH_TILES, _MOST_TILES = 8, 64
_WORK_OF_A_BYTE = 4  # to or from beyond the cache
_MOST_STRIPS = 256  # of a tile, whose partial sums are added one after another


def best_group(nodes: Block, options: Options) -> Group | None:
    """The group that gains most, of those that start with the first of these."""
    first, best = nodes[0], None
    if not isinstance(first, Member) or first.work < options.least_tiled_work // 20:
        return None
    steps = [_Effects(node, set(node.reads()), set(node.writes())) for node in nodes]
    for axis in range(len(first.domain)):
        if (group := _gather(steps, axis, options)) and group.pays():
            # An outer axis leaves the inner loops whole, so another must gain clearly.
            margin = 1.5 if axis == len(first.domain) - 1 else 1.1
            best = group if best is None or group.gain > margin * best.gain else best
    return best


def _gather(steps: list[_Effects], axis: int, options: Options) -> Group | None:
    """Take each step that can be cut alike, if those that it waits for can go first."""
    first = steps[0].node
    assert isinstance(first, Member)
    group = Group(first.domain[axis], options)
    if not group.admit(first, axis):
        return None
    admitted, behind = steps[:1], list[_Effects]()
    for step in steps[1:]:
        node, awaited = step.node, list[_Effects]()
        if isinstance(node, Member) and group.extent in node.domain:
            for earlier in reversed(behind):
                if earlier.conflicts([step, *awaited]):
                    awaited.insert(0, earlier)
            can_go = (isinstance(x.node, Member) and not x.conflicts(admitted) for x in awaited)
            axes = (axis for axis, extent in enumerate(node.domain) if extent == group.extent)
            if all(can_go) and any(group.admit(node, axis) for axis in axes):
                admitted.append(step)
                group.ahead += [x.node for x in awaited]
                behind = [x for x in behind if x.node not in group.ahead]
                continue
        behind.append(step)
    if len(admitted) > 1 and _belongs_later(admitted[-1], admitted[:-1], behind, options):
        return _gather(steps[: steps.index(admitted[-1])], axis, options)
    return group


def _belongs_later(
    step: _Effects, group: list[_Effects], behind: list[_Effects], options: Options
) -> bool:
    """Whether a step hands on far more to those that were left behind than it takes from a group."""
    taken = step.reads & {buffer for x in group for buffer in x.reads | x.writes}
    given = step.writes & {
        buffer for x in behind if isinstance(x.node, Member) for buffer in x.reads
    }
    return _bytes(given) > max(2 * _bytes(taken), options.cache_bytes)


def _bytes(buffers: Iterable[Buffer]) -> int:
    return sum(buffer.nbytes for buffer in buffers)


class _Effects(NamedTuple):
    node: Node
    reads: set[Buffer]
    writes: set[Buffer]

    def conflicts(self, others: list[_Effects]) -> bool:
        return any(
            self.writes & x.writes or self.writes & x.reads or self.reads & x.writes for x in others
        )


class Group:
    """Steps that are to be cut together, each along an axis of this `extent`."""

    def __init__(self, extent: int, options: Options) -> None:
        self.extent, self.options, self.work = extent, options, 0
        self.members: dict[Member, int] = {}  # in order, with the axis that each is cut along
        self.ahead: Block = []  # later steps that must now run before the members
        self.partial: dict[Statement | Product, Buffer] = {}  # what folds across tiles, into what
        self._accesses: list[list[Access]] = []  # of each member
        self._shortest = 1  # strip
        self._resident: set[Buffer] = set()  # what products read or write whole in every strip

    def admit(self, member: Member, axis: int) -> bool:
        """Add a step, cut along `axis`, if no strip would then depend on another."""
        if not _can_be_cut(member, axis):
            return False
        writers = member.stored if isinstance(member, Nest) else [member]
        written = {x: Access.of(x.places, member.domain, axis, writes=True) for x in writers}
        partial = {x: access.buffer for x, access in written.items() if access.is_shared}
        if any(isinstance(x, Statement) and x.op is None for x in partial):
            return False
        if any(self.options.partial_cost * x.size > member.work for x in partial.values()):
            return False
        accesses = [*reads(member.loads, member.domain, axis), *written.values()]
        earlier = (old for each in self._accesses for old in each)
        by_buffer = defaultdict[Buffer, list[Access]](list)
        for access in accesses:
            by_buffer[access.buffer].append(access)
        if not all(old.stays_in_strip(new) for old in earlier for new in by_buffer[old.buffer]):
            return False
        shortest, resident = self._shortest, self._resident
        if isinstance(member, Product):
            own = _shortest_strip(member, axis, self.options)
            whole = {access.buffer for access in accesses if access.is_shared}
            if (
                own * _live_bytes([accesses]) // self.extent + _bytes(whole)
                > self.options.cache_bytes
            ):
                return False
            shortest, resident = max(shortest, own), resident | whole
            if self.extent // shortest < self._tiles_alone(member):
                return False
            operands = _bytes(x.buffer for x in accesses if not x.is_shared)
            if 1.5 * _ENOUGH_TILES * _bytes(partial.values()) > operands:
                return False
        if shortest > 1 or resident:  # out of the cache, a product is better off by itself
            strip = shortest * _live_bytes([*self._accesses, accesses]) // self.extent
            if strip + _bytes(resident) > 2 * self.options.cache_bytes:
                return False
        self._shortest, self._resident = shortest, resident
        self._accesses.append(accesses)
        self.members[member] = axis
        self.partial |= partial
        self.work += member.work
        return True

    @property
    def gain(self) -> int:
        """The work that threads share, and that which the traffic with memory would have cost."""
        cut, cut_up = (
            self.cut(),
            [{x.buffer for x in each if not x.is_shared} for each in self._accesses],
        )
        spared = sum(map(_bytes, cut_up)) - _bytes(set().union(*cut_up))
        added = 3 * cut.tiles * _bytes(self.partial.values())
        if self._strip_bytes(cut.length) + _bytes(self._resident) > self.options.cache_bytes:
            added += cut.strips * _bytes(self._resident)
        return max(1, self.work + _WORK_OF_A_BYTE * (spared - added))

    def _strip_bytes(self, length: int) -> int:
        return length * _live_bytes(self._accesses) // self.extent

    def pays(self) -> bool:
        (first, *others) = self.members
        if isinstance(first, Product) and not others:
            # Threads share out the blocks of a product's result, unless those are few.
            count, rows, terms, columns = first.sides
            if not self.partial or count >= _ENOUGH_TILES or terms < 16 * max(rows, columns):
                return False
        products = [x for x in self.members if isinstance(x, Product)]
        return self.cut().strips >= max([2, *map(self._tiles_alone, products)])

    def _tiles_alone(self, product: Product) -> int:
        """How many threads a product must still be able to use."""
        return min(_ENOUGH_TILES, product.work // self.options.tile_work)

    def cut(self) -> Cut:
        tiles = self._tile_count()
        length = math.ceil(self.extent / tiles)
        if len(self.members) > 1:
            while length > 1 and self._strip_bytes(length) > self.options.cache_bytes // 2:
                length = math.ceil(length / 2)
        length = max(length, self._shortest)
        length += -length % self._unit(length)
        whole, rest = divmod(self.extent, length)
        strips = max(1, whole + (rest >= math.gcd(length, 64)))  # no strip is less than a vector
        tiles = max(min(tiles, strips), math.ceil(strips / _MOST_STRIPS))
        return Cut(self.extent, length, strips, tiles)

    def _tile_count(self) -> int:
        options = self.options
        if self.work < options.least_tiled_work:
            return 1
        most = min(_MOST_TILES, self.work // options.tile_work)
        if partial := sum(buffer.size for buffer in self.partial.values()):
            paid = self.work // (options.partial_cost * partial)
            most = min(most, max(min(paid, _ENOUGH_TILES), paid // 8))  # more must cost less
        return 1 << (max(most, 1).bit_length() - 1)

    def _unit(self, length: int) -> int:
        """What a strip's length is a multiple of, so that it has whole vectors."""
        innermost = [x for x, axis in self.members.items() if axis == len(x.domain) - 1]
        nests = [x for x in innermost if isinstance(x, Nest)]
        if 4 * sum(x.work for x in nests if len(x.domain) > 1) > self.work:
            return 256  # and pays for the loops around it
        is_vectorised = length >= 32 or 16 * sum(x.work for x in nests) > self.work
        return 32 if length >= 128 else 16 if is_vectorised else 1


def _can_be_cut(member: Member, axis: int) -> bool:
    if isinstance(member, Product):
        return axis not in member.groups.columns[1:]  # the result's must stay adjacent
    runs_along = member.has_running_fold and axis == len(member.domain) - 1
    # A stream's domain is only a bound on its count.
    return not (isinstance(member, Stream) or member.is_sequential(axis) or runs_along)


def _shortest_strip(product: Product, axis: int, options: Options) -> int:
    """So many positions make a side long enough to pay for a pass over the matrix without it."""
    for group, side in zip(product.groups[1:], product.sides[1:], strict=True):
        if axis in group:
            return math.ceil(4 * options.shortest_matmul_side * product.domain[axis] / side)
    return 1


def _live_bytes(accesses: list[list[Access]]) -> int:
    """The most that is in use at once of the buffers that are cut, were they not."""
    spans: dict[Buffer, list[int]] = {}
    for step, each in enumerate(accesses):
        for access in each:
            if not access.is_shared and not access.buffer.is_tape:
                spans.setdefault(access.buffer, [step, step])[1] = step
    return max(
        sum(buffer.nbytes for buffer, (first, last) in spans.items() if first <= step <= last)
        for step in range(len(accesses))
    )
