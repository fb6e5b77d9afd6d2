"""Testing a solver's function for poles and ties, at the points that its solution depends on.

The solver's own steps are not watched. They visit points that do not matter, and their number
changes from one call to the next, which would make every tie look as if it ended nearby.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from .. import primitives as p
from ..batching.batch import batch_fully
from ..control.solver.primitive import Witness, solver_p
from ..ir import Operand, Primitive, Program, evaluate, memoized, prune, record, type_of
from .approach import without_checks


@memoized
def holds_solver(program: Program) -> bool:
    """Whether it solves for a function of the user's."""
    return any(
        x.params["rule"].witnesses
        if x.primitive is solver_p
        else any(map(holds_solver, x.subprograms()))
        for x in program.equations
    )


def outside_solvers(program: Program) -> Iterator[Primitive]:
    """The primitives that it applies, at any depth, other than for a solver."""
    for equation in program.equations:
        if equation.primitive is not solver_p:
            yield equation.primitive
            yield from chain.from_iterable(map(outside_solvers, equation.subprograms()))


def calls_python(program: Program) -> bool:
    return any(each.traits.opaque for each in program.primitives)


def calls_back(program: Program) -> bool:
    """Whether it calls Python other than within a solver, which picks its own points anyway."""
    return any(each.traits.opaque for each in outside_solvers(program))


def testimony(
    witness: Witness, watched: Program, operands: list[Operand], results: list[Operand]
) -> list[Operand]:
    """The flags or the count that `watched` adds to the function's outputs, over all points."""
    tests = without_checks(prune(watched, watched.outputs[len(witness.function.outputs) :]))
    points, stacked = witness.points(), [k >= witness.captured for k in range(len(tests.inputs))]

    def in_one_lane(*given: Operand) -> list[Operand]:
        inputs, types = evaluate(points, given), tests.input_types
        is_distinct = inputs.pop() if len(inputs) > len(types) else None
        inputs = [p.convert(x, type.dtype) for x, type in zip(inputs, types, strict=True)]
        at_each = evaluate(batch_fully(tests, inputs[-1].shape[0], tuple(stacked)), inputs)
        return [_over_points(x, is_distinct) for x in at_each]

    program = prune(record(in_one_lane, points.input_types))
    for size, flags in witness.lanes:
        program = batch_fully(program, size, flags + (True,) * len(results))
    found = evaluate(program, [p.stop_gradient(x) for x in (*operands, *results)])
    return [p.reduce(x, "maximum" if _is_flag(x) else "add", tuple(range(x.ndim))) for x in found]


def _is_flag(x: Operand) -> bool:
    return x.dtype.kind == "b"


def _over_points(x: Operand, is_distinct: Operand | None) -> Operand:
    """Whether any point is flagged, or the greatest count of ties, the least and the distinct.

    A sum over all points would change with the time at which a state comes to rest.
    """
    most = p.reduce(x, "maximum", (0,))
    if _is_flag(x):
        return most
    extremes = p.add(most, p.reduce(x, "minimum", (0,)))
    if is_distinct is None:
        return extremes
    return p.add(extremes, p.reduce(p.select(is_distinct, x, p.zeros(type_of(x))), "add", (0,)))
