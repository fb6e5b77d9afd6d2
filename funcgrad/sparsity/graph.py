"""The graph of which numbers of a linear program are computed from which others.

An array is represented by int32 marks of its shape. Moving its elements moves their marks, and
combining elements makes a node with an edge to each. So a sum of n numbers costs n edges, however
many others then read it. All is done through `bind`: with NumPy, or compiled inside a long loop.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import primitives as p
from ..ir import ArrayType, Operand, Var
from ..ir.dims import Axes, Shape
from ..ir.hashing import compact
from ..primitives import Term
from ..primitives.elementwise import apply, where
from .choices import Choice

MARK = np.dtype(np.int32)
ZERO = 0  # the number is zero at every input
OPAQUE = 1  # the number may be anything, but reads no tangent
FIRST_NODE = 2  # the program's tangents come first

_MOST_SIZE = 2**29


class TooDenseError(Exception):
    """The pattern is too dense for a sparse derivative to pay. The message says why."""


class Kind(enum.IntEnum):
    KNOWN = 0  # the same at every input
    UNKNOWN = 1  # reads no tangent, so no mark is a node
    LINEAR = 2


class Value(NamedTuple):
    operand: Operand  # the array itself if it is known, and else its marks
    kind: Kind = Kind.KNOWN
    choice: Choice | None = None  # for an unknown integer or bool that has few possible values

    @property
    def shape(self) -> Shape:
        return self.operand.shape

    @property
    def marks(self) -> Operand:
        x = self.operand
        if self.kind != Kind.KNOWN:
            return x
        if isinstance(x, Var):
            return p.convert((Term(x) != 0).operand, MARK)
        return np.broadcast_to(np.asarray(compact(x) != 0, MARK), x.shape)

    def raised_to(self, kind: Kind) -> Value:
        return self if kind == Kind.KNOWN else Value(self.marks, kind)

    def broadcast(self, shape: Shape) -> Value:
        return Value(p.broadcast(self.operand, shape), self.kind)


def filled(shape: Shape, mark: int = OPAQUE) -> Value:
    """One mark everywhere, by default `OPAQUE`."""
    return Value(p.full(ArrayType(shape, MARK), mark), Kind.UNKNOWN)


def marked_kind(values: Sequence[Value]) -> Kind:
    return max([Kind.UNKNOWN, *(value.kind for value in values)])


class Graph:
    def __init__(self, next_node: Operand) -> None:
        self.next_node = next_node
        self.edges: list[tuple[Operand, Operand]] = []  # from the readers, to what they read
        self.size = 0  # a bound on the nodes and edges together

    def grow(self, size: int) -> None:
        self.size += size
        if self.size > _MOST_SIZE:
            raise TooDenseError(f"finding its pattern takes over {_MOST_SIZE:,} links")

    def nodes(self, shape: Shape) -> Operand:
        count = math.prod(shape)
        self.grow(count)
        first, self.next_node = self.next_node, (Term(self.next_node) + count).operand
        offsets = p.convert(p.iota((count,)), MARK)
        return p.reshape(p.add(offsets, p.broadcast(first, (count,))), shape)

    def link(self, readers: Operand, read: Operand) -> None:
        """Add an edge from each reader to what it reads. Marks that are not nodes give no edge."""
        self.grow(read.size)
        flat = (read.size,)
        self.add_edges(p.reshape(p.broadcast(readers, read.shape), flat), p.reshape(read, flat))

    def add_edges(self, readers: Operand, read: Operand) -> None:
        if not isinstance(readers, Var) and not isinstance(read, Var):
            real = (readers >= FIRST_NODE) & (read >= FIRST_NODE)
            readers, read = readers[real], read[real]
        if read.size:
            self.edges.append((readers, read))

    def union(self, first: Value, second: Value) -> Value:
        """An array whose elements each read the matching element of both."""
        a, b, kind = Term(first.marks), Term(second.marks), marked_kind([first, second])
        if a.operand is b.operand:
            return Value(a.operand, kind)
        either = apply(np.maximum, a, b)
        if min(first.kind, second.kind) != Kind.LINEAR:
            return Value(either.operand, kind)
        differ = (apply(np.minimum, a, b) >= FIRST_NODE) & (a != b)
        joined = where(differ, Term(self.nodes(first.shape)), ZERO)
        self.link(joined.operand, a.operand)
        self.link(joined.operand, b.operand)
        return Value(where(differ, joined, either).operand, kind)

    def collapse(self, x: Value, axes: Axes) -> Value:
        """Reduce along `axes`, keeping them with length 1: one element reads all of each line."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        if shape == x.shape:
            return x.raised_to(marked_kind([x]))
        if not x.operand.size:
            return filled(shape, ZERO)
        highest = Term(p.reshape(p.reduce(x.marks, "maximum", axes), shape))
        if x.kind != Kind.LINEAR:
            return Value(highest.operand, Kind.UNKNOWN)
        totals = self.nodes(shape)
        self.link(totals, x.operand)
        return Value(where(highest >= FIRST_NODE, Term(totals), highest).operand, Kind.LINEAR)

    def add_at(self, base: Value, x: Value, indices: Sequence[Operand], axes: Axes) -> Value:
        """`base`, whose elements at the indices also read those of `x`, repeats included."""
        if not x.operand.size:
            return base
        if marked_kind([base, x]) != Kind.LINEAR:
            return Value(p.scatter(base.marks, filled(x.shape).marks, indices, axes), Kind.UNKNOWN)
        before = p.gather(base.marks, indices, axes)
        result = p.scatter(base.marks, self.nodes(x.shape), indices, axes)
        totals = p.gather(result, indices, axes)
        self.link(totals, before)
        self.link(totals, x.marks)
        return Value(result, Kind.LINEAR)
