"""Partial evaluation of a scan: a known scan saves residuals, and a linear scan reads them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from ..autodiff.partial_eval import partition_equations
from ..autodiff.residuals import bytes_of, choose_residuals
from ..ir import Equation, Operand, Program, Var, attributed_to, prune, rebind
from ..ir.flags import Flags, partition, spread
from ..ir.traits import is_speculatable
from .loops import LoopParams, hoist
from .nesting import Operands, Stages, bind_in_stages
from .scan import Steps, scan, scan_p

_REGISTER_ELEMENTS = 16

Values = dict[Var, Operand]


@scan_p.rule
def _scan_partial_eval(equation: Equation, linear: Flags) -> tuple[list[Equation], list[Equation]]:
    loop = LoopParams(**equation.params)
    return bind_in_stages(equation, partial(scan_stages, loop, linear_inputs(loop, linear[1:])))


def linear_inputs(loop: LoopParams, linear: Flags) -> Flags:
    """Which inputs of the body read a tangent at any step, given those that do at the first."""

    def step(flags: Flags) -> list[bool]:
        tangents = partition_equations(loop.body, flags).tangents
        return [isinstance(y, Var) and y in tangents for y in loop.body.outputs]

    return loop.settle(linear, step)


class _Stage(NamedTuple):
    """One of the two scans, in the variables of the original body."""

    before: list[Equation]  # hoisted out of the loop
    step: list[Equation]
    carry: list[Var]
    xs: list[Var]
    outputs: list[Operand]  # the next carry, then the rows of ys


def scan_stages(loop: LoopParams, linear: Flags, operands: Operands) -> Stages:
    """Bind the known scan. `linear` is as `linear_inputs` gives it."""
    known, rest, saved, linear_outputs = _plan(loop, linear)
    steps = Steps.of(loop, operands[0])
    values: Values = dict(zip(loop.body.inputs, operands[1:], strict=True))
    results = _emit(known, values, {}, steps)
    stacks = dict(zip(map(id, known.outputs), results, strict=True))  # ys come last, and so win
    residuals: Values = {var: stacks[id(var)] for var in saved}
    return (
        spread(results, tuple(not flag for flag in linear_outputs)),
        lambda: _emit(rest, values, residuals, steps),
    )


def _plan(loop: LoopParams, linear: Flags) -> tuple[_Stage, _Stage, list[Var], Flags]:
    """The known stage, the linear one, what each step saves, and which outputs are linear."""
    known_equations, linear_equations, tangents = partition_equations(loop.body, linear)
    constants, carry, xs = loop.inputs(loop.body.inputs)
    ends, ys = loop.outputs(loop.body.outputs)
    _, carry_flags, x_flags = map(tuple, loop.inputs(linear))
    y_flags = tuple(isinstance(y, Var) and y in tangents for y in ys)
    known_carry, linear_carry = partition(carry, carry_flags)
    known_ends, linear_ends = partition(ends, carry_flags)
    known_ys, linear_ys = partition(ys, y_flags)

    # Hoisting what is linear keeps the gradient of `np.exp(data)[i]` from touching all of `data`
    # at every step.
    invariant = {*constants, *(x for x, y in zip(known_carry, known_ends, strict=True) if x is y)}
    may_move = partial(_may_move, takes_a_step=loop.length > 0)
    known_before, known_step = hoist(known_equations, invariant, may_move, _is_better_repeated)
    linear_before, linear_step = hoist(linear_equations, invariant, may_move, _is_better_repeated)

    rest = prune(Program((), tuple(linear_step), (*linear_ends, *linear_ys)))
    stacked = dict.fromkeys([y for y in known_ys if isinstance(y, Var)], 1.0)  # all but free
    held = invariant.difference(*(each.outputs for each in known_step))
    shares = _shares_of_large(held, loop.length)
    needed = [var for var in rest.last_uses if var not in tangents]
    free = held.difference(shares).union(xs)
    chosen, repeated = choose_residuals(known_step, needed, free, stacked | shares)
    saved = [var for var in chosen if var not in held]

    outputs = [*known_ends, *known_ys, *(var for var in saved if var not in stacked)]
    return (
        _Stage(known_before, known_step, known_carry, partition(xs, x_flags)[0], outputs),
        _Stage(linear_before, [*repeated, *rest.equations], linear_carry, xs, [*rest.outputs]),
        saved,
        carry_flags + y_flags,
    )


def _emit(stage: _Stage, values: Values, residuals: Values, steps: Steps) -> list[Operand]:
    """Bind a stage. `values` has what the body's inputs stand for, and gains what is hoisted."""
    _replay(stage.before, values)
    stacks = {x: values[x] for x in stage.xs} | residuals

    def step(state: list[Operand], rows: list[Operand]) -> Operands:
        inner = values | dict(zip([*stage.carry, *stacks], state + rows, strict=True))
        _replay(stage.step, inner)
        return _read(stage.outputs, inner)

    return scan(step, _read(stage.carry, values), list(stacks.values()), steps)


def _shares_of_large(constants: set[Var], length: int) -> dict[Var, float]:
    """A price per step for each constant that has more elements than the loop has steps.

    Such a constant may be the carry of an outer loop, which would have to save it whole. With a
    price on reading it again, the steps save what they read of it wherever that is smaller.
    """
    return {var: bytes_of(var) / length for var in constants if var.size > length > 0}


def _may_move(equation: Equation, *, takes_a_step: bool) -> bool:
    """Out of a loop that may take no step, only what is speculatable may be hoisted."""
    is_plain = not equation.has_effect and not any(equation.subprograms())
    return (takes_a_step and is_plain) or is_speculatable(equation)


def _is_better_repeated(equation: Equation) -> bool:
    """Whether to repeat a view at each step: one that broadcasts, or is of a tiny array.

    Passed in as a constant, it would be written out in full and get its own cotangent sum.
    """
    if not equation.primitive.traits.view:
        return False
    operand_size = sum(x.size for x in equation.operands if isinstance(x, Var))
    return operand_size <= _REGISTER_ELEMENTS or operand_size < equation.outputs[0].size


def _read(operands: Operands, values: Values) -> list[Operand]:
    return [values[x] if isinstance(x, Var) else x for x in operands]


def _replay(equations: Iterable[Equation], values: Values) -> None:
    for equation in equations:
        with attributed_to(equation.source):
            results = rebind(equation, _read(equation.operands, values))
        values.update(zip(equation.outputs, results, strict=True))
