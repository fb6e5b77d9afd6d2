"""The counted loop. Its partial evaluation, for reverse mode, is in `scan_partial_eval`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..autodiff.jvp import jvp_program
from ..autodiff.transpose import Transposed, separate_sums, transpose_program
from ..batching.batch import batch_program
from ..batching.mask import evaluate_masked, select_lanes
from ..ir import RUNTIME_LENGTH, ArrayType, Operand, Primitive, bind, evaluate, type_of
from ..ir.flags import Flags, presence, present, spread
from ..ir.traits import Traits
from ..primitives import Accumulator, Term
from .cond import INDEX, with_batch_axes
from .loops import LoopParams, cost_of_loop, fixed_point
from .nesting import Operands, close, filled, types_of, with_inputs

Step = Callable[[list[Operand], list[Operand]], Operands]

_TRAITS = Traits(
    cost=cost_of_loop,
    linear=None,
    takes_complex=True,
    speculatable=lambda loop: loop.params["length"] != RUNTIME_LENGTH,
)

scan_p = Primitive("scan", _TRAITS, multiple_results=True)
"""Maps `(count, *constants, *carry, *xs)` to `(*carry, *ys)`.

`body` maps `(*constants, *carry, *rows of xs)` to `(*carry, *rows of ys)`. Step k has row k, or
with `reverse` row `count - 1 - k`. Where `length` is `RUNTIME_LENGTH`, xs and ys are tapes. No
other primitive touches a tape, it is no program's input or output, and its batch axis is second.
"""


class Steps(NamedTuple):
    """How many steps a loop takes, and in which order."""

    number: Operand  # an int64 scalar; at most 0 means none
    length: int = RUNTIME_LENGTH
    reverse: bool = False

    @staticmethod
    def fixed(length: int, reverse: bool = False) -> Steps:
        return Steps(np.array(length, np.int64), length, reverse)

    @staticmethod
    def of(loop: LoopParams, count: Operand) -> Steps:
        if loop.length == RUNTIME_LENGTH:
            return Steps(count, reverse=loop.reverse)
        return Steps.fixed(loop.length, loop.reverse)


def scan(step: Step, carry: Operands, xs: Operands, steps: Steps) -> list[Operand]:
    """Loop `step(carry, rows)`, which closes over its constants and gives `(*carry, *rows)`."""
    count = len(carry)
    types = [*types_of(carry), *(ArrayType(x.shape[1:], x.dtype) for x in xs)]
    (body,), constants = close([lambda inputs: step(inputs[:count], inputs[count:])], types)
    start = len(constants) + count
    read = [row in body.last_uses for row in body.inputs[start:]]
    body = with_inputs(body, [*body.inputs[:start], *compress(body.inputs[start:], read)])
    loop = LoopParams(body, len(constants), count, steps.length, steps.reverse)
    return bind(scan_p, steps.number, *constants, *carry, *compress(xs, read), **loop.as_params())


@scan_p.rule
def _scan_infer(count: ArrayType, *types: ArrayType, **params: Any) -> list[ArrayType]:
    loop = LoopParams(**params)
    constants, carry, xs = loop.inputs(types)
    rows = [ArrayType(x.shape[1:], x.dtype) for x in xs]
    results = loop.body.output_types
    assert count == INDEX and all(x.shape[0] == loop.length for x in xs), (count, xs)
    assert loop.body.input_types == constants + carry + rows, (types, loop.body)
    assert results[: len(carry)] == carry, (carry, loop.body)
    return carry + [ArrayType((loop.length, *y.shape), y.dtype) for y in results[len(carry) :]]


@scan_p.rule
def _scan_evaluate(count: Any, *arrays: Any, **params: Any) -> list[Any]:
    loop, rows = LoopParams(**params), range(int(count))
    constants, carry, xs = loop.inputs(arrays)
    ys = [np.empty((len(rows), *y.shape), y.dtype) for y in loop.body.outputs[len(carry) :]]
    for row in reversed(rows) if loop.reverse else rows:
        results = evaluate(loop.body, [*constants, *carry, *(x[row, ...] for x in xs)])
        carry = results[: len(carry)]
        for y, result in zip(ys, results[len(carry) :], strict=True):
            y[row] = result
    return carry + ys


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


@scan_p.rule
def _scan_transpose(
    cotangents: list[Operand | None], count: Operand, *operands: Any, **params: Any
) -> None:
    # The loop runs the other way and carries the constants' sums, which it updates in place:
    # (sums, cotangents of carry; known xs, cotangents of ys) -> (sums, of carry; of linear xs)
    loop = LoopParams(**params)
    constants, carry, xs = loop.inputs(operands)
    known_constants, constant_sums, constant_flags = separate_sums(constants)
    known_xs, x_sums, x_flags = separate_sums(xs)
    ends, stacked = loop.outputs(cotangents)
    types = loop.body.output_types[: len(carry)]
    first, last = len(constant_sums), len(constant_sums) + len(carry)

    # A carry is linear even where it starts from a known zero.
    linear = (*constant_flags, *[True] * len(carry), *x_flags)
    held = (True,) * first + (False,) * (len(carry) + len(x_sums))

    def transposed(live: Flags) -> Transposed:
        return transpose_program(loop.body, linear, live + presence(stacked), held)

    live = fixed_point(presence(ends), lambda live: transposed(live).live[first:last])
    body = transposed(live)

    def step(state: list[Operand], rows: list[Operand]) -> Operands:
        arguments = [*known_constants, *rows[: len(known_xs)], *state, *rows[len(known_xs) :]]
        totals = spread(evaluate(body.program, arguments), body.live)
        carried = present(totals[:first]) + filled(totals[first:last], types, live)
        return carried + present(totals[last:])

    so_far = [each.take() for each in constant_sums]
    start = filled(so_far + ends, [x.type for x in constant_sums] + types, held[:first] + live)
    steps = Steps.of(loop, count)._replace(reverse=not loop.reverse)
    results = scan(step, start, known_xs + present(stacked), steps)
    totals = spread(results, held[:first] + live + body.live[last:])
    for each, total in zip([*constant_sums, *carry, *x_sums], totals, strict=True):
        if total is None or not isinstance(each, Accumulator):
            continue
        if each.type.is_tape and each.value is not None:
            (each.value,) = scan(lambda _, rows: [p.add(*rows)], [], [each.value, total], steps)
        else:
            each.add(total)


@scan_p.rule
def _scan_batch(
    size: int, operands: list[Operand], batched: list[bool], **params: Any
) -> tuple[list[Operand], Flags]:
    loop = LoopParams(**params)
    if batched[0]:
        return _scan_unevenly(loop, operands[0], operands[1:], batched[1:])
    constants, carry, xs = loop.inputs(operands[1:])
    _, carry_flags, x_flags = loop.inputs(batched[1:])
    settled = loop.settle(batched[1:], lambda flags: batch_program(loop.body, size, flags).batched)
    body, wanted, count = batch_program(loop.body, size, settled), settled[loop.carry], len(carry)
    flags = wanted + body.batched[count:]

    def step(state: list[Operand], rows: list[Operand]) -> Operands:
        results = evaluate(body.program, constants + state + rows)
        return with_batch_axes(size, results, body.batched, flags)

    start = with_batch_axes(size, carry, carry_flags, wanted)
    results = scan(step, start, _swap_leading(xs, x_flags), Steps.of(loop, operands[0]))
    return results[:count] + _swap_leading(results[count:], flags[count:]), flags


def _swap_leading(stacks: Operands, batched: Sequence[bool]) -> list[Operand]:
    """Exchange the axes of lanes and of steps. A tape keeps its steps first throughout."""
    return [
        p.moveaxis(x, 0, 1) if flag and not type_of(x).is_tape else x
        for x, flag in zip(stacks, batched, strict=True)
    ]


def _scan_unevenly(
    loop: LoopParams, counts: Operand, operands: Operands, batched: Sequence[bool]
) -> tuple[list[Operand], Flags]:
    """Take the longest lane's steps. A lane sits out the rows that are past its own count."""
    constants, carry, xs = loop.inputs(operands)
    constant_flags, carry_flags, x_flags = loop.inputs(batched)
    flags = (*constant_flags, *[True] * len(carry), *x_flags)
    most = p.reduce(counts, "maximum", (0,))

    def step(state: list[Operand], rows: list[Operand]) -> Operands:
        row, *state = state
        active = (Term(p.broadcast(row, counts.shape)) < Term(counts)).operand
        results = evaluate_masked(loop.body, active, constants + state + rows, flags)
        kept = [select_lanes(active, *pair) for pair in zip(results, state, strict=False)]
        return [(Term(row) + (-1 if loop.reverse else 1)).operand, *kept, *results[len(state) :]]

    first = (Term(most) - 1).operand if loop.reverse else p.zeros(INDEX)
    start = [first, *p.with_batch_axis(counts.size, carry, carry_flags)]
    _, *results = scan(step, start, xs, Steps.of(loop, most))
    return results, (True,) * len(results)
