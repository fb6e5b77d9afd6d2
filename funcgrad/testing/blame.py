"""Find the operation whose rule is wrong, by checking each one alone at the values that it saw."""

from __future__ import annotations

import collections
import linecache
from collections.abc import Iterator, Sequence
from typing import Any

from ..ir import Equation, Operand, Program, Var, attributed_to, interpret, prune, rebind
from ..tracing import from_operand, to_operand
from ..transforms.jit import disable_jit
from ..transforms.point import Point
from .layout import Layout, float_leaves
from .orders import Flat, check_orders
from .report import GradientError

_MOST_REPEATS = 3  # of one operation on one line, as in an unrolled loop

Step = tuple[Equation, list[Any]]


@disable_jit()
def blame(function: Flat, inputs: Layout, order: int, modes: Sequence[str]) -> str | None:
    """A sentence on the first operation whose own derivative is wrong, if there is one."""
    leaves = inputs.split(inputs.vector)
    point = Point(function, leaves, {}, range(len(leaves)), has_aux=False)
    for equation, operands in _suspects(point.staged.program, point.operands):
        if _is_wrong(equation, operands, order, modes):
            return _describe(equation)
    return None


def _suspects(program: Program, arguments: Sequence[Operand]) -> Iterator[Step]:
    """The equations that depend on an input, with their operands. Custom rules come first."""
    program = prune(program)
    live = set(program.inputs)
    seen: collections.Counter[Any] = collections.Counter()
    steps: list[Step] = []

    def apply(equation: Equation, operands: list[Operand]) -> list[Operand]:
        if any(isinstance(x, Var) and x in live for x in equation.operands):
            live.update(y for y in equation.outputs if y.dtype.kind == "f")
            seen[equation.primitive, equation.source] += 1
            if seen[equation.primitive, equation.source] <= _MOST_REPEATS:
                steps.append((equation, operands))
        return rebind(equation, operands)

    interpret(program, arguments, apply, lambda array: array)
    return iter(sorted(steps, key=lambda step: not _is_custom(step[0])))


def _is_custom(equation: Equation) -> bool:
    return equation.primitive.name.startswith("custom")


def _is_wrong(equation: Equation, operands: list[Any], order: int, modes: Sequence[str]) -> bool:
    pairs = zip(equation.operands, operands, strict=True)
    inputs = Layout([value if isinstance(x, Var) else None for x, value in pairs], "operands")

    def alone(*leaves: Any) -> list[Any]:
        given = zip(inputs.fill(leaves), operands, strict=True)
        arguments = [constant if x is None else to_operand(x) for x, constant in given]
        with attributed_to(equation.source):
            return float_leaves([from_operand(y) for y in rebind(equation, arguments)])

    outputs = Layout(alone(*inputs.split(inputs.vector)), "results")
    try:
        if inputs.vector.size and outputs.vector.size:
            check_orders(alone, inputs, outputs, order, modes, compiled=False)
    except GradientError:
        return True
    except (TypeError, ValueError):  # it cannot be differentiated alone, so nothing is known
        return False
    return False


def _describe(equation: Equation) -> str:
    name, source = equation.primitive.name, equation.source
    text = f"The rule at fault is that of {name}, at {source}"
    if code := linecache.getline(source.file, source.line).strip():
        text += f"\n    {code}"
    if name == "stop_gradient":
        text += "\nFinite differences see through stop_gradient. Check the function without it."
    inner = [each for each in _nested(equation) if _is_custom(each)]
    if inner and not _is_custom(equation):
        text += f"\nIt holds a {inner[0].primitive}, the likeliest cause, at {inner[0].source}"
    return text


def _nested(equation: Equation) -> Iterator[Equation]:
    for program in equation.subprograms():
        for inner in program.equations:
            yield inner
            yield from _nested(inner)
