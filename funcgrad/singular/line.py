"""Stepping along a line through the point, within a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import primitives as p
from ..ir import Operand
from ..primitives import Term
from ..primitives.elementwise import where
from .approach import ACROSS, Direction, move_at

# They round differently, so an error that is only rounding comes with a gap as large.
SIDES = 1.0, -0.7


def moves_at(
    point: Sequence[Operand], direction: Direction = ACROSS, power: float = 1
) -> list[Any]:
    """By default their signs alternate, so that many inputs add little and hide no error."""
    return [move_at(Term(x), direction, seed, power) for seed, x in enumerate(point)]


def moved(x: Operand, move: Any) -> Operand:
    there: Operand = where(move == 0, Term(x), Term(x) + move).operand  # which keeps a zero's sign
    return there


def like(number: Operand, x: Operand) -> Any:
    """A scalar as a term of the shape and dtype of `x`."""
    return Term(p.broadcast(p.reshape(p.convert(number, x.dtype), (1,) * x.ndim), x.shape))


def row_of(stack: Operand, k: int) -> Any:
    return Term(p.reshape(p.slice_along(stack, 0, range(k, k + 1)), stack.shape[1:]))
