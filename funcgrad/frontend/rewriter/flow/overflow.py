"""Whether rolling a loop might take a Python int past the 64 bits that a program has for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ....control import cond_p, scan_p
from ....control.loops import LoopParams
from ....ir import Equation, Operand, Program, Var, interpret
from ....ir.trace import run
from ....options import current_options
from ....primitives import ELEMENTWISE
from ....primitives.check import check_p
from ...tracer.errors import IntegerOverflowError
from ...tracer.python_numbers import range_of

_LARGE = 2**32  # what follows the loop may well take such an int further


def _may_be_fraction(equation: Equation) -> bool:
    """Whether it is a power of ints, which Python makes a float where the exponent is negative."""
    if equation.primitive is not ELEMENTWISE[np.power] or equation.outputs[0].dtype.kind != "i":
        return False
    return not equation.outputs[0].shape and range_of(equation.operands[1])[0] < 0


def _checks_overflow(check: Equation) -> bool:
    return issubclass(check.params["failure"].kind, IntegerOverflowError)


def _is_near_limit(x: Operand) -> bool:
    return (
        not isinstance(x, Var)
        and x.dtype.kind == "i"
        and not x.shape
        and abs(int(x)) > 2**63 - 2**32
    )


def may_overflow(equations: Iterable[Equation], plain: set[Var]) -> bool:
    """Whether an int that depends only on the `plain` variables is checked for overflow.

    One that merely counts, by adding a constant, is too slow to get there.
    """
    counts: set[Var] = set()
    for equation in equations:
        variables = [x for x in equation.operands if isinstance(x, Var)]
        for program in equation.subprograms():
            given = equation.operands[len(equation.operands) - len(program.inputs) :]
            pairs = zip(program.inputs, given, strict=True)
            inner = {x for x, outer in pairs if not isinstance(outer, Var) or outer in plain}
            if may_overflow(program.equations, inner):
                return True
            plain.update(x for x in equation.outputs if x.dtype.kind == "i" and not x.shape)
        if not plain.issuperset(variables):
            continue
        if _may_be_fraction(equation):
            return True
        if equation.primitive is check_p:
            if _checks_overflow(equation) and not counts.issuperset(variables):
                return True
        elif len(variables) == 1 and any(map(_is_near_limit, equation.operands)):
            counts.update(equation.outputs)
        if not any(x.shape for x in equation.operands):
            plain.update(equation.outputs)
    return False


def overflows(step: Program, start: Sequence[Operand], count: int) -> bool:
    """Whether it does happen, by running as much of the steps as plain numbers decide.

    The inputs of `step` are traced values, and then the carry.
    """
    rehearsal = _Rehearsal()
    carry = [None if isinstance(x, Var) else x for x in start]
    with np.errstate(all="ignore"):
        carry = rehearsal.loop(step, [None] * (len(step.inputs) - len(carry)), carry, count)
    ints = (int(x) for x in carry if x is not None and x.dtype.kind == "i" and not x.shape)
    return rehearsal.has_overflowed or any(abs(x) > _LARGE for x in ints)


class _Rehearsal:
    """An interpreter in which `None` stands for a value that only the run will know."""

    def __init__(self) -> None:
        self.has_overflowed = False
        self._left = current_options().most_operations  # a longer loop cannot be unrolled

    def loop(self, body: Program, constants: list[Any], carry: list[Any], count: int) -> list[Any]:
        rows = [None] * (len(body.inputs) - len(constants) - len(carry))
        for _ in range(count):
            if self.has_overflowed or self._left < 0:
                return [None] * len(carry)
            carry = self._run(body, [*constants, *carry, *rows])[: len(carry)]
        return carry

    def _run(self, program: Program, arguments: list[Any]) -> list[Any]:
        self._left -= len(program.equations)
        return interpret(program, arguments, self._apply, lambda array: array)

    def _apply(self, equation: Equation, values: list[Any]) -> list[Any]:
        primitive, params = equation.primitive, equation.params
        unknown = [None] * len(equation.outputs)
        if primitive is cond_p:
            index, branches = values[0], params["branches"]
            taken = branches if index is None else [branches[min(int(index), len(branches) - 1)]]
            sides = zip(*(self._run(branch, values[1:]) for branch in taken), strict=True)
            return [x if all(np.array_equal(x, y) for y in rest) else None for x, *rest in sides]
        if primitive is scan_p and values[0] is not None:
            loop = LoopParams.of(params)
            constants, carry, _ = loop.inputs(values[1:])
            return self.loop(loop.body, constants, carry, int(values[0])) + unknown[len(carry) :]
        if any(equation.subprograms()):
            pairs = zip(equation.operands, values, strict=True)
            plain = {x for x, value in pairs if isinstance(x, Var) and value is not None}
            self.has_overflowed |= may_overflow([equation], plain)
            return unknown
        if any(x is None for x in values) or primitive.traits.opaque:
            return unknown
        if primitive is check_p:
            self.has_overflowed |= _checks_overflow(equation) and not values[0].all()
            return []
        if primitive is ELEMENTWISE[np.power] and values[1].dtype.kind == "i":
            self.has_overflowed |= bool((values[1] < 0).any())
        if self.has_overflowed:
            return unknown
        result = run(primitive, values, params)
        return list(result) if primitive.multiple_results else [result]
