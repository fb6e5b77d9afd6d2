"""Partial evaluation: separate the known equations from the linear ones, which read a tangent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..ir import Equation, Operand, Program, Var, memoized, prune
from ..ir.flags import Flags, partition
from .jvp import jvp_program
from .residuals import choose_residuals, spread_prices

Prices = tuple[float, ...] | None
"""For each input, the bytes that it costs to keep it for the backward pass. Outside every loop,
where keeping a value is free, there are none."""


class PartialEval(NamedTuple):
    """A program in two parts. The second also reads residuals, which the first computes."""

    known: Program  # known inputs -> (known outputs, saved values)
    linear: Program  # (residuals, linear inputs) -> linear outputs
    linear_outputs: Flags
    residual_positions: tuple[int, ...]  # among the inputs and then the outputs of `known`

    def residuals(self, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> list[Operand]:
        """The leading arguments of `linear`, given the arguments and results of `known`."""
        available = [*inputs, *outputs]
        return [available[position] for position in self.residual_positions]


@memoized
def partial_eval_program(
    program: Program,
    linear: Flags,
    forced: Flags | None = None,
    prices: Prices = None,
    *,
    rematerialise: bool = False,
) -> PartialEval:
    """Divide by whether a value reads a `linear` input. `forced` outputs count as if they did.

    With `rematerialise`, the linear part repeats known equations where that saves residuals.
    """
    known_inputs, linear_inputs = partition(program.inputs, linear)
    known_equations, linear_equations, tangents = partition_equations(program, linear, prices)

    found = linear_outputs(program, linear, prices)
    flags = found if forced is None else tuple(map(max, found, forced))
    known_outputs, changes = partition(program.outputs, flags)
    second = prune(Program((), tuple(linear_equations), tuple(changes)))
    needed = dict.fromkeys(var for var in second.last_uses if var not in tangents)
    repeated: list[Equation] = []
    if rematerialise:
        priced = dict(zip(program.inputs, prices or [0.0] * len(linear), strict=True))
        chosen, repeated = choose_residuals(known_equations, [*needed], priced)
        needed = dict.fromkeys(chosen)
    repeated = _repeat_views(known_equations, needed) + repeated

    # What the caller holds anyway, an input or a known output, is not saved again.
    held = [*known_inputs, *known_outputs]
    positions = {x: at for at, x in reversed([*enumerate(held)]) if isinstance(x, Var)}
    saved = [var for var in needed if var not in positions]
    positions.update({var: len(held) + k for k, var in enumerate(saved)})
    return PartialEval(
        prune(Program(tuple(known_inputs), tuple(known_equations), (*known_outputs, *saved))),
        Program((*needed, *linear_inputs), (*repeated, *second.equations), second.outputs),
        flags,
        tuple(positions[var] for var in needed),
    )


def linear_outputs(program: Program, linear: Flags, prices: Prices) -> Flags:
    """Which outputs read a `linear` input."""
    tangents = partition_equations(program, linear, prices).tangents
    return tuple(isinstance(y, Var) and y in tangents for y in program.outputs)


class Partition(NamedTuple):
    known: list[Equation]
    linear: list[Equation]
    tangents: set[Var]  # the linear inputs, and the outputs of the linear equations


@memoized
def partition_equations(program: Program, linear_inputs: Flags, prices: Prices) -> Partition:
    priced = None if prices is None else spread_prices(program, prices)
    tangents = set(partition(program.inputs, linear_inputs)[1])
    known: list[Equation] = []
    linear: list[Equation] = []
    for equation in program.equations:
        operands = equation.operands
        flags = tuple([isinstance(x, Var) and x in tangents for x in operands])
        if not any(flags):
            known.append(equation)
            continue
        later = [equation]
        if hasattr(equation.primitive, "partial_eval"):
            own = priced and tuple(priced[x] if isinstance(x, Var) else 0.0 for x in operands)
            earlier, later = equation.primitive.partial_eval(equation, flags, own or None)
            known += earlier
        linear += later
        for each in later:
            tangents.update(each.outputs)
    return Partition(known, linear, tangents)


def _repeat_views(equations: list[Equation], needed: dict[Var, None]) -> list[Equation]:
    """Replace views in `needed` by what they come from, and give the equations to repeat.

    Saving a view would write out a broadcast in full, or copy an input or a constant.
    """
    repeated = []
    for equation in reversed(equations):
        outputs = [y for y in equation.outputs if y in needed]
        read = [x for x in equation.operands if isinstance(x, Var)]
        is_view = equation.primitive.traits.view and outputs
        if is_view and all(x.size <= 2 * outputs[0].size for x in read):  # a small part is saved
            for y in outputs:
                del needed[y]
            needed.update(dict.fromkeys(read))
            repeated.append(equation)
    return repeated[::-1]


def linearize_program(program: Program, live: Flags, wanted: Flags | None = None) -> PartialEval:
    """Partially evaluate the jvp: `known` is the forward pass, and `linear` maps tangents."""
    jvp = jvp_program(program, live, wanted)
    return partial_eval_program(
        jvp.program,
        (False,) * len(live) + (True,) * sum(live),
        (False,) * len(jvp.live) + (True,) * sum(jvp.live),
    )
