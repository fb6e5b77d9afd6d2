"""The nodes and edges of a graph."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir import Source, current_source
from ..ir.dtypes import is_complex
from .rules import Array
from .run import Loop, Operation, Value
from .wording import summary

if TYPE_CHECKING:
    from .graph import Graph


def to_user(array: Array) -> Any:
    """A NumPy scalar, or a copy that the caller may write to."""
    return array.copy() if array.ndim else array[()]


class Node:
    """An input, or an operation with its result.

    `operation` is NumPy's name for it, `source` the user's `file:line`, and `edges` lead to it
    from its operands. An operation with several results has tuples for `value` and `gradient`.

    >>> import funcgrad as fg
    >>> node = fg.explain(lambda a, b: (a + b) * b)(2.0, 3.0).nodes[2]
    >>> node.operation, node.expression, float(node.value), float(node.gradient)
    ('add', 'a + b', 5.0, 3.0)
    """

    name: str
    expression: str
    _open: Callable[[Node, Loop, int], Graph]

    def __init__(
        self, operation: str, source: Source, values: list[Value], applied: Operation | None = None
    ) -> None:
        self.operation, self.source = operation, source
        self.edges: list[Edge] = []
        self._values, self._applied = values, applied

    @property
    def value(self) -> Any:
        """What the forward pass computed."""
        return _one_or_tuple([to_user(x.array) for x in self._values])

    @property
    def gradient(self) -> Any:
        """That of the result with respect to this node; `None` where no derivative flows."""
        return _one_or_tuple([_gradient(x) for x in self._values])

    @property
    def code(self) -> str:
        """The text of the source line, where Python still has it."""
        return linecache.getline(*self.source).strip()

    @property
    def hides_infinity(self) -> bool:
        """Whether the backward pass took zero times an infinity or a NaN as zero here."""
        return self._applied is not None and self._applied.hides

    @property
    def steps(self) -> int | None:
        """How many steps a loop took. `None` for any other node."""
        return self._applied.count if isinstance(self._applied, Loop) else None

    def body(self, step: int = 0) -> Graph:
        """The graph of one step of a loop, counted from 0, or from the end if negative.

        Its gradients are those of the whole function's result, through this step.

        >>> import funcgrad as fg
        >>> graph = fg.explain(lambda x: fg.fori_loop(0, 3, lambda i, y: y * x, 1.0))(2.0)
        >>> [float(graph.loops[0].body(step)["carry"].gradient) for step in range(3)]
        [8.0, 4.0, 2.0]
        """
        loop = self._applied
        if not isinstance(loop, Loop):
            raise TypeError(f"{current_source()}: {self.name} is no loop. Pick one of graph.loops.")
        if not -loop.count <= step < loop.count:
            raise IndexError(
                f"{current_source()}: there is no step {step} in a loop of {loop.count} steps."
            )
        return self._open(self, loop, step % loop.count)

    def _heading(self) -> str:
        return f"{self.name} = {self.expression}" if self.expression else self.name

    def __repr__(self) -> str:
        return f"<{self._heading()}: {summary(self.value)}, gradient {summary(self.gradient)}>"


def _gradient(value: Value) -> Any:
    if not value.live:
        return None
    return to_user(np.zeros_like(value.array) if value.gradient is None else value.gradient)


def _one_or_tuple(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


class Edge:
    """One use of the node `operand` by the node `result`.

    >>> import funcgrad as fg
    >>> fg.explain(lambda a, b: a * b)(2.0, 3.0).edges
    [<a -> result: 3>, <b -> result: 2>]
    """

    __slots__ = ("_carried", "_position", "operand", "result")

    def __init__(self, operand: Node, result: Node, carried: Value, position: int) -> None:
        self.operand, self.result = operand, result
        self._carried, self._position = carried, position

    @property
    def derivative(self) -> Any:
        """The local derivative, where both ends are scalars and a derivative flows; else `None`."""
        end, *others = self.result._values
        if others or end.array.ndim or self._carried.array.ndim or not self._is_live:
            return None
        one = np.ones_like(end.array)
        slope = self._pull(end, one)
        if is_complex(one.dtype) and not is_complex(slope.dtype):  # that was its real part alone
            slope = np.asarray(slope + 1j * self._pull(end, np.asarray(-1j * one)))
        return to_user(slope)

    @property
    def _name(self) -> str:
        """The operand's name, with an index if it has several results."""
        name, values = self.operand.name, self.operand._values
        return name if len(values) == 1 else f"{name}[{values.index(self._carried)}]"

    @property
    def _is_live(self) -> bool:
        applied = self.result._applied
        assert applied is not None
        return applied.operands[self._position].live and any(x.live for x in self.result._values)

    def _pull(self, value: Value, cotangent: Array) -> Array:
        """Pull a cotangent of one of the result's values back along this edge alone."""
        while value is not self._carried:
            operation = value.producer
            assert operation is not None
            # What is folded into the edge or into its result has a single operand.
            position = self._position if operation is self.result._applied else 0
            given = [cotangent if each is value else None for each in operation.results]
            share, value = operation.pull(given)[position], operation.operands[position]
            cotangent = np.zeros_like(value.array) if share is None else share
        return cotangent

    def __repr__(self) -> str:
        return f"<{self._name} -> {self.result.name}: {summary(self.derivative)}>"
