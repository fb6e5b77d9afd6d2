"""The running sum of a variable's cotangents during transposition."""

from __future__ import annotations

from ..ir import ArrayType, Operand, Primitive, bind, type_of
from .tapes import map_rows


class Accumulator:
    """Stands for a linear operand in a `transpose` rule. `value` is `None` while it is zero.

    A rule that touches few elements replaces `value` with an update of it rather than calling
    `add`. The compiler updates in place, which keeps an indexed loop's gradient linear in time.
    """

    __slots__ = ("dtype", "shape", "type", "value")

    def __init__(self, type: ArrayType, value: Operand | None = None) -> None:
        self.type = type
        self.shape, self.dtype = type
        self.value = value

    def take(self) -> Operand | None:
        """Remove the sum so far."""
        value, self.value = self.value, None
        return value

    def add(self, cotangent: Operand) -> None:
        self.value = cotangent if self.value is None else _sum(self.value, cotangent)


def _sum(x: Operand, y: Operand) -> Operand:
    return map_rows(_sum, x, y) if type_of(x).is_tape else bind(Primitive.registry["add"], x, y)
