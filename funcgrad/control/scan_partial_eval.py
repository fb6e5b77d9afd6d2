"""Partial evaluation of a loop: a known loop saves residuals, and a linear scan reads them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from ..autodiff.partial_eval import Prices, linear_outputs, partition_equations
from ..autodiff.residuals import FEW_STEPS, bytes_of, choose_residuals, spread_prices
from ..ir import Equation, Operand, Program, Var, attributed_to, evaluate, prune, rebind
from ..ir.cse import share_repeats
from ..ir.flags import Flags, partition, present, spread
from ..ir.traits import is_speculatable
from ..options import using_options
from .counters import counters
from .dce import trim
from .final_reads import reading_final_arrays
from .loops import LoopParams, hoist
from .nesting import Operands, Stages, bind_in_stages, close
from .scan import Steps, scan, scan_p

_REGISTER_ELEMENTS = 16

Values = dict[Var, Operand]


@scan_p.rule
def _scan_partial_eval(
    equation: Equation, linear: Flags, prices: Prices
) -> tuple[list[Equation], list[Equation]]:
    loop = LoopParams(**equation.params)
    plan = plan_stages(loop, linear[1:], prices and prices[1:])
    is_known = tuple(not flag for flag in plan.linear_outputs)
    second = reading_final_arrays(equation, is_known)

    def run(loop: LoopParams, plan: Plan, operands: list[Operand]) -> Stages:
        steps = Steps.of(loop, operands[0])
        values = plan.known.hoisted(dict(zip(loop.body.inputs, operands[1:], strict=True)))
        return plan.stages(values, plan.known.scan(values, {}, steps), steps)

    def known_stage(operands: list[Operand]) -> Stages:
        if second is None:
            return run(loop, plan, operands)
        # The first run gives only the results, so it saves nothing and repeats no inner loop.
        (first,), captured = close([lambda _: present(run(loop, plan, operands)[0])], [])
        results = spread(evaluate(trim(first), captured), is_known)
        again, outputs = second
        finals = present([results[k] for k in outputs])
        flags, free = (False,) * len(finals), (0.0,) * len(finals)
        with using_options(fewest_final_reads=sys.maxsize):  # one more pass is enough for a nest
            cheaper = plan_stages(again, flags + linear[1:], prices and free + prices[1:])
        return results, run(again, cheaper, [operands[0], *finals, *operands[1:]])[1]

    return bind_in_stages(equation, known_stage)


class Stage(NamedTuple):
    """One of the two loops, in the variables of the original body."""

    before: list[Equation]  # hoisted out of the loop
    equations: list[Equation]
    carry: list[Var]
    xs: list[Var]
    outputs: list[Operand]  # the next carry, then the rows of ys

    def hoisted(self, values: Values) -> Values:
        """Bind what comes before the loop. `values` has what the body's inputs stand for."""
        return _replay(self.before, values)

    def step(self, values: Values, state: Operands, rows: Values) -> list[Operand]:
        inner = _replay(self.equations, values | rows | dict(zip(self.carry, state, strict=True)))
        return _read(self.outputs, inner)

    def scan(self, values: Values, residuals: Values, steps: Steps) -> list[Operand]:
        stacks = {x: values[x] for x in self.xs} | residuals

        def step(state: list[Operand], rows: list[Operand]) -> Operands:
            return self.step(values, state, dict(zip(stacks, rows, strict=True)))

        return scan(step, _read(self.carry, values), list(stacks.values()), steps)


class Plan(NamedTuple):
    known: Stage
    linear: Stage  # its carry begins with the counters that it reads
    num_counters: int
    saved: list[Var]
    linear_inputs: Flags
    linear_outputs: Flags

    def stages(self, values: Values, results: list[Operand], steps: Steps) -> Stages:
        """From the results of the known loop, those of the original and a way to bind the rest."""
        stacks = dict(zip(map(id, self.known.outputs), results, strict=True))  # ys, being last, win
        residuals: Values = {var: stacks[id(var)] for var in self.saved}

        def linear_stage() -> list[Operand]:
            found = self.linear.scan(self.linear.hoisted(values), residuals, steps)
            return found[self.num_counters :]

        return spread(results, tuple(not flag for flag in self.linear_outputs)), linear_stage


def plan_stages(loop: LoopParams, linear: Flags, prices: Prices) -> Plan:
    """Divide a loop. `linear` and `prices` describe the inputs of its first step."""
    loop = loop._replace(body=share_repeats(loop.body))  # or a value could be saved twice
    body, prices = loop.body, _prices_per_step(loop, prices)
    linear = loop.settle(linear, lambda flags: linear_outputs(body, flags, prices))
    known_equations, linear_equations, tangents = partition_equations(body, linear, prices)
    constants, carry, xs = loop.inputs(body.inputs)
    ends, ys = loop.outputs(body.outputs)
    _, carry_flags, x_flags = map(tuple, loop.inputs(linear))
    y_flags = tuple(isinstance(y, Var) and y in tangents for y in ys)
    known_carry, linear_carry = partition(carry, carry_flags)
    known_ends, linear_ends = partition(ends, carry_flags)
    known_ys, linear_ys = partition(ys, y_flags)

    # Hoisting what is linear keeps the gradient of `np.exp(data)[i]` from touching all of `data`
    # at every step.
    invariant = {*constants, *(x for x, y in zip(known_carry, known_ends, strict=True) if x is y)}
    may_move = partial(_may_move, takes_a_step=bool(loop.length))
    known_before, known_step = hoist(known_equations, invariant, may_move, _is_better_repeated)
    linear_before, linear_step = hoist(linear_equations, invariant, may_move, _is_better_repeated)

    rest = prune(Program((), tuple(linear_step), (*linear_ends, *linear_ys)))
    next_count = {carry[position]: ends[position] for position in counters(loop)}
    held = invariant.difference(*(each.outputs for each in known_step)).union(xs, next_count)
    priced = spread_prices(body, prices)
    stacked = dict.fromkeys([y for y in known_ys if isinstance(y, Var)], 1.0)  # all but free
    needed = [var for var in rest.last_uses if var not in tangents]
    chosen, repeated = choose_residuals(
        known_step, needed, stacked | {var: priced.get(var, 0.0) for var in held}
    )
    saved = [var for var in chosen if var not in held]

    counted = [var for var in chosen if var in next_count]
    following = [next_count[var] for var in counted]
    counting = [each for each in known_step if any(each.outputs[:1] == (y,) for y in following)]
    outputs = [*known_ends, *known_ys, *(var for var in saved if var not in stacked)]
    return Plan(
        Stage(known_before, known_step, known_carry, partition(xs, x_flags)[0], outputs),
        Stage(
            linear_before,
            [*counting, *repeated, *rest.equations],
            counted + linear_carry,
            xs,
            [*following, *rest.outputs],
        ),
        len(counted),
        saved,
        linear,
        carry_flags + y_flags,
    )


def _prices_per_step(loop: LoopParams, prices: Prices) -> tuple[float, ...]:
    """What one step pays for the backward pass to read each input of the body.

    A constant may be the carry of an outer loop, which would have to save it whole. The steps
    share that price, so they save what they read of it wherever that is less.
    """
    body, steps = loop.body, FEW_STEPS if loop.length is None else max(loop.length, 1)
    shares = [price / steps for price in prices or (0.0,) * len(body.inputs)]
    strides = counters(loop)
    for position, x in enumerate(body.inputs[loop.carry]):
        if position not in strides and x is not body.outputs[position]:
            shares[loop.num_constants + position] = bytes_of(x.type)
    return (*shares[: loop.carry.stop], *[0.0] * len(shares[loop.carry.stop :]))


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


def _replay(equations: Iterable[Equation], values: Values) -> Values:
    for equation in equations:
        with attributed_to(equation.source):
            results = rebind(equation, _read(equation.operands, values))
        values.update(zip(equation.outputs, results, strict=True))
    return values
