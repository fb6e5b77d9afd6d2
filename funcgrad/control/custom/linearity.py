"""Whether a user's rule is linear in its tangents by construction, so that it can be transposed."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from ...ir import Equation, Operand, Program, Var, memoized
from ...primitives.linear import stop_gradient_p
from ...primitives.shape import reshape_p
from ..checkpoint import checkpoint_p
from ..cond import cond_p
from ..loops import LoopParams, highest


class Degree(IntEnum):
    """How a value depends on the tangents."""

    CONSTANT = 0
    LINEAR = 1
    OTHER = 2


Degrees = tuple[Degree, ...]


class Followed(NamedTuple):
    program: Program  # with each `custom_jvp` of a tangent replaced by its body
    outputs: Degrees


@memoized
def find_linearity(program: Program, inputs: Degrees) -> Followed:
    """Follow the tangents through a program, and into its calls, branches and loops.

    The rule of a linear `custom_jvp` function often applies that function to the tangent. Such a
    call is replaced by the function's body, which can be transposed.
    """
    degrees = dict(zip(program.inputs, inputs, strict=True))

    def read(operands: Sequence[Operand]) -> Degrees:
        return tuple(degrees[x] if isinstance(x, Var) else Degree.CONSTANT for x in operands)

    equations = []
    for equation in program.equations:
        operands = read(equation.operands)
        if any(operands) and equation.primitive is stop_gradient_p:
            # Masked lanes borrow tangents through it, and it leaves their values as they are.
            unchanged = {"shape": equation.outputs[0].shape}
            equation = equation._replace(primitive=reshape_p, params=unchanged)
        if any(operands) and any(equation.subprograms()) and not equation.primitive.traits.linear:
            equation, results = _follow_inside(equation, operands)
        else:
            results = (_degree(equation, operands),) * len(equation.outputs)
        degrees.update(zip(equation.outputs, results, strict=True))
        equations.append(equation)
    rewritten = Program(program.inputs, tuple(equations), program.outputs)
    return Followed(rewritten, read(program.outputs))


def _degree(equation: Equation, operands: Degrees) -> Degree:
    if (degree := max(operands, default=Degree.CONSTANT)) is not Degree.LINEAR:
        return degree
    linear, positions = equation.primitive.traits.linear, {k for k, x in enumerate(operands) if x}
    return Degree.LINEAR if linear and linear(equation, positions) else Degree.OTHER


def _follow_inside(equation: Equation, operands: Degrees) -> tuple[Equation, Degrees]:
    primitive, params = equation.primitive, dict(equation.params)
    deciding: Sequence[Degree] = ()  # of what chooses the branch or ends the loop
    if primitive.traits.call:
        params["program"], results = find_linearity(params["program"], operands)
        if primitive.traits.custom_rule:
            primitive, params = checkpoint_p, {"program": params["program"]}
    elif primitive is cond_p:
        branches = [find_linearity(branch, operands[1:]) for branch in params["branches"]]
        params["branches"] = tuple(branch.program for branch in branches)
        deciding, results = operands[:1], highest(*(branch.outputs for branch in branches))
    else:
        loop = LoopParams.of(params)
        deciding, first = loop.operands(operands)
        inputs = loop.settle(first, lambda inputs: find_linearity(loop.body, inputs).outputs)
        params["body"], outputs = find_linearity(loop.body, inputs)
        results = (*inputs[loop.carry], *loop.outputs(outputs)[1])
        if loop.condition:
            deciding = find_linearity(loop.condition, inputs).outputs
    equation = equation._replace(primitive=primitive, params=params)
    return equation, (Degree.OTHER,) * len(results) if any(deciding) else results
