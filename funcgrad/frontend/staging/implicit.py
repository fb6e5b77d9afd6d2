"""Giving a solver the derivative of its exact solution, by way of a second function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ... import tree
from ...autodiff import jvp_program
from ...control.solver.primitive import Problem, Tangents, Witness, solver_tangent_p
from ...ir import Operand, Program, Trace, bind, prune, record
from ...ir.flags import Flags, presence, present, spread
from ...primitives import convert
from ..tracer import from_operand, to_operand
from ..tracer.state import state
from .boundary import separate
from .closure import Closure, as_arrays, convert_closure
from .transformed import Function


class Points(NamedTuple):
    """Stacked arguments, some of which stand for a kind of singular point of their own."""

    arguments: list[Any]
    is_distinct: Any


class Sampling(NamedTuple):
    """Where a solution depends on `f`, a closure in the solver's data.

    A derivative looks there for singular points, at which it must not rely on the chain rule.
    """

    f: Closure
    points: Function  # from `((solution, extras), data)` to the arguments, stacked, or `Points`
    moves_with: tuple[Any, ...]  # for each array among the arguments, a part of the data
    order: int = 0  # 1 if the solution depends on the slope of `f`, and -1 if on its integral

    @staticmethod
    def of_gaps(name: str, gaps: Function, data: Any) -> Sampling:
        """Makes each of the gaps that has closed count as an equality."""
        equality = convert_closure(name, lambda gap: np.where(gap == 0, 0, gap), np.float64(0))
        return Sampling(equality, gaps, (data,))


class Implicit(Problem):
    """A solver `solve(data) -> (solution, extras)`, and the `surrogate` that gives its derivative.

    `surrogate((solution, extras), data, moved)` nests as the solution. Its value is never used, and
    its derivative in `moved`, at `moved = data`, is taken as the solution's. The other arguments
    are constant for that purpose, though higher derivatives do pass through them. A leaf of
    `moved` that has no tangent is the same object as that of `data`.

    The surrogate closes over no traced value. It is traced only if a derivative is needed. So is
    `refined((solution, extras), data)`, which gives the solution to more digits, or NaN.
    """

    refined: Function | None = None

    def __init__(self, name: str, solve: Closure, surrogate: Function, data: Any) -> None:
        super().__init__(name, solve.program)
        self.fill, self.data, self.surrogate = solve.fill, separate(data)[1], surrogate
        self.start = len(solve.captured)
        self._programs: dict[Flags, tuple[Program, Flags]] = {}

    def tangents(
        self, operands: list[Operand], results: list[Operand], tangents: Tangents
    ) -> Tangents:
        data, changes = operands[self.start :], tangents[self.start :]
        if not any(live := presence(changes)):
            return [None] * len(results)
        if live not in self._programs:
            self._programs[live] = self._derive(live)
        program, moves = self._programs[live]
        given = [*results, *data, *compress(data, live), *present(changes)]
        slopes = bind(solver_tangent_p, *given, program=program)
        return spread(slopes, moves + (False,) * (len(results) - len(moves)))

    def _derive(self, live: Flags) -> tuple[Program, Flags]:
        types = self.program.input_types[self.start :]
        with Trace() as trace, state.having(is_in_solver=True):
            results, data, moved = (
                [from_operand(trace.new_input(type)) for type in group]
                for group in (self.program.output_types, types, compress(types, live))
            )
            merged = [x if y is None else y for x, y in zip(data, spread(moved, live), strict=True)]
            found = self.surrogate(self.fill(results), *map(self.data.fill, (data, merged)))
            pairs = zip(separate(found)[0], results, strict=False)  # the extras come last
            program, _ = trace.finish([convert(to_operand(x), y.dtype) for x, y in pairs])
        jvp = jvp_program(program, (False,) * len(results + data) + (True,) * len(moved))
        return prune(jvp.program, jvp.program.outputs[len(program.outputs) :]), jvp.live

    def polish(self, operands: list[Operand], results: list[Operand]) -> list[Operand]:
        if self.refined is None:
            return results
        rough = as_arrays(results)
        with state.having(is_in_solver=True):
            found = self.refined(
                self.fill(rough), self.data.fill(as_arrays(operands[self.start :]))
            )
        pairs = zip(separate(found)[0], rough, strict=False)  # the extras come last
        better = [to_operand(x.astype(y.dtype)) for x, y in pairs]
        return better + results[len(better) :]

    def witness(self, sampling: Sampling, data: Any) -> Witness:
        positions = {id(x): k for k, x in enumerate(separate(data)[0], self.start)}
        captured, count = [positions[id(x)] for x in sampling.f.captured], len(self.program.inputs)
        parts = (separate(part)[0] for part in sampling.moves_with)
        sources = *((k,) for k in captured), *(tuple(positions[id(x)] for x in xs) for xs in parts)
        find, types = sampling.points, self.program.input_types + self.program.output_types

        def points(*inputs: Operand) -> list[Operand]:
            given, found = as_arrays(inputs[self.start : count]), as_arrays(inputs[count:])
            with state.having(is_in_solver=True):
                arguments = separate(find(self.fill(found), self.data.fill(given)))[0]
            return [*(inputs[k] for k in captured), *map(to_operand, arguments)]

        staged = functools.cache(lambda: prune(record(points, types)))
        return Witness(sampling.f.program, sources, len(captured), staged, sampling.order)


def solved(
    name: str,
    solve: Function,
    surrogate: Function,
    data: Any,
    samplings: Sequence[Sampling] = (),
    refined: Function | None = None,
) -> Any:
    """`solve(data)`, with the derivative that `Implicit` describes."""
    staged = convert_closure(name, solve, data, known=True)
    operands = staged.operands + [to_operand(x) for x in separate(data)[0]]
    problem = Implicit(name, staged, surrogate, data)
    problem.refined = refined
    problem.witnesses = [problem.witness(each, data) for each in samplings]
    return staged.fill(as_arrays(problem.solve(operands)))


def moving_leaves(data: Any, moved: Any) -> list[Any]:
    """In a surrogate, the leaves that have a tangent."""
    pairs = zip(tree.leaves(data), tree.leaves(moved), strict=True)
    return [y for x, y in pairs if x is not y]
