"""Lists in which some places are empty, and the flags that say which are not."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")
Flags = tuple[bool, ...]


def presence(items: Iterable[object]) -> Flags:
    return tuple(item is not None for item in items)


def present(items: Iterable[T | None]) -> list[T]:
    return [item for item in items if item is not None]


def spread(items: Iterable[T], flags: Flags) -> list[T | None]:
    """Undo `present`. From an iterator, it takes only as many items as are flagged."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def partition(items: Iterable[T], flags: Flags) -> tuple[list[T], list[T]]:
    """The items that are not flagged, and those that are."""
    parts: tuple[list[T], list[T]] = [], []
    for item, flag in zip(items, flags, strict=True):
        parts[flag].append(item)
    return parts
