"""Check that a loop program is well formed, and prove that it stays within its buffers.

A failure is a fault in funcgrad, not in its input.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from .algebra import BOOL, INT64, Algebra
from .expressions import Apply, Box, Buffer, Expr, Load
from .nodes import (
    Assert,
    Block,
    Close,
    For,
    Nest,
    Node,
    Open,
    Region,
    Reserve,
    Statement,
    Swap,
    Switch,
    While,
    walk,
)
from .product import Product
from .program import LoopProgram
from .races import has_race
from .ranges import Ranges
from .stream import Stream
from .tiles import SCRATCH_BYTES, Member, Tiles


def check_loops(program: LoopProgram) -> None:
    """Raise `AssertionError`, with the program's text, at the first step that is wrong."""
    checker = _Checker(program)
    checker.block(program.body)
    for output in program.outputs[: len(program.outputs) - program.gives_tapes]:
        checker.require(output in checker.ready or not output.size, "an output is never written")


class _Checker:
    def __init__(self, program: LoopProgram) -> None:
        self.program, self.ranges = program, Ranges()
        self.read_only = {*program.inputs, *program.constants}
        self.ready = set(self.read_only)  # written by some earlier step, and still in scope
        self.indices: set[Buffer] = set()  # of the loops around
        self.rows: dict[Buffer, Expr | None] = {}  # of each tape, unless it grows with its loop
        self.private: set[Buffer] = set()  # whose addresses `tiles` has proved
        self.writes = Counter(x for node in walk(program.body) for x in _written_by(node))
        self.loads: defaultdict[Buffer, set[Load]] = defaultdict(set)
        for load in (load for node in walk(program.body) for load in node.loads):
            self.loads[load.buffer].add(load)

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            raise AssertionError(f"{fault} in\n{self.program}")

    def block(self, block: Block) -> None:
        for node in block:
            self.node(node)

    def node(self, node: Node) -> None:
        written = set(_written_by(node))
        self.require(written.isdisjoint(self.read_only), "an argument is written to")
        self.require(written.isdisjoint(self.indices), "a loop's index is written to")
        if isinstance(node, Stream):
            self.stream(node)
        elif isinstance(node, Nest):
            for statement in node.statements:
                self.require(statement.domain == node.domain, "a statement has another domain")
                self.statement(statement)
        elif isinstance(node, For):
            self.read(node.exprs, ())
            self.require(node.count.dtype == INT64, "a count is no int64")
            self.require(self.ranges.bounds(node.count).greatest <= node.most, "a loop is longer")
            self.loop(node.index, node.count, node.body)
        elif isinstance(node, While):
            self.loop(node.index, None, node.test)
            self.ready.add(node.index)  # which counts the steps, for what follows the loop
            self.read(node.exprs, ())
            self.require(node.condition.dtype == BOOL, "a condition is no bool")
            self.block(node.body)
        elif isinstance(node, Tiles):
            self.tiles(node)
        elif isinstance(node, Product):
            self.read(node.exprs, box := [range(n) for n in node.domain])
            for load in (*node.loads, node.result):
                self.inside(load, box)
            widths = {plan.blocking.block_columns for plan in node.plans}
            self.require(len(widths) <= 1, "the plans of a product need different routines")
            self.ready.add(node.result.buffer)
        else:
            self.step(node)

    def loop(self, index: Buffer, count: Expr | None, body: Block) -> None:
        for load in self.loads[index]:
            self.ranges.declare_index(load, count)
        self.indices.add(index)
        self.ready.add(index)
        self.block(body)
        self.ready.remove(index)
        self.indices.remove(index)

    def tiles(self, tiles: Tiles) -> None:
        room = tiles.scratch.nbytes if tiles.scratch else 0
        ends = [offset + buffer.nbytes for buffer, (offset, _) in tiles.private.items()]
        self.require(max(ends, default=0) <= room < SCRATCH_BYTES, "scratch memory is too small")
        self.require(not has_race(tiles), "a strip touches what another one writes")
        for member, axis in tiles.members.items():
            self.strip(tiles, member, axis)
        (body,), self.private = tiles.blocks(), set(tiles.private)
        self.loop(tiles.number, Algebra().constant(tiles.cut.tiles, INT64), body)
        self.ready -= self.private
        self.private = set()

    def strip(self, tiles: Tiles, member: Member, axis: int) -> None:
        last = tiles.cut.last(member.domain[axis])
        self.require(0 < last <= tiles.cut.longest, "a step is cut along another axis")
        box = [range(tiles.cut.longest if k == axis else n) for k, n in enumerate(member.domain)]
        for load in (*member.loads, *member.places):
            if private := tiles.private.get(load.buffer):
                self.require(load.at.stride(axis) == private.stride, "a strip has another stride")
                self.require(load.at.lies_in(load.safe_offsets, box), "a strip is too short")

    def inside(self, load: Load, box: Box) -> None:
        is_inside = load.buffer in self.private or load.at.lies_in(load.safe_offsets, box)
        self.require(is_inside, "an address may leave its buffer")
        self.lookups(load)

    def step(self, node: Node) -> None:
        # A routine is passed the addresses of its results as loads.
        self.ready.update(() if isinstance(node, Swap) else node.targets())
        self.read(node.exprs, ())
        tapes = set(self.rows)
        for inner in node.blocks():
            self.block(inner)
        match node:
            case Assert():
                self.require(node.condition.dtype == BOOL, "a condition is no bool")
            case Switch():
                self.require(node.choice.dtype == INT64, "a choice is no int64")
            case Swap():
                kinds = {(x.dtype, x.size, x.is_tape) for x in node.targets()}
                self.require(len(kinds) == 1, "unequal buffers are swapped")
                self.require(
                    set(node.targets()).isdisjoint(self.program.outputs), "an output moves"
                )
            case Reserve() | Open():
                grows = isinstance(node, Reserve) and node.kept is not None
                self.require(
                    node.tape.is_tape and grows == (node.tape in tapes), "a tape is reused"
                )
                self.rows[node.tape] = None if grows else node.rows
            case Close():
                self.require(node.first.buffer in self.rows, "what is no tape is closed")
            case Region():
                self.ready.difference_update(self.rows.keys() - tapes)

    def stream(self, stream: Stream) -> None:
        """Its addresses are tested when it runs, by the guard around it."""
        folded = [statement.buffer for statement in stream.statements if statement.op]
        self.require(self.ready.issuperset([*stream.reads(), *folded]), "a stream reads too soon")
        for place, value in stream.stores:
            self.require(place.dtype == value.dtype, "a store changes its value's dtype")
        self.ready.update(stream.targets())

    def statement(self, statement: Statement) -> None:
        box = [range(n) for n in statement.domain]
        self.read(statement.exprs, box)
        buffer = statement.buffer
        if buffer.is_tape or (statement.op and not statement.starts):
            self.require(buffer in self.ready, "a buffer is updated before it is made")
        self.require(not (statement.starts and statement.is_injective), "a fold has one term")
        for place, value in statement.stores:
            self.require(place.buffer is buffer, "a statement stores to two buffers")
            self.require(place.dtype == value.dtype, "a store changes its value's dtype")
            self.inside(place, box)
            if self.writes[buffer] == buffer.size == 1 and not statement.op and not box:
                self.ranges.declare_equal(place, value)
        self.ready.add(buffer)

    def read(self, exprs: Iterable[Expr], box: Box) -> None:
        """The offsets of loads need no proof: where they may leave the buffer, they are masked."""
        for expr in exprs:
            self.require(expr.axes >> len(box) == 0, "an expression reads a loop that is not there")
            if isinstance(expr, Load):
                is_ready = expr.buffer in self.ready or not expr.buffer.size
                self.require(is_ready, "a buffer is read before it is written")
                self.lookups(expr)
            elif isinstance(expr, Apply) and expr.op == "select":
                found = [x.dtype for x in expr.operands]
                self.require(found == [BOOL, expr.dtype, expr.dtype], "a select mixes dtypes")

    def lookups(self, load: Load) -> None:
        for k, (position, _, extent) in enumerate(load.lookups):
            self.require(position.dtype == INT64, "an index is no int64")
            least, greatest = self.ranges.bounds(position)
            if load.buffer.is_tape and not k:
                rows = self.rows[load.buffer]
                is_inside = rows is None or self.ranges.compare("less", position, rows)
            else:
                is_inside = greatest < extent
            self.require(least >= 0 and is_inside, "an index may be out of range")


def _written_by(node: Node) -> list[Buffer]:
    if isinstance(node, Nest):
        return [place.buffer for each in node.statements for place, _ in each.stores]
    return list(node.targets())
