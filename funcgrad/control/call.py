"""The call of a program. Transforming it gives calls of derived programs, each compiled once."""

from __future__ import annotations

from functools import partial

from ..autodiff.jvp import jvp_program
from ..autodiff.partial_eval import Prices, partial_eval_program
from ..autodiff.transpose import separate_sums, transpose_program
from ..batching.mask import Kept, batch_by_mask, in_lanes
from ..ir import ArrayType, Equation, Operand, Primitive, Program, Var, bind
from ..ir.flags import Flags, partition, presence, present, spread
from ..ir.traits import Traits, cost_of_programs
from ..primitives import Accumulator


def _call_infer(*types: ArrayType, program: Program) -> list[ArrayType]:
    assert list(types) == program.input_types, (types, program.input_types)
    return program.output_types


def _call_jvp(
    primitive: Primitive,
    primals: list[Operand],
    tangents: list[Operand | None],
    *,
    program: Program,
) -> tuple[list[Operand], list[Operand | None]]:
    jvp = jvp_program(program, presence(tangents))
    results = bind(primitive, *primals, *present(tangents), program=jvp.program)
    count = len(program.outputs)
    return results[:count], spread(results[count:], jvp.live)


def _call_transpose(
    primitive: Primitive,
    cotangents: list[Operand | None],
    *operands: Operand | Accumulator,
    program: Program,
) -> None:
    known, sums, linear = separate_sums(operands)
    # The sums so far go in, so that a small update stays one. An operand given twice goes in once.
    held = [each.take() for each in sums]
    transposed = transpose_program(program, linear, presence(cotangents), presence(held))
    arguments = [*known, *present(held), *present(cotangents)]
    totals = bind(primitive, *arguments, program=transposed.program)
    for each, total in zip(sums, spread(totals, transposed.live), strict=True):
        if total is not None:
            each.add(total)


def _call_mask(
    primitive: Primitive,
    size: int,
    active: Operand | None,
    operands: list[Operand],
    batched: Flags,
    *,
    program: Program,
) -> tuple[list[Operand], Flags, Kept]:
    derived = in_lanes(program, size, batched, active)
    results = bind(primitive, *present([active]), *operands, program=derived.program)
    return results, derived.batched, derived.kept


def calling_primitive(name: str) -> Primitive:
    """A primitive that applies its `program`, with all rules but `evaluate`."""
    traits = Traits(cost=cost_of_programs, linear=None, speculatable=True, call=True)
    primitive = Primitive(name, traits, multiple_results=True)
    primitive.infer = _call_infer
    primitive.jvp = partial(_call_jvp, primitive)
    primitive.transpose = partial(_call_transpose, primitive)
    primitive.mask = partial(_call_mask, primitive)
    batch_by_mask(primitive)
    primitive.partial_eval = _call_partial_eval
    return primitive


def _call_partial_eval(
    equation: Equation, linear: Flags, prices: Prices
) -> tuple[list[Equation], list[Equation]]:
    def calling(program: Program, operands: list[Operand], outputs: list[Var]) -> list[Equation]:
        params = {"program": program}
        return [
            Equation(equation.primitive, tuple(operands), tuple(outputs), params, equation.source)
        ]

    parts = partial_eval_program(
        equation.params["program"], linear, None, prices, rematerialise=prices is not None
    )
    known, tangents = partition(equation.operands, linear)
    known_outputs, linear_outputs = partition(equation.outputs, parts.linear_outputs)
    known_outputs += map(Var, parts.known.output_types[len(known_outputs) :])
    return (
        calling(parts.known, known, known_outputs),
        calling(parts.linear, parts.residuals(known, known_outputs) + tangents, linear_outputs),
    )


call_p = calling_primitive("call")
"""A program that is compiled before it runs. Its `evaluate` rule is in `runtime/call.py`."""
