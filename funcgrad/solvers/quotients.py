"""Jumps that come of a division by zero, as in `v / abs(v)` or `arctan(y / x)`.

To follow the zeros of every divisor would slow most solves, so only those are kept that something
near them may bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..ir import Equation, Operand, Program, Var

_PRODUCTS = {"multiply", "scale", "divide", "negative", "broadcast", "reshape", "convert"}
_SUMS = {"add", "subtract"}
_SATURATING = {"arctan", "tanh", "logistic", "erf", "erfc", "ndtr"}
_POWERS = {-1: "divide", 0.5: "sqrt", -0.5: "sqrt", 2: "square"}


class Quotient(NamedTuple):
    argument: Operand
    divisor: Operand  # there is no jump unless this varies too
    switch: Callable[[Any], Any] = lambda x: x  # a function of the argument


def quotients(program: Program) -> Iterator[Quotient]:
    definitions = {y: each for each in program.equations for y in each.outputs}

    def behind(x: Operand, through: set[str]) -> Iterator[Equation]:
        """The equations that lead to `x` by way of those operations only."""
        pending, seen = [x], set[Var]()
        while pending:
            y = pending.pop()
            if isinstance(y, Var) and y in definitions and y not in seen:
                seen.add(y)
                yield definitions[y]
                if _operation(definitions[y]) in through:
                    pending += definitions[y].operands

    def inside_magnitudes(x: Operand) -> Iterator[Operand]:
        """Each `u` for which `abs(u)` or `sqrt(u * u)` is a factor of `x`."""
        for each in behind(x, _PRODUCTS):
            if _operation(each) == "absolute":
                yield each.operands[0]
            elif _operation(each) == "sqrt":
                factors = behind(each.operands[0], _PRODUCTS)
                yield from (y.operands[0] for y in factors if _operation(y) == "square")

    for equation in program.equations:
        if (divisor := _divisor(equation)) is not None:
            yield from (Quotient(x, divisor) for x in inside_magnitudes(equation.outputs[0]))
        elif _operation(equation) in _SATURATING:
            for each in behind(equation.operands[0], _PRODUCTS | _SUMS):
                if (divisor := _divisor(each)) is not None:
                    yield Quotient(divisor, divisor)
                elif _operation(each) == "tan":
                    yield Quotient(each.operands[0], each.operands[0], np.cos)


def _operation(equation: Equation) -> str:
    """The primitive's name, or that of the one which it acts like here."""
    name, operands = equation.primitive.name, equation.operands
    if name == "multiply" and operands[0] is operands[1]:
        return "square"
    return _POWERS.get(_exponent(equation), name)


def _exponent(equation: Equation) -> float:
    """That of a power, if it is one constant, and else 1."""
    exponent = equation.operands[1] if equation.primitive.name == "power" else None
    if isinstance(exponent, np.ndarray) and exponent.size and exponent.min() == exponent.max():
        return float(exponent.flat[0])
    return 1


def _divisor(equation: Equation) -> Operand | None:
    if equation.primitive.name == "divide":
        return equation.operands[1]
    return equation.operands[0] if _exponent(equation) < 0 else None
