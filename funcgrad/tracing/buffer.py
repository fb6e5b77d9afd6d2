"""What an array and its views share. Mutation gives it a new value."""

from __future__ import annotations

from collections.abc import Callable

from ..ir import Operand, Var, current_trace, require_live
from .errors import refusal


class Buffer:
    __slots__ = ("is_argument", "square", "trace", "value")

    def __init__(self, value: Operand, square: Callable[[], Operand] | None = None) -> None:
        self.value = value
        self.trace = current_trace()
        self.is_argument = False
        # Computes the value's square without the kink that the value has at zero.
        self.square = square

    def require_writable(self) -> None:
        if isinstance(self.value, Var):
            require_live(self.value)
        if self.is_argument:
            raise refusal(
                "this writes to an argument of the transformed function, which belongs to the "
                "caller. Work on a copy (x = x.copy()), or write x = x + y for x += y."
            )
        if self.trace is not current_trace():
            raise refusal(
                "this writes to an array that was made outside the transformed function. "
                "Work on a copy (x = x.copy()) and return it."
            )

    def replace(self, value: Operand) -> None:
        self.value, self.square = value, None
