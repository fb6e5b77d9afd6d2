"""The checks of all steps at once. The failure that is raised is that of the earliest step."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ... import primitives as p
from ...ir import Failure, Operand, Program, Var, bind
from ...primitives.check import check_p
from ..affine import Affine
from ..cond import cond
from .lanes import DependentError, Lanes, Value


def certain_failure(program: Program) -> Failure | None:
    """That of a check which fails whenever the program runs, unless an earlier one has."""
    for equation in program.equations:
        holds = equation.operands[0] if equation.primitive is check_p else None
        if holds is not None and not isinstance(holds, Var) and not holds.all():
            failure: Failure = equation.params["failure"]
            return failure
    return None


class Checks:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._checks: dict[Value, Failure] = {}
        self._is_vague = False  # whether another exception than the one noted may be due
        self.unordered: set[type[Exception]] = set()  # raised inside equations that are batched

    def add(
        self, holds: Value, failure: Failure, active: Value | None, *, is_vague: bool = False
    ) -> None:
        if holds.form != Affine.of(1):
            self._checks.setdefault(self._lanes.where(active, holds, True), failure)
            self._is_vague |= is_vague

    def bind(self, run_step: Callable[[Operand], None]) -> None:
        """`run_step` binds the checks of one lane as they were."""
        lanes, kinds = self._lanes, {failure.kind for failure in self._checks.values()}
        if len(kinds | self.unordered) < 2 and not self._is_vague:
            for holds, failure in self._checks.items():
                bind(check_p, holds.operand, failure=failure)
            return
        if self.unordered:
            raise DependentError
        passes = functools.reduce(lanes.both, map(self._everywhere, self._checks))  # type: ignore[arg-type]
        failed = lanes.where(lanes.bind("invert", passes), lanes.counter(), lanes.size)
        first = p.reduce(lanes.spread(failed), "minimum", (0,))

        def fail() -> list[Operand]:
            run_step(first)
            bind(check_p, np.array(False), failure=next(iter(self._checks.values())))
            return []

        cond((p.Term(first) < lanes.size).operand, [list, fail])

    def _everywhere(self, holds: Value) -> Value:
        axes = tuple(range(holds.type.ndim))
        return self._lanes.bind("reduce", holds, op="minimum", axes=axes) if axes else holds
