"""A call that saves only its inputs for the backward pass, which computes the rest again."""

from __future__ import annotations

from ..autodiff.partial_eval import Prices, partial_eval_program
from ..ir import Equation, Operand, Program, bind, evaluate, prune
from ..ir.flags import Flags, partition, spread
from .call import calling_primitive
from .nesting import Stages, bind_in_stages, close

checkpoint_p = calling_primitive("checkpoint")
checkpoint_p.evaluate = lambda *arrays, program: evaluate(program, arrays)


@checkpoint_p.rule
def _checkpoint_partial_eval(
    equation: Equation, linear: Flags, prices: Prices
) -> tuple[list[Equation], list[Equation]]:
    parts = partial_eval_program(equation.params["program"], linear)
    is_known = tuple(not flag for flag in parts.linear_outputs)
    forward = prune(parts.known, parts.known.outputs[: sum(is_known)])
    # The forward pass has made the checks. Repeating them would keep what they read alive.
    computing = tuple(each for each in parts.known.equations if each.outputs)
    again = Program(parts.known.inputs, computing, parts.known.outputs)

    def known_stage(operands: list[Operand]) -> Stages:
        known, tangents = partition(operands, linear)

        def recompute(_: list[Operand]) -> list[Operand]:
            return evaluate(parts.linear, parts.residuals(known, evaluate(again, known)) + tangents)

        def linear_stage() -> list[Operand]:
            (program,), read = close([recompute], [])
            return bind(checkpoint_p, *read, program=program)

        return spread(bind(checkpoint_p, *known, program=forward), is_known), linear_stage

    return bind_in_stages(equation, known_stage)
