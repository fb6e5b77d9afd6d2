"""Which elements a function selects. A tie or a pole in one that it discards does no harm."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable

from ..ir import Operand, Program, Var, bind, has_derivative
from ..primitives import Term
from ..primitives.linear import select_p
from ..primitives.ties import standard_p
from .findings import Flag, both, either


def where_selected(
    program: Program, positions: Iterable[int], values: dict[Var, Operand]
) -> dict[int, Operand]:
    """Of the equations at `positions`, those that only selections use, with masks of that use."""
    always = {y for y in program.outputs if isinstance(y, Var)}
    masks: defaultdict[Var, Flag] = defaultdict(lambda: None)
    watched, selections = set(positions), {}

    def value(x: Operand) -> Operand:
        return values[x] if isinstance(x, Var) else x

    count = len(program.equations)
    for position in reversed(range(min(watched, default=count), count)):
        equation = program.equations[position]
        traits, mask = equation.primitive.traits, None
        if traits.elementwise and equation.outputs[0] not in always:
            mask = masks[equation.outputs[0]]
            if position in watched and mask is not None:
                selections[position] = mask
        for k, x in enumerate(equation.operands):
            if not isinstance(x, Var) or x in always:
                continue
            own = None
            if equation.primitive is select_p and k:
                condition = Term(value(equation.operands[0]))
                own = (condition if k == 1 else ~condition).operand
            elif traits.selects and has_derivative(x.dtype):
                pair = (Term(bind(standard_p, values[y])) for y in (x, equation.outputs[0]))
                own = operator.eq(*pair).operand
            own = own if mask is None else mask if own is None else both(mask, own)
            if own is None:
                always.add(x)
            elif masks[x] is not own:
                masks[x] = either(masks[x], own)
    return selections
