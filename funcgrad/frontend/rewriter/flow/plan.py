"""What is known of a function before it runs, and the values that stand for no value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ....lazy import cached_property
from ...tracer.errors import refusal
from .graph import FlowGraph


@dataclass(frozen=True)
class Unbound:
    """What a local variable holds while it has no value, so that a frame can be copied."""

    name: str

    def error(self) -> Exception:
        return UnboundLocalError(
            f"cannot access local variable '{self.name}' where it is not associated with a value"
        )


class Forgotten:
    """What a variable holds after a join, if no line was going to read it."""

    def error(self) -> Exception:
        return refusal(
            "this reads a variable whose value depends on a loop or a branch in a way that cannot "
            "be followed. Assign a .copy() of an array, and keep no generator for later."
        )


FORGOTTEN = Forgotten()


@dataclass(eq=False)
class Raised:
    """What a function gives in place of a result. Those that look alike can be joined."""

    error: Exception

    def __eq__(self, other: Any) -> bool:
        first, second = self.error, other.error
        is_plain = all(type(x) is str for x in (*first.args, *second.args))
        is_bare = not (vars(first) or vars(second))
        return is_plain and is_bare and (type(first), first.args) == (type(second), second.args)


class Guess:
    """The number of steps that a loop with no bound is assumed to take, for the room in lists."""

    steps = 2**10


@dataclass(eq=False)
class Plan:
    """A frame is a tuple of slots: the local variables, a generator's total, and the stack."""

    file: str
    names: list[str]
    cells: dict[int, bool]  # their slots, and whether only comprehensions share them
    graph: FlowGraph
    assemble: Callable[[], CodeType]
    guesses: dict[int, Guess] = field(default_factory=lambda: defaultdict(Guess))  # by loop

    @cached_property
    def stepper(self) -> CodeType:
        """The code that maps `(*slots, block)` to `(next block, slots)`."""
        return self.assemble()

    @property
    def total(self) -> int:
        """The slot of what a generator's items have been folded into."""
        return self.names.index(TOTAL)


TOTAL = "the generator's items"
