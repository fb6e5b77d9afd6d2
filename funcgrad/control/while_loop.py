"""The loop that runs while a condition holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff.jvp import jvp_program
from ..autodiff.partial_eval import Prices, partial_eval_program
from ..ir import ArrayType, Equation, Operand, Primitive, bind, evaluate, has_derivative
from ..ir.flags import Flags, partition, presence, present, spread
from ..ir.traits import Traits
from ..primitives import Term
from .loops import INDEX, LoopParams, cost_of_loop, stacked
from .nesting import Operands, Stages, bind_in_stages, close, filled, types_of
from .scan import Steps
from .scan_partial_eval import plan_stages

_TRAITS = Traits(cost=cost_of_loop, linear=None, speculatable=False, takes_complex=True)

while_p = Primitive("while", _TRAITS, multiple_results=True)
"""Maps `(*constants, *carry)`, which `condition` and `body` both take, to `(*carry, *ys)`.

`body` gives the next carry, and a row for each of ys, which are tapes.
"""


def while_loop(
    holds: Callable[[list[Operand]], Operand],
    step: Callable[[list[Operand]], Operands],
    carry: Operands,
    *,
    is_users: bool = False,
) -> list[Operand]:
    """Apply `step`, which gives `(*carry, *rows)`, while the carry `holds`. Both are closures.

    A user's test of floats moves to the end of the body, where a derivative watches for its ties.
    An equality stays, since at the points that a limit tries the loop might never end.
    """
    (condition, body), constants = close([lambda state: [holds(state)], step], types_of(carry))
    read = (x for x in condition.inputs if x in condition.last_uses)
    is_exact = any(x.name in ("equal", "not_equal") for x in condition.primitives)
    if is_users and not is_exact and any(has_derivative(x.dtype) for x in read):

        def tested(state: Operands) -> Operands:
            return [*evaluate(condition, [*constants, *state[: len(carry)]]), *state]

        def tested_step(state: list[Operand]) -> Operands:
            return tested(evaluate(body, constants + state[1:]))

        return while_loop(lambda state: state[0], tested_step, tested(carry))[1:]
    loop = LoopParams(body, len(constants), len(carry), condition=condition)
    return bind(while_p, *constants, *carry, **loop.as_params())


@while_p.rule
def _while_infer(*types: ArrayType, **params: Any) -> list[ArrayType]:
    loop, condition = LoopParams.of(params), params["condition"]
    assert condition.input_types == loop.body.input_types == list(types), (types, loop)
    assert condition.output_types == [ArrayType((), np.dtype(bool))], condition
    assert loop.body.output_types[: loop.num_carry] == list(types[loop.carry]), loop.body
    return [*types[loop.carry], *loop.stack_types]


@while_p.rule
def _while_evaluate(*arrays: Any, **params: Any) -> Sequence[Any]:
    loop = LoopParams.of(params)
    (constants, carry, _), types = loop.inputs(arrays), loop.stack_types
    ys: list[list[Operand]] = [[] for _ in types]
    while evaluate(params["condition"], constants + carry)[0]:
        carry, rows = loop.outputs(evaluate(loop.body, constants + carry))
        for y, row in zip(ys, rows, strict=True):
            y.append(row)
    return carry + [
        stacked(np.array(y, type.row.dtype).reshape(len(y), *type.row.shape), type)
        for y, type in zip(ys, types, strict=True)
    ]


@while_p.rule
def _while_jvp(
    primals: list[Operand], tangents: list[Operand | None], **params: Any
) -> tuple[list[Operand], list[Operand | None]]:
    loop, condition = LoopParams.of(params), params["condition"]
    constants, carry, _ = loop.inputs(primals)
    constant_tangents, carry_tangents, _ = loop.inputs(tangents)
    count, total, types = len(carry), len(loop.body.outputs), types_of(carry)
    moving = loop.settle(presence(tangents), lambda live: jvp_program(loop.body, live).live)
    jvp, live = jvp_program(loop.body, moving), moving[loop.carry]

    def step(state: list[Operand]) -> Operands:
        changes = present(constant_tangents) + state[count:]
        results = evaluate(jvp.program, constants + state[:count] + changes)
        changed = spread(results[total:], jvp.live)
        carried = results[:count] + filled(changed[:count], types, live)
        return carried + results[count:total] + present(changed[count:])

    def holds(state: list[Operand]) -> Operand:
        return evaluate(condition, constants + state[:count])[0]

    start = carry + filled(carry_tangents, types, live)
    results = while_loop(holds, step, start)
    end, ys = results[: len(start)], results[len(start) :]
    return (
        end[:count] + ys[: total - count],
        spread(end[count:] + ys[total - count :], live + jvp.live[count:]),
    )


@while_p.rule
def _while_partial_eval(
    equation: Equation, linear: Flags, prices: Prices
) -> tuple[list[Equation], list[Equation]]:
    # The known loop counts its steps as it fills its tapes. The linear one is a scan of as many.
    loop = LoopParams.of(equation.params)
    plan = plan_stages(loop, linear, prices)
    condition = partial_eval_program(equation.params["condition"], plan.linear_inputs).known
    known_inputs = partition(loop.body.inputs, plan.linear_inputs)[0]

    def known_stage(operands: list[Operand]) -> Stages:
        values = plan.known.hoisted(dict(zip(loop.body.inputs, operands, strict=True)))

        def holds(state: list[Operand]) -> Operand:
            inner = values | dict(zip(plan.known.carry, state[1:], strict=True))
            return evaluate(condition, [inner[x] for x in known_inputs])[0]

        def step(state: list[Operand]) -> Operands:
            return [(Term(state[0]) + 1).operand, *plan.known.step(values, state[1:], {})]

        start = [p.zeros(INDEX), *(values[x] for x in plan.known.carry)]
        count, *results = while_loop(holds, step, start)
        return plan.stages(values, results, Steps(count))

    return bind_in_stages(equation, known_stage)
