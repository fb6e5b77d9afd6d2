"""How a differentiated value depends on the inputs, as far as the program's text shows."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..ir import Equation, Program, Var
from ..ir.flags import present
from ..ir.hashing import compact
from ..primitives.indexing import gather_p
from ..primitives.shape import broadcast_p
from ..primitives.slicing import window_p

_MOST_BITS = 1021  # beyond so many, arrays share bits, and so seem related
_MOST_PARTS = 64
_ALL_AXES = -1


class Lineage(NamedTuple):
    """The sets, of arrays or of axes, are bits."""

    sources: int  # the inputs that it depends on
    aligned: int = 0  # the arrays that it comes from by elementwise operations
    offsets: int = 0  # the inputs that can move all its elements the same way, as a bias does
    repeats: int = 0  # the axes along which an offset cannot move the elements apart
    is_mixed: bool = False  # its elements may depend on the same element of an input
    is_kinked: bool = False
    is_curved: bool = False  # if so, it may touch a threshold without crossing it
    is_sloped: bool = True  # not once it is rounded, when its ties say nothing new


Lineages = tuple[Lineage | None, ...]
"""For some operands, with `None` for those that are not differentiated."""


def new_bits(start: int = 0) -> Iterator[int]:
    return (1 << k % _MOST_BITS for k in itertools.count(start))


def positions(bits: int) -> list[int]:
    return [k for k, digit in enumerate(reversed(f"{bits:b}")) if digit == "1"]


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def merged(*lineages: Lineage | None) -> Lineage | None:
    """Of a value that may be any of these."""
    if not (given := present(lineages)):
        return None
    columns = (functools.reduce(operator.or_, column) for column in zip(*given, strict=True))
    return Lineage(*columns)._replace(offsets=0, repeats=0)


def combined(equation: Equation, given: Lineages) -> Lineage:
    """Of the sum of the operands or, which is all the same here, their difference."""
    sources = present(given)
    if len(sources) == 1:
        return sources[0]
    total = merged(*sources)
    assert total is not None
    pairs = itertools.combinations(sources, 2) if equation.primitive.traits.elementwise else ()
    shared, is_mixed = 0, total.is_mixed
    for x, y in pairs:
        shared |= x.sources & y.sources
        is_mixed |= bool(x.sources & y.sources and not x.aligned & y.aligned)
    steering = [x for x in sources if x.offsets & ~shared]
    offsets, repeats = union(x.offsets for x in steering), union(x.repeats for x in steering)
    return total._replace(offsets=offsets & ~shared, repeats=repeats, is_mixed=is_mixed)


def passed_on(equation: Equation, given: Lineages, lineage: Lineage, bit: int) -> Lineage:
    """Of an equation's result, from the `combined` lineage of its operands and a new `bit`."""
    primitive, positions = equation.primitive, {k for k, x in enumerate(given) if x}
    traits = primitive.traits
    is_straight = bool(traits.linear and traits.linear(equation, positions)) or traits.selects
    is_straight |= traits.identity or primitive.name == "absolute"
    lineage = lineage._replace(is_curved=lineage.is_curved or not is_straight)
    if not _keeps_offsets(equation):
        lineage = lineage._replace(offsets=0)
    if primitive.name in ("floor", "ceil", "trunc", "rint", "floor_divide"):
        lineage = lineage._replace(is_sloped=False)
    if traits.elementwise:
        return lineage
    before, after = equation.operands[0] if given else None, equation.outputs[0]
    is_injective = primitive is gather_p or traits.view
    if primitive is broadcast_p and before is not None:
        grown = (k for k, n in enumerate(before.shape) if n != after.shape[k])
        repeats = lineage.repeats | union(1 << k for k in grown)
        is_injective = before.size == after.size
    else:
        is_injective &= primitive is not gather_p or all(x.size == 1 for x in equation.operands[1:])
        repeats = 0 if is_injective and not lineage.repeats else _ALL_AXES
    return lineage._replace(
        aligned=bit, repeats=repeats, is_mixed=lineage.is_mixed or not is_injective
    )


def _keeps_offsets(equation: Equation) -> bool:
    primitive, name = equation.primitive, equation.primitive.name
    if name in ("multiply", "divide"):
        factors = equation.operands[name == "divide" :]
        fixed = [compact(x) for x in factors if not isinstance(x, Var) and x.dtype.kind == "f"]
        return any((x > 0).all() or (x < 0).all() for x in fixed)
    is_copy = primitive.traits.view or primitive.traits.identity or primitive is gather_p
    return is_copy or name in ("add", "subtract", "negative", "convert")


def of_inputs(program: Program, live: Sequence[bool]) -> tuple[Lineages, Lineages]:
    """The lineages of a function's inputs, and of its equations that cut parts from them.

    Parameters often come as one vector, and then a part can still be an offset by itself.
    """
    bits = new_bits()
    own = {x: next(bits) for x in itertools.compress(program.inputs, live)}
    parts: defaultdict[object, dict[tuple[range, ...], int]] = defaultdict(dict)
    cuts = {
        k: (x.operands[0], x.params["window"])
        for k, x in enumerate(program.equations)
        if x.primitive is window_p and isinstance(x.operands[0], Var) and x.operands[0] in own
    }
    for whole, window in cuts.values():
        parts[whole].setdefault(window, next(bits))

    def of_whole(x: Var) -> Lineage:
        return Lineage(own[x] | union(parts[x].values()), offsets=own[x])

    def of_part(whole: Var, window: tuple[range, ...]) -> Lineage | None:
        if len(parts[whole]) > _MOST_PARTS:
            return None
        near = (bit for other, bit in parts[whole].items() if all(map(_meet, window, other)))
        return Lineage(own[whole] | union(near), offsets=parts[whole][window])

    inputs = tuple(of_whole(x) if x in own else None for x in program.inputs)
    cut = (of_part(*cuts[k]) if k in cuts else None for k in range(max(cuts, default=-1) + 1))
    return inputs, tuple(cut)


def _meet(first: range, second: range) -> bool:
    if not (first and second):
        return True
    low, high = zip(*(sorted((x[0], x[-1])) for x in (first, second)), strict=True)
    return max(low) <= min(high)
