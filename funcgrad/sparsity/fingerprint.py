"""A key that two traces share only if they compute the same, callbacks aside."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..control.custom.rules import Rule
from ..frontend.tracer.constants import compact
from ..ir import Operand, Program, Var, memoized


@memoized
def fingerprint(program: Program) -> Hashable:
    """Custom rules are left out, so take that of a program in which they have been applied."""
    numbers = {var: k for k, var in enumerate(program.inputs)}

    def name(x: Operand) -> Hashable:
        if isinstance(x, Var):
            return numbers[x]
        distinct = compact(x)
        return x.shape, x.dtype, distinct.shape, distinct.tobytes()

    parts: list[Hashable] = [tuple(program.input_types)]
    for each in program.equations:
        params = tuple((key, _parameter(value)) for key, value in each.params.items())
        parts.append((each.primitive, params, *map(name, each.operands)))
        for var in each.outputs:
            numbers[var] = len(numbers)
    return (*parts, *map(name, program.outputs))


def _parameter(value: Any) -> Hashable:
    if isinstance(value, Program):
        return fingerprint(value)
    if isinstance(value, tuple):
        return tuple(map(_parameter, value))
    return None if isinstance(value, Rule) or callable(value) else value


def uses(program: Program, *names: str) -> bool:
    """Whether a primitive of one of these names is applied, at any depth."""
    return any(
        each.primitive.name in names or any(uses(inner, *names) for inner in each.subprograms())
        for each in program.equations
    )
