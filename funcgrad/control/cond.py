"""The branch: run one of several programs of one signature, chosen by an index."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from .. import primitives as p
from ..autodiff.jvp import jvp_program
from ..autodiff.transpose import separate_sums, transpose_program
from ..batching.mask import (
    Kept,
    Masked,
    any_lane,
    batch_by_mask,
    both,
    in_lanes,
    mask_program,
    needs_active_lane,
    select_lanes,
    with_batch_axes,
)
from ..ir import ArrayType, Operand, Primitive, Program, bind, evaluate, type_of
from ..ir.flags import Flags, partition, presence, present, spread
from ..ir.tapes import is_unused, unused_tape
from ..ir.traits import Traits, cost_of_programs
from ..primitives import Accumulator, Term
from ..primitives.tapes import batched_type
from .loops import INDEX, highest
from .nesting import Operands, close, filled

Branches = tuple[Program, ...]

_TRAITS = Traits(cost=cost_of_programs, linear=None, speculatable=True, takes_complex=True)

cond_p = Primitive("cond", _TRAITS, multiple_results=True)
"""Its operands are `(index, *operands)`, and the index is within `branches`."""


def cond(
    index: Operand, branches: Sequence[Callable[[], Operands]], *, fresh: bool = False
) -> list[Operand]:
    """The results of `branches[index]`. They close over what they read, and agree in types.

    The index is a scalar within bounds, or a bool that picks the second branch when true.
    A variable that every branch gives is returned itself, to spare a copy, unless `fresh` is set.
    """
    programs, captured = close([partial(_ignoring_inputs, branch) for branch in branches], [])
    passed = [None] * len(programs[0].outputs) if fresh else _passed_on(programs)
    made = [at is None for at in passed]
    programs = [Program(x.inputs, x.equations, (*compress(x.outputs, made),)) for x in programs]
    results = iter(bind(cond_p, p.convert(index, INDEX.dtype), *captured, branches=(*programs,)))
    return [next(results) if at is None else captured[at] for at in passed]


def _passed_on(branches: Sequence[Program]) -> Kept:
    """For each result, the position of the input that every branch gives as it is, if any."""
    inputs = [{id(x): at for at, x in enumerate(branch.inputs)} for branch in branches]
    return _agreed(
        [own.get(id(y)) for y in x.outputs] for own, x in zip(inputs, branches, strict=True)
    )


def _agreed(branches: Iterable[Sequence[int | None]]) -> Kept:
    return tuple(each[0] if len(set(each)) == 1 else None for each in zip(*branches, strict=True))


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


def unused(type: ArrayType) -> Operand:
    """What a branch gives for a result that only another branch needs."""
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
def _cond_mask(
    size: int,
    active: Operand | None,
    operands: list[Operand],
    batched: Flags,
    *,
    branches: Branches,
) -> tuple[list[Operand], Flags, Kept]:
    index, operands, flags = operands[0], operands[1:], batched[1:]
    if batched[0]:
        results, kept = _select_branches(index, active, branches, operands, flags)
        wanted = (True,) * len(results)
    else:
        derived = [in_lanes(branch, size, flags, active) for branch in branches]
        wanted, kept = (
            highest(*(each.batched for each in derived)),
            _agreed(each.kept for each in derived),
        )

        def run(branch: Masked) -> Operands:
            return with_batch_axes(size, branch(active, operands), branch.batched, wanted)

        results = cond(index, [partial(run, each) for each in derived])
    return results, wanted, tuple(None if at is None else at + 1 for at in kept)


batch_by_mask(cond_p)


def _select_branches(
    index: Operand, active: Operand | None, branches: Branches, operands: Operands, batched: Flags
) -> tuple[list[Operand], Kept]:
    """Run each branch on all lanes, masked, and keep for each lane the results of its own.

    An array that the branches only update passes through them in turn, and needs no selecting.
    """
    size, operands, types = index.size, list(operands), branches[0].output_types
    masked = [mask_program(branch, size, batched) for branch in branches]
    kept = _agreed(each.kept for each in masked)
    kept = tuple(
        at if at is not None and batched[at] and kept.count(at) == 1 else None for at in kept
    )

    def run(branch: Masked, lanes: Operand) -> Operands:
        return p.with_batch_axis(size, branch(lanes, operands), branch.batched)

    def skip() -> list[Operand]:
        pairs = zip(types, kept, strict=True)
        return [
            unused(batched_type(type, size)) if at is None else operands[at] for type, at in pairs
        ]

    merged = skip()
    for k, branch in enumerate(branches):
        lanes = both(active, (Term(index) == k).operand)
        taken = partial(run, masked[k], lanes)
        results = cond(any_lane(lanes), [skip, taken]) if needs_active_lane(branch) else taken()
        for n, (result, output, at) in enumerate(zip(results, branch.outputs, kept, strict=True)):
            if at is not None:
                merged[n] = operands[at] = result
            elif not (type_of(output).is_tape and is_unused(output)):
                merged[n] = select_lanes(lanes, result, merged[n]) if k else result
    return merged, kept
