"""From a program to loops. `emit` then turns those into machine code; only it knows LLVM."""

from __future__ import annotations

from ..ir import Program
from .fuse import fuse
from .loops.nodes import LoopProgram
from .lower import lower
from .outline import outline
from .simplify import simplify
from .tile import tile


def to_loops(program: Program) -> LoopProgram:
    loops = lower(simplify(program))
    fuse(loops)
    tile(loops.body)
    outline(loops.body)
    return loops
