"""Which columns can share one forward pass, and which rows one reverse pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..lazy import importing
from ..runtime.sequential import run_sequential
from .graph import TooDenseError
from .pattern import Vector, most_entries

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_COLOUR = -1
_BITS = 62  # the colours that one sweep tries, each a bit of an int64
_REVERSE_COST = 1.25  # of a pass, where that of a forward one is 1
_COST_OF_BOTH = 2  # for a second program to compile and run


class Colouring(NamedTuple):
    """The pass of each column and row, and where each entry is among the passes' results."""

    columns: Vector  # the forward pass that each is part of, or `NO_COLOUR`
    rows: Vector  # likewise, the reverse pass
    places: Vector  # in the flattened results, with those of forward passes first

    @property
    def counts(self) -> tuple[int, int]:
        return _count(self.columns), _count(self.rows)


def _count(colours: Vector) -> int:
    return int(colours.max(initial=NO_COLOUR)) + 1


def _row_of_entries(pattern: csr_array) -> Vector:
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def _require_few(passes: float, pattern: csr_array) -> None:
    if passes * min(pattern.shape) > 4 * max(most_entries(*pattern.shape), 4 * pattern.nnz):
        raise TooDenseError(f"its {pattern.nnz:,} entries take {int(passes):,} passes or more")


def colour(pattern: csr_array, *, forward: bool = True) -> Colouring:
    """Take each entry from a forward or a reverse pass, with as few passes as can be found."""
    (height, width), rows, columns = pattern.shape, _row_of_entries(pattern), pattern.indices

    def cost(forward_passes: int, reverse_passes: int) -> float:
        both = _COST_OF_BOTH if forward_passes and reverse_passes else 0
        return forward_passes + _REVERSE_COST * reverse_passes + both

    def fewest(backward: Vector) -> tuple[int, int]:
        longest = np.bincount(rows[~backward]), np.bincount(columns[backward])
        return int(longest[0].max(initial=0)), int(longest[1].max(initial=0))

    divisions = _divisions(rows, columns) if forward else [np.ones(pattern.nnz, bool)]
    bounded = sorted(((cost(*fewest(each)), each) for each in divisions), key=lambda pair: pair[0])
    _require_few(bounded[0][0], pattern)
    best: Any = None
    for bound, backward in bounded:
        if best is not None and bound >= best[0]:
            break
        by_column = _separate(columns[~backward], rows[~backward], width, height)
        by_row = _separate(rows[backward], columns[backward], height, width)
        found = cost(_count(by_column), _count(by_row)), by_column, by_row, backward
        best = found if best is None or found[0] < best[0] else best
    passes, by_column, by_row, backward = best
    _require_few(passes, pattern)
    in_reverse = _count(by_column) * height + by_row[rows] * width + columns
    places = np.where(backward, in_reverse, by_column[columns] * height + rows)
    return Colouring(by_column, by_row, places)


def _divisions(rows: Vector, columns: Vector) -> Iterator[Vector]:
    """Ways to pick the entries for reverse passes: none, all, long rows, or all but long columns.

    Only whole rows or columns are picked, so no other line of a pass adds to an entry read from it.
    """
    yield np.zeros(len(rows), bool)
    yield np.ones(len(rows), bool)
    for lines in (rows, columns):
        scales = np.frexp(np.bincount(lines))[1].astype(np.int8)[lines]
        for scale in np.flatnonzero(np.bincount(scales))[1:]:
            yield scales >= scale if lines is rows else scales < scale


def _separate(lines: Vector, crossings: Vector, count: int, crossing_count: int) -> Vector:
    """Colours for `count` lines, such that no two of one colour have an entry at one crossing."""
    with importing:
        from scipy.sparse import csr_array

    shape = count, crossing_count
    graph = csr_array((np.ones(len(lines), bool), (lines, crossings)), shape=shape)
    return _greedy(graph, np.full(crossing_count, NO_COLOUR))


def colour_symmetric(pattern: csr_array) -> Colouring:
    """A star colouring, in which a vertex's neighbours of lower colours all differ in colour.

    So an entry can be read in the row of its end with the higher colour, and serves its mirror too.
    """
    size, rows, columns = pattern.shape[0], _row_of_entries(pattern), pattern.indices
    _require_few(pattern.nnz / max(1, 2 * size), pattern)
    colours = _greedy(pattern, None)
    _require_few(_count(colours), pattern)
    mine, other = colours[rows], colours[columns]
    places = np.where(other <= mine, other * size + rows, mine * size + columns)
    return Colouring(colours, np.full(size, NO_COLOUR), places)


def _greedy(graph: csr_array, neighbours: Vector | None) -> Vector:
    """Colour rows in order, unusually long ones first.

    `neighbours` has the colours of the columns. Without it, column k is the same vertex as row k.
    """
    lengths = np.diff(graph.indptr)
    pending = np.flatnonzero(lengths)
    scales = np.frexp(lengths[pending] // max(1, 2 * graph.nnz // max(1, len(pending))))[1]
    pending = pending[np.argsort(-scales, kind="stable")]
    colours, first = np.full(len(lengths), NO_COLOUR), 0
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    steps = 2 * graph.nnz * (1 + graph.nnz // max(1, _BITS * min(graph.shape)))
    while len(pending):
        near = np.zeros(graph.shape[1], np.int64)
        theirs = colours if neighbours is None else neighbours
        run_sequential(_sweep, steps, pending, *edges, colours, theirs, near, first)
        pending, first = pending[colours[pending] == NO_COLOUR], first + _BITS
    return colours


def _sweep(
    pending: Vector,
    indptr: Vector,
    indices: Vector,
    colours: Vector,
    neighbours: Vector,
    near: Vector,
    first: int,
) -> int:
    """Give each vertex the lowest colour that it may have among the `_BITS` from `first`.

    `near` has a bit for each colour beside a neighbour. A neighbour without a colour bars them
    all; one with a colour bars its own and those below it. Bits keep a dense row's cost linear.
    """
    for vertex in pending:
        barred = 0
        for at in range(indptr[vertex], indptr[vertex + 1]):
            other = indices[at]
            if neighbours[other] == NO_COLOUR:
                barred |= near[other]
            elif neighbours[other] >= first:
                own = 1 << (neighbours[other] - first)
                barred |= own | (near[other] & (own - 1))
        bit = 0
        while barred >> bit & 1:
            bit += 1
        if bit < _BITS:
            colours[vertex] = first + bit
            for at in range(indptr[vertex], indptr[vertex + 1]):
                near[indices[at]] |= 1 << bit
    return 0
