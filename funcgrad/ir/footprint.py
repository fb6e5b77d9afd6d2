"""How much memory a program's intermediate values take when none is fused away."""

from __future__ import annotations

from collections.abc import Iterable

from .dims import ArrayType
from .program import Program, Var, memoized


def total_bytes(types: Iterable[ArrayType]) -> int:
    """The bytes of arrays of these types. A tape, whose length is unknown, counts as one row."""
    return sum(total_bytes([x.row]) if x.is_tape else x.size * x.dtype.itemsize for x in types)


@memoized
def peak_bytes(program: Program) -> int:
    """The most that is alive at once, apart from the inputs."""
    alive: set[Var] = set()
    now = peak = 0
    for position, equation in enumerate(program.equations):
        alive.update(equation.outputs)
        made = total_bytes(output.type for output in equation.outputs)
        peak = max(peak, now + max([made, *map(peak_bytes, equation.subprograms())]))
        now += made
        for x in (*equation.operands, *equation.outputs):
            if isinstance(x, Var) and x in alive and program.last_uses.get(x, 0) <= position:
                alive.remove(x)
                now -= total_bytes([x.type])
    return peak
