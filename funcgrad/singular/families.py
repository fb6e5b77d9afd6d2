"""Which of a function's singular sites can put its derivative in doubt, alone or together.

A pole or an equality always leaves a doubt. Other ties do where they may cancel: a ReLU alone has
a true kink, and its convention stands, but `sign(x) * abs(x)` is smooth. So ties are compared only
within a family, whose operands come from one array by cheap operations. A matrix product starts a
new one, which keeps the layers of a network apart. At higher orders one kink is enough.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..control import cond_p, scan_p, while_p
from ..control.custom.rules import Rule
from ..control.loops import LoopParams, highest
from ..control.solver.primitive import Witness, solver_p
from ..ir import (
    Equation,
    Program,
    Var,
    has_derivative,
    memoized,
)
from ..ir.flags import Flags, presence, present
from ..primitives import Term
from ..primitives.linear import stop_gradient_p
from ..primitives.ties import point_p, standard_p
from .sites import Kind, Site, may_be_singular, site_of

_MOST_BITS = 1021  # beyond so many, arrays share bits, and so seem related

Families = tuple[int, ...]
"""For each input of a program, the number of its family, or 0 if it is not differentiated."""

Flag = Any  # `None` if it cannot hold. Otherwise a boolean operand or, in the analysis, `True`.


class Findings(NamedTuple):
    """What some sites have met. Two ties that are `beside` each other may make a doubt."""

    kink: Flag = None
    branch: Flag = None  # or a kink that follows another
    doubt: Flag = None
    pole: Flag = None

    def beside(self, other: Findings) -> Findings:
        clash = either(
            both(self.branch, either(other.kink, other.branch)), both(self.kink, other.branch)
        )
        return self.or_else(other).or_else(Findings(doubt=clash))

    def or_else(self, other: Findings) -> Findings:
        return Findings(*map(either, self, other))


def either(x: Flag, y: Flag) -> Flag:
    if x is None or y is None or x is True:
        return y if x is None else x
    return (Term(x) | Term(y)).operand


def both(x: Flag, y: Flag) -> Flag:
    if x is None or y is None:
        return None
    return x if x is True else (Term(x) & Term(y)).operand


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


class Analysis(NamedTuple):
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
def analyse(program: Program, live: Families, context: Context) -> Analysis:
    bits = (1 << k % _MOST_BITS for k in itertools.count(len(live) + 1))
    lineages = {
        x: _Lineage(1 << family % _MOST_BITS, next(bits), is_curved=context.is_curved)
        for x, family in zip(program.inputs, live, strict=True)
        if family
    }
    entries: dict[int, _Entry] = {}
    descendants: dict[int, int] = {}  # for a family, the one that its products start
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
                lineages[y] = _passed_on(equation, given, lineage, bits, descendants)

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
    possible = summary_of(grouped, lambda position: entries[position].possible, lambda x: x)
    outputs = tuple(isinstance(y, Var) and y in lineages for y in program.outputs)
    return Analysis(entries, grouped, possible, outputs)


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


def summary_of(
    families: list[list[list[int]]], found: Callable[[int], Findings], collapse: Callable[..., Flag]
) -> Findings:
    def of_group(group: list[int]) -> Findings:
        together = functools.reduce(Findings.beside, map(found, group))
        return Findings(*map(collapse, together))

    each = (functools.reduce(Findings.beside, map(of_group, family)) for family in families)
    return functools.reduce(Findings.or_else, each, Findings())


def _passed_on(
    equation: Equation,
    given: list[_Lineage | None],
    lineage: _Lineage,
    bits: Iterator[int],
    descendants: dict[int, int],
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
    family = descendants.setdefault(lineage.family, next(bits))  # as for `a @ x` written twice
    return _Lineage(family, next(bits), is_curved=not is_straight)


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
        live = loop.settle(loop.operands(live)[1], lambda x: analyse(loop.body, x, inner).live)
        body = analyse(loop.body, live, inner)
        possible, results = body.possible, live[loop.carry] + body.live[loop.num_carry :]
    elif primitive is solver_p:
        live = _numbered(given)
        analyses = [analyse(*each) for _, *each in witnessed(equation, live, inner)]
        possible = functools.reduce(Findings.or_else, (x.possible for x in analyses), possible)
    elif primitive is cond_p or (primitive.traits.call and not _is_trusted(equation)):
        live = _numbered(given[primitive is cond_p :])
        analyses = [analyse(each, live, inner) for each in equation.subprograms()]
        possible = functools.reduce(Findings.or_else, (each.possible for each in analyses))
        results = highest(*(each.live for each in analyses))
    elif site := site_of(equation, presence(given), first_order=context.first_order):
        possible = Findings(**{_field(site.kind, lineage, context): True})
    return _Entry(lineage, possible, site, live) if any(possible) else None, results


def witnessed(
    solver: Equation, live: Families, context: Context
) -> Iterator[tuple[Witness, Program, Families, Context]]:
    """The witnesses that bear on a solver's derivative, each with the arguments of `analyse`."""
    for each in solver.params["rule"].witnesses:
        if each.order >= 0 or not context.first_order:
            inputs = tuple(max((live[k] for k in xs), default=0) for xs in each.sources)
            is_nested = each.order > 0 or point_p in each.function.primitives
            first_order = context.first_order and not is_nested
            yield each, each.function, inputs, context._replace(first_order=first_order)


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


def at_top(program: Program, live: Flags, outputs: Flags) -> tuple[Families, Context]:
    families = tuple(k if flag else 0 for k, flag in enumerate(live, 1))
    return families, Context(first_order=point_p not in program.primitives, outputs=outputs)


def possible_findings(program: Program, live: Flags, outputs: Flags) -> Findings:
    if solver_p not in program.primitives and not any(map(may_be_singular, program.primitives)):
        return Findings()
    return analyse(program, *at_top(program, live, outputs)).possible
