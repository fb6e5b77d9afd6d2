"""Loops and branches."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...control.counters import counters
from ...control.loops import LoopParams
from ...ir import ArrayType, Program, Var
from ..loop_ir.algebra import BOOL
from ..loop_ir.expressions import Constant, Expr
from ..loop_ir.nodes import Switch, While
from . import tapes
from .arrays import Formula, MemRef
from .lowering import Lowering, lowers

_FIRST_ROWS, _FIRST_BYTES = 8, 512  # the room that a `while` makes on its tapes at first


def _ready_for_reuse(lowering: Lowering, x: Formula) -> Formula:
    """The array in a form that no step has to compute or copy again."""
    if x.domain and not all(isinstance(part, Constant) for part in x.parts):
        return lowering.read(lowering.memref(x))
    return x._replace(parts=tuple(lowering.stored(part, x.domain) for part in x.parts))


class _Carry:
    """A loop's carry. A counter is a formula of the step, and what never changes stays put."""

    def __init__(
        self, lowering: Lowering, loop: LoopParams, inputs: Sequence[Formula], *others: Formula
    ) -> None:
        self.lowering, self.loop = lowering, loop
        constants, initial, xs = loop.inputs(inputs)
        strides, variables = counters(loop), loop.body.inputs[loop.carry]
        self._changing = [
            k for k, x in enumerate(variables) if k not in strides and x is not loop.body.outputs[k]
        ]
        firsts = {k: x for k, x in enumerate(initial) if k not in self._changing}
        self.refs, safe = lowering.writable(
            [initial[k] for k in self._changing], [*constants, *firsts.values(), *xs, *others]
        )
        rest = iter(safe)
        self.constants = [_ready_for_reuse(lowering, next(rest)) for _ in constants]
        self._firsts = {k: _ready_for_reuse(lowering, next(rest)) for k in firsts}
        self.xs, self.others = [next(rest) for _ in xs], list(rest)
        given = dict(zip(loop.body.inputs, self.constants, strict=False))
        self._strides = {
            k: (given[x] if isinstance(x, Var) else lowering.constant(x)).parts[0]
            for k, x in strides.items()
        }

    def after(self, steps: Expr) -> list[Formula]:
        """The carry as it is now, when so many steps have been taken."""
        lowering, apply = self.lowering, self.lowering.algebra.apply
        found = self._firsts | dict(zip(self._changing, map(lowering.read, self.refs), strict=True))
        for k, stride in self._strides.items():
            moved = apply("multiply", stride, steps)
            found[k] = lowering.scalar(apply("add", found[k].parts[0], moved))
        return [found[k] for k in range(len(found))]

    def step(self, number: Expr, rows: Sequence[Formula], ys: Sequence[MemRef]) -> None:
        """Run the body, and write its results to the carry and to `ys`."""
        lowering, body = self.lowering, self.loop.body
        with tapes.freed_after(lowering, body):
            results = lowering.run(body, [*self.constants, *self.after(number), *rows])
            ends, made = self.loop.outputs(results)
            for y, row in zip(ys, made, strict=True):
                lowering.write(y, row)
            lowering.assign(self.refs, [ends[k] for k in self._changing])


def _readable(lowering: Lowering, x: Formula, row: ArrayType, steps: Expr) -> MemRef | Formula:
    """One of xs in memory or, if it is filled with one number as a sum's cotangent is, one row."""
    if not x.shape:
        return tapes.opened(lowering, x, row, steps)
    is_filled = len(set(x.parts)) == 1 and isinstance(x.parts[0], Constant)
    return lowering.filled(x.shape[1:], x.parts[0]) if is_filled else lowering.memref(x)


def _stack(lowering: Lowering, type: ArrayType, steps: Expr) -> MemRef:
    """Memory for one of ys."""
    if type.is_tape:
        return tapes.reserved(lowering, type.row, steps)
    order = [0, *(axis + 1 for axis in lowering.unrolling.memory_order(type.row.shape))]
    return lowering.allocate(*type, order)


@lowers("scan")
def _scan(lowering: Lowering, count: Formula, *operands: Formula, **params: Any) -> list[Formula]:
    loop, apply = LoopParams.of(params), lowering.algebra.apply
    if loop.length == 0:
        return [*loop.inputs(operands)[1], *map(lowering.zeros, loop.stack_types)]
    carry = _Carry(lowering, loop, operands, count)
    steps = lowering.stored(carry.others[0].parts[0], ())
    rows = loop.inputs(loop.body.input_types)[2]
    xs = [_readable(lowering, x, row, steps) for x, row in zip(carry.xs, rows, strict=True)]
    ys = [_stack(lowering, type, steps) for type in loop.stack_types]
    with lowering.counting(steps, carry.refs) as step:
        last = apply("subtract", steps, lowering.integer(1))
        row = apply("subtract", last, step) if loop.reverse else step
        given = [lowering.read(x.row(row)) if isinstance(x, MemRef) else x for x in xs]
        carry.step(step, given, [y.row(row) for y in ys])
    stacks = [
        tapes.closed(lowering, y, steps) if y.buffer.is_tape else lowering.read(y) for y in ys
    ]
    return carry.after(apply("maximum", steps, lowering.integer(0))) + stacks


@lowers("while")
def _while(lowering: Lowering, *operands: Formula, **params: Any) -> list[Formula]:
    loop, apply = LoopParams.of(params), lowering.algebra.apply
    carry, rows = _Carry(lowering, loop, operands), [type.row for type in loop.stack_types]
    largest = max([1, *(row.size * row.dtype.itemsize for row in rows)])
    first = lowering.integer(max(1, min(_FIRST_ROWS, _FIRST_BYTES // largest)))
    ys = [tapes.reserved(lowering, row, first) for row in rows]
    room = lowering.copy(lowering.scalar(first))
    step = lowering.index(None)
    with lowering.inner_block(carry.refs) as test, tapes.freed_after(lowering, params["condition"]):
        lowering.owned.clear()  # the body needs the carry as it is
        (goes_on,) = lowering.run(params["condition"], [*carry.constants, *carry.after(step)])
        holds = lowering.stored(goes_on.parts[0], ())
    with lowering.inner_block([*carry.refs, room]) as body:
        if ys:
            with lowering.only_if(apply("equal", step, *lowering.read(room).parts, dtype=BOOL)):
                lowering.write(room, lowering.scalar(doubled := apply("add", step, step)))
                for y in ys:
                    tapes.extend(lowering, y, doubled, kept=step)
        carry.step(step, [], [y.row(step) for y in ys])
    lowering.block.append(While(step.buffer, test, holds, body))
    return carry.after(step) + [tapes.closed(lowering, y, step) for y in ys]


@lowers("map_rows")
def _map_rows(lowering: Lowering, *operands: Formula, body: Program, num_masks: int) -> Formula:
    lengths = (tapes.length_of(lowering, tape) for tape in operands[num_masks:])
    longest = functools.reduce(functools.partial(lowering.algebra.apply, "maximum"), lengths)
    loop = LoopParams(body, num_masks, num_carry=0)
    return _scan(lowering, lowering.scalar(longest), *operands, **loop.as_params())[0]


@lowers("cond")
def _cond(
    lowering: Lowering, choice: Formula, *operands: Formula, branches: Sequence[Program]
) -> list[Formula]:
    # The branches may overwrite each large operand that nothing needs afterwards. A result stays
    # where the first branch leaves it, so an array that is updated in place is never copied.
    types = branches[0].output_types
    given = zip(operands, branches[0].input_types, strict=True)
    spare = lowering.disposable([x for x, type in given if x.domain and type in types])
    results: list[MemRef] = []
    blocks = []
    for branch in branches:
        with lowering.inner_block(spare + results) as block, tapes.freed_after(lowering, branch):
            found = lowering.run(branch, operands)
            results = results or lowering.homes(found)
            lowering.assign(results, found)
        blocks.append(block)
    lowering.owned.update(ref.buffer for ref in results)
    lowering.block.append(Switch(choice.parts[0], blocks))
    return [lowering.read(ref) for ref in results]
