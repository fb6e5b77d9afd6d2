"""A call whose derivative comes from the problem that it solves, and not from its steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from ...batching.batch import batch_fully
from ...ir import ArrayType, Equation, Operand, Primitive, Program, bind, evaluate, record
from ...ir.flags import Flags, presence, present, spread
from ...ir.traits import Traits, cost_of_programs
from ...primitives import Accumulator, with_batch_axis
from ...primitives.shape import or_zeros
from ..call import calling_primitive

Tangents = list[Operand | None]


class Witness(NamedTuple):
    """A solver's function, and points at which to look for its poles and ties.

    After the inputs, `points` may give a mask of those that are each singular in their own way.
    """

    function: Program
    sources: tuple[tuple[int, ...], ...]  # for each input, the solver's operands that it moves with
    captured: int  # the number of leading inputs that are the same at all points
    points: Callable[[], Program]  # (operands, results) -> the inputs, the others stacked
    order: int  # how much more often the function is differentiated than the solution
    lanes: tuple[tuple[int, Flags], ...] = ()  # innermost first, with the operands' flags


class Problem:
    """What a solver's program solves. The rules run on demand, since they solve more of its kind.

    The results are linear in the last `num_linear` operands, if there are any.
    """

    num_linear = 0
    witnesses: Sequence[Witness] = ()

    def __init__(self, name: str, program: Program) -> None:
        self.__name__, self.program = name, program

    def solve(self, operands: Sequence[Operand]) -> list[Operand]:
        return bind(solver_p, *operands, program=self.program, rule=self)

    def tangents(
        self, operands: list[Operand], results: list[Operand], tangents: Tangents
    ) -> Tangents:
        """The results' tangents, in derivative arithmetic."""
        raise NotImplementedError

    def transpose(self, known: list[Operand], cotangents: list[Operand]) -> list[Operand]:
        """A cotangent for each linear operand, given the other operands."""
        raise NotImplementedError

    def polish(self, operands: list[Operand], results: list[Operand]) -> list[Operand]:
        """The results, rid of the solver's own error as far as it knows how."""
        return results


def _is_linear(equation: Equation, positions: Set[int]) -> bool:
    first: int = len(equation.operands) - equation.params["rule"].num_linear
    return min(positions) >= first


_TRAITS = Traits(
    cost=cost_of_programs, linear=_is_linear, speculatable=False, call=True, custom_rule=True
)

solver_p = Primitive("solver", _TRAITS, multiple_results=True)
"""Applies its `program`, which is never differentiated. Its `rule` is a `Problem`."""

solver_p.infer = lambda *types, program, rule: program.output_types
solver_p.evaluate = lambda *arrays, program, rule: evaluate(program, arrays)

solver_tangent_p = calling_primitive("solver_tangent")
"""Holds the program of a solver's derivative, which is transformed like any other."""

solver_tangent_p.traits = replace(solver_tangent_p.traits, trusted=True)
solver_tangent_p.evaluate = lambda *arrays, program: evaluate(program, arrays)


@solver_p.rule
def _solver_jvp(
    primals: list[Operand], tangents: Tangents, *, program: Program, rule: Problem
) -> tuple[list[Operand], Tangents]:
    results = rule.solve(primals)
    return results, rule.tangents(primals, results, tangents)


@solver_p.rule
def _solver_transpose(
    cotangents: Tangents, *operands: Operand | Accumulator, program: Program, rule: Problem
) -> None:
    count = len(operands) - rule.num_linear
    known = [x for x in operands[:count] if not isinstance(x, Accumulator)]
    pulled = rule.transpose(known, list(map(or_zeros, cotangents, program.output_types)))
    for operand, cotangent in zip(operands[count:], pulled, strict=True):
        if isinstance(operand, Accumulator):
            operand.add(cotangent)


@solver_p.rule
def _solver_batch(
    size: int, operands: list[Operand], batched: list[bool], *, program: Program, rule: Problem
) -> tuple[list[Operand], Flags]:
    # A linear operand gets the batch axis in any case, so that its cotangent needs no sum.
    count = len(operands) - rule.num_linear
    linear = with_batch_axis(size, operands[count:], batched[count:])
    lanes = _Lanes(rule, size, (*batched[:count], *[True] * rule.num_linear))
    return lanes.solve(operands[:count] + linear), (True,) * len(program.outputs)


class _Lanes(Problem):
    """One problem in each lane."""

    def __init__(self, single: Problem, size: int, batched: Flags) -> None:
        super().__init__(single.__name__, batch_fully(single.program, size, batched))
        self.single, self.size, self.batched = single, size, batched
        self.num_linear = single.num_linear
        self.witnesses = [x._replace(lanes=(*x.lanes, (size, batched))) for x in single.witnesses]

    def tangents(
        self, operands: list[Operand], results: list[Operand], tangents: Tangents
    ) -> Tangents:
        live, moves = presence(tangents), list[bool]()
        count, total = len(operands), len(operands) + len(results)

        def single(*xs: Operand) -> list[Operand]:
            found = self.single.tangents(
                [*xs[:count]], [*xs[count:total]], spread(xs[total:], live)
            )
            moves.extend(presence(found))
            return present(found)

        inputs, outputs = self._single_types()
        program = record(single, [*inputs, *outputs, *compress(inputs, live)])
        flags = (*self.batched, *[True] * len(results), *compress(self.batched, live))
        lanes = batch_fully(program, self.size, flags)
        return spread(evaluate(lanes, operands + results + present(tangents)), tuple(moves))

    def transpose(self, known: list[Operand], cotangents: list[Operand]) -> list[Operand]:
        (inputs, outputs), count = self._single_types(), len(known)
        program = record(
            lambda *xs: self.single.transpose([*xs[:count]], [*xs[count:]]),
            inputs[:count] + outputs,
        )
        flags = (*self.batched[:count], *[True] * len(outputs))
        return evaluate(batch_fully(program, self.size, flags), known + cotangents)

    def polish(self, operands: list[Operand], results: list[Operand]) -> list[Operand]:
        (inputs, outputs), count = self._single_types(), len(operands)
        program = record(
            lambda *xs: self.single.polish([*xs[:count]], [*xs[count:]]), inputs + outputs
        )
        flags = (*self.batched, *[True] * len(outputs))
        return evaluate(batch_fully(program, self.size, flags), operands + results)

    def _single_types(self) -> tuple[list[ArrayType], list[ArrayType]]:
        return self.single.program.input_types, self.single.program.output_types
