"""Linear maps as closures: their transposes, and the systems that they define."""

from __future__ import annotations

from typing import Any

from ...control.nesting import with_inputs
from ...control.solver.linear import LinearSystem, is_linear_map, transposed_map
from ...ir import Program, TracingError, Var, current_source
from ...primitives import convert
from ..tracer import to_operand
from .boundary import separate
from .closure import Closure, as_arrays


def is_linear(f: Closure, like: Any) -> bool:
    """Whether `f` is linear by construction in its last argument, which nests as `like`."""
    return is_linear_map(f.program, len(separate(like)[0]))


def transposed(f: Closure) -> Closure:
    """The transpose of a linear map from a tree to one like it."""
    return Closure(f.captured, transposed_map(f.program, len(f.program.outputs)), f.fill)


def solve_system(
    name: str, matvec: Closure, b: Any, solve: Closure, transpose_solve: Closure | None
) -> Any:
    """`solve(b)`, differentiated as the inverse of `matvec`.

    Without `transpose_solve`, reverse mode transposes `solve`, which then has to be linear.
    """
    source, size = current_source(), len(matvec.program.outputs)
    parts = [matvec, solve] if transpose_solve is None else [matvec, solve, transpose_solve]
    constants = [part.operands for part in parts]
    types = [[x.type for x in part.program.inputs[: len(part.captured)]] for part in parts]

    def widened(k: int) -> Program:
        """Part `k`, taking the constants of all."""
        program, count = parts[k].program, len(types[k])
        groups = [program.inputs[:count] if j == k else map(Var, x) for j, x in enumerate(types)]
        return with_inputs(
            program, [*(x for each in groups for x in each), *program.inputs[count:]]
        )

    programs = [widened(k) for k in range(len(parts))]

    def backwards() -> Program:
        if len(programs) == 3:
            return programs[2]
        if is_linear_map(programs[1], size):
            return transposed_map(programs[1], size)
        raise TracingError(
            f"{source}: reverse mode must solve the transpose of this {name}'s system, but its "
            f"solver is not linear by construction, so it cannot be transposed. Use "
            "custom_linear_solve with a transpose_solve, or with symmetric=True."
        )

    system = LinearSystem(name, size, programs[1], lambda: programs[0], backwards)
    pairs = zip(separate(b)[0], matvec.program.output_types, strict=True)
    vector = [convert(to_operand(x), type.dtype) for x, type in pairs]
    return solve.fill(as_arrays(system.solve([x for each in constants for x in each] + vector)))
