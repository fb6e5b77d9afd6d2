"""Run a program through `bind`: with NumPy outside a trace, as a copy inside one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .program import Equation, Operand, Program, Var
from .source import attributed_to
from .trace import bind

Value = TypeVar("Value")


def interpret(
    program: Program,
    arguments: Sequence[Value],
    apply: Callable[[Equation, list[Value]], Sequence[Value]],
    constant: Callable[[Any], Value],
) -> list[Value]:
    """Walk a program over any kind of value, dropping each one after its last use."""
    values = dict(zip(program.inputs, arguments, strict=True))
    last_uses = program.last_uses

    def read(operands: Sequence[Operand]) -> list[Value]:
        return [values[x] if isinstance(x, Var) else constant(x) for x in operands]

    for position, equation in enumerate(program.equations):
        with attributed_to(equation.source):
            results = apply(equation, read(equation.operands))
        for output, result in zip(equation.outputs, results, strict=True):
            if output in last_uses:
                values[output] = result
        for operand in equation.operands:
            if isinstance(operand, Var) and last_uses[operand] == position:
                values.pop(operand, None)
    return read(program.outputs)


def rebind(equation: Equation, operands: Sequence[Operand]) -> list[Operand]:
    """Apply an equation to other operands."""
    result = bind(equation.primitive, *operands, **equation.params)
    return list(result) if equation.primitive.multiple_results else [result]


def evaluate(program: Program, arguments: Sequence[Operand]) -> list[Operand]:
    """Apply a program. Arrays that come back may be views of arguments or constants."""
    return interpret(program, arguments, rebind, lambda array: array)
