"""The one-sided derivative along a direction, in which the tangents break the ties.

No step is taken, so rounding can swallow none. That settles a tie across which the function is
continuous, or one between linear values. Curved values may touch, when their tangents tie too or
differ only by rounding. Their ties count as undecided, as does whatever has no tiebreak.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..autodiff import jvp_program
from ..control import while_p
from ..control.loops import LoopParams
from ..control.nesting import filled
from ..ir import (
    Equation,
    Operand,
    Program,
    Var,
    bind,
    has_derivative,
    interpret,
    memoized,
    prune,
    rebind,
    record,
    type_of,
)
from ..ir.flags import Flags, present, spread
from ..primitives import Term
from ..primitives.elementwise import where
from ..primitives.linear import stop_gradient_p
from ..primitives.ties import choice_p, graft_p, tangent_p, undecided_p
from .approach import replacing
from .families import Entry, Scope, analyse, at_top
from .motion import as_mask
from .tiebreaks import Broken, tiebreak_of
from .watch import count_ties

_LOGIC = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}


def one_sided_jvp(function: Program, live: Flags) -> Program:
    """`(inputs, direction) -> (count of undecided ties, slopes of all results)`."""
    every = (True,) * len(function.outputs)
    thawed = replacing(function, {stop_gradient_p: _thawed, choice_p: _thawed})
    leaning = _leaning(thawed, at_top(thawed, live, every), frozenset())
    forward = jvp_program(count_ties(leaning, live, every), live)
    outputs = forward.program.outputs[len(every) :]
    slopes = filled(spread(outputs[1:], forward.live[:-1]), function.output_types, every)
    unmarked = {
        tangent_p: lambda _, xs: [p.zeros(type_of(xs[0]))],
        **dict.fromkeys([graft_p, undecided_p], lambda _, xs: xs[:1]),
    }
    return replacing(prune(forward.program, [outputs[0], *slopes]), unmarked)


def _thawed(equation: Equation, operands: list[Operand]) -> list[Operand]:
    """A function such as `argmax` hides a value from the chain rule, though it moves."""
    return rebind(equation, operands) if equation.params.get("declared") else operands


class _Test(NamedTuple):
    holds: Operand
    undecided: Operand | None
    causes: tuple[Operand, ...]  # the values that it compares

    def counted(self, *masks: Operand | None) -> Operand:
        marked = self.holds
        for mask in masks:
            marked = bind(undecided_p, marked, as_mask(mask), *self.causes)
        return marked


def _undecided(broken: Broken, entry: Entry, scope: Scope) -> Operand | None:
    """A weight for each tie, which changes if a step parts the values or just the tangents.

    At a higher order even a linear tie may end, when the point of the inner derivative moves.
    """
    is_curved = entry.lineage.is_curved
    if broken.ties is None or broken.rates is None or (scope.context.first_order and not is_curved):
        return None
    is_still = Term(p.convert((Term(broken.rates) == 0).operand, np.int32))
    weights: Operand = where(Term(broken.ties), is_still + is_curved, 0).operand
    return weights


@memoized
def _leaning(program: Program, scope: Scope, spared: frozenset[int] | None) -> Program:
    """With tiebreaks in place of its sites. Tests at the `spared` positions, or all, only count."""
    entries, positions = analyse(program, scope).entries, iter(range(len(program.equations)))
    tests: dict[Var, _Test] = {}

    def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        position, name = next(positions), equation.primitive.name
        entry, is_spared = entries.get(position), spared is None or position in spared
        given = [tests.get(x) if isinstance(x, Var) else None for x in equation.operands]
        if entry and entry.scope and not equation.primitive.traits.custom_rule:
            return rebind(_leaning_within(equation, entry.scope, is_spared=is_spared), operands)
        if entry and (tiebreak := tiebreak_of(equation)):
            xs, dxs = map(list, zip(*map(_dual, operands), strict=True))
            broken = tiebreak(equation, xs, dxs)
            test = _Test(broken.value, _undecided(broken, entry, scope), tuple(operands))
            if broken.tangent is not None:
                return [bind(graft_p, test.counted(test.undecided), broken.tangent)]
            if is_spared:
                (usual,) = rebind(equation, [x.operand for x in xs])
                is_overruled = (Term(usual) != Term(broken.value)).operand
                return [test._replace(holds=usual).counted(test.undecided, is_overruled)]
            tests[equation.outputs[0]] = test
            return [test.counted(test.undecided)]
        if name in _LOGIC and any(given) and equation.outputs[0].dtype.kind == "b":
            tests[equation.outputs[0]] = _joined(equation, given, operands)
        if name == "select" and given[0]:
            operands[0] = given[0].counted(_where_they_differ(given[0].undecided, *operands[1:]))
        return rebind(equation, operands)

    return prune(
        record(lambda *xs: interpret(program, xs, apply, lambda x: x), program.input_types)
    )


def _leaning_within(equation: Equation, scope: Scope, *, is_spared: bool) -> Equation:
    params, spared = dict(equation.params), None if is_spared else frozenset[int]()
    if equation.primitive is while_p and not is_spared:
        spared = _stopping_tests(equation)
    if "branches" in params:
        params["branches"] = tuple(_leaning(x, scope, spared) for x in params["branches"])
    else:
        name = "body" if "body" in params else "program"
        params[name] = _leaning(params[name], scope, spared)
    return equation._replace(params=params)


def _stopping_tests(equation: Equation) -> frozenset[int]:
    """Where a loop decides to end. Tangents could keep it going after its values have settled."""
    loop = LoopParams.of(equation.params)
    assert loop.condition is not None
    carry = zip(loop.condition.inputs[loop.carry], loop.body.outputs, strict=False)
    read = (y for x, y in carry if x in loop.condition.last_uses)
    needed, found = {y for y in read if isinstance(y, Var)}, set()
    for position, each in reversed([*enumerate(loop.body.equations)]):
        if any(y in needed and not has_derivative(y.dtype) for y in each.outputs):
            found.add(position)
            needed.update(x for x in each.operands if isinstance(x, Var))
    return frozenset(found)


def _dual(x: Operand) -> tuple[Any, Any]:
    """Its value and its tangent, as terms that no site counts."""
    if not (isinstance(x, Var) and has_derivative(x.dtype)):
        return Term(x), Term(p.zeros(type_of(x)))
    return Term(p.stop_gradient(x)), Term(p.stop_gradient(bind(tangent_p, x)))


def _joined(equation: Equation, tests: list[_Test | None], operands: list[Operand]) -> _Test:
    uncounted = [test.holds if test else x for test, x in zip(tests, operands, strict=True)]
    causes = tuple(x for test in present(tests) for x in test.causes)
    weights = present(test.undecided for test in present(tests))
    undecided = functools.reduce(p.add, weights) if weights else None
    return _Test(rebind(equation, uncounted)[0], undecided, causes)


def _where_they_differ(weights: Operand | None, first: Operand, second: Operand) -> Operand | None:
    (x, dx), (y, dy) = _dual(first), _dual(second)
    return None if weights is None else where((x != y) | (dx != dy), Term(weights), 0).operand
