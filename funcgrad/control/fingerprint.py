"""A key for programs, by which what was made of one is found again after a new trace."""

from __future__ import annotations

from collections.abc import Hashable
from types import FunctionType
from typing import Any

from ..ir import Operand, Program, Var, memoized
from ..ir.hashing import constant_key


@memoized
def fingerprint(program: Program, *, exact: bool = False) -> Hashable:
    """Equal for two programs only if they compute the same.

    Custom rules are not compared, so apply them first. Callbacks are only if it is `exact`.
    """
    numbers = {var: k for k, var in enumerate(program.inputs)}

    def name(x: Operand) -> Hashable:
        return numbers[x] if isinstance(x, Var) else constant_key(x)

    parts: list[Hashable] = [tuple(program.input_types)]
    for each in program.equations:
        params = tuple((k, _parameter(x, exact)) for k, x in each.params.items() if k != "rule")
        parts.append((each.primitive, params, *map(name, each.operands)))
        for var in each.outputs:
            numbers[var] = len(numbers)
    return (*parts, *map(name, program.outputs))


def _parameter(value: Any, exact: bool) -> Hashable:
    if isinstance(value, Program):
        return fingerprint(value, exact=exact)
    if isinstance(value, tuple):
        return tuple(_parameter(part, exact) for part in value)
    return None if isinstance(value, FunctionType) and not exact else value
