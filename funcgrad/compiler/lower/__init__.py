"""From a program on arrays to statements on scalars.

An array stays a formula of its indices for as long as recomputing it is cheap, so chains of
elementwise operations and views become single expressions before any loop exists.
"""

from __future__ import annotations

from ...ir import ArrayType, Program
from ...options import Options
from ..loop_ir.expressions import Buffer
from ..loop_ir.program import LoopProgram
from . import contraction, control, indexing, linalg, reductions, sorting, special, updates, views  # noqa: F401 (they add rules)
from .arrays import MemRef, row_major
from .lowering import Lowering
from .unrolling import Unrolling


def lower(program: Program, unrolling: Unrolling, options: Options) -> LoopProgram:
    lowering = Lowering(unrolling, options)
    inputs = [_argument(type) for type in program.input_types]
    results = lowering.run(program, [lowering.read(ref) for ref in inputs])
    outputs: dict[Buffer, None] = {}
    for result, type in zip(results, program.output_types, strict=True):
        ref = lowering.owned_memref(result, outputs)
        if ref is None or not ref.is_row_major:
            lowering.write(ref := _argument(type), result)
        outputs[ref.buffer] = None
    buffers = [ref.buffer for ref in inputs]
    return LoopProgram(buffers, lowering.constants, list(outputs), lowering.block)


def _argument(type: ArrayType) -> MemRef:
    assert not type.is_tape, "a tape cannot enter or leave a kernel"
    return MemRef(Buffer(type.dtype, type.size), type.shape, row_major(type.shape))
