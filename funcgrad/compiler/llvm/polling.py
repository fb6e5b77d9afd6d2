"""Lets Ctrl-C end a kernel. Loops spend a budget of work, and then look for signals."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..loop_ir.nodes import Call, For, Nest, Node, While
from .builder import I32, I64, Value, constant
from .calls import PYTHON_RAISED, is_interrupted
from .frame import Frame

WORK_BETWEEN_POLLS = 2**26  # some tens of milliseconds at most
_MOST_UNPOLLED = 2**16  # a loop with no more work than this leaves the polling to an outer one
_WORK_OF_STRIP = 2**22


def work_of_step(loop: For | While) -> int:
    """About how many instructions one step takes, apart from the loops in it that poll."""
    return 8 + sum(_unpolled_work(node) for block in loop.blocks() for node in block)


def _unpolled_work(node: Node) -> int:
    if isinstance(node, Nest | Call):
        return node.work
    if isinstance(node, For):
        work = max(node.most, 0) * work_of_step(node)
        return work if work <= _MOST_UNPOLLED else 0
    inner = () if isinstance(node, While) else node.blocks()
    return sum(_unpolled_work(each) for block in inner for each in block)


def poll(frame: Frame, work: Value) -> None:
    f = frame.f
    left = f.binary("sub", f.load(I64, frame.arena), work)
    f.store(left, frame.arena)
    with f.when(f.compare("slt", left, 0)):
        f.store(constant(I64, WORK_BETWEEN_POLLS), frame.arena)
        f.return_if(is_interrupted(f), constant(I32, PYTHON_RAISED))


@contextlib.contextmanager
def counted(frame: Frame, loop: For, count: Value) -> Iterator[Value]:
    """Repeat the block, giving the index. A long loop runs in strips, and polls after each."""
    f, work = frame.f, work_of_step(loop)
    length = max(1, _WORK_OF_STRIP // work)
    if loop.most <= length:
        with f.count(0, count) as index:
            yield index
        if loop.most * work > _MOST_UNPOLLED:
            poll(frame, f.binary("mul", f.intrinsic("smax", count, 0), work))
        return
    with f.count(0, count, length) as start:
        steps = f.intrinsic("smin", f.binary("sub", count, start), length)
        with f.count(start, f.binary("add", start, steps)) as index:
            yield index
        poll(frame, f.binary("mul", steps, work))
