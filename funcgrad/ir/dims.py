"""Shapes and axes."""

from __future__ import annotations

from collections.abc import Container, Iterable

Shape = tuple[int, ...]
Axes = tuple[int, ...]


def without_axes(values: Iterable[int], axes: Container[int]) -> tuple[int, ...]:
    """A shape or strides, less the entries of `axes`."""
    return tuple(value for axis, value in enumerate(values) if axis not in axes)
