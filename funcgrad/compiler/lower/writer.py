"""Writes statements: moves arrays between their two forms, formulas and memory."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...ir import ArrayType
from ...ir.dims import Shape, row_of
from ...ir.hashing import compact, constant_key
from ...options import Options
from ..loop_ir.algebra import INT64, Algebra, as_masked
from ..loop_ir.expressions import Affine, Buffer, DType, Expr, Load
from ..loop_ir.nodes import Block, Call, Domain, For, Statement, Store, Switch
from .arrays import (
    Formula,
    Looped,
    MemRef,
    as_memref,
    corners,
    dot,
    looped_only,
    row_major,
    stored_dtype,
    strides_in_order,
)
from .unrolling import MOST_PARTS, Unrolling


class Writer:
    def __init__(self, unrolling: Unrolling, options: Options, *, shares_tapes: bool) -> None:
        self.algebra = Algebra()
        self.unrolling, self.options = unrolling, options
        self.shares_tapes = shares_tapes  # with other programs, so their rows must be in C order
        self.block: Block = []
        self.owned: set[Buffer] = set()  # what this block may overwrite once nothing reads it
        self.constants: dict[Buffer, np.ndarray[Any, Any]] = {}
        self._constant_buffers: dict[Any, tuple[Buffer, Any]] = {}
        self._tables: dict[Formula, MemRef] = {}  # small constants, whose parts may be literals
        self._stored: ChainMap[tuple[Expr, Domain], Load] = ChainMap()

    @contextlib.contextmanager
    def inner_block(self, owned: Sequence[MemRef] = ()) -> Iterator[Block]:
        """Write a nested block, which may change the arrays that it is given to own."""
        outer = self.block, self.owned, self._stored
        for ref in owned:
            ref.buffer.version += 1
        self.block, self._stored = [], self._stored.new_child()
        self.owned = {ref.buffer for ref in owned}
        try:
            yield self.block
        finally:
            self.block, self.owned, self._stored = outer
            for ref in owned:
                ref.buffer.version += 1

    @contextlib.contextmanager
    def counting(self, count: Expr | int, owned: Sequence[MemRef] = ()) -> Iterator[Expr]:
        """Repeat what is written inside, giving the number of the step."""
        stop = self.integer(count) if isinstance(count, int) else count
        step, most = self.index(stop), self.algebra.ranges.bounds(stop).greatest
        with self.inner_block(owned) as body:
            yield step
        self.block.append(For(step.buffer, stop, most, body))

    def index(self, count: Expr | None) -> Load:
        """The number of the step of a new loop, which takes `count` steps if that is known."""
        step = self.algebra.load(Buffer(INT64, 1), Affine(0))
        self.algebra.ranges.declare_index(step, count)
        return step

    @contextlib.contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        choice = self.algebra.apply("convert", condition, dtype=INT64)
        with self.inner_block() as body:
            yield
        self.block.append(Switch(choice, [[], body]))

    @contextlib.contextmanager
    def each_matrix(self, *stacks: MemRef) -> Iterator[list[MemRef]]:
        """Repeat what is written inside along the leading axes of the first stack."""
        refs = list(stacks)
        with contextlib.ExitStack() as loops:
            for extent in stacks[0].shape[:-2]:
                position = loops.enter_context(self.counting(extent))
                refs = [ref.row(position) for ref in refs]
            yield refs

    # Formulas

    def integer(self, number: int) -> Expr:
        return self.algebra.constant(number, INT64)

    def scalar(self, expr: Expr) -> Formula:
        return Formula((), expr.dtype, (), (expr,))

    def filled(self, shape: Shape, expr: Expr) -> Formula:
        looped = self.unrolling.looped(shape)
        return Formula(shape, expr.dtype, looped, tuple(expr for _ in corners(shape, looped)))

    def zeros(self, type: ArrayType) -> Formula:
        return self.filled(type.shape, self.algebra.constant(0, stored_dtype(type.dtype)))

    def apply(self, op: str, domain: Domain, *operands: Expr, dtype: DType | None = None) -> Expr:
        return self.bounded(self.algebra.apply(op, *operands, dtype=dtype), domain)

    def bounded(self, expr: Expr, domain: Domain) -> Expr:
        return self.made_cheap(expr, domain) if expr.cost > self.options.recompute_limit else expr

    def made_cheap(self, expr: Expr, domain: Domain) -> Expr:
        """Store the value, but leave a diagonal's mask outside: a sum over it needs no loop."""
        masked = as_masked(expr)
        if masked is None or masked[0].count > 1 or not self._is_safe(masked[1], domain):
            return self.stored(expr, domain)
        inside = self.stored(masked[1], domain)
        return self.algebra.apply("select", masked[0], inside, expr.operands[2])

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
            self.algebra.ranges.declare_equal(place, expr)
        if len(kept) == len(domain):
            return place
        return self.algebra.load(place.buffer, place.at.substituted([*map(Affine.along, kept)]))

    def apart_from(self, buffers: set[Buffer], x: Formula) -> Formula:
        """The same array, with the parts that read `buffers` copied, so those can be written."""
        parts = (
            self.snapshot(part, x.domain)
            if any(y.buffer in buffers for y in part.loads())
            else part
            for part in x.parts
        )
        return x._replace(parts=tuple(parts))

    def constant(self, array: np.ndarray[Any, Any]) -> Formula:
        """A number becomes a literal. An array is an argument, so new contents compile nothing."""
        if row_of(array.dtype):
            return self._constant_tape(array)
        if array.size <= 1 or not any(array.strides):
            first = array.flat[0] if array.size else 0
            return self.filled(array.shape, self.algebra.constant(first, array.dtype))
        formula = self.read(self._constant_memref(array))
        if array.size > MOST_PARTS or formula.domain:
            return formula
        parts = (  # zeros and ones are structure, which is worth compiling for
            self.algebra.constant(number, array.dtype) if number in (0, 1) else part
            for number, part in zip(array.flat, formula.parts, strict=True)
        )
        self._tables[table := formula._replace(parts=tuple(parts))] = self._constant_memref(array)
        return table

    def _constant_tape(self, tape: np.ndarray[Any, Any]) -> Formula:
        if not tape["address"]:
            return self.scalar(self.integer(0))
        self.constants[buffer := Buffer(INT64, 1)] = tape  # whose first field is the address
        return self.read(MemRef(buffer, (), ()))

    def _constant_memref(self, array: np.ndarray[Any, Any]) -> MemRef:
        core = compact(array)
        order = sorted(range(array.ndim), key=lambda axis: -abs(core.strides[axis]))
        laid_out = core.transpose(order)  # so that a matrix and its transpose share memory
        key = constant_key(laid_out, read_up_to=0)
        if key not in self._constant_buffers:
            buffer = Buffer(array.dtype, laid_out.size)
            self._constant_buffers[key] = buffer, array  # which keeps the address taken
            self.constants[buffer] = np.ascontiguousarray(laid_out)
        steps = strides_in_order(core.shape, order)
        strides = tuple(step * (n > 1) for step, n in zip(steps, core.shape, strict=True))
        return MemRef(self._constant_buffers[key][0], array.shape, strides)

    # Memory

    def allocate(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> MemRef:
        """A new array with its axes in `order`: by default the looped ones innermost."""
        order = self.unrolling.memory_order(shape) if order is None else order
        buffer = Buffer(dtype, math.prod(shape))
        self.owned.add(buffer)
        return MemRef(buffer, shape, strides_in_order(shape, order))

    def read(self, ref: MemRef, looped: Looped | None = None) -> Formula:
        looped = self.unrolling.looped(ref.shape) if looped is None else looped
        strides = Affine.of(0, looped_only(ref.strides, looped)).strides
        parts = (
            self.algebra.load(
                ref.buffer, Affine(ref.offset + dot(corner, ref.strides), strides), ref.lookups
            )
            for corner in corners(ref.shape, looped)
        )
        return Formula(ref.shape, ref.buffer.dtype, looped, tuple(parts))

    def write(
        self, ref: MemRef, x: Formula, op: str | None = None, *, starts: bool = False
    ) -> None:
        self.store(self.read(ref, x.looped), x, op, starts=starts)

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
        self, routine: str, arguments: Sequence[Any], writes: Sequence[MemRef], work: int = 0
    ) -> None:
        """Call a routine. A memref among the arguments is passed as its address."""
        passed = [self._first_element(x) if isinstance(x, MemRef) else x for x in arguments]
        self.block.append(Call(routine, passed, [ref.buffer for ref in writes], work))
        for ref in writes:
            ref.buffer.version += 1

    def _first_element(self, ref: MemRef) -> Load:
        return self.algebra.load(ref.buffer, Affine(ref.offset), ref.lookups)

    def copy(self, x: Formula, order: Sequence[int] | None = None) -> MemRef:
        ref = self.allocate(x.shape, x.dtype, order)
        self.write(ref, x)
        return ref

    def memref(self, x: Formula) -> MemRef:
        """The array in memory, to be read only. An axis along which it repeats takes no room."""
        if (found := as_memref(x) or self._tables.get(x)) is not None:
            return found
        loops = [sum(x.looped[:axis]) for axis in range(len(x.shape))]
        repeats = [
            is_looped and not any(part.depends_on(loop) for part in x.parts)
            for is_looped, loop in zip(x.looped, loops, strict=True)
        ]
        shape = tuple(1 if repeated else n for n, repeated in zip(x.shape, repeats, strict=True))
        ref = self.copy(x._replace(shape=shape))
        strides = tuple(0 if r else s for s, r in zip(ref.strides, repeats, strict=True))
        return ref._replace(shape=x.shape, strides=strides)

    def row_major_memref(self, x: Formula) -> MemRef:
        found = as_memref(x)
        is_usable = found is not None and found.is_row_major
        return found if found and is_usable else self.copy(x, range(len(x.shape)))
