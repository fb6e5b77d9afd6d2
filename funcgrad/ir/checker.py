"""Check that a program is well formed. A failure is a fault in funcgrad, not in its input."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .program import Operand, Program, Var, type_of


def check_program(program: Program) -> None:
    """Raise `AssertionError` unless variables are assigned once, before use, with right types."""
    defined: set[Var] = set()

    def define(variables: Iterable[Var], where: str) -> None:
        for var in variables:
            if var in defined:
                raise AssertionError(f"{where} assigns {var} a second time")
            defined.add(var)

    def use(operands: Iterable[Operand], where: str) -> None:
        for operand in operands:
            if type(operand) is not np.ndarray and operand not in defined:
                raise AssertionError(f"{where} reads {operand!r}, which is not defined")

    define(program.inputs, "the signature")
    for equation in program.equations:
        primitive, where = equation.primitive, f"{equation.primitive} at {equation.source}"
        use(equation.operands, where)
        inferred = primitive.infer(*map(type_of, equation.operands), **equation.params)
        expected = list(inferred) if primitive.multiple_results else [inferred]
        if expected != (found := [output.type for output in equation.outputs]):
            raise AssertionError(f"{where} gives {expected}, not {found}")
        for inner in equation.subprograms():
            check_program(inner)
        define(equation.outputs, where)
    use(program.outputs, "the result")
