"""The one-sided derivative along a direction, in which the tangents break the ties.

No step is taken, so rounding can swallow none. A tie that the tangents share does no harm if the
function is continuous across it, or if it is between linear values, and so lasts. Any other is
counted as undecided. So is one between curved values, whose tangents may be the rounding errors of
a turning point, and every singular element that has no tiebreak.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import primitives as p
from ..autodiff import jvp_program
from ..control import while_p
from ..control.loops import LoopParams
from ..control.nesting import filled
from ..control.while_loop import while_loop
from ..ir import (
    Equation,
    Operand,
    Program,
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
from ..ir.flags import Flags, present, spread
from ..primitives import Term
from ..primitives.linear import stop_gradient_p
from ..primitives.ties import choice_p, graft_p, tangent_p, undecided_p
from .approach import replacing
from .families import Entry, Scope, analyse, at_top
from .findings import any_of, both
from .motion import as_mask
from .tiebreaks import Broken, tiebreak_of
from .watch import count_ties

_LOGIC = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert"}


def one_sided_jvp(function: Program, live: Flags) -> Program:
    """`(inputs, direction) -> (count of undecided ties, slopes of all results)`."""
    every = (True,) * len(function.outputs)
    exposed = _exposed(function)
    leaning = _leaning(exposed, at_top(exposed, live, every), frozenset())
    forward = jvp_program(count_ties(leaning, live, every), live)
    outputs = forward.program.outputs[len(every) :]
    slopes = filled(spread(outputs[1:], forward.live[:-1]), function.output_types, every)
    unmarked = {
        tangent_p: lambda _, xs: [p.zeros(type_of(xs[0]))],
        **dict.fromkeys([graft_p, undecided_p], lambda _, xs: xs[:1]),
    }
    return replacing(prune(forward.program, [outputs[0], *slopes]), unmarked)


def _exposed(program: Program) -> Program:
    """The same function, with all its tests among the sites."""
    return replacing(program, {stop_gradient_p: _thawed, choice_p: _thawed, while_p: _flagged})


def _flagged(equation: Equation, operands: list[Operand]) -> list[Operand]:
    """The loop with its condition at the end of its body."""
    loop, condition = LoopParams.of(equation.params), _exposed(equation.params["condition"])
    (constants, carry, _), body = loop.inputs(operands), _exposed(loop.body)

    def step(state: list[Operand]) -> list[Operand]:
        results = evaluate(body, constants + state[1:])
        return evaluate(condition, constants + loop.outputs(results)[0]) + results

    return while_loop(lambda state: state[0], step, evaluate(condition, operands) + carry)[1:]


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
    if entry.lineage.is_curved:
        return broken.ties
    may_end = entry.lineage.is_nonlinear or not scope.context.first_order
    return both(broken.ties, broken.is_still) if may_end else None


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
            operands[0] = given[0].counted(both(given[0].undecided, _differ(*operands[1:])))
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
    undecided = any_of(test.undecided for test in present(tests))
    return _Test(rebind(equation, uncounted)[0], undecided, causes)


def _differ(first: Operand, second: Operand) -> Operand:
    (x, dx), (y, dy) = _dual(first), _dual(second)
    mask: Operand = ((x != y) | (dx != dy)).operand
    return mask
