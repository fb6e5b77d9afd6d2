"""Find the operation whose rule is wrong, by checking each one alone at the values that it saw."""

from __future__ import annotations

import collections
import linecache
from collections.abc import Sequence
from typing import Any

from ..api.jit import disable_jit
from ..control import checkpoint_p, scan_p
from ..control.loops import LoopParams
from ..frontend.staging.linearization import Linearization
from ..frontend.tracer import from_operand, to_operand
from ..ir import (
    Equation,
    Operand,
    Program,
    Var,
    attributed_to,
    has_derivative,
    interpret,
    prune,
    rebind,
)
from ..primitives.linear import stop_gradient_p
from .orders import Flat, check_orders
from .report import GradientError
from .tree_vector import TreeVector, float_leaves

_MOST_REPEATS = 3  # of one operation on one line, as in an unrolled loop

Step = tuple[Equation, list[Any]]


@disable_jit()
def blame(function: Flat, inputs: TreeVector, order: int, modes: Sequence[str]) -> str | None:
    """Describe the first operation whose own derivative is wrong, if there is one."""
    leaves = inputs.split(inputs.vector)
    linearized = Linearization(function, leaves, {}, range(len(leaves)), has_aux=False)
    culprit = _find(linearized.staged.program, linearized.operands, order, modes)
    return None if culprit is None else _describe(culprit)


def _find(
    program: Program, arguments: Sequence[Operand], order: int, modes: Sequence[str]
) -> Equation | None:
    for equation, operands in _suspects(program, arguments):
        if _is_wrong(equation, operands, order, modes):
            inner = _inner_call(equation, operands)
            return (inner and _find(*inner, order, modes)) or equation
    return None


def _inner_call(equation: Equation, operands: list[Any]) -> tuple[Program, list[Any]] | None:
    """The program that an equation runs first, and its arguments."""
    if equation.primitive is checkpoint_p:
        return equation.params["program"], operands
    if equation.primitive is scan_p:
        loop = LoopParams.of(equation.params)
        constants, carry, stacks = loop.inputs(operands[1:])
        rows = [stack[-1 if loop.reverse else 0, ...] for stack in stacks]
        return loop.body, [*constants, *carry, *rows]
    return None


def _suspects(program: Program, arguments: Sequence[Operand]) -> list[Step]:
    """The equations that depend on an input, with their operands. Custom rules come first.

    Some rules, like that of `slogdet`, take a matrix with its factors as constants. They are right
    only when both move together, so they cannot be checked alone.
    """
    program = prune(program)
    live, held = set(program.inputs), set[Var]()
    seen: collections.Counter[Any] = collections.Counter()
    steps: list[Step] = []

    def apply(equation: Equation, operands: list[Operand]) -> list[Operand]:
        read = {x for x in equation.operands if isinstance(x, Var)}
        floats = [y for y in equation.outputs if has_derivative(y.dtype)]
        if _is_internal_stop(equation) or (read & held and not read & live):
            held.update(floats)
        elif read & live:
            live.update(floats)
            seen[equation.primitive, equation.source] += 1
            if seen[equation.primitive, equation.source] <= _MOST_REPEATS and not read & held:
                steps.append((equation, operands))
        return rebind(equation, operands)

    interpret(program, arguments, apply, lambda array: array)
    return sorted(steps, key=lambda step: not _is_custom(step[0]))


def _is_custom(equation: Equation) -> bool:
    return equation.primitive.traits.custom_rule


def _is_internal_stop(equation: Equation) -> bool:
    """Whether this is a `stop_gradient` that the user did not write, as within `slogdet`."""
    code = _code(equation)
    return equation.primitive is stop_gradient_p and bool(code) and "stop_gradient" not in code


def _code(equation: Equation) -> str:
    return linecache.getline(equation.source.file, equation.source.line).strip()


def _is_wrong(equation: Equation, operands: list[Any], order: int, modes: Sequence[str]) -> bool:
    pairs = zip(equation.operands, operands, strict=True)
    inputs = TreeVector([value if isinstance(x, Var) else None for x, value in pairs], "operands")

    def alone(*leaves: Any) -> list[Any]:
        given = zip(inputs.fill(leaves), operands, strict=True)
        arguments = [constant if x is None else to_operand(x) for x, constant in given]
        with attributed_to(equation.source):
            return float_leaves([from_operand(y) for y in rebind(equation, arguments)])

    outputs = TreeVector(alone(*inputs.split(inputs.vector)), "results")
    try:
        if inputs.vector.size and outputs.vector.size:
            check_orders(alone, inputs, outputs, order, modes)
    except GradientError:
        return True
    except (TypeError, ValueError):  # it cannot be differentiated alone, so nothing is known
        return False
    return False


def _describe(equation: Equation) -> str:
    text = f"At fault is {_locate(equation)}"
    if equation.primitive is stop_gradient_p:
        text += "\nFinite differences see through stop_gradient. Check the function without it."
    nested = (each for inner in equation.subprograms() for each in inner.primitives.values())
    custom = next(filter(_is_custom, nested), None)
    if custom is not None and not _is_custom(equation):
        text += f"\nThe likeliest cause within it is {_locate(custom)}"
    return text


def _locate(equation: Equation) -> str:
    name, source = equation.primitive.name, equation.source
    if _is_custom(equation):
        text = f"the {name} rule of {equation.params['rule'].__name__}, called at {source}"
    else:
        text = f"the rule of {name}, at {source}"
    code = _code(equation)
    return f"{text}\n    {code}" if code else text
