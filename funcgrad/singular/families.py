"""Which of a function's singular sites can put its derivative in doubt, alone or together.

A pole or an equality always can. At other ties the chain rule is right, if anything is, where its
conventions are what some direction of approach would decide or, at first order, a mean over such
directions. That is plain for two kinds of tie, which are called kinks:

- one that takes the mean of its sides, as `abs` does, and that follows no other;
- one with an offset that no earlier tie depends on, such as a layer's bias, which can push it to
  either side whatever the others do.

Any other is a branch. It may clash with a tie of its family, which shares an input with it, with
itself at another step of a loop or, unless it takes a mean of two sides, with its other elements.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from ..control import cond_p, scan_p, while_p
from ..control.custom.rules import Rule
from ..control.loops import LoopParams
from ..control.solver.primitive import Witness, solver_p
from ..ir import Equation, Primitive, Program, Var, has_derivative, memoized
from ..ir.flags import Flags, presence
from ..primitives.linear import stop_gradient_p
from ..primitives.ties import choice_p, crowd_p, point_p, standard_p
from .findings import Findings, Flag
from .lineage import Lineage, Lineages, combined, merged, new_bits, of_inputs, passed_on, union
from .sites import Kind, Site, may_be_singular, site_of


class Context(NamedTuple):
    """What comes before a program, or before an equation. The sets of inputs are bits."""

    first_order: bool
    claimed: int = 0  # those that a tie depends on
    one_sided: int = 0  # the offsets that are spent on pushing a tie to the side that it takes


class Scope(NamedTuple):
    """How a program is differentiated."""

    inputs: Lineages
    context: Context
    outputs: Flags | None = None  # those that are differentiated, if not all
    parts: Lineages = ()  # for the first equations, where they cut parts from the inputs


class Entry(NamedTuple):
    """An equation that may be singular, or that holds programs."""

    lineage: Lineage
    possible: Findings
    site: Site | None = None
    scope: Scope | None = None  # for its programs


class Analysis(NamedTuple):
    entries: dict[int, Entry]  # by position
    families: list[list[list[int]]]  # their positions, in groups whose elements correspond
    possible: Findings
    outputs: Lineages
    context: Context  # after it


def components(members: Iterable[int], bits: Callable[[int], int]) -> list[list[int]]:
    """Group the members whose sets overlap."""
    groups: dict[int, list[int]] = {}
    for member in members:
        joined, group = bits(member), [member]
        for overlapping in [each for each in groups if each & joined]:
            earlier = groups.pop(overlapping)
            earlier += group
            joined, group = joined | overlapping, earlier
        groups[joined] = group
    return list(groups.values())


@memoized
def analyse(program: Program, scope: Scope) -> Analysis:
    bits, context = new_bits(), scope.context
    pairs = zip(program.inputs, scope.inputs, strict=True)
    lineages = {x: given._replace(aligned=next(bits)) for x, given in pairs if given}
    entries: dict[int, Entry] = {}
    needed = _needed(program, scope.outputs)
    readers: defaultdict[Var, list[Primitive | None]] = defaultdict(list)
    for primitive, operands in (
        (None, program.outputs),
        *((x.primitive, x.operands) for _, x in needed),
    ):
        for x in operands:
            if isinstance(x, Var):
                readers[x].append(primitive)
    for position, equation in needed:
        given = tuple(lineages.get(x) if isinstance(x, Var) else None for x in equation.operands)
        if any(given) and equation.primitive is not choice_p:
            lineage = combined(equation, given)
        elif not context.first_order and holds_point(equation):
            lineage = Lineage(next(bits), next(bits))
        else:
            continue
        results: Lineages = ()
        if equation.primitive is solver_p:
            own = Scope(_detached(given), context)
            inside = (analyse(x.function, each).possible for x, each in witnessed(equation, own))
            possible = functools.reduce(Findings.or_else, inside, Findings())
            entries[position] = Entry(lineage, possible, None, own)
        elif _is_transparent(equation):
            entries[position], results, context = _look_into(equation, given, lineage, context)
            results = tuple(x and x._replace(aligned=next(bits)) for x in results)
        elif site := site_of(equation, presence(given), first_order=context.first_order):
            uses = readers[equation.outputs[0]]
            kind = Kind.BRANCH if choice_p in uses else site.kind
            possible, context = _at_site(equation, kind, lineage, context)
            if equation.primitive.name == "sign" and (possible.kink or possible.branch):
                possible = _at_sign(uses, context)
            elif crowd_p in uses and any(possible.ties):
                possible = Findings(clash=True)
            entries[position] = Entry(lineage, possible, site)
            lineage = lineage._replace(is_kinked=lineage.is_kinked or any(possible.ties))
        if position < len(scope.parts) and (part := scope.parts[position]):
            results = (part._replace(aligned=next(bits)),)
        elif not results:
            results = tuple(
                passed_on(equation, given, lineage, next(bits)) for _ in equation.outputs
            )
        for y, result in zip(equation.outputs, results, strict=True):
            if result and (has_derivative(y.dtype) or y.type.is_tape):
                lineages[y] = result

    def in_groups(family: list[int]) -> list[list[int]]:
        by_shape: dict[Hashable, list[int]] = {}
        for position in family:
            equation = program.equations[position]
            is_elementwise = equation.primitive.traits.elementwise
            by_shape.setdefault(
                equation.outputs[0].shape if is_elementwise else position, []
            ).append(position)
        groups = (components(x, lambda at: entries[at].lineage.aligned) for x in by_shape.values())
        return list(itertools.chain.from_iterable(groups))

    members = (position for position, entry in entries.items() if any(entry.possible))
    grouped = list(map(in_groups, components(members, lambda at: entries[at].lineage.sources)))
    possible = summary_of(grouped, lambda position: entries[position].possible, lambda x: x)
    outputs = (lineages.get(y) if isinstance(y, Var) else None for y in program.outputs)
    return Analysis(entries, grouped, possible, _detached(outputs), context)


def _at_site(
    equation: Equation, kind: Kind, lineage: Lineage, context: Context
) -> tuple[Findings, Context]:
    """What can be found at a site, and the context after it."""
    if kind is Kind.POLE:
        return Findings(pole=True), context
    if kind is not Kind.EQUALITY and not lineage.is_sloped:
        return Findings(), context
    if kind is Kind.EQUALITY or (kind is Kind.KINK and not context.first_order):
        return Findings(doubt=True), context

    x, params = equation.operands[0], equation.params
    is_elementwise, is_mean = equation.primitive.traits.elementwise, kind is Kind.KINK
    axes = () if is_elementwise else params.get("axes", [params.get("axis", x.ndim - 1)])
    # An offset decides a tie only if it can move the tied elements apart.
    is_steered = not lineage.repeats & union(1 << k for k in axes)
    offsets = lineage.offsets & ~context.claimed if is_steered else 0
    follows = lineage.is_kinked or lineage.sources & context.one_sided
    # Among three or more that depend on each other, even shares are no mean over directions.
    is_plain = is_mean and not follows and (is_elementwise or not lineage.is_mixed)
    after = context._replace(claimed=context.claimed | lineage.sources)
    if offsets or is_plain:
        one_sided = context.one_sided | (0 if is_mean else offsets)
        return Findings(kink=True), after._replace(one_sided=one_sided)
    if not is_mean and lineage.is_curved:
        return Findings(clash=True), after
    is_alone = is_mean and (is_elementwise or ("axes" in params and equation.outputs[0].size == 1))
    is_crowded = lineage.is_mixed and x.size > 1 and not is_alone
    return Findings(clash=True) if is_crowded else Findings(branch=True), after


def _at_sign(uses: list[Primitive | None], context: Context) -> Findings:
    """The sign of zero is that of neither side. Only as one factor does it act as their mean."""
    is_factor = [each and each.name for each in uses] == ["multiply"]
    return Findings(branch=True) if is_factor and context.first_order else Findings(clash=True)


def _look_into(
    equation: Equation, given: Lineages, lineage: Lineage, context: Context
) -> tuple[Entry, Lineages, Context]:
    """For an equation that holds programs: its entry, its results, and the context after it."""
    if equation.primitive is scan_p or equation.primitive is while_p:
        loop = LoopParams.of(equation.params)
        constants, carry, xs = loop.inputs(_detached(loop.operands(given)[1]))
        xs = [x and x._replace(repeats=x.repeats >> 1) for x in xs]
        while True:
            scope = Scope((*constants, *carry, *xs), context)
            body = analyse(loop.body, scope)
            following = list(map(merged, carry, body.outputs))
            if following == carry:
                break
            carry = following
        stacks = (y and merged(y, y._replace(is_mixed=True)) for y in body.outputs[len(carry) :])
        results = (*map(merged, carry, body.outputs), *stacks)
        return (
            Entry(lineage, body.possible.beside(body.possible), None, scope),
            results,
            body.context,
        )

    scope = Scope(_detached(given[equation.primitive is cond_p :]), context)
    analyses = [analyse(each, scope) for each in equation.subprograms()]
    possible = functools.reduce(Findings.or_else, (each.possible for each in analyses))
    outputs = [each.outputs for each in analyses]
    results = tuple(map(merged, *outputs)) if len(outputs) > 1 else outputs[0]
    _, claimed, one_sided = map(union, zip(*(each.context for each in analyses), strict=True))
    after = context._replace(claimed=claimed, one_sided=one_sided)
    return Entry(lineage, possible, None, scope), results, after


def witnessed(solver: Equation, scope: Scope) -> Iterator[tuple[Witness, Scope]]:
    """The witnesses that bear on a solver's derivative, each with the scope of its function."""
    for each in solver.params["rule"].witnesses:
        if each.order >= 0 or not scope.context.first_order:
            inputs = tuple(merged(*(scope.inputs[k] for k in xs)) for xs in each.sources)
            is_nested = each.order > 0 or point_p in each.function.primitives
            first_order = scope.context.first_order and not is_nested
            yield each, Scope(inputs, scope.context._replace(first_order=first_order))


def _detached(lineages: Iterable[Lineage | None]) -> Lineages:
    """For another program, which numbers its arrays afresh."""
    return tuple(x and x._replace(aligned=0) for x in lineages)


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


def holds_point(equation: Equation) -> bool:
    """Whether an inner derivative is taken there, whose point a limit moves too."""
    inner = equation.subprograms()
    return equation.primitive is point_p or any(point_p in each.primitives for each in inner)


def _is_transparent(equation: Equation) -> bool:
    """A custom rule is trusted, unless it is itself a derivative that we take of singular parts."""
    primitive, rule = equation.primitive, equation.params.get("rule")
    if not primitive.traits.call:
        return primitive in (cond_p, scan_p, while_p)
    is_ours = isinstance(rule, Rule) and point_p in rule.program().primitives
    return not primitive.traits.trusted and (is_ours or not primitive.traits.custom_rule)


def summary_of(
    families: list[list[list[int]]], found: Callable[[int], Findings], collapse: Callable[..., Flag]
) -> Findings:
    def of_group(group: list[int]) -> Findings:
        together = functools.reduce(Findings.beside, map(found, group))
        return Findings(*map(collapse, together))

    each = (functools.reduce(Findings.beside, map(of_group, family)) for family in families)
    return functools.reduce(Findings.or_else, each, Findings())


@memoized
def at_top(program: Program, live: Flags, outputs: Flags) -> Scope:
    inputs, parts = of_inputs(program, live)
    return Scope(inputs, Context(first_order=point_p not in program.primitives), outputs, parts)


def possible_findings(program: Program, live: Flags, outputs: Flags) -> Findings:
    if solver_p not in program.primitives and not any(map(may_be_singular, program.primitives)):
        return Findings()
    return analyse(program, at_top(program, live, outputs)).possible
