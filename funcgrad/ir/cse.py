"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from .hashing import constant_key
from .program import Operand, Primitive, Program, Var, memoized

_LARGEST_READ = 16  # a larger constant is known by its address


def operand_key(x: Operand) -> Hashable:
    """Equal only for operands that are, for as long as they live."""
    return x if isinstance(x, Var) else constant_key(x, _LARGEST_READ)


def application_key(
    primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]
) -> Hashable:
    """Equal only for equations that give the same results."""
    return primitive, tuple(map(operand_key, operands)), tuple(params.items())


@memoized
def share_repeats(program: Program, *, costly: bool = False) -> Program:
    """The program, on the same inputs, with each cheap or even `costly` equation applied once."""
    first: dict[Hashable, tuple[Var, ...]] = {}
    aliases: dict[Var, Var] = {}

    def renamed(operands: Sequence[Operand]) -> tuple[Operand, ...]:
        return tuple(aliases.get(x, x) if isinstance(x, Var) else x for x in operands)

    kept = []
    for equation in program.equations:
        primitive, operands, outputs = (
            equation.primitive,
            renamed(equation.operands),
            equation.outputs,
        )
        if primitive.traits.fusible:
            outputs = first.setdefault(
                application_key(primitive, operands, equation.params), outputs
            )
        elif costly and not (
            equation.has_effect or primitive.traits.opaque or any(equation.subprograms())
        ):
            contents = tuple(x if isinstance(x, Var) else constant_key(x) for x in operands)
            outputs = first.setdefault((primitive, contents, *equation.params.items()), outputs)
        if outputs is equation.outputs:
            kept.append(equation._replace(operands=operands))
        else:
            aliases.update(zip(equation.outputs, outputs, strict=True))
    return Program(program.inputs, tuple(kept), renamed(program.outputs)) if aliases else program
