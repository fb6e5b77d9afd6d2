"""A loop program as an LLVM module, with one entry: `i32 kernel(ptr table)`.

The table holds the address of each argument and then, unless it is small enough for the stack, of
the arena. The result is a status, since raising from native code would leak what it holds.
"""

from __future__ import annotations

from typing import NamedTuple

from ...ir import Failure
from ..loop_ir.nodes import (
    Assert,
    Block,
    Call,
    Nest,
    Node,
    Reserve,
    Subroutine,
    Switch,
    Tiles,
    While,
    walk,
)
from ..loop_ir.program import LoopProgram
from ..schedule.memory import ALIGNMENT, plan_memory
from ..target import Target
from .builder import I8, I32, I64, PTR, VOID, Function, Module, Type, Value, constant
from .calls import PYTHON_RAISED, emit_call, is_interrupted
from .frame import Frame, Layout
from .nest import Cut, emit_nest
from .threads import run_tiles
from .values import Scope

ENTRY = "funcgrad_kernel"

_LARGEST_STACK_ARENA = 2**15
_WORK_BETWEEN_POLLS = 2**26  # some tens of milliseconds at most
_NO_ROOM = Failure(MemoryError, "there is not enough memory for what a loop saves for its gradient")


class Assembly(NamedTuple):
    text: str
    symbols: list[str]  # what it needs from outside
    arena_bytes: int  # 0 where it needs none from its caller
    failures: list[Failure]  # status k stands for failure k - 1


def emit_kernel(program: LoopProgram, target: Target) -> Assembly:
    writer = _KernelWriter(Layout(program, plan_memory(program), target))
    layout, module = writer.layout, writer.module
    on_stack = layout.arena_bytes <= _LARGEST_STACK_ARENA
    _define_entry(module, layout, writer.subroutine(program.body, ""), on_stack)
    arena_bytes = 0 if on_stack else layout.arena_bytes + ALIGNMENT
    return Assembly(str(module), list(module.declarations), arena_bytes, list(writer.statuses))


def _define_entry(module: Module, layout: Layout, body: Function, arena_on_stack: bool) -> None:
    """Set up the arena's header, run the body, and free the tapes however it ends."""
    f = module.function(ENTRY, I32, [PTR], "noinline")
    f.linkage, (table,) = "external", f.parameters
    if arena_on_stack:
        arena = f.allocate(I8, layout.arena_bytes)
    else:
        arena = _aligned(f, f.load(PTR, f.offset(table, PTR, len(layout.arguments))))
    f.store(constant(I64, _WORK_BETWEEN_POLLS), arena)
    for offset in layout.tapes.values():
        f.store(constant(Type("i64", 2), 0), f.offset(arena, I8, offset))
    status = f.call(body.name, I32, table, arena)
    for offset in layout.tapes.values():
        f.call("PyMem_RawFree", VOID, f.load(PTR, f.offset(arena, I8, offset)))
    f.ret(status)


def _aligned(f: Function, pointer: Value) -> Value:
    negated = f.binary("sub", 0, f.cast("ptrtoint", pointer, I64))
    return f.offset(pointer, I8, f.binary("and", negated, ALIGNMENT - 1))


class _KernelWriter:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.module = layout, Module()
        self.statuses: dict[Failure, int] = {}

    def _function(self, result: Type, parameters: list[Type], attributes: str) -> Frame:
        name = f"part{len(self.module.functions)}"
        return Frame(self.module.function(name, result, parameters, attributes), self.layout)

    def subroutine(self, block: Block, attributes: str) -> Function:
        frame = self._function(I32, [PTR, PTR], attributes)
        self._block(frame, block)
        frame.f.ret(constant(I32, 0))
        return frame.f

    def _status(self, failure: Failure) -> Value:
        return constant(I32, self.statuses.setdefault(failure, len(self.statuses) + 1))

    def _block(self, frame: Frame, block: Block) -> None:
        for node in block:
            self._node(frame, node)

    def _node(self, frame: Frame, node: Node) -> None:
        f = frame.f
        match node:
            case Nest():
                emit_nest(frame, node)
            case Tiles():
                run_tiles(f, self._task(node), node.count, frame.table, frame.arena)
            case While():
                with f.loop() as loop:
                    self._block(frame, node.test)
                    loop.leave_unless(Scope(frame).value(node.condition))
                    self._block(frame, node.body)
                    self._poll(frame, node)
            case Switch():
                choice, last = Scope(frame).value(node.choice), len(node.branches) - 1
                for number, branch in enumerate(node.branches):
                    with f.when(f.compare("uge" if number == last else "eq", choice, number)):
                        self._block(frame, branch)
            case Assert():
                fails = f.binary("xor", Scope(frame).value(node.condition), True)
                f.return_if(fails, self._status(node.failure))
            case Reserve():
                self._reserve(frame, node)
            case Call():
                emit_call(Scope(frame), node)
            case Subroutine():
                callee = self.subroutine(node.body, "noinline")
                status = f.call(callee.name, I32, frame.table, frame.arena)
                f.return_if(f.compare("ne", status, 0), status)

    def _task(self, tiles: Tiles) -> Function:
        frame = self._function(VOID, [PTR, PTR, I64], "noinline")
        f, number = frame.f, frame.f.parameters[2]
        frame.stack[tiles.number] = f.variable(number).pointer
        start = f.binary("mul", number, tiles.length)
        is_last = f.compare("eq", number, tiles.count - 1)
        stop = f.select(is_last, tiles.extent, f.binary("add", start, tiles.length))
        for nest in tiles.body:
            assert isinstance(nest, Nest)
            axis = tiles.axes.get(nest)
            emit_nest(frame, nest, None if axis is None else Cut(axis, tiles.length, start, stop))
        f.ret()
        return f

    def _poll(self, frame: Frame, loop: While) -> None:
        """Now and then, let Ctrl-C end the kernel."""
        f = frame.f
        work = 8 + sum(node.work for node in walk([loop]) if isinstance(node, Nest | Call))
        left = f.binary("sub", f.load(I64, frame.arena), work)
        f.store(left, frame.arena)
        with f.when(f.compare("slt", left, 0)):
            f.store(constant(I64, _WORK_BETWEEN_POLLS), frame.arena)
            f.return_if(is_interrupted(f), constant(I32, PYTHON_RAISED))

    def _reserve(self, frame: Frame, node: Reserve) -> None:
        f, each = frame.f, max(node.tape.nbytes, 1)
        address = frame.in_arena(self.layout.tapes[node.tape])
        capacity, runs = f.offset(address, I8, 8), Scope(frame).value(node.runs)
        with f.when(f.compare("sgt", runs, f.load(I64, capacity))):
            f.return_if(f.compare("sgt", runs, 2**62 // each), self._status(_NO_ROOM))
            f.call("PyMem_RawFree", VOID, f.load(PTR, address))
            f.store(memory := f.call("PyMem_RawMalloc", PTR, f.binary("mul", runs, each)), address)
            f.return_if(f.compare("eq", memory, Value(PTR, "null")), self._status(_NO_ROOM))
            f.store(runs, capacity)
