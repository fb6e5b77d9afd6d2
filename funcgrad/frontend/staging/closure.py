"""Closure conversion: a function that has been traced, as a tree of the values that it captured."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ... import primitives as p
from ...ir import Operand, Program, evaluate, prune, type_of
from ...singular.hoisting import hoist_sites
from ..tracer import from_operand, is_weak, to_operand
from ..tracer.state import state
from .boundary import separate
from .stage import Input, stage
from .state_keeper import traced_once
from .transformed import Function


@dataclasses.dataclass(frozen=True)
class Closure:
    """Can be called in any trace, and differentiated in what it captured, like any other tree."""

    captured: list[Any]
    program: Program = dataclasses.field(metadata={"static": True})  # (captured, arguments)
    fill: Callable[[Any], Any] = dataclasses.field(metadata={"static": True})  # makes the result

    def __call__(self, *args: Any) -> Any:
        types = self.program.input_types[len(self.captured) :]
        pairs = zip(separate(args)[0], types, strict=True)
        given = [p.convert(to_operand(x), type.dtype) for x, type in pairs]
        results = evaluate(self.program, self.operands + given)
        return self.fill(from_operand(y, fresh=True) for y in results)

    def capturing(self, captured: list[Any]) -> Closure:
        """The same function of other captured values."""
        return Closure(captured, self.program, self.fill)

    @property
    def operands(self) -> list[Operand]:
        return [to_operand(x) for x in self.captured]


def convert_closure(caller: str, fun: Function, *examples: Any, known: bool = False) -> Closure:
    """Trace `fun` once for all the calls that `caller` makes, on arguments like the examples.

    With `known`, there is one call, on the examples themselves, so Python may read their values.
    """
    leaves, template = separate(examples)
    inputs = [
        Input(type_of(x), is_weak(leaf), x if known else None)
        for leaf, x in zip(leaves, map(to_operand, leaves), strict=True)
    ]

    def arrange(tracers: list[Any]) -> Any:  # the function may write to these copies
        return template.fill(from_operand(x.operand, weak=x.weak) for x in tracers), {}

    with contextlib.nullcontext() if known else traced_once(caller):
        staged = stage(fun, inputs, arrange)
    program, captured = prune(staged.program), list[Operand](staged.captured)
    if captured and not (known or state.is_in_solver):
        program, captured = hoist_sites(program, captured)
    count = len(captured)
    read = [k for k in range(count) if program.inputs[k] in program.last_uses]
    kept = (*(program.inputs[k] for k in read), *program.inputs[count:])
    return Closure(
        [from_operand(captured[k]) for k in read],
        Program(kept, program.equations, program.outputs),
        staged.result.fill,
    )


def as_arrays(operands: Sequence[Operand]) -> list[Any]:
    return [from_operand(x, fresh=True) for x in operands]
