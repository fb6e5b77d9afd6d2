"""Splitting a function into terms, so that a true kink in one does not hide the slope of another.

A term is a value with ties in it that reaches the results through no further tie, as a loss and its
penalty do. With the terms that have true kinks held constant, what is left may be smooth.
"""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from .. import primitives as p
from ..control import scan_p, while_p
from ..control.loops import LoopParams
from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Program,
    Var,
    evaluate,
    has_derivative,
    interpret,
    memoized,
    prune,
    rebind,
    record,
    type_of,
)
from ..ir.flags import Flags
from ..primitives.linear import select_p
from ..primitives.ties import point_p, settle_p, tied_p
from .approach import replacing
from .families import Entry, analyse, at_top, components
from .flattening import all_over, flattened
from .lineage import positions, union
from .sites import Kind

_MOST_TERMS = 1000  # telling them apart takes a lane for each


class Terms(NamedTuple):
    program: Program  # (inputs, the live ones again, a flag for each term that moves) -> outputs
    live: Flags
    are_lone: Flags  # a lone `max` or `median` has the right convention, whatever one line shows


class _Value(NamedTuple):
    whole: Operand
    partial: Operand  # with some terms held


@memoized
def terms_of(function: Program, live: Flags) -> Terms | None:
    """`None` unless there are several."""
    flat, types = flattened(function), function.input_types
    terms, holds, lone = _terms(flat, live)
    if not 1 < len(terms) <= _MOST_TERMS:
        return None
    numbers = {at: k for k, term in enumerate(terms) for at in term}
    edges = [(at, k) for at in numbers for k in holds[at]]
    at_edges = prune(flat, [flat.equations[at].operands[k] for at, k in edges])
    at_edges = replacing(at_edges, {point_p: lambda _, xs: xs})  # so that no limit moves them

    def with_some_held(*operands: Operand) -> list[Operand]:
        inputs, (*copies, moves) = operands[: len(types)], operands[len(types) :]
        point = [copies.pop(0) if flag else x for x, flag in zip(inputs, live, strict=True)]
        held = dict(zip(edges, evaluate(at_edges, point), strict=True))
        places = iter(range(len(flat.equations)))

        def apply(equation: Equation, values: list[_Value]) -> list[_Value]:
            at, given = next(places), [x.partial for x in values]
            whole = rebind(equation, [x.whole for x in values])
            for k in holds[at] if at in numbers else ():
                flag = p.slice_along(moves, 0, range(numbers[at], numbers[at] + 1))
                given[k] = p.select(all_over(flag, given[k]), values[k].whole, held[at, k])
            is_same = all(x is y.whole for x, y in zip(given, values, strict=True))
            return list(map(_Value, whole, whole if is_same else rebind(equation, given)))

        start = [_Value(x, x) for x in inputs]
        return [y.partial for y in interpret(flat, start, apply, lambda x: _Value(x, x))]

    flags = ArrayType((len(terms),), np.dtype(bool))
    program = prune(record(with_some_held, [*types, *compress(types, live), flags]))
    return Terms(program, live + (False,) * (sum(live) + 1), tuple(map(lone.issuperset, terms)))


def _terms(program: Program, live: Flags) -> tuple[list[list[int]], dict[int, list[int]], set[int]]:
    """The positions of each term's equations, the operands that move each, and the lone kinks."""
    entries = analyse(program, at_top(program, live, (True,) * len(program.outputs))).entries
    moving, holds = set(compress(program.inputs, live)), dict[int, list[int]]()
    lone = set[int]()
    # Both hold sets of positions, as bits.
    last: dict[Var, int] = {}  # the rough equations that reach a value through no other
    members: dict[int, int] = {}  # those that make up the term which ends at a position

    conventions = union(1 << k for k, x in enumerate(program.equations) if x.primitive is tied_p)

    def last_of(x: Operand) -> int:
        return last.get(x, 0) if isinstance(x, Var) else 0

    for at, equation in enumerate(program.equations):
        given, moves = list(map(last_of, equation.operands)), _among(equation, moving)
        kinked, found = {k for k, bits in enumerate(given) if bits}, union(given)
        if _is_rough(equation, entries.get(at), kinked):
            if not kinked and _is_plain_kink(entries.get(at)):
                lone.add(at)
            # A total that holds an earlier term may pass through both sides of a test, or a loop.
            if equation.primitive is select_p and not given[0] & conventions:
                common = given[1] & given[2]
                passing = {1, 2} if common or not given[1] | given[2] else set()
            else:
                passing = kinked & _carried(equation)
                common = union(given[k] for k in passing)
            taken = positions(union(given[k] for k in passing) & ~common)
            members[at], found = 1 << at | union(members[k] for k in taken), 1 << at | common
            holds[at] = [k for k in moves - passing if not type_of(equation.operands[k]).is_tape]
        last.update(dict.fromkeys(equation.outputs, found))
        moving.update(equation.outputs if moves or found else ())
    ends = components(positions(union(map(last_of, program.outputs))), members.__getitem__)
    return sorted(positions(union(members[at] for at in each)) for each in ends), holds, lone


def _among(equation: Equation, values: set[Var]) -> set[int]:
    return {k for k, x in enumerate(equation.operands) if isinstance(x, Var) and x in values}


def _is_rough(equation: Equation, entry: Entry | None, kinked: set[int]) -> bool:
    """Whether it can make a kink, or combine those of its `kinked` operands into another."""
    if equation.primitive is settle_p:
        return False
    if entry and any(entry.possible._replace(pole=None if kinked else entry.possible.pole)):
        return True
    is_linear = equation.primitive.traits.linear
    is_decided = not all(has_derivative(equation.operands[k].dtype) for k in kinked)
    return is_decided or (len(kinked) > 1 and not (is_linear and is_linear(equation, kinked)))


def _is_plain_kink(entry: Entry | None) -> bool:
    return bool(entry and entry.site and entry.site.kind is Kind.KINK and not entry.possible.doubt)


def _carried(equation: Equation) -> set[int]:
    if equation.primitive not in (scan_p, while_p):
        return set()
    loop = LoopParams.of(equation.params)
    return set(loop.inputs(loop.operands(range(len(equation.operands)))[1])[1])
