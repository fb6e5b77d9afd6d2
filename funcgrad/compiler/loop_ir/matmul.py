"""How a stack of matrix products is cut into tiles. It depends on the shapes alone."""

from __future__ import annotations

import math
from typing import NamedTuple

TILE_BYTES = 256  # of a row of the result
LONGEST_STRETCH = 160  # terms that are summed in registers
MOST_PARTS = 16

_TASK_PRODUCTS = 2**18
_ENOUGH_TILES = 8
_ROWS_UNIT = 24  # a multiple of the height of every block of registers


class Tiling(NamedTuple):
    """The arguments of a `matmul` call after its three matrices and its table.

    The table has the offsets, in bytes, of each matrix in A, B and C; of each row in A and C; of
    each term in A and B; and of each column in B. So A and B can be any views, while the columns of
    C are adjacent. A long sum may be cut into parts, each with a result of its own.
    """

    matrices: int
    rows: int
    terms: int
    columns: int
    absorbing: bool
    accumulates: bool  # into what C holds
    is_adjacent: bool  # whether the columns of B are
    tile_rows: int
    stretch: int
    part_terms: int
    part_bytes: int
    tiles: int
    task_tiles: int

    @property
    def parts(self) -> int:
        return math.ceil(self.terms / self.part_terms)


def choose_tiling(
    sides: tuple[int, ...], itemsize: int, *, absorbing: bool, accumulates: bool, is_adjacent: bool
) -> Tiling:
    matrices, rows, terms, columns = sides
    across = matrices * math.ceil(columns * itemsize / TILE_BYTES)
    wanted = max(1, min(_ENOUGH_TILES, math.prod(sides) // _TASK_PRODUCTS))
    # Each tile copies its columns of B, which takes longer if they are not adjacent.
    down = math.ceil(rows / (96 if is_adjacent else 240))
    parts = 1
    if across * down < wanted:
        if not accumulates:
            parts = max(1, min(MOST_PARTS, 2 * wanted // (across * down), terms // 512))
        down = max(down, math.ceil(wanted / (across * parts)))
    tile_rows = _ROWS_UNIT * math.ceil(rows / down / _ROWS_UNIT)
    part_terms = math.ceil(terms / parts)
    tiles = across * math.ceil(rows / tile_rows) * math.ceil(terms / part_terms)
    return Tiling(
        *(matrices, rows, terms, columns, absorbing, accumulates, is_adjacent, tile_rows),
        stretch=math.ceil(part_terms / math.ceil(part_terms / LONGEST_STRETCH)),
        part_terms=part_terms,
        part_bytes=matrices * rows * columns * itemsize,
        tiles=tiles,
        task_tiles=min(tiles, math.ceil(_TASK_PRODUCTS * tiles / math.prod(sides))),
    )
