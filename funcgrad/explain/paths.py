"""The paths from a node to the result, whose products add up to its gradient."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from ..ir import current_source
from ..lazy import cached_property
from .nodes import Edge, Node, to_user
from .rules import Array
from .run import Value
from .wording import summary

_MOST_DIGITS = 100


class Path:
    """A chain of `edges` from a node to the result. `nodes` are those that it visits.

    >>> import funcgrad as fg
    >>> path, _ = fg.explain(lambda a, b: (a + b) * b)(2.0, 3.0).paths("b")
    >>> path
    b -> t1 -> result: 1 * 3 = 3
    """

    def __init__(self, start: Node, edges: list[Edge], end: Value, seed: Array) -> None:
        self.edges, self.nodes = edges, [start, *(edge.result for edge in edges)]
        self._end, self._seed = end, seed

    @cached_property
    def product(self) -> Any:
        """This path's share of the gradient: the cotangent, pulled back along it alone."""
        value, cotangent = self._end, self._seed
        for edge in reversed(self.edges):
            value, cotangent = edge._carried, edge._pull(value, cotangent)
        return to_user(cotangent)

    def __repr__(self) -> str:
        factors = [edge.derivative for edge in self.edges]
        if self._seed.ndim or self._seed != 1:
            factors.append(None if self._seed.ndim else self._seed)
        working = ""
        if len(factors) > 1 and all(factor is not None for factor in factors):
            working = f"{' * '.join(map(summary, factors))} = "
        return f"{' -> '.join(node.name for node in self.nodes)}: {working}{summary(self.product)}"


def find_paths(
    nodes: list[Node], start: Node, ends: dict[Value, tuple[Node, Array]], limit: int
) -> list[Path]:
    leading: dict[Node, list[Edge]] = {start: []}  # into each node, the edges that `start` reaches
    for node in nodes:
        if edges := [edge for edge in node.edges if edge.operand in leading and edge._is_live]:
            leading[node] = edges
    ends = {end: pair for end, pair in ends.items() if end.live and pair[0] in leading}

    count = _count(leading, start, [node for node, _ in ends.values()])
    if count > limit:
        raise ValueError(
            f"{current_source()}: {_written(count)} paths lead from {start.name} to the result, "
            f"over the limit of {limit:,}. Read their sum from the node's gradient, or pass a "
            "higher limit=."
        )
    paths = []
    for end, (last, seed) in ends.items():
        trail: list[Edge] = []
        pending: list[tuple[int, Edge | None]] = [(0, None)]
        while pending:
            depth, edge = pending.pop()
            trail[depth:] = [] if edge is None else [edge]
            node = last if edge is None else edge.operand
            if node is start:
                paths.append(Path(start, trail[::-1], end, seed))
            pending += [(len(trail), each) for each in reversed(leading[node])]
    return paths


def _count(leading: dict[Node, list[Edge]], start: Node, ends: list[Node]) -> int:
    ways = Counter(ends)
    for node, edges in reversed(leading.items()):
        # A count may have thousands of digits, so it is dropped once it has been passed on.
        if node is not start and (count := ways.pop(node, 0)):
            for edge in edges:
                ways[edge.operand] += count
    return ways[start]


def _written(count: int) -> str:
    if count < 10**_MOST_DIGITS:
        return f"{count:,}"
    exponent, rest = divmod(math.log10(count), 1)
    return f"about {10**rest:.2f}e{exponent:.0f}"
