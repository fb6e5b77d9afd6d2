"""Run a program through `bind`: with NumPy outside a trace, as a copy inside one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .hashing import compact
from .program import Equation, Operand, Primitive, Program, Var, memoized
from .recording import recording
from .source import Source, attributed_to
from .trace import bind

Value = TypeVar("Value")


def interpret(
    program: Program,
    arguments: Sequence[Value],
    apply: Callable[[Equation, list[Value]], Sequence[Value]],
    constant: Callable[[Any], Value],
) -> list[Value]:
    """Walk a program over any kind of value, dropping each one after its last use."""
    values = dict(zip(program.inputs, arguments, strict=True))
    last_uses = program.last_uses

    def read(operands: Sequence[Operand]) -> list[Value]:
        return [values[x] if isinstance(x, Var) else constant(x) for x in operands]

    for position, equation in enumerate(program.equations):
        with attributed_to(equation.source):
            results = apply(equation, read(equation.operands))
        for output, result in zip(equation.outputs, results, strict=True):
            if output in last_uses:
                values[output] = result
        for operand in equation.operands:
            if isinstance(operand, Var) and last_uses[operand] == position:
                values.pop(operand, None)
    return read(program.outputs)


def rebind(equation: Equation, operands: Sequence[Operand]) -> list[Operand]:
    """Apply an equation to other operands."""
    result = bind(equation.primitive, *operands, **equation.params)
    return list(result) if equation.primitive.multiple_results else [result]


def evaluate(program: Program, arguments: Sequence[Operand]) -> list[Operand]:
    """Apply a program. Arrays that come back may be views of arguments or constants."""
    if recording.trace is not None or Var in map(type, arguments):
        return interpret(program, arguments, rebind, lambda array: array)
    slots, steps, outputs = _schedule(program)
    values = [*arguments, *slots]
    assert len(arguments) == len(program.inputs)
    with np.errstate(all="ignore"), attributed_to(recording.source):
        for primitive, params, source, reads, writes, dead, is_in_place, reused in steps:
            recording.source, arrays = source, [values[k] for k in reads]
            function = primitive.evaluate_in_place if is_in_place else primitive.evaluate
            result = function(*arrays, **params)
            if reused:
                result = _without_views(result, [values[k] for k in reused])
            if isinstance(writes, int):
                values[writes] = np.asarray(result)
            else:
                values[writes] = map(np.asarray, result)
            for k in dead:
                values[k] = None
            del arrays, result
    return [values[k] for k in outputs]


class _Step(NamedTuple):
    """An equation, with places in a list for its operands."""

    primitive: Primitive
    params: Mapping[str, Any]
    source: Source
    reads: list[int]
    writes: int | slice
    dead: list[int]  # what no later step reads
    is_in_place: bool
    reused: list[int]  # what it reads, and a later step overwrites


@memoized
def _schedule(program: Program) -> tuple[list[Any], list[_Step], list[int]]:
    """What the list holds after the inputs, the steps, and the places of the outputs."""
    places = {var: k for k, var in enumerate(program.inputs)}
    slots: list[Any] = [None] * len(program.inputs)

    def place(x: Operand) -> int:
        if isinstance(x, Var):
            return places[x]
        slots.append(x)
        return len(slots) - 1

    steps, last_uses, overwritten = [], program.last_uses, _overwritten(program)
    for at, (primitive, operands, outputs, params, source) in enumerate(program.equations):
        reads, first = list(map(place, operands)), len(slots)
        places.update(zip(outputs, itertools.count(first), strict=False))
        slots += [None] * len(outputs)
        variables = (x for x in (*operands, *outputs) if isinstance(x, Var))
        dead = [places[x] for x in variables if last_uses.get(x, at) == at]
        writes = slice(first, len(slots)) if primitive.multiple_results else first
        reused = [places[x] for x in operands if isinstance(x, Var) and x in overwritten]
        is_update = primitive.traits.in_place
        is_in_place = is_update and reads[0] in reused and reads[0] in dead
        reused = [] if is_update else reused
        steps.append(_Step(primitive, params, source, reads, writes, dead, is_in_place, reused))
    results = list(map(place, program.outputs))
    return slots[len(program.inputs) :], steps, results


def _overwritten(program: Program) -> set[Var]:
    """The arrays that one update made and that the next, their last reader, may write into."""
    made, found = set(), set()
    for at, each in enumerate(program.equations):
        if each.primitive.traits.in_place:
            base = each.operands[0]
            if isinstance(base, Var) and base in made and program.last_uses[base] == at:
                found.add(base)
            made.add(each.outputs[0])
    return found


def _without_views(result: Any, reused: list[Any]) -> Any:
    """Copy any result that shows the memory of an operand which is overwritten later."""

    def own(x: Any) -> Any:
        is_view = any(np.may_share_memory(x, array) for array in reused)
        return np.broadcast_to(compact(x).copy(), x.shape) if is_view else x

    return list(map(own, result)) if isinstance(result, list | tuple) else own(result)
