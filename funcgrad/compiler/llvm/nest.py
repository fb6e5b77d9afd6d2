"""Emits the loops of one nest.

What a loop does not change is computed before it, and totals stay in registers for as long as their
address does. The innermost loop has up to two bodies: one for the interior, with its masks gone,
and one for anywhere. The last vector steps back to end at the last element, so none is partial.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...lazy import cached_property
from ...primitives.reductions import identity
from ..loop_ir.expressions import Constant, DType, Expr, Load, Position
from ..loop_ir.nodes import Nest, Statement, Store, neutral
from ..loop_ir.stream import Stream
from .builder import I32, I64, Type, Value, Variable, constant, register_type
from .frame import Frame, Strip
from .loop_plan import Band, band, interior, plan_loops
from .packing import compute_pack, find_packs
from .prefetch import plan_prefetches, prefetch
from .stream import emit_stream
from .values import Scope

_WORTH_TWO_BODIES = 80  # expressions; beside more, the masks of the last vector cost little
_LONGEST_FLOAT32_SUM = 64  # terms in one lane; longer sums are kept in float64


class _Total(NamedTuple):
    variable: Variable
    dtype: DType


def emit_nest(frame: Frame, nest: Nest, strip: Strip | None = None) -> None:
    if isinstance(nest, Stream):
        emit_stream(frame, nest)
    else:
        _NestWriter(frame, nest, strip).write()


class _NestWriter:
    def __init__(self, frame: Frame, nest: Nest, strip: Strip | None) -> None:
        self.frame, self.f, self.nest, self.strip = frame, frame.f, nest, strip
        tiled = strip and (strip.axis, strip.length)
        plan = plan_loops(nest, frame.layout.target, tiled)
        self.loops, self.vector_axis, self.lanes = plan
        extents = [
            strip.length if strip and strip.axis == k else n for k, n in enumerate(nest.domain)
        ]
        self.prefetches = plan_prefetches(nest, plan, extents)
        self.stored = nest.stored
        self.totals: dict[tuple[Statement, int], _Total] = {}

    def write(self) -> None:
        for statement in self.stored:
            if statement.starts and not self._stores_once(statement):
                self._clear(statement)
        box = [range(extent) for extent in self.nest.domain]
        scope = Scope(self.frame, box, self.vector_axis, self.lanes)
        if self.loops:
            for buffer in (*self.nest.reads(), *self.nest.writes()):
                scope.pointer(buffer)
        self._level(scope, 0)

    def _depth(self, expr: Expr) -> int:
        """How many of the nest's loops must enclose the expression."""
        return max((k + 1 for k, axis in enumerate(self.loops) if expr.depends_on(axis)), default=0)

    def _stores_once(self, statement: Statement) -> bool:
        """Whether each total is complete when it is first stored."""
        place = statement.stores[0].place
        return all(place.depends_on(axis) for axis in self.loops[: self._depth(place)])

    def _has_totals(self, statement: Statement) -> bool:
        """Whether the statement folds in registers: not if that reorders a product's factors."""
        is_ordered = any(map(statement.is_sequential, self.loops))
        return statement.op is not None and (not is_ordered or self._stores_once(statement))

    def _clear(self, statement: Statement) -> None:
        assert statement.op is not None
        place = statement.stores[0].place
        domain = tuple(n if place.depends_on(k) else 1 for k, n in enumerate(self.nest.domain))
        nothing = Constant(identity(statement.op, place.dtype), absent=False)
        stores = [Store(place, nothing) for place, _ in statement.stores]
        emit_nest(self.frame, Nest(domain, [Statement(domain, stores)]), self.strip)

    def _bounds(self, axis: int) -> tuple[Value, Value]:
        if self.strip is not None and self.strip.axis == axis:
            return self.strip.start, self.strip.stop
        return constant(I64, 0), constant(I64, self.nest.domain[axis])

    def _level(self, scope: Scope, depth: int) -> None:
        if depth == len(self.loops):
            self._body(scope, None)
            return
        for expr in self.nest.exprs:
            if self._depth(expr) == depth:
                scope.value(expr)
        opened = [
            (statement, number)
            for statement in self.stored
            for number, (place, _) in enumerate(statement.stores)
            if self._has_totals(statement) and self._depth(place) == depth
        ]
        for statement, number in opened:
            self.totals[statement, number] = self._open_total(statement, depth)
        if depth == len(self.loops) - 1:
            self._innermost(scope)
        else:
            with self.f.count(*self._bounds(self.loops[depth])) as index:
                self._level(scope.at(self.loops[depth], index), depth + 1)
        for statement, number in opened:
            variable, dtype = self.totals.pop((statement, number))
            self._fold(scope, statement, statement.stores[number].place, variable.get(), dtype)

    def _open_total(self, statement: Statement, depth: int) -> _Total:
        assert statement.op is not None
        dtype = statement.buffer.dtype
        terms = math.prod(self.nest.domain[axis] for axis in self.loops[depth:])
        terms //= self.lanes if self.vector_axis in self.loops else 1
        if statement.op == "add" and dtype == np.float32 and terms > _LONGEST_FLOAT32_SUM:
            dtype = np.dtype(np.float64)
        start = identity(statement.op, dtype) if statement.starts else neutral(statement.op, dtype)
        return _Total(self.f.variable(constant(register_type(dtype, self.lanes), start)), dtype)

    def _fold(
        self, scope: Scope, statement: Statement, place: Load, x: Value, dtype: DType
    ) -> None:
        assert statement.op is not None
        if scope.width(place) == 1:
            x = scope.fold_lanes(statement.op, dtype, x)
        x = self.f.cast("fptrunc", x, register_type(place.dtype, x.type.lanes))
        if statement.starts and self._stores_once(statement):
            scope.store(place, x)
        else:
            scope.fold_into(place, statement.op, x)

    def _innermost(self, scope: Scope) -> None:
        f, axis = self.f, self.loops[-1]
        step = self.lanes if axis == self.vector_axis else 1
        (start, stop), box = self._bounds(axis), interior(self.nest, self.loops)
        overlaps = self.nest.domain[axis] % step != 0
        masks = overlaps and (self._repeat_differs or any(s.op for s in self.stored))
        is_small = len(self.nest.exprs) <= _WORTH_TWO_BODIES
        diagonals = band(self.nest, axis) if step == self.lanes else None
        is_simpler = box != list(scope.box) or diagonals is not None or (masks and is_small)
        splits = is_simpler and len(box[axis]) >= 4 * step
        self._start_running_folds()
        counter = f.variable(start)
        with f.loop() as loop:
            if splits:
                limit = self._interior_limit(scope, box, counter.get(), stop, step)
                if diagonals is not None:
                    limit = self._limit_beside(scope, diagonals, counter.get(), limit, step)
                with f.loop() as inner:
                    inner.leave_unless(f.compare("slt", index := counter.get(), limit))
                    inside = scope.at(axis, index, box)
                    for mask in diagonals.masks if diagonals else ():
                        inside.known[mask] = constant(Type("i1", inside.width(mask)), False)
                    self._body(inside, None)
                    counter.set(f.binary("add nsw", index, step))
            loop.leave_unless(f.compare("slt", index := counter.get(), stop))
            first = f.intrinsic("smin", index, f.binary("sub", stop, step)) if overlaps else index
            self._body(scope.at(axis, first), self._fresh_lanes(index, first) if masks else None)
            counter.set(f.binary("add nsw", index, step))

    def _interior_limit(
        self, scope: Scope, box: list[range], index: Value, stop: Value, step: int
    ) -> Value:
        """The index up to which whole steps stay in the interior; 0 if we are outside it."""
        f, (*outer, axis) = self.f, self.loops
        inside = f.compare("sge", index, box[axis].start)
        for other in outer:
            past_start = f.binary("sub", scope.indices[other], box[other].start)
            inside = f.binary("and", inside, f.compare("ult", past_start, len(box[other])))
        end = f.intrinsic("smin", stop, box[axis].stop)
        return f.select(inside, f.binary("sub", end, step - 1), 0)

    def _limit_beside(
        self, scope: Scope, diagonals: Band, index: Value, limit: Value, step: int
    ) -> Value:
        """A limit that also keeps whole steps out of a band."""
        f, first = self.f, scope.value(Position(diagonals.start))
        is_past = f.compare("sge", index, f.binary("add", first, diagonals.width))
        return f.select(
            is_past, limit, f.intrinsic("smin", limit, f.binary("sub", first, step - 1))
        )

    def _fresh_lanes(self, index: Value, first: Value) -> Value:
        """A mask of the lanes that the previous vector did not cover."""
        f = self.f
        repeated = f.splat(f.cast("trunc", f.binary("sub", index, first), I32), self.lanes)
        return f.compare("sge", constant(repeated.type, list(range(self.lanes))), repeated)

    @cached_property
    def _repeat_differs(self) -> bool:
        """Whether running an iteration twice would store something else the second time."""
        written = {statement.buffer for statement in self.stored}
        if self.nest.has_running_fold or len(written) < len(self.stored):
            return True  # the first of two stores to a buffer would undo the second
        return not written.isdisjoint(self.nest.reads())

    def _start_running_folds(self) -> None:
        for statement in self.nest.statements:
            if statement.running is not None:
                dtype = statement.buffer.dtype
                nothing = constant(
                    register_type(dtype, self.lanes), neutral(statement.running, dtype)
                )
                for number in range(len(statement.stores)):
                    self.totals[statement, number] = _Total(self.f.variable(nothing), dtype)

    def _run(
        self, scope: Scope, statement: Statement, number: int, x: Value, fresh: Value | None
    ) -> Value:
        """Carry a running fold through one more vector."""
        f, op, lanes = self.f, statement.running, self.lanes
        assert op is not None
        so_far, dtype = self.totals[statement, number]
        nothing = constant(x.type, neutral(op, dtype))
        x = x if fresh is None else f.select(fresh, x, nothing)
        for reach in (2**k for k in range(lanes.bit_length() - 1)):
            earlier = f.shuffle(nothing, x, range(lanes - reach, 2 * lanes - reach))
            x = scope.apply(op, dtype, earlier, x)
        x = scope.apply(op, dtype, so_far.get(), x)
        so_far.set(f.shuffle(x, None, [lanes - 1] * lanes))
        return x

    def _body(self, scope: Scope, fresh: Value | None) -> None:
        """Emit one iteration. `fresh` masks out the lanes that an earlier vector covered."""
        for load, lines, writes in self.prefetches:
            for ahead in lines:
                prefetch(self.f, scope.address(load), ahead, writes=writes)
        statements = self.nest.statements
        packs = find_packs(statements, scope.target.vector_bytes) if self.lanes == 1 else {}
        for statement in statements:
            compute_pack(scope, packs.get(statement, ()))
            values = [scope.value(x, self.lanes) for _, x in statement.stores]
            if statement.running:
                values = [self._run(scope, statement, k, x, fresh) for k, x in enumerate(values)]
            if statement.forwarded:
                scope.known.update(zip((p for p, _ in statement.stores), values, strict=True))
            if statement.buffer not in self.nest.registers:
                for number, x in enumerate(values):
                    self._store(scope, statement, number, x, fresh)

    def _store(
        self, scope: Scope, statement: Statement, number: int, x: Value, fresh: Value | None
    ) -> None:
        f, op, place = self.f, statement.op, statement.stores[number].place
        if op is None:
            if fresh is not None and self._repeat_differs:
                x = f.select(fresh, x, scope.load(place))
            scope.store(place, x)
            return
        if fresh is not None:
            x = f.select(fresh, x, constant(x.type, neutral(op, place.dtype)))
        if (total := self.totals.get((statement, number))) is None:
            self._fold(scope, statement, place, x, place.dtype)
        else:
            x = f.cast("fpext", x, total.variable.type)
            total.variable.set(scope.apply(op, total.dtype, total.variable.get(), x))
