"""A key for programs, by which a pattern is found again after a new trace."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..control.custom.rules import Rule
from ..ir import Operand, Program, Var, memoized
from ..ir.hashing import constant_key


@memoized
def fingerprint(program: Program) -> Hashable:
    """Equal for two programs only if they compute the same.

    Callbacks and custom rules are not compared, so apply the rules first.
    """
    numbers = {var: k for k, var in enumerate(program.inputs)}

    def name(x: Operand) -> Hashable:
        return numbers[x] if isinstance(x, Var) else constant_key(x)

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
