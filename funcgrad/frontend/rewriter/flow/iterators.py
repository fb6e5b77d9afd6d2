"""Iterators whose items can be found from their position, so that their loops can be rolled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .... import primitives as p
from ....ir import current_trace
from ...tracer.array import TracedArray
from ...tracer.errors import refusal
from ...tracer.labelled import StandIn
from ...tracer.python_numbers import declare_range, range_of
from ...tracer.regions import note_write
from ...tracer.values import value_if_visible

LOST: Any = object()
"""The position of an iterator that only the run would know."""

ENDLESS = 2**48  # steps, which no loop will get to
_MOST = 2**63 - 1

Count = Any  # an int, or a traced one


def known_if_visible(count: Count) -> Count:
    """A plain int, if its value is to be had without making `jit` specialise."""
    value = value_if_visible(count.operand) if isinstance(count, TracedArray) else None
    return count if value is None else int(value)


def python_int(count: Count) -> Count:
    if not isinstance(count, TracedArray) or (count.weak and count.dtype == np.int64):
        return count
    result = TracedArray.holding(count.astype(np.int64).operand)
    result.weak = True
    return result


def least(counts: Sequence[Count]) -> Count:
    traced: list[Count] = [count for count in counts if isinstance(count, TracedArray)]
    bound = min((count for count in counts if type(count) is int), default=ENDLESS)
    if not traced or bound <= 0:
        return bound
    result: Count = functools.reduce(
        np.minimum, traced if bound > ENDLESS // 2 else [*traced, bound]
    )
    return _declare(python_int(result), -_MOST, min(bound, *(_range_of(x)[1] for x in traced)))


class Walk(Iterator[Any]):
    """Goes through `item(k)` for `k` up to `length()`. Either may be traced.

    It is a `Place`, whose value is its position.
    """

    def __init__(
        self, length: Callable[[], Count], item: Callable[[Count], Any], source: Any = None
    ) -> None:
        self._length, self._item = length, item
        self.source = source  # the list or the array that has the items
        self.trace, self.position = current_trace(), 0

    @property
    def key(self) -> Hashable:
        return id(self)

    def read(self) -> Any:
        return self.position

    def write(self, position: Any, /) -> None:
        self.position = position

    def move_to(self, position: Any) -> None:
        note_write(self, self.trace)
        self.position = position

    def sources(self) -> list[Any]:
        """What a library can get at, if it is handed the walk."""
        return [part.source for part in self.parts()]

    def parts(self) -> list[Walk]:
        """The walks that hold its position."""
        return [self]

    def remaining(self) -> Count:
        """How many items are left. If it is traced, it may be negative."""
        if self.position is LOST:
            raise refusal("this iterator was left by a loop at a step that only the run will know.")
        return _less(known_if_visible(self._length()), self.position)

    def overdrawn(self) -> list[Walk]:
        """The parts from which Python takes one more item, before it finds that this has ended."""
        return []

    def ahead(self) -> Callable[[Count], Any]:
        """The function that gives the item so many places on from here."""
        start = self.position
        return lambda k: self._item(k + start if start else k)

    def __next__(self) -> Any:
        if int(self.remaining()) <= 0:
            raise StopIteration
        item = self._item(self.position)
        self.move_to(self.position + 1)
        return item


def _less(count: Count, amount: int) -> Count:
    if not isinstance(count, TracedArray):
        return count - amount
    most = _range_of(count)[1] - amount
    return _declare(python_int(np.subtract(count, amount)), -_MOST, most) if amount else count


class Zipped(Walk):
    """`zip` or `enumerate`: one item from each of several walks, which have no part in common."""

    def __init__(self, walks: Sequence[Walk]) -> None:
        self.walks = walks

    def parts(self) -> list[Walk]:
        return [part for walk in self.walks for part in walk.parts()]

    def remaining(self) -> Count:
        return least([walk.remaining() for walk in self.walks])

    def overdrawn(self) -> list[Walk]:
        counts = [walk.remaining() for walk in self.walks]
        *longer, shortest = self.walks[: counts.index(min(counts)) + 1]
        return [part for walk in longer for part in walk.parts()] + shortest.overdrawn()

    def ahead(self) -> Callable[[Count], Any]:
        items = [walk.ahead() for walk in self.walks]
        return lambda k: tuple([item(k) for item in items])

    def __next__(self) -> Any:
        return tuple([next(walk) for walk in self.walks])


class Mapped(Zipped):
    """`map`. The function is called as each item is taken."""

    def __init__(self, function: Callable[..., Any], walks: Sequence[Walk]) -> None:
        self.function, self.walks = function, walks

    def ahead(self) -> Callable[[Count], Any]:
        arguments = super().ahead()
        return lambda k: self.function(*arguments(k))

    def __next__(self) -> Any:
        return self.function(*super().__next__())


class TracedRange(StandIn, Sequence[int]):
    """A `range` with bounds that are not known. Any use but a loop's asks for their values."""

    plain_type = range

    def __init__(self, start: Count, stop: Count, step: Count) -> None:
        self.start, self.stop, self.step = start, stop, step

    @classmethod
    def checked(cls, start: Count, stop: Count, step: Count) -> TracedRange:
        message = "range() arg 3 must not be zero"
        if isinstance(step, TracedArray):
            p.check((step != 0).operand, ValueError, message)
        elif step == 0:
            raise ValueError(message)
        return cls(start, stop, step)

    def walk(self, *, backwards: bool = False) -> Walk:
        count, (first, stop) = self._count(), map(_range_of, (self.start, self.stop))
        low, high = _range_of(self.step)
        within = (
            first[0] if low > 0 else min(first[0], stop[0] + 1),
            first[1] if high < 0 else max(first[1], stop[1] - 1),
        )
        if low > 0 or high < 0:
            _declare(count, -_MOST, max(within[1] - within[0] + 1, 0))
        if low > 0:
            within = first[0], stop[1] - 1
        start, step = self.start, self.step
        if backwards:
            start, step = _along(start, step, _less(count, 1)), -step
        return Walk(lambda: count, lambda k: _declare(_along(start, step, k), *within))

    def sources(self) -> list[Any]:
        return []

    def array(self) -> Any:
        return np.asarray(self.plain())

    def plain(self) -> range:
        return range(self.start, self.stop, self.step)

    def length(self) -> Count:
        """What `len` gives."""
        return python_int(np.maximum(self._count(), 0))

    def _count(self) -> Count:
        """Not above zero, if it is empty."""
        start, stop, step = self.start, self.stop, self.step
        if isinstance(step, TracedArray) or abs(step) != 1:
            return python_int(np.negative(np.floor_divide(np.subtract(start, stop), step)))
        first, last = (start, stop) if step == 1 else (stop, start)
        if type(first) is int and first == 0:
            return last
        return python_int(np.subtract(last, first))

    def __len__(self) -> int:
        return len(self.plain())

    def __getitem__(self, key: Any) -> Any:
        return self.plain()[key]

    def __iter__(self) -> Iterator[int]:
        return iter(self.plain())

    def __eq__(self, other: object) -> bool:
        return self.plain() == (other.plain() if isinstance(other, TracedRange) else other)

    def __hash__(self) -> int:
        return hash(self.plain())

    def __repr__(self) -> str:
        return repr(self.plain())


def _range_of(count: Count) -> tuple[int, int]:
    return range_of(count.operand if isinstance(count, TracedArray) else count)


def _declare(count: Count, low: int, high: int) -> Count:
    """Note a range for a value that has just been computed."""
    operand = count.operand if isinstance(count, TracedArray) else None
    trace = current_trace()
    if trace and trace.equations and any(operand is x for x in trace.equations[-1].outputs):
        declare_range(count.operand, min(low, high), high)
    return count


def _along(start: Count, step: Count, k: Count) -> Count:
    """`start + step * k`, which is known not to overflow."""
    start, step = known_if_visible(start), known_if_visible(step)
    if not any(isinstance(x, TracedArray) for x in (start, step, k)):
        return start + step * k
    offset = k if type(step) is int and step == 1 else np.multiply(k, step)
    return python_int(offset if type(start) is int and start == 0 else np.add(offset, start))


def counting(start: Count, step: Count, length: Count = ENDLESS) -> Walk:
    def item(k: Count) -> Count:
        offset = k if type(step) is int and step == 1 else k * step
        return offset if type(start) is int and start == 0 else offset + start

    return Walk(lambda: length, item)
