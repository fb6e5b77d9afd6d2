"""What an array and its views share. Mutation gives it a new value."""

from __future__ import annotations

from collections.abc import Callable

from ... import primitives as p
from ...ir import Operand, Trace, Var, current_trace, require_live
from .errors import refusal


class Storage:
    __slots__ = ("_value", "in_c_order", "is_argument", "square", "trace", "twins")

    def __init__(self, value: Operand, square: Callable[[], Operand] | None = None) -> None:
        self._value: Operand | None = value  # `None` after a write to a twin
        self.square = square  # for a norm, its square, which unlike the norm is smooth at zero
        self.trace = current_trace()
        self.is_argument = False
        self.in_c_order = True
        self.twins: list[Storage] | None = None

    @property
    def value(self) -> Operand:
        if self._value is None:
            raise refusal(
                "whether this array sees an earlier write depends on its memory order, which "
                "decides if reshape or ravel gives a view. Call .copy() on the array before "
                "reshaping it to share the write, or on the reshaped one not to."
            )
        return self._value

    def forget_order(self) -> None:
        """Note that NumPy may not hold the array in C order."""
        self.in_c_order = self.in_c_order and sum(n > 1 for n in self.value.shape) < 2

    def twin(self, copy: Storage) -> None:
        """Note a copy that NumPy may have made as a view. A write to one spoils the other."""
        copy.twins = self.twins = self.twins or [self]
        copy.twins.append(copy)
        copy.in_c_order = False

    def require_writable(self) -> None:
        if isinstance(self.value, Var):
            require_live(self.value)
        if self.is_argument:
            raise refusal(
                "this writes to an argument of the transformed function, or to an array that it "
                "captured. Work on a copy (x = x.copy()), or write x = x + y for x += y."
            )
        if self.trace is not current_trace():
            raise refusal(
                "this writes to an array that was made outside the transformed function. "
                "Work on a copy (x = x.copy()) and return it."
            )

    def replace(self, value: Operand) -> None:
        self._value, self.square = value, None
        if self.twins:
            for twin in self.twins:
                if twin is not self:
                    twin._value = None
            self.twins = None


class Part(Storage):
    """The real (0) or the imaginary (1) part of a complex storage, which it reads and writes."""

    __slots__ = ("_read", "which", "whole")

    def __init__(self, whole: Storage, which: int) -> None:
        self.whole, self.which = whole, which
        self._read: tuple[Operand, Trace | None] | None = None
        super().__init__(self.value)
        self.trace, self.in_c_order = whole.trace, whole.in_c_order

    @property
    def value(self) -> Operand:
        whole, trace = self.whole.value, current_trace()
        if self._read is None or self._read[0] is not whole or self._read[1] is not trace:
            self._read, self._value = (whole, trace), (p.real, p.imag)[self.which](whole)
        assert self._value is not None
        return self._value

    def twin(self, copy: Storage) -> None:
        self.whole.twin(copy)

    def require_writable(self) -> None:
        self.whole.require_writable()

    def replace(self, value: Operand) -> None:
        whole = self.whole.value
        parts = (p.real(whole), value) if self.which else (value, p.imag(whole))
        self.whole.replace(p.from_parts(*parts))
