"""One run of a Python loop: whether to roll it, and unrolling it for as long as it is not."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from ....ir import TracingError, attributed_to
from ....options import current_options
from ...tracer.array import TracedArray
from ...tracer.paths import current_path
from ...tracer.regions import RegionError, current_region
from ...tracer.state import state as trace_state
from ...tracer.unrolling import NO_REGIONS
from ...tracer.values import value_if_known, value_if_visible
from .graph import Kind
from .growth import OutOfRoomError
from .iterators import ENDLESS, Walk
from .rolling import KnownCountError, PeelError, Roll, Size
from .states import State, fork

if TYPE_CHECKING:
    from .driver import Frame

_MOST_PEELED = 2  # steps, after which the types of the variables should have settled
_FEW_STEPS = 4  # which are unrolled without a look at their cost
_WIDEST_WINDOW = 64  # steps
_MOST_INNER_STEPS = 9  # that are unrolled inside another loop, which multiplies their cost
_HAS_ITEM = object()  # in the slot of an iterator that has been found not to be spent


class LoopRun:
    def __init__(self, frame: Frame, start: State) -> None:
        self.frame, self.start, self.header = frame, start, start.block
        self.loop, self.block = frame.graph.loops[start.block], frame.graph.blocks[start.block]
        self.source = frame.source(start.block)
        self.iterator, self.walk = None, None
        if self.block.kind is Kind.NEXT:
            self.slot = next(k for k in reversed(self.block.stack) if start.slots[k] is not None)
            self.iterator = start.slots[self.slot]
            self.walk = self.iterator if isinstance(self.iterator, Walk) else None
        path = current_path()
        assert path is not None
        self.path, self.notes, self.steps, self.failures = path, path.notes, 0, 0
        self.obstacle: Exception | None = None
        self._recorded = len(path.trace.equations)
        self._patience = 0  # how much work to unroll before the next try

    def run(self) -> list[State]:
        """The states in which the loop is left."""
        self.notes.open_loops += 1
        try:
            return self._joined(self._until_left([self.start]))
        finally:
            self.notes.open_loops -= 1

    def _until_left(self, states: list[State]) -> list[State]:
        while heads := [each for each in states if each.block == self.header]:
            is_open = len(heads) < len(states)
            if is_open and not self._can_go_on(states):
                states = [self._settled(states)]
            else:
                states = self.frame.branch(states, heads, partial(self._go_on, is_open=is_open))
        return states

    def _joined(self, states: list[State]) -> list[State]:
        """Variants that differed only in what is not read after the loop become one."""
        if self.notes.caution or len({each.block for each in states}) == len(states):
            return states
        return self.frame.branch(states, states[:1], list)

    def _can_go_on(self, states: list[State]) -> bool:
        """Whether the rest of the loop can be traced without knowing that it will run."""
        if self.iterator is not None and self.walk is None:
            return False
        if self.failures <= _MOST_PEELED and not self.notes.caution:
            return True
        if all(value_if_known(each.guard) is not None for each in states):
            return False
        return self.failures <= _MOST_PEELED or (type(self._count()) is int)

    def _settled(self, states: list[State]) -> State:
        try:
            return self.frame.settle(states)
        except TracingError:
            if self.obstacle is None or current_region() is None:
                raise
        raise self.obstacle

    def _go_on(self, heads: list[State], is_open: bool) -> list[State]:
        """Roll what is left of the loop, or else take one step."""
        heads = [heads[0].commit()] if len(heads) == 1 else self._in_position(heads)
        if not any(map(self._has_own_position, heads)) and self._should_try(is_open):
            try:
                with attributed_to(self.source):
                    states = self._rolled(heads, is_open)
            except (KnownCountError, OutOfRoomError):  # so the next try will do better
                return heads
            except (TracingError, RecursionError) as error:
                self.failures += 1 if isinstance(error, PeelError) else _MOST_PEELED
                self.obstacle, self.notes.obstacles[self.source] = error, str(error)
                if self.failures > _MOST_PEELED and not self.path.is_repeated:
                    self.notes.unrollable.add(self.loop)
            else:
                if states is not None:
                    self.notes.obstacles.pop(self.source, None)
                    return self._left(states)
        self.steps += 1
        return self._left(self.step(heads, self._enter))

    def _in_position(self, heads: list[State]) -> list[State]:
        """Move the iterator to where it is in all of these states, so that it counts from there."""
        for part in self.walk.parts() if self.walk else ():
            position, *others = {each.read(part) for each in heads}
            if not others:
                part.move_to(position)
                heads = [each.without_write(part) for each in heads]
        return heads

    def _has_own_position(self, head: State) -> bool:
        return self.walk is not None and any(part.key in head.writes for part in self.walk.parts())

    def _should_try(self, is_open: bool) -> bool:
        if self.iterator is not None and self.walk is None:
            self.obstacle = TracingError(
                f"{self.source}: it goes through a {type(self.iterator).__name__}, whose items "
                "come one at a time. Loop over a range or an array."
            )
            self.notes.obstacles[self.source] = str(self.obstacle)
            return False
        if self.notes.caution == NO_REGIONS:
            self.notes.obstacles[self.source] = f"{self.source}: it changes a library's object"
        if self.loop in self.notes.unrollable or self.notes.caution == NO_REGIONS:
            self.failures = _MOST_PEELED + 1
        if self.failures > _MOST_PEELED:
            return False
        count = self._count()
        if type(count) is int:
            is_nest = any(
                k != self.header and k in self.loop.members for k in self.frame.graph.loops
            )
            if count <= (1 if is_nest else _FEW_STEPS):
                return False
        elif is_open or count is not None:
            return True
        elif not self._patience and (self.notes.caution or not trace_state.is_for_jit):
            self._patience = self._affordable()  # the values may well end it soon
        recorded = len(self.path.trace.equations) - self._recorded
        return 8 * recorded + self.steps >= 8 * self._patience

    def _count(self) -> Any:
        """How many steps are left at most: an int, a traced int, or `None` for a `while`."""
        if self.walk is None:
            return None
        count = self.walk.remaining()
        if type(count) is int and count > ENDLESS // 2:
            return None
        if self.notes.caution and isinstance(count, TracedArray):
            value_if_known(count.operand)
            return self.walk.remaining()
        return count

    def _affordable(self) -> int:
        """How many operations are better unrolled than rolled."""
        options = current_options()
        if self.notes.caution:
            return options.many_operations
        return options.most_unrolled if trace_state.is_for_jit else options.most_interpreted

    def _may_unroll(self, count: Any) -> bool:
        is_compiled = trace_state.is_for_jit or self.path.is_repeated
        is_inner = self.notes.open_loops > 1 and is_compiled and not self.notes.caution
        return type(count) is int and not (is_inner and count > _MOST_INNER_STEPS)

    def _rolled(self, heads: list[State], is_open: bool) -> list[State] | None:
        """The states after the loop, unless it is better unrolled."""
        self.notes.has_regions = True
        count, options = self._count(), current_options()
        is_counted, is_first = type(count) is int, not self._patience

        def is_short(size: Size) -> bool:
            cost = (
                size.equations if trace_state.is_for_jit and not self.notes.caution else size.work
            )
            return self._may_unroll(count) and count * cost <= self._affordable()

        known = self.notes.step_sizes.get(self.loop)
        if is_first and known is not None and is_short(known):
            self._patience = options.many_operations
            return None
        outputs, spared = self.notes.outputs, self.notes.spared
        with Roll(self, heads, count, may_peel=not self.failures) as roll:
            for trial, size in enumerate(roll.trials()):
                self.notes.step_sizes[self.loop] = size
                inner, self.notes.spared = self.notes.spared - spared, spared
                if is_first and (is_short(size) or (not trial and self._is_window(roll, size))):
                    self._patience = options.many_operations
                    return None
            # An inner loop that has become array code is no part of `size`.
            work = max(size.work, inner) * (count if is_counted else 1)
            if is_first and not is_open and (count is None or is_counted):
                # What plain numbers alone decide stays plain, so that Python can use it freely.
                most = options.most_interpreted if self.path.is_repeated else options.most_plain
                if roll.is_plain() and work <= most:
                    self._patience = options.most_interpreted
                    return None
            if self.notes.outputs > outputs and not self.path.is_repeated:
                is_long = not is_counted or count * size.work > options.many_operations
                if not (is_long and (trace_state.is_for_jit or is_open)):
                    self.failures = _MOST_PEELED
                    raise RegionError("it prints or logs")
            is_affordable = is_first and is_counted and work <= options.many_operations
            # The interpreter takes longer over a step than Python does.
            may_be_interpreted = roll.is_plain() or not trace_state.is_for_jit
            states = roll.bind(
                is_compiled=may_be_interpreted and not self.path.is_repeated,
                is_doubtful=is_affordable and not is_open and roll.may_overflow(),
            )
        if states is None:
            self._patience = options.most_operations
        else:
            self.notes.spared += work
        return states

    def _is_window(self, roll: Roll, rolled: Size) -> bool:
        """Whether the steps are few, and small once their counters are known, as a stencil's are.

        Slices at known places fuse with what is around them, so they get twice the usual room.
        """
        room = self._affordable()
        if not self._may_unroll(roll.count) or roll.count > min(_WIDEST_WINDOW, room):
            return False
        if (size := roll.unrolled_size()) is None:
            return False
        return roll.count * size.work <= room * (2 if size.work < rolled.work else 1)

    def step(self, heads: list[State], enter: Any) -> list[State]:
        """From the head of the loop to its next visit, or out of the loop."""
        frame = self.frame
        frame.entries[~self.header], depth, frame.depth = enter, frame.depth, 0
        try:
            return frame.advance([each.moved(~self.header) for each in heads], self.loop.fence)
        finally:
            frame.depth = depth

    def _enter(self, state: State) -> list[State]:
        """Take an item, but only where there is one: reading it may raise."""
        if self.walk is not None and state.slots[self.slot] is _HAS_ITEM:
            with attributed_to(self.source):
                item = self.walk.ahead()(0)
            for part in self.walk.parts():
                part.move_to(part.position + 1)
            return [self.with_item(state.moved(state.block, self.slot, self.walk), item)]
        if self.iterator is not None and state.slots[self.slot] is not self.iterator:
            raise RegionError("its iterator is lost")  # Python would crash, as it does not check
        if self.walk is None or type(count := self.walk.remaining()) is int:
            return self.frame.run_block(state.moved(self.header))
        with attributed_to(self.source):
            ask = value_if_known if self.failures > _MOST_PEELED else value_if_visible
            ready = state.moved(state.block, self.slot, _HAS_ITEM)
            return fork(count > 0, ready, self.exhausted(state), ask)

    def with_item(self, state: State, item: Any) -> State:
        body = self.block.successors[0]
        return state.moved(body, self.frame.graph.blocks[body].stack[-1], item)

    def exhausted(self, state: State) -> State:
        return state.moved(self.block.successors[1], self.slot)

    def _left(self, states: list[State]) -> list[State]:
        return [self.without_iterator(each) for each in states]

    def without_iterator(self, state: State) -> State:
        """Out of the loop, its iterator is only waiting to be popped."""
        is_out = state.block != self.header and self.iterator is not None
        is_held = is_out and state.slots[self.slot] is self.iterator
        return state.moved(state.block, self.slot) if is_held else state
