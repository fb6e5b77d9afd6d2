"""Partial evaluation of a branch. Its known half saves residuals in extra results, the slots."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from .. import primitives as p
from ..autodiff.partial_eval import PartialEval, Prices, linear_outputs, partial_eval_program
from ..autodiff.residuals import bytes_of
from ..ir import ArrayType, Equation, Operand, evaluate, type_of
from ..ir.dims import tape_of
from ..ir.flags import Flags, partition, spread
from .cond import cond, cond_p, unused
from .loops import highest
from .nesting import Operands, Stages, bind_in_stages
from .scan import Steps, scan

_LARGEST_SLOT = 1024  # bytes
_ONE_ROW = Steps(np.array(1, np.int64))


@cond_p.rule
def _cond_partial_eval(
    equation: Equation, linear: Flags, prices: Prices
) -> tuple[list[Equation], list[Equation]]:
    branches, linear, prices = (
        equation.params["branches"],
        linear[1:],
        (prices and prices[1:]) or None,
    )
    flags = highest(*(linear_outputs(branch, linear, prices) for branch in branches))
    # Each branch chooses its own residuals, since what is around it cannot choose among them.
    parts = [partial_eval_program(x, linear, flags, prices, rematerialise=True) for x in branches]
    count, known_prices = flags.count(False), prices and partition(prices, linear)[0]
    saved = [_saved_types(each, count, known_prices) for each in parts]
    slots, places = _share_slots([list(each.values()) for each in saved])

    def known_stage(operands: list[Operand]) -> Stages:
        known, tangents = partition(operands[1:], linear)

        def forward(k: int) -> Operands:
            available = [*known, *evaluate(parts[k].known, known)]
            given = (_stored(available[at], type) for at, type in saved[k].items())
            own = dict(zip(places[k], given, strict=True))
            filled = [own.get(slot, unused(type)) for slot, type in enumerate(slots)]
            return available[len(known) :][:count] + filled

        def rest(k: int) -> Operands:
            own = {at: results[count + slot] for at, slot in zip(saved[k], places[k], strict=True)}
            available = dict(enumerate([*known, *results[:count]])) | own
            wanted = zip(parts[k].residual_positions, parts[k].linear.input_types, strict=False)
            residuals = [_loaded(available[at], type) for at, type in wanted]
            return evaluate(parts[k].linear, residuals + tangents)

        results = cond(operands[0], [partial(forward, k) for k in range(len(parts))], fresh=True)
        return (
            spread(results, tuple(not flag for flag in flags)),
            lambda: cond(operands[0], [partial(rest, k) for k in range(len(parts))], fresh=True),
        )

    return bind_in_stages(equation, known_stage)


def _saved_types(
    branch: PartialEval, count: int, prices: Sequence[float] | None
) -> dict[int, ArrayType]:
    """The type of each slot that a branch needs, by the position of the residual that it holds.

    In a loop a large residual goes on a tape, so that only the steps that take the branch pay.
    """
    inputs, saved = len(branch.known.inputs), {}
    for at, type in zip(branch.residual_positions, branch.linear.input_types, strict=False):
        price = 0 if prices is None else prices[at] if at < inputs else bytes_of(type)
        if price > _LARGEST_SLOT:
            saved[at] = tape_of(type)
        elif at >= inputs + count:
            saved[at] = type
    return saved


def _stored(x: Operand, slot: ArrayType) -> Operand:
    return x if type_of(x) == slot else scan(lambda *_: [x], [], [], _ONE_ROW)[0]


def _loaded(x: Operand, type: ArrayType) -> Operand:
    return x if type_of(x) == type else scan(lambda _, row: row, [p.zeros(type)], [x], _ONE_ROW)[0]


def _share_slots(saved: list[list[ArrayType]]) -> tuple[list[ArrayType], list[list[int]]]:
    """Results that can hold what any one branch saves, and which of them each branch uses.

    A tape is not shared, so that `vmap` need not merge the branches' rows.
    """
    slots: dict[tuple[ArrayType, int, int], int] = {}
    places = [
        [
            slots.setdefault((type, types[:k].count(type), branch * type.is_tape), len(slots))
            for k, type in enumerate(types)
        ]
        for branch, types in enumerate(saved)
    ]
    return [type for type, _, _ in slots], places
