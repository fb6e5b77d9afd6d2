"""Removes dead code, and with it the operands and results of loops and branches that go unused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress

from ...ir import Equation, Program, Var, memoized, prune
from ...ir.flags import Flags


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


def _trim_loop(
    body: Program, constants: int, carry: Flags, ys: Flags, *others: Program
) -> tuple[Program, Flags, Flags]:
    """The body, the inputs and the carries that are left once every carry read is computed."""
    while True:
        trimmed = trim(body, carry + ys)
        reads = _reads(trimmed, *others)
        grown = tuple(map(any, zip(carry, reads[constants:], strict=False)))
        if grown == carry:
            inputs = (*reads[:constants], *carry, *reads[constants + len(carry) :])
            return _taking(trimmed, inputs), inputs, carry
        carry = grown


def _trim_scan(equation: Equation, used: Flags) -> Equation:
    constants, count = equation.params["num_constants"], equation.params["num_carry"]
    body, inputs, carry = _trim_loop(equation.params["body"], constants, used[:count], used[count:])
    counts = {"num_constants": sum(inputs[:constants]), "num_carry": sum(carry)}
    return _narrowed(equation, (True, *inputs), carry + used[count:], body=body, **counts)


def _trim_while(equation: Equation, used: Flags) -> Equation:
    constants, condition = equation.params["num_constants"], trim(equation.params["condition"])
    body, inputs, carry = _trim_loop(equation.params["body"], constants, used, (), condition)
    params = {"condition": _taking(condition, inputs), "num_constants": sum(inputs[:constants])}
    return _narrowed(equation, inputs, carry, body=body, **params)


def _trim_cond(equation: Equation, used: Flags) -> Equation:
    branches = [trim(branch, used) for branch in equation.params["branches"]]
    inputs = _reads(*branches)
    taking = tuple(_taking(branch, inputs) for branch in branches)
    return _narrowed(equation, (True, *inputs), used, branches=taking)


_RULES: dict[str, Callable[[Equation, Flags], Equation]] = {
    "scan": _trim_scan,
    "while": _trim_while,
    "cond": _trim_cond,
}
