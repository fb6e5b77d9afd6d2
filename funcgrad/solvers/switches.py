"""Where a function jumps or has a kink, as the zeros of its switching functions.

Differentiating under an integral sign misses what a moving jump adds. For `t < duration`, the
switching function `t - duration` tells where the jump is and how fast it moves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..control import cond_p, scan_p, while_p
from ..control.loops import LoopParams
from ..control.scan import Steps, scan
from ..control.solver.primitive import solver_p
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
from .switch_rules import switches_of

Marked = tuple[Operand, bool]  # a value, and whether it depends on the function's arguments

_FLOAT64 = np.dtype(np.float64)


class Gauge(NamedTuple):
    """What to read off each equation that depends on a function's arguments."""

    read: Callable[[Equation, Flags, Program], list[Operand]]  # given with its actual values
    # What to read in the program of a custom rule, or in the function of a solver.
    within: Callable[[Program], Gauge | None] | None = None


_JUMPS = Gauge(lambda equation, _, program: switches_of(equation, program, kinks=False))
_KINKS = Gauge(lambda equation, _, program: switches_of(equation, program, kinks=True))


def readings(f: Closure, gauge: Gauge) -> Closure | None:
    """A function with the arguments of `f`, whose vector has all that the gauge reads.

    An element that belongs to a branch that is not taken is NaN.
    """
    varies = tuple(k >= len(f.captured) for k in range(len(f.program.inputs)))
    program = _exposing(f.program, varies, gauge)
    if not program.outputs[-1].size:
        return None
    return Closure(f.captured, prune(program, program.outputs[-1:]), next)


def switching_functions(f: Closure, *, kinks: bool = False) -> Closure | None:
    """Their vector has a zero at each jump that an operation shows, or at each kink."""
    return readings(f, _KINKS if kinks else _JUMPS)


def all_switches(f: Closure) -> Callable[..., Any] | None:
    """Those of its jumps and of its kinks. Between their zeros `f` has one formula."""
    found = [g for flag in (False, True) if (g := switching_functions(f, kinks=flag))]
    return (lambda *args: np.concatenate([g(*args) for g in found])) if found else None


@memoized
def _exposing(program: Program, varies: Flags, gauge: Gauge) -> Program:
    """The program with its readings as one more output."""
    program, found = prune(program), list[Operand]()

    def apply(equation: Equation, marked: list[Marked]) -> list[Marked]:
        operands, flags = [x for x, _ in marked], tuple(flag for _, flag in marked)
        if not any(flags):
            return [(y, False) for y in rebind(equation, operands)]
        primitive, count = equation.primitive, len(equation.outputs)
        if primitive in (scan_p, while_p) and equation.params.get("length") is None:
            found.extend(_nearest_in_loop(LoopParams.of(equation.params), operands, gauge))
        results: list[Any] = rebind(_widened(equation, flags, gauge), operands)
        if gauge.within and primitive.traits.custom_rule:
            for inner, given in _behind_rule(equation, marked, results):
                if within := gauge.within(inner):
                    widened = _exposing(inner, tuple(flag for _, flag in given), within)
                    found.append(evaluate(widened, [x for x, _ in given])[-1])
        actual = equation._replace(operands=tuple(operands), outputs=tuple(results[:count]))
        found.extend([*results[count:], *gauge.read(actual, flags, program)])
        return [(y, primitive is not stop_gradient_p) for y in results[:count]]

    def exposed(*inputs: Operand) -> list[Operand]:
        marked = list(zip(inputs, varies, strict=True))
        results = interpret(program, marked, apply, lambda array: (array, False))
        return [*(y for y, _ in results), _joined(found)]

    return record(exposed, program.input_types)


def _behind_rule(
    equation: Equation, operands: list[Marked], results: list[Operand]
) -> list[tuple[Program, list[Marked]]]:
    """A custom rule's program, or a solver's function at one of its points, with their inputs."""
    if equation.primitive is not solver_p:
        return [(equation.params["program"], operands)]
    found = []
    for witness in equation.params["rule"].witnesses[:1]:
        if not witness.lanes:
            given = [p.stop_gradient(x) for x in (*(x for x, _ in operands), *results)]
            stacks = evaluate(witness.points(), given)[witness.captured :]
            types = witness.function.input_types[witness.captured :]
            point = [_some_row(x, type) for x, type in zip(stacks, types, strict=True)]
            captured = [operands[k] for (k,) in witness.sources[: witness.captured]]
            found.append((witness.function, captured + [(x, False) for x in point]))
    return found


def _some_row(x: Operand, type: ArrayType) -> Operand:
    row = p.slice_along(x, 0, range(x.shape[0] // 3, x.shape[0] // 3 + 1))
    return p.convert(p.reshape(row, type.shape), type.dtype)


def _nearest_in_loop(loop: LoopParams, operands: list[Operand], gauge: Gauge) -> list[Operand]:
    """Steps of unknown number cannot each have a place, so keep each value nearest to zero."""
    count, inputs = loop.operands(operands)
    constants, carry, xs = loop.inputs(inputs)
    varies = (True,) * len(inputs)
    body = _exposing(loop.body, varies, gauge)
    tests = [_exposing(loop.condition, varies, gauge)] if loop.condition else []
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


def _widened(equation: Equation, varies: Flags, gauge: Gauge) -> Equation:
    """An equation that holds programs, with their readings as one more result."""
    primitive, params = equation.primitive, dict(equation.params)
    if gauge.within and primitive.traits.trusted:  # a solver's own code
        return equation
    if primitive.traits.call and not primitive.traits.custom_rule:
        params["program"] = _exposing(params["program"], varies, gauge)
    elif primitive is scan_p and (params["length"] or 0) > 0:
        params["body"] = _exposing(params["body"], (True,) * (len(varies) - 1), gauge)
    elif primitive is cond_p:
        branches = [_exposing(each, varies[1:], gauge) for each in params["branches"]]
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
