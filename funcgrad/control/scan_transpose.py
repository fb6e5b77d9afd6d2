"""The transpose of a linear scan, which is a scan in the other direction."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff.transpose import Transposed, separate_sums, transpose_program
from ..ir import ArrayType, Operand, Var, evaluate
from ..ir.dtypes import sum_dtype
from ..ir.flags import Flags, partition, presence, present, spread
from ..primitives import Accumulator, Term
from .counters import counters
from .loops import LoopParams, fixed_point
from .nesting import Operands, filled
from .scan import Steps, scan, scan_p

_LARGEST_WIDENED = 16  # a larger sum may be updated in a few places, and must stay as it is


@scan_p.rule
def _scan_transpose(
    cotangents: list[Operand | None], count: Operand, *operands: Any, **params: Any
) -> None:
    # The loop carries the constants' sums, which it updates in place, and counts backwards:
    # (counters, sums, cotangents of carry; known xs, cotangents of ys) -> (the same; of linear xs)
    loop = LoopParams(**params)
    constants, carry, xs = loop.inputs(operands)
    known_constants, constant_sums, constant_flags = separate_sums(constants)
    known_xs, x_sums, x_flags = separate_sums(xs)
    ends, rows = loop.outputs(cotangents)
    lasts, strides = _counting_down(loop, count, operands)

    # Any other carry is linear, even where it starts from a known zero.
    carry_flags = tuple(position not in lasts for position in range(len(carry)))
    linear = (*constant_flags, *carry_flags, *x_flags)
    carry, ends = partition(carry, carry_flags)[1], partition(ends, carry_flags)[1]
    types = partition(loop.body.input_types[loop.carry], carry_flags)[1]
    first, last = len(constant_sums), len(constant_sums) + len(carry)
    sum_types = [_sum_type(each.type, loop.length) for each in constant_sums]
    in_place = tuple(x.type == type for x, type in zip(constant_sums, sum_types, strict=True))
    held = in_place + (False,) * (len(carry) + len(x_sums))

    def transposed(live: Flags) -> Transposed:
        given = tuple(map(bool, spread(live, carry_flags))) + presence(rows)
        return transpose_program(loop.body, linear, given, held)

    live = fixed_point(presence(ends), lambda live: transposed(live).live[first:last])
    body = transposed(live)

    def step(state: list[Operand], given: list[Operand]) -> Operands:
        counts, sums = state[: len(lasts)], state[len(lasts) :][:first]
        arguments = [*known_constants, *counts, *given[: len(known_xs)]]
        arguments += [*partition(sums, in_place)[1], *state[len(lasts) + first :]]
        totals = spread(evaluate(body.program, arguments + given[len(known_xs) :]), body.live)
        for k, total in enumerate(totals[:first]):
            if total is not None:
                sums[k] = total if in_place[k] else p.add(sums[k], p.convert(total, sums[k].dtype))
        carried = filled(totals[first:last], types, live)
        return [*map(p.add, counts, strides), *sums, *carried, *present(totals[last:])]

    so_far = [x.take() if flag else None for x, flag in zip(constant_sums, in_place, strict=True)]
    start = [*lasts.values(), *filled(so_far + ends, sum_types + types, (True,) * first + live)]
    steps = Steps.of(loop, count)._replace(reverse=not loop.reverse)
    results = scan(step, start, known_xs + present(rows), steps)[len(lasts) :]
    totals = spread(results, (True,) * first + live + body.live[last:])
    for each, total in zip([*constant_sums, *carry, *x_sums], totals, strict=True):
        if total is not None and isinstance(each, Accumulator):
            each.add(p.convert(total, each.dtype))


def _counting_down(
    loop: LoopParams, count: Operand, operands: Operands
) -> tuple[dict[int, Operand], list[Operand]]:
    """Each counter at the last step, by its position in the carry, and their strides back."""
    given = dict(zip(loop.body.inputs, operands, strict=True))
    lasts, strides = {}, []
    for position, stride in counters(loop).items():
        stride = given[stride] if isinstance(stride, Var) else stride
        first = Term(operands[loop.carry][position])
        lasts[position] = (first + (Term(count) - 1) * Term(stride)).operand
        strides.append(p.negative(stride) if isinstance(stride, Var) else np.asarray(-stride))
    return lasts, strides


def _sum_type(type: ArrayType, length: int | None) -> ArrayType:
    """The type in which the steps add up a constant's cotangent."""
    if type.is_tape or type.size > _LARGEST_WIDENED:
        return type
    return type._replace(dtype=sum_dtype(type.dtype, sys.maxsize if length is None else length))
