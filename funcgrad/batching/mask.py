"""Batching in which some lanes are inactive: an untaken branch, or a loop that has finished."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Primitive,
    Program,
    Trace,
    Var,
    evaluate,
    memoized,
    rebind,
    record,
    type_of,
)
from ..ir.flags import Flags
from ..ir.tapes import is_unused
from ..ir.traits import is_speculatable
from ..primitives.check import check_p
from ..primitives.elementwise import Term, where
from ..primitives.indexing import scatter_p
from ..primitives.slicing import update_p
from ..primitives.tapes import map_rows
from .batch import MaybeBatched, batch_equation, batch_program, finish_batched

Kept = tuple[int | None, ...]
"""For each result, the position of the operand that it equals in the inactive lanes, if any."""

_FLAG = ArrayType((), np.dtype(bool))
_SMALL_SHARE = 0.25  # of an array, which it is cheaper to mask than to select the whole


class Masked(NamedTuple):
    """A batched program. If it has a mask, that is its first input."""

    program: Program
    batched: Flags
    kept: Kept

    def __call__(self, active: Operand | None, operands: Sequence[Operand]) -> list[Operand]:
        return evaluate(self.program, operands if active is None else [active, *operands])


def needs_active_lane(program: Program) -> bool:
    """Whether the masked program must be skipped when no lane is active."""
    return not all(each.primitive is check_p or is_speculatable(each) for each in program.equations)


def in_lanes(program: Program, size: int, batched: Flags, active: Operand | None) -> Masked:
    """The program batched for the `active` lanes or, with `None`, for all."""
    if active is not None:
        return mask_program(program, size, batched)
    return Masked(*batch_program(program, size, batched), (None,) * len(program.outputs))


@memoized
def mask_program(program: Program, size: int, batched: Flags) -> Masked:
    """Like `batch_program`, with a first input that flags the active lanes.

    The other lanes pass every check, and their results mean nothing unless they are `kept`. Loops
    and branches take the mask in. Any other equation that is not speculatable (a factorisation, a
    callback) gets an active lane's operands there.
    """
    origins: dict[Var, int | None] = {x: k for k, x in enumerate(program.inputs)}

    def origin(x: Operand) -> int | None:
        return origins.get(x) if isinstance(x, Var) else None

    def apply(equation: Equation, arguments: list[MaybeBatched]) -> list[MaybeBatched]:
        primitive = equation.primitive
        operands, flags = [x for x, _ in arguments], tuple(flag for _, flag in arguments)
        if primitive is check_p:
            (holds,) = p.with_batch_axis(size, operands, flags)
            rebind(equation, [select_lanes(active, holds, p.full(type_of(holds), True))])
            return []
        if any(flags) and hasattr(primitive, "mask"):
            results, flags, kept = primitive.mask(size, active, operands, flags, **equation.params)
            for y, at in zip(equation.outputs, kept, strict=True):
                origins[y] = None if at is None else origin(equation.operands[at])
            return list(zip(results, flags, strict=True))
        if any(flags) and _is_small_update(equation) and origin(equation.operands[0]) is not None:
            origins[equation.outputs[0]] = origin(equation.operands[0])
            update = batch_program(_conditional(equation), size, (True, *flags)).program
            return [(*evaluate(update, [active, *operands]), True)]  # type: ignore[list-item]
        if not is_speculatable(equation):
            arguments = [
                (_safe_operand(active, equation, k, x) if flag else x, flag)
                for k, (x, flag) in enumerate(arguments)
            ]
        return batch_equation(equation, arguments, size)

    with Trace() as trace:
        active = trace.new_input(ArrayType((size,), _FLAG.dtype))
        derived = finish_batched(trace, program, size, batched, apply)
    return Masked(*derived, tuple(map(origin, program.outputs)))


def _is_small_update(equation: Equation) -> bool:
    if equation.primitive not in (scatter_p, update_p):
        return False
    base, values, *_ = equation.operands
    return values.size <= _SMALL_SHARE * base.size


def _conditional(update: Equation) -> Program:
    """The update with a flag before its operands. Where that is false, it changes nothing."""
    params = update.params

    def apply(holds: Operand, base: Operand, values: Operand, *indices: Operand) -> list[Operand]:
        if params["mode"] == "add":
            idle: Operand = p.full(type_of(values), -0.0)  # adding 0.0 would change a -0.0
        elif indices:
            idle = p.gather(base, indices, params["axes"])
        else:
            idle = p.take_window(base, params["window"])
        return rebind(
            update, [base, p.select(p.broadcast(holds, values.shape), values, idle), *indices]
        )

    return record(apply, [_FLAG, *map(type_of, update.operands)])


def both(active: Operand | None, others: Operand) -> Operand:
    """The lanes that are active, and are among the others too."""
    return others if active is None else (Term(active) & Term(others)).operand


def select_lanes(active: Operand, chosen: Operand, otherwise: Operand) -> Operand:
    if type_of(chosen).is_tape:
        used = [x for x in (chosen, otherwise) if not is_unused(x)] or [chosen]
        return used[0] if len(used) == 1 else map_rows(select_lanes, active, *used)
    column = p.reshape(active, active.shape + (1,) * (chosen.ndim - 1))
    return p.select(p.broadcast(column, chosen.shape), chosen, otherwise)


def any_lane(active: Operand) -> Operand:
    return p.reduce(active, "maximum", (0,))


def with_batch_axes(
    size: int, operands: Sequence[Operand], batched: Sequence[bool], wanted: Flags
) -> list[Operand]:
    """Give the `wanted` operands the batch axis that the `batched` ones have."""
    as_they_are = [has or not wants for has, wants in zip(batched, wanted, strict=True)]
    return p.with_batch_axis(size, operands, as_they_are)


def _safe_operand(active: Operand, equation: Equation, position: int, x: Operand) -> Operand:
    """A solver's linear operand may be a tangent, which must stay linear. Zero is safe for it."""
    traits = equation.primitive.traits
    if traits.custom_rule and traits.linear and traits.linear(equation, {position}):
        return select_lanes(active, x, p.zeros(type_of(x)))
    return _borrow(active, x)


def _borrow(active: Operand, x: Operand) -> Operand:
    """`x`, with an active lane's values, and no derivative, in the inactive lanes."""
    if not x.size:
        return x
    lanes = where(Term(active), Term(p.iota(active.shape)), 0)
    lender = p.gather(p.stop_gradient(x), [p.reduce(lanes.operand, "maximum", (0,))], (0,))
    return select_lanes(active, x, p.broadcast(lender, x.shape))


def batch_by_mask(primitive: Primitive) -> None:
    """Give a primitive the `batch` rule that is its `mask` rule with every lane active."""

    def batch(size: int, operands: list[Operand], batched: list[bool], **params: Any) -> Any:
        return primitive.mask(size, None, operands, tuple(batched), **params)[:2]

    primitive.batch = batch
