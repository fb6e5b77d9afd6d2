"""What an array and its views share. Mutation gives it a new value."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ... import primitives as p
from ...ir import Operand, Trace, Var, current_trace, require_live
from .errors import refusal
from .regions import note_write

_TWIN = (
    "whether this array sees an earlier write depends on its memory order, which decides if "
    "reshape or ravel gives a view. Call .copy() on the array before reshaping it to share the "
    "write, or on the reshaped one not to."
)
_ALIAS = (
    "whether this array sees an earlier write depends on which array a variable held after a loop "
    "or a branch. Assign a .copy() to that variable."
)


class Contents(NamedTuple):
    """What a storage holds at one time."""

    value: Operand | None  # `None` after a write to what may be the same memory
    is_plain: bool = False  # an ndarray holds it, and needs no traced array to stand for it


SPOILED = Contents(None)


def is_ours(maker: Trace | None) -> bool:
    """Whether a trace records the function that is running now, or a part of it."""
    here = current_trace()
    return maker is here or (maker is not None and here is not None and maker.home is here.home)


class Storage:
    """It is a `Place`, so that a region can undo a write."""

    __slots__ = (
        *("__weakref__", "_doubt", "_value", "aliases", "before_write"),
        *("in_c_order", "is_argument", "trace"),
    )

    def __init__(self, value: Operand) -> None:
        self._value: Operand | None = value
        self.trace = current_trace()
        self.is_argument = False
        self.in_c_order = True
        self.aliases: weakref.WeakSet[Storage] | None = None  # which may be the same memory
        self.before_write: Callable[[], None] | None = None
        self._doubt = _ALIAS

    @property
    def value(self) -> Operand:
        if self._value is None:
            raise refusal(self._doubt)
        return self._value

    @property
    def key(self) -> Hashable:
        return id(self)

    def read(self) -> Contents:
        return Contents(self._value)

    def write(self, contents: Contents, /) -> None:
        self._value = contents.value

    def forget_order(self) -> None:
        """Note that NumPy may not hold the array in C order."""
        self.in_c_order = self.in_c_order and sum(n > 1 for n in self.value.shape) < 2

    def twin(self, copy: Storage, doubt: str = _TWIN) -> None:
        """Note a copy that NumPy may have made as a view. A write to one spoils the other."""
        for other in (self, *(self.aliases or ())):
            copy.may_be(other, doubt)
        copy.in_c_order = False

    def may_be(self, other: Storage, doubt: str | None = None) -> None:
        """Note that the two might be one array, so that a write to either spoils the other."""
        for first, second in (self, other), (other, self):
            first.aliases = first.aliases or weakref.WeakSet()
            first.aliases.add(second)
            first._doubt = doubt or first._doubt

    def spoil(self, doubt: str) -> None:
        """Note a write that is not followed. Any later read is refused with this message."""
        self.prepare_write()
        self.write(SPOILED)
        self._doubt = doubt

    def require_writable(self) -> None:
        if isinstance(self.value, Var):
            require_live(self.value)
        if self.is_argument:
            raise refusal(
                "this writes to an argument of the transformed function, or to an array that it "
                "captured. Work on a copy (x = x.copy()), or write x = x + y for x += y."
            )
        if not is_ours(self.trace):
            raise refusal(
                "this writes to an array that was made outside the transformed function. "
                "Work on a copy (x = x.copy()) and return it."
            )

    def prepare_write(self) -> None:
        note_write(self, self.trace)
        for alias in self.aliases or ():
            if alias._value is not None:
                note_write(alias, alias.trace)
                alias.write(SPOILED)

    def replace(self, value: Operand) -> None:
        if self.before_write is not None:
            self.before_write()
        self.prepare_write()
        self.write(Contents(value))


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

    def twin(self, copy: Storage, doubt: str = _TWIN) -> None:
        self.whole.twin(copy, doubt)

    def spoil(self, doubt: str) -> None:
        self.whole.spoil(doubt)

    def require_writable(self) -> None:
        self.whole.require_writable()

    def replace(self, value: Operand) -> None:
        self.whole.replace(self.replaced_in(self.whole.value, value))

    def replaced_in(self, z: Operand, value: Operand) -> Operand:
        return p.from_parts(p.real(z), value) if self.which else p.from_parts(value, p.imag(z))
