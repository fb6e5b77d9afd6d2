"""In forward mode, refuse a tangent that depends on a phase which has no derivative.

The program runs twice: with the unknown changes of phase at zero, and at arbitrary values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import (
    Equation,
    Operand,
    Program,
    TracingError,
    attributed_to,
    evaluate,
    has_derivative,
    memoized,
    record,
)
from ..primitives.elementwise import Term, held, where
from ..primitives.linalg.phases import PHASE_MESSAGE, unknown_turn_p
from ..primitives.linear import scale_p


@memoized
def checking_phases(program: Program) -> Program:
    """The same program, which raises if its results depend on an unknown change of phase."""
    if unknown_turn_p not in program.primitives:
        return program

    def both(*inputs: Operand) -> list[Operand]:
        results, others = evaluate(program, inputs), evaluate(_turning(program), inputs)
        with attributed_to(program.primitives[unknown_turn_p].source):
            for result, other in zip(results, others, strict=True):
                if has_derivative(result.dtype):
                    p.check(
                        _agree(held(Term(result)), held(Term(other))), TracingError, PHASE_MESSAGE
                    )
        return results

    return record(both, program.input_types)


def _agree(x: Any, y: Any) -> Operand:
    shape, tolerance = x.operand.shape, float(np.finfo(x.operand.dtype).eps) ** 0.5
    sizes = where(np.isfinite(x), abs(x) + 1, 1).operand
    largest = Term(p.broadcast(p.reduce(sizes, "maximum", tuple(range(len(shape)))), shape))
    return (~(abs(x - y) > tolerance * largest)).operand


def _turning(param: Any) -> Any:
    """A program, or a parameter that may hold some, with each unknown turn a plain product."""
    if type(param) is tuple:
        return tuple(map(_turning, param))
    if not isinstance(param, Program) or unknown_turn_p not in param.primitives:
        return param

    def replaced(equation: Equation) -> Equation:
        primitive = scale_p if equation.primitive is unknown_turn_p else equation.primitive
        params = {name: _turning(each) for name, each in equation.params.items()}
        return equation._replace(primitive=primitive, params=params)

    return Program(param.inputs, tuple(map(replaced, param.equations)), param.outputs)
