"""Emits a stream: whole vectors for as long as they fit, and then one under a mask."""

from __future__ import annotations

import dataclasses

from ..loop_ir.expressions import Affine, Load
from ..loop_ir.nodes import Nest, Statement, neutral
from ..loop_ir.stream import Stream
from .builder import I64, Type, Value, Variable, constant, register_type
from .frame import Frame, memory_type
from .loop_plan import plan_loops
from .polling import strips
from .values import Scope

_USUAL_EXTENT = 64  # what vectors are planned for
_WORTH_TWO_BODIES = 80  # expressions; beside more, masking every vector costs little


class _StreamScope(Scope):
    """Under a mask, the lanes past the end repeat the last position and store nothing."""

    in_use: Value | None = None
    spare: Value  # for each lane, how far it is from the first, but for that repetition

    def masked(self, left: Value) -> None:
        f = self.f
        numbers = constant(Type("i64", self.lanes), list(range(self.lanes)))
        last = f.splat(f.binary("sub", left, 1), self.lanes)
        self.in_use, self.spare = (
            f.compare("sle", numbers, last),
            f.intrinsic("smin", numbers, last),
        )

    def _each_lane(self, at: Affine) -> Value:
        if self.in_use is None or not self._step(at):
            return super()._each_lane(at)
        first = self.f.splat(self._first_lane(at), self.lanes)
        return self.f.binary("add", first, self.f.binary("mul", self.spare, self._step(at)))

    def _addresses(self, load: Load) -> list[Value]:
        repeats = self.in_use is not None and self._step(load.at)
        return self._lane_addresses(load, self._each_lane(load.at) if repeats else None)

    def load(self, load: Load) -> Value:
        f, type = self.f, memory_type(load.buffer, self.width(load))
        if type.lanes == 1:
            raw = f.load(type, self.address(load))
        elif not self._is_adjacent(load):
            raw = f.vector([f.load(Type(type.scalar), x) for x in self._addresses(load)])
        elif self.in_use is None:
            raw = self._in_memory_order(load, f.load(type, self._lowest_address(load)))
        else:
            mask = self._in_memory_order(load, self.in_use)
            raw = self._in_memory_order(load, f.masked_load(type, self._lowest_address(load), mask))
        return f.compare("ne", raw, 0) if load.dtype.kind == "b" else raw

    def store(self, place: Load, x: Value) -> None:
        if self.in_use is None or x.type.lanes == 1:
            return super().store(place, x)
        f = self.f
        raw = f.cast("zext", x, memory_type(place.buffer, x.type.lanes))
        if self._is_adjacent(place):
            raw, mask = (self._in_memory_order(place, each) for each in (raw, self.in_use))
            return f.masked_store(raw, self._lowest_address(place), mask)
        for lane, address in reversed(list(enumerate(self._addresses(place)))):
            f.store(f.lane(raw, lane), address)  # the lane in use comes after its repeats
        return None

    def fold_into(self, place: Load, op: str, x: Value) -> None:
        if x.type.lanes == 1 or self._is_adjacent(place):
            return self.store(place, self.apply(op, place.dtype, self.load(place), x))
        f, element = self.f, memory_type(place.buffer)
        for lane, address in enumerate(self._addresses(place)):
            f.store(self.apply(op, place.dtype, f.load(element, address), f.lane(x, lane)), address)
        return None


def _lanes(frame: Frame, stream: Stream) -> int:
    domain = (min(stream.domain[0], _USUAL_EXTENT),)
    statements = [dataclasses.replace(each, domain=domain) for each in stream.stored]
    lanes = plan_loops(Nest(domain, statements), frame.layout.target, None).lanes
    return min(lanes, frame.layout.target.vector_bytes // 4)


def emit_stream(frame: Frame, stream: Stream) -> None:
    f, lanes = frame.f, _lanes(frame, stream)
    scope = _StreamScope(frame, [range(stream.domain[0])], 0, lanes)
    for buffer in (*stream.reads(), *stream.writes()):
        scope.pointer(buffer)
    for expr in stream.exprs:
        if not expr.axes:
            scope.value(expr)
    totals = {
        each: f.variable(_nothing(each, lanes))
        for each in stream.stored
        if not each.stores[0].place.axes
    }

    def body(index: Value, left: Value | None) -> None:
        inner = scope.at(0, index)
        assert isinstance(inner, _StreamScope)
        if left is not None:
            inner.masked(left)
        _iteration(inner, stream, totals)

    count, work = scope.value(stream.count), stream.work_of_step
    with strips(frame, count, stream.domain[0], work, lanes) as (start, stop):
        if lanes == 1 or len(stream.exprs) > _WORTH_TWO_BODIES:
            with f.count(start, stop, lanes) as index:
                body(index, None if lanes == 1 else f.binary("sub", stop, index))
        else:
            left = f.binary("and", f.binary("sub", stop, start), constant(I64, lanes - 1))
            with f.count(start, end := f.binary("sub", stop, left), lanes) as index:
                body(index, None)
            with f.when(f.compare("ne", left, 0)):
                body(end, left)
    for statement, total in totals.items():
        place, op = statement.stores[0].place, str(statement.op)
        scope.fold_into(place, op, scope.fold_lanes(op, place.dtype, total.get()))


def _nothing(statement: Statement, lanes: int) -> Value:
    assert statement.op is not None
    dtype = statement.buffer.dtype
    return constant(register_type(dtype, lanes), neutral(statement.op, dtype))


def _iteration(scope: _StreamScope, stream: Stream, totals: dict[Statement, Variable]) -> None:
    for expr in stream.exprs:
        scope.value(expr)
    for statement in stream.stored:
        ((place, value),), op = statement.stores, statement.op
        x = scope.value(value, scope.lanes)
        if op is None:
            scope.store(place, x)
            continue
        if scope.in_use is not None:
            x = scope.f.select(scope.in_use, x, _nothing(statement, scope.lanes))
        if statement in totals:
            totals[statement].set(scope.apply(op, place.dtype, totals[statement].get(), x))
        else:
            scope.fold_into(place, op, x)
