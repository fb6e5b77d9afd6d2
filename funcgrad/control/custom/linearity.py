"""Whether a user's rule is linear in its tangents by construction, so that it can be transposed."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from ...ir import Equation, Operand, Program, Var, has_derivative, memoized
from ...primitives.shape import reshape_p
from ..checkpoint import checkpoint_p


class Degree(IntEnum):
    """How a value depends on the tangents."""

    CONSTANT = 0
    LINEAR = 1
    OTHER = 2


Degrees = tuple[Degree, ...]

_PRODUCTS = frozenset({"contract", "multiply", "over_gap", "scale"})
_LINEAR_IN_ONE = {"divide": 0, "solve": 3, "triangular_solve": 1}  # which operand


class Linearity(NamedTuple):
    program: Program  # with each `custom_jvp` of a tangent replaced by its body
    outputs: Degrees


@memoized
def find_linearity(program: Program, inputs: Degrees) -> Linearity:
    """Follow the tangents through a program, and into its calls, branches and loops.

    A linear function is often its own rule, so its body has to stand in for it on a tangent.
    """
    degrees = dict(zip(program.inputs, inputs, strict=True))

    def read(operands: Sequence[Operand]) -> Degrees:
        return tuple(degrees[x] if isinstance(x, Var) else Degree.CONSTANT for x in operands)

    equations = []
    for equation in program.equations:
        operands = read(equation.operands)
        if any(operands) and equation.primitive.name == "stop_gradient":
            # Masked lanes borrow tangents through it, and it leaves their values as they are.
            unchanged = {"shape": equation.outputs[0].shape}
            equation = equation._replace(primitive=reshape_p, params=unchanged)
        if any(operands) and any(equation.subprograms()) and equation.primitive.name != "pullback":
            equation, results = _follow_inside(equation, operands)
        else:
            results = (_degree(equation, operands),) * len(equation.outputs)
        degrees.update(zip(equation.outputs, results, strict=True))
        equations.append(equation)
    rewritten = Program(program.inputs, tuple(equations), program.outputs)
    return Linearity(rewritten, read(program.outputs))


def _degree(equation: Equation, operands: Degrees) -> Degree:
    if (highest := max(operands, default=Degree.CONSTANT)) is not Degree.LINEAR:
        return highest
    name, positions = equation.primitive.name, [k for k, degree in enumerate(operands) if degree]
    if name in _PRODUCTS:
        is_linear = len(positions) == 1
    elif name in _LINEAR_IN_ONE:
        is_linear = positions == [_LINEAR_IN_ONE[name]]
    else:
        is_linear = (
            hasattr(equation.primitive, "transpose")
            and equation.params.get("op", "add") == "add"
            and all(has_derivative(y.dtype) for y in equation.outputs)
        )
    return Degree.LINEAR if is_linear else Degree.OTHER


def _follow_inside(equation: Equation, operands: Degrees) -> tuple[Equation, Degrees]:
    name, params = equation.primitive.name, dict(equation.params)
    if name == "custom_vjp":  # its own rule is the transpose
        return equation, (max(operands),) * len(equation.outputs)
    if name == "cond":
        branches = [find_linearity(branch, operands[1:]) for branch in params["branches"]]
        params["branches"] = tuple(branch.program for branch in branches)
        results = _highest(*(branch.outputs for branch in branches))
        choice = operands[0]
    elif name == "scan":
        _, params["body"], results = _follow_loop(params, operands[1:], params["num_carry"])
        choice = operands[0]
    elif name == "while":
        inputs, params["body"], results = _follow_loop(params, operands, len(equation.outputs))
        (choice,) = find_linearity(params["condition"], inputs).outputs
    else:
        params["program"], results = find_linearity(params["program"], operands)
        choice = Degree.CONSTANT
    if name == "custom_jvp":
        equation, params = equation._replace(primitive=checkpoint_p), {"program": params["program"]}
    return equation._replace(params=params), (Degree.OTHER,) * len(results) if choice else results


def _follow_loop(
    params: dict[str, Any], inputs: Degrees, carried: int
) -> tuple[Degrees, Program, Degrees]:
    """The degrees that the body's inputs reach, the body, and the degrees of the results."""
    start = params["num_constants"]
    stop = start + carried
    while True:
        body, results = find_linearity(params["body"], inputs)
        carry = _highest(inputs[start:stop], results[:carried])
        if carry == inputs[start:stop]:
            return inputs, body, carry + results[carried:]
        inputs = inputs[:start] + carry + inputs[stop:]


def _highest(*rows: Degrees) -> Degrees:
    return tuple(map(max, zip(*rows, strict=True)))
