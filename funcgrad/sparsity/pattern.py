"""A linear program's pattern: the inputs that each output reaches in its graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir import Program
from ..lazy import importing
from ..runtime.sequential import SHORT_STEPS, run_sequential
from .control import propagate
from .graph import FIRST_NODE, MARK, Graph, Kind, TooDenseError, Value, filled

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Vector = Any  # an ndarray or, in a loop that Python runs, a memoryview

_UNLIMITED = 2**40
_MOST_SUMMARY_STEPS = 1024


def most_entries(rows: int, columns: int) -> int:
    """The limit on entries: all of a small or narrow matrix, else a tenth, up to 2**27."""
    return max(2**22, 16 * (rows + columns), min(rows * columns // 10, 2**27))


def find_pattern(program: Program, most: int | None = None) -> csr_array:
    """Which elements of the last output read which of the last input, both being vectors."""
    with importing:
        from scipy.sparse import csr_array

    graph = Graph(np.array(FIRST_NODE, MARK))
    tangent = Value(graph.nodes(program.inputs[-1].shape), Kind.LINEAR)
    others = [filled(x.shape) for x in program.inputs[:-1]]
    outputs = np.asarray(propagate(graph, program, [*others, tangent])[-1].marks)
    shape = outputs.size, tangent.operand.size
    indptr, indices = _Search(graph, shape[1]).reach(outputs, most or most_entries(*shape))
    pattern = csr_array((np.ones(len(indices), bool), indices, indptr), shape=shape)
    pattern.sort_indices()
    return pattern


class _Search:
    """Finds the inputs that each node reaches.

    Node k reads the nodes in `pool[begin[k]:end[k]]`. Solving it replaces those with the inputs.
    """

    def __init__(self, graph: Graph, inputs: int) -> None:
        with importing:
            from scipy.sparse import csr_array

        self.first_inner, count = FIRST_NODE + inputs, int(np.asarray(graph.next_node))
        own = np.arange(FIRST_NODE, self.first_inner, dtype=MARK)  # an input reaches itself
        readers, read = map(np.concatenate, zip((own, own), *graph.edges, strict=True))
        graph.edges.clear()
        edges = csr_array((np.ones(len(read), bool), (readers, read)), shape=(count, count))
        self.begin, self.end = edges.indptr[:-1].astype(np.int64), edges.indptr[1:].astype(np.int64)
        self.pool, self.used = edges.indices.astype(MARK, copy=False), np.array([edges.nnz])

    def reach(self, outputs: Vector, most: int) -> tuple[Vector, Vector]:
        """The `indptr` and `indices` of the matrix with a row for each of the `outputs`."""
        count, spare = len(self.begin), max(2**22, 4 * len(self.pool))
        repeats = np.bincount(outputs, minlength=count)
        is_shared = np.bincount(self.pool, minlength=count) + (repeats > 0) > 1
        # Solving the small shared nodes first keeps each row from walking a long chain anew.
        self._solve(self._inner(is_shared), spare, _MOST_SUMMARY_STEPS, _UNLIMITED)
        roots = self._inner(repeats)
        sizes, unsolved = self._solve(roots, spare, _UNLIMITED, most)
        if sizes @ repeats[roots] > most:
            raise TooDenseError(f"it has over {most:,} entries that may be non-zero")
        if unsolved.any():  # there was no room, which is only made once the count is known
            self._solve(roots[unsolved], int(sizes[unsolved].sum()), _UNLIMITED, _UNLIMITED)
        lengths = (self.end - self.begin)[outputs]
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        places = np.repeat(self.begin[outputs] - indptr[:-1], lengths) + np.arange(indptr[-1])
        return indptr.astype(MARK), self.pool[places] - FIRST_NODE

    def _inner(self, flags: Vector) -> Vector:
        return self.first_inner + np.flatnonzero(flags[self.first_inner :])

    def _solve(self, roots: Vector, room: int, most_each: int, most: int) -> tuple[Vector, Vector]:
        """How many inputs each root reaches, and whether it was left unsolved."""
        count, used = len(self.begin), self.used[0]
        pool, self.pool = self.pool, np.empty(used + room, MARK)
        self.pool[:used] = pool[:used]
        for most_steps in (SHORT_STEPS, _UNLIMITED):
            sizes, unsolved = np.zeros(len(roots), np.int64), np.zeros(count, np.int8)
            scratch = np.full(count, -1, MARK), np.empty(count, MARK)
            state = self.begin, self.end, self.pool, self.used, sizes, unsolved, *scratch
            is_short = most_steps == SHORT_STEPS and 2 * used <= SHORT_STEPS
            limits = self.first_inner, most_each, most, most_steps if is_short else _UNLIMITED
            if run_sequential(_search, limits[-1], roots, *state, *limits):
                break
        return sizes, unsolved[roots].astype(bool)


def _search(
    roots: Vector,
    begin: Vector,
    end: Vector,
    pool: Vector,
    used: Vector,
    sizes: Vector,
    unsolved: Vector,
    seen: Vector,
    stack: Vector,
    first_inner: int,
    most_each: int,
    most_found: int,
    most_steps: int,
) -> int:
    """Search depth first from each root, up to `most_each` steps. False if `most_steps` ran out."""
    room, gives_up = len(pool), most_each < _UNLIMITED
    for k in range(len(roots)):
        root, start = roots[k], used[0]
        stack[0], seen[root] = root, k
        depth, stop, steps = 1, start, 0
        while depth:
            depth -= 1
            node = stack[depth]
            steps += end[node] - begin[node]
            if gives_up and (steps > most_each or unsolved[node]):
                stop = room + 1
                break
            for at in range(begin[node], end[node]):
                read = pool[at]
                if seen[read] != k:
                    seen[read] = k
                    if read >= first_inner:
                        stack[depth] = read
                        depth += 1
                    else:
                        if stop < room:
                            pool[stop] = read
                        stop += 1
        if stop > room:
            unsolved[root] = 1
        else:
            begin[root], end[root], used[0] = start, stop, stop
        if not gives_up:
            sizes[k] = stop - start
            most_found -= stop - start
        most_steps -= steps
        if most_found < 0 or most_steps < 0:
            return most_found < 0
    return True
