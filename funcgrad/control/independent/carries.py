"""What the steps do to a part of the carry, and whether they can do it all at once."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ... import primitives as p
from ...ir import ArrayType, Operand, Primitive, Source, attributed_to, bind, current_source
from ...primitives.reductions import Op, identity
from . import access
from .access import Address
from .lanes import DependentError, Lanes, Value

_MOST_JOINED = 9  # the compiler unrolls an axis of this length


@dataclass(eq=False, frozen=True)
class Update:
    op: Op | Literal["set"]
    values: Value
    address: Address | None = None  # by default, all of the array
    mask: Value | None = None  # whether a step does it
    source: Source = field(default_factory=current_source)


@dataclass(eq=False, frozen=True)
class Carried:
    """A part of the carry during a step: what the step was handed, and its updates so far."""

    start: Value
    updates: tuple[Update, ...] = ()

    @property
    def type(self) -> ArrayType:
        return self.start.type

    def then(self, update: Update) -> Carried:
        return Carried(self.start, (*self.updates, update))


class Read(NamedTuple):
    carried: Carried
    address: Address
    result: Operand


def merged(
    lanes: Lanes, condition: Value, x: Value | Carried, y: Value | Carried
) -> Value | Carried:
    """`x` in the steps where a scalar condition holds, and `y` in the others."""
    if isinstance(x, Value) and isinstance(y, Value):
        return lanes.where(condition, x, y)
    start = x.start if isinstance(x, Carried) else y.start  # type: ignore[union-attr]
    x, y = (z if isinstance(z, Carried) else Carried(start, (Update("set", z),)) for z in (x, y))
    if x.start is not y.start:
        raise DependentError
    shared = tuple(update for update in x.updates if update in y.updates)
    masked = (
        replace(update, mask=lanes.both(mask, update.mask))
        for side, mask in ((x, condition), (y, lanes.bind("invert", condition)))
        for update in side.updates[len(shared) :]
    )
    return Carried(start, (*shared, *masked))


def require_independent(lanes: Lanes, end: Carried, reads: Sequence[Read]) -> None:
    """Each update may be done for all steps in turn, if no step meets what another has changed."""
    updates = end.updates
    ops = {update.op for update in updates}
    is_whole = all(update.address is None for update in updates)
    last_wins = is_whole or (len(updates) == 1 and updates[0].mask is None)
    if not reads and len(ops) == 1 and (ops != {"set"} or last_wins):
        return
    pairs: list[tuple[Update, Address | None]] = [
        (x, read.address) for read in reads for x in {*updates, *read.carried.updates}
    ]
    for k, update in enumerate(updates):
        pairs += [(update, x.address) for x in updates[: k + 1] if {x.op, update.op} != {"add"}]
    for update, other in pairs:
        mine = update.address
        if not (mine and other and mine.is_apart(other, end.type.shape, lanes.step)):
            raise DependentError


class Outcomes:
    """The arrays after all steps have made some of their updates."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self._done: dict[tuple[Value, tuple[Update, ...]], Operand] = {}

    def of(self, x: Carried, *, is_last: bool = False) -> Operand:
        updates, result = x.updates, x.start.operand
        if updates and all(each.op == "set" and each.address is None for each in updates):
            updates = (functools.reduce(self._overwritten, updates),)
        if is_last and all(each.op == "add" for each in updates):
            updates = self._scattered_together(updates)
        for count, update in enumerate(updates, 1):
            if (key := (x.start, updates[:count])) not in self._done:
                with attributed_to(update.source):
                    self._done[key] = self._applied(result, update)
            result = self._done[key]
        return result

    def _scattered_together(self, additions: Sequence[Update]) -> tuple[Update, ...]:
        """Join the additions at irregular places, so that one pass over the steps does several."""
        groups: dict[object, list[Update]] = {}
        for each in additions:
            address = each.address
            is_irregular = address and any(x.batched and x.form is None for x in address.indices)
            key = (address.axes, address.shape) if address and is_irregular else each
            groups.setdefault(key, []).append(each)
        size = _MOST_JOINED
        parts = (x[k : k + size] for x in groups.values() for k in range(0, len(x), size))
        return tuple(part[0] if len(part) == 1 else self._joined(part) for part in parts)

    def _joined(self, additions: Sequence[Update]) -> Update:
        lanes, addresses = self.lanes, [x.address for x in additions if x.address]
        indices = tuple(map(lanes.stack, zip(*(x.indices for x in addresses), strict=True)))
        nothing = access.neutral(additions[0].values.type.dtype)
        values = lanes.stack([lanes.where(x.mask, x.values, nothing) for x in additions])
        return Update("add", values, Address(indices, addresses[0].axes), None, additions[0].source)

    def _overwritten(self, first: Update, second: Update) -> Update:
        masks = first.mask, second.mask
        mask = self.lanes.bind("bitwise_or", *masks) if None not in masks else None  # type: ignore[arg-type]
        return replace(
            second, values=self.lanes.where(second.mask, second.values, first.values), mask=mask
        )

    def _applied(self, base: Operand, update: Update) -> Operand:
        lanes, op, address, mask = self.lanes, update.op, update.address, update.mask
        if op == "set":
            if address is None:
                return self._last(base, update.values, mask)
            values = lanes.where(mask, update.values, mask and access.read(lanes, base, address))
            return access.write(lanes, base, address, values, "set")
        nothing = access.neutral(base.dtype) if op == "add" else identity(op, base.dtype)
        values = lanes.where(mask, update.values, nothing)
        if address is not None:
            return access.write(lanes, base, address, values, "add")
        return bind(Primitive.registry[op], base, p.reduce(lanes.spread(values), op, (0,)))

    def _last(self, base: Operand, values: Value, mask: Value | None) -> Operand:
        lanes = self.lanes
        rows = lanes.spread(values)
        if mask is None:
            last_row = p.slice_along(rows, 0, range(lanes.size - 1, lanes.size))
            return p.reshape(last_row, base.shape) if values.batched else values.operand
        last = p.reduce(lanes.spread(lanes.where(mask, lanes.counter(), -1)), "maximum", (0,))
        is_set = p.broadcast((p.Term(last) >= 0).operand, base.shape)
        return p.select(is_set, p.gather(rows, [last], (0,)), base)
