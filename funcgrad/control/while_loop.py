"""The loop that runs while a condition holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff.jvp import jvp_program
from ..autodiff.partial_eval import split_program
from ..batching.batch import batch_program
from ..batching.mask import any_lane, evaluate_masked, select_lanes
from ..ir import RUNTIME_LENGTH, ArrayType, Equation, Operand, Primitive, Program, bind, evaluate
from ..ir.flags import Flags, partition, presence, present, spread
from ..primitives import Term
from .cond import INDEX, with_batch_axes
from .nesting import Operands, Stages, close, filled, fixed_point, split_in_stages, types_of
from .scan import Scan
from .scan_partial_eval import linear_inputs, scan_stages

while_p = Primitive("while", multiple_results=True)
"""Maps `(*constants, *carry)`, which `condition` and `body` both take, to the last carry."""


def while_loop(
    holds: Callable[[list[Operand]], Operand],
    step: Callable[[list[Operand]], Operands],
    carry: Operands,
) -> list[Operand]:
    """Apply `step` to the carry while it `holds`. Both close over their constants."""
    (condition, body), constants = close([lambda state: [holds(state)], step], types_of(carry))
    params = {"condition": condition, "body": body, "num_constants": len(constants)}
    return bind(while_p, *constants, *carry, **params)


@while_p.rule
def _while_infer(
    *types: ArrayType, condition: Program, body: Program, num_constants: int
) -> list[ArrayType]:
    assert condition.input_types == body.input_types == list(types), (types, condition, body)
    assert condition.output_types == [ArrayType((), np.dtype(bool))], condition
    assert body.output_types == list(types[num_constants:]), body
    return body.output_types


@while_p.rule
def _while_evaluate(
    *arrays: Any, condition: Program, body: Program, num_constants: int
) -> Sequence[Any]:
    constants, carry = arrays[:num_constants], list(arrays[num_constants:])
    while evaluate(condition, [*constants, *carry])[0]:
        carry = evaluate(body, [*constants, *carry])
    return carry


@while_p.rule
def _while_jvp(
    primals: list[Operand],
    tangents: list[Operand | None],
    *,
    condition: Program,
    body: Program,
    num_constants: int,
) -> tuple[list[Operand], list[Operand | None]]:
    constants, carry = primals[:num_constants], primals[num_constants:]
    constant_tangents, carry_tangents = tangents[:num_constants], tangents[num_constants:]
    moving, count, types = presence(constant_tangents), len(carry), body.output_types
    live = fixed_point(presence(carry_tangents), lambda live: jvp_program(body, moving + live).live)
    jvp = jvp_program(body, moving + live)

    def step(state: list[Operand]) -> Operands:
        changes = present(constant_tangents) + state[count:]
        results = evaluate(jvp.program, constants + state[:count] + changes)
        return results[:count] + filled(spread(results[count:], jvp.live), types, live)

    def holds(state: list[Operand]) -> Operand:
        return evaluate(condition, constants + state[:count])[0]

    results = while_loop(holds, step, carry + filled(carry_tangents, types, live))
    return results[:count], spread(results[count:], live)


@while_p.rule
def _while_split(equation: Equation, linear: Flags) -> tuple[list[Equation], list[Equation]]:
    # The known stage counts the steps. The linear one is a scan that takes as many.
    condition, body, start = (equation.params[k] for k in ("condition", "body", "num_constants"))
    loop = Scan(body, start, len(equation.outputs), RUNTIME_LENGTH, reverse=False)
    linear = linear_inputs(loop, linear)
    known_body = split_program(body, linear, linear[start:]).known
    known_condition = split_program(condition, linear).known

    def known_stage(operands: list[Operand]) -> Stages:
        constants = partition(operands[:start], linear[:start])[0]
        carry = partition(operands[start:], linear[start:])[0]

        def step(state: list[Operand]) -> Operands:
            results = evaluate(known_body, constants + state[1:])
            return [(Term(state[0]) + 1).operand, *results[: len(carry)]]

        def holds(state: list[Operand]) -> Operand:
            return evaluate(known_condition, constants + state[1:])[0]

        count, *results = while_loop(holds, step, [p.zeros(INDEX), *carry])
        return (
            spread(results, tuple(not flag for flag in linear[start:])),
            lambda: scan_stages(loop, linear, [count, *operands])[1](),
        )

    return split_in_stages(equation, known_stage)


@while_p.rule
def _while_batch(
    size: int,
    operands: list[Operand],
    batched: list[bool],
    *,
    condition: Program,
    body: Program,
    num_constants: int,
) -> tuple[list[Operand], Flags]:
    constants, carry = operands[:num_constants], operands[num_constants:]
    fixed, given = tuple(batched[:num_constants]), batched[num_constants:]
    wanted = fixed_point(given, lambda flags: batch_program(body, size, fixed + flags).batched)
    (uneven,) = batch_program(condition, size, fixed + wanted).batched
    wanted = (True,) * len(carry) if uneven else wanted
    start = with_batch_axes(size, carry, given, wanted)

    def holds(state: list[Operand]) -> Operand:
        return evaluate(batch_program(condition, size, fixed + wanted)[0], constants + state)[0]

    def step(state: list[Operand]) -> Operands:
        derived = batch_program(body, size, fixed + wanted)
        results = evaluate(derived.program, constants + state)
        return with_batch_axes(size, results, derived.batched, wanted)

    def masked_step(state: list[Operand]) -> Operands:
        active, *state = state
        results = evaluate_masked(body, active, constants + state, fixed + wanted)
        kept = [select_lanes(active, *pair) for pair in zip(results, state, strict=True)]
        return [holds(kept), *kept]

    if not uneven:
        return while_loop(holds, step, start), wanted
    results = while_loop(lambda state: any_lane(state[0]), masked_step, [holds(start), *start])
    return results[1:], wanted
