"""Builds the graph of a whole program, through its calls, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..control import Steps, scan, while_loop
from ..control.loops import LoopParams, fixed_point
from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Program,
    Trace,
    Var,
    current_trace,
    evaluate,
    interpret,
    prune,
    record,
    type_of,
)
from ..ir.dims import Shape
from ..primitives import Term
from ..primitives.indexing import scatter_p
from ..runtime import kernel_for
from .graph import MARK, OPAQUE, ZERO, Graph, Kind, Value, filled, marked_kind
from .rules import apply_rule

_MOST_INTERPRETED_STEPS = 100
_MOST_COUNTED_STEPS = 2**24
_MODEST_SIZE = 2**25  # of a loop's graph
_SIZE_PER_ELEMENT = 128  # of its largest array, for a graph that is more than modest
_LARGE_ARRAY = 256


def propagate(graph: Graph, program: Program, arguments: Sequence[Value]) -> list[Value]:
    def apply(equation: Equation, values: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if equation.primitive.traits.call:
            return propagate(graph, params["program"], values)
        if name in _CONTROL:
            return _CONTROL[name](graph, *values, **params)
        return apply_rule(graph, equation, values)

    return interpret(program, arguments, apply, _constant)


def _constant(array: Operand) -> Value:
    if not type_of(array).is_tape:
        return Value(array)
    assert not isinstance(array, Var)
    return filled(_shape_of(type_of(array)), OPAQUE if array["address"] else ZERO)


def _shape_of(type: ArrayType) -> Shape:
    """The shape of an array's marks. A tape of unknown length has one row, which stands for all."""
    return (1, *_shape_of(type.row)) if type.is_tape else type.shape


def _of_any_length(graph: Graph, values: list[Value], types: Sequence[ArrayType]) -> list[Value]:
    """The values in the shapes of their types. A tape may have had a row for each step."""

    def summary(x: Value, type: ArrayType) -> Value:
        pairs = enumerate(zip(x.shape, _shape_of(type), strict=True))
        return graph.collapse(x, tuple(axis for axis, (found, wanted) in pairs if found != wanted))

    return [summary(x, type) if type.is_tape else x for x, type in zip(values, types, strict=True)]


def _results(graph: Graph, program: Program, arguments: Sequence[Value]) -> list[Value]:
    """Those of a body or a branch, in shapes that every step and branch agrees on."""
    return _of_any_length(graph, propagate(graph, program, arguments), program.output_types)


def _cond(graph: Graph, index: Value, *values: Value, branches: Sequence[Program]) -> list[Value]:
    if index.kind == Kind.KNOWN and not isinstance(index.operand, Var):
        return propagate(graph, branches[int(index.operand)], values)
    threaded = _updated_by_all(branches) if current_trace() else {}
    arguments, merged = list(values), list[Value]()
    for position in threaded.values():  # a known array would really be added to
        arguments[position] = values[position].raised_to(marked_kind([values[position]]))
    for k, branch in enumerate(branches):
        results = _results(graph, _adding(branch, threaded), arguments)
        for at, position in threaded.items():
            arguments[position] = results[at]
        merged = [
            new if not k or at in threaded else _either(graph, index, k, new, merged[at])
            for at, new in enumerate(results)
        ]
    return merged


def _either(graph: Graph, index: Value, k: int, new: Value, old: Value) -> Value:
    """Merge the result of branch `k`, `new`, with that of the branches before it."""
    if new is old:
        return new
    if index.kind != Kind.KNOWN:
        return graph.union(new, old)
    kind, taken = (
        max(new.kind, old.kind),
        p.broadcast((Term(index.operand) == k).operand, new.shape),
    )
    return Value(p.select(taken, new.raised_to(kind).operand, old.raised_to(kind).operand), kind)


def _writes(branch: Program, output: Operand) -> tuple[Operand, list[Equation]]:
    """Follow `output` back through scatters: the array that they start from, and the scatters."""
    chain = []
    for equation in reversed(branch.equations):
        if equation.primitive is scatter_p and equation.outputs[0] is output:
            chain.append(equation)
            output = equation.operands[0]
    return output, chain


def _updated_by_all(branches: Sequence[Program]) -> dict[int, int]:
    """Map each large result that all branches make by writing to one operand to that operand.

    Merging those would cost their whole size at each step of a loop. Instead, the branches take
    turns at adding to the operand.
    """
    found = {}
    for at, type in enumerate(branches[0].output_types):
        bases = [(each, _writes(each, each.outputs[at])[0]) for each in branches]
        places = {next((k for k, x in enumerate(b.inputs) if x is base), -1) for b, base in bases}
        if type.size >= _LARGE_ARRAY and len(places) == 1 and min(places) >= 0:
            found[at] = places.pop()
    return {at: k for at, k in found.items() if [*found.values()].count(k) == 1}


def _adding(branch: Program, threaded: dict[int, int]) -> Program:
    writes = {id(each) for at in threaded for each in _writes(branch, branch.outputs[at])[1]}
    equations = tuple(
        each._replace(params={**each.params, "mode": "add"}) if id(each) in writes else each
        for each in branch.equations
    )
    return Program(branch.inputs, equations, branch.outputs)


def _trial(body: Program, constants: list[Value], kinds: Sequence[Kind]) -> tuple[list[Kind], int]:
    """The kinds of one step's results and the size of its graph, from those of its other inputs."""
    with Trace() as trace:
        graph = Graph(trace.new_input(ArrayType((), MARK)))
        inputs = [
            Value(
                trace.new_input(
                    x.type if kind == Kind.KNOWN else ArrayType(_shape_of(x.type), MARK)
                ),
                kind,
            )
            for x, kind in zip(body.inputs[len(constants) :], kinds, strict=True)
        ]
        return [y.kind for y in _results(graph, body, constants + inputs)], graph.size


def _settled(
    body: Program, constants: list[Value], carry: list[Value], xs: list[Value]
) -> tuple[list[Value], list[Kind], int]:
    """The carry in the kinds that hold at every step, and the `_trial` of such a step."""
    trial = functools.cache(lambda kinds: _trial(body, constants, [*kinds, *(x.kind for x in xs)]))
    settled = fixed_point([x.kind for x in carry], lambda kinds: trial(kinds)[0][: len(carry)])
    results, size = trial(settled)
    raised = [x.raised_to(kind) for x, kind in zip(carry, settled, strict=True)]
    return raised, [*settled, *results[len(carry) :]], size


def _run(loop: Callable[[], list[Operand]], steps: int) -> list[Operand]:
    if current_trace() is not None:
        return loop()
    program = prune(record(loop, []))
    return evaluate(program, []) if steps <= _MOST_INTERPRETED_STEPS else [*kernel_for(program)()]


def _scan(graph: Graph, count: Value, *values: Value, **params: Any) -> list[Value]:
    loop = LoopParams(**params)
    if count.kind == Kind.KNOWN and not isinstance(count.operand, Var):
        return _counted(graph, loop._replace(length=max(0, int(count.operand))), values)
    return _any_number_of_steps(graph, loop, values)


def _map_rows(graph: Graph, *values: Value, body: Program, num_masks: int) -> list[Value]:
    return _any_number_of_steps(graph, LoopParams(body, num_masks, num_carry=0), values)


def _counted(graph: Graph, loop: LoopParams, values: Sequence[Value]) -> list[Value]:
    """For a known number of steps: run the loop on marks, and stack each step's edges."""
    constants, carry, xs = loop.inputs(values)
    count, length = len(carry), loop.length
    if not length:
        return carry + [filled((0, *_shape_of(y)), ZERO) for y in loop.body.output_types[count:]]
    carry = _of_any_length(graph, carry, loop.body.input_types[loop.carry])
    xs = [x if x.shape[0] == length else graph.collapse(x, (0,)) for x in xs]
    carry, kinds, size = _settled(loop.body, constants, carry, xs)
    largest = max(length, *(x.operand.size for x in values), 0)
    if size * length > max(_MODEST_SIZE, _SIZE_PER_ELEMENT * largest):
        return _any_number_of_steps(graph, loop, values)
    graph.grow(size * length)

    def step(state: list[Operand], rows: list[Operand]) -> list[Operand]:
        inner = Graph(state[0])
        inputs = [Value(x, like.kind) for x, like in zip(state[1:] + rows, carry + xs, strict=True)]
        results = _results(inner, loop.body, constants + inputs)
        raised = [y.raised_to(kind).operand for y, kind in zip(results, kinds, strict=True)]
        return [inner.next_node, *raised, *(end for edge in inner.edges for end in edge)]

    start = [graph.next_node, *(x.operand for x in carry)]
    stacks = [x.broadcast((length, *x.shape[1:])).operand for x in xs]
    steps = Steps.fixed(length, loop.reverse)
    graph.next_node, *results = _run(lambda: scan(step, start, stacks, steps), length)
    ends = [p.reshape(end, (end.size,)) for end in results[len(kinds) :]]
    for readers, read in zip(ends[::2], ends[1::2], strict=True):
        graph.add_edges(readers, read)
    return list(map(Value, results, kinds))


def _any_number_of_steps(graph: Graph, loop: LoopParams, values: Sequence[Value]) -> list[Value]:
    """Cover any number of steps with one, whose carry reads the first carry and its own result."""
    constants, carry, xs = loop.inputs(values)
    carry = _of_any_length(graph, carry, loop.body.input_types[loop.carry])
    totals = [graph.collapse(x, (0,)) for x in xs]
    rows = [Value(p.reshape(x.operand, x.shape[1:]), x.kind) for x in totals]
    carry = _settled(loop.body, constants, [x.raised_to(marked_kind([x])) for x in carry], rows)[0]
    state = [
        Value(graph.nodes(x.shape), x.kind) if x.kind == Kind.LINEAR else filled(x.shape)
        for x in carry
    ]
    results = _results(graph, loop.body, constants + state + rows)
    for reader, first, following in zip(state, carry, results, strict=False):
        if reader.kind == Kind.LINEAR:
            graph.link(reader.operand, first.marks)
            graph.link(reader.operand, following.marks)
    ys = [y.raised_to(marked_kind([y])) for y in results[len(carry) :]]
    return state + [y.broadcast((1 if loop.length is None else loop.length, *y.shape)) for y in ys]


def _while(graph: Graph, *values: Value, **params: Any) -> list[Value]:
    loop, condition, body = LoopParams.of(params), params["condition"], params["body"]
    constants, carry, _ = loop.inputs(values)
    if not any(isinstance(x.operand, Var) for x in values if x.kind == Kind.KNOWN):
        carry = _of_any_length(graph, carry, body.input_types[loop.carry])
        carry = _settled(body, constants, carry, [])[0]
        if _trial(condition, constants, [x.kind for x in carry])[0] == [Kind.KNOWN]:
            steps = _count_steps(condition, body, constants, carry)
            if steps < _MOST_COUNTED_STEPS:
                return _counted(graph, loop._replace(length=steps), values)
    return _any_number_of_steps(graph, loop, values)


def _count_steps(
    condition: Program, body: Program, constants: list[Value], carry: list[Value]
) -> int:
    """Run the known part of a `while_loop`, which alone decides when it ends."""
    known = [k for k, x in enumerate(carry) if x.kind == Kind.KNOWN]
    fixed = [x if x.kind == Kind.KNOWN else filled(x.shape) for x in constants]

    def results(program: Program, picked: list[int], state: list[Operand]) -> list[Operand]:
        given = dict(zip(known, map(Value, state[1:]), strict=True))
        inputs = [given.get(k) or filled(x.shape) for k, x in enumerate(carry)]
        outputs = propagate(Graph(np.zeros((), MARK)), program, fixed + inputs)
        return [outputs[k].operand for k in picked]

    def holds(state: list[Operand]) -> Operand:
        both: Term = Term(*results(condition, [0], state)) & (Term(state[0]) < _MOST_COUNTED_STEPS)
        return both.operand

    def step(state: list[Operand]) -> list[Operand]:
        return [(Term(state[0]) + 1).operand, *results(body, known, state)]

    start = [np.zeros((), np.int64), *(carry[k].operand for k in known)]
    counting = functools.partial(while_loop, holds, step, start)
    return int(kernel_for(prune(record(lambda: counting()[:1], [])))()[0])


_CONTROL: dict[str, Callable[..., list[Value]]] = {
    "cond": _cond,
    "scan": _scan,
    "while": _while,
    "map_rows": _map_rows,
}
