"""Adding to a function the tests that tell whether its derivative is in doubt at the point."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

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
)
from ..ir.flags import Flags, spread
from ..primitives import Term
from ..primitives.linear import select_p
from ..primitives.ties import standard_p
from .families import (
    Analysis,
    Context,
    Families,
    Findings,
    Flag,
    analyse,
    at_top,
    both,
    either,
    summary_of,
    witnessed,
)
from .witnesses import testimony


def anywhere(mask: Flag) -> Flag:
    return mask if mask is None else p.reduce(mask, "maximum", tuple(range(mask.ndim)))


def watch(program: Program, live: Flags, outputs: Flags) -> Watched:
    """Add two outputs: whether ties leave a doubt, and whether a pole does."""
    return _watch(program, *at_top(program, live, outputs), (False, False, True, True))


def count_ties(program: Program, live: Flags, outputs: Flags) -> Program:
    """The program that counts the singular elements."""
    counting = _watch(program, *at_top(program, live, outputs), None).program
    return prune(counting, counting.outputs[-1:])


class Watched(NamedTuple):
    program: Program  # gives the findings that were wanted after the function's outputs
    originals: dict[Var, Var]  # for a variable of `program`, the original that has its value


@memoized
def _watch(program: Program, live: Families, context: Context, wanted: Flags | None) -> Watched:
    """Add the `wanted` fields of `Findings` to the outputs or, with `None`, a count of all ties."""
    analysis, originals = analyse(program, live, context), dict[Var, Var]()
    needs = _needs(analysis, wanted)
    values: dict[Var, Operand] = {}
    found: dict[int, list[Operand]] = {}
    positions = iter(range(len(program.equations)))

    def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        position, count = next(positions), len(equation.outputs)
        entry = analysis.entries[position] if position in needs else None
        if entry is None or entry.site:
            results = rebind(equation, operands)
        else:
            inner = Context(context.first_order, entry.lineage.is_curved)
            results = _through(equation, operands, entry.live, inner, needs[position])
            results, found[position] = results[:count], results[count:]
        if entry is not None and entry.site:
            terms = (Term(bind(standard_p, x)) for x in (*operands, *results))
            found[position] = [entry.site.test(*terms).operand]
        values.update(zip(equation.outputs, results, strict=True))
        originals.update(zip(results, equation.outputs, strict=True))  # type: ignore[arg-type]
        return results

    with Trace() as trace:
        inputs: list[Operand] = [trace.new_input(type) for type in program.input_types]
        values.update(zip(program.inputs, inputs, strict=True))
        outputs = interpret(program, inputs, apply, lambda array: array)
        for position, mask in _selections(program, found, values).items():
            found[position] = [both(found[position][0], mask)]
        if wanted is None:
            counts = (_count(x) for masks in found.values() for x in masks)
            zero: Operand = p.zeros(INDEX)
            extras = [functools.reduce(p.add, counts, zero)]
        else:
            extras = _combined(analysis, needs, found, wanted)
        derived, _ = trace.finish([*outputs, *extras])
    return Watched(prune(derived), originals)


def _count(mask: Operand) -> Operand:
    return p.reduce(p.convert(mask, INDEX.dtype), "add", tuple(range(mask.ndim)))


def _needs(analysis: Analysis, wanted: Flags | None) -> dict[int, Flags | None]:
    """The entries that bear on the wanted findings, and which of their own findings do."""
    needs: dict[int, Flags | None] = {}
    for family in analysis.families:
        together = summary_of([family], lambda at: analysis.entries[at].possible, lambda x: x)
        positions = [position for group in family for position in group]
        kink, branch, doubt, pole = wanted or (True,) * 4
        ties = sum(any(analysis.entries[at].possible[:2]) for at in positions)
        may_clash = doubt and ties > 1 and bool(together.branch)
        for position in positions:
            asked = kink or may_clash, branch or may_clash, doubt, pole
            own = tuple(map(all, zip(asked, analysis.entries[position].possible, strict=True)))
            if any(own):
                needs[position] = own if wanted else None
    return needs


def _combined(
    analysis: Analysis, needs: dict[int, Any], found: dict[int, list[Operand]], wanted: Flags
) -> list[Operand]:
    def findings(position: int) -> Findings:
        return Findings(*spread(found.get(position, ()), needs.get(position, ())))

    summary = summary_of(analysis.families, findings, anywhere)
    flags = [x for x, is_wanted in zip(summary, wanted, strict=True) if is_wanted]
    return [np.array(False) if x is None else x for x in flags]


def _through(
    equation: Equation,
    operands: list[Operand],
    live: Families,
    context: Context,
    wanted: Flags | None,
) -> list[Operand]:
    """Apply an equation that holds programs, and give their findings after its results."""

    def watched(program: Program) -> Program:
        return _watch(program, live, context, wanted).program

    primitive, params = equation.primitive, equation.params
    if primitive is cond_p:
        return bind(cond_p, *operands, branches=tuple(map(watched, params["branches"])))
    if primitive is solver_p:
        results = rebind(equation, operands)
        each = (
            testimony(witness, _watch(*arguments, wanted).program, operands, results)
            for witness, *arguments in witnessed(equation, live, context)
        )
        merge = either if wanted else p.add
        return results + [functools.reduce(merge, xs) for xs in zip(*each, strict=True)]
    if primitive.traits.custom_rule:
        findings = evaluate(watched(params["program"]), operands)[len(equation.outputs) :]
        return rebind(equation, operands) + findings
    if primitive.traits.call:
        return bind(primitive, *operands, **{**params, "program": watched(params["program"])})

    # (carry, xs) -> (carry, ys) becomes (carry, findings, xs) -> (carry, findings, ys)
    loop = LoopParams.of(params)
    body, total, count = watched(loop.body), len(loop.body.outputs), loop.num_carry
    extras, stop = body.output_types[total:], loop.carry.stop
    types = [*body.input_types[:stop], *extras, *body.input_types[stop:]]

    def step(*inputs: Operand) -> list[Operand]:
        results = evaluate(body, [*inputs[:stop], *inputs[stop + len(extras) :]])
        so_far = map(either if wanted else p.add, inputs[stop:], results[total:])
        return [*results[:count], *so_far, *results[count:total]]

    condition = loop.condition and record(
        lambda *xs: evaluate(params["condition"], xs[:stop]), types
    )
    longer = loop._replace(
        body=record(step, types), num_carry=count + len(extras), condition=condition
    )
    steps, given = loop.operands(operands)
    start = [*steps, *given[:stop], *map(p.zeros, extras), *given[stop:]]
    results = bind(primitive, *start, **longer.as_params())
    return [*results[:count], *results[count + len(extras) :], *results[count:][: len(extras)]]


def _selections(
    program: Program, found: Iterable[int], values: dict[Var, Operand]
) -> dict[int, Operand]:
    """For the elementwise equations whose results only a selection may use, where it does."""
    always = {y for y in program.outputs if isinstance(y, Var)}
    masks: defaultdict[Var, Flag] = defaultdict(lambda: None)
    watched, selections = set(found), {}

    def value(x: Operand) -> Operand:
        return values[x] if isinstance(x, Var) else x

    count = len(program.equations)
    for position in reversed(range(min(watched, default=count), count)):
        equation = program.equations[position]
        traits, mask = equation.primitive.traits, None
        if traits.elementwise and equation.outputs[0] not in always:
            mask = masks[equation.outputs[0]]
            if position in watched and mask is not None:
                selections[position] = mask
        for k, x in enumerate(equation.operands):
            if not isinstance(x, Var) or x in always:
                continue
            own = None
            if equation.primitive is select_p and k:
                condition = Term(value(equation.operands[0]))
                own = (condition if k == 1 else ~condition).operand
            elif traits.selects and has_derivative(x.dtype):
                pair = (Term(bind(standard_p, values[y])) for y in (x, equation.outputs[0]))
                own = operator.eq(*pair).operand
            own = own if mask is None else mask if own is None else both(mask, own)
            if own is None:
                always.add(x)
            elif masks[x] is not own:
                masks[x] = either(masks[x], own)
    return selections
