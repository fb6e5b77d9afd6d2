"""Dead-code removal."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .program import Equation, Operand, Program, Var


def prune(
    program: Program,
    outputs: Sequence[Operand] | None = None,
    narrow: Callable[[Equation, set[Var]], Equation] | None = None,
) -> Program:
    """Keep what `outputs` (by default the program's own) and the effects need. Inputs stay.

    `narrow` may replace a kept equation with one that does less, given the variables needed.
    """
    outputs = program.outputs if outputs is None else tuple(outputs)
    needed = {output for output in outputs if isinstance(output, Var)}
    kept = []
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs) or equation.has_effect:
            if narrow is not None:
                equation = narrow(equation, needed)
            kept.append(equation)
            needed.update(x for x in equation.operands if isinstance(x, Var))
    return Program(program.inputs, tuple(reversed(kept)), outputs)
