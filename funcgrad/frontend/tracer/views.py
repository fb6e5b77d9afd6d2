"""Views: which elements of a base an array shows, and how to read and write just those.

Slicing, transposing and broadcasting a view give another view of the same parent, so a chain of
them costs one primitive. Only sliding windows, and a reshape that merges or splits axes, add a link
to the chain.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import ArrayType, Operand, Var
from ...ir.dims import Shape
from ...primitives.slicing import Mode, Window
from .operands import on_indices

Entry = int | slice | Var | None
"""One part of a basic index. A position, be it an int or a variable, is in bounds from zero."""

Indices = Mapping[int, Operand]
"""In-bounds int64 positions for some axes, which broadcast together."""


class Parent(NamedTuple):
    """What a view selects from: the base itself, or else a view of it, reshaped or in windows."""

    shape: Shape
    view: View | None = None
    strides: Shape | None = None  # in elements of the base, which is in C order
    slides: tuple[int, ...] = ()  # for windows: the axis of `view` that each of ours moves along

    def read(self, base: Operand) -> Operand:
        return base if self.view is None else p.reshape(self.view.read(base), self.shape)

    def write(self, base: Operand, values: Operand) -> Operand:
        if self.view is None:
            return values
        return self.view.write(base, p.reshape(values, self.view.shape))


class View(NamedTuple):
    shape: Shape
    parent: Parent
    window: Window  # the positions shown along each axis of the parent
    follows: tuple[int | None, ...]  # for each axis of the parent, ours that moves along it
    pinned: tuple[tuple[int, Operand], ...] = ()  # parent axes held at a computed position

    @staticmethod
    def of(parent: Parent) -> View:
        shape = parent.shape
        return View(shape, parent, tuple(map(range, shape)), tuple(range(len(shape))))

    def sliced(self, key: Sequence[Entry]) -> View:
        """Apply a basic index that has an entry for every axis."""
        shape: list[int] = []
        moves: list[tuple[Any, int | None]] = []
        for entry in key:
            if entry is None:
                shape.append(1)
            elif isinstance(entry, slice):
                shape.append(len(range(self.shape[len(moves)])[entry]))
                moves.append((entry, len(shape) - 1))
            else:
                moves.append((entry, None))

        window, follows, pinned = list(self.window), list(self.follows), self.pinned
        for k, axis in enumerate(self.follows):
            if axis is not None:
                entry, follows[k] = moves[axis]
                if isinstance(entry, Var):
                    pinned += ((k, _along(window[k], entry)),)
                    entry = 0
                part = entry if isinstance(entry, slice) else slice(entry, entry + 1)
                window[k] = window[k][part]

        inner = self.parent.view
        is_element = not shape and not pinned and not self.parent.slides
        if inner is not None and is_element:  # which needs no reshape
            flat = np.ravel_multi_index([each[0] for each in window], self.parent.shape)
            return inner.sliced([int(i) for i in np.unravel_index(flat, inner.shape)])
        return View(tuple(shape), self.parent, tuple(window), tuple(follows), pinned)

    def rearranged(self, shape: Shape, destinations: Sequence[int | None]) -> View:
        """Send each axis to its destination in `shape`.

        An axis of length 1 may have none. Axes with the same one give their diagonal, and a
        destination that nothing is sent to is broadcast.
        """
        follows = tuple(None if axis is None else destinations[axis] for axis in self.follows)
        return self._replace(shape=shape, follows=follows)

    def in_windows(self, widths: Shape, axes: Sequence[int]) -> View:
        """Every window of these widths along these axes, as `sliding_window_view` lays them out."""
        shape, slides = list(self.shape), (*range(len(self.shape)), *axes)
        for axis, width in zip(axes, widths, strict=True):
            shape[axis] -= width - 1
        strides = tuple(self.strides[axis] for axis in slides)
        return View.of(Parent((*shape, *widths), self, strides, slides))

    def reshaped(self, shape: Shape) -> View | None:
        """The view under another shape, or `None` where NumPy would have to copy."""
        if only_unit_axes_differ(shape, self.shape):
            kept = (axis for axis, n in enumerate(shape) if n != 1)
            return self.rearranged(shape, [None if n == 1 else next(kept) for n in self.shape])
        try:
            strides = self._layout().reshape(shape, copy=False).strides
        except ValueError:
            return None
        return View.of(Parent(shape, self._shortened(), strides))

    def _shortened(self) -> View:
        """Our elements in order, through fewer links, so that reshaping in a loop adds none."""
        inner = self.parent.view
        if inner is None or self._has_windows():
            return self
        if self == View.of(self.parent):
            return inner
        try:
            (step,) = self._layout().reshape(-1, copy=False).strides
        except ValueError:
            return self
        if step == 0 or 0 in self.shape:
            return self
        first = self.sliced([0] * len(self.shape))
        if first.pinned:
            return self
        base, count = first.parent, math.prod(self.shape)
        start = int(np.ravel_multi_index([each[0] for each in first.window], base.shape))
        flat = Parent((math.prod(base.shape),), View.of(base), (1,))
        return View((count,), flat, (range(start, start + count * step, step),), (0,))

    def _has_windows(self) -> bool:
        inner = self.parent.view
        return inner is not None and (bool(self.parent.slides) or inner._has_windows())

    @property
    def is_contiguous(self) -> bool:
        return bool(self._layout().flags.c_contiguous)

    @property
    def strides(self) -> Shape:
        """In elements of the base."""
        extents = self.parent.shape
        steps = self.parent.strides or [math.prod(extents[k + 1 :]) for k in range(len(extents))]
        strides = [0] * len(self.shape)
        for step, positions, axis in zip(steps, self.window, self.follows, strict=True):
            if axis is not None and len(positions) > 1:
                strides[axis] += step * positions.step
        return tuple(strides)

    def _layout(self) -> Any:
        """An array with our strides, for asking NumPy about. It has no memory to read."""
        return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)

    def _window_order(self) -> list[int] | None:
        """The order of the window's axes in this view, or `None` if no window holds just it."""
        moving = [axis for axis in self.follows if axis is not None]
        if self.pinned or self.parent.slides or len(set(moving)) < len(moving):
            return None
        ours = sorted((axis, k) for k, axis in enumerate(self.follows) if axis is not None)
        return [k if axis is None else ours.pop(0)[1] for k, axis in enumerate(self.follows)]

    def read(self, base: Operand) -> Operand:
        if 0 in self.shape:
            return p.zeros(ArrayType(self.shape, base.dtype))
        order = self._window_order()
        if order is None:
            return self.gather(base, {}, ())
        taken = p.transpose(p.take_window(self.parent.read(base), self.window), order)
        shape = tuple([n if axis in self.follows else 1 for axis, n in enumerate(self.shape)])
        return p.broadcast(p.reshape(taken, shape), self.shape)

    def write(self, base: Operand, values: Operand) -> Operand:
        """The base after assigning `values`, which have our shape."""
        if 0 in self.shape:
            return base
        order = self._window_order()
        if order is None:
            return self.scatter(base, values, {}, (), "set")
        values = p.reshape(values, tuple([len(self.window[k]) for k in order]))
        values = p.transpose(values, _inverse(order))
        return self.parent.write(base, p.update_window(self.parent.read(base), values, self.window))

    def gather(self, base: Operand, indices: Indices, shape: Shape) -> Operand:
        """What indices of `shape` pick: that shape, followed by the axes that are left."""
        positions, grid, order = self._address(indices, shape)
        if not positions:  # only axes that the parent lacks are indexed
            return View.of(Parent(self.shape)).gather(self.read(base), indices, shape)
        if (inner := self._inner_positions(positions)) is not None:
            picked = inner[0].gather(base, inner[1], grid)
        else:
            spread = [p.broadcast(index, grid) for index in positions.values()]
            picked = p.gather(self.parent.read(base), spread, tuple(positions))
        return p.transpose(picked, _inverse(order))

    def scatter(
        self, base: Operand, values: Operand, indices: Indices, shape: Shape, mode: Mode
    ) -> Operand:
        """The base after setting or adding `values`, laid out as `gather` gives them."""
        positions, grid, order = self._address(indices, shape)
        if not positions:
            whole = View.of(Parent(self.shape))
            return self.write(base, whole.scatter(self.read(base), values, indices, shape, mode))
        values = p.transpose(values, order)
        if (inner := self._inner_positions(positions)) is not None:
            return inner[0].scatter(base, values, inner[1], grid, mode)
        spread = [p.broadcast(index, grid) for index in positions.values()]
        result = p.scatter(self.parent.read(base), values, spread, tuple(positions), mode)
        return self.parent.write(base, result)

    def _address(self, indices: Indices, shape: Shape) -> tuple[Indices, Shape, list[int]]:
        """Positions in the parent, their common shape, and the order of the axes that they pick.

        An axis that shows only part of the parent's is indexed too, so that the cost is that of
        the elements picked and not of a window around them.
        """
        left = [axis for axis in range(len(self.shape)) if axis not in indices]
        whole = [
            axis
            for axis, positions, n in zip(self.follows, self.window, self.parent.shape, strict=True)
            if axis in left and positions == range(n) and self.follows.count(axis) == 1
            if not self.parent.slides
        ]
        counted = [axis for axis in left if axis not in whole]
        grid = shape + tuple(self.shape[axis] for axis in counted)
        ours = {axis: _with_trailing(index, len(counted)) for axis, index in indices.items()}
        for k, axis in enumerate(counted):
            if axis in self.follows:
                ours[axis] = _with_trailing(p.iota((self.shape[axis],)), len(counted) - k - 1)

        pinned, positions = dict(self.pinned), {}
        for k, (moving, shown) in enumerate(zip(self.follows, self.window, strict=True)):
            if moving is None:
                positions[k] = pinned[k] if k in pinned else np.array(shown.start, np.int64)
            elif moving not in whole:
                positions[k] = _along(shown, ours[moving])
        trailing = [len(shape) + left.index(axis) for axis in (*counted, *whole)]
        return positions, grid, [*range(len(shape)), *trailing]

    def _inner_positions(self, positions: Indices) -> tuple[View, Indices] | None:
        """Where single elements of the parent lie in the view behind it."""
        inner = self.parent.view
        if inner is None or len(positions) < len(self.window):
            return None
        found: dict[int, Operand] = {}
        for k, axis in enumerate(self.parent.slides):
            index = positions[k]
            found[axis] = on_indices(np.add, found[axis], index) if axis in found else index
        if found:
            return inner, found
        flat = positions[0]
        for k, n in enumerate(self.parent.shape[1:], 1):
            flat = on_indices(np.add, on_indices(np.multiply, flat, n), positions[k])
        for axis in range(len(inner.shape) - 1, 0, -1):
            found[axis] = on_indices(np.remainder, flat, inner.shape[axis])
            flat = on_indices(np.floor_divide, flat, inner.shape[axis])
        return inner, {0: flat, **found}


def only_unit_axes_differ(first: Shape, second: Shape) -> bool:
    return [n for n in first if n != 1] == [n for n in second if n != 1]


def _along(positions: range, index: Operand) -> Operand:
    """`positions[index]`."""
    if positions.step != 1 and len(positions) > 1:
        index = on_indices(np.multiply, index, positions.step)
    return on_indices(np.add, index, positions.start) if positions.start else index


def _with_trailing(index: Operand, count: int) -> Operand:
    shape = index.shape + (1,) * count
    return p.reshape(index, shape) if isinstance(index, Var) else index.reshape(shape)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
