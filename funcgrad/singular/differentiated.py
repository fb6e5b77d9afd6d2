"""A program's derivative in both modes, watched for singular points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from ..autodiff import PartialEval, backpropagate, jvp_program, linearize_program, transpose_program
from ..autodiff.phases import checking_phases
from ..ir import Operand, Program, Var, current_trace, evaluate, record
from ..ir.flags import Flags, partition, presence, present, spread
from ..options import current_options
from ..primitives import Accumulator
from .derivative import Derivative, at_point
from .families import possible_findings
from .findings import Findings
from .settle import settle
from .watch import watch
from .witnesses import holds_solver


class Differentiated:
    """Differentiates the `wanted` outputs of `function` along its `live` inputs.

    Without `watched` it is the bare chain rule. With `linear` it only marks its point, which leaves
    programs that can be transposed, and the rest to the derivative that will do that.
    """

    def __init__(
        self,
        function: Program,
        live: Flags,
        wanted: Flags,
        *,
        watched: bool = True,
        linear: bool = False,
    ) -> None:
        self._function, self._live, self._wanted = function, live, wanted
        self._count = len(function.outputs)
        self._forwards = checking_phases if watched and not linear else lambda program: program
        self._originals: Mapping[Var, Var] | None = None
        program = function
        possible = possible_findings(function, live, wanted) if watched else Findings()
        if any(possible) or (watched and holds_solver(function)):
            if any(possible.singular) and not linear:
                program, self._originals = watch(function, live, wanted)
            if depth := _depth():  # an enclosing derivative has to move this point too
                program = at_point(program, live, depth)
        self._findings = slice(self._count, len(program.outputs))
        self._staged = program, live, wanted + (False,) * (len(program.outputs) - self._count)
        self.jvp = jvp_program(*self._staged)

    @property
    def may_be_singular(self) -> bool:
        return self._originals is not None

    @property
    def parts(self) -> PartialEval:
        return linearize_program(*self._staged)

    def forward(
        self, inputs: Sequence[Operand], known: Mapping[Var, Any]
    ) -> tuple[list[Operand], list[Operand]]:
        """The outputs, and what `push` and `pull` need. Some values may be `known` already."""
        primals, originals = self.jvp.primals if known else {}, self._originals
        if originals is not None:
            primals = {var: originals[x] for var, x in primals.items() if x in originals}
        reused = {var: known[x] for var, x in primals.items() if x in known}
        rest, given = _without(self.parts.known, reused)
        outputs = evaluate(rest, [*inputs, *(reused[var] for var in given)])
        findings = outputs[self._findings]
        point = [*findings, *inputs] if findings else []
        return outputs[: self._count], self.parts.residuals(inputs, outputs) + point

    def push(self, saved: Sequence[Operand], tangents: Sequence[Operand]) -> list[Operand]:
        """The tangents of the outputs that have one."""
        count = len(self.parts.residual_positions)
        slopes = evaluate(self._forwards(self.parts.linear), [*saved[:count], *tangents])
        return self._settled(saved[count:], tangents, slopes, None)

    def pull(
        self, saved: Sequence[Operand], cotangents: Sequence[Operand | None]
    ) -> list[Operand | None]:
        """The cotangents of the live inputs, from those of the outputs that have a tangent."""
        count = len(self.parts.residual_positions)
        totals = _pulled_back(self.parts.linear, saved[:count], cotangents)
        slopes = self._settled(
            saved[count:], present(cotangents), present(totals), presence(cotangents)
        )
        return spread(slopes, presence(totals))

    def in_one_pass(self) -> Program:
        """`(inputs, tangents) -> (outputs, tangents of those that have one)`, saving nothing."""
        program = self._forwards(self.jvp.program)
        if self._originals is None:
            return program

        def apply(*operands: Operand) -> list[Operand]:
            results, count = evaluate(program, operands), len(self._live)
            point, slopes = (
                [*results[self._findings], *operands[:count]],
                results[self._findings.stop :],
            )
            return results[: self._count] + self._settled(point, operands[count:], slopes, None)

        return record(apply, self.jvp.program.input_types)

    def _settled(
        self,
        point: Sequence[Operand],
        seeds: Sequence[Operand],
        slopes: list[Operand],
        cotangents: Flags | None,
    ) -> list[Operand]:
        if not point:
            return slopes
        derivative = Derivative(self._function, self._live, self._wanted, cotangents)
        return settle(derivative, point[:3], [*point[3:], *seeds], slopes)


def _without(program: Program, known: Mapping[Var, Any]) -> tuple[Program, list[Var]]:
    """The program without the equations whose results are known, and those results as inputs."""
    if not known:
        return program, []
    is_done = [bool(x.outputs) and all(y in known for y in x.outputs) for x in program.equations]
    left, done = partition(program.equations, tuple(is_done))
    given = [y for each in done for y in each.outputs]
    return Program((*program.inputs, *given), tuple(left), program.outputs), given


def _pulled_back(
    linear: Program, residuals: Sequence[Operand], cotangents: Sequence[Operand | None]
) -> list[Operand | None]:
    """The cotangents of the inputs that follow the residuals."""
    count = len(residuals)
    results = (each.outputs for each in linear.equations)
    largest = max((x.size for x in chain(linear.inputs, *results)), default=0)
    if current_trace() is None and largest >= current_options().least_updated_in_place:
        flags = tuple(k >= count for k in range(len(linear.inputs)))
        program, live = transpose_program(linear, flags, presence(cotangents))
        return spread(evaluate(program, [*residuals, *present(cotangents)]), live)
    sums = [Accumulator(type) for type in linear.input_types[count:]]
    backpropagate(linear, [*residuals, *sums], cotangents)
    return [each.value for each in sums]


def _depth() -> int:
    trace, depth = current_trace(), 0
    while trace is not None:
        trace, depth = trace.outer, depth + 1
    return depth
