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
)
from ..loop_ir.product import Product
from ..loop_ir.program import LoopProgram
from ..loop_ir.tiles import Tiles
from ..schedule.memory import plan_memory
from ..target import CACHE_LINE, Target
from .builder import I8, I32, I64, PTR, Function, Module, Value, constant
from .calls import emit_call
from .frame import Frame, Layout, aligned, new_frame
from .matmul import emit_product
from .nest import emit_nest
from .polling import WORK_BETWEEN_POLLS, counted, poll, work_of_step
from .tapes import NO_ROOM, emit_tape_step
from .tiles import emit_tiles
from .values import Scope

ENTRY = "funcgrad_kernel"

_LARGEST_STACK_ARENA = 2**15


class Assembly(NamedTuple):
    text: str
    symbols: list[str]  # what it needs from outside
    arena_bytes: int  # 0 where it needs none from its caller
    failures: list[Failure]  # status k stands for failure k - 1


def emit_kernel(program: LoopProgram, target: Target) -> Assembly:
    writer = _KernelWriter(Layout(program, plan_memory(program), target))
    layout, module = writer.layout, writer.module
    on_stack = layout.arena_bytes <= _LARGEST_STACK_ARENA
    _define_entry(module, program, layout, writer.subroutine(program.body, ""), on_stack)
    arena_bytes = 0 if on_stack else layout.arena_bytes + CACHE_LINE
    return Assembly(str(module), list(module.declarations), arena_bytes, list(writer.statuses))


def _define_entry(
    module: Module, program: LoopProgram, layout: Layout, body: Function, arena_on_stack: bool
) -> None:
    """Set up the arena's header, run the body, and give up the heap however it ends."""
    f = module.function(ENTRY, I32, [PTR], "noinline")
    f.linkage, (table,) = "external", f.parameters
    if arena_on_stack:
        arena = f.allocate(I8, layout.arena_bytes)
    else:
        arena = aligned(f, f.load(PTR, f.offset(table, PTR, len(layout.arguments))))
    frame = Frame(f, layout, arena)
    f.store(constant(I64, WORK_BETWEEN_POLLS), arena)
    for buffer in layout.pointers:
        if not buffer.is_tape:
            f.store(frame.in_arena(layout.offsets[buffer]), frame.slot(buffer))
    if has_heap := layout.has_tapes or program.gives_tapes:
        frame.heap.begin(takes_idle=not program.gives_tapes)
    status = f.call(body.name, I32, table, arena)
    if program.gives_tapes:
        with f.when(f.compare("eq", status, 0)):
            f.store(frame.heap.hand_over(), frame.pointer(program.outputs[-1]))
    if has_heap:
        frame.heap.end()
    f.ret(status)


class _KernelWriter:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.module = layout, Module()
        self.statuses: dict[Failure, int] = {}

    def subroutine(self, block: Block, attributes: str) -> Function:
        frame = new_frame(self.module, self.layout, I32, [PTR, PTR], attributes)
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
                emit_tiles(frame, node)
            case Product():
                emit_product(frame, node)
            case For():
                with counted(frame, node, Scope(frame).value(node.count)) as index:
                    f.store(index, frame.pointer(node.index))
                    self._block(frame, node.body)
            case While():
                f.store(constant(I64, 0), index := frame.pointer(node.index))
                with f.loop() as loop:
                    self._block(frame, node.test)
                    loop.leave_unless(Scope(frame).value(node.condition))
                    self._block(frame, node.body)
                    f.store(f.binary("add nsw", f.load(I64, index), 1), index)
                    poll(frame, constant(I64, work_of_step(node)))
            case Switch():
                choice, last = Scope(frame).value(node.choice), len(node.branches) - 1
                for number, branch in enumerate(node.branches):
                    with f.when(f.compare("uge" if number == last else "eq", choice, number)):
                        self._block(frame, branch)
            case Assert():
                fails = f.binary("xor", Scope(frame).value(node.condition), True)
                f.return_if(fails, self._status(node.failure))
            case Swap():
                slots = [frame.slot(buffer) for buffer in node.targets()]
                for address, slot in zip([f.load(PTR, x) for x in slots], slots[::-1], strict=True):
                    f.store(address, slot)
            case Reserve() | Close() | Open() | Measure():
                emit_tape_step(frame, node, self._status(NO_ROOM))
            case Region():
                mark = frame.heap.mark()
                self._block(frame, node.body)
                frame.heap.release(mark)
            case Call():
                emit_call(Scope(frame), node)
            case Subroutine():
                callee = self.subroutine(node.body, "noinline")
                status = f.call(callee.name, I32, frame.table, frame.arena)
                f.return_if(f.compare("ne", status, 0), status)
