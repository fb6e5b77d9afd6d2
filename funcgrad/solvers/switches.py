"""Where a function jumps or has a kink, as the zeros of its switching functions.

Differentiating under an integral sign misses what a moving jump adds. For `t < duration`, the
switching function `t - duration` tells where the jump is and how fast it moves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import primitives as p
from ..control import cond_p, scan_p, while_p
from ..control.loops import LoopParams
from ..control.scan import Steps, scan
from ..control.while_loop import while_loop
from ..frontend.staging.closure import Closure
from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Program,
    evaluate,
    interpret,
    memoized,
    prune,
    rebind,
    record,
)
from ..ir.flags import Flags
from ..primitives import Term
from ..primitives.elementwise import where
from ..primitives.linear import stop_gradient_p
from .compound_jumps import compound_jumps
from .switch_rules import switches_of

Marked = tuple[Operand, bool]  # a value, and whether it depends on the function's arguments

_FLOAT64 = np.dtype(np.float64)


def switching_functions(f: Closure, *, kinks: bool = False) -> Closure | None:
    """A function with the arguments of `f`, whose vector has a zero at each jump, or at each kink.

    An element that belongs to a branch that is not taken is NaN.
    """
    varies = tuple(k >= len(f.captured) for k in range(len(f.program.inputs)))
    program = _exposing(f.program, varies, kinks)
    if not program.outputs[-1].size:
        return None
    return Closure(f.captured, prune(program, program.outputs[-1:]), next)


def all_switches(f: Closure) -> Callable[..., Any] | None:
    """Those of its jumps and of its kinks. Between their zeros `f` has one smooth formula."""
    found = [g for flag in (False, True) if (g := switching_functions(f, kinks=flag))]
    return (lambda *args: np.concatenate([g(*args) for g in found])) if found else None


@memoized
def _exposing(program: Program, varies: Flags, kinks: bool) -> Program:
    """The program with its switching functions as one more output."""
    program, count, found = prune(program), len(program.outputs), list[Operand]()
    jumps = [] if kinks else list(compound_jumps(program))
    shown = [x for each in jumps for x in (each.cause, *each.arguments)]
    showing = Program(program.inputs, program.equations, (*program.outputs, *shown))

    def apply(equation: Equation, marked: list[Marked]) -> list[Marked]:
        operands, flags = [x for x, _ in marked], tuple(flag for _, flag in marked)
        if any(flags):
            if equation.primitive in (scan_p, while_p) and equation.params.get("length") is None:
                found.extend(_nearest_in_loop(LoopParams.of(equation.params), operands, kinks))
            found.extend(switches_of(equation, operands, program, kinks=kinks))
            equation = _widened(equation, flags, kinks)
        results, count = rebind(equation, operands), len(equation.outputs)
        found.extend(results[count:])
        moves = any(flags) and equation.primitive is not stop_gradient_p
        return [(y, moves) for y in results[:count]]

    def exposed(*inputs: Operand) -> list[Operand]:
        marked = list(zip(inputs, varies, strict=True))
        results = interpret(showing, marked, apply, lambda array: (array, False))
        extras = iter(results[count:])
        for each in jumps:
            (_, is_caused), *given = (next(extras) for _ in (each.cause, *each.arguments))
            if is_caused and any(flag for _, flag in given):
                found.append(each.switch(*(Term(x) for x, _ in given)).operand)
        return [*(y for y, _ in results[:count]), _joined(found)]

    return record(exposed, program.input_types)


def _nearest_in_loop(loop: LoopParams, operands: list[Operand], kinks: bool) -> list[Operand]:
    """Steps of unknown number cannot each have a place, so keep each value nearest to zero."""
    count, inputs = loop.operands(operands)
    constants, carry, xs = loop.inputs(inputs)
    varies = (True,) * len(inputs)
    body = _exposing(loop.body, varies, kinks)
    tests = [_exposing(loop.condition, varies, kinks)] if loop.condition else []
    if not any(each.outputs[-1].size for each in (body, *tests)):
        return []

    def with_tests(own: Operand, state: list[Operand]) -> Operand:
        return _joined([own, *(evaluate(test, constants + state)[-1] for test in tests)])

    def step(state: list[Operand], rows: list[Operand]) -> list[Operand]:
        *results, own = evaluate(body, constants + state[:-1] + rows)
        following = loop.outputs(results)[0]
        old, new = Term(state[-1]), Term(with_tests(own, following))
        return [*following, where(np.isnan(old) | (abs(new) < abs(old)), new, old).operand]

    def holds(state: list[Operand]) -> Operand:
        return evaluate(tests[0], constants + state[:-1])[0]

    start = [*carry, with_tests(np.full(body.outputs[-1].size, np.nan), carry)]
    if tests:
        return while_loop(holds, lambda state: step(state, []), start)[-1:]
    return scan(step, start, xs, Steps.of(loop, *count))[-1:]


def _widened(equation: Equation, varies: Flags, kinks: bool) -> Equation:
    """An equation that holds programs, with their switching functions as one more result."""
    primitive, params = equation.primitive, dict(equation.params)
    if primitive.traits.call and not primitive.traits.custom_rule:
        params["program"] = _exposing(params["program"], varies, kinks)
    elif primitive is scan_p and (params["length"] or 0) > 0:
        params["body"] = _exposing(params["body"], (True,) * (len(varies) - 1), kinks)
    elif primitive is cond_p:
        branches = [_exposing(each, varies[1:], kinks) for each in params["branches"]]
        params["branches"] = tuple(_padded(branches, k) for k in range(len(branches)))
    return equation._replace(params=params)


def _padded(branches: list[Program], taken: int) -> Program:
    def run(*inputs: Operand) -> list[Operand]:
        *results, own = evaluate(branches[taken], inputs)
        parts: list[Operand] = [np.full(each.outputs[-1].size, np.nan) for each in branches]
        parts[taken] = own
        return [*results, _joined(parts)]

    return record(run, branches[taken].input_types)


def _joined(parts: list[Operand]) -> Operand:
    vectors = [p.reshape(p.convert(x, _FLOAT64), (x.size,)) for x in parts if x.size]
    return p.concatenate(vectors, 0) if vectors else p.zeros(ArrayType((0,), _FLOAT64))
