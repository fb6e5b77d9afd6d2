"""The running sum of a variable's cotangents during transposition."""

from __future__ import annotations

from ..ir import ArrayType, Operand, Primitive, bind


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
        if self.value is None:
            self.value = cotangent
        else:
            self.value = bind(Primitive.registry["add"], self.value, cotangent)
