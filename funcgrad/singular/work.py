"""Rough counts of what one run of a program does."""

from __future__ import annotations

from collections.abc import Callable

from ..control import scan_p, while_p
from ..control.loops import LoopParams
from ..ir import Equation, Program, memoized

_MANY_STEPS = 1000  # for a loop whose length only the run decides


@memoized
def total(program: Program, measure: Callable[[Equation], float]) -> float:
    """The sum of a measure over all equations, each as often as it runs."""
    return sum(
        measure(x) + _steps(x) * sum(total(each, measure) for each in x.subprograms())
        for x in program.equations
    )


def _steps(equation: Equation) -> int:
    if equation.primitive is scan_p or equation.primitive is while_p:
        return LoopParams.of(equation.params).length or _MANY_STEPS
    return 1
