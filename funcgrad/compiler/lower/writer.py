"""Writes statements: moves arrays between their two forms, formulas and memory."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..loop_ir.algebra import BOOL, INT64, Algebra, as_guarded
from ..loop_ir.expressions import Affine, Buffer, DType, Expr, Load
from ..loop_ir.nodes import Block, Call, Domain, Repeat, Statement, Store
from .arrays import (
    Formula,
    Looped,
    Shape,
    View,
    as_view,
    corners,
    dot,
    looped_only,
    row_major,
    strides_in_order,
)
from .unrolling import MOST_PARTS, Unrolling

RECOMPUTE_LIMIT = 24
"""An expression that costs more is computed once and stored; a cheaper one, by each reader."""


class Writer:
    def __init__(self, unrolling: Unrolling) -> None:
        self.algebra = Algebra()
        self.unrolling = unrolling
        self.block: Block = []
        self.owned: set[Buffer] = set()  # what this block may overwrite once nothing reads it
        self.constants: dict[Buffer, np.ndarray[Any, Any]] = {}
        self._constant_buffers: dict[Any, tuple[Buffer, Any]] = {}
        self._stored: ChainMap[tuple[Expr, Domain], Load] = ChainMap()

    @contextlib.contextmanager
    def inner_block(self, owned: Sequence[View] = ()) -> Iterator[Block]:
        """Write a nested block, which may change the arrays that it is given to own."""
        outer = self.block, self.owned, self._stored
        for view in owned:
            view.buffer.version += 1
        self.block, self._stored = [], self._stored.new_child()
        self.owned = {view.buffer for view in owned}
        try:
            yield self.block
        finally:
            self.block, self.owned, self._stored = outer
            for view in owned:
                view.buffer.version += 1

    @contextlib.contextmanager
    def counting(self, count: Expr | int, owned: Sequence[View] = ()) -> Iterator[Expr]:
        """Repeat what is written inside, giving the number of the step."""
        stop = self.integer(count) if isinstance(count, int) else self.stored(count, ())
        counter = self.copy(self.scalar(self.integer(0)))
        with self.inner_block(owned) as body:
            (step,) = self.read(counter).parts
            yield step
            following = self.stored(self.algebra.apply("add", step, self.integer(1)), ())
            self.write(counter, self.scalar(following))
        self.block.append(Repeat([], self.algebra.apply("less", step, stop, dtype=BOOL), body))

    @contextlib.contextmanager
    def each_matrix(self, *stacks: View) -> Iterator[list[View]]:
        """Repeat what is written inside along the leading axes of the first stack."""
        views = list(stacks)
        with contextlib.ExitStack() as loops:
            for extent in stacks[0].shape[:-2]:
                position = loops.enter_context(self.counting(extent))
                views = [view.row(position) for view in views]
            yield views

    # Formulas

    def integer(self, number: int) -> Expr:
        return self.algebra.constant(number, INT64)

    def scalar(self, expr: Expr) -> Formula:
        return Formula((), expr.dtype, (), (expr,))

    def filled(self, shape: Shape, expr: Expr) -> Formula:
        looped = self.unrolling.looped(shape)
        return Formula(shape, expr.dtype, looped, tuple(expr for _ in corners(shape, looped)))

    def apply(self, op: str, domain: Domain, *operands: Expr, dtype: DType | None = None) -> Expr:
        return self.bounded(self.algebra.apply(op, *operands, dtype=dtype), domain)

    def bounded(self, expr: Expr, domain: Domain) -> Expr:
        return self.made_cheap(expr, domain) if expr.cost > RECOMPUTE_LIMIT else expr

    def made_cheap(self, expr: Expr, domain: Domain) -> Expr:
        """The same value, stored. A diagonal stays visible, since a sum over it needs no loop."""
        guarded = as_guarded(expr)
        if guarded is None or guarded[0].count > 1 or not self._is_safe(guarded[1], domain):
            return self.stored(expr, domain)
        inside = self.stored(guarded[1], domain)
        return self.algebra.apply("select", guarded[0], inside, expr.operands[2])

    @staticmethod
    def _is_safe(expr: Expr, domain: Domain) -> bool:
        box = [range(n) for n in domain]
        return all(load.at.lies_in(load.safe_offsets, box) for load in expr.loads())

    def stored(self, expr: Expr, domain: Domain) -> Expr:
        """The same value at no more than the cost of a load."""
        return self.snapshot(expr, domain) if expr.operands else expr

    def snapshot(self, expr: Expr, domain: Domain) -> Load:
        """The same value, from a buffer that nothing will overwrite."""
        kept = [axis for axis in range(len(domain)) if expr.depends_on(axis)]
        extents = tuple(domain[axis] for axis in kept)
        if len(kept) < len(domain):
            indices = [Affine.along(kept.index(a) if a in kept else 0) for a in range(len(domain))]
            expr = self.algebra.substitute(expr, indices, [range(n) for n in extents], {})
        place = self._stored.get((expr, extents))
        if place is None:
            buffer = Buffer(expr.dtype, math.prod(extents))
            place = self.algebra.load(buffer, Affine.of(0, row_major(extents)))
            self.block.append(Statement(extents, [Store(place, expr)]))
            self._stored[expr, extents] = place
        if len(kept) == len(domain):
            return place
        return self.algebra.load(place.buffer, place.at.substituted([*map(Affine.along, kept)]))

    def apart_from(self, buffers: set[Buffer], x: Formula) -> Formula:
        """The same array, safe from later writes to `buffers`."""
        parts = (
            self.snapshot(part, x.domain)
            if any(y.buffer in buffers for y in part.loads())
            else part
            for part in x.parts
        )
        return x._replace(parts=tuple(parts))

    def constant(self, array: np.ndarray[Any, Any]) -> Formula:
        """A number becomes a literal. An array is an argument, so new contents compile nothing."""
        if array.size <= 1 or not any(array.strides):
            first = array.flat[0] if array.size else 0
            return self.filled(array.shape, self.algebra.constant(first, array.dtype))
        formula = self.read(self._constant_view(array))
        if array.size > MOST_PARTS or formula.domain:
            return formula
        parts = (  # zeros and ones are structure, which is worth compiling for
            self.algebra.constant(number, array.dtype) if number in (0, 1) else part
            for number, part in zip(array.flat, formula.parts, strict=True)
        )
        return formula._replace(parts=tuple(parts))

    def _constant_view(self, array: np.ndarray[Any, Any]) -> View:
        compact = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        order = sorted(range(array.ndim), key=lambda axis: -abs(compact.strides[axis]))
        laid_out = compact.transpose(order)  # so that a matrix and its transpose share memory
        key = laid_out.ctypes.data, laid_out.shape, laid_out.strides, array.dtype
        if key not in self._constant_buffers:
            buffer = Buffer(array.dtype, laid_out.size)
            self._constant_buffers[key] = buffer, array  # which keeps the address taken
            self.constants[buffer] = np.ascontiguousarray(laid_out)
        steps = strides_in_order(compact.shape, order)
        strides = tuple(step * (n > 1) for step, n in zip(steps, compact.shape, strict=True))
        return View(self._constant_buffers[key][0], array.shape, strides)

    # Memory

    def allocate(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> View:
        """A new array with its axes in `order`: by default the looped ones innermost."""
        order = self.unrolling.memory_order(shape) if order is None else order
        buffer = Buffer(dtype, math.prod(shape))
        self.owned.add(buffer)
        return View(buffer, shape, strides_in_order(shape, order))

    def read(self, view: View, looped: Looped | None = None) -> Formula:
        looped = self.unrolling.looped(view.shape) if looped is None else looped
        strides = Affine.of(0, looped_only(view.strides, looped)).strides
        parts = (
            self.algebra.load(
                view.buffer, Affine(view.offset + dot(corner, view.strides), strides), view.lookups
            )
            for corner in corners(view.shape, looped)
        )
        return Formula(view.shape, view.buffer.dtype, looped, tuple(parts))

    def write(self, view: View, x: Formula, op: str | None = None, *, starts: bool = False) -> None:
        self.store(self.read(view, x.looped), x, op, starts=starts)

    def store(
        self,
        places: Formula,
        x: Formula,
        op: str | None = None,
        *,
        starts: bool = False,
        running: str | None = None,
    ) -> None:
        """Store `x` where `places` loads from. Parts that are there already are left alone."""
        stores = []
        for place, part in zip(places.parts, x.parts, strict=True):
            assert isinstance(place, Load)
            if part is not place:
                version = place.buffer.version + 1
                written = self.algebra.load(place.buffer, place.at, place.lookups, version)
                stores.append(Store(written, part))
        if stores:
            stores[0].place.buffer.version += 1
            self.block.append(Statement(x.domain, stores, op, starts, running))

    def call(
        self, routine: str, arguments: Sequence[Any], writes: Sequence[View], work: int = 0
    ) -> None:
        """Call a routine. A view among the arguments is passed as its address."""
        passed = [self._first_element(x) if isinstance(x, View) else x for x in arguments]
        self.block.append(Call(routine, passed, [view.buffer for view in writes], work))
        for view in writes:
            view.buffer.version += 1

    def _first_element(self, view: View) -> Load:
        return self.algebra.load(view.buffer, Affine(view.offset), view.lookups)

    def copy(self, x: Formula, order: Sequence[int] | None = None) -> View:
        view = self.allocate(x.shape, x.dtype, order)
        self.write(view, x)
        return view

    def view(self, x: Formula) -> View:
        """The array in memory, to be read only. An axis along which it repeats takes no room."""
        if (found := as_view(x)) is not None:
            return found
        loops = [sum(x.looped[:axis]) for axis in range(len(x.shape))]
        repeats = [
            is_looped and not any(part.depends_on(loop) for part in x.parts)
            for is_looped, loop in zip(x.looped, loops, strict=True)
        ]
        shape = tuple(1 if repeated else n for n, repeated in zip(x.shape, repeats, strict=True))
        view = self.copy(x._replace(shape=shape))
        strides = tuple(0 if r else s for s, r in zip(view.strides, repeats, strict=True))
        return view._replace(shape=x.shape, strides=strides)

    def row_major_view(self, x: Formula) -> View:
        found = as_view(x)
        is_usable = found is not None and found.is_row_major
        return found if found and is_usable else self.copy(x, range(len(x.shape)))
