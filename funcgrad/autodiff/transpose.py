"""Reverse mode's last step: run a linear program backwards."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from ..ir import Operand, Program, Trace, Var, attributed_to, memoized, prune, rebind
from ..ir.flags import Flags, partition, presence, present, spread
from ..primitives import Accumulator


def backpropagate(
    program: Program,
    arguments: Sequence[Operand | Accumulator],
    cotangents: Sequence[Operand | None],
) -> None:
    """Add the outputs' cotangents, pulled back, to those arguments that are accumulators.

    The program is linear in them. Its equations that read none of them are evaluated first.
    """
    values: dict[Var, Any] = dict(zip(program.inputs, arguments, strict=True))

    def read(operands: Sequence[Operand]) -> list[Any]:
        return [values[x] if isinstance(x, Var) else x for x in operands]

    linear = []
    for equation in program.equations:
        operands = read(equation.operands)
        if any(isinstance(x, Accumulator) for x in operands):
            linear.append(equation)
            values.update({y: Accumulator(y.type) for y in equation.outputs})
        else:
            with attributed_to(equation.source):
                values.update(zip(equation.outputs, rebind(equation, operands), strict=True))

    for output, cotangent in zip(read(program.outputs), cotangents, strict=True):
        if cotangent is not None and isinstance(output, Accumulator):
            output.add(cotangent)

    for equation in reversed(linear):
        gathered = [values.pop(y).value for y in equation.outputs]
        if any(cotangent is not None for cotangent in gathered):
            given = gathered if equation.primitive.multiple_results else gathered[0]
            with attributed_to(equation.source):
                equation.rule("transpose")(given, *read(equation.operands), **equation.params)


def separate_sums(
    operands: Sequence[Operand | Accumulator],
) -> tuple[list[Operand], list[Accumulator], Flags]:
    """A `transpose` rule's known operands, its accumulators, and the flags of the latter."""
    known = [x for x in operands if not isinstance(x, Accumulator)]
    sums = [x for x in operands if isinstance(x, Accumulator)]
    return known, sums, tuple(isinstance(x, Accumulator) for x in operands)


class Transposed(NamedTuple):
    program: Program  # (known inputs, held sums, live cotangents) -> live sums
    live: Flags  # which of the linear inputs have a sum


@memoized
def transpose_program(
    program: Program, linear: Flags, live: Flags, held: Flags | None = None
) -> Transposed:
    """Transpose in the `linear` inputs, given cotangents for the `live` outputs.

    `held` flags those linear inputs whose sums start from a given value rather than from zero.
    """
    known_types, linear_types = partition(program.input_types, linear)
    with Trace() as trace:
        known = iter([trace.new_input(type) for type in known_types])
        sums = [
            Accumulator(type, trace.new_input(type) if held and held[k] else None)
            for k, type in enumerate(linear_types)
        ]
        cotangents = [trace.new_input(type) for type in compress(program.output_types, live)]
        arguments = [next(known) if each is None else each for each in spread(sums, linear)]
        backpropagate(program, arguments, spread(cotangents, live))
        totals = [each.value for each in sums]
        derived, _ = trace.finish(present(totals))
    return Transposed(prune(derived), presence(totals))
