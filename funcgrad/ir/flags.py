"""Boolean masks over lists of operands.

A transform marks operands with one bool each: has a tangent, is batched, is linear. A zero tangent
is `None` in a rule and is left out of a program, so lists are often packed and unpacked by a mask:
`[a, None, b]` is `[a, b]` with the flags `(True, False, True)`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")
Flags = tuple[bool, ...]


def presence(items: Iterable[object]) -> Flags:
    """For each item, whether it is not `None`."""
    return tuple(item is not None for item in items)


def present(items: Iterable[T | None]) -> list[T]:
    """The items that are not `None`."""
    return [item for item in items if item is not None]


def spread(items: Iterable[T], flags: Flags) -> list[T | None]:
    """Put the items at the flagged positions and `None` at the others. Spare items are unread."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def partition(items: Iterable[T], flags: Flags) -> tuple[list[T], list[T]]:
    """The items that are not flagged, and those that are."""
    parts: tuple[list[T], list[T]] = [], []
    for item, flag in zip(items, flags, strict=True):
        parts[flag].append(item)
    return parts
