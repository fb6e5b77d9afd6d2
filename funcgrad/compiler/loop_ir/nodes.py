"""The steps of a kernel: stores in loop nests, control flow, and calls to other code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...ir import Failure, is_real_float
from ...lazy import cached_property
from ...primitives.reductions import identity
from .expressions import Affine, Buffer, DType, Expr, Load, Lookup

Domain = tuple[int, ...]
"""The extent of each loop. With none, the body runs once."""


class Node:
    """A step. Subclasses say what they compute, write and contain; the rest follows."""

    def roots(self) -> Iterable[Expr]:
        return ()

    def targets(self) -> Iterable[Buffer]:
        return ()

    def blocks(self) -> Iterable[Block]:
        return ()

    @cached_property
    def exprs(self) -> list[Expr]:
        """All that the step itself computes, once each, operands first."""
        return list({expr: None for root in self.roots() for expr in (*root.below, root)})

    @cached_property
    def loads(self) -> list[Load]:
        return [expr for expr in self.exprs if isinstance(expr, Load)]

    @property
    def places(self) -> list[Load]:
        """Where the step itself stores elements."""
        return []

    def buffers(self) -> set[Buffer]:
        """Those that the step itself touches."""
        return {*(load.buffer for load in self.loads), *self.targets()}

    def reads(self) -> list[Buffer]:
        return list({load.buffer: None for node in walk([self]) for load in node.loads})

    def writes(self) -> list[Buffer]:
        return list({buffer: None for node in walk([self]) for buffer in node.targets()})


Block = list[Node]


def walk(block: Iterable[Node]) -> Iterator[Node]:
    for node in block:
        yield node
        for inner in node.blocks():
            yield from walk(inner)


def neutral(op: str, dtype: DType) -> Any:
    """The exact identity of a fold. For a sum it is -0.0, since adding 0.0 changes -0.0."""
    return -0.0 if op == "add" and is_real_float(dtype) else identity(op, dtype)


class Store(NamedTuple):
    place: Load  # the load that would read it back
    value: Expr


@dataclass(eq=False)
class Statement(Node):
    """Stores to one buffer at each point of a domain. The values do not read that buffer.

    With an `op`, a value is folded into what is there or, if the statement `starts` the
    buffer, into the identity of `op`. With `running`, what is stored is the fold of the values
    so far along the last axis.
    """

    domain: Domain
    stores: list[Store]
    op: str | None = None
    starts: bool = False
    running: str | None = None

    @property
    def buffer(self) -> Buffer:
        return self.stores[0].place.buffer

    @property
    def places(self) -> list[Load]:
        return [place for place, _ in self.stores]

    @cached_property
    def is_injective(self) -> bool:
        """Whether no two points of the domain write the same element."""
        every_axis = sum(1 << axis for axis, extent in enumerate(self.domain) if extent > 1)
        return all(place.is_affine and not every_axis & ~place.at.axes for place, _ in self.stores)

    def is_sequential(self, axis: int) -> bool:
        """Whether it multiplies floats along the axis: in another order they might overflow."""
        if self.running is not None:
            folds = self.running == "multiply" and axis == len(self.domain) - 1
        else:
            folds = self.op == "multiply" and not self.stores[0].place.depends_on(axis)
        return folds and is_real_float(self.buffer.dtype)

    @cached_property
    def addresses(self) -> set[tuple[Affine, tuple[Lookup, ...]]]:
        return {(place.at, place.lookups) for place, _ in self.stores}

    @property
    def may_collide(self) -> bool:
        """Whether only the run can tell if two of the stores are to one element."""
        return len({lookups for _, lookups in self.addresses}) > 1

    @property
    def forwarded(self) -> list[Store]:
        """The stores whose value a later load in the same iteration can take without memory."""
        return self.stores if self.op is None and self.is_injective and not self.may_collide else []

    def roots(self) -> Iterable[Expr]:
        return [expr for place, value in self.stores for expr in (*place.operands, value)]

    def targets(self) -> Iterable[Buffer]:
        return (self.buffer,)


@dataclass(eq=False)
class Nest(Node):
    """Statements that share their loops. A buffer in `registers` never reaches memory."""

    domain: Domain
    statements: list[Statement]
    registers: set[Buffer] = field(default_factory=set)

    @property
    def stored(self) -> list[Statement]:
        """The statements that reach memory."""
        return [s for s in self.statements if s.buffer not in self.registers]

    @property
    def stores(self) -> list[Store]:
        return [store for statement in self.stored for store in statement.stores]

    @property
    def places(self) -> list[Load]:
        return [place for place, _ in self.stores]

    @cached_property
    def forwarded(self) -> set[Load]:
        return {store.place for statement in self.statements for store in statement.forwarded}

    @cached_property
    def loads(self) -> list[Load]:
        return [x for x in self.exprs if isinstance(x, Load) and x not in self.forwarded]

    @property
    def work(self) -> int:
        """About how many scalar instructions it runs."""
        points = [math.prod(self.domain[:depth]) for depth in range(len(self.domain) + 1)]
        computing = sum(x.weight * points[x.axes.bit_length()] for x in self.exprs)
        return computing + len(self.stores) * points[-1]

    @property
    def has_running_fold(self) -> bool:
        return any(statement.running for statement in self.statements)

    def is_sequential(self, axis: int) -> bool:
        return any(statement.is_sequential(axis) for statement in self.statements)

    def roots(self) -> Iterable[Expr]:
        return [root for statement in self.statements for root in statement.roots()]

    def targets(self) -> Iterable[Buffer]:
        return [place.buffer for place in self.places]


@dataclass(eq=False)
class For(Node):
    """Run `body` with the scalar `index` at 0, 1 and so on below `count`, which is read once.

    `most` is a proven bound on the count.
    """

    index: Buffer
    count: Expr
    most: int
    body: Block

    def roots(self) -> Iterable[Expr]:
        return (self.count,)

    def targets(self) -> Iterable[Buffer]:
        return (self.index,)

    def blocks(self) -> Iterable[Block]:
        return (self.body,)


@dataclass(eq=False)
class While(Node):
    """Run `test`, leave unless `condition` holds, run `body`, and again.

    The scalar `index` counts the steps that have been taken, and can be read afterwards too.
    """

    index: Buffer
    test: Block
    condition: Expr
    body: Block

    def targets(self) -> Iterable[Buffer]:
        return (self.index,)

    def roots(self) -> Iterable[Expr]:
        return (self.condition,)

    def blocks(self) -> Iterable[Block]:
        return self.test, self.body


@dataclass(eq=False)
class Switch(Node):
    """Run the branch that `choice`, an int64, numbers; the last one if there is no such branch."""

    choice: Expr
    branches: list[Block]

    def roots(self) -> Iterable[Expr]:
        return (self.choice,)

    def blocks(self) -> Iterable[Block]:
        return self.branches


@dataclass(eq=False)
class Assert(Node):
    """End the kernel with a failure unless `condition` holds."""

    condition: Expr
    failure: Failure

    def roots(self) -> Iterable[Expr]:
        return (self.condition,)


@dataclass(eq=False)
class Swap(Node):
    """Exchange two buffers of one type, given by their first elements, without copying."""

    first: Load
    second: Load

    def roots(self) -> Iterable[Expr]:
        return self.first, self.second

    def targets(self) -> Iterable[Buffer]:
        return self.first.buffer, self.second.buffer


@dataclass(eq=False)
class Reserve(Node):
    """Give a tape new room for so many rows. `kept`, if given, is how many it has filled."""

    tape: Buffer
    rows: Expr
    kept: Expr | None = None

    def roots(self) -> Iterable[Expr]:
        return (self.rows,) if self.kept is None else (self.rows, self.kept)

    def targets(self) -> Iterable[Buffer]:
        return (self.tape,)


@dataclass(eq=False)
class Close(Node):
    """End the tape that starts at `first` after so many rows, and store its `address`."""

    first: Load
    rows: Expr
    address: Buffer

    def roots(self) -> Iterable[Expr]:
        return self.first, self.rows

    def targets(self) -> Iterable[Buffer]:
        return (self.address,)


@dataclass(eq=False)
class Open(Node):
    """Let `tape` show so many rows of the one at `address`. Those past its end are zeros."""

    tape: Buffer
    address: Expr
    rows: Expr

    def roots(self) -> Iterable[Expr]:
        return self.address, self.rows

    def targets(self) -> Iterable[Buffer]:
        return (self.tape,)


@dataclass(eq=False)
class Measure(Node):
    """Store how many rows the tape at `address` has."""

    address: Expr
    length: Buffer

    def roots(self) -> Iterable[Expr]:
        return (self.address,)

    def targets(self) -> Iterable[Buffer]:
        return (self.length,)


@dataclass(eq=False)
class Region(Node):
    """Steps after which the tapes that they reserved are freed."""

    body: Block

    def blocks(self) -> Iterable[Block]:
        return (self.body,)


@dataclass(eq=False)
class Call(Node):
    """Call a routine. A load passes its address; the rest are known while compiling."""

    routine: str
    arguments: list[Any]
    written: list[Buffer]
    work: int = 0

    def roots(self) -> Iterable[Expr]:
        return [argument for argument in self.arguments if isinstance(argument, Load)]

    def targets(self) -> Iterable[Buffer]:
        return self.written


@dataclass(eq=False)
class Subroutine(Node):
    """Steps that are compiled as a function of their own."""

    body: Block

    def blocks(self) -> Iterable[Block]:
        return (self.body,)
