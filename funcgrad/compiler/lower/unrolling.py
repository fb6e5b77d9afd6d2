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
from .arrays import Looped, Shape, unrolled_shape

_LONGEST_CHOICES = (15, 10, 8, 6, 4, 3, 2)
_INSTRUCTION_BUDGET = 8000
_FREE = {"broadcast", "concatenate", "reshape", "transpose", "window"}

MOST_PARTS = 128
MOST_PRODUCTS = 512


class Unrolling(NamedTuple):
    longest: int

    def looped(self, shape: Shape, most_parts: int = MOST_PARTS) -> Looped:
        return _looped(shape, self.longest, most_parts)

    def parts(self, shape: Shape, most_parts: int) -> int:
        return math.prod(unrolled_shape(shape, self.looped(shape, most_parts)))


@functools.lru_cache(maxsize=4096)
def _looped(shape: Shape, longest: int, most_parts: int) -> Looped:
    looped, parts = [True] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (shape[axis], -axis)):
        if 0 <= shape[axis] <= longest and parts * shape[axis] <= most_parts:
            looped[axis], parts = False, parts * shape[axis]
    return tuple(looped)


def choose_unrolling(program: Program) -> Unrolling:
    spaces = Counter(_iteration_spaces(program))
    budget = _INSTRUCTION_BUDGET + 3 * sum(count * each for (*_, each), count in spaces.items())
    for longest in _LONGEST_CHOICES:
        unrolling = Unrolling(longest)
        sizes = (
            n * each * unrolling.parts(shape, most) for (shape, most, each), n in spaces.items()
        )
        if sum(sizes) <= budget:
            return unrolling
    return Unrolling(1)


def _iteration_spaces(program: Program) -> Iterator[tuple[Shape, int, int]]:
    """For each equation: a shape, the most parts of it, and the instructions for each part."""
    for equation in program.equations:
        name, operands = equation.primitive.name, equation.operands
        if inner := list(equation.subprograms()):
            for each in inner:
                yield from _iteration_spaces(each)
        elif name == "contract":
            left, right, _ = equation.params["spec"]
            extents = dict(zip(left + right, operands[0].shape + operands[1].shape, strict=True))
            yield tuple(extents.values()), MOST_PRODUCTS, 1
        elif name == "gather":
            yield equation.outputs[0].shape, MOST_PARTS, 4
        elif name in ("scatter", "update"):
            yield operands[1].shape, MOST_PARTS, 6 if name == "scatter" else 1
        elif name not in _FREE and operands:
            yield operands[0].shape, MOST_PARTS, 1
