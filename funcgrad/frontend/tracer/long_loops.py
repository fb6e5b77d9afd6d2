"""Compiling a loop without `jit`, where the interpreter would be slow."""

from __future__ import annotations

from collections.abc import Callable

from ...control.call import call_p
from ...control.nesting import close
from ...control.while_loop import while_p
from ...ir import Operand, Program, bind, evaluate
from ...options import current_options
from .state import state

_STEPS_IF_UNKNOWN = 1000


def compiled_if_long(loop: Callable[[], list[Operand]], most_steps: int = 1) -> list[Operand]:
    """Even without `jit`, a loop becomes a kernel if interpreting it would take longer.

    `most_steps` is for one whose count is traced.
    """
    if state.is_for_jit:
        return loop()
    (program,), captured = close([lambda _: loop()], [])
    if _interpreted_work(program, most_steps) <= current_options().most_interpreted_work:
        return evaluate(program, captured)
    results: list[Operand] = bind(call_p, *captured, program=program)
    return results


def _interpreted_work(program: Program, steps: int = 1, copies: int = 1) -> int:
    """In operations on small arrays. Any step may copy an array that it only indexes."""
    work, unit = 0, current_options().least_updated_in_place
    for each in program.equations:
        work += steps + copies * (max((x.size for x in each.operands), default=0) // unit)
        count = each.params.get("length", None if each.primitive is while_p else 1)
        for inner in each.subprograms():
            repeats = _STEPS_IF_UNKNOWN if count is None else count
            work += _interpreted_work(inner, steps * (count or 1), copies * repeats)
    return work
