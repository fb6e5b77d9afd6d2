"""How `map_rows` is differentiated and batched."""

from __future__ import annotations

from typing import Any

from ..autodiff.transpose import backpropagate
from ..batching.batch import batch_fully
from ..ir import Operand, Program, bind, type_of
from ..primitives import Accumulator
from ..primitives.shape import or_zeros, zeros
from ..primitives.tapes import map_rows, map_rows_p


@map_rows_p.rule
def _map_rows_jvp(
    primals: list[Operand], tangents: list[Operand | None], *, num_masks: int, **params: Any
) -> tuple[Operand, Operand]:
    changes = [or_zeros(dx, type_of(x)) for x, dx in zip(primals, tangents, strict=True)]
    changes[:num_masks] = primals[:num_masks]
    return (
        bind(map_rows_p, *primals, num_masks=num_masks, **params),
        bind(map_rows_p, *changes, num_masks=num_masks, **params),
    )


@map_rows_p.rule
def _map_rows_transpose(cotangent: Operand, *operands: Any, body: Program, num_masks: int) -> None:
    for position, tape in enumerate(operands):
        if not isinstance(tape, Accumulator):
            continue

        def pull(*given: Operand, position: int = position) -> Operand:
            total = Accumulator(body.input_types[position])
            arguments: list[Any] = [*given[:-1], *map(zeros, body.input_types[num_masks:])]
            arguments[position] = total
            backpropagate(body, arguments, given[-1:])
            return or_zeros(total.value, total.type)

        tape.add(map_rows(pull, *operands[:num_masks], cotangent))


@map_rows_p.rule
def _map_rows_batch(
    size: int, operands: list[Operand], batched: list[bool], *, body: Program, num_masks: int
) -> Operand:
    derived = batch_fully(body, size, tuple(batched))
    return bind(map_rows_p, *operands, body=derived, num_masks=num_masks)
