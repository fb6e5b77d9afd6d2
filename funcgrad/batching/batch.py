"""Batching: run a program on many inputs at once, along a new leading axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..ir import (
    Equation,
    Operand,
    Program,
    Trace,
    evaluate,
    interpret,
    memoized,
    prune,
    rebind,
    record,
)
from ..ir.flags import Flags
from ..primitives import with_batch_axis
from ..primitives.tapes import batched_type

MaybeBatched = tuple[Operand, bool]  # a value, and whether it has the batch axis


class Batched(NamedTuple):
    program: Program
    batched: Flags  # which outputs have the batch axis; the others are alike in every lane


@memoized
def batch_program(program: Program, size: int, batched: Flags) -> Batched:
    """Give the `batched` inputs a leading axis of length `size`."""
    apply = functools.partial(batch_equation, size=size)
    with Trace() as trace:
        return finish_batched(trace, program, size, batched, apply)


def finish_batched(
    trace: Trace,
    program: Program,
    size: int,
    batched: Flags,
    apply: Callable[[Equation, list[MaybeBatched]], list[MaybeBatched]],
) -> Batched:
    """Add the program's inputs to those of `trace`, and record what `apply` makes of it."""
    arguments: list[MaybeBatched] = [
        (trace.new_input(batched_type(x.type, size) if flag else x.type), flag)
        for x, flag in zip(program.inputs, batched, strict=True)
    ]
    results = interpret(prune(program), arguments, apply, lambda array: (array, False))
    derived, _ = trace.finish(x for x, _ in results)
    return Batched(derived, tuple(flag for _, flag in results))


def batch_equation(
    equation: Equation, arguments: list[MaybeBatched], size: int
) -> list[MaybeBatched]:
    operands, flags = [x for x, _ in arguments], [flag for _, flag in arguments]
    if not any(flags):
        return [(result, False) for result in rebind(equation, operands)]
    result = equation.rule("batch")(size, operands, flags, **equation.params)
    if equation.primitive.multiple_results:
        return list(zip(*result, strict=True))
    return [(result, True)]


@memoized
def batch_fully(program: Program, size: int, batched: Flags) -> Program:
    """Batch every output, so that a function and its rule agree on their types."""
    derived, flags = batch_program(program, size, batched)
    return record(
        lambda *inputs: with_batch_axis(size, evaluate(derived, inputs), flags), derived.input_types
    )
