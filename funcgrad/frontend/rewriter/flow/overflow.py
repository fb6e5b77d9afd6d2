"""Whether rolling a loop might take a Python int past the 64 bits that a program has for it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ....ir import Equation, Operand, Var
from ....primitives import ELEMENTWISE
from ....primitives.check import check_p
from ...tracer.errors import IntegerOverflowError
from ...tracer.python_numbers import range_of


def _may_be_fraction(equation: Equation) -> bool:
    """Whether it is a power of ints, which Python makes a float where the exponent is negative."""
    if equation.primitive is not ELEMENTWISE[np.power] or equation.outputs[0].dtype.kind != "i":
        return False
    return not equation.outputs[0].shape and range_of(equation.operands[1])[0] < 0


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
            is_overflow = issubclass(equation.params["failure"].kind, IntegerOverflowError)
            if is_overflow and not counts.issuperset(variables):
                return True
        elif len(variables) == 1 and any(map(_is_near_limit, equation.operands)):
            counts.update(equation.outputs)
        if not any(x.shape for x in equation.operands):
            plain.update(equation.outputs)
    return False
