"""Adding to a function the tests that tell whether its derivative is in doubt at the point.

A pole or an equality always leaves a doubt. Other ties do where they may cancel: a ReLU alone has
a true kink, and its convention stands, but `sign(x) * abs(x)` is smooth. So ties are compared only
within a family, whose operands come from one array by cheap operations. A matrix product starts a
new one, which keeps the layers of a network apart. At higher orders one kink is enough.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..control import cond_p, scan_p, while_p
from ..control.custom.rules import Rule
from ..control.loops import LoopParams, highest
from ..ir import (
    ArrayType,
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
from ..ir.flags import Flags, presence, present, spread
from ..primitives import Term
from ..primitives.linear import select_p, stop_gradient_p
from ..primitives.ties import point_p, standard_p
from .sites import Kind, Site, may_be_singular, site_of

_MOST_BITS = 1021  # beyond so many, arrays share bits, and so seem related

Families = tuple[int, ...]
"""For each input of a program, the number of its family, or 0 if it is not differentiated."""

Flag = Any  # `None` if it cannot hold. Otherwise a boolean operand or, in the analysis, `True`.


class Findings(NamedTuple):
    kink: Flag = None
    branch: Flag = None  # or a kink that follows another
    doubt: Flag = None
    pole: Flag = None

    def beside(self, other: Findings) -> Findings:
        clash = _either(
            _both(self.branch, _either(other.kink, other.branch)), _both(self.kink, other.branch)
        )
        return self.or_else(other).or_else(Findings(doubt=clash))

    def or_else(self, other: Findings) -> Findings:
        return Findings(*map(_either, self, other))


def _either(x: Flag, y: Flag) -> Flag:
    if x is None or y is None or x is True:
        return y if x is None else x
    return (Term(x) | Term(y)).operand


def _both(x: Flag, y: Flag) -> Flag:
    if x is None or y is None:
        return None
    return x if x is True else (Term(x) & Term(y)).operand


def anywhere(mask: Flag) -> Flag:
    return mask if mask is None else p.reduce(mask, "maximum", tuple(range(mask.ndim)))


class _Lineage(NamedTuple):
    """Where a differentiated value comes from. The sets of arrays are bits."""

    family: int  # by way of cheap operations
    aligned: int  # by way of elementwise ones
    is_kinked: bool = False
    is_curved: bool = False  # if so, it may touch a threshold without crossing it


class _Entry(NamedTuple):
    """An equation that may be singular, or that holds programs that may be."""

    lineage: _Lineage
    possible: Findings
    site: Site | None
    live: Families  # for the inputs of its programs


class _Analysis(NamedTuple):
    entries: dict[int, _Entry]  # by position
    families: list[list[list[int]]]  # their positions, in groups whose elements correspond
    possible: Findings
    live: Flags  # for the outputs


class Context(NamedTuple):
    first_order: bool
    is_curved: bool = False
    outputs: Flags | None = None  # those that are differentiated, if not all


def _components(members: Iterable[int], bits: Callable[[int], int]) -> list[list[int]]:
    """Group the members whose sets overlap."""
    groups: dict[int, list[int]] = {}
    for member in members:
        union, group = bits(member), [member]
        for overlapping in [each for each in groups if each & union]:
            earlier = groups.pop(overlapping)
            earlier += group
            union, group = union | overlapping, earlier
        groups[union] = group
    return list(groups.values())


@memoized
def _analyse(program: Program, live: Families, context: Context) -> _Analysis:
    bits = (1 << k % _MOST_BITS for k in itertools.count(len(live) + 1))
    lineages = {
        x: _Lineage(1 << family % _MOST_BITS, next(bits), is_curved=context.is_curved)
        for x, family in zip(program.inputs, live, strict=True)
        if family
    }
    entries: dict[int, _Entry] = {}
    for position, equation in _needed(program, context.outputs):
        given = [lineages.get(x) if isinstance(x, Var) else None for x in equation.operands]
        sources = present(given)
        if not sources and not context.first_order and _holds_point(equation):
            sources = [_Lineage(next(bits), next(bits))]
        if not sources:
            continue
        columns = zip(*sources, strict=True)
        lineage = _Lineage(*(functools.reduce(operator.or_, column) for column in columns))
        entry, results = _entry_for(equation, given, lineage, context)
        if entry is not None:
            entries[position] = entry
            lineage = lineage._replace(is_kinked=lineage.is_kinked or any(entry.possible[:2]))
        for y in itertools.compress(equation.outputs, results):
            if has_derivative(y.dtype) or y.type.is_tape:
                lineages[y] = _passed_on(equation, given, lineage, bits)

    def in_groups(family: list[int]) -> list[list[int]]:
        by_shape: dict[Hashable, list[int]] = {}
        for position in family:
            equation = program.equations[position]
            is_elementwise = equation.primitive.traits.elementwise
            by_shape.setdefault(
                equation.outputs[0].shape if is_elementwise else position, []
            ).append(position)
        groups = (_components(x, lambda at: entries[at].lineage.aligned) for x in by_shape.values())
        return list(itertools.chain.from_iterable(groups))

    families = _components(entries, lambda position: entries[position].lineage.family)
    grouped = list(map(in_groups, families))
    possible = _summary(grouped, lambda position: entries[position].possible, lambda x: x)
    outputs = tuple(isinstance(y, Var) and y in lineages for y in program.outputs)
    return _Analysis(entries, grouped, possible, outputs)


def _needed(program: Program, wanted: Flags | None) -> list[tuple[int, Equation]]:
    """The equations that lead to the outputs, with their positions. A check leads to none."""
    outputs = itertools.compress(program.outputs, wanted or itertools.repeat(True))
    needed, found = {y for y in outputs if isinstance(y, Var)}, []
    for position, equation in reversed([*enumerate(program.equations)]):
        is_cut = equation.primitive in (stop_gradient_p, standard_p)
        if not (is_cut or needed.isdisjoint(equation.outputs)):
            found.append((position, equation))
            needed.update(x for x in equation.operands if isinstance(x, Var))
    return found[::-1]


def _holds_point(equation: Equation) -> bool:
    inner = equation.subprograms()
    return equation.primitive is point_p or any(point_p in each.primitives for each in inner)


def _numbered(given: Sequence[_Lineage | None]) -> Families:
    families = {k: x.family for k, x in enumerate(given) if x}
    groups = _components(families, families.__getitem__)
    numbers = {k: number for number, group in enumerate(groups, 1) for k in group}
    return tuple(numbers.get(k, 0) for k in range(len(given)))


def _summary(
    families: list[list[list[int]]], found: Callable[[int], Findings], collapse: Callable[..., Flag]
) -> Findings:
    def of_group(group: list[int]) -> Findings:
        return Findings(*map(collapse, functools.reduce(Findings.beside, map(found, group))))

    each = (functools.reduce(Findings.beside, map(of_group, family)) for family in families)
    return functools.reduce(Findings.or_else, each, Findings())


def _passed_on(
    equation: Equation, given: list[_Lineage | None], lineage: _Lineage, bits: Any
) -> _Lineage:
    traits, positions = equation.primitive.traits, {k for k, x in enumerate(given) if x}
    is_straight = bool(traits.linear and traits.linear(equation, positions)) or traits.selects
    if traits.linear and len(given) == 2 and given[0] and given[1] and not is_straight:
        is_straight = not given[0].aligned & given[1].aligned  # a product of two quantities
    lineage = lineage._replace(is_curved=lineage.is_curved or not (is_straight or traits.identity))
    if traits.elementwise:
        return lineage
    if traits.fusible or next(equation.subprograms(), None):
        return lineage._replace(aligned=next(bits))
    return _Lineage(next(bits), next(bits), is_curved=not is_straight)


def _entry_for(
    equation: Equation, given: list[_Lineage | None], lineage: _Lineage, context: Context
) -> tuple[_Entry | None, Sequence[int]]:
    """What can be found at an equation, and which of its results are differentiated."""
    primitive, live = equation.primitive, Families(presence(given))
    results: Sequence[int] = (True,) * len(equation.outputs)
    inner = Context(context.first_order, lineage.is_curved)
    site, possible = None, Findings()
    if primitive is scan_p or primitive is while_p:
        loop = LoopParams.of(equation.params)
        live = loop.settle(loop.operands(live)[1], lambda x: _analyse(loop.body, x, inner).live)
        body = _analyse(loop.body, live, inner)
        possible, results = body.possible, live[loop.carry] + body.live[loop.num_carry :]
    elif primitive is cond_p or (primitive.traits.call and not _is_trusted(equation)):
        live = _numbered(given[primitive is cond_p :])
        analyses = [_analyse(each, live, inner) for each in equation.subprograms()]
        possible = functools.reduce(Findings.or_else, (each.possible for each in analyses))
        results = highest(*(each.live for each in analyses))
    elif site := site_of(equation, presence(given), first_order=context.first_order):
        possible = Findings(**{_field(site.kind, lineage, context): True})
    return _Entry(lineage, possible, site, live) if any(possible) else None, results


def _is_trusted(call: Equation) -> bool:
    """A custom rule is, unless it is itself a derivative that we take of singular parts."""
    rule = call.params.get("rule")
    is_ours = isinstance(rule, Rule) and point_p in rule.program().primitives
    return call.primitive.traits.trusted or (call.primitive.traits.custom_rule and not is_ours)


def _field(kind: Kind, lineage: _Lineage, context: Context) -> str:
    if kind is Kind.KINK and context.first_order:
        return "branch" if lineage.is_kinked else "kink"
    if kind is Kind.BRANCH and not lineage.is_curved:
        return "branch"
    return "pole" if kind is Kind.POLE else "doubt"


def _at_top(program: Program, live: Flags, outputs: Flags) -> tuple[Families, Context]:
    families = tuple(k if flag else 0 for k, flag in enumerate(live, 1))
    return families, Context(first_order=point_p not in program.primitives, outputs=outputs)


def possible_findings(program: Program, live: Flags, outputs: Flags) -> Findings:
    if not any(map(may_be_singular, program.primitives)):
        return Findings()
    return _analyse(program, *_at_top(program, live, outputs)).possible


def watch(program: Program, live: Flags, outputs: Flags) -> Watched:
    """Add two outputs: whether ties leave a doubt, and whether a pole does."""
    return _watch(program, *_at_top(program, live, outputs), (False, False, True, True))


def count_ties(program: Program, live: Flags, outputs: Flags) -> Program:
    """The program that counts the singular elements."""
    counting = _watch(program, *_at_top(program, live, outputs), None).program
    return prune(counting, counting.outputs[-1:])


class Watched(NamedTuple):
    program: Program  # gives the findings that were wanted after the function's outputs
    originals: dict[Var, Var]  # for a variable of `program`, the original that has its value


@memoized
def _watch(program: Program, live: Families, context: Context, wanted: Flags | None) -> Watched:
    """Add the `wanted` fields of `Findings` to the outputs or, with `None`, a count of all ties."""
    analysis, originals = _analyse(program, live, context), dict[Var, Var]()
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
        inputs = [trace.new_input(type) for type in program.input_types]
        values.update(zip(program.inputs, inputs, strict=True))
        outputs = interpret(program, inputs, apply, lambda array: array)
        for position, mask in _selections(program, found, values).items():
            found[position] = [_both(found[position][0], mask)]
        if wanted is None:
            counts = (_count(x) for masks in found.values() for x in masks)
            extras = [functools.reduce(p.add, counts, p.zeros(COUNT))]
        else:
            extras = _combined(analysis, needs, found, wanted)
        derived, _ = trace.finish([*outputs, *extras])
    return Watched(prune(derived), originals)


COUNT = ArrayType((), np.dtype(np.int64))


def _count(mask: Operand) -> Operand:
    return p.reduce(p.convert(mask, COUNT.dtype), "add", tuple(range(mask.ndim)))


def _needs(analysis: _Analysis, wanted: Flags | None) -> dict[int, Flags | None]:
    """The entries that bear on the wanted findings, and which of their own findings do."""
    needs: dict[int, Flags | None] = {}
    for family in analysis.families:
        together = _summary([family], lambda at: analysis.entries[at].possible, lambda x: x)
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
    analysis: _Analysis, needs: dict[int, Any], found: dict[int, list[Operand]], wanted: Flags
) -> list[Operand]:
    def findings(position: int) -> Findings:
        return Findings(*spread(found[position], needs[position])) if position in found else _NONE

    summary = _summary(analysis.families, findings, anywhere)
    flags = [x for x, is_wanted in zip(summary, wanted, strict=True) if is_wanted]
    return [np.array(False) if x is None else x for x in flags]


_NONE = Findings()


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
        so_far = map(_either if wanted else p.add, inputs[stop:], results[total:])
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

    for position in reversed(
        range(min(watched, default=len(program.equations)), len(program.equations))
    ):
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
            own = own if mask is None else mask if own is None else _both(mask, own)
            if own is None:
                always.add(x)
            elif masks[x] is not own:
                masks[x] = _either(masks[x], own)
    return selections
