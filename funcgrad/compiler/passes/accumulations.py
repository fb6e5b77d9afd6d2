"""Drops the work that `y[i] += v` leaves in a backward pass.

That line reads an element and sets it. Its transpose takes the element's cotangent out, leaving a
zero, and later adds it back. Where only additions come between the two, neither is needed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from ...ir import Equation, Operand, Program, Var
from ...ir.hashing import compact, constant_key
from ...primitives.indexing import gather_p, scatter_p


def without_round_trips(program: Program) -> Program:
    """Equal indices must be one variable already."""
    producers = {id(y): each for each in program.equations for y in each.outputs}
    read = [*(x for each in program.equations for x in each.operands), *program.outputs]
    uses = Counter(map(id, read))

    def taking_out(addition: Equation) -> Equation | None:
        base, values, *indices = addition.operands
        picked = producers.get(id(values))
        if picked is None or picked.primitive is not gather_p or indices[0].size != 1:
            return None
        found = producers.get(id(base))
        while found and uses[id(found.outputs[0])] == 1 and _mode(found) == "add":
            found = producers.get(id(found.operands[0]))
        if not found or uses[id(found.outputs[0])] > 1 or not _is_scatter(found, "set"):
            return None
        array, zero = found.operands[:2]
        is_zero = not isinstance(zero, Var) and not compact(zero).any()
        is_same = (
            _place(found) == _place(picked) == _place(addition) and array is picked.operands[0]
        )
        return found if is_zero and is_same else None

    skipped: set[int] = set()
    for equation in program.equations:
        clearing = taking_out(equation) if _is_scatter(equation, "add") else None
        if clearing and id(clearing) not in skipped:
            skipped |= {id(equation), id(clearing)}
    if not skipped:
        return program

    aliases: dict[int, Operand] = {}
    equations = []
    for equation in program.equations:
        operands = tuple(aliases.get(id(x), x) for x in equation.operands)
        if id(equation) in skipped:
            aliases[id(equation.outputs[0])] = operands[0]
        else:
            equations.append(equation._replace(operands=operands))
    outputs = tuple(aliases.get(id(x), x) for x in program.outputs)
    return Program(program.inputs, tuple(equations), outputs)


def _mode(equation: Equation) -> str | None:
    return equation.params.get("mode") if equation.primitive.traits.in_place else None


def _is_scatter(equation: Equation, mode: str) -> bool:
    return equation.primitive is scatter_p and _mode(equation) == mode


def _place(access: Equation) -> Hashable:
    axes = access.params["axes"]
    indices = access.operands[-len(axes) :]
    return axes, *(x if isinstance(x, Var) else constant_key(x) for x in indices)
