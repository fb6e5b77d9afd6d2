"""Moving out of a solver's function those singular sites that depend on its parameters alone.

Outside, a site such as `if rate != 0` is tested once and for certain. Inside, only at samples.
"""

from __future__ import annotations

from ..ir import Equation, Operand, Program, Var, evaluate, has_derivative, prune
from ..ir.traits import is_speculatable
from .sites import site_of


def _is_site(equation: Equation) -> bool:
    live = tuple(isinstance(x, Var) and has_derivative(x.dtype) for x in equation.operands)
    return any(live) and site_of(equation, live, first_order=False) is not None


def hoist_sites(program: Program, captured: list[Operand]) -> tuple[Program, list[Operand]]:
    """Bind those sites now, and add their results to the `captured` values that lead the inputs."""
    parameters, arguments = program.inputs[: len(captured)], program.inputs[len(captured) :]
    fixed, invariant, kept, results = set(parameters), [], [], list[Var]()
    for equation in program.equations:
        operands = (x for x in equation.operands if isinstance(x, Var))
        if fixed.issuperset(operands) and is_speculatable(equation):
            fixed.update(equation.outputs)
            invariant.append(equation)
            if _is_site(equation):
                results += equation.outputs
                continue
        kept.append(equation)
    if not results:
        return program, captured
    values = evaluate(prune(Program(parameters, tuple(invariant), tuple(results))), captured)
    rest = Program((*parameters, *results, *arguments), tuple(kept), program.outputs)
    return prune(rest), captured + values
