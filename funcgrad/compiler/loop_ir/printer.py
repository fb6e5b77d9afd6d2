"""The loop IR as text that reads like Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...ir import ArrayType
from .expressions import Affine, Apply, Buffer, Constant, Expr, Load, Position, Within
from .nodes import (
    Assert,
    Block,
    Call,
    Close,
    For,
    Measure,
    Nest,
    Node,
    Open,
    Region,
    Reserve,
    Subroutine,
    Swap,
    Switch,
    While,
    walk,
)
from .product import Product
from .stream import Stream
from .tiles import Member, Tiles

if TYPE_CHECKING:
    from .program import LoopProgram

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "equal": "=="}


def format_loops(program: LoopProgram) -> str:
    return "\n".join(_Printer(program).lines())


def _index(axis: int) -> str:
    return "ijklmn"[axis] if axis < 6 else f"i{axis}"


def _sum(at: Affine, *more: tuple[int, str]) -> str:
    terms = [*more, *((stride, _index(axis)) for axis, stride in enumerate(at.strides) if stride)]
    spelled = [name if factor == 1 else f"{factor}*{name}" for factor, name in terms]
    if at.offset or not spelled:
        spelled.append(str(at.offset))
    return " + ".join(spelled).replace("+ -", "- ")


def _indented(lines: Iterator[str], depth: int = 1) -> Iterator[str]:
    return ("  " * depth + line for line in lines)


class _Printer:
    def __init__(self, program: LoopProgram) -> None:
        self.program = program
        groups = {"in": program.inputs, "const": program.constants, "out": program.outputs}
        self.names = {
            b: f"{stem}{k}" for stem, group in groups.items() for k, b in enumerate(group)
        }
        self.shared: dict[Expr, str] = {}
        self.indices: dict[Buffer, str] = {}  # of counted loops
        self.count = 0

    def lines(self) -> Iterator[str]:
        yield f"kernel({', '.join(map(self.declare, self.program.arguments))}):"
        nodes = list(walk(self.program.body))
        private = {buffer for x in nodes if isinstance(x, Tiles) for buffer in x.private}
        written = (buffer for node in nodes for buffer in node.targets() if buffer not in private)
        arrays = {b: None for b in written if b not in self.names and (b.size > 1 or b.is_tape)}
        yield from (f"  {'tape' if b.is_tape else 'temporary'} {self.declare(b)}" for b in arrays)
        yield from self.block(self.program.body)

    def name(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer, f"t{len(self.names) - len(self.program.arguments)}")

    def declare(self, buffer: Buffer) -> str:
        return f"{self.name(buffer)}: {ArrayType((buffer.size,), buffer.dtype)}"

    def block(self, block: Block) -> Iterator[str]:
        return _indented(line for node in block for line in self.node(node))

    def node(self, node: Node) -> Iterator[str]:
        self.shared = {}
        match node:
            case Stream():
                yield f"for i in range({self.expr(node.count)}):"
                yield from _indented(self.statements(node))
            case Nest() | Product():
                yield from self.loops(node, None)
            case Tiles():
                yield f"for {self.name(node.number)} in threads({node.cut.tiles}):"
                yield from _indented(self.tile(node))
            case For():
                index = self.indices[node.index] = f"s{len(self.indices)}"
                yield f"for {index} in steps({self.expr(node.count)}):"
                yield from self.block(node.body)
            case While():
                index = self.indices[node.index] = f"s{len(self.indices)}"
                yield f"for {index} in steps():"
                yield from self.block(node.test)
                self.shared = {}
                yield f"  leave unless {self.expr(node.condition)}"
                yield from self.block(node.body)
            case Switch():
                yield f"match {self.expr(node.choice)}:"
                for number, branch in enumerate(node.branches):
                    yield f"  case {number}:"
                    yield from _indented(self.block(branch))
            case Assert():
                yield f"require {self.expr(node.condition)} else {node.failure!r}"
            case Swap():
                yield f"swap {self.name(node.first.buffer)}, {self.name(node.second.buffer)}"
            case Reserve():
                verb = "reserve" if node.kept is None else "extend"
                yield f"{verb} {self.name(node.tape)} for {self.expr(node.rows)} steps"
            case Close():
                tape, rows = self.name(node.first.buffer), self.expr(node.rows)
                yield f"{self.name(node.address)}[0] = close {tape} after {rows} steps"
            case Open():
                address, rows = self.expr(node.address), self.expr(node.rows)
                yield f"open {address} as {self.name(node.tape)} for {rows} steps"
            case Measure():
                yield f"{self.name(node.length)}[0] = len({self.expr(node.address)})"
            case Region():
                yield "with tapes:"
                yield from self.block(node.body)
            case Call():
                arguments = (self.expr(x) if isinstance(x, Expr) else x for x in node.arguments)
                yield f"call {node.routine}({', '.join(map(str, arguments))})"
            case Subroutine():
                yield "subroutine:"
                yield from self.block(node.body)

    def tile(self, tiles: Tiles) -> Iterator[str]:
        yield from (f"private {self.declare(buffer)}" for buffer in tiles.private)
        yield from (line for nest in tiles.setup for line in self.node(nest))
        yield f"for strip in strips({tiles.cut.extent}, {tiles.cut.length}):"
        for member, axis in tiles.members.items():
            yield from _indented(self.loops(member, axis))

    def loops(self, node: Member, cut: int | None) -> Iterator[str]:
        ranges = ["strip" if k == cut else f"range({n})" for k, n in enumerate(node.domain)]
        headers = [f"for {_index(axis)} in {each}" for axis, each in enumerate(ranges)]
        if isinstance(node, Product):
            self.shared = {}
            terms = " + ".join(f"{self.expr(a)} * {self.expr(b)}" for a, b in node.pairs)
            assign = "+=" if node.accumulates else "="
            yield f"{self.expr(node.result)} {assign} matmul({terms} {' '.join(headers)})"
        else:
            yield from ("  " * depth + f"{header}:" for depth, header in enumerate(headers))
            yield from _indented(self.statements(node), len(node.domain))

    def statements(self, nest: Nest) -> Iterator[str]:
        self.shared = {}
        uses = Counter([*(x for expr in nest.exprs for x in expr.operands), *nest.roots()])
        for statement in nest.statements:
            for expr in statement.exprs:
                if isinstance(expr, Apply) and uses[expr] > 1 and expr not in self.shared:
                    yield self.let(expr, self.expr(expr))
            for place, value in statement.stores:
                text = self.expr(value)
                text = f"running_{statement.running}({text})" if statement.running else text
                if statement.buffer in nest.registers:
                    yield self.let(place, text)
                else:
                    assign = f"{_SYMBOLS.get(statement.op or '', statement.op or '')}="
                    yield f"{self.expr(place)} {assign} {text}"

    def let(self, expr: Expr, text: str) -> str:
        line = f"v{self.count} = {text}"
        self.shared[expr], self.count = f"v{self.count}", self.count + 1
        return line

    def expr(self, expr: Expr, *, nested: bool = False) -> str:
        if expr in self.shared:
            return self.shared[expr]
        if isinstance(expr, Constant):
            return str(expr.value)
        if isinstance(expr, Load) and expr.buffer in self.indices:
            return self.indices[expr.buffer]
        if isinstance(expr, Load):
            lookups = [(x.stride, self.expr(x.position, nested=True)) for x in expr.lookups]
            return f"{self.name(expr.buffer)}[{_sum(expr.at, *lookups)}]"
        if isinstance(expr, Position):
            text = _sum(expr.at)
        elif isinstance(expr, Within):
            text = f"0 <= {_sum(expr.at)} < {expr.count}"
        else:
            assert isinstance(expr, Apply)
            if expr.op not in _SYMBOLS:
                name = expr.dtype.name if expr.op == "convert" else expr.op
                return f"{name}({', '.join(map(self.expr, expr.operands))})"
            text = f" {_SYMBOLS[expr.op]} ".join(self.expr(x, nested=True) for x in expr.operands)
        return f"({text})" if nested and " " in text else text
