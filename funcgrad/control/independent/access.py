"""Reading and writing one array for all steps at once: through windows, where that is possible."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import ArrayType, Operand, has_derivative, type_of
from ...ir.dims import Axes, Shape, without_axes
from ...primitives.slicing import Mode, Window
from ..affine import Affine, Along, Atom, Symbol, never_meet, of_range
from .lanes import DependentError, Lanes, Value

_MOST_WINDOWS = 16
_LEAST_SHARE = 1 / 16  # of a row that is taken whole in order to get at a window of it


class Address(NamedTuple):
    """The elements of an array that each step picks, as `gather` takes them."""

    indices: tuple[Value, ...]
    axes: Axes

    @staticmethod
    def of_window(window: Window) -> Address:
        shape = tuple(map(len, window))
        indices = (
            Value((p.Term(p.iota(shape, k)) * r.step + r.start).operand, False, of_range(r, k))
            for k, r in enumerate(window)
        )
        return Address(tuple(indices), tuple(range(len(window))))

    def within(self, lanes: Lanes, window: Window) -> Address:
        """A window of the row that our indices, which are scalars, pick."""
        inner, scalars = Address.of_window(window), dict(zip(self.axes, self.indices, strict=True))
        rest, axes = iter(inner.indices), range(len(scalars) + len(window))
        indices = (
            lanes.broadcast(scalars[k], inner.shape) if k in scalars else next(rest) for k in axes
        )
        return Address(tuple(indices), tuple(axes))

    @property
    def key(self) -> Hashable:
        forms = (
            (x.form.offset, frozenset(x.form.terms.items())) if x.form else x.key
            for x in self.indices
        )
        return *forms, self.axes, self.shape

    @property
    def shape(self) -> Shape:
        return self.indices[0].type.shape if self.indices else ()

    def forms(self, extents: Shape) -> dict[int, Affine]:
        """By axis, the positions that are affine and are not changed by clamping."""
        pairs = zip(self.axes, self.indices, strict=True)
        return {k: x.form for k, x in pairs if x.form and x.form.lies_in(extents[k])}

    def unwrapped(self, extents: Shape) -> dict[int, Affine]:
        """By axis, the positions that are affine but for going round its ends."""
        pairs = zip(self.axes, (x.wrapped for x in self.indices), strict=True)
        return {k: x.form for k, x in pairs if x and x.period == extents[k]}

    def is_apart(self, other: Address, extents: Shape, step: Symbol) -> bool:
        """Whether no step picks here what another step picks there."""
        mine, theirs = self.forms(extents), other.forms(extents)
        return any(never_meet(mine[k], theirs[k], step) for k in mine.keys() & theirs.keys())

    def has_no_repeats(self, extents: Shape) -> bool:
        """Whether one step picks no element twice."""
        alone = (
            [x for x in form.terms if isinstance(x, Along)] for form in self.forms(extents).values()
        )
        covered = {atoms[0].axis for atoms in alone if len(atoms) == 1}
        return all(n == 1 or axis in covered for axis, n in enumerate(self.shape))


class _Piece(NamedTuple):
    """A window of the array, and the part of the grid of steps and indices that picks it."""

    window: Window
    follows: tuple[int | None, ...]  # for each axis of the window, the grid's that moves along it


class _Plan(NamedTuple):
    """An address as scalar indices that all steps share, and windows of the row that they pick."""

    scalars: list[Operand]
    axes: Axes
    grid: Shape  # the steps, the indices' axes, and the axes that are taken whole
    split: int | None  # an axis of the grid that has a window for each of its positions
    pieces: list[_Piece]

    def row(self, base: Operand) -> Operand:
        return p.gather(base, self.scalars, self.axes) if self.scalars else base

    @property
    def piece_shape(self) -> Shape:
        return tuple(1 if axis == self.split else n for axis, n in enumerate(self.grid))


def _plan(
    lanes: Lanes, address: Address, extents: Shape, *, may_wrap: bool = False
) -> _Plan | None:
    grid = (lanes.size, *address.shape, *without_axes(extents, address.axes))
    if 0 in grid:
        return None
    forms, scalars = address.forms(extents), dict[int, Operand]()
    forms |= address.unwrapped(extents) if may_wrap else {}
    moves: dict[int, tuple[int, dict[int, int]]] = {}  # the start, and a stride by axis of the grid
    for axis, index in zip(address.axes, address.indices, strict=True):
        strides = _strides(forms[axis], lanes.step) if axis in forms else None
        if strides is not None:
            moves[axis] = forms[axis].offset, strides
        elif not index.batched and (not index.type.shape or _is_uniform(index.form)):
            corner = p.take_window(index.operand, tuple(range(1) for _ in index.type.shape))
            scalars[axis] = p.reshape(corner, ())
        else:
            return None
    whole = [axis for axis in range(len(extents)) if axis not in address.axes]
    moves |= {axis: (0, {k: 1}) for k, axis in enumerate(whole, len(grid) - len(whole))}
    shared = [k for _, strides in moves.values() if len(strides) > 1 for k in strides]
    split = min(shared, key=grid.__getitem__, default=None)
    count = 1 if split is None else grid[split]
    rest = [[k for k in moves[axis][1] if k != split] for axis in sorted(moves)]
    moving = [k for each in rest for k in each]
    if count > _MOST_WINDOWS or len(set(moving)) < len(moving) or any(len(x) > 1 for x in rest):
        return None
    follows = tuple(each[0] if each else None for each in rest)

    def window(position: int) -> Iterator[range]:
        for axis, k in zip(sorted(moves), follows, strict=True):
            start, strides = moves[axis]
            start += position * strides.get(-1 if split is None else split, 0)
            yield (
                range(start, start + 1)
                if k is None
                else range(start, start + strides[k] * grid[k], strides[k])
            )

    pieces = [_Piece(tuple(window(position)), follows) for position in range(count)]
    row_size = math.prod(extents[axis] for axis in moves)
    if scalars and count * math.prod(map(len, pieces[0].window)) < _LEAST_SHARE * row_size:
        return None
    return _Plan(list(scalars.values()), tuple(scalars), grid, split, pieces)


def _strides(form: Affine, step: Symbol) -> dict[int, int] | None:
    """By axis of the grid; `None` if the position also depends on something else."""

    def axis_of(atom: Atom) -> int | None:
        return atom.axis + 1 if isinstance(atom, Along) else 0 if atom is step else None

    strides: dict[Any, int] = {axis_of(atom): factor for atom, factor in form.terms.items()}
    return None if None in strides else strides


def _is_uniform(form: Affine | None) -> bool:
    return form is not None and not any(isinstance(atom, Along) for atom in form.terms)


def _in_grid_order(follows: Sequence[int | None]) -> list[int]:
    return sorted(range(len(follows)), key=lambda axis: -1 if (k := follows[axis]) is None else k)


def read(lanes: Lanes, base: Operand, address: Address) -> Value:
    if not any(index.batched for index in address.indices):
        one = Lanes(1)
        if (plan := _plan(one, address, base.shape, may_wrap=True)) is None:
            return Value(p.gather(base, [x.operand for x in address.indices], address.axes))
        return Value(p.reshape(_read_windows(plan, base), plan.grid[1:]))
    if (plan := _plan(lanes, address, base.shape, may_wrap=True)) is None:
        return Value(p.gather(base, [*map(lanes.spread, address.indices)], address.axes), True)
    return Value(_read_windows(plan, base), True)


def _read_windows(plan: _Plan, base: Operand) -> Operand:
    row, parts = plan.row(base), []
    for window, follows in plan.pieces:
        taken = p.transpose(_take_around(row, window), _in_grid_order(follows))
        shape = tuple(n if axis in follows else 1 for axis, n in enumerate(plan.grid))
        parts.append(p.reshape(taken, shape))
    return p.broadcast(p.concatenate(parts, plan.split or 0), plan.grid)


def _take_around(x: Operand, window: Window) -> Operand:
    """A window that may go round the ends of axes, joined from ones that do not."""
    for axis, (r, n) in enumerate(zip(window, x.shape, strict=True)):
        if 0 <= r[0] < n and 0 <= r[-1] < n:
            continue
        ranges, rest = [], r
        while rest:
            first = rest[0] % n
            ranges.append(range(first, n if r.step > 0 else -1, r.step)[: len(rest)])
            rest = rest[len(ranges[-1]) :]
        parts = [_take_around(x, (*window[:axis], each, *window[axis + 1 :])) for each in ranges]
        return p.concatenate(parts, axis)
    return p.take_window(x, window)


def neutral(dtype: np.dtype[Any]) -> Any:
    """What can be added to any number without changing it, even to -0.0."""
    return np.negative(np.zeros((), dtype)) if has_derivative(dtype) else 0


def write(lanes: Lanes, base: Operand, address: Address, values: Value, mode: Mode) -> Operand:
    """Of several steps that set one element, the last wins."""
    plan, x = _plan(lanes, address, base.shape), lanes.spread(values)
    if plan is None or (mode == "set" and not _is_one_to_one(plan)):
        return _scatter(lanes, base, address, x, mode)
    adds_a_row = mode == "add" and bool(plan.scalars)  # which an enclosing loop can see is a sum
    row_type = ArrayType(without_axes(base.shape, plan.axes), base.dtype)
    row = p.full(row_type, neutral(base.dtype)) if adds_a_row else plan.row(base)
    for position, (window, follows) in enumerate(plan.pieces):
        part = (
            x if plan.split is None else p.slice_along(x, plan.split, range(position, position + 1))
        )
        repeated = tuple(k for k, n in enumerate(part.shape) if k not in follows and n > 1)
        part, order = p.reduce(part, "add", repeated), _in_grid_order(follows)
        part = p.reshape(part, tuple(len(window[axis]) for axis in order))
        part = p.transpose(part, np.argsort(order).tolist())
        row = p.update_window(
            row, part if mode == "set" else p.add(p.take_window(row, window), part), window
        )
    return p.scatter(base, row, plan.scalars, plan.axes, mode) if plan.scalars else row


def _scatter(lanes: Lanes, base: Operand, address: Address, x: Operand, mode: Mode) -> Operand:
    indices, extents = [*map(lanes.spread, address.indices)], base.shape
    # Reverse mode looks for repeats among what is set, in a table as large as the array.
    if mode == "set" and has_derivative(base.dtype):
        if address.is_apart(address, extents, lanes.step) and address.has_no_repeats(extents):
            blank = p.full(type_of(x), neutral(x.dtype))
            base, mode = p.scatter(base, blank, indices, address.axes), "add"
        elif x.size < _LEAST_SHARE * base.size < x.size**2:
            raise DependentError
    return p.scatter(base, x, indices, address.axes, mode)


def _is_one_to_one(plan: _Plan) -> bool:
    follows = plan.pieces[0].follows
    if any(n > 1 and axis not in follows for axis, n in enumerate(plan.piece_shape)):
        return False

    def are_apart(x: range, y: range) -> bool:
        return (
            bool((x.start - y.start) % x.step)
            or max(x[0], x[-1]) < min(y[0], y[-1])
            or max(y[0], y[-1]) < min(x[0], x[-1])
        )

    windows = [piece.window for piece in plan.pieces]
    return all(any(map(are_apart, x, y)) for k, x in enumerate(windows) for y in windows[:k])
