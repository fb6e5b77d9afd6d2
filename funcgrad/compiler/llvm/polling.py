"""Lets Ctrl-C end a kernel. Loops spend a budget of work, and then look for signals."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ..loop_ir.nodes import Call, For, Nest, Node, While
from ..loop_ir.product import Product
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
    if isinstance(node, Nest | Product | Call):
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
def strips(
    frame: Frame, count: Value, most: int, work: int, unit: int = 1
) -> Iterator[tuple[Value, Value]]:
    """Repeat the block for strips of a loop's steps, giving each one's start and stop, and poll.

    A step takes so much `work`. All strips but the last have a multiple of `unit` steps.
    """
    f, length = frame.f, unit * max(1, _WORK_OF_STRIP // (unit * work))
    if most <= length:
        yield constant(I64, 0), count
        if most * work > _MOST_UNPOLLED:
            poll(frame, f.binary("mul", f.intrinsic("smax", count, 0), work))
        return
    with f.count(0, count, length) as start:
        steps = f.intrinsic("smin", f.binary("sub", count, start), length)
        yield start, f.binary("add", start, steps)
        poll(frame, f.binary("mul", steps, work))


@contextlib.contextmanager
def counted(frame: Frame, loop: For, count: Value) -> Iterator[Value]:
    """Repeat the block, giving the index."""
    with strips(frame, count, loop.most, work_of_step(loop)) as ends, frame.f.count(*ends) as index:
        yield index
