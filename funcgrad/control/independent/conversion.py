"""Decides whether a counted loop becomes array code, and in how many pieces."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from ... import primitives as p
from ...ir import Equation, Operand, Program, Trace, Var, bind, evaluate, prune, type_of
from ...options import current_options
from ...primitives.indexing import gather_p, scatter_p
from ..affine import Affine, Symbol
from ..counters import counters
from ..loops import LoopParams
from ..nesting import Operands
from ..scan import Step, Steps, record_scan, scan, scan_p
from .carries import Carried, Update, merged, require_independent
from .lanes import DependentError, Lanes, Value, integer, unknown
from .steps import AllSteps, Item

Forms = Sequence[Affine | None]

_FEWEST_LANES = 8  # in a chunk


def counted_loop(step: Step, carry: Operands, xs: Operands, steps: Steps) -> list[Operand]:
    """As `scan`, for a loop of the user's: it becomes array code if its steps are independent."""
    loop, operands = record_scan(step, carry, xs, steps)
    if loop.length is not None and loop.length >= current_options().fewest_independent_steps:
        with contextlib.suppress(DependentError):
            return _in_chunks(loop, operands)
    return bind(scan_p, *operands, **loop.as_params())


def _in_chunks(loop: LoopParams, operands: Operands) -> list[Operand]:
    """As many steps at once as keep the arrays between them of a moderate size."""
    assert loop.length is not None
    length, forms = loop.length, [unknown(x) for x in operands]
    program = _convert(loop, operands, forms)
    given = max(x.size for x in (*operands, *program.outputs))
    needed, limit = _largest_array(program), current_options().largest_independent_array
    if needed <= max(limit, 2 * given):
        return evaluate(program, operands)
    most = length * (limit // 4) // needed
    if most < _FEWEST_LANES or loop.reverse:
        raise DependentError
    size = next((n for n in range(most, most // 2, -1) if length % n == 0), most)
    count, rest = divmod(length, size)
    constants, carry, xs = loop.inputs(operands[1:])
    constant_forms, carry_forms, _ = loop.inputs(forms[1:])
    strides = counters(loop)

    def chunk(steps: int, first: Affine, state: Operands, rows: Operands) -> list[Operand]:
        known = [*map(unknown, state)]
        for k, stride in strides.items():
            start = carry_forms[k]
            if start is not None and not isinstance(stride, Var):
                known[k] = start.plus(first, int(stride))
        given = [Steps.fixed(steps).number, *constants, *state, *rows]
        part = _convert(
            loop._replace(length=steps), given, [None, *constant_forms, *known, *[None] * len(rows)]
        )
        return evaluate(part, given)

    whole = [
        p.reshape(p.slice_along(x, 0, range(count * size)), (count, size, *x.shape[1:])) for x in xs
    ]
    first = Affine.of(0, Symbol(count), size)
    results = scan(lambda *given: chunk(size, first, *given), carry, whole, Steps.fixed(count))
    carry, ys = loop.outputs(results)
    ys = [p.reshape(y, (count * size, *y.shape[2:])) for y in ys]
    if rest:
        rows = [p.slice_along(x, 0, range(count * size, length)) for x in xs]
        carry, tails = loop.outputs(chunk(rest, Affine.of(count * size), carry, rows))
        ys = [p.concatenate(pair, 0) for pair in zip(ys, tails, strict=True)]
    return carry + ys


def _largest_array(program: Program) -> int:
    """In elements. A loop may keep its carry from every step."""
    sizes = [0]
    for equation in program.equations:
        steps = equation.params["length"] if equation.primitive is scan_p else 1
        sizes += [y.size for y in equation.outputs if not equation.primitive.traits.view]
        sizes += [(steps or 1) * _largest_array(inner) for inner in equation.subprograms()]
    return max(sizes)


def _inner_loop(equation: Equation, items: Sequence[Item]) -> Program | None:
    """A loop in the body as array code, now that the range of the outer counter is known."""
    loop = LoopParams.of(equation.params)
    operands = [
        Var(x.type)
        if isinstance(x, Carried) or isinstance(x.operand, Var) or x.batched
        else x.operand
        for x in items
    ]
    forms = [x.form if isinstance(x, Value) else None for x in items]
    candidates = []
    for at_end in (False, True) if loop.length is None else (False,):
        with contextlib.suppress(DependentError):
            candidates.append(_convert(loop, operands, forms, at_end=at_end))
    return min(candidates, key=_irregular_accesses, default=None)


def _irregular_accesses(program: Program) -> int:
    indexing = (x for x in program.equations if x.primitive in (gather_p, scatter_p))
    return sum(each.operands[-1].size for each in indexing)


def _convert(
    loop: LoopParams, operands: Operands, forms: Forms, *, at_end: bool = False
) -> Program:
    """The loop as a program of its operands that has a lane for each step.

    If the count varies with an outer counter, as in a triangle, there are lanes for the greatest.
    The steps take the first of them or, `at_end`, the last.
    """
    count = Affine.of(loop.length) if loop.length is not None else forms[0]
    fewest, most = (0, 0) if count is None else count.span
    writes_tapes = loop.length is None and len(loop.body.outputs) > loop.num_carry
    has_tapes = writes_tapes or any(type_of(x).is_tape for x in operands)
    if not 0 < most < 2**40 or fewest < -most or has_tapes:
        raise DependentError
    with Trace() as trace:
        inputs = [trace.new_input(type_of(x)) for x in operands]
        values = [
            Value(var, False, form or unknown(var)) if isinstance(x, Var) else Value.constant(x)
            for var, x, form in zip(inputs, operands, forms, strict=True)
        ]
        lanes = Lanes(int(most))
        steps, first, active = AllSteps(lanes, _inner_loop), integer(0), None
        if fewest < most and at_end:
            first = lanes.bind("subtract", integer(int(most)), values[0])
            active = lanes.bind("greater_equal", lanes.counter(), first)
        elif fewest < most:
            active = lanes.bind("less", lanes.counter(), values[0])
        results, ends = _run(steps, loop, values, first, active)
        program = prune(trace.finish(results)[0])
    reads = [read for read in steps.reads if read.result in program.last_uses]
    for end in ends:
        require_independent(lanes, end, [x for x in reads if x.carried.start is end.start])
    return program


def _run(
    steps: AllSteps, loop: LoopParams, operands: list[Value], first: Value, active: Value | None
) -> tuple[list[Operand], list[Carried]]:
    """The loop's results, and what its steps do to the carry. Step 0 is in the lane `first`."""
    lanes, body, (count, *values) = steps.lanes, loop.body, operands
    constants, starts, xs = loop.inputs(values)
    given = dict(zip(body.inputs, values, strict=True))
    strides = {
        k: given[x] if isinstance(x, Var) else Value.constant(x) for k, x in counters(loop).items()
    }

    def counted(number: Value) -> list[Value]:
        """The first carry, with its counters moved on by so many steps."""
        moved = {k: lanes.bind("multiply", number, stride) for k, stride in strides.items()}
        return [lanes.bind("add", x, moved[k]) if k in moved else x for k, x in enumerate(starts)]

    def in_order(x: Operand) -> Operand:
        return p.slice_along(x, 0, range(lanes.size)[::-1]) if loop.reverse else x

    def run_step(lane: Operand) -> None:
        """As no step depends on another, it may start from the loop's first carry."""
        own = [*constants, *counted(lanes.bind("subtract", Value(lane), first))]
        picked = [p.gather(x.operand, [lane], (0,)) for x in rows]
        evaluate(prune(body, ()), [*(x.operand for x in own), *picked])

    carry: list[Item] = [
        x if k in strides or body.inputs[loop.carry][k] is body.outputs[k] else Carried(x)
        for k, x in enumerate(counted(lanes.bind("subtract", lanes.counter(), first)))
    ]
    rows = [Value(in_order(x.operand), True) for x in xs]
    following, ys = loop.outputs(steps.run(body, [*constants, *carry, *rows], active))
    results = [x.operand for x in counted(lanes.bind("maximum", count, integer(0)))]
    ends: list[Any] = []
    for k, (before, after) in enumerate(zip(carry, following, strict=True)):
        if isinstance(before, Carried):
            end = before.then(Update("set", after)) if isinstance(after, Value) else after
            if end.start is not before.start:
                raise DependentError
            ends.append(end if active is None else merged(lanes, active, end, before))
            results[k] = steps.outcomes.of(ends[-1], is_last=True)
    if any(isinstance(y, Carried) for y in ys):
        raise DependentError
    results += [in_order(lanes.spread(y)) for y in ys if isinstance(y, Value)]
    steps.checks.bind(run_step)
    return results, ends
