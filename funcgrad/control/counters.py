"""Induction variables: the integers in a loop's carry that each step moves by the same amount.

The number of the step gives their values, so reverse mode never saves them.
"""

from __future__ import annotations

import numpy as np

from ..ir import Operand, Var
from ..primitives.linear import add_p, subtract_p
from .loops import INDEX, LoopParams


def counters(loop: LoopParams) -> dict[int, Operand]:
    """By position in the carry, what a step adds: a number, or one of the body's constants."""
    constants, carry, _ = loop.inputs(loop.body.inputs)
    producers = {id(y): each for each in loop.body.equations for y in each.outputs}
    strides: dict[int, Operand] = {}
    for position, (counter, following) in enumerate(zip(carry, loop.body.outputs, strict=False)):
        equation = producers.get(id(following))
        if counter.type != INDEX or equation is None:
            continue
        others = [x for x in equation.operands if x is not counter]
        if len(equation.operands) != 2 or len(others) != 1:
            continue
        (stride,) = others
        if equation.primitive is add_p and (not isinstance(stride, Var) or stride in constants):
            strides[position] = stride
        elif equation.primitive is subtract_p and isinstance(
            last := equation.operands[1], np.ndarray
        ):
            strides[position] = np.asarray(-last)
    return strides
