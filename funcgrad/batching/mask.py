"""Batching in which some lanes are inactive: an untaken branch, or a loop that has finished."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import primitives as p
from ..ir import ArrayType, Equation, Operand, Program, Trace, evaluate, memoized, rebind, type_of
from ..ir.flags import Flags
from ..ir.tapes import is_unused
from ..ir.traits import is_speculatable
from ..primitives.check import check_p
from ..primitives.elementwise import Term, where
from ..primitives.tapes import map_rows
from .batch import Batched, MaybeBatched, batch_equation, finish_batched


def needs_active_lane(program: Program) -> bool:
    """Whether the masked program must be skipped when no lane is active."""
    return not all(each.primitive is check_p or is_speculatable(each) for each in program.equations)


@memoized
def mask_program(program: Program, size: int, batched: Flags) -> Batched:
    """Like `batch_program`, with a first input that flags the active lanes.

    The other lanes pass every check, and their results mean nothing. An equation that is not
    speculatable (a while loop, a factorisation, a callback) gets an active lane's operands there.
    """

    def apply(equation: Equation, arguments: list[MaybeBatched]) -> list[MaybeBatched]:
        if equation.primitive is check_p:
            ((holds, flag),) = arguments
            (holds,) = p.with_batch_axis(size, [holds], [flag])
            rebind(equation, [select_lanes(active, holds, p.full(type_of(holds), True))])
            return []
        if not is_speculatable(equation):
            arguments = [(_borrow(active, x) if flag else x, flag) for x, flag in arguments]
        return batch_equation(equation, arguments, size)

    with Trace() as trace:
        active = trace.new_input(ArrayType((size,), np.dtype(bool)))
        return finish_batched(trace, program, size, batched, apply)


def evaluate_masked(
    program: Program, active: Operand, operands: Sequence[Operand], batched: Flags
) -> list[Operand]:
    """Apply `mask_program`, and give every result the batch axis."""
    masked = mask_program(program, active.size, batched)
    results = evaluate(masked.program, [active, *operands])
    return p.with_batch_axis(active.size, results, masked.batched)


def step_of_active(
    body: Program, active: Operand, operands: Sequence[Operand], batched: Flags, carry: slice
) -> list[Operand]:
    """One step of a loop, masked. The other lanes keep their carry, which leads the results."""
    results, state = evaluate_masked(body, active, operands, batched), operands[carry]
    kept = [select_lanes(active, *pair) for pair in zip(results, state, strict=False)]
    return kept + results[len(state) :]


def select_lanes(active: Operand, chosen: Operand, otherwise: Operand) -> Operand:
    if type_of(chosen).is_tape:
        used = [x for x in (chosen, otherwise) if not is_unused(x)] or [chosen]
        return used[0] if len(used) == 1 else map_rows(select_lanes, active, *used)
    column = p.reshape(active, active.shape + (1,) * (chosen.ndim - 1))
    return p.select(p.broadcast(column, chosen.shape), chosen, otherwise)


def any_lane(active: Operand) -> Operand:
    return p.reduce(active, "maximum", (0,))


def _borrow(active: Operand, x: Operand) -> Operand:
    """`x`, with an active lane's values, and no derivative, in the inactive lanes."""
    if type_of(x).is_tape or not x.size:  # the loop that wrote a tape had borrowed already
        return x
    lanes = where(Term(active), Term(p.iota(active.shape)), 0)
    lender = p.gather(p.stop_gradient(x), [p.reduce(lanes.operand, "maximum", (0,))], (0,))
    return select_lanes(active, x, p.broadcast(lender, x.shape))
