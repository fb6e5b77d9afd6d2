"""Running a frame block by block, through every state that a run may be in."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from types import CellType, FunctionType
from typing import Any

from ....ir import Source, TracingError, Var, attributed_to, current_source
from ....ir.source import is_users_file
from ...tracer.ownership import current
from ...tracer.paths import current_path
from ...tracer.regions import UndecidedError, current_region
from ...tracer.values import decide, value_if_known, value_if_visible
from .graph import RETURN, Kind
from .joining import any_of, join, require_not
from .loops import LoopRun
from .plan import FORGOTTEN, Plan, Raised
from .replay import Replay
from .states import State, explore, fork, negated
from .with_blocks import blocks_of, close_blocks

_DEEPEST = 8  # transforms recurse into branches, so longer chains of them are laid out flat

Run = Callable[[list[State]], list[State]]
Fold = Callable[[Any, Any], tuple[Any, Any]]
"""From a total and a generator's next item to the new total, and whether that is the last."""


class Frame:
    """One call of a function. Its methods map the pending states to those that follow."""

    def __init__(
        self,
        plan: Plan,
        namespace: dict[str, Any],
        closure: tuple[CellType, ...],
        fold: Fold | None = None,
    ) -> None:
        self.plan, self.graph, self.closure, self.fold = plan, plan.graph, closure, fold
        self.entries: dict[int, Callable[[State], list[State]]] = {}  # `~header` starts a step
        self._stepper = FunctionType(plan.stepper, namespace, None, None, closure)
        self.depth = 0

    def finish(self, state: State) -> Any:
        """What the function returns, or a generator's total."""
        path = current_path()
        assert path is not None
        blocks, stack = path.notes.open_blocks, self.graph.blocks[state.block].stack
        kept = max(len(blocks) - blocks_of([state.slots[k] for k in stack]), 0)
        try:
            state = self.settle(self.advance([state], {RETURN}))
        finally:
            close_blocks(blocks, kept)  # an error of ours does not pass through the frame
        result = state.slots[self.graph.blocks[RETURN].stack[0]]
        if type(result) is Raised:
            raise result.error
        return current(state.slots[self.plan.total] if self.fold else result)

    def source(self, block: int) -> Source:
        if not is_users_file(self.plan.file):
            return current_source()
        return Source(self.plan.file, self.graph.blocks[block].line)

    def at(self, block: int) -> attributed_to:
        return attributed_to(self.source(block))

    def advance(self, states: list[State], fence: Set[int]) -> list[State]:
        """Run until every state is at the fence."""
        while ready := [each for each in states if each.block not in fence]:
            if len(states) == 1:
                states = self._step(states[0].commit())
            elif self.depth >= _DEEPEST:
                break
            else:
                states = self._split(states, ready, fence)
        return states

    def _split(self, states: list[State], ready: list[State], fence: Set[int]) -> list[State]:
        """Branch on whether the run is in the earliest state. Each side stops where they meet."""
        reach = {each: self._reach(each.block, fence) for each in states}

        def lateness(state: State) -> Any:
            is_ahead = any(state.block in reach[x] for x in states if x.block != state.block)
            return is_ahead, state.block not in self.graph.raising, state.block

        first = min(ready, key=lateness)
        # Nothing is gained by meeting on the way to a raise, or with two iterators for one loop.
        apart = self.graph.raising | self.graph.in_other_fors(
            {max(each.block, ~each.block) for each in states}
        )
        others = set().union(*(reach[each] for each in states if each is not first)) - apart
        return self.branch(
            states,
            [first],
            lambda one: self.advance(self._step(one[0].commit()), fence | others),
            lambda rest: self.advance(rest, fence | (reach[first] - apart)),
        )

    def _reach(self, block: int, fence: Set[int]) -> set[int]:
        return self.graph.reach(
            self.graph.blocks[~block].successors if block < 0 else [block], fence
        )

    def branch(
        self, states: list[State], chosen: list[State], run: Run, otherwise: Run = list
    ) -> list[State]:
        """Apply `run` to the chosen states if the run is in one of them, or else `otherwise`."""
        rest = [each for each in states if each not in chosen]
        if not rest:
            return run(chosen)
        path, block = current_path(), chosen[0].block
        assert path is not None
        source = self.source(max(block, ~block))
        if path.depth or path.notes.caution < 2:
            path.notes.has_regions = True
            self.depth += 1
            try:
                with attributed_to(source):
                    guard = any_of([each.guard for each in chosen])
                    taken = explore(self, chosen, lambda _: run(chosen))
                    if not taken.states:
                        require_not(guard, taken)
                        return rest
                    skipped = explore(self, rest, lambda _: otherwise(rest))
                    return join(self.plan, guard, skipped, taken)
            except (TracingError, RecursionError) as error:
                if current_region() is not None and not self._are_known(states):
                    raise
                path.notes.obstacles[source] = str(error)
            finally:
                self.depth -= 1
        return [self.settle(states)]

    def _are_known(self, states: Sequence[State]) -> bool:
        return all(value_if_known(each.guard) is not None for each in states)

    def settle(self, states: Sequence[State]) -> State:
        """The one state that this path of the function is in. Other paths take the others."""
        if not states:
            raise TracingError("every way through the function raises")
        states = sorted(states, key=lambda each: negated(each.guard) is not None)
        for each in states[:-1]:
            with attributed_to(self._origin(each)):
                if decide(each.guard):
                    return each.commit()
        return states[-1].commit()

    def _origin(self, state: State) -> Source | None:
        """The line of the condition that a state depends on."""
        trace = state.guard.trace if isinstance(state.guard, Var) else None
        producer = trace and trace.producer(state.guard)  # type: ignore[arg-type]
        return producer.source if producer else None

    def _step(self, state: State) -> list[State]:
        if state.block < 0:
            return self.entries[state.block](state)
        if state.block in self.graph.loops:
            return LoopRun(self, state).run()
        return self.run_block(state)

    def run_block(self, state: State) -> list[State]:
        """Run from a certain state to the next block, even if it is at the head of a loop."""
        block = self.graph.blocks[state.block]
        if block.kind is Kind.BRANCH:
            if_false, if_true = block.successors
            condition = state.slots[block.stack[-1]]
            # A count is not specialised on, so that one kernel serves for all.
            ask = value_if_visible if self.graph.decides_count(state.block) else value_if_known
            with self.at(state.block):
                return fork(condition, state.moved(if_true), state.moved(if_false), ask)
        if block.kind is Kind.YIELD:
            assert self.fold is not None
            slot = block.stack[-1]
            with self.at(state.block):
                total, stops = self.fold(state.slots[self.plan.total], state.slots[slot])
                state = state.moved(block.successors[0], slot).moved(
                    block.successors[0], self.plan.total, total
                )
                ended = state.moved(RETURN, self.graph.blocks[RETURN].stack[0])
                return fork(stops, ended, state, value_if_known)
        if (region := current_region()) is None:
            return [self.stepped(state)]
        if block in region.notes.replayed:
            return Replay(self, state).run()
        try:
            with region.answering([]):
                return [self.stepped(state)]
        except UndecidedError as error:
            if error.region is region and error.block is None:
                error.block = block
            raise

    def stepped(self, state: State) -> State:
        """Run a block's instructions."""
        slots, stack = state.slots, self.graph.blocks[state.block].stack
        if any(type(slots[k]) is list for k in stack):  # as a comprehension's is
            slots = tuple(current(x) if k in stack else x for k, x in enumerate(slots))
        return State(*self._stepper(*slots, state.block))

    def raising(self, error: Exception, slots: tuple[Any, ...]) -> State:
        """The state in which the function ends with an exception, for a caller to catch."""
        kept = tuple(x if k in self.plan.cells else FORGOTTEN for k, x in enumerate(slots))
        return State(RETURN, kept).moved(RETURN, self.graph.blocks[RETURN].stack[0], Raised(error))
