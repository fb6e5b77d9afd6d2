"""Adding to a function the tests that tell whether its derivative is in doubt at the point."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from .. import primitives as p
from ..control import cond_p
from ..control.loops import INDEX, LoopParams
from ..control.solver.primitive import solver_p
from ..ir import (
    Equation,
    Operand,
    Program,
    Trace,
    Var,
    bind,
    evaluate,
    has_derivative,
    interpret,
    memoized,
    prune,
    rebind,
    record,
    type_of,
)
from ..ir.flags import Flags, spread
from ..primitives import Term
from ..primitives.contraction import contract_p
from ..primitives.ties import refinement_p, standard_p
from .families import Analysis, Context, Entry, Scope, analyse, at_top, summary_of, witnessed
from .findings import Findings, Flag, any_of, anywhere, both, either, when
from .motion import Motion, as_mask
from .selections import where_selected
from .witnesses import testimony

Wanted = Flags | None
"""Which fields of `Findings` or, with `None`, a count of all ties."""

_SINGULAR = (False, False, True, True, True)
_FLAG = type_of(as_mask(None))


def watch(program: Program, live: Flags, outputs: Flags) -> Watched:
    """Add three outputs: whether ties clash, and whether it met a doubt, or a pole."""
    return _watch(program, at_top(program, live, outputs), _Request(_SINGULAR))


def count_ties(program: Program, live: Flags, outputs: Flags) -> Program:
    """Add an output: a weighted count of the singular elements."""
    return _watch(program, at_top(program, live, outputs), _Request(None)).program


def count_any_ties(program: Program) -> Program:
    """Only that count, for the elements that a derivative of any order in any input could meet."""
    live = tuple(has_derivative(x.dtype) for x in program.inputs)
    scope = at_top(program, live, (True,) * len(program.outputs))
    counted = _watch(program, scope._replace(context=Context(first_order=False)), _Request(None))
    return prune(counted.program, counted.program.outputs[-1:])


class Watched(NamedTuple):
    program: Program  # (inputs, masks of motion) -> (outputs, masks of motion, findings)
    originals: dict[Var, Var]  # for a variable of `program`, the original that has its value


class _Request(NamedTuple):
    wanted: Wanted
    masked: Flags = ()  # the inputs that come with a mask of motion; the others may all move
    reported: Flags = ()  # the outputs that get one


@memoized
def _watch(program: Program, scope: Scope, request: _Request) -> Watched:
    analysis, originals, wanted = analyse(program, scope), dict[Var, Var](), request.wanted
    needs = _needs(analysis, wanted)
    values: dict[Var, Operand] = {}
    found: dict[int, list[Flag]] = {}
    positions = iter(range(len(program.equations)))
    # The positions whose ties count only where their operands can move.
    tied = {at for at, own in needs.items() if own and any(Findings(*own).ties)}
    motion = Motion(values) if tied or any(request.reported) else None

    def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        position = next(positions)
        entry = analysis.entries.get(position)
        if entry and entry.scope and (position in needs or (motion and _carries(equation))):
            own = needs.get(position, (False,) * len(Findings._fields))
            results, found[position] = _through(equation, operands, entry.scope, own, motion)
            values.update(zip(equation.outputs, results, strict=True))
        else:
            results = rebind(equation, operands)
            values.update(zip(equation.outputs, results, strict=True))
            is_tested = position in needs or (motion and _may_flip(equation, entry))
            ties = _tested(equation, entry, values) if entry and is_tested else None
            ties = _as_flags(ties) if wanted and ties is not None else ties
            moving = motion and motion.follow(equation, ties)
            if position in needs:
                found[position] = [moving if position in tied else ties]
        originals.update(zip(results, equation.outputs, strict=True))  # type: ignore[arg-type]
        return results

    def summary(found: dict[int, list[Flag]]) -> Findings:
        def findings(at: int) -> Findings:
            return Findings(*spread(found.get(at, ()), needs.get(at) or ()))

        return summary_of(analysis.families, findings, anywhere)

    def moving_ties(motion: Motion) -> list[Operand]:
        """The flags of ties again, now leaving out those that a matrix's rows of zeros pin."""
        closer, again = Motion(values, through_products=True), dict(found)
        is_finer = False
        closer.masks.update((x, motion.of(x)) for x in program.inputs)
        for position, equation in enumerate(program.equations[: max(tied) + 1]):
            entry = analysis.entries.get(position)
            if entry and entry.scope:
                closer.masks.update((y, motion.of(y)) for y in equation.outputs)
            elif entry and position in tied:
                ties = _as_flags(_tested(equation, entry, values))
                again[position] = [closer.follow(equation, ties)]
                is_finer |= again[position][0] is not ties
            elif entry and _may_flip(equation, entry):
                closer.follow(equation, _as_flags(_tested(equation, entry, values)))
            else:
                closer.follow(equation, None)
        # Reading the values again would keep the compiler from fusing them away.
        findings = summary(again) if is_finer else Findings(True, True, True)
        return [*map(as_mask, compress(findings[:3], wanted or ()))]

    with Trace() as trace:
        inputs: list[Operand] = [trace.new_input(type) for type in program.input_types]
        values.update(zip(program.inputs, inputs, strict=True))
        masks = {x: trace.new_input(_FLAG) for x in compress(program.inputs, request.masked)}
        if motion:
            motion.masks.update(dict.fromkeys(compress(program.inputs, scope.inputs), True) | masks)
        outputs = interpret(program, inputs, apply, lambda array: array)
        for position, mask in where_selected(program, found, values).items():
            found[position] = [both(found[position][0], mask)]
        if wanted is None:
            counts = (
                (Term(_count(x)) * _weight(at, analysis.entries[at])).operand
                for at, each in found.items()
                for x in each
            )
            zero: Operand = p.zeros(INDEX)
            extras = [functools.reduce(p.add, counts, zero)]
        else:
            flags = [*compress(summary(found), wanted)]
            first = flags[: sum(wanted[:3])]
            before = program.equations[: max(tied, default=0)]
            if motion and any(x.primitive is contract_p for x in before):
                met, none = as_mask(any_of(first)), [as_mask(None)] * len(first)
                moving = when(met, lambda: moving_ties(motion), none)
                flags[: len(first)] = map(both, first, (bind(refinement_p, x) for x in moving))
            reported = compress(program.outputs, request.reported)
            extras = [*map(as_mask, [*(motion and motion.of(y) for y in reported), *flags])]
        derived, _ = trace.finish([*outputs, *extras])
    return Watched(prune(derived), originals)


def _may_flip(equation: Equation, entry: Entry | None) -> bool:
    """Whether it is a test that can tie. There what it selects can move, whatever it is now."""
    return bool(entry and entry.site and any(entry.possible)) and equation.outputs[0].dtype == bool


def _tested(equation: Equation, entry: Entry, values: dict[Var, Operand]) -> Operand:
    """The mask of its singular elements, or their number in each element."""
    assert entry.site is not None
    given = (
        values[x] if isinstance(x, Var) else x for x in (*equation.operands, *equation.outputs)
    )
    mask: Operand = entry.site.test(*(Term(bind(standard_p, x)) for x in given)).operand
    return mask


def _as_flags(ties: Operand) -> Operand:
    return p.convert(ties, _FLAG.dtype)


def _count(mask: Operand) -> Operand:
    return p.reduce(p.convert(mask, INDEX.dtype), "add", tuple(range(mask.ndim)))


def _weight(position: int, entry: Entry) -> int:
    """Weights differ a little, so that ties gained at one site hide none lost at another."""
    return 127 + position % 61 if entry.site else 1


def _needs(analysis: Analysis, wanted: Wanted) -> dict[int, Wanted]:
    """The entries that bear on the wanted findings, and which of their own findings do."""
    needs: dict[int, Wanted] = {}
    for family in analysis.families:
        together = summary_of([family], lambda at: analysis.entries[at].possible, lambda x: x)
        positions = [position for group in family for position in group]
        kink, branch, clash, doubt, pole = wanted or (True,) * len(Findings._fields)
        ties = sum(any(analysis.entries[at].possible[:2]) for at in positions)
        may_clash = clash and ties > 1 and bool(together.branch)
        for position in positions:
            asked = kink or may_clash, branch or may_clash, clash, doubt, pole
            own = tuple(map(all, zip(asked, analysis.entries[position].possible, strict=True)))
            if any(own):
                needs[position] = own if wanted else None
    return needs


def _is_number(x: Operand) -> bool:
    """Only a scalar takes its mask of motion into or out of a program, since that is cheap."""
    return not x.shape and has_derivative(x.dtype) and not type_of(x).is_tape


def _carries(equation: Equation) -> bool:
    """Whether masks of motion pass through its programs."""
    is_closed = equation.primitive is solver_p or equation.primitive.traits.custom_rule
    return not is_closed and any(map(_is_number, equation.outputs))


def _through(
    equation: Equation, operands: list[Operand], scope: Scope, wanted: Wanted, motion: Motion | None
) -> tuple[list[Operand], list[Flag]]:
    """Apply an equation that holds programs, and give their findings too."""
    primitive, params, count = equation.primitive, equation.params, len(equation.outputs)
    if motion:
        motion.masks.update(dict.fromkeys(equation.outputs, True))
    if primitive is solver_p:
        results = rebind(equation, operands)
        testimonies = (
            testimony(x, _watch(x.function, each, _Request(wanted)).program, operands, results)
            for x, each in witnessed(equation, scope)
        )
        merge = either if wanted else p.add
        return results, [functools.reduce(merge, xs) for xs in zip(*testimonies, strict=True)]
    if primitive.traits.custom_rule:
        watched = _watch(params["program"], scope, _Request(wanted)).program
        return rebind(equation, operands), evaluate(watched, operands)[count:]
    if not (primitive is cond_p or primitive.traits.call):
        return _through_loop(equation, operands, scope, wanted, motion)

    given = equation.operands[primitive is cond_p :]
    masked, reported = (
        tuple(map(_is_number, xs)) if motion else () for xs in (given, equation.outputs)
    )
    request = _Request(wanted, masked, reported)
    programs = tuple(_watch(each, scope, request).program for each in equation.subprograms())
    changed = {"branches": programs} if primitive is cond_p else {"program": programs[0]}
    masks = [as_mask(motion and motion.of(x)) for x in compress(given, masked)]
    results = bind(primitive, *operands, *masks, **{**params, **changed})
    if motion:
        decides = motion.of(equation.operands[0]) if primitive is cond_p else None
        pairs = zip(compress(equation.outputs, reported), results[count:], strict=False)
        motion.masks.update((y, either(mask, decides)) for y, mask in pairs)
    return results[:count], results[count + sum(reported) :]


def _through_loop(
    equation: Equation, operands: list[Operand], scope: Scope, wanted: Wanted, motion: Motion | None
) -> tuple[list[Operand], list[Flag]]:
    """(carry, xs) -> (carry, ys) becomes (carry, extras, xs) -> (carry, extras, ys).

    The extras are the carry's masks of motion, and then the findings so far. For clashes between
    steps they end with a count of the steps that tie, which can be summed in any order.
    """
    loop = LoopParams.of(equation.params)
    total, count, stop = len(loop.body.outputs), loop.num_carry, loop.carry.stop
    possible, asked = analyse(loop.body, scope).possible, wanted
    spans_steps = bool(wanted and Findings(*wanted).clash and possible.branch)
    if wanted and spans_steps:
        asked = bool(possible.kink), True, *wanted[2:]
    first = loop.inputs(loop.operands(equation.operands)[1])[1]
    reported = tuple(bool(motion) and _is_number(x) for x in first) + (False,) * (total - count)
    masked = (False,) * loop.num_constants + reported[:count]
    body = _watch(loop.body, scope, _Request(asked, masked, reported)).program
    masks = [as_mask(motion and motion.of(x)) for x in compress(first, reported)]
    extras = [
        *masks,
        *map(p.zeros, body.output_types[total + len(masks) :] + [INDEX] * spans_steps),
    ]
    own = loop.body.input_types
    types = [*own[:stop], *map(type_of, extras), *own[stop:]]

    def step(*inputs: Operand) -> list[Operand]:
        rest = inputs[stop + len(extras) :]
        results = evaluate(body, [*inputs[:stop], *rest, *inputs[stop:][: len(masks)]])
        before, now = inputs[stop + len(masks) :], results[total + len(masks) :]
        so_far = [*map(either if wanted else p.add, before, now)]
        if spans_steps:
            ties = any_of(spread(now, asked or ())[:2])
            so_far.append(p.add(before[len(now)], _count(ties)))
        return [*results[:count], *results[total:][: len(masks)], *so_far, *results[count:total]]

    condition = loop.condition and record(
        lambda *xs: evaluate(equation.params["condition"], xs[:stop]), types
    )
    longer = loop._replace(
        body=record(step, types), num_carry=count + len(extras), condition=condition
    )
    steps, given = loop.operands(operands)
    start = [*steps, *given[:stop], *extras, *given[stop:]]
    results = bind(equation.primitive, *start, **longer.as_params())
    flags = results[count + len(masks) : count + len(extras)]
    if motion:
        motion.masks.update(
            zip(compress(equation.outputs, reported), results[count:], strict=False)
        )
    if spans_steps:
        findings = Findings(*spread(flags, asked or ()))
        clash = both(findings.branch, (Term(flags[-1]) > 1).operand)
        flags = [*compress(findings.or_else(Findings(clash=clash)), wanted or ())]
    return [*results[:count], *results[count + len(extras) :]], flags
