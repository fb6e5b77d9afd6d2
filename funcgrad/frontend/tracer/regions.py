"""Regions: parts of a function that are traced apart, as a side of a branch or a loop's body.

What a region writes is undone when it ends, since the run decides if and how often it happens.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from ...ir import (
    Equation,
    Operand,
    Trace,
    TracingError,
    attributed_to,
    current_source,
    current_trace,
)
from .paths import Path
from .state import state
from .value_numbering import ValueNumbering


class Place(Protocol):
    """Something that can be assigned: an array's storage, an attribute, a list's contents."""

    @property
    def key(self) -> Hashable: ...
    def read(self) -> Any: ...
    def write(self, value: Any, /) -> None: ...


class Fixed(Protocol):
    """Something whose change can be undone, but cannot become part of a program."""

    @property
    def key(self) -> Hashable: ...
    def is_changed(self) -> bool: ...
    def undo(self) -> None: ...


Writes = dict[Hashable, tuple[Place, Any]]


Steps = list[Any]  # the primitives that a block has recorded, at any depth


class Answer(NamedTuple):
    """For the decision that a block comes to after these steps."""

    steps: Steps
    holds: bool


def _steps_of(equations: Iterable[Equation]) -> Steps:
    return [
        (each.primitive, [_steps_of(inner.equations) for inner in each.subprograms()])
        for each in equations
    ]


class RegionError(TracingError):
    """Something cannot be done in a region. Its loop is unrolled, or its branch gets paths."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{current_source()}: {cause}")


class UndecidedError(RegionError):
    """Python asked for the truth of a traced value, but not to jump on it."""

    def __init__(self, region: Region, condition: Operand, steps: Steps) -> None:
        super().__init__("Python needs the truth of a traced value, and cannot take both ways")
        self.region, self.condition, self.steps = region, condition, steps
        self.block: Hashable = None  # the one that asked, if it has yet to be replayed


class Region(Path):
    def __init__(self, outer: Path, *, is_repeated: bool = False) -> None:
        super().__init__(outer.notes)
        self.depth, self.is_repeated = outer.depth + 1, is_repeated or outer.is_repeated
        self.trace = Trace(outer.trace.on_bind, part_of=outer.trace.home)
        self.numbering = ValueNumbering(self.trace, outer.numbering)
        self._before: Writes = {}
        self._fixed: dict[Hashable, tuple[Fixed, int]] = {}  # with how many writes came before
        self._replayed: list[Answer] = []
        self._replayed_from = 0

    def decide(self, condition: Operand) -> bool:
        steps = _steps_of(self.trace.equations[self._replayed_from :])
        if not self._replayed:
            raise UndecidedError(self, condition, steps)
        answer = self._replayed.pop(0)
        if answer.steps != steps:
            raise RegionError("it computes something else when it is run again")
        return answer.holds

    @contextlib.contextmanager
    def answering(self, answers: Iterable[Answer]) -> Iterator[None]:
        """Inside the block, these are the next decisions."""
        before = self._replayed, self._replayed_from
        self._replayed, self._replayed_from = list(answers), len(self.trace.equations)
        try:
            yield
        finally:
            self._replayed, self._replayed_from = before

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Record into the region. It may be entered again, until its trace is finished."""
        with self.trace.resumed(), attributed_to(None), state.having(path=self):
            yield

    def note_write(self, place: Place) -> None:
        """Call this before a write to a place that is older than the region."""
        if place.key not in self._before:
            self._before[place.key] = place, place.read()

    def note_fixed(self, place: Fixed) -> None:
        if place.key not in self._fixed:
            self._fixed[place.key] = place, len(self._before)

    def writes(self) -> Writes:
        if any(place.is_changed() for place, _ in self._fixed.values()):
            raise RegionError("it changes a library's object in place")
        return {key: (place, place.read()) for key, (place, _) in self._before.items()}

    def undo(self) -> None:
        """Latest first, since a fixed place and an array's storage may show one memory."""
        earlier = list(self._before.values())
        for fixed, count in [*reversed(self._fixed.values()), (None, 0)]:
            while len(earlier) > count:
                place, value = earlier.pop()
                place.write(value)
            if fixed is not None and fixed.is_changed():
                fixed.undo()
        self._before, self._fixed = {}, {}


def current_region() -> Region | None:
    path = state.path
    return path if type(path) is Region and path.trace is current_trace() else None


def note_write(place: Place, maker: Trace | None = None) -> None:
    """Let a region undo the write that comes next, unless it is the `maker` of the place."""
    if (region := current_region()) is not None and maker is not region.trace:
        region.note_write(place)
