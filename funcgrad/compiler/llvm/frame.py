"""Where each buffer is, as seen from one function of a kernel."""

from __future__ import annotations

from typing import NamedTuple

from ..loop_ir.expressions import Buffer
from ..loop_ir.program import LoopProgram
from ..schedule.memory import MemoryPlan
from ..target import CACHE_LINE, Target
from .builder import I8, I64, PTR, Function, Module, Type, Value, register_type
from .heap import HEAP_BYTES, Heap

_HEAP = 8


def memory_type(buffer: Buffer, lanes: int = 1) -> Type:
    if buffer.dtype.kind == "O":
        return PTR
    return Type("i8", lanes) if buffer.dtype.kind == "b" else register_type(buffer.dtype, lanes)


def aligned(f: Function, pointer: Value) -> Value:
    negated = f.binary("sub", 0, f.cast("ptrtoint", pointer, I64))
    return f.offset(pointer, I8, f.binary("and", negated, CACHE_LINE - 1))


class Layout:
    """What the functions of a kernel agree on.

    Each takes a table of the arguments' addresses, and the arena. That begins with the work left
    until the next look for Ctrl-C, the state of the heap, and the addresses that may change.
    """

    def __init__(self, program: LoopProgram, plan: MemoryPlan, target: Target) -> None:
        self.target, self.has_plain_products = target, program.has_plain_products
        self.arguments = {buffer: k for k, buffer in enumerate(program.arguments)}
        self.read_only = {*program.inputs, *program.constants}
        self.has_tapes = plan.has_tapes
        self.pointers = {x: _HEAP + HEAP_BYTES + 8 * k for k, x in enumerate(plan.pointers)}
        header = _HEAP + HEAP_BYTES + 8 * len(plan.pointers)
        header += -header % CACHE_LINE
        self.offsets = {buffer: header + offset for buffer, offset in plan.offsets.items()}
        self.arena_bytes = header + plan.arena_bytes


class Strip(NamedTuple):
    """The part of an axis that a step covers for now. Most strips have this `length`."""

    axis: int
    length: int
    start: Value
    stop: Value


class Frame:
    def __init__(self, f: Function, layout: Layout, arena: Value | None = None) -> None:
        self.f, self.layout = f, layout
        self.table, self.arena = f.parameters[0], arena or f.parameters[1]
        self._slots: dict[Buffer, Value] = {}
        self.stack: dict[Buffer, Value] = {}
        self.private: dict[Buffer, Value] = {}  # where each would start, were it stored whole

    def in_arena(self, offset: int) -> Value:
        return self.f.offset(self.arena, I8, offset)

    @property
    def heap(self) -> Heap:
        return Heap(self.f, self.in_arena(_HEAP))

    def slot(self, buffer: Buffer) -> Value:
        """Where the address of a tape, or of a buffer that is swapped, is kept."""
        if buffer in self.layout.pointers:
            return self.in_arena(self.layout.pointers[buffer])
        if buffer not in self._slots:
            self._slots[buffer] = self.f.allocate(PTR)
        return self._slots[buffer]

    def pointer(self, buffer: Buffer) -> Value:
        f, layout = self.f, self.layout
        if known := self.stack.get(buffer) or self.private.get(buffer):
            return known
        if buffer in layout.arguments:
            slot = f.offset(self.table, PTR, layout.arguments[buffer])
            return f.invariant_load(PTR, slot)
        if buffer.is_tape or buffer in layout.pointers:
            return f.load(PTR, self.slot(buffer))
        if buffer in layout.offsets:
            return self.in_arena(layout.offsets[buffer])
        self.stack[buffer] = f.allocate(memory_type(buffer), max(buffer.size, 1))
        return self.stack[buffer]


def new_frame(
    module: Module, layout: Layout, result: Type, parameters: list[Type], attributes: str
) -> Frame:
    """Start another function of the kernel. Its first parameters are the table and the arena."""
    name = f"part{len(module.functions)}"
    # Otherwise each vector that LLVM spills straddles two cache lines, and costs twice as much.
    attributes += f" alignstack({layout.target.vector_bytes})"
    return Frame(module.function(name, result, parameters, attributes), layout)
