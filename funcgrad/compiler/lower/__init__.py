"""From a program on arrays to statements on scalars.

An array stays a formula of its indices for as long as recomputing it is cheap, so chains of
elementwise operations and views become single expressions before any loop exists.
"""

from __future__ import annotations

from ...ir import ArrayType, Program, Var, type_of
from ...options import Options
from ..loop_ir.algebra import INT64
from ..loop_ir.expressions import Buffer
from ..loop_ir.program import LoopProgram
from . import (  # noqa: F401 (they add rules)
    contraction,
    control,
    indexing,
    linalg,
    products,
    reductions,
    sorting,
    special,
    updates,
    views,
)
from .arrays import MemRef, row_major, stored_dtype
from .fills import narrow_fills
from .lowering import Lowering
from .unrolling import Unrolling


def lower(program: Program, unrolling: Unrolling, options: Options) -> LoopProgram:
    lowering = Lowering(unrolling, options, shares_tapes=_shares_tapes(program))
    inputs = [_argument(type) for type in program.input_types]
    results = lowering.run(program, [lowering.read(ref) for ref in inputs])
    outputs: dict[Buffer, None] = {}
    for result, type in zip(results, program.output_types, strict=True):
        ref = lowering.owned_memref(result, outputs)
        if ref is None or not ref.is_row_major or ref.buffer in lowering.swapped:
            lowering.write(ref := _argument(type), result)
        outputs[ref.buffer] = None
    narrow_fills(lowering, outputs)
    buffers = [ref.buffer for ref in inputs]
    if gives_tapes := any(type.is_tape for type in program.output_types):
        outputs[Buffer(INT64, 1)] = None
    return LoopProgram(buffers, lowering.constants, list(outputs), lowering.block, gives_tapes)


def _argument(type: ArrayType) -> MemRef:
    return MemRef(Buffer(stored_dtype(type.dtype), type.size), type.shape, row_major(type.shape))


def _shares_tapes(program: Program) -> bool:
    """Whether a tape enters or leaves the program."""
    ends = (*program.input_types, *program.output_types)
    return any(type.is_tape for type in ends) or _holds_a_tape(program)


def _holds_a_tape(program: Program) -> bool:
    read = [*(x for each in program.equations for x in each.operands), *program.outputs]
    constants = (x for x in read if not isinstance(x, Var) and type_of(x).is_tape)
    inner = (x for each in program.equations for x in each.subprograms())
    return any(x["address"] for x in constants) or any(map(_holds_a_tape, inner))
