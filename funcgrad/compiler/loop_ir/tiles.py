"""Steps that are cut along a common axis, for threads and for the cache."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .expressions import Buffer
from .nodes import Block, Nest, Node
from .product import Product

SCRATCH_BYTES = 2**21  # of each thread

Member = Nest | Product


class Cut(NamedTuple):
    """An axis in strips, of which each tile takes a run. All but the last have one `length`.

    Where a step's axis is shorter than `extent`, so is its last strip.
    """

    extent: int
    length: int
    strips: int
    tiles: int

    def last(self, extent: int) -> int:
        return extent - (self.strips - 1) * self.length

    @property
    def longest(self) -> int:
        return max(self.length, self.last(self.extent))


class Private(NamedTuple):
    """A buffer in a thread's scratch memory that holds one strip.

    Its loads count the cut axis, along which they have this `stride`, from the strip's start.
    """

    offset: int  # in bytes
    stride: int


@dataclass(eq=False)
class Tiles(Node):
    """Threads share out the tiles, and the scalar `number` says which one is running.

    A tile runs `setup`. Then each of its strips passes through all the `members`, each of which is
    cut along the axis given.
    """

    setup: list[Nest]
    members: dict[Member, int]
    cut: Cut
    number: Buffer
    private: dict[Buffer, Private] = field(default_factory=dict)
    scratch: Buffer | None = None  # the calling thread's; a worker has its own

    def blocks(self) -> Iterable[Block]:
        return ([*self.setup, *self.members],)

    def targets(self) -> Iterable[Buffer]:
        return () if self.scratch is None else (self.scratch,)
