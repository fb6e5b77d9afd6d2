"""A stack of matrix products as one step, and the plan that its routine follows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from .expressions import Buffer, Expr, Load
from .nodes import Domain, Node

# The plan (`schedule/blocking.py`) and the routine (`llvm/matmul.py`) agree on these.
LONGEST_STRETCH = 160  # terms that are summed in registers, and that a packed panel has room for
BLOCK_LINES = (4, 3, 2, 1)  # the widths that a block may have, in cache lines
FEWER_ROWS, MORE_ROWS = 6, 8  # that are held in registers at once; a block has a multiple of both

Part = TypeVar("Part")


class Blocking(NamedTuple):
    """The numbers that the routine is given. A block is some rows and columns of one result.

    Blocks are numbered with their columns changing fastest, then their matrix, then their rows.
    """

    matrices: int
    rows: int
    terms: int
    columns: int
    accumulates: bool
    is_adjacent: bool  # whether the columns of B are
    block_rows: int
    block_columns: int
    stretch: int
    blocks: int
    task_blocks: int  # that a thread takes at a time


class Table(NamedTuple, Generic[Part]):
    """The parts of a table of offsets in bytes, in their order. So A and B can be any views.

    Each is named for an array, and for the field of `Blocking` that gives its length.
    """

    a_matrices: Part
    b_matrices: Part
    c_matrices: Part
    a_rows: Part
    c_rows: Part
    a_terms: Part
    b_terms: Part
    b_columns: Part


class Plan(NamedTuple):
    """How to compute C = A B."""

    table: Buffer
    blocking: Blocking


class Groups(NamedTuple):
    """The axes of a product's domain, by what they count."""

    matrices: list[int]
    rows: list[int]
    terms: list[int]
    columns: list[int]


@dataclass(eq=False)
class Product(Node):
    """`result` is the sum over the terms of each pair's product. Its columns are adjacent.

    The pairs differ only in their offsets. With `accumulates`, the sum is added to what is there.
    """

    domain: Domain
    groups: Groups
    pairs: list[tuple[Load, Load]]
    result: Load
    absorbing: bool
    accumulates: bool
    plans: list[Plan] = field(default_factory=list)  # in tiles, the last is for the last strip

    @property
    def sides(self) -> tuple[int, int, int, int]:
        """The number of matrices, and their rows, terms and columns."""
        count, rows, terms, columns = (math.prod(self.domain[k] for k in x) for x in self.groups)
        return count, rows, terms * len(self.pairs), columns

    @property
    def work(self) -> int:
        return math.prod(self.sides)

    @property
    def places(self) -> list[Load]:
        return [self.result]

    def roots(self) -> Iterable[Expr]:
        return [*(x for pair in self.pairs for x in pair), *[self.result] * self.accumulates]

    def targets(self) -> Iterable[Buffer]:
        return (self.result.buffer,)
