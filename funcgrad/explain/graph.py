"""The graph that `explain` returns."""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Sequence
from typing import Any

from ..ir import Source, current_source
from ..lazy import cached_property
from .building import build_nodes
from .diagram import Diagram, build_diagram
from .drawing import FORMATS, draw
from .formats import as_dot, as_mermaid, as_table
from .nodes import Edge, Node
from .nonfinite import NonFinite, first_nonfinite
from .paths import Path, find_paths
from .rules import Array
from .run import Loop, Run, Value, total
from .wording import listed

MAX_NODES = 60


class Graph:
    """The `nodes` of one call in the order in which they ran, and the `results` among them.

    `graph["b"]` is the node of that name. Printing gives a table, and a notebook shows a picture.

    >>> import funcgrad as fg
    >>> fg.explain(lambda a, b: (a + b) * b)(2.0, 3.0)["b"]
    <b: 3, gradient 8>
    """

    def __init__(
        self, run: Run, inputs: Sequence[str | None], outputs: Sequence[str | None], source: Source
    ) -> None:
        self._run = run
        self.nodes, self._owners = build_nodes(run, inputs, outputs, source)
        ends = {name: self._owners[x] for x, name in zip(run.outputs, outputs, strict=True) if name}
        self.results = list(dict.fromkeys(ends.values()))
        self._named = ends | {node.name: node for node in self.nodes}
        for loop in self.loops:
            loop._open = _step_graph

    @property
    def inputs(self) -> list[Node]:
        """The leaves, named after the function's parameters."""
        return [node for node in self.nodes if node.operation == "input"]

    @property
    def edges(self) -> list[Edge]:
        """Every use of one node by another."""
        return [edge for node in self.nodes for edge in node.edges]

    @property
    def loops(self) -> list[Node]:
        """The nodes that have a `body`."""
        return [node for node in self.nodes if node.steps is not None]

    @property
    def hidden_infinities(self) -> list[Node]:
        """The nodes at which the backward pass took zero times an infinity or a NaN as zero."""
        return [node for node in self.nodes if node.hides_infinity]

    __iter__ = None  # or Python would ask for graph[0]; the nodes are in `nodes`

    def __getitem__(self, name: str) -> Node:
        if name not in self._named:
            names = [node.name for node in self.nodes]
            near = [each for each in names if each.startswith(str(name))]
            raise KeyError(
                f"{current_source()}: no node is called {name}. Try one of {listed(near or names)}."
            )
        return self._named[name]

    def paths(self, start: str | Node, *, limit: int = 10_000) -> list[Path]:
        """The paths from a node to the result. Their products add up to the node's gradient.

        More than `limit` of them are a `ValueError`, which gives their number.

        >>> import funcgrad as fg
        >>> graph = fg.explain(lambda a, b, c: (a + b) * (b + c))(1, 2, 3)
        >>> [float(path.product) for path in graph.paths("b")]
        [5.0, 3.0]
        """
        node = self[start.name if isinstance(start, Node) else start]
        if len(node._values) > 1:
            raise ValueError(
                f"{current_source()}: {node.name} has several results, so its paths have no one "
                "sum. Start from a node before or after it."
            )
        seeds: dict[Value, Array | None] = {}
        for output, seed in zip(self._run.outputs, self._run.seeds, strict=True):
            seeds[output] = total(seeds.get(output), seed)
        ends = {x: (self._owners[x], seed) for x, seed in seeds.items() if seed is not None}
        return find_paths(self.nodes, node, ends, limit)

    def first_nonfinite(self) -> NonFinite | None:
        """Where a NaN or an infinity that reaches the value or an input's gradient first arose.

        >>> import numpy as np
        >>> import funcgrad as fg
        >>> fg.explain(lambda x: 2 * np.log(x - 3))(1.0).first_nonfinite().expression
        'log(-2)'
        """
        return self._nonfinite

    @cached_property
    def _nonfinite(self) -> NonFinite | None:
        return first_nonfinite(self._run, self._owners)

    def _diagram(self, max_nodes: int) -> Diagram:
        return build_diagram(self.nodes, self.results, self._nonfinite, max_nodes)

    def to_table(self, *, max_nodes: int = MAX_NODES) -> str:
        """What printing shows. A graph of more than `max_nodes` is folded by source line."""
        return as_table(self._diagram(max_nodes))

    def to_dot(self, *, max_nodes: int = MAX_NODES) -> str:
        """The picture in Graphviz's language."""
        return as_dot(self._diagram(max_nodes))

    def to_mermaid(self, *, max_nodes: int = MAX_NODES) -> str:
        """The picture as a Mermaid flowchart."""
        return as_mermaid(self._diagram(max_nodes))

    def save(self, path: str | os.PathLike[str], *, max_nodes: int = MAX_NODES) -> None:
        """Draw the graph with Graphviz, into a file that ends in .svg, .png or .pdf."""
        file = pathlib.Path(path)
        format = file.suffix[1:].lower()
        if format not in FORMATS:
            raise ValueError(
                f"{current_source()}: cannot draw {file.name}. End the name in .svg, .png or "
                ".pdf, or write the text of to_dot() or to_mermaid()."
            )
        file.write_bytes(draw(self.to_dot(max_nodes=max_nodes), format))

    def __repr__(self) -> str:
        return self.to_table()

    def _repr_svg_(self) -> str | None:
        with contextlib.suppress(ImportError, FileNotFoundError):  # the notebook shows the table
            return draw(self.to_dot(), "svg").decode()
        return None


def _step_graph(node: Node, loop: Loop, step: int) -> Graph:
    run, carry = loop.step(step), loop.carry
    outer = {edge._position - loop.offset: edge.operand.name for edge in node.edges}

    def numbered(stem: str, values: list[Value]) -> list[Any]:
        """Names for all but the integers, which are counters and indices."""
        shown = [k for k, x in enumerate(values) if x.array.dtype.kind in "fcb"]
        names = {k: f"{stem}{n}" if shown[1:] else stem for n, k in enumerate(shown)}
        return [names.get(k) for k in range(len(values))]

    constants = numbered("constant", run.inputs[: carry.start])
    rows = numbered("xs", run.inputs[carry.stop :])
    inputs = [
        *(name and outer.get(k, name) for k, name in enumerate(constants)),
        *numbered("carry", run.inputs[carry]),
        *(
            name and f"{outer.get(k, name)}[{loop.row(step)}]"
            for k, name in enumerate(rows, carry.stop)
        ),
    ]
    outputs = numbered("next_carry", run.outputs[: loop.carried])
    return Graph(run, inputs, outputs + numbered("y", run.outputs[loop.carried :]), node.source)
