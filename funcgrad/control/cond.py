"""The branch: run one of several programs of one signature, chosen by an index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import primitives as p
from ..autodiff.jvp import jvp_program
from ..autodiff.partial_eval import Prices, linear_outputs, partial_eval_program
from ..autodiff.transpose import separate_sums, transpose_program
from ..batching.batch import batch_program
from ..batching.mask import any_lane, evaluate_masked, needs_active_lane, select_lanes
from ..ir import ArrayType, Equation, Operand, Primitive, Program, bind, evaluate, type_of
from ..ir.flags import Flags, partition, presence, present, spread
from ..ir.tapes import is_unused, unused_tape
from ..ir.traits import Traits, cost_of_programs
from ..primitives import Accumulator, Term
from ..primitives.tapes import batched_type
from .loops import INDEX, highest
from .nesting import Operands, Stages, bind_in_stages, close, filled

Branches = tuple[Program, ...]

_TRAITS = Traits(cost=cost_of_programs, linear=None, speculatable=True, takes_complex=True)

cond_p = Primitive("cond", _TRAITS, multiple_results=True)
"""Its operands are `(index, *operands)`, and the index is within `branches`."""


def cond(index: Operand, branches: Sequence[Callable[[], Operands]]) -> list[Operand]:
    """The results of `branches[index]`. They close over what they read, and agree in types.

    The index is a scalar within bounds, or a bool that picks the second branch when true.
    """
    programs, captured = close([partial(_ignoring_inputs, branch) for branch in branches], [])
    return bind(cond_p, p.convert(index, INDEX.dtype), *captured, branches=tuple(programs))


def _ignoring_inputs(branch: Callable[[], Operands], _: Operands) -> Operands:
    return branch()


@cond_p.rule
def _cond_infer(index: ArrayType, *types: ArrayType, branches: Branches) -> list[ArrayType]:
    results = branches[0].output_types
    assert index == INDEX, index
    for branch in branches:
        assert (branch.input_types, branch.output_types) == (list(types), results), branches
    return results


@cond_p.rule
def _cond_evaluate(index: Any, *arrays: Any, branches: Branches) -> list[Operand]:
    return evaluate(branches[int(index)], arrays)


@cond_p.rule
def _cond_jvp(
    primals: list[Operand], tangents: list[Operand | None], *, branches: Branches
) -> tuple[list[Operand], list[Operand | None]]:
    jvps = [jvp_program(branch, presence(tangents[1:])) for branch in branches]
    live, types = highest(*(jvp.live for jvp in jvps)), branches[0].output_types

    def run(program: Program, own: Flags) -> Operands:
        results = evaluate(program, [*primals[1:], *present(tangents)])
        return results[: len(types)] + filled(spread(results[len(types) :], own), types, live)

    results = cond(primals[0], [partial(run, jvp.program, jvp.live) for jvp in jvps])
    return results[: len(types)], spread(results[len(types) :], live)


@cond_p.rule
def _cond_partial_eval(
    equation: Equation, linear: Flags, prices: Prices
) -> tuple[list[Equation], list[Equation]]:
    branches, linear = equation.params["branches"], linear[1:]
    # Each branch chooses its own residuals, since what is around it cannot choose among them.
    prices = prices[1:] if prices else (0.0,) * len(linear)
    flags = highest(*(linear_outputs(branch, linear, prices) for branch in branches))
    parts = [partial_eval_program(branch, linear, flags, prices) for branch in branches]
    count = flags.count(False)
    slots, places = _share_slots([each.known.output_types[count:] for each in parts])

    def known_stage(operands: list[Operand]) -> Stages:
        known, tangents = partition(operands[1:], linear)

        def forward(k: int) -> Operands:
            results = evaluate(parts[k].known, known)
            saved = dict(zip(places[k], results[count:], strict=True))
            return results[:count] + [saved.get(at, _unused(type)) for at, type in enumerate(slots)]

        def rest(k: int) -> Operands:
            own = results[:count] + [results[count + at] for at in places[k]]
            return evaluate(parts[k].linear, parts[k].residuals(known, own) + tangents)

        results = cond(operands[0], [partial(forward, k) for k in range(len(parts))])
        return (
            spread(results, tuple(not flag for flag in flags)),
            lambda: cond(operands[0], [partial(rest, k) for k in range(len(parts))]),
        )

    return bind_in_stages(equation, known_stage)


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


def _unused(type: ArrayType) -> Operand:
    return unused_tape(type) if type.is_tape else p.zeros(type)


@cond_p.rule
def _cond_transpose(
    cotangents: list[Operand | None],
    index: Operand,
    *operands: Operand | Accumulator,
    branches: Branches,
) -> None:
    known, sums, linear = separate_sums(operands)
    held = [each.take() for each in sums]  # they go in, so that a small update stays one
    transposed = [
        transpose_program(branch, linear, presence(cotangents), presence(held))
        for branch in branches
    ]
    live = highest(*(each.live for each in transposed))

    def run(program: Program, own: Flags) -> Operands:
        totals = evaluate(program, [*known, *present(held), *present(cotangents)])
        return filled(spread(totals, own), [each.type for each in sums], live)

    totals = cond(index, [partial(run, *each) for each in transposed])
    for each, total in zip(partition(sums, live)[1], totals, strict=True):
        each.add(total)


@cond_p.rule
def _cond_batch(
    size: int, operands: list[Operand], batched: list[bool], *, branches: Branches
) -> tuple[list[Operand], Flags]:
    index, operands, flags = operands[0], operands[1:], tuple(batched[1:])
    if batched[0]:
        results = _select_branches(index, branches, operands, flags)
        return results, (True,) * len(results)
    derived = [batch_program(branch, size, flags) for branch in branches]
    wanted = highest(*(each.batched for each in derived))

    def run(program: Program, own: Flags) -> Operands:
        return with_batch_axes(size, evaluate(program, operands), own, wanted)

    return cond(index, [partial(run, *each) for each in derived]), wanted


def with_batch_axes(
    size: int, operands: Operands, batched: Sequence[bool], wanted: Flags
) -> list[Operand]:
    """Give the `wanted` operands the batch axis that the `batched` ones have."""
    as_they_are = [has or not wants for has, wants in zip(batched, wanted, strict=True)]
    return p.with_batch_axis(size, operands, as_they_are)


def _select_branches(
    index: Operand, branches: Branches, operands: Operands, batched: Flags
) -> list[Operand]:
    """Run each branch on all lanes, masked, and keep for each lane the results of its own."""
    nothing = [_unused(batched_type(type, index.size)) for type in branches[0].output_types]
    merged: list[Operand] = []
    for k, branch in enumerate(branches):
        active = (Term(index) == k).operand
        run = partial(evaluate_masked, branch, active, operands, batched)
        skips = needs_active_lane(branch)
        results = cond(any_lane(active), [lambda: nothing, run]) if skips else run()
        for at, output in enumerate(branch.outputs):  # which the cond above has hidden
            if type_of(output).is_tape and is_unused(output):
                results[at] = nothing[at]
        merged = list(map(partial(select_lanes, active), results, merged)) if k else results
    return merged
