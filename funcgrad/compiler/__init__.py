"""From a program to loops. `llvm` then turns those into machine code; only it knows LLVM."""

from __future__ import annotations

from ..ir import Program
from ..options import Options
from .loop_ir.nodes import Nest, walk
from .loop_ir.program import LoopProgram
from .lower import lower
from .lower.unrolling import choose_unrollings
from .passes.expand_complex import expand_complex, has_complex
from .passes.simplify import simplify
from .schedule.blocking import plan_products
from .schedule.fuse import fuse
from .schedule.in_place import update_in_place
from .schedule.outline import outline
from .schedule.tiling import tile
from .schedule.vectorise import vectorise


def to_loops(program: Program, options: Options) -> LoopProgram:
    program = simplify(program)
    if has_complex(program):
        program = simplify(expand_complex(program))
    loops = _fused_loops(program, options)
    tile(loops, options)
    update_in_place(loops, options)
    plan_products(loops)
    outline(loops.body, options.longest_function)
    return loops


def _fused_loops(program: Program, options: Options) -> LoopProgram:
    """Lowering again with less unrolling takes far less time than compiling too much code."""
    unrollings, most = choose_unrollings(program, options.unroll_budget)
    for unrolling in unrollings:
        vectorise(loops := lower(program, unrolling, options), options)
        fuse(loops, options.largest_nest)
        nests = (node for node in walk(loops.body) if isinstance(node, Nest))
        if sum(len(nest.exprs) + len(nest.stores) for nest in nests) <= most:
            break
    return loops
