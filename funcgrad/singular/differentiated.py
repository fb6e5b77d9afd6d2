"""A program's derivative in both modes, watched for singular points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from ..autodiff import PartialEval, backpropagate, jvp_program, linearize_program
from ..autodiff.phases import checking_phases
from ..ir import Equation, Operand, Program, Var, current_trace, evaluate, interpret, rebind, record
from ..ir.flags import Flags, presence, present, spread
from ..primitives import Accumulator
from .derivative import Derivative, at_point
from .families import possible_findings
from .settle import settle
from .watch import watch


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
        if watched and any(possible := possible_findings(function, live, wanted)):
            if (possible.doubt or possible.pole) and not linear:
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

        def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
            if equation.outputs and all(output in reused for output in equation.outputs):
                return [reused[output] for output in equation.outputs]
            return rebind(equation, operands)

        outputs = interpret(self.parts.known, inputs, apply, lambda array: array)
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
        sums = [Accumulator(type) for type in compress(self._function.input_types, self._live)]
        backpropagate(self.parts.linear, [*saved[:count], *sums], cotangents)
        totals = [each.value for each in sums]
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
        return settle(derivative, point[:2], [*point[2:], *seeds], slopes)


def _depth() -> int:
    trace, depth = current_trace(), 0
    while trace is not None:
        trace, depth = trace.outer, depth + 1
    return depth
