"""Mending the slope of an elementwise formula in which several ties meet, such as `symlog`.

Ties that depend on one value alone, their *root*, have just two sides. Where they come together,
the chain rule's slope in the root must lie between those of the sides, and else becomes their mean.
That takes no limit of the whole function, so it holds under a true kink too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..control import checkpoint_p, cond_p, scan_p, while_p
from ..ir import (
    Equation,
    Operand,
    Program,
    Var,
    bind,
    has_derivative,
    interpret,
    is_real_float,
    memoized,
    prune,
    rebind,
    record,
    type_of,
)
from ..ir.flags import Flags, presence
from ..primitives import Term
from ..primitives.elementwise import standard, tied, where
from ..primitives.linear import stop_gradient_p
from ..primitives.ties import point_p, standard_p
from .families import Entry, Scope, analyse, at_top
from .flattening import flattened
from .lineage import positions, union
from .sites import Kind
from .tiebreaks import tiebreak_of

_ROUNDINGS = 64  # by which the values on the sides may differ where there is no jump
_INNER_PROGRAMS = {cond_p: "branches", scan_p: "body", while_p: "body", checkpoint_p: "program"}

_Dual = tuple[Operand, Operand | None]


class _Sides(NamedTuple):
    """A value and its tangent: by the chain rule, as the root rises, and as it falls."""

    chained: _Dual
    up: _Dual
    down: _Dual


class _Plan(NamedTuple):
    """Sets of roots are bits. The lists go by the positions of equations."""

    roots: list[Var]
    followed: list[int]  # the roots whose sides are needed
    joined: list[int]  # those whose ties come together


@memoized
def mended(function: Program, live: Flags) -> Program:
    """The same values, with mended slopes. It is the `function` itself if nothing is to mend."""
    if point_p in function.primitives:  # conventions hold at first order only
        return function
    flat = flattened(function, checkpoint_p)
    return _mended(flat, at_top(flat, live, (True,) * len(flat.outputs))) or function


def _mended(program: Program, scope: Scope) -> Program | None:
    entries = analyse(program, scope).entries
    inner = {at: _mended_within(program.equations[at], x.scope) for at, x in entries.items()}
    plan = _plan(program, presence(scope.inputs), entries)
    if not (any(plan.joined) or any(inner.values())):
        return None
    numbers, places = {x: k for k, x in enumerate(plan.roots)}, iter(range(len(program.equations)))
    sides: dict[tuple[int, Var], _Sides] = {}
    values: dict[int, Operand] = {}  # of the roots

    def start(variables: Sequence[Var], operands: Sequence[Operand]) -> None:
        for root, x in zip(variables, operands, strict=True):
            if root in numbers:
                values[numbers[root]] = x
                duals = ((_constant(x), p.full(type_of(x), rate)) for rate in (1, 1, -1))
                sides[numbers[root], root] = _Sides(*duals)

    def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        at = next(places)
        results = rebind(inner.get(at) or equation, operands)
        for k in positions(plan.followed[at]):
            given = (
                (isinstance(x, Var) and sides.get((k, x))) or _Sides(*[(_constant(y), None)] * 3)
                for x, y in zip(equation.operands, operands, strict=True)
            )
            found = _stepped(equation, [*given], is_tie=_is_tie(equation, entries.get(at)))
            if plan.joined[at] >> k & 1 and found.chained[1] is not None:
                results[0], found = _corrected(results[0], values[k], found)
            sides[k, equation.outputs[0]] = found
        start(equation.outputs, results)
        return results

    def run(*inputs: Operand) -> list[Operand]:
        start(program.inputs, inputs)
        return interpret(program, inputs, apply, lambda x: x)

    return prune(record(run, program.input_types))


def _mended_within(equation: Equation, scope: Scope | None) -> Equation | None:
    if scope is None or equation.primitive not in _INNER_PROGRAMS:
        return None
    name, is_cond = _INNER_PROGRAMS[equation.primitive], equation.primitive is cond_p
    old = equation.params[name] if is_cond else [equation.params[name]]
    new = tuple(_mended(flattened(each, checkpoint_p), scope) or each for each in old)
    if all(x is y for x, y in zip(old, new, strict=True)):
        return None
    return equation._replace(params={**equation.params, name: new if is_cond else new[0]})


def _is_tie(equation: Equation, entry: Entry | None) -> bool:
    """An equality is left to the limits, which break it even at a true kink."""
    if not (entry and entry.site and tiebreak_of(equation)):
        return False
    return entry.site.kind is not Kind.EQUALITY or equation.outputs[0].dtype != bool


def _is_elementwise(equation: Equation) -> bool:
    is_cut = equation.primitive in (stop_gradient_p, standard_p)
    return bool(equation.primitive.traits.elementwise) and not is_cut


def _ties_by_root(program: Program, live: Flags, entries: dict[int, Entry]) -> dict[Var, int]:
    """The roots of several ties, each with the positions of those as bits."""
    roots = {x: x for x in compress(program.inputs, live)}
    ties: defaultdict[Var, int] = defaultdict(int)
    for at, equation in enumerate(program.equations):
        given = {roots[x] for x in equation.operands if isinstance(x, Var) and x in roots}
        if len(given) == 1 and _is_elementwise(equation):
            roots[equation.outputs[0]] = root = given.pop()
            ties[root] |= _is_tie(equation, entries.get(at)) << at
        elif given:
            roots.update((y, y) for y in equation.outputs)
    return {x: bits for x, bits in ties.items() if bits.bit_count() > 1 and is_real_float(x.dtype)}


def _plan(program: Program, live: Flags, entries: dict[int, Entry]) -> _Plan:
    ties = _ties_by_root(program, live, entries)
    members = [*ties.values()]
    owners = {at: 1 << k for k, bits in enumerate(members) for at in positions(bits)}
    reached = defaultdict[Var, int](int, {root: 1 << k for k, root in enumerate(ties)})
    passed = defaultdict[Var, int](int)  # the ties before each value
    reaching, joined = [0] * len(program.equations), [0] * len(program.equations)
    for at, equation in enumerate(program.equations):
        site = entries[at].site if at in entries else None
        # The sides of one root say nothing of a tie that others can break.
        is_foreign = site and site.kind is not Kind.POLE and at not in owners
        if is_foreign or not _is_elementwise(equation):
            continue
        (y,), given = equation.outputs, [x for x in equation.operands if isinstance(x, Var)]
        meeting = owners.get(at, 0)
        for x in given:
            meeting |= reaching[at] & reached[x]
            reaching[at] |= reached[x]
        reached[y] |= reaching[at]
        passed[y] = union(passed[x] for x in given) | (at in owners) << at
        if is_real_float(y.dtype):
            several = (k for k in positions(meeting) if (passed[y] & members[k]).bit_count() > 1)
            joined[at] = union(1 << k for k in several)

    needed, followed = defaultdict[Var, int](int), joined.copy()
    for at, equation in reversed([*enumerate(program.equations)]):
        followed[at] |= reaching[at] and reaching[at] & needed[equation.outputs[0]]
        for x in equation.operands:
            if isinstance(x, Var):
                needed[x] |= followed[at]
    return _Plan([*ties], followed, joined)


def _stopped(x: Operand) -> Any:
    return Term(bind(stop_gradient_p, x, declared=True))


def _constant(x: Operand) -> Operand:
    """For derivatives and for limits alike."""
    return standard(_stopped(x)).operand if isinstance(x, Var) and has_derivative(x.dtype) else x


def _stepped(equation: Equation, operands: list[_Sides], *, is_tie: bool) -> _Sides:
    def by_chain_rule(duals: Sequence[_Dual]) -> _Dual:
        xs, dxs = map(list, zip(*duals, strict=True))
        if any(presence(dxs)) and has_derivative(equation.outputs[0].dtype):
            value, tangent = equation.rule("jvp")(xs, dxs, **equation.params)
            return value, tangent
        return rebind(equation, xs)[0], None

    def to_one_side(duals: Sequence[_Dual]) -> _Dual:
        if not (is_tie and (tiebreak := tiebreak_of(equation))):
            return by_chain_rule(duals)
        return tiebreak(equation, [Term(x) for x, _ in duals], [*map(_tangent, duals)])[:2]

    chained, up, down = zip(*operands, strict=True)
    return _Sides(by_chain_rule(chained), to_one_side(up), to_one_side(down))


def _tangent(dual: _Dual) -> Any:
    return Term(p.zeros(type_of(dual[0])) if dual[1] is None else dual[1])


def _corrected(y: Operand, root: Operand, sides: _Sides) -> tuple[Operand, _Sides]:
    here, above, below = (Term(x) for x, _ in sides)
    chained, up, down = _tangent(sides.chained), _tangent(sides.up), -_tangent(sides.down)
    is_continuous = abs(above - here) + abs(below - here) <= (
        _ROUNDINGS * np.finfo(y.dtype).eps * abs(here)
    )
    is_outside = (chained < np.minimum(up, down)) | (chained > np.maximum(up, down))
    error = up / 2 + down / 2 - chained
    errs = is_continuous & is_outside & np.isfinite(error)
    error = where(errs, error, 0)
    # A limit that breaks the ties needs no correction.
    errs = errs & tied(_stopped(root), Term(_constant(root)))
    change = Term(p.convert((Term(root) - _stopped(root)).operand, y.dtype))
    result = where(errs, Term(y) + error * change, Term(y)).operand
    return result, sides._replace(chained=(here.operand, (chained + error).operand))
