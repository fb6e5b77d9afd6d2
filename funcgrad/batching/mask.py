"""Batching in which some lanes are inactive: an untaken branch, or a loop that has finished."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from .. import primitives as p
from ..ir import (
    RUNTIME_LENGTH,
    ArrayType,
    Equation,
    Operand,
    Program,
    Trace,
    evaluate,
    has_derivative,
    memoized,
    rebind,
    type_of,
)
from ..ir.flags import Flags
from ..primitives.check import check_p
from ..primitives.elementwise import Term, where
from .batch import Batched, Lanes, batch_equation, finish_batched

_STRUCTURAL = frozenset(
    "accumulate broadcast concatenate contract convert gather iota reduce reshape scatter select "
    "stop_gradient transpose update window call checkpoint cond scan".split()
)


def is_harmless(equation: Equation) -> bool:
    """Whether, on any values, it soon ends, raises nothing and pulls zero back to zero."""
    primitive = equation.primitive
    if primitive is p.ELEMENTWISE[np.power]:
        return has_derivative(equation.outputs[0].dtype)  # NumPy refuses negative integer powers
    if primitive.name not in _STRUCTURAL:
        return primitive in p.ELEMENTWISE.values()
    inner = chain.from_iterable(program.equations for program in equation.subprograms())
    return equation.params.get("length") != RUNTIME_LENGTH and all(map(is_harmless, inner))


def needs_active_lane(program: Program) -> bool:
    """Whether the masked program must be skipped when no lane is active."""
    return not all(each.primitive is check_p or is_harmless(each) for each in program.equations)


@memoized
def mask_program(program: Program, size: int, batched: Flags) -> Batched:
    """Like `batch_program`, with a first input that flags the active lanes.

    The other lanes pass every check, and their results mean nothing. An equation that is not
    harmless (a loop, a factorisation, a callback) gets an active lane's operands in their place.
    """

    def apply(equation: Equation, arguments: list[Lanes]) -> list[Lanes]:
        if equation.primitive is check_p:
            ((holds, flag),) = arguments
            (holds,) = p.with_batch_axis(size, [holds], [flag])
            rebind(equation, [select_lanes(active, holds, p.full(type_of(holds), True))])
            return []
        if not is_harmless(equation):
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


def select_lanes(active: Operand, chosen: Operand, otherwise: Operand) -> Operand:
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
