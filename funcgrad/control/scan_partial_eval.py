"""Splitting a scan into one that saves a little of each step, and a linear one that reads it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from ..autodiff.partial_eval import VIEWS, sort_equations
from ..autodiff.residuals import bytes_of, choose_residuals
from ..batching.mask import is_harmless
from ..ir import Equation, Operand, Program, Var, attributed_to, prune, rebind
from ..ir.flags import Flags, partition, spread
from .nesting import Operands, Stages, fixed_point, split_in_stages
from .scan import Scan, scan, scan_p

_REGISTER_ELEMENTS = 16

Values = dict[Var, Operand]


@scan_p.rule
def _scan_split(equation: Equation, linear: Flags) -> tuple[list[Equation], list[Equation]]:
    loop = Scan(**equation.params)
    return split_in_stages(equation, partial(scan_stages, loop, linear_inputs(loop, linear[1:])))


def linear_inputs(loop: Scan, linear: Flags) -> Flags:
    """Which inputs of the body read a tangent at any step, given those that do at the first."""
    constants, carry, xs = loop.groups(linear)

    def after_step(flags: Flags) -> list[bool]:
        tangents = sort_equations(loop.body, (*constants, *flags, *xs)).tangents
        return [isinstance(y, Var) and y in tangents for y in loop.body.outputs[: len(carry)]]

    return (*constants, *fixed_point(carry, after_step), *xs)


def scan_stages(loop: Scan, linear: Flags, operands: Operands) -> Stages:
    """Bind the known scan. `linear` is as `linear_inputs` gives it."""
    body, steps, count = loop.body, loop.steps(operands[0]), loop.num_carry
    known_equations, linear_equations, tangents = sort_equations(body, linear)
    values: Values = dict(zip(body.inputs, operands[1:], strict=True))
    constants, carry, xs = loop.groups(body.inputs)
    _, carry_flags, x_flags = map(tuple, loop.groups(linear))
    y_flags = tuple(isinstance(y, Var) and y in tangents for y in body.outputs[count:])
    known_carry, linear_carry = partition(carry, carry_flags)
    known_ends, linear_ends = partition(body.outputs[:count], carry_flags)
    known_ys, linear_ys = partition(body.outputs[count:], y_flags)
    known_xs = partition(xs, x_flags)[0]

    invariant = {*constants, *(x for x, y in zip(known_carry, known_ends, strict=True) if x is y)}
    known_before, known_step = _hoist(known_equations, invariant, certain=loop.length > 0)
    linear_before, linear_step = _hoist(linear_equations, invariant, certain=loop.length > 0)
    rest = prune(Program((), tuple(linear_step), (*linear_ends, *linear_ys)))
    stacked = dict.fromkeys([y for y in known_ys if isinstance(y, Var)], 1.0)  # all but free
    held = invariant.difference(*(each.outputs for each in known_step))
    shares = _shares_of_large(held, loop.length)
    needed = [var for var in rest.last_uses if var not in tangents]
    free = held.difference(shares).union(xs)
    chosen, redone = choose_residuals(known_step, needed, free, stacked | shares)
    saved = [var for var in chosen if var not in held]

    def run(
        equations: Sequence[Equation], carry: list[Var], rows: Values, outputs: Operands
    ) -> list[Operand]:
        def step(state: list[Operand], row: list[Operand]) -> Operands:
            inner = values | dict(zip([*carry, *rows], state + row, strict=True))
            _replay(equations, inner)
            return _read(outputs, inner)

        return scan(step, _read(carry, values), list(rows.values()), steps)

    _replay(known_before, values)
    ys = [*known_ys, *(var for var in saved if var not in stacked)]
    results = run(known_step, known_carry, {x: values[x] for x in known_xs}, [*known_ends, *ys])
    stacks = dict(zip(map(id, ys), results[len(known_carry) :], strict=True))

    def linear_stage() -> list[Operand]:
        _replay(linear_before, values)
        rows = {x: values[x] for x in xs} | {var: stacks[id(var)] for var in saved}
        return run([*redone, *rest.equations], linear_carry, rows, rest.outputs)

    return spread(results, tuple(not flag for flag in carry_flags + y_flags)), linear_stage


def _shares_of_large(constants: set[Var], length: int) -> dict[Var, float]:
    """Each step's share of the bytes of those constants that outweigh a number for each step.

    One may be the carry of an outer loop, which would have to save it whole. So where the steps
    read less than that of it, what they read is saved.
    """
    return {var: bytes_of(var) / length for var in constants if var.size > length > 0}


def _hoist(
    equations: Iterable[Equation], invariant: set[Var], *, certain: bool
) -> tuple[list[Equation], list[Equation]]:
    """The equations that run once before the loop, and those of each step. Extends `invariant`.

    Hoisting what is linear keeps the gradient of `np.exp(data)[i]` from touching all of `data`
    at every step. Unless the loop is `certain` to take a step, only what is harmless may move.
    """
    before, each_step = [], []
    for equation in equations:
        variables = [x for x in equation.operands if isinstance(x, Var)]
        is_plain = not equation.has_effect and not any(equation.subprograms())
        if invariant.issuperset(variables) and ((certain and is_plain) or is_harmless(equation)):
            before.append(equation)
            invariant.update(equation.outputs)
            if not _is_better_repeated(equation, sum(x.size for x in variables)):
                continue
        each_step.append(equation)
    return before, each_step


def _is_better_repeated(equation: Equation, operand_size: int) -> bool:
    """A hoisted broadcast is written out, and each hoisted part of a vector gets its own sum."""
    if equation.primitive not in VIEWS:
        return False
    return operand_size <= _REGISTER_ELEMENTS or operand_size < equation.outputs[0].size


def _read(operands: Operands, values: Values) -> list[Operand]:
    return [values[x] if isinstance(x, Var) else x for x in operands]


def _replay(equations: Iterable[Equation], values: Values) -> None:
    for equation in equations:
        with attributed_to(equation.source):
            results = rebind(equation, _read(equation.operands, values))
        values.update(zip(equation.outputs, results, strict=True))
