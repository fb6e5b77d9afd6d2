"""Regions: parts of a function that are traced apart, as a side of a branch or a loop's body.

What a region writes is undone when it ends, since the run decides if and how often it happens.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, Protocol

from ...ir import Operand, Trace, TracingError, attributed_to, current_source, current_trace
from .paths import Path
from .state import state
from .value_numbering import ValueNumbering


class Place(Protocol):
    """Something that can be assigned: an array's storage, an attribute, a list's contents."""

    @property
    def key(self) -> Hashable: ...
    def read(self) -> Any: ...
    def write(self, value: Any, /) -> None: ...


Writes = dict[Hashable, tuple[Place, Any]]


class RegionError(TracingError):
    """Something cannot be done in a region. Its loop is unrolled, or its branch gets paths."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{current_source()}: {cause}")


class Region(Path):
    def __init__(self, outer: Path, *, is_repeated: bool = False) -> None:
        super().__init__(outer.notes)
        self.depth, self.is_repeated = outer.depth + 1, is_repeated or outer.is_repeated
        self.trace = Trace(outer.trace.on_bind, part_of=outer.trace.home)
        self.numbering = ValueNumbering(self.trace, outer.numbering)
        self._before: Writes = {}

    def decide(self, condition: Operand) -> bool:
        raise RegionError(
            "Python needs the truth of a traced value here, where no if, while, and, or or not "
            "asks for it"
        )

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Record into the region. It may be entered again, until its trace is finished."""
        with self.trace.resumed(), attributed_to(None), state.having(path=self):
            yield

    def note_write(self, place: Place) -> None:
        """Call this before a write to a place that is older than the region."""
        if place.key not in self._before:
            self._before[place.key] = place, place.read()

    def writes(self) -> Writes:
        return {key: (place, place.read()) for key, (place, _) in self._before.items()}

    def undo(self) -> None:
        for place, value in self._before.values():
            place.write(value)
        self._before = {}


def current_region() -> Region | None:
    path = state.path
    return path if type(path) is Region and path.trace is current_trace() else None


def note_write(place: Place, maker: Trace | None = None) -> None:
    """Let a region undo the write that comes next, unless it is the `maker` of the place."""
    if (region := current_region()) is not None and maker is not region.trace:
        region.note_write(place)
