"""Values of variables, computed on demand, so that Python can branch while it is traced."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from .program import Equation, Operand, Var
from .trace import Trace, require_live, run


class UnknownValueError(Exception):
    """The value depends on an input that stands for any array of its type."""


def value_of(operand: Operand) -> np.ndarray[Any, Any]:
    """Compute an operand's value now. The result is for Python's decisions only.

    Binding it in place of the variable would cut the derivative of an enclosing transform.
    """
    if not isinstance(operand, Var):
        return operand
    require_live(operand)
    trace = operand.trace
    assert trace is not None
    if operand not in trace.values:
        _run_pending_effects(trace)
        _compute(trace, operand)
    return trace.values[operand]


def _run_pending_effects(trace: Trace) -> None:
    """Raise what the plain function would have raised before it came to this decision."""
    if any(callable(origin) for origin in trace.origins.values()):
        return  # asking for a value here would specialise on it, which no check is worth
    pending, trace.checked = trace.equations[trace.checked :], len(trace.equations)
    for equation in pending:
        if equation.has_effect:
            with contextlib.suppress(UnknownValueError):
                for operand in equation.operands:
                    if isinstance(operand, Var):
                        _compute(trace, operand)
                _run(trace, equation)


def _compute(trace: Trace, target: Var) -> None:
    values, stack = trace.values, [target]
    while stack:
        var = stack[-1]
        if var in values:
            stack.pop()
        elif (equation := trace.producer(var)) is None:
            if var not in trace.origins:
                raise UnknownValueError
            origin = trace.origins[var]
            values[var] = origin() if callable(origin) else value_of(origin)
        elif missing := [x for x in equation.operands if isinstance(x, Var) and x not in values]:
            stack.extend(missing)
        else:
            _run(trace, equation)


def _run(trace: Trace, equation: Equation) -> None:
    arrays = [trace.values[x] if isinstance(x, Var) else x for x in equation.operands]
    result = run(equation.primitive, arrays, equation.params)
    results = result if equation.primitive.multiple_results else [result]
    trace.values.update(zip(equation.outputs, results, strict=True))
