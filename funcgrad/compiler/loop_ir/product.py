"""A stack of matrix products as one step, and the plan that its routine follows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from .expressions import Buffer, Expr, Load
from .nodes import Domain, Node

LINE = 64  # bytes; a row of a block has a few of these
LONGEST_STRETCH = 160  # terms that are summed in registers


class Blocking(NamedTuple):
    """The numbers that the routine is given. A block is some rows and columns of one result."""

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


class Plan(NamedTuple):
    """How to compute C = A B.

    The table has the offsets, in bytes, of each matrix in A, B and C; of each row in A and C; of
    each term in A and B; and of each column in B. So A and B can be any views.
    """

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
