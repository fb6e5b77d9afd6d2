"""A program without calls or, where it is safe, branches. What two of them share is one value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import primitives as p
from ..control import cond_p, while_p
from ..ir import Equation, Operand, Primitive, Program, interpret, memoized, prune, rebind, record
from ..ir.cse import share_repeats
from .approach import without_checks
from .witnesses import calls_python


@memoized
def flattened(program: Program, kept: Primitive | None = None) -> Program:
    """Calls of the `kept` kind stay as they are."""

    def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        traits = equation.primitive.traits
        if traits.call and not (traits.custom_rule or traits.trusted or equation.primitive is kept):
            return run(equation.params["program"], operands)
        if equation.primitive is cond_p and _may_run_both(equation):
            holds = p.convert(operands[0], np.dtype(bool))
            pairs = zip(*(run(each, operands[1:]) for each in equation.subprograms()), strict=True)
            return [p.select(all_over(holds, y), y, x) for x, y in pairs]
        return rebind(equation, operands)

    def run(program: Program, operands: Sequence[Operand]) -> list[Operand]:
        return interpret(program, operands, apply, lambda x: x)

    flat = record(lambda *xs: run(without_checks(program), xs), program.input_types)
    return prune(share_repeats(flat, costly=True))


def all_over(flag: Operand, x: Operand) -> Operand:
    return p.broadcast(p.reshape(flag, (1,) * x.ndim), x.shape)


def _may_run_both(cond: Equation) -> bool:
    """On the side that is not taken, a loop may never end and Python code may raise."""
    branches = cond.params["branches"]
    is_risky = any(while_p in each.primitives or calls_python(each) for each in branches)
    return len(branches) == 2 and not (is_risky or any(y.type.is_tape for y in cond.outputs))
