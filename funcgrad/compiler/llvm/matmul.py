"""Matrix products of middling size, on our own threads, as a module that kernels share.

BLAS has threads of its own, which spin between calls. Among fused loops the two pools then fight
for the cores, and lose more than such a product takes. BLAS also cannot read general views.

For a block of the result, a stretch of its columns of B is copied to the stack, in panels. A few
rows of the block then stay in registers while they run down one panel.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..loop_ir.product import BLOCK_BYTES, LONGEST_STRETCH, Blocking, Product
from ..target import Target
from .builder import I8, I32, I64, PTR, VOID, Function, Module, Type, Value, constant, register_type
from .elementwise import emit_elementwise
from .frame import Frame, Strip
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
    lanes = target.vector_bytes // itemsize
    # Wide panels load least, unless too many of their lanes are padding.
    choices = (4, 2, 1) if target.has_avx512 else (2,)
    vectors = min(choices, key=lambda n: math.ceil(blocking.columns / lanes / n) * (n + 0.5))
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


class _BlockWriter:
    def __init__(self, f: Function, variant: _Variant, target: Target) -> None:
        self.f, self.variant, self.target = f, variant, target
        self.dtype = np.dtype(f"f{variant.itemsize}")
        self.width = variant.vectors * target.vector_bytes // variant.itemsize
        self.height = 8 if target.has_avx512 and variant.vectors < 4 else 6
        self.scalar, self.wide = register_type(self.dtype), register_type(self.dtype, self.width)
        addresses, numbers, *_ = f.parameters
        self.a, self.b, self.c, table = (f.load(PTR, f.offset(addresses, PTR, k)) for k in range(4))
        loaded: list[Any] = [
            f.load(I64, f.offset(numbers, I64, k)) for k in range(len(Blocking._fields))
        ]
        self.blocking: Any = Blocking(*loaded)
        lengths = [
            *[self.blocking.matrices] * 3,
            *[self.blocking.rows] * 2,
            *[self.blocking.terms] * 2,
        ]
        *self.matrices, self.a_rows, self.c_rows, self.a_terms, self.b_terms, self.b_columns = (
            itertools.accumulate(lengths, lambda at, n: f.offset(at, I64, n), initial=table)
        )
        self.packed = f.allocate(I8, LONGEST_STRETCH * BLOCK_BYTES)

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
        left, right, number = self._split(
            number, blocking.columns, BLOCK_BYTES // self.dtype.itemsize
        )
        matrix, _, number = self._split(number, blocking.matrices, 1)
        top, bottom, _ = self._split(number, blocking.rows, blocking.block_rows)
        bases, last = (self.a, self.b, self.c), blocking.terms
        a, b, c = (self._at(*pair, matrix) for pair in zip(bases, self.matrices, strict=True))
        start = f.variable(constant(I64, 0))
        with f.loop() as stretches:
            stretches.leave_unless(f.compare("slt", term := start.get(), last))
            depth = f.intrinsic("smin", f.binary("sub", last, term), blocking.stretch)
            start.set(f.binary("add", term, depth))
            self._pack(b, left, right, term, depth)
            adds = f.binary("or", blocking.accumulates, term)
            with f.count(top, bottom, self.height) as row:
                # Past the last row, that row is done again, with the same result.
                end = f.binary("sub", bottom, 1)
                rows = [
                    f.intrinsic("smin", f.binary("add", row, k), end) for k in range(self.height)
                ]
                factors = [self._at(a, self.a_rows, each) for each in rows]
                places = [self._at(c, self.c_rows, each) for each in rows]
                with f.count(left, right, self.width) as column:
                    sums = self._sums(factors, self._panel(left, column), term, depth)
                    self._store(sums, places, column, f.compare("ne", adds, 0))

    def _panel(self, left: Value, column: Value) -> Value:
        position = self.f.binary("mul", self.f.binary("sub", column, left), self.blocking.stretch)
        return self.f.offset(self.packed, self.scalar, position)

    def _row(self, panel: Value, step: Value) -> Value:
        return self.f.offset(panel, self.scalar, self.f.binary("mul nsw", step, self.width))

    def _inside(self, column: Value) -> tuple[Value, Value]:
        """How many of a panel's columns exist, and a mask of them."""
        f, lanes = self.f, constant(Type("i32", self.width), list(range(self.width)))
        count = f.intrinsic("smin", f.binary("sub", self.blocking.columns, column), self.width)
        return count, f.compare("slt", lanes, f.splat(f.cast("trunc", count, I32), self.width))

    def _pack(self, b: Value, left: Value, right: Value, term: Value, depth: Value) -> None:
        """Copy in the order of B's memory. The last panel is padded."""
        f, terms = self.f, self.f.offset(self.b_terms, I64, term)
        with f.when(f.compare("ne", self.blocking.is_adjacent, 0)), f.count(0, depth) as step:
            source = self._at(b, terms, step)
            with f.count(left, right, self.width) as column:
                _, inside = self._inside(column)
                row = f.masked_load(self.wide, f.offset(source, self.scalar, column), inside)
                f.store(row, self._row(self._panel(left, column), step))
        with (
            f.when(f.compare("eq", self.blocking.is_adjacent, 0)),
            f.count(left, right, self.width) as column,
        ):
            last = f.binary("sub", right, 1)
            columns = [
                f.intrinsic("smin", f.binary("add", column, k), last) for k in range(self.width)
            ]
            for first in range(0, self.width, _GATHERED):
                sources = [self._at(b, self.b_columns, k) for k in columns[first:][:_GATHERED]]
                copy = f.offset(self._panel(left, column), self.scalar, first)
                with f.count(0, depth) as step:
                    elements = [f.load(self.scalar, self._at(x, terms, step)) for x in sources]
                    f.store(f.vector(elements), self._row(copy, step))

    def _sums(self, factors: list[Value], panel: Value, term: Value, depth: Value) -> list[Value]:
        """Each stretch is summed from zero, as one long sum would lose digits that BLAS keeps."""
        f, terms = self.f, self.f.offset(self.a_terms, I64, term)
        totals = [f.variable(constant(self.wide, 0)) for _ in factors]

        def add_term(step: Value, multiply_add: Any) -> None:
            across = f.load(self.wide, self._row(panel, step))
            for total, factor in zip(totals, factors, strict=True):
                x = f.splat(f.load(self.scalar, self._at(factor, terms, step)), self.width)
                total.set(multiply_add(x, across, total.get()))

        def absorbing(x: Value, y: Value, total: Value) -> Value:
            product = emit_elementwise(f, "scale", [x, y], self.dtype, self.target)
            return f.binary("fadd", total, product)

        plain, most = functools.partial(f.intrinsic, "fmuladd"), f.binary("and", depth, -_UNROLLED)
        with f.count(0, most, _UNROLLED) as step:
            for k in range(_UNROLLED):
                add_term(f.binary("add nsw", step, k), plain)
        with f.count(most, depth) as step:
            add_term(step, plain)
        if self.variant.absorbing:  # a sum is NaN if any term is, and most often none is
            whole = functools.reduce(functools.partial(f.binary, "fadd"), [x.get() for x in totals])
            spoiled = f.cast("bitcast", f.compare("uno", whole, 0), Type(f"i{self.width}"))
            with f.when(f.compare("ne", spoiled, 0)):
                for total in totals:
                    total.set(constant(self.wide, 0))
                with f.count(0, depth) as step:
                    add_term(step, absorbing)
        return [total.get() for total in totals]

    def _store(self, sums: list[Value], rows: list[Value], column: Value, adds: Value) -> None:
        f, (count, inside) = self.f, self._inside(column)
        places = [f.offset(row, self.scalar, column) for row in rows]
        totals = [f.variable(each) for each in sums]
        with f.when(adds):  # all loads come first, since a row may repeat
            for total, place in zip(totals, places, strict=True):
                total.set(f.binary("fadd", f.masked_load(self.wide, place, inside), total.get()))
        with f.when(f.compare("eq", count, self.width)):  # masked stores are slow on AMD's
            for total, place in zip(totals, places, strict=True):
                f.store(total.get(), place)
        with f.when(f.compare("ne", count, self.width)):
            for total, place in zip(totals, places, strict=True):
                f.masked_store(total.get(), place, inside)
