"""Keep the NaN of an eigenvalue gap alive in forward mode.

At repeated eigenvalues the vectors' tangents are NaN. Zero times anything is zero, so that NaN
would vanish in `(v * log(w)) @ v.T` at the identity and leave a wrong 0. Reverse mode divides by
the gaps last and keeps it. Here every product that follows such a division is made to keep it too.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import Equation, Operand, Program, Trace, interpret, memoized, prune, rebind
from ..primitives.contraction import contract_p
from ..primitives.elementwise import Term, where
from ..primitives.linalg.spectral import over_gap_p
from ..primitives.linear import scale_p

Marked = tuple[Operand, bool]  # a value, and whether it follows a division by gaps


def keep_undefined(program: Program) -> Program:
    """The program of tangents to run forwards. It can no longer be transposed."""
    return _keeping_nan(program, False) if over_gap_p in program.primitives else program


@memoized
def _keeping_nan(program: Program, inputs_follow: bool) -> Program:
    # Whether a gap may have been zero. If not, a NaN has another cause, and zero absorbs it.
    repeated: Any = Term(np.array(inputs_follow))

    def apply(equation: Equation, marked: list[Marked]) -> list[Marked]:
        nonlocal repeated
        operands, follows = [x for x, _ in marked], any(flag for _, flag in marked)
        if equation.primitive is over_gap_p:
            for x in operands:
                found = p.reduce(np.isnan(Term(x)).operand, "maximum", tuple(range(x.ndim)))
                repeated, follows = repeated | Term(found), True
        elif any(over_gap_p in inner.primitives for inner in equation.subprograms()):
            repeated, follows = Term(np.array(True)), True
        if follows:
            params = {name: _within(param) for name, param in equation.params.items()}
            equation = equation._replace(params=params)
        results = rebind(equation, operands)
        for k, (x, flag) in enumerate(marked):
            if flag and equation.primitive in (scale_p, contract_p):
                gate = Term(p.broadcast(repeated.operand, results[0].shape))
                spoiled = gate & _reached_by_nan(equation, k, x)
                results = [where(spoiled, np.nan, Term(results[0])).operand]
        return [(result, follows) for result in results]

    with Trace() as trace:
        inputs: list[Marked] = [(trace.new_input(x), inputs_follow) for x in program.input_types]
        results = interpret(program, inputs, apply, lambda array: (array, False))
        return prune(trace.finish([x for x, _ in results])[0])


def _within(param: Any) -> Any:
    """A loop may carry the NaN to any input of its body."""
    if type(param) is tuple:
        return tuple(map(_within, param))
    return _keeping_nan(param, True) if isinstance(param, Program) else param


def _reached_by_nan(product: Equation, position: int, factor: Operand) -> Any:
    """Which elements of a product have a NaN of this factor among their terms."""
    found = np.isnan(Term(factor)).operand
    if product.primitive is scale_p:
        return Term(found)
    own, out = product.params["spec"][position], product.params["spec"][2]
    kept = [own.index(label) for label in out if label in own]
    summed = [axis for axis in range(len(own)) if axis not in kept]
    found = p.transpose(found, [*kept, *summed])
    found = p.reduce(found, "maximum", tuple(range(len(kept), len(own))))
    shape = product.outputs[0].shape
    aligned = tuple(n if label in own else 1 for label, n in zip(out, shape, strict=True))
    return Term(p.broadcast(p.reshape(found, aligned), shape))
