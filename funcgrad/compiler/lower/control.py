"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...control.loops import LoopParams
from ...ir import RUNTIME_LENGTH, ArrayType, Operand, Program, Var
from ..loop_ir.expressions import Buffer, Constant, Expr
from ..loop_ir.nodes import Reserve, Switch, While
from .arrays import Formula, MemRef, strides_in_order
from .lowering import Lowering, lowers


def _ready_for_reuse(lowering: Lowering, x: Formula) -> Formula:
    """The array in a form that no step has to compute or copy again."""
    if x.domain and not all(isinstance(part, Constant) for part in x.parts):
        return lowering.read(lowering.memref(x))
    return x._replace(parts=tuple(lowering.stored(part, x.domain) for part in x.parts))


def _one_row(lowering: Lowering, x: Formula) -> Formula | None:
    """One row, if the array is filled with one number, as a sum's cotangent is."""
    is_filled = len(set(x.parts)) == 1 and isinstance(x.parts[0], Constant)
    return lowering.filled(x.shape[1:], x.parts[0]) if is_filled else None


def _stack(lowering: Lowering, row: ArrayType, length: int, count: Expr) -> MemRef:
    """Memory for one result of each step: an array, or a tape if the length is not known."""
    shape = (length, *row.shape)
    order = [0, *(axis + 1 for axis in lowering.unrolling.memory_order(row.shape))]
    if length != RUNTIME_LENGTH:
        return lowering.allocate(shape, row.dtype, order)
    tape = Buffer(row.dtype, row.size, is_tape=True)
    lowering.block.append(Reserve(tape, count))
    return MemRef(tape, shape, strides_in_order(shape, order))


@lowers("scan")
def _scan(lowering: Lowering, count: Formula, *operands: Formula, **params: Any) -> list[Formula]:
    loop = LoopParams.of(params)
    fixed, initial, stacks = loop.inputs(operands)
    body, length, rows = loop.body, loop.length, loop.outputs(loop.body.output_types)[1]
    if length == 0:
        zeros = [lowering.algebra.constant(0, row.dtype) for row in rows]
        empty = [lowering.filled((0, *row.shape), z) for row, z in zip(rows, zeros, strict=True)]
        return [*initial, *empty]
    carry, (count, *rest) = lowering.writable(initial, [count, *fixed, *stacks])
    steps = lowering.stored(count.parts[0], ())
    constants = [_ready_for_reuse(lowering, x) for x in rest[: len(fixed)]]
    xs = [_one_row(lowering, x) or lowering.memref(x) for x in rest[len(fixed) :]]
    ys = [_stack(lowering, row, length, steps) for row in rows]
    with lowering.counting(steps, carry) as step:
        if loop.reverse:
            last = lowering.algebra.apply("subtract", steps, lowering.integer(1))
            step = lowering.algebra.apply("subtract", last, step)
        slices = [lowering.read(x.row(step)) if isinstance(x, MemRef) else x for x in xs]
        results = lowering.run(body, [*constants, *map(lowering.read, carry), *slices])
        ends, results = loop.outputs(results)
        for y, result in zip(ys, results, strict=True):
            lowering.write(y.row(step), result)
        lowering.assign(carry, ends)
    return [lowering.read(ref) for ref in (*carry, *ys)]


@lowers("while")
def _while(lowering: Lowering, *operands: Formula, **params: Any) -> list[Formula]:
    condition, body = params["condition"], params["body"]
    fixed, initial, _ = LoopParams.of(params).inputs(operands)
    carry, constants = lowering.writable(initial, fixed)
    constants = [_ready_for_reuse(lowering, x) for x in constants]
    with lowering.inner_block(carry) as test:
        lowering.owned.clear()  # the body needs the carry as it is
        (goes_on,) = lowering.run(condition, [*constants, *map(lowering.read, carry)])
    with lowering.inner_block(carry) as step:
        lowering.assign(carry, lowering.run(body, [*constants, *map(lowering.read, carry)]))
    lowering.block.append(While(test, goes_on.parts[0], step))
    return [lowering.read(ref) for ref in carry]


@lowers("cond")
def _cond(
    lowering: Lowering, choice: Formula, *operands: Formula, branches: Sequence[Program]
) -> list[Formula]:
    reused = _reused_operands(branches, operands)
    others = [position for position in range(len(operands)) if position not in reused.values()]
    refs, (choice, *safe) = lowering.writable(
        [operands[position] for position in reused.values()],
        [choice, *(operands[position] for position in others)],
    )
    in_place, arguments = (
        dict(zip(reused, refs, strict=True)),
        dict(zip(others, safe, strict=True)),
    )
    results = [
        in_place.get(number) or lowering.allocate(*type)
        for number, type in enumerate(branches[0].output_types)
    ]
    blocks = []
    for branch in branches:
        with lowering.inner_block(results) as block:
            arguments |= {position: lowering.read(results[n]) for n, position in reused.items()}
            in_order = [arguments[position] for position in range(len(operands))]
            lowering.assign(results, lowering.run(branch, in_order))
        blocks.append(block)
    lowering.block.append(Switch(choice.parts[0], blocks))
    return [lowering.read(ref) for ref in results]


def _reused_operands(branches: Sequence[Program], operands: Sequence[Formula]) -> dict[int, int]:
    """For each result that is an operand with a few elements changed, that operand's position.

    Such a result takes over the operand's memory, so no two results reuse one operand.
    """
    heirs = {
        position: number
        for branch in branches
        for number, output in enumerate(branch.outputs)
        if (position := _updated_input(branch, output)) is not None and operands[position].domain
    }
    return {number: position for position, number in heirs.items()}


def _updated_input(program: Program, output: Operand) -> int | None:
    """Which input an output is, apart from updates."""
    for equation in reversed(program.equations):
        if equation.primitive.traits.in_place and equation.outputs[0] is output:
            output = equation.operands[0]
    is_input = isinstance(output, Var) and output in program.inputs
    return program.inputs.index(output) if is_input else None
