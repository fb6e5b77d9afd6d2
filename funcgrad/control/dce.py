"""Removes dead code, and with it the operands and results of loops and branches that go unused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress

from ..ir import Equation, Program, Var, memoized, prune
from ..ir.flags import Flags
from .loops import LoopParams, fixed_point


@memoized
def trim(program: Program, wanted: Flags | None = None) -> Program:
    """Keep the `wanted` outputs (by default all), the effects, and every input."""
    outputs = None if wanted is None else tuple(compress(program.outputs, wanted))
    return prune(program, outputs, _trim_equation)


def _trim_equation(equation: Equation, needed: set[Var]) -> Equation:
    rule = _RULES.get(equation.primitive.name)
    return rule(equation, tuple(x in needed for x in equation.outputs)) if rule else equation


def _reads(*programs: Program) -> Flags:
    """For each input, whether any of the programs reads it."""
    columns = zip(*([var in p.last_uses for var in p.inputs] for p in programs), strict=True)
    return tuple(map(any, columns))


def _taking(program: Program, inputs: Sequence[bool]) -> Program:
    return Program(tuple(compress(program.inputs, inputs)), program.equations, program.outputs)


def _narrowed(equation: Equation, operands: Flags, outputs: Flags, **params: object) -> Equation:
    return equation._replace(
        operands=tuple(compress(equation.operands, operands)),
        outputs=tuple(compress(equation.outputs, outputs)),
        params={**equation.params, **params},
    )


def _trim_loop(equation: Equation, used: Flags) -> Equation:
    loop = LoopParams.of(equation.params)
    used_carry, ys = loop.outputs(used)
    conditions = [trim(loop.condition)] if loop.condition else []

    def reads(carry: Flags) -> Flags:
        return _reads(trim(loop.body, (*carry, *ys)), *conditions)

    # A carry that the body reads has to be computed, even if nothing reads its last value.
    carry = fixed_point(used_carry, lambda carry: reads(carry)[loop.carry])
    constants, _, xs = loop.inputs(reads(carry))
    inputs, outputs = (*constants, *carry, *xs), (*carry, *ys)
    trimmed = loop._replace(
        body=_taking(trim(loop.body, outputs), inputs),
        condition=_taking(conditions[0], inputs) if conditions else None,
        num_constants=sum(constants),
        num_carry=sum(carry),
    )
    operands = inputs if conditions else (True, *inputs)  # a scan keeps its count
    return _narrowed(equation, operands, outputs, **trimmed.as_params())


def _trim_cond(equation: Equation, used: Flags) -> Equation:
    branches = [trim(branch, used) for branch in equation.params["branches"]]
    inputs = _reads(*branches)
    taking = tuple(_taking(branch, inputs) for branch in branches)
    return _narrowed(equation, (True, *inputs), used, branches=taking)


_RULES: dict[str, Callable[[Equation, Flags], Equation]] = {
    "scan": _trim_loop,
    "while": _trim_loop,
    "cond": _trim_cond,
}
