"""A point that a function may have got to, and tracing on from there without changing anything."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from types import CellType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ....ir import Operand, TracingError, UnknownValueError, Var
from ....primitives import ELEMENTWISE
from ...guards import Effect, Log, note_speculation, places
from ...guards.accesses import note_load
from ...tracer.array import TracedArray
from ...tracer.labelled import StandIn
from ...tracer.operands import elementwise
from ...tracer.paths import current_path, note_copy
from ...tracer.regions import Place, Region, RegionError, UndecidedError, Writes, note_write
from ...tracer.state import state as trace_state
from ...tracer.values import decide
from ..branches.raising import Raise
from .with_blocks import close_blocks

if TYPE_CHECKING:
    from .driver import Frame

CERTAIN = np.array(True)

_MOST_NESTED = 48  # regions. Only a recursion goes deeper.
_NOT_DEFERRED = (TracingError, UnknownValueError, MemoryError, RecursionError, Warning)
_MAY_BE_OURS = (TypeError, AttributeError)  # from a tracer in place of a number


def is_nothing(_: Any) -> bool:
    return False


class Logged:
    """A place in one of Python's objects, under the key that every log has for it."""

    def __init__(self, key: Hashable, place: places.Place) -> None:
        self.key, self.name, self.read, self.write = key, place.name, place.read, place.write
        if isinstance(place, places.Pickled | places.Field):
            raise RegionError(f"it changes {place.name}")
        self.is_container = isinstance(place, places.Contents)  # so `read` gives a copy
        holders = (getattr(place, name, None) for name in ("container", "cell", "owner"))
        self.owner = next((x for x in holders if x is not None), None)


@dataclass(frozen=True, eq=False)
class State:
    """Of the states that are pending together, each run is in just one: that whose guard holds."""

    block: int
    slots: tuple[Any, ...]
    guard: Operand = field(default_factory=lambda: CERTAIN)
    writes: Writes = field(default_factory=dict)  # which have yet to be made
    is_new: Callable[[Any], bool] = is_nothing  # whether the region that it left made this

    def moved(self, block: int, slot: int | None = None, value: Any = None) -> State:
        """The state at another block, with one slot changed."""
        slots = self.slots if slot is None else (*self.slots[:slot], value, *self.slots[slot + 1 :])
        return State(block, slots, self.guard, self.writes, self.is_new)

    def where(self, guard: Operand) -> State:
        return replace(self, guard=guard)

    def without_write(self, place: Place) -> State:
        return replace(self, writes={k: x for k, x in self.writes.items() if k != place.key})

    def read(self, place: Place) -> Any:
        return self.writes[place.key][1] if place.key in self.writes else place.read()

    def commit(self) -> State:
        """Make the writes, now that this is known to be the state."""
        if not self.writes and self.guard is CERTAIN:
            return self
        for place, value in self.writes.values():
            if not isinstance(place, Logged):  # which the logs have met already
                note_write(place, getattr(place, "trace", None))
            place.write(value)
        return State(self.block, self.slots)


@dataclass(eq=False)
class Outcome:
    """The states in which a region ends. Its trace is still open, for computing its results."""

    region: Region
    states: list[State]
    error: Raise | None = None  # with one, there are no states


def explore(
    frame: Frame,
    starts: Sequence[State],
    run: Callable[[Region], list[State]],
    shared: Any = (),
    *,
    is_repeated: bool = False,
) -> Outcome:
    """Trace a region, and undo what it changes. It can reach what `starts` and `shared` hold."""
    while True:
        try:
            return _explore(frame, starts, run, shared, is_repeated)
        except UndecidedError as error:
            replayed = error.region.notes.replayed
            if error.block is None or error.block in replayed:
                raise
            replayed.add(error.block)


def _explore(
    frame: Frame,
    starts: Sequence[State],
    run: Callable[[Region], list[State]],
    shared: Any,
    is_repeated: bool,
) -> Outcome:
    outer, plan, closure = current_path(), frame.plan, frame.closure
    assert outer is not None
    if outer.depth == _MOST_NESTED:
        raise RegionError("a function calls itself for as long as a traced value says")
    region = Region(outer, is_repeated=is_repeated)
    note_speculation()
    with Log(on_effect=_refuse_effect).active() as log:
        log.region = region
        for start in starts:
            for slot, (name, value) in enumerate(zip(plan.names, start.slots, strict=True)):
                if slot in plan.cells and type(value) is CellType:
                    log.watch(id(value), places.Cell, name, value)
                log.mark(name, value)
                if isinstance(value, StandIn) and value.plain_type is list:
                    log.mark(name, cast(Any, value).sources())
            for slot in frame.graph.blocks[max(start.block, ~start.block)].stack:
                note_load(start.slots[slot])  # as the hooks did before the region began
            for place, value in start.writes.values():
                region.note_write(place)
                if isinstance(place, Logged):
                    log.mark(place.name, (value, place.owner))
        log.mark("a variable", shared)
        for cell in closure:
            log.watch(id(cell), places.Cell, "a variable of the enclosing function", cell)
        blocks = outer.notes.open_blocks
        kept = len(blocks)
        try:
            with region.entered():
                states, error = _deferring_errors(
                    region, run, lambda x: frame.raising(x, starts[0].slots)
                )
            if len(blocks) > kept:
                raise RegionError("it leaves a with block on some of its ways only")
            copied = region.check_copies()
            changed = [Logged(key, x) for key, x in log.places.items() if x.is_changed()]
            writes = {place.key: (place, place.read()) for place in changed} | region.writes()
        finally:
            close_blocks(blocks, kept)
            outer.notes.is_spoiled |= not log.undo()
            region.undo()
    region.raise_refusals()
    for items in copied:
        if log.name_of(items) is not None:  # it is older than the region
            note_copy(items)

    older = _with_frozen_parts([value for _, value in log.outside.values()])

    def is_new(value: Any) -> bool:
        return id(value) not in older and log.name_of(value) is None

    ended = [replace(each, writes=writes | each.writes, is_new=is_new) for each in states]
    return Outcome(region, ended, error)


def _with_frozen_parts(values: list[Any]) -> dict[int, Any]:
    """By id, what frozen records hold. A join looks into those, where no hook may have."""
    found: dict[int, Any] = {}
    pending = [x for x in values if is_dataclass(type(x))]
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            if is_dataclass(type(value)):
                pending += [getattr(value, each.name, None) for each in fields(value)]
            elif isinstance(value, tuple):
                pending += value
    return found


def _refuse_effect(effect: Effect) -> None:
    raise RegionError(f"it {effect.what}")


def _deferring_errors(
    region: Region, run: Callable[[Region], list[State]], raising: Callable[[Exception], State]
) -> tuple[list[State], Raise | None]:
    """The states that `run` gives, or an exception of the user's, for the run to raise."""
    try:
        return run(region), None
    except _NOT_DEFERRED:
        raise
    except Exception as error:
        if isinstance(error.__cause__, TracingError):  # NumPy puts its own error in front
            raise error.__cause__ from None
        deferred = Raise(error, region.shown)
        if isinstance(error, _MAY_BE_OURS) and not deferred.is_deliberate:
            raise RegionError(f"{deferred.source} raises {error!r} for a traced value") from error
        handlers = trace_state.handlers
        if handlers is not None and handlers.would_catch(type(error)):
            return [raising(error)], None
        return [], deferred


@contextlib.contextmanager
def applied(state: State) -> Iterator[None]:
    """Inside the block, Python's objects hold what they do in the state. Arrays do not."""
    logged = [place for place, _ in state.writes.values() if isinstance(place, Logged)]
    before = [place.read() for place in logged]
    for place in logged:
        place.write(state.writes[place.key][1])
    try:
        yield
    finally:
        for place, value in zip(logged, before, strict=True):
            place.write(value)


def negated(guard: Operand) -> Operand | None:
    """What the guard is the negation of, if anything."""
    producer = guard.trace.producer(guard) if isinstance(guard, Var) and guard.trace else None
    is_negation = producer is not None and producer.primitive is ELEMENTWISE[np.invert]
    return producer.operands[0] if producer is not None and is_negation else None


def negation(guard: Operand) -> Operand:
    if not isinstance(guard, Var):
        return np.asarray(~guard)
    original = negated(guard)
    return elementwise(np.invert, guard) if original is None else original


def fork(
    condition: Any, if_true: State, if_false: State, ask: Callable[[Operand], Any]
) -> list[State]:
    """One of two states or, if `ask` does not know the condition, both."""
    if not isinstance(condition, TracedArray) or current_path() is None:
        return [if_true if condition else if_false]
    if ask(guard := condition.operand) is not None:
        return [if_true if decide(guard) else if_false]
    return [if_true.where(guard), if_false.where(negation(guard))]
