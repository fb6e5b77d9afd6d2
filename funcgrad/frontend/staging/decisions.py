"""The conditions that Python decided while it was traced, which no output depends on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import (
    Operand,
    Primitive,
    Program,
    Var,
    current_trace,
    evaluate,
    has_derivative,
    prune,
    value_of,
)
from ...primitives.linear import convert_p
from ...primitives.shape import or_zeros

Values = Mapping[Var, np.ndarray[Any, Any]]  # those that the decisions needed


def decided_ties(program: Program, values: Values) -> Counter[Primitive]:
    """How many ties Python decided, by the operation that tested them."""
    found = Counter[Primitive]()
    for equation in program.equations if values else ():
        if len(equation.operands) == 2 and equation.outputs and equation.outputs[0] in values:
            x, y = (values.get(x) if isinstance(x, Var) else x for x in equation.operands)
            if equation.outputs[0].dtype == bool and has_derivative(equation.operands[0].dtype):
                found[equation.primitive] += int(np.count_nonzero(x == y))
        elif equation.primitive is convert_p and equation.outputs[0].dtype == bool:
            x = values.get(source) if isinstance(source := equation.operands[0], Var) else None
            if x is not None and has_derivative(x.dtype):
                found[equation.primitive] += int(np.count_nonzero(x == 0))
    return +found


def deciding(program: Program, values: Values) -> Program:
    """The part that gives the conditions: what was computed, and for nothing else."""
    computed = tuple(x for x in program.equations if x.outputs and x.outputs[0] in values)
    read = {x for equation in computed for x in equation.operands if isinstance(x, Var)}
    last = (y for each in computed for y in each.outputs if y not in read)
    conditions = tuple(y for y in last if y.dtype.kind in "biu")
    return prune(Program(program.inputs, computed, conditions))


def repeat_outside(program: Program, values: Values, origins: Sequence[Any]) -> None:
    """Repeat the decisions of a body in the enclosing trace that they depend on."""
    operands = [
        _source(origin) if x in values and isinstance(origin, Var) else values.get(x)
        for x, origin in zip(program.inputs, origins, strict=True)
    ]
    owners, trace = {x.trace for x in operands if isinstance(x, Var)}, current_trace()
    while trace is not None and trace not in owners:
        trace = trace.outer
    if trace is not None:
        with trace.in_front():
            given = list(map(or_zeros, operands, program.input_types))
            for condition in evaluate(deciding(program, values), given):
                value_of(condition)


def _source(var: Var) -> Operand:
    """The outermost variable that it merely stands for."""
    while var.trace is not None and isinstance(origin := var.trace.origins.get(var), Var):
        if var.trace.captures.get(origin) is not var:
            break
        var = origin
    return var
