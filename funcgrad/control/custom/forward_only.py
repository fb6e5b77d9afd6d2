"""The tangents of a `custom_jvp` rule that cannot be transposed."""

from __future__ import annotations

from typing import Any, NoReturn

from ...autodiff.jvp import jvp_program
from ...batching.batch import batch_program
from ...ir import Operand, Primitive, Program, TracingError, bind, current_source, evaluate
from ...ir.flags import Flags, presence, present, spread
from ...ir.traits import Traits, cost_of_programs

_TRAITS = Traits(cost=cost_of_programs, linear=None, speculatable=False, call=True)

forward_only_p = Primitive("forward_only", _TRAITS, multiple_results=True)
"""Applies its `program`. It has no `partial_eval`, so reverse mode meets it whole and refuses."""

forward_only_p.infer = lambda *types, program, name: program.output_types
forward_only_p.evaluate = lambda *arrays, program, name: evaluate(program, arrays)


@forward_only_p.rule
def _forward_only_jvp(
    primals: list[Operand], tangents: list[Operand | None], *, program: Program, name: str
) -> tuple[list[Operand], list[Operand | None]]:
    jvp, count = jvp_program(program, presence(tangents)), len(program.outputs)
    results = evaluate(jvp.program, [*primals, *present(tangents)])
    return results[:count], spread(results[count:], jvp.live)


@forward_only_p.rule
def _forward_only_transpose(*operands: Any, program: Program, name: str) -> NoReturn:
    raise TracingError(
        f"{current_source()}: reverse mode cannot transpose the jvp rule of {name}, which does "
        "more to its tangents than add, move and scale them. Keep them out of comparisons, "
        "callbacks and nonlinear functions, use forward mode, or write a custom_vjp rule."
    )


@forward_only_p.rule
def _forward_only_batch(
    size: int, operands: list[Operand], batched: list[bool], *, program: Program, name: str
) -> tuple[list[Operand], Flags]:
    derived = batch_program(program, size, tuple(batched))
    return bind(forward_only_p, *operands, program=derived.program, name=name), derived.batched
