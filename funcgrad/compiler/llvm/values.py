"""Instructions for expressions, loads and stores inside the loops of a nest."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from ..loop_ir.expressions import (
    Affine,
    Apply,
    Box,
    Buffer,
    Constant,
    DType,
    Expr,
    Load,
    Position,
    Within,
)
from .builder import I64, Type, Value, constant, register_type
from .elementwise import emit_convert, emit_elementwise
from .frame import Frame, memory_type


class Scope:
    """The indices of the enclosing loops, and the values already computed from them.

    An expression that reads the `vector_axis` has `lanes` lanes; any other is a scalar.
    """

    def __init__(self, frame: Frame, box: Box = (), vector_axis: int = 0, lanes: int = 1) -> None:
        self.frame, self.f, self.target = frame, frame.f, frame.layout.target
        self.box, self.vector_axis, self.lanes = box, vector_axis, lanes
        self.indices: dict[int, Value] = {}  # an axis without a loop is at 0
        self.known: dict[Expr, Value] = {}
        self._pointers: dict[Buffer, Value] = {}
        self._sums: dict[tuple[int, ...], Value] = {}

    def at(self, axis: int, index: Value, box: Box | None = None) -> Scope:
        """The scope inside one more loop. In a smaller `box`, more masks are constant."""
        inner = copy.copy(self)
        inner.box, inner.indices = self.box if box is None else box, {**self.indices, axis: index}
        inner.known, inner._pointers = dict(self.known), dict(self._pointers)
        inner._sums = {}
        return inner

    def pointer(self, buffer: Buffer) -> Value:
        if buffer not in self._pointers:
            self._pointers[buffer] = self.frame.pointer(buffer)
        return self._pointers[buffer]

    def width(self, expr: Expr) -> int:
        return self.lanes if expr.depends_on(self.vector_axis) else 1

    # Expressions

    def value(self, expr: Expr, lanes: int | None = None) -> Value:
        if isinstance(expr, Constant):
            return constant(register_type(expr.dtype, lanes or 1), expr.value)
        if expr not in self.known:
            self.known[expr] = self._compute(expr)
        return self.known[expr] if lanes is None else self.f.splat(self.known[expr], lanes)

    def _compute(self, expr: Expr) -> Value:
        if isinstance(expr, Load):
            return self.load(expr)
        if isinstance(expr, Position):
            return self._each_lane(expr.at)
        if isinstance(expr, Within):
            return self._lies_in(expr.at, range(expr.count))
        assert isinstance(expr, Apply)
        lanes, (first, *rest) = self.width(expr), expr.operands
        if expr.op == "select" and isinstance(first, Within):
            settled = first.at.lies_in(range(first.count), self.box)
            if settled is not None:
                return self.value(rest[0] if settled else rest[1], lanes)
        operands = [self.value(operand, lanes) for operand in expr.operands]
        if expr.op == "select":
            return self.f.select(*operands)
        if expr.op == "convert":
            return emit_convert(self.f, operands[0], first.dtype, expr.dtype)
        if expr.op == "multiply_add":
            return self.f.intrinsic("fmuladd", *operands)
        return self.apply(expr.op, first.dtype, *operands)

    def apply(self, op: str, dtype: DType, *operands: Value) -> Value:
        if op == "scale" and self.frame.layout.has_plain_products:
            op = "multiply"
        return emit_elementwise(self.f, op, operands, dtype, self.target)

    def _first_lane(self, at: Affine) -> Value:
        if at.strides not in self._sums:
            total = constant(I64, 0)
            for axis, index in self.indices.items():
                if stride := at.stride(axis):
                    term = index if stride == 1 else self.f.binary("mul nsw", index, stride)
                    total = term if total.name == "0" else self.f.binary("add nsw", total, term)
            self._sums[at.strides] = total
        total = self._sums[at.strides]
        if total.name == "0":
            return constant(I64, at.offset)
        return self.f.binary("add nsw", total, at.offset) if at.offset else total

    def _step(self, at: Affine) -> int:
        return at.stride(self.vector_axis) if self.lanes > 1 else 0

    def _each_lane(self, at: Affine) -> Value:
        first, step = self._first_lane(at), self._step(at)
        if not step:
            return first
        steps = constant(Type("i64", self.lanes), [lane * step for lane in range(self.lanes)])
        return self.f.binary("add", self.f.splat(first, self.lanes), steps)

    def _lies_in(self, at: Affine, allowed: range) -> Value:
        past_start = self._each_lane(at._replace(offset=at.offset - allowed.start))
        return self.f.compare("ult", past_start, len(allowed))

    # Memory

    def address(self, load: Load, offset: Value | None = None) -> Value:
        """The first lane's address, without the lookups that differ between lanes."""
        offset = self._first_lane(load.at) if offset is None else offset
        for position, stride, _ in load.lookups:
            if self.width(position) == 1:
                term = self.f.binary("mul nsw", self.value(position), stride)
                offset = self.f.binary("add nsw", offset, term)
        base = self.pointer(load.buffer)
        return base if offset.name == "0" else self.f.offset(base, memory_type(load.buffer), offset)

    def _lane_addresses(self, load: Load, offsets: Value | None = None) -> list[Value]:
        """`offsets`, one for each lane, stand in for the affine part."""
        f, element, lanes = self.f, memory_type(load.buffer), self.width(load)
        first = self.address(load, None if offsets is None else constant(I64, 0))
        steps = [lane * self._step(load.at) for lane in range(lanes)]
        for position, stride, _ in load.lookups:
            if self.width(position) == 1:
                continue
            term = f.binary("mul nsw", self.value(position), stride)
            if offsets is not None:
                offsets = f.binary("add", f.splat(offsets, lanes), term)
            else:
                offsets = f.binary("add", term, constant(term.type, steps)) if any(steps) else term
        if offsets is None:
            return [f.offset(first, element, step) for step in steps]
        return [f.offset(first, element, f.lane(offsets, lane)) for lane in range(lanes)]

    def _is_gathered(self, load: Load) -> bool:
        return any(self.width(position) > 1 for position in load.operands)

    def _is_adjacent(self, load: Load) -> bool:
        """Whether the lanes are neighbours in memory, in either direction."""
        return not self._is_gathered(load) and abs(self._step(load.at)) == 1

    def _lowest_address(self, load: Load) -> Value:
        first = self.address(load)
        if self._step(load.at) < 0:
            return self.f.offset(first, memory_type(load.buffer), 1 - self.lanes)
        return first

    def _in_memory_order(self, load: Load, x: Value) -> Value:
        is_backward = self._step(load.at) < 0
        return self.f.shuffle(x, None, range(self.lanes)[::-1]) if is_backward else x

    def load(self, load: Load) -> Value:
        """Under a mask, a lane's address may be outside the buffer. That lane is not read."""
        f, safe = self.f, load.safe_offsets
        type = memory_type(load.buffer, self.width(load))
        is_safe = load.buffer in self.frame.private or load.at.lies_in(safe, self.box)
        inside = None if is_safe else self._lies_in(load.at, safe)
        if self._is_adjacent(load):
            address = self._lowest_address(load)
            if inside is None:
                raw = f.load(type, address)
            else:
                mask = self._in_memory_order(load, inside)
                raw = f.masked_load(type, address, mask)
            raw = self._in_memory_order(load, raw)
        elif inside is None and type.lanes == 1:
            is_fixed = load.buffer in self.frame.layout.read_only
            raw = (f.invariant_load if is_fixed else f.load)(type, self.address(load))
        else:
            offsets = inside and f.select(inside, self._each_lane(load.at), safe.start)
            addresses = self._lane_addresses(load, offsets)
            raw = f.vector([f.load(Type(type.scalar), address) for address in addresses])
        return f.compare("ne", raw, 0) if load.dtype.kind == "b" else raw

    def store(self, place: Load, x: Value) -> None:
        f = self.f
        raw = f.cast("zext", x, memory_type(place.buffer, x.type.lanes))
        if self._is_adjacent(place):
            f.store(self._in_memory_order(place, raw), self._lowest_address(place))
        elif x.type.lanes == 1:
            f.store(raw, self.address(place))
        else:
            for lane, address in enumerate(self._lane_addresses(place)):
                f.store(f.lane(raw, lane), address)

    def fold_into(self, place: Load, op: str, x: Value) -> None:
        """`place = op(place, x)`. Lanes that may share an address take turns."""
        f, element = self.f, memory_type(place.buffer)
        if not self._is_gathered(place):
            self.store(place, self.apply(op, place.dtype, self.load(place), x))
            return
        for lane, address in enumerate(self._lane_addresses(place)):
            old = f.cast("trunc", f.load(element, address), Type(x.type.scalar))
            new = self.apply(op, place.dtype, old, f.lane(x, lane))
            f.store(f.cast("zext", new, element), address)

    def fold_lanes(self, op: str, dtype: DType, x: Value) -> Value:
        while (lanes := x.type.lanes) > 1:
            halves: Sequence[range] = range(lanes // 2), range(lanes // 2, lanes)
            x = self.apply(op, dtype, *(self.f.shuffle(x, None, half) for half in halves))
        return x
