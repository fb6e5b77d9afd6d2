"""From a program on arrays to statements on scalars.

An array stays a formula of its indices for as long as recomputing it is cheap, so chains of
elementwise operations and views become single expressions before any loop exists.
"""

from __future__ import annotations

from ...ir import ArrayType, Program
from ..loop_ir.expressions import Buffer
from ..loop_ir.nodes import LoopProgram
from . import contraction, control, indexing, linalg, reductions, sorting, special, updates, views  # noqa: F401 (they add rules)
from .arrays import View, row_major
from .lowering import Lowering
from .unrolling import Unrolling


def lower(program: Program, unrolling: Unrolling) -> LoopProgram:
    lowering = Lowering(unrolling)
    inputs = [_argument(type) for type in program.input_types]
    results = lowering.run(program, [lowering.read(view) for view in inputs])
    outputs: dict[Buffer, None] = {}
    for result, type in zip(results, program.output_types, strict=True):
        view = lowering.owned_view(result, outputs)
        if view is None or not view.is_row_major:
            lowering.write(view := _argument(type), result)
        outputs[view.buffer] = None
    buffers = [view.buffer for view in inputs]
    return LoopProgram(buffers, lowering.constants, list(outputs), lowering.block)


def _argument(type: ArrayType) -> View:
    assert not type.is_tape, "a tape cannot enter or leave a kernel"
    return View(Buffer(type.dtype, type.size), type.shape, row_major(type.shape))
