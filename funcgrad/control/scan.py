"""The counted loop. Other files have its rules for reverse mode and for `vmap`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..autodiff.jvp import jvp_program
from ..ir import ArrayType, Operand, Primitive, bind, evaluate, type_of
from ..ir.flags import presence, present, spread
from ..ir.traits import Traits
from .loops import INDEX, LoopParams, cost_of_loop, stacked, unstacked
from .nesting import Operands, close, filled, types_of, with_inputs

Step = Callable[[list[Operand], list[Operand]], Operands]

_TRAITS = Traits(
    cost=cost_of_loop,
    linear=None,
    takes_complex=True,
    speculatable=lambda loop: loop.params["length"] is not None,
)

scan_p = Primitive("scan", _TRAITS, multiple_results=True)
"""Maps `(count, *constants, *carry, *xs)` to `(*carry, *ys)`.

`body` maps `(*constants, *carry, *rows of xs)` to `(*carry, *rows of ys)`. Step k has row k, or
with `reverse` row `count - 1 - k`. Where `length` is `None`, xs and ys are tapes.
"""


class Steps(NamedTuple):
    """How many steps a loop takes, and in which order."""

    number: Operand  # an int64 scalar; at most 0 means none
    length: int | None = None
    reverse: bool = False

    @staticmethod
    def fixed(length: int, reverse: bool = False) -> Steps:
        return Steps(np.array(length, np.int64), length, reverse)

    @staticmethod
    def of(loop: LoopParams, count: Operand) -> Steps:
        if loop.length is None:
            return Steps(count, reverse=loop.reverse)
        return Steps.fixed(loop.length, loop.reverse)


def scan(step: Step, carry: Operands, xs: Operands, steps: Steps) -> list[Operand]:
    """Loop `step(carry, rows)`, which closes over its constants and gives `(*carry, *rows)`."""
    loop, operands = record_scan(step, carry, xs, steps)
    return bind(scan_p, *operands, **loop.as_params())


def record_scan(
    step: Step, carry: Operands, xs: Operands, steps: Steps
) -> tuple[LoopParams, list[Operand]]:
    """The parameters and the operands that `scan` would bind."""
    count = len(carry)
    types = [*types_of(carry), *(type_of(x).row for x in xs)]
    (body,), constants = close([lambda inputs: step(inputs[:count], inputs[count:])], types)
    start = len(constants) + count
    read = [row in body.last_uses for row in body.inputs[start:]]
    body = with_inputs(body, [*body.inputs[:start], *compress(body.inputs[start:], read)])
    loop = LoopParams(body, len(constants), count, steps.length, steps.reverse)
    return loop, [steps.number, *constants, *carry, *compress(xs, read)]


@scan_p.rule
def _scan_infer(count: ArrayType, *types: ArrayType, **params: Any) -> list[ArrayType]:
    loop = LoopParams(**params)
    constants, carry, xs = loop.inputs(types)
    assert count == INDEX and all(x.is_tape or x.shape[0] == loop.length for x in xs), (count, xs)
    assert loop.body.input_types == constants + carry + [x.row for x in xs], (types, loop.body)
    assert loop.body.output_types[: len(carry)] == carry, (carry, loop.body)
    return carry + loop.stack_types


@scan_p.rule
def _scan_evaluate(count: Any, *arrays: Any, **params: Any) -> list[Any]:
    loop, rows = LoopParams(**params), range(int(count))
    constants, carry, xs = loop.inputs(arrays)
    xs = [unstacked(x, len(rows)) for x in xs]
    ys = [np.empty((len(rows), *y.shape), y.dtype) for y in loop.body.outputs[len(carry) :]]
    for row in reversed(rows) if loop.reverse else rows:
        results = evaluate(loop.body, [*constants, *carry, *(x[row, ...] for x in xs)])
        carry = results[: len(carry)]
        for y, result in zip(ys, results[len(carry) :], strict=True):
            y[row, ...] = result
    return carry + list(map(stacked, ys, loop.stack_types))


@scan_p.rule
def _scan_jvp(
    primals: list[Operand], tangents: list[Operand | None], **params: Any
) -> tuple[list[Operand], list[Operand | None]]:
    # (carry, xs) -> (carry, ys) becomes (carry, d carry, xs, d xs) -> (carry, d carry, ys, d ys)
    loop = LoopParams(**params)
    constants, carry, xs = loop.inputs(primals[1:])
    constant_tangents, carry_tangents, x_tangents = loop.inputs(tangents[1:])
    count, total, types = len(carry), len(loop.body.outputs), types_of(carry)

    moving = loop.settle(presence(tangents[1:]), lambda live: jvp_program(loop.body, live).live)
    jvp, live = jvp_program(loop.body, moving), moving[loop.carry]

    def step(state: list[Operand], rows: list[Operand]) -> Operands:
        values = [*constants, *state[:count], *rows[: len(xs)]]
        changes = [*present(constant_tangents), *state[count:], *rows[len(xs) :]]
        results = evaluate(jvp.program, values + changes)
        changed = spread(results[total:], jvp.live)
        carried = results[:count] + filled(changed[:count], types, live)
        return carried + results[count:total] + present(changed[count:])

    start = carry + filled(carry_tangents, types, live)
    results = scan(step, start, xs + present(x_tangents), Steps.of(loop, primals[0]))
    end, ys = results[: len(start)], results[len(start) :]
    return (
        end[:count] + ys[: total - count],
        spread(end[count:] + ys[total - count :], live + jvp.live[count:]),
    )
