"""The loop that runs while a condition holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff.jvp import jvp_program
from ..autodiff.partial_eval import partial_eval_program
from ..batching.batch import batch_program
from ..batching.mask import any_lane, evaluate_masked, select_lanes
from ..ir import ArrayType, Equation, Operand, Primitive, bind, evaluate
from ..ir.flags import Flags, partition, presence, present, spread
from ..ir.traits import Traits
from ..primitives import Term
from .cond import INDEX, with_batch_axes
from .loops import LoopParams, cost_of_loop
from .nesting import Operands, Stages, bind_in_stages, close, filled, types_of
from .scan_partial_eval import linear_inputs, scan_stages

_TRAITS = Traits(cost=cost_of_loop, linear=None, speculatable=False, takes_complex=True)

while_p = Primitive("while", _TRAITS, multiple_results=True)
"""Maps `(*constants, *carry)`, which `condition` and `body` both take, to the last carry."""


def while_loop(
    holds: Callable[[list[Operand]], Operand],
    step: Callable[[list[Operand]], Operands],
    carry: Operands,
) -> list[Operand]:
    """Apply `step` to the carry while it `holds`. Both close over their constants."""
    (condition, body), constants = close([lambda state: [holds(state)], step], types_of(carry))
    loop = LoopParams(body, len(constants), len(carry), condition=condition)
    return bind(while_p, *constants, *carry, **loop.as_params())


@while_p.rule
def _while_infer(*types: ArrayType, **params: Any) -> list[ArrayType]:
    loop, condition = LoopParams.of(params), params["condition"]
    assert condition.input_types == loop.body.input_types == list(types), (types, loop)
    assert condition.output_types == [ArrayType((), np.dtype(bool))], condition
    assert loop.body.output_types == list(types[loop.carry]), loop.body
    return loop.body.output_types


@while_p.rule
def _while_evaluate(*arrays: Any, **params: Any) -> Sequence[Any]:
    constants, carry, _ = LoopParams.of(params).inputs(arrays)
    while evaluate(params["condition"], constants + carry)[0]:
        carry = evaluate(params["body"], constants + carry)
    return carry


@while_p.rule
def _while_jvp(
    primals: list[Operand], tangents: list[Operand | None], **params: Any
) -> tuple[list[Operand], list[Operand | None]]:
    loop, condition = LoopParams.of(params), params["condition"]
    constants, carry, _ = loop.inputs(primals)
    constant_tangents, carry_tangents, _ = loop.inputs(tangents)
    count, types = len(carry), types_of(carry)
    moving = loop.settle(presence(tangents), lambda live: jvp_program(loop.body, live).live)
    jvp, live = jvp_program(loop.body, moving), moving[loop.carry]

    def step(state: list[Operand]) -> Operands:
        changes = present(constant_tangents) + state[count:]
        results = evaluate(jvp.program, constants + state[:count] + changes)
        return results[:count] + filled(spread(results[count:], jvp.live), types, live)

    def holds(state: list[Operand]) -> Operand:
        return evaluate(condition, constants + state[:count])[0]

    results = while_loop(holds, step, carry + filled(carry_tangents, types, live))
    return results[:count], spread(results[count:], live)


@while_p.rule
def _while_partial_eval(equation: Equation, linear: Flags) -> tuple[list[Equation], list[Equation]]:
    # The known stage counts the steps. The linear one is a scan that takes as many.
    loop = LoopParams.of(equation.params)
    linear = linear_inputs(loop, linear)
    known_body = partial_eval_program(loop.body, linear, linear[loop.carry]).known
    known_condition = partial_eval_program(equation.params["condition"], linear).known

    def known_stage(operands: list[Operand]) -> Stages:
        constants, carry, _ = (
            partition(group, tuple(flags))[0]
            for group, flags in zip(loop.inputs(operands), loop.inputs(linear), strict=True)
        )

        def step(state: list[Operand]) -> Operands:
            results = evaluate(known_body, constants + state[1:])
            return [(Term(state[0]) + 1).operand, *results[: len(carry)]]

        def holds(state: list[Operand]) -> Operand:
            return evaluate(known_condition, constants + state[1:])[0]

        count, *results = while_loop(holds, step, [p.zeros(INDEX), *carry])
        return (
            spread(results, tuple(not flag for flag in linear[loop.carry])),
            lambda: scan_stages(loop, linear, [count, *operands])[1](),
        )

    return bind_in_stages(equation, known_stage)


@while_p.rule
def _while_batch(
    size: int, operands: list[Operand], batched: list[bool], **params: Any
) -> tuple[list[Operand], Flags]:
    loop, condition, body = LoopParams.of(params), params["condition"], params["body"]
    constants, carry, _ = loop.inputs(operands)
    fixed, given, _ = map(tuple, loop.inputs(batched))
    wanted = loop.settle(batched, lambda flags: batch_program(body, size, flags).batched)[
        loop.carry
    ]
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
