"""Matrix products of middling size, on our own threads, as a module that kernels share.

BLAS has threads of its own, which spin between calls. Among fused loops the two pools then fight
for the cores, and lose more than such a product takes. BLAS also cannot read general views.

A few rows of the result stay in registers while they run down a panel of B. The first rows to do so
also pack the panel on the stack, for the others.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..loop_ir.product import FEWER_ROWS, LONGEST_STRETCH, MORE_ROWS, Blocking, Product, Table
from ..target import CACHE_LINE, Target
from .builder import (
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Module,
    Type,
    Value,
    Variable,
    constant,
    register_type,
)
from .elementwise import emit_elementwise
from .frame import Frame, Strip
from .prefetch import prefetch
from .threads import TASK_PARAMETERS, run_tasks
from .values import Scope

MATMUL_PREFIX = "funcgrad_matmul_"

_UNROLLED = 4  # terms
_GATHERED = 8  # columns that are copied together, each from a register's address


class _Variant(NamedTuple):
    """What the code is specialised for. Its symbol spells this out."""

    itemsize: int
    vectors: int  # across a panel
    absorbing: int


def emit_product(frame: Frame, product: Product, strip: Strip | None = None) -> None:
    f, target, plans = frame.f, frame.layout.target, product.plans
    itemsize, blocking = product.result.dtype.itemsize, plans[0].blocking
    # A block has a whole number of panels: one, or with narrower vectors one or two for each line.
    vectors = blocking.block_columns * itemsize // CACHE_LINE if target.has_avx512 else 2
    absorbing = product.absorbing and not frame.layout.has_plain_products
    name = MATMUL_PREFIX + "_".join(map(str, _Variant(itemsize, vectors, int(absorbing))))
    tables = [frame.pointer(plan.table) for plan in plans]
    numbers = [constant(Type("i64", len(blocking)), [*plan.blocking]) for plan in plans]
    scope, table, own = Scope(frame), tables[0], numbers[0]
    if strip is not None:
        scope = scope.at(strip.axis, strip.start)
        is_usual = f.compare("eq", f.binary("sub", strip.stop, strip.start), strip.length)
        table, own = (f.select(is_usual, each[0], each[-1]) for each in (tables, numbers))
    arrays = [*map(scope.address, (*product.pairs[0], product.result)), table]
    addresses, held = f.allocate(PTR, len(arrays)), f.allocate(I64, len(blocking))
    for position, array in enumerate(arrays):
        f.store(array, f.offset(addresses, PTR, position))
    f.store(own, held)
    tasks, no_scratch = math.ceil(blocking.blocks / blocking.task_blocks), Value(PTR, "null")
    if tasks == 1:
        f.call(name, VOID, addresses, held, no_scratch, constant(I64, 0))
    else:
        f.module.declarations[name] = f"declare void @{name}(ptr, ptr, ptr, i64)"
        run_tasks(f, name, tasks, addresses, held, no_scratch)


def matmul_module(symbol: str, target: Target) -> Module:
    """The module that defines a symbol of `emit_product`'s."""
    variant = _Variant(*map(int, symbol.removeprefix(MATMUL_PREFIX).split("_")))
    f = Module().function(symbol, VOID, TASK_PARAMETERS)
    f.linkage, writer = "external", _BlockWriter(f, variant, target)
    blocking = writer.blocking
    first = f.binary("mul", f.parameters[-1], blocking.task_blocks)
    stop = f.intrinsic("smin", f.binary("add", first, blocking.task_blocks), blocking.blocks)
    with f.count(first, stop) as number:
        writer.block(number)
    f.ret()
    return f.module


class _Panel(NamedTuple):
    """A stretch of a few columns of one matrix of B."""

    matrix: Value
    column: Value
    term: Value
    depth: Value


class _BlockWriter:
    def __init__(self, f: Function, variant: _Variant, target: Target) -> None:
        self.f, self.variant, self.target = f, variant, target
        self.dtype = np.dtype(f"f{variant.itemsize}")
        self.lanes = target.vector_bytes // variant.itemsize
        self.width = variant.vectors * self.lanes
        self.height = MORE_ROWS if target.has_avx512 and variant.vectors < 3 else FEWER_ROWS
        self.scalar, self.vector = register_type(self.dtype), register_type(self.dtype, self.lanes)
        addresses, numbers, *_ = f.parameters
        self.a, self.b, self.c, table = (f.load(PTR, f.offset(addresses, PTR, k)) for k in range(4))
        loaded: list[Any] = [
            f.load(I64, f.offset(numbers, I64, k)) for k in range(len(Blocking._fields))
        ]
        self.blocking: Any = Blocking(*loaded)
        lengths = (getattr(self.blocking, name.partition("_")[2]) for name in Table._fields[:-1])
        self.table = Table(
            *itertools.accumulate(lengths, lambda at, n: f.offset(at, I64, n), initial=table)
        )
        self.packed = f.allocate(I8, LONGEST_STRETCH * self.width * variant.itemsize)

    def _at(self, base: Value, offsets: Value, position: Value) -> Value:
        return self.f.offset(base, I8, self.f.load(I64, self.f.offset(offsets, I64, position)))

    def _split(
        self, number: Value, extent: Value, length: Value | int
    ) -> tuple[Value, Value, Value]:
        """Take a piece of an axis from a block's number: its start, its stop, and what is left."""
        f = self.f
        count = f.binary("udiv", f.binary("add", f.binary("sub", extent, 1), length), length)
        start = f.binary("mul", f.binary("urem", number, count), length)
        stop = f.intrinsic("smin", f.binary("add", start, length), extent)
        return start, stop, f.binary("udiv", number, count)

    def block(self, number: Value) -> None:
        """Neighbours share their rows, whose elements tend to lie together across a stack."""
        f, blocking = self.f, self.blocking
        left, right, number = self._split(number, blocking.columns, blocking.block_columns)
        matrix, _, number = self._split(number, blocking.matrices, 1)
        top, bottom, _ = self._split(number, blocking.rows, blocking.block_rows)
        bases = zip((self.a, self.b, self.c), self.table[:3], strict=True)
        a, b, c = (self._at(*pair, matrix) for pair in bases)
        is_adjacent, end = f.compare("ne", blocking.is_adjacent, 0), f.binary("sub", bottom, 1)
        with f.count(0, blocking.terms, blocking.stretch) as term:
            depth = f.intrinsic("smin", f.binary("sub", blocking.terms, term), blocking.stretch)
            with f.count(left, right, self.width) as column:
                panel = _Panel(b, column, term, depth)
                with f.when(f.binary("xor", is_adjacent, True)):
                    self._gather(panel)
                with f.count(top, bottom, self.height) as row:
                    # Past the last row, that row is done again, with the same result.
                    rows = [
                        f.intrinsic("smin", f.binary("add", row, k), end)
                        for k in range(self.height)
                    ]
                    packs = f.binary("and", is_adjacent, f.compare("eq", row, top))
                    self._rows(a, c, rows, panel, packs)

    def _rows(self, a: Value, c: Value, rows: list[Value], panel: _Panel, packs: Value) -> None:
        f = self.f

        def places() -> list[Value]:
            firsts = (
                f.offset(self._at(c, self.table.c_rows, x), self.scalar, panel.column) for x in rows
            )
            return [place for first in firsts for place in self._across(first)]

        for place in places():
            prefetch(f, place, 0, writes=True)
        sums = self._sums([self._at(a, self.table.a_rows, row) for row in rows], panel, packs)
        self._store(sums, places(), panel)

    def _across(self, first: Value) -> list[Value]:
        """The address of each vector in a row of a panel."""
        return [self.f.offset(first, self.scalar, k) for k in range(0, self.width, self.lanes)]

    def _packed_row(self, step: Value) -> Value:
        return self.f.offset(self.packed, self.scalar, self.f.binary("mul nsw", step, self.width))

    def _inside(self, column: Value) -> tuple[Value, list[Value]]:
        """How many of a panel's columns exist, and for each vector a mask of them."""
        f, type = self.f, Type("i32", self.lanes)
        count = f.intrinsic("smin", f.binary("sub", self.blocking.columns, column), self.width)
        limit = f.splat(f.cast("trunc", count, I32), self.lanes)
        numbers = (list(range(k, k + self.lanes)) for k in range(0, self.width, self.lanes))
        return count, [f.compare("slt", constant(type, each), limit) for each in numbers]

    def _gather(self, panel: _Panel) -> None:
        """Pack columns that are not adjacent. The last panel repeats the last of them."""
        f, terms = self.f, self.f.offset(self.table.b_terms, I64, panel.term)
        count, last = min(_GATHERED, self.width), f.binary("sub", self.blocking.columns, 1)
        with f.count(0, self.width, count) as first:
            start = f.binary("add", panel.column, first)
            columns = (f.intrinsic("smin", f.binary("add", start, k), last) for k in range(count))
            sources = [self._at(panel.matrix, self.table.b_columns, k) for k in columns]
            with f.count(0, panel.depth) as step:
                elements = [f.load(self.scalar, self._at(x, terms, step)) for x in sources]
                f.store(f.vector(elements), f.offset(self._packed_row(step), self.scalar, first))

    def _packed(self, step: Value) -> list[Value]:
        return [self.f.load(self.vector, x) for x in self._across(self._packed_row(step))]

    def _packing(self, panel: _Panel, step: Value) -> list[Value]:
        """Read a row of adjacent columns from B itself, and keep a copy, padded with zeros."""
        f, (_, masks) = self.f, self._inside(panel.column)
        source = self._at(panel.matrix, self.table.b_terms, f.binary("add", panel.term, step))
        sources = zip(self._across(f.offset(source, self.scalar, panel.column)), masks, strict=True)
        row = [f.masked_load(self.vector, address, mask) for address, mask in sources]
        for x, copy in zip(row, self._across(self._packed_row(step)), strict=True):
            f.store(x, copy)
        return row

    def _sums(self, factors: list[Value], panel: _Panel, packs: Value) -> list[Variable]:
        """Each stretch is summed from zero, as one long sum would lose digits that BLAS keeps."""
        f, zero, depth = self.f, constant(self.vector, 0), panel.depth
        rows = [[f.variable(zero) for _ in range(self.variant.vectors)] for _ in factors]
        terms = f.offset(self.table.a_terms, I64, panel.term)
        totals = [x for row in rows for x in row]

        def add_term(step: Value, across: list[Value], multiply_add: Any) -> None:
            offset = f.load(I64, f.offset(terms, I64, step))
            for row, factor in zip(rows, factors, strict=True):
                x = f.splat(f.load(self.scalar, f.offset(factor, I8, offset)), self.lanes)
                for total, y in zip(row, across, strict=True):
                    total.set(multiply_add(x, y, total.get()))

        def absorbing(x: Value, y: Value, total: Value) -> Value:
            product = emit_elementwise(f, "scale", [x, y], self.dtype, self.target)
            return f.binary("fadd", total, product)

        plain = functools.partial(f.intrinsic, "fmuladd")
        with f.when(packs), f.count(0, depth) as step:
            add_term(step, self._packing(panel, step), plain)
        with f.when(f.binary("xor", packs, True)):
            # With registers to spare, LLVM would load for several terms at once, and then spill.
            is_unrolled = self.variant.vectors == (4 if self.target.has_avx512 else 2)
            most = f.binary("and", depth, -_UNROLLED if is_unrolled else 0)
            with f.count(0, most, _UNROLLED) as first:
                for step in (f.binary("add nsw", first, k) for k in range(_UNROLLED)):
                    add_term(step, self._packed(step), plain)
            with f.count(most, depth) as step:
                add_term(step, self._packed(step), plain)
        if self.variant.absorbing:  # a sum is NaN if any term is, and most often none is
            pairs = zip(totals[::2], totals[1::2], strict=True)
            spoiled = (f.compare("uno", x.get(), y.get()) for x, y in pairs)
            anywhere = functools.reduce(functools.partial(f.binary, "or"), spoiled)
            with f.when(f.compare("ne", f.cast("bitcast", anywhere, Type(f"i{self.lanes}")), 0)):
                for total in totals:
                    total.set(zero)
                with f.count(0, depth) as step:
                    add_term(step, self._packed(step), absorbing)
        return totals

    def _store(self, sums: list[Variable], places: list[Value], panel: _Panel) -> None:
        f, (count, masks) = self.f, self._inside(panel.column)
        each = list(zip(sums, places, masks * self.height, strict=True))
        adds = f.compare("ne", f.binary("or", self.blocking.accumulates, panel.term), 0)
        with f.when(adds):  # all loads come first, since a row may repeat
            for total, place, mask in each:
                total.set(f.binary("fadd", f.masked_load(self.vector, place, mask), total.get()))
        with f.when(f.compare("eq", count, self.width)):  # masked stores are slow on AMD's
            for total, place, _ in each:
                f.store(total.get(), place)
        with f.when(f.compare("ne", count, self.width)):
            for total, place, mask in each:
                f.masked_store(total.get(), place, mask)
