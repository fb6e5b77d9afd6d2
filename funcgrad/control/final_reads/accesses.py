"""Where and when a nest of loops reads and writes one array of its carry."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ...ir import Equation, Operand, Program, Var
from ...primitives.indexing import gather_p, scatter_p
from ...primitives.slicing import update_p, window_p
from ..affine import Affine, Along, Atom, Symbol, of_constant, of_range, transfer
from ..cond import cond_p
from ..counters import counters
from ..loops import INDEX, LoopParams
from ..scan import scan_p
from .inequalities import is_impossible

Path = tuple[int, ...]
"""An equation in a nest: its position, and then for each program entered, its number and so on."""

_UNKNOWN_STEPS = 1000


class UnknownWriteError(Exception):
    """The array is changed other than by writing some of its elements."""


class Moment(NamedTuple):
    """A place in the nest."""

    steps: tuple[Symbol, ...] = ()  # the number of the step of each loop around it
    facts: tuple[Affine, ...] = ()  # what is at least zero there
    order: int = 0  # in the text


class Access(NamedTuple):
    path: Path
    positions: dict[int, Affine]  # by axis, where they are known
    moment: Moment
    version: Moment  # when the array that it accesses was made
    size: int  # about how many elements, in all steps together


class _Value(NamedTuple):
    form: Affine | None = None
    version: Moment | None = None  # if it is the array


def inner_programs(equation: Equation) -> list[Program]:
    """Those that are followed. Each takes the equation's last operands."""
    primitive, traits = equation.primitive, equation.primitive.traits
    is_followed = primitive in (scan_p, cond_p) or (traits.call and not traits.custom_rule)
    return list(equation.subprograms()) if is_followed else []


def _versions(program: Program, output: int) -> list[Operand]:
    """The arrays from an input to an output, each of which is the one before after some writes."""
    producers = {id(y): each for each in program.equations for y in each.outputs}
    chain = [program.outputs[output]]
    while (equation := producers.get(id(chain[-1]))) is not None:
        chain.append(equation.operands[_updated_operand(equation, chain[-1])])
    if not isinstance(chain[-1], Var):
        raise UnknownWriteError
    return chain[::-1]


def _updated_operand(equation: Equation, result: Operand) -> int:
    if equation.primitive in (scatter_p, update_p):
        return 0
    output, programs = equation.outputs.index(result), inner_programs(equation)
    inputs = {each.inputs.index(_versions(each, output)[0]) for each in programs}
    if equation.primitive is scan_p:
        loop = LoopParams.of(equation.params)
        inputs.add(loop.num_constants + output if output < loop.num_carry else -1)
    if len(inputs) != 1:
        raise UnknownWriteError
    return inputs.pop() + len(equation.operands) - len(programs[0].inputs)


class Accesses:
    """Those of a loop to the array that is one of its results."""

    def __init__(self, loop: Equation, output: int) -> None:
        self.reads: list[Access] = []
        self.writes: list[Access] = []
        self._depths: dict[Atom, int] = {}  # how many loops it may vary with
        self._clock = itertools.count(1)
        start = _updated_operand(loop, loop.outputs[output])
        values = [self._unknown(x, Moment()) for x in loop.operands]
        values[start] = _Value(version=Moment())
        self._enter(loop, values, output, (), Moment())

    def _unknown(self, x: Operand, moment: Moment) -> _Value:
        if (form := of_constant(x)) is None and isinstance(x, Var) and x.type == INDEX:
            form = Affine.of(0, self._symbol(len(moment.steps)))
        return _Value(form)

    def _symbol(self, depth: int, size: int | None = None) -> Symbol:
        self._depths[symbol := Symbol(size)] = depth
        return symbol

    def _enter(
        self,
        equation: Equation,
        values: list[_Value],
        output: int | None,
        path: Path,
        moment: Moment,
    ) -> None:
        """Visit an equation's programs. Its result `output`, if any, is the next version."""
        if equation.primitive is scan_p:
            moment, values = self._first_in_step(equation, values, output, moment)
        for number, program in enumerate(inner_programs(equation)):
            self._visit(
                program,
                values[len(values) - len(program.inputs) :],
                output,
                (*path, number),
                moment,
            )

    def _first_in_step(
        self, equation: Equation, values: list[_Value], output: int | None, outside: Moment
    ) -> tuple[Moment, list[_Value]]:
        loop, count = LoopParams.of(equation.params), values[0].form
        assert count is not None
        most = next(
            (
                2**k
                for k in range(0, 24)
                if is_impossible([*outside.facts, count.plus(Affine.of(-1 - 2**k))])
            ),
            None,
        )
        step = self._symbol(len(outside.steps) + 1, most and max(most, 2))
        later = count.plus(Affine.of(-1, step, -1))
        moment = Moment(
            (*outside.steps, step), (*outside.facts, Affine.of(0, step), later), next(self._clock)
        )
        constants, carry, _ = loop.inputs(values[1:])
        inputs = loop.body.inputs[loop.num_constants :]
        inside = [self._unknown(x, moment) for x in inputs]
        for k, stride in counters(loop).items():
            if not isinstance(stride, Var) and (first := carry[k].form) is not None:
                inside[k] = _Value(first.plus(Affine.of(0, step, int(stride))))
        if output is not None:
            inside[output] = _Value(version=moment)
        return moment, constants + inside

    def _visit(
        self,
        program: Program,
        arguments: Sequence[_Value],
        output: int | None,
        path: Path,
        moment: Moment,
    ) -> None:
        chain = set() if output is None else set(map(id, _versions(program, output)))
        known = dict(zip(program.inputs, arguments, strict=True))
        for position, equation in enumerate(program.equations):
            values = [
                known[x] if isinstance(x, Var) else _Value(of_constant(x))
                for x in equation.operands
            ]
            here, moment = (*path, position), moment._replace(order=next(self._clock))
            made = next((k for k, y in enumerate(equation.outputs) if id(y) in chain), None)
            if inner_programs(equation):
                if any(x.version is not None for x in values):
                    self._enter(equation, values, made, here, moment)
            elif made is not None:
                self.writes.append(_access(equation, values, here, moment))
            elif equation.primitive in (gather_p, window_p) and values[0].version is not None:
                self.reads.append(_access(equation, values, here, moment))
            form = transfer(equation, [x.form for x in values], partial(_signs, moment.facts))
            for k, y in enumerate(equation.outputs):
                if k == made:
                    known[y] = _Value(version=moment._replace(order=next(self._clock)))
                elif form is not None:
                    known[y] = _Value(values[form].form if isinstance(form, int) else form)
                else:
                    known[y] = self._unknown(y, moment)
                if y.type == INDEX and known[y].form is None:
                    known[y] = self._unknown(y, moment)

    def is_final(self, read: Access) -> bool:
        """Whether no later write can be to an element that it reads."""
        return all(
            is_impossible(case) for write in self.writes for case in self._overwrites(read, write)
        )

    def _overwrites(self, read: Access, write: Access) -> Iterator[list[Affine]]:
        """For each way in which the write may come later, what would have to hold for it to hit."""
        ours, theirs = read.version.steps, write.moment.steps
        shared = sum(x is y for x, y in zip(ours, theirs, strict=False))
        for depth in range(shared + (write.moment.order > read.version.order)):
            names: dict[Atom, Affine] = {}  # the write is in the same step of `depth` loops

            def renamed(
                atom: Atom, depth: int = depth, names: dict[Atom, Affine] = names
            ) -> Affine | None:
                if isinstance(atom, Along) or self._depths[atom] > depth:
                    return names.setdefault(atom, Affine.of(0, Symbol(atom.size)))
                return None

            facts = [*read.moment.facts, *(x.substituted(renamed) for x in write.moment.facts)]
            if depth < shared:
                step = Affine.of(0, ours[depth])
                facts.append(step.substituted(renamed).plus(step, -1).plus(Affine.of(-1)))
            for axis in read.positions.keys() & write.positions.keys():
                gap = read.positions[axis].plus(write.positions[axis].substituted(renamed), -1)
                facts += [gap, Affine.of(0).plus(gap, -1)]
            yield facts


def _signs(facts: Sequence[Affine], x: Affine, y: Affine) -> set[int]:
    gap = x.plus(y, -1)
    opposite = Affine.of(0).plus(gap, -1)
    cases = {-1: [opposite.plus(Affine.of(-1))], 0: [gap, opposite], 1: [gap.plus(Affine.of(-1))]}
    return {sign for sign, case in cases.items() if not is_impossible([*facts, *case])} or {0}


def _access(equation: Equation, values: list[_Value], path: Path, moment: Moment) -> Access:
    if "window" in equation.params:
        positions = {k: of_range(r, k) for k, r in enumerate(equation.params["window"])}
    else:
        axes = equation.params["axes"]
        pairs = zip(axes, values[len(values) - len(axes) :], strict=True)
        positions = {axis: x.form for axis, x in pairs if x.form is not None}
    steps = math.prod(step.size or _UNKNOWN_STEPS for step in moment.steps)
    return Access(
        path, positions, moment, values[0].version or moment, steps * equation.outputs[0].size
    )
