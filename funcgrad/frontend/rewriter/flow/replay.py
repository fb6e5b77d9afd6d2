"""Branching on a decision that comes in the middle of a block, as `sorted` or `in` makes one.

The block is run up to the decision to find its condition, and then again for each answer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ....ir import Operand
from ....primitives import Term, reshape
from ...tracer.regions import Answer, Region, RegionError, Steps, UndecidedError, current_region
from .joining import finished
from .states import State, explore, negation

if TYPE_CHECKING:
    from .driver import Frame

_MOST_ANSWERS = 12  # in one block
_MOST_RUNS = 64


class Replay:
    def __init__(self, frame: Frame, start: State) -> None:
        self.frame, self.start, self._runs = frame, start, 0

    def run(self, answers: Sequence[Answer] = ()) -> list[State]:
        self._runs += 1
        if len(answers) > _MOST_ANSWERS or self._runs > _MOST_RUNS:
            raise RegionError("one statement asks about traced values too many times")
        if (found := self._next_condition(answers)) is None:
            return self._answered(answers)
        condition, steps = found
        yes, no = self.start.where(condition), self.start.where(negation(condition))
        return self.frame.branch(
            [yes, no],
            [yes],
            lambda _: self.run([*answers, Answer(steps, holds=True)]),
            lambda _: self.run([*answers, Answer(steps, holds=False)]),
        )

    def _answered(self, answers: Sequence[Answer]) -> list[State]:
        region = current_region()
        assert region is not None
        with region.answering(answers):
            return [self.frame.stepped(self.start)]

    def _next_condition(self, answers: Sequence[Answer]) -> tuple[Operand, Steps] | None:
        asked: list[tuple[Operand, Steps]] = []

        def probe(region: Region) -> list[State]:
            try:
                self._answered(answers)
            except UndecidedError as error:
                if error.region is not region or error.block is not None:
                    raise
                asked.append((error.condition, error.steps))
                region.refusals.clear()  # a `finally` has seen it
            except Exception:  # the next run will raise it again
                pass
            return []

        def truth() -> list[Operand]:
            value = Term(reshape(asked[-1][0], ()))
            return [(value if value.operand.dtype == bool else value != 0).operand]

        outcome = explore(self.frame, [self.start], probe)
        return (finished(outcome, truth)()[0], asked[-1][1]) if asked else None
