"""Instructions for the steps that make and open tapes. `ir.tapes` gives their layout."""

from __future__ import annotations

from ...ir import Failure
from ...ir.tapes import HEADER_BYTES
from ..loop_ir.expressions import Buffer
from ..loop_ir.nodes import Close, Measure, Open, Reserve
from .builder import I64, Function, Value
from .frame import Frame
from .heap import at
from .values import Scope

NO_ROOM = Failure(
    MemoryError,
    "there is not enough memory for what a loop saves for its gradient. Split the loop into "
    "stretches and wrap each in funcgrad.checkpoint, which saves only their inputs.",
)


def emit_tape_step(frame: Frame, node: Reserve | Close | Open | Measure, no_room: Value) -> None:
    f, heap, value = frame.f, frame.heap, Scope(frame).value

    def point(tape: Buffer, block: Value) -> None:
        f.return_if(f.compare("eq", block, 0), no_room)
        f.store(at(f, block, HEADER_BYTES), frame.slot(tape))

    def block_of(tape: Buffer) -> Value:
        return f.binary("sub", f.cast("ptrtoint", frame.pointer(tape), I64), HEADER_BYTES)

    def header_of(address: Value) -> Value:
        is_empty = f.compare("eq", address, 0)
        return f.select(is_empty, heap.zero, f.binary("sub", address, HEADER_BYTES))

    match node:
        case Reserve(tape, rows, None):
            point(tape, heap.allocate(_bytes(f, tape, value(rows))))
        case Reserve(tape, rows, kept) if kept is not None:
            sizes = _bytes(f, tape, value(kept)), _bytes(f, tape, value(rows))
            point(tape, heap.grown(block_of(tape), *sizes))
        case Close(first, rows, address):
            block = block_of(first.buffer)
            f.store(f.intrinsic("smax", value(rows), 0), at(f, block))
            f.store(f.binary("add", block, HEADER_BYTES), frame.pointer(address))
        case Open(tape, address, rows):
            block, wanted = header_of(value(address)), value(rows)
            f.store(at(f, block, HEADER_BYTES), frame.slot(tape))
            with f.when(f.compare("slt", length := f.load(I64, at(f, block)), wanted)):
                used = f.binary("add", f.binary("mul", length, tape.nbytes), HEADER_BYTES)
                point(tape, heap.padded(block, used, _bytes(f, tape, wanted)))
        case Measure(address, length_buffer):
            length = f.load(I64, at(f, header_of(value(address))))
            f.store(length, frame.pointer(length_buffer))


def _bytes(f: Function, tape: Buffer, rows: Value) -> Value:
    """Those of a block for so many rows: a multiple of 8 that cannot have wrapped around."""
    rows = f.intrinsic("smin", f.intrinsic("smax", rows, 0), 2**61 // max(tape.nbytes, 1))
    nbytes = f.binary("add", f.binary("mul", rows, tape.nbytes), HEADER_BYTES)
    return f.binary("and", f.binary("add", nbytes, 7), -8) if tape.nbytes % 8 else nbytes
