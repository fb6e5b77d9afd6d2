"""What the primitives that hold loop bodies and branches have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress

from ..ir import ArrayType, Equation, Operand, Program, Trace, Var, attributed_to, prune, type_of
from ..ir.flags import Flags
from ..primitives.shape import or_zeros

Operands = Sequence[Operand]

Stages = tuple[list[Operand | None], Callable[[], list[Operand]]]
"""The known results, with `None` for each linear one, and a function that binds the linear ones."""


def close(
    functions: Iterable[Callable[[list[Operand]], Iterable[Operand]]], types: Sequence[ArrayType]
) -> tuple[list[Program], list[Var]]:
    """Record functions as programs with the same inputs, and give the variables they captured.

    The inputs are every variable that any of the functions captured, and then one for each type.
    """
    recorded = []
    for function in functions:
        with Trace() as trace:
            program, outer = trace.finish(function([trace.new_input(type) for type in types]))
        program = prune(program)
        pairs = zip(outer, program.inputs, strict=False)
        read = {var: inner for var, inner in pairs if inner in program.last_uses}
        recorded.append((program, read, program.inputs[len(outer) :]))
    captured = list(dict.fromkeys(var for _, read, _ in recorded for var in read))
    programs = [
        with_inputs(program, [*(read.get(var) or Var(var.type) for var in captured), *own])
        for program, read, own in recorded
    ]
    return programs, captured


def with_inputs(program: Program, inputs: Iterable[Var]) -> Program:
    return Program(tuple(inputs), program.equations, program.outputs)


def filled(
    values: Iterable[Operand | None], types: Iterable[ArrayType], flags: Flags
) -> list[Operand]:
    """The flagged values, with zeros for those that are absent."""
    return [or_zeros(*pair) for pair in compress(zip(values, types, strict=True), flags)]


def types_of(operands: Iterable[Operand]) -> list[ArrayType]:
    return [type_of(operand) for operand in operands]


def bind_in_stages(
    equation: Equation, known_stage: Callable[[list[Operand]], Stages]
) -> tuple[list[Equation], list[Equation]]:
    """Make a `partial_eval` rule's equations with `bind`. Each result must be a new variable."""
    with Trace() as trace, attributed_to(equation.source):
        operands: list[Operand] = [
            trace.new_input(x.type) if isinstance(x, Var) else x for x in equation.operands
        ]
        known, linear_stage = known_stage(operands)
        boundary = len(trace.equations)
        linear = iter(linear_stage())
        results = [next(linear) if result is None else result for result in known]
        equations = trace.equations

    pairs = zip([*operands, *results], [*equation.operands, *equation.outputs], strict=True)
    names = {id(ours): theirs for ours, theirs in pairs}

    def renamed(variables: Operands) -> tuple[Operand, ...]:
        return tuple(names.get(id(x), x) for x in variables)

    equations = [
        each._replace(operands=renamed(each.operands), outputs=renamed(each.outputs))  # type: ignore[arg-type]
        for each in equations
    ]
    return equations[:boundary], equations[boundary:]
