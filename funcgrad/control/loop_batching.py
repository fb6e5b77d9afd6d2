"""Loops under `vmap`. Where the lanes disagree on the number of steps, all take the most."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..batching.mask import (
    Kept,
    any_lane,
    batch_by_mask,
    both,
    in_lanes,
    mask_program,
    select_lanes,
    with_batch_axes,
)
from ..ir import Operand, Var, type_of
from ..ir.flags import Flags
from ..primitives import Term
from ..primitives.elementwise import apply, where
from .counters import counters
from .loops import INDEX, LoopParams
from .nesting import Operands
from .scan import Steps, scan, scan_p
from .while_loop import while_loop, while_p

Results = tuple[list[Operand], Flags, Kept]

batch_by_mask(scan_p)
batch_by_mask(while_p)


class _EvenSteps:
    """The body of a loop in which all active lanes take the same steps."""

    def __init__(self, loop: LoopParams, size: int, active: Operand | None, batched: Flags) -> None:
        self.size, self.active = size, active
        self.inputs = loop.settle(batched, lambda x: in_lanes(loop.body, size, x, active).batched)
        self.body = in_lanes(loop.body, size, self.inputs, active)
        self.outputs = self.inputs[loop.carry] + self.body.batched[loop.num_carry :]
        own = range(loop.carry.start, loop.carry.stop)
        self.kept = [at if at == k else None for at, k in zip(self.body.kept, own, strict=False)]

    def __call__(self, operands: Operands) -> list[Operand]:
        results = self.body(self.active, operands)
        return with_batch_axes(self.size, results, self.body.batched, self.outputs)


def _uneven_step(
    loop: LoopParams, active: Operand, operands: Operands, batched: Flags, free: Sequence[int] = ()
) -> list[Operand]:
    """One step of the active lanes. The others keep their carry, apart from the `free` places."""
    body = mask_program(loop.body, active.size, batched)
    wanted = batched[loop.carry] + (True,) * (len(loop.body.outputs) - loop.num_carry)
    results = with_batch_axes(active.size, body(active, operands), body.batched, wanted)
    for k, old in enumerate(operands[loop.carry]):
        if k not in free and body.kept[k] != loop.num_constants + k:
            results[k] = select_lanes(active, results[k], old)
    return results


def _kept(loop: LoopParams, positions: Sequence[int | None], offset: int) -> Kept:
    shifted = [None if at is None else at + offset for at in positions]
    return (*shifted, *[None] * (len(loop.body.outputs) - loop.num_carry))


@scan_p.rule
def _scan_mask(
    size: int, active: Operand | None, operands: list[Operand], batched: Flags, **params: Any
) -> Results:
    loop = LoopParams(**params)
    if batched[0]:
        counts = Term(operands[0]) if active is None else where(Term(active), Term(operands[0]), 0)
        results = _scan_unevenly(loop, counts.operand, operands[1:], batched[1:])
        kept = _kept(loop, range(loop.carry.start, loop.carry.stop), offset=1)
        return results, (True,) * len(results), kept
    constants, carry, xs = loop.inputs(operands[1:])
    _, carry_flags, x_flags = loop.inputs(batched[1:])
    step = _EvenSteps(loop, size, active, batched[1:])
    ends, ys = loop.outputs(
        scan(
            lambda state, rows: step(constants + state + rows),
            with_batch_axes(size, carry, carry_flags, step.inputs[loop.carry]),
            _swap_leading(xs, x_flags),
            Steps.of(loop, operands[0]),
        )
    )
    ys = _swap_leading(ys, step.outputs[len(carry) :])
    return ends + ys, step.outputs, _kept(loop, step.kept, offset=1)


def _swap_leading(stacks: Operands, batched: Sequence[bool]) -> list[Operand]:
    """Exchange the axes of lanes and of steps. A tape has its lanes in its rows."""
    return [
        p.moveaxis(x, 0, 1) if flag and not type_of(x).is_tape else x
        for x, flag in zip(stacks, batched, strict=True)
    ]


def _scan_unevenly(
    loop: LoopParams, counts: Operand, operands: Operands, batched: Flags
) -> list[Operand]:
    """Take the longest lane's steps. A lane sits out the rows that are past its own count."""
    size, most = counts.size, p.reduce(counts, "maximum", (0,))
    constants, carry, xs = loop.inputs(operands)
    # Going forwards the lanes start together, so they can share a counter and its plain indexing.
    shared = {} if loop.reverse else _shared_counters(loop, operands, batched)
    wanted = tuple(k not in shared for k in range(len(carry)))
    flags = (*batched[: loop.carry.start], *wanted, *batched[loop.carry.stop :])

    def step(state: list[Operand], rows: list[Operand]) -> Operands:
        row, *state = state
        active = (Term(p.broadcast(row, counts.shape)) < Term(counts)).operand
        results = _uneven_step(loop, active, constants + state + rows, flags, [*shared])
        return [(Term(row) + (-1 if loop.reverse else 1)).operand, *results]

    first = (Term(most) - 1).operand if loop.reverse else p.zeros(INDEX)
    start = with_batch_axes(size, carry, batched[loop.carry], wanted)
    _, *results = scan(step, [first, *start], xs, Steps.of(loop, most))
    for k, stride in shared.items():
        begin, each = (Term(p.broadcast(x, counts.shape)) for x in (carry[k], stride))
        results[k] = (begin + each * apply(np.maximum, Term(counts), 0)).operand
    return results


def _shared_counters(loop: LoopParams, operands: Operands, batched: Flags) -> dict[int, Operand]:
    """The strides of the counters that have one start and one stride in all lanes."""
    inputs = zip(loop.body.inputs, operands, batched, strict=True)
    alike = {var: x for var, x, flag in inputs if not flag}
    return {
        k: alike[stride] if isinstance(stride, Var) else stride
        for k, stride in counters(loop).items()
        if not batched[loop.carry][k] and (not isinstance(stride, Var) or stride in alike)
    }


@while_p.rule
def _while_mask(
    size: int, active: Operand | None, operands: list[Operand], batched: Flags, **params: Any
) -> Results:
    loop, condition = LoopParams.of(params), params["condition"]
    constants, carry, _ = loop.inputs(operands)
    step = _EvenSteps(loop, size, active, batched)
    test = in_lanes(condition, size, step.inputs, active)
    if test.batched != (True,):
        results = while_loop(
            lambda state: test(active, constants + state)[0],
            lambda state: step(constants + state),
            with_batch_axes(size, carry, batched[loop.carry], step.inputs[loop.carry]),
        )
        return results, step.outputs, _kept(loop, step.kept, offset=0)

    flags = batched[: loop.num_constants] + (True,) * len(carry)

    def going_on(lanes: Operand | None, state: Operands) -> Operand:
        return both(lanes, *in_lanes(condition, size, flags, lanes)(lanes, [*constants, *state]))

    def masked_step(state: list[Operand]) -> Operands:
        lanes, *state = state
        results = _uneven_step(loop, lanes, constants + state, flags)
        return [going_on(lanes, results[: len(carry)]), *results]

    start = p.with_batch_axis(size, carry, batched[loop.carry])
    _, *results = while_loop(
        lambda x: any_lane(x[0]), masked_step, [going_on(active, start), *start]
    )
    kept = _kept(loop, range(loop.carry.start, loop.carry.stop), offset=0)
    return results, (True,) * len(results), kept
