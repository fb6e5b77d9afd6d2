"""What `scan` and `while` share: the layout of their operands, and analyses of their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..ir import ArrayType, Equation, Operand, Program, Var, type_of
from ..ir.dims import tape_of
from ..ir.tapes import read_rows, write_rows
from ..ir.traits import cost_of_programs

T = TypeVar("T")
Level = TypeVar("Level", bound=int)  # a flag, or a member of an ordered enum

INDEX = ArrayType((), np.dtype(np.int64))

_UNKNOWN_STEPS = 1000


class LoopParams(NamedTuple):
    """The parameters of a `scan`, or of a `while`, which has a condition and no count or xs.

    The operands are `(count, *constants, *carry, *xs)`, and the results `(*carry, *ys)`. The body
    has the same, less the count, with one row of each of xs and ys. `length` is the count, if that
    is known while tracing.
    """

    body: Program
    num_constants: int
    num_carry: int
    length: int | None = None
    reverse: bool = False
    condition: Program | None = None

    @staticmethod
    def of(params: Mapping[str, Any]) -> LoopParams:
        return LoopParams(**params)

    def as_params(self) -> dict[str, Any]:
        names = ("condition", *self._fields[:3]) if self.condition else self._fields[:-1]
        return {name: getattr(self, name) for name in names}

    @property
    def carry(self) -> slice:
        """Where the carry is among the body's inputs."""
        return slice(self.num_constants, self.num_constants + self.num_carry)

    def operands(self, items: Sequence[T]) -> tuple[list[T], list[T]]:
        """Given an item for each operand: that of the count, if any, and those of the inputs."""
        start = 0 if self.condition else 1
        return list(items[:start]), list(items[start:])

    def inputs(self, items: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """Given an item for each input of the body: those of the constants, the carry and xs."""
        carry = self.carry
        return list(items[: carry.start]), list(items[carry]), list(items[carry.stop :])

    def outputs(self, items: Sequence[T]) -> tuple[list[T], list[T]]:
        """Given an item for each output: those of the carry and of ys."""
        return list(items[: self.num_carry]), list(items[self.num_carry :])

    @property
    def stack_types(self) -> list[ArrayType]:
        """The types of ys. They are tapes where the length is unknown, or their rows are tapes."""
        return [
            tape_of(row)
            if self.length is None or row.is_tape
            else ArrayType((self.length, *row.shape), row.dtype)
            for row in self.body.output_types[self.num_carry :]
        ]

    def settle(
        self, first: Sequence[Level], step: Callable[[tuple[Level, ...]], Sequence[Level]]
    ) -> tuple[Level, ...]:
        """The highest level that each input of the body has at any step.

        `first` has the levels at the first step, and `step` gives the outputs' from the inputs'.
        """
        constants, carry, xs = self.inputs(first)
        settled = fixed_point(carry, lambda carry: step((*constants, *carry, *xs))[: len(carry)])
        return (*constants, *settled, *xs)


def fixed_point(
    first: Sequence[Level], step: Callable[[tuple[Level, ...]], Sequence[Level]]
) -> tuple[Level, ...]:
    """The lowest levels, from `first` up, that `step` does not raise."""
    levels = tuple(first)
    while (raised := highest(levels, step(levels))) != levels:
        levels = raised
    return levels


def highest(*rows: Sequence[Level]) -> tuple[Level, ...]:
    """The maximum at each position. For flags, whether any is set."""
    return tuple(map(max, zip(*rows, strict=True)))


def cost_of_loop(equation: Equation) -> float:
    length = LoopParams.of(equation.params).length
    return cost_of_programs(equation) * (_UNKNOWN_STEPS if length is None else length)


def unstacked(stack: Operand, count: int) -> Any:
    """For the interpreter, one of xs as an array."""
    assert isinstance(stack, np.ndarray)
    return read_rows(stack, count) if type_of(stack).is_tape else stack


def stacked(rows: Any, type: ArrayType) -> Any:
    """For the interpreter, one of ys from the array of its rows."""
    return write_rows(rows, type) if type.is_tape else rows


def hoist(
    equations: Iterable[Equation],
    invariant: set[Var],
    may_move: Callable[[Equation], bool],
    also_stays: Callable[[Equation], bool] = lambda _: False,
) -> tuple[list[Equation], list[Equation]]:
    """Loop-invariant code motion: the equations to run once before the loop, and at each step.

    The outputs of the former are added to `invariant`.
    """
    before, each_step = [], []
    for equation in equations:
        variables = (x for x in equation.operands if isinstance(x, Var))
        moves = invariant.issuperset(variables) and may_move(equation)
        if moves:
            before.append(equation)
            invariant.update(equation.outputs)
        if not moves or also_stays(equation):
            each_step.append(equation)
    return before, each_step
