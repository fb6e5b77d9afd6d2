"""Emits tiles: a function for one of them, and the call that shares them out."""

from __future__ import annotations

from ..loop_ir.nodes import Nest
from ..loop_ir.tiles import Tiles
from .builder import I8, PTR, VOID, Value
from .frame import Frame, Strip, memory_type, new_frame
from .matmul import emit_product
from .nest import emit_nest
from .threads import TASK_PARAMETERS, run_tasks


def emit_tiles(frame: Frame, tiles: Tiles) -> None:
    task = new_frame(frame.f.module, frame.layout, VOID, TASK_PARAMETERS, "noinline")
    _write_tile(task, tiles)
    scratch = frame.pointer(tiles.scratch) if tiles.scratch else Value(PTR, "null")
    run_tasks(frame.f, task.f.name, tiles.cut.tiles, frame.table, frame.arena, scratch)


def _write_tile(frame: Frame, tiles: Tiles) -> None:
    f, cut, (_, _, scratch, number) = frame.f, tiles.cut, frame.f.parameters
    frame.stack[tiles.number] = f.variable(number).pointer
    for nest in tiles.setup:
        emit_nest(frame, nest)
    ends = (number, f.binary("add", number, 1))
    first, stop = (f.binary("udiv", f.binary("mul", x, cut.strips), cut.tiles) for x in ends)
    with f.count(first, stop) as strip:
        start, is_last = (
            f.binary("mul nsw", strip, cut.length),
            f.compare("eq", strip, cut.strips - 1),
        )
        for buffer, (offset, stride) in tiles.private.items():
            own, before = f.offset(scratch, I8, offset), f.binary("mul nsw", start, -stride)
            frame.private[buffer] = f.offset(own, memory_type(buffer), before)
        for member, axis in tiles.members.items():
            end = f.select(is_last, member.domain[axis], f.binary("add nsw", start, cut.length))
            if isinstance(member, Nest):
                emit_nest(frame, member, Strip(axis, cut.length, start, end))
            else:
                emit_product(frame, member, Strip(axis, cut.length, start, end))
    f.ret()
