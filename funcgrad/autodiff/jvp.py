"""Forward mode: carry a tangent beside each value."""

from __future__ import annotations

from typing import NamedTuple

from ..ir import (
    Equation,
    Operand,
    Program,
    Trace,
    Var,
    has_derivative,
    interpret,
    memoized,
    prune,
    rebind,
)
from ..ir.flags import Flags, presence, present
from ..primitives.ties import tangent_p

Dual = tuple[Operand, Operand | None]


class Jvp(NamedTuple):
    program: Program  # (inputs, live input tangents) -> (outputs, live output tangents)
    live: Flags  # which outputs have a tangent
    primals: dict[Var, Var]  # for a variable of `program`, the original that has its value


@memoized
def jvp_program(program: Program, live: Flags, wanted: Flags | None = None) -> Jvp:
    """Differentiate the `wanted` outputs (by default all) along the `live` inputs."""
    originals: dict[Var, Var] = {}

    def apply(equation: Equation, duals: list[Dual]) -> list[Dual]:
        results = _differentiate(equation, duals)
        for original, (primal, _) in zip(equation.outputs, results, strict=True):
            if isinstance(primal, Var):
                originals[primal] = original
        return results

    with Trace() as trace:
        primals = [trace.new_input(type) for type in program.input_types]
        duals: list[Dual] = [
            (x, trace.new_input(x.type) if flag else None)
            for x, flag in zip(primals, live, strict=True)
        ]
        results = interpret(prune(program), duals, apply, lambda array: (array, None))
        wanted = (True,) * len(results) if wanted is None else wanted
        tangents = [dx if flag else None for (_, dx), flag in zip(results, wanted, strict=True)]
        derived, _ = trace.finish([*(x for x, _ in results), *present(tangents)])
    return Jvp(prune(derived), presence(tangents), originals)


def _uses_tangents(equation: Equation) -> bool:
    """One with only discrete results does not, unless tangents break the ties inside it."""
    return any(has_derivative(y.dtype) for y in equation.outputs) or any(
        tangent_p in each.primitives for each in equation.subprograms()
    )


def _differentiate(equation: Equation, duals: list[Dual]) -> list[Dual]:
    primals, tangents = [x for x, _ in duals], [dx for _, dx in duals]
    if not (present(tangents) and _uses_tangents(equation)):
        return [(result, None) for result in rebind(equation, primals)]
    result, tangent = equation.rule("jvp")(primals, tangents, **equation.params)
    if equation.primitive.multiple_results:
        return list(zip(result, tangent, strict=True))
    return [(result, tangent)]
