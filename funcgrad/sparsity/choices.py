"""Integers that depend on data only through a few conditions, like `np.where(v > 0, i - 1, i)`.

Such an index reaches a few places, which are found by trying each outcome of the conditions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import primitives as p
from ..ir import Equation, Operand, Var, rebind
from ..ir.trace import run

_MOST_CONDITIONS = 4
_DEEPEST = 40


class Choice(NamedTuple):
    """An array, each of whose elements is decided by the same element of each condition."""

    conditions: tuple[Var, ...]
    equation: Equation | None = None  # without one, it is its only condition
    operands: tuple[Choice | Operand, ...] = ()
    depth: int = 0


def computed(equation: Equation, operands: Sequence[Operand]) -> list[Operand]:
    """Like `rebind`, but arrays give arrays inside a trace too."""
    if any(isinstance(x, Var) for x in operands):
        return rebind(equation, operands)
    result = run(equation.primitive, operands, equation.params)
    return list(result) if equation.primitive.multiple_results else [result]


def choice_of(equation: Equation, operands: Sequence[Choice | Operand | None]) -> Choice | None:
    """An equation's one result as a `Choice`, if it is one. An unknown operand is `None`."""
    (output,), primitive = equation.outputs, equation.primitive
    given = tuple(x for x in operands if x is not None)
    chosen = [x for x in given if isinstance(x, Choice)]
    if chosen and primitive.traits.elementwise and len(given) == len(operands):
        conditions, depth = _conditions(chosen), 1 + max(x.depth for x in chosen)
        if len(conditions) <= _MOST_CONDITIONS and depth <= _DEEPEST:
            return Choice(conditions, equation, given, depth)
    return Choice((Var(output.type),)) if output.dtype == bool else None


def _conditions(choices: Sequence[Choice]) -> tuple[Var, ...]:
    return tuple(dict.fromkeys(condition for x in choices for condition in x.conditions))


def outcomes(arrays: Sequence[Choice | Operand]) -> Iterator[list[Operand]]:
    """The arrays, which have one shape, for each way that their conditions can turn out."""
    conditions = _conditions([x for x in arrays if isinstance(x, Choice)])
    for truths in itertools.product((False, True), repeat=len(conditions)):
        outcome, done = dict(zip(conditions, truths, strict=True)), dict[int, Operand]()
        yield [_given(x, outcome, done) for x in arrays]


def _given(x: Choice | Operand, outcome: dict[Var, bool], done: dict[int, Operand]) -> Operand:
    if not isinstance(x, Choice):
        return x
    if x.equation is None:
        return p.full(x.conditions[0].type, outcome[x.conditions[0]])
    if id(x) not in done:
        (done[id(x)],) = computed(x.equation, [_given(y, outcome, done) for y in x.operands])
    return done[id(x)]
