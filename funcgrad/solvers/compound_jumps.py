"""Jumps that no one operation shows, as in `v / abs(v)`, `arctan(y / x)` or `max(x, 0) == 0`.

To follow the zeros of every divisor and every kink would slow most solves, so only those are kept
that a later operation may turn into a jump.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Equation, Operand, Program, Var, is_real_float

_COPIES = {"broadcast", "reshape", "transpose", "convert", "select"}
_PRODUCTS = _COPIES | {"multiply", "scale", "divide", "negative"}
_SUMS = {"add", "reduce"}
_ARITHMETIC = _PRODUCTS | _SUMS | {"subtract", "square", "sqrt", "power", "maximum", "minimum"}
_POWERS = {-1: "divide", 0.5: "sqrt", -0.5: "sqrt", 2: "square"}


class Jump(NamedTuple):
    """It is where `switch(*arguments)` is zero, if one of those varies and so does the `cause`."""

    cause: Operand
    arguments: Sequence[Operand]
    switch: Callable[..., Any] = lambda x: x


def compound_jumps(program: Program) -> Iterator[Jump]:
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
        """The components of each magnitude that is a factor of `x`, such as `abs(u)`."""
        for each in behind(x, _PRODUCTS):
            if _operation(each) == "absolute":
                yield each.operands[0]
            elif _operation(each) == "hypot" and not _has_offset(each):
                yield from each.operands
            elif _operation(each) == "sqrt":
                terms = list(behind(each.operands[0], _PRODUCTS | _SUMS))
                sums = [y for y in terms if _operation(y) in _SUMS]
                if all(is_square(z) for y in sums for z in y.operands):
                    yield from (y.operands[0] for y in terms if _operation(y) == "square")

    def is_square(x: Operand) -> bool:
        return any(_operation(each) == "square" for each in behind(x, _PRODUCTS | _SUMS))

    for equation in program.equations:
        operation = _operation(equation)
        if (divisor := _divisor(equation)) is not None:
            yield from (Jump(divisor, [x]) for x in inside_magnitudes(equation.outputs[0]))
        elif operation in _SOURCES:
            for operand in equation.operands:
                for each in behind(operand, _ARITHMETIC):
                    yield from _SOURCES[operation](each)


def _poles(equation: Equation) -> Iterator[Jump]:
    if (divisor := _divisor(equation)) is not None:
        yield Jump(divisor, [divisor])
    elif _operation(equation) == "tan":
        yield Jump(equation.outputs[0], equation.operands, np.cos)


def _ends_of_plateaus(equation: Equation) -> Iterator[Jump]:
    if _operation(equation) in ("maximum", "minimum") and is_real_float(equation.outputs[0].dtype):
        yield Jump(equation.outputs[0], equation.operands, np.subtract)


def _ends_of_domains(equation: Equation) -> Iterator[Jump]:
    operation = _operation(equation)
    if operation in ("sqrt", "log", "log2", "log10") or _exponent(equation) % 1:
        yield Jump(equation.outputs[0], equation.operands[:1])
    elif operation in ("arcsin", "arccos", "arccosh", "arctanh", "log1p"):
        yield Jump(equation.outputs[0], equation.operands, lambda x: x * x - 1)


# For an operation, the places in its operands that it makes jumps of.
_SOURCES = {
    **dict.fromkeys(["arctan", "tanh", "logistic", "erf", "erfc", "ndtr"], _poles),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], _ends_of_plateaus),
    **dict.fromkeys(["equal", "not_equal", "sign"], _ends_of_plateaus),
    **dict.fromkeys(["isnan", "isfinite"], _ends_of_domains),
}


def _operation(equation: Equation) -> str:
    """The primitive's name, or that of the one which it acts like here."""
    name, operands = equation.primitive.name, equation.operands
    if name in ("multiply", "contract") and operands[0] is operands[1]:
        return "square"
    return _POWERS.get(_exponent(equation), name)


def _has_offset(equation: Equation) -> bool:
    return any(isinstance(x, np.ndarray) and x.all() for x in equation.operands)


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
