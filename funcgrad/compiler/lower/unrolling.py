"""Which axes are unrolled.

Unrolling a short axis puts small arrays in registers and leaves the long axis to be vectorised,
wherever it stands. Its price is code, so a program that would grow too large unrolls less.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...ir import Program
from ...ir.dims import Shape
from ...primitives.contraction import contract_p, label_extents
from ...primitives.indexing import gather_p, scatter_p
from .arrays import Looped, unrolled_shape

_LONGEST_CHOICES = (15, 10, 8, 6, 4, 3, 2)
_LARGEST_CODE, _CODE_PER_INSTRUCTION = 10_000, 15

MOST_PARTS = 128
MOST_PRODUCTS = 512


class Unrolling(NamedTuple):
    longest: int

    def looped(self, shape: Shape, most_parts: int = MOST_PARTS) -> Looped:
        return _looped(shape, self.longest, most_parts)

    def memory_order(self, shape: Shape) -> list[int]:
        """The axes with the looped ones innermost, so that vectors are adjacent."""
        return sorted(range(len(shape)), key=self.looped(shape).__getitem__)


@functools.lru_cache(maxsize=4096)
def _looped(shape: Shape, longest: int, most_parts: int) -> Looped:
    looped, parts = [True] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (shape[axis], -axis)):
        if 0 <= shape[axis] <= longest and parts * shape[axis] <= most_parts:
            looped[axis], parts = False, parts * shape[axis]
    return tuple(looped)


class _Work(NamedTuple):
    """The code of one equation: so many instructions for each part of a shape."""

    shape: Shape
    most_parts: int = MOST_PARTS
    instructions: int = 1

    def size(self, unrolling: Unrolling) -> int:
        looped = unrolling.looped(self.shape, self.most_parts)
        return self.instructions * math.prod(unrolled_shape(self.shape, looped))


def choose_unrollings(program: Program, budget: int) -> tuple[list[Unrolling], int]:
    """The unrollings to try, longest first, and a limit on the expressions and stores of one.

    The estimate here misses the copies that views cause, so the real size has the last word.
    """
    counts, least = Counter(_work_of(program)), Unrolling(1)

    def estimate(unrolling: Unrolling) -> int:
        return sum(count * work.size(unrolling) for work, count in counts.items())

    by_estimate: dict[int, Unrolling] = {}
    for choice in (*map(Unrolling, _LONGEST_CHOICES), least):
        by_estimate.setdefault(estimate(choice), choice)
    budget += 3 * estimate(least)  # a long program can still unroll by 3
    affordable = [choice for size, choice in by_estimate.items() if size <= budget]
    return affordable, _LARGEST_CODE + _CODE_PER_INSTRUCTION * estimate(least)


def _work_of(program: Program) -> Iterator[_Work]:
    for equation in program.equations:
        primitive, operands = equation.primitive, equation.operands
        if inner := list(equation.subprograms()):
            for each in inner:
                yield from _work_of(each)
        elif primitive is contract_p:
            extents = label_extents(equation.params["spec"], *operands)
            yield _Work(tuple(extents.values()), MOST_PRODUCTS)
        elif primitive is gather_p:
            yield _Work(equation.outputs[0].shape, instructions=4)
        elif primitive is scatter_p:
            yield _Work(operands[1].shape, instructions=6)
        elif primitive.traits.in_place:
            yield _Work(operands[1].shape)
        elif operands and not primitive.traits.rearranges:
            yield _Work(operands[0].shape)
