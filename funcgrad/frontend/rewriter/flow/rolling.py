"""Tracing a loop's body once, on a state that stands for every step.

Each trial traces the body from a template of the states at the loop's head. The states that come
back are added to the template, until they fit it. Its leaves are then the loop's carry.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .... import control
from .... import primitives as p
from ....control import Steps
from ....control.call import call_p
from ....control.independent import counted_loop
from ....control.nesting import close, types_of
from ....ir import ArrayType, Equation, Operand, TracingError, Var, bind
from ....primitives import Term
from ...tracer.array import TracedArray
from ...tracer.conversion import from_operand, to_operand
from ...tracer.python_numbers import declare_range, range_of
from ...tracer.regions import Region, RegionError
from ...tracer.state import state as trace_state
from ...tracer.values import value_if_known
from .growth import LoopShape, require_room
from .iterators import LOST, Count
from .joining import any_of, finished, guards_of, leaves_of, spares_of
from .leaves import Key
from .overflow import may_overflow, overflows
from .plan import Guess
from .states import CERTAIN, Outcome, State, explore
from .templates import MismatchError, Template
from .variants import describe, templates_for

if TYPE_CHECKING:
    from .loops import LoopRun

_INDEX, _TRUTH = ArrayType((), np.dtype(np.int64)), ArrayType((), np.dtype(bool))
_MOST_TRIALS = 12
_MOST_STEPS = 2**52  # that any run has the time for
_UNKNOWN_STEPS = (1000, 1000, 1)  # by caution: as a last resort, hope that inner loops are short
_MOST_RESERVED = 2**20  # steps, for a loop that may take far fewer


class PeelError(RegionError):
    """The first step is unlike the others, so the loop may roll once that has been taken."""


class KnownCountError(RegionError):
    """The loop may roll now that `jit` has specialised on its count."""


class Size(NamedTuple):
    equations: int  # at any depth
    work: int  # how many of them run


def size_of(equations: Iterable[Equation], unknown_steps: int) -> Size:
    """A loop with no fixed length is taken to run for `unknown_steps`."""
    count = work = 0
    for equation in equations:
        inner = size_of(
            (x for each in equation.subprograms() for x in each.equations), unknown_steps
        )
        is_loop = equation.primitive in (control.scan_p, control.while_p)
        steps = (equation.params.get("length") or unknown_steps) if is_loop else 1
        count, work = count + 1 + inner.equations, work + 1 + inner.work * steps
    return Size(count, work)


@dataclass
class _Trial:
    outcome: Outcome
    counter: Var
    flags: list[Var]  # which of the templates holds
    inputs: dict[Key, Var]
    starts: list[State]  # those that the body was traced from


class Roll:
    """An attempt to roll what is left of a loop. Unless it is bound, it changes nothing."""

    def __init__(self, run: LoopRun, heads: list[State], count: Any, *, may_peel: bool) -> None:
        self._may_peel = may_peel
        self.run, self.heads, self.count, self.plan = run, heads, count, run.frame.plan
        self._item = None if run.walk is None else run.walk.ahead()
        parts = [] if run.walk is None else run.walk.parts()
        self._positions = {part: part.position for part in parts}
        self._overdrawn = run.walk.overdrawn() if run.walk and type(count) is int else []
        self.shape = LoopShape(self._most_steps, self._guess, type(count) is int, str(run.source))
        self.shape.may_shrink = not may_peel
        self.templates = templates_for(self.plan, heads, run.loop.assigns, self.shape)

    def _most_steps(self) -> int | Guess:
        """For the room in a list. `jit` specialises on a count that decides it."""
        if isinstance(self.count, TracedArray):
            if (most := range_of(self.count.operand)[1]) <= _MOST_RESERVED:
                return max(most, 1)
            if value_if_known(self.count.operand) is not None:
                raise KnownCountError("its count is needed")
        if type(self.count) is int:
            return self.count
        return self._guess()

    def _guess(self) -> Guess:
        self.run.notes.has_guessed = True
        return self.plan.guesses[self.run.header]

    def __enter__(self) -> Roll:
        for part in self._positions:
            part.move_to(LOST)
        return self

    def __exit__(self, *exception: object) -> None:
        for part, position in self._positions.items():
            part.move_to(position)

    def trials(self) -> Iterator[Size]:
        """Trace the body until its states have settled. Gives its size each time."""
        for _ in range(_MOST_TRIALS):
            trial = self.trial = self._trace()
            equations = trial.outcome.region.trace.equations
            yield size_of(equations, _UNKNOWN_STEPS[self.run.notes.caution])
            self.ends = [x for x in trial.outcome.states if x.block == self.run.header]
            if not self.ends:
                raise PeelError("its first step is its last")
            self._require_same_items()
            self.shape.starts, self.shape.ends = trial.starts, self.ends
            before = [each.signature for each in self.templates]
            grown = templates_for(
                self.plan, [*trial.starts, *self.heads, *self.ends], (), self.shape
            )
            self.templates = grown
            for template in grown:
                if self._may_peel and set(self.ends).isdisjoint(template.states):
                    raise PeelError(self._difference(template))
            if [each.signature for each in grown] == before:
                is_retyped = len(grown) == 1 and self._narrowed(grown[0], self.ends) is grown[0]
                if self._may_peel and is_retyped:
                    raise PeelError("the dtype of a variable changes")
                return
        raise RegionError(self._difference(self.templates[-1]))

    def _require_same_items(self) -> None:
        lists = {id(part.source) for part in self._positions if type(part.source) is list}
        if any(key in lists for each in self.ends for key in each.writes):
            raise RegionError("the loop changes the list that it goes through")

    def _difference(self, template: Template) -> str:
        states = [template.states[0], *self.heads, *self.ends]
        try:
            Template(self.plan, states)
        except MismatchError as mismatch:
            return describe(self.plan, states, mismatch)
        return "the types of its variables do not settle"

    def _trace(self) -> _Trial:
        made: list[Any] = []

        def body(region: Region) -> list[State]:
            counter, new = region.trace.new_input(_INDEX), region.trace.new_input
            most = self.count if type(self.count) is int else _MOST_STEPS
            if isinstance(self.count, TracedArray):
                most = min(most, range_of(self.count.operand)[1])
            declare_range(counter, 0, max(most - 1, 0))
            flags = [new(_TRUTH) for _ in self.templates]
            inputs = {key: new(key[1]) for key in spares_of(self.templates)}
            guards: list[Any] = flags if len(flags) > 1 else [CERTAIN]
            pairs = list(zip(self.templates, guards, strict=True))
            starts = [template.build(inputs, guard) for template, guard in pairs]
            # The body may change the objects in those, so the next template needs a second set.
            made.clear()  # the body may be traced again
            made.extend(
                [
                    counter,
                    flags,
                    inputs,
                    [each.build(inputs, x, is_inside=True) for each, x in pairs],
                ]
            )
            for place, _ in (pair for each in starts for pair in each.writes.values()):
                region.note_write(place)
            index = from_operand(counter, weak=True)
            ends = self.run.step(starts, lambda state: self._enter(state, index))
            return [self.run.without_iterator(each) for each in ends]

        shared = [each.constants for each in self.templates]
        outcome = explore(self.run.frame, self.heads, body, shared, is_repeated=True)
        return _Trial(outcome, *made)

    def unrolled_size(self) -> Size | None:
        """That of the middle step with its counter known, if it can be traced out of its turn."""

        def body(_: Region) -> list[State]:
            return self.run.step(self.heads, lambda state: self._enter(state, self.count // 2))

        try:
            outcome = explore(self.run.frame, self.heads, body, is_repeated=True)
        except TracingError:
            return None
        return (
            size_of(outcome.region.trace.equations, _UNKNOWN_STEPS[0]) if outcome.states else None
        )

    def _enter(self, state: State, index: Count) -> list[State]:
        if self._item is None:
            return self.run.frame.run_block(state.moved(self.run.header))
        with self.run.frame.at(self.run.header):
            return [self.run.with_item(state, self._item(index))]

    def is_plain(self) -> bool:
        """Whether the loop reads no traced value."""
        from_outside = self.trial.outcome.region.trace.captures
        if from_outside or len(self.heads) > 1:
            return False
        return all(leaf.is_plain for each in self.templates for leaf in each.leaves.values())

    def may_overflow(self) -> bool:
        """Whether a Python int that unrolling would keep exact might pass 64 bits."""
        leaves = {key: leaf for each in self.templates for key, leaf in each.leaves.items()}
        plain = {x for key, x in self.trial.inputs.items() if key in leaves and leaves[key].weak}
        return may_overflow(self.trial.outcome.region.trace.equations, {self.trial.counter, *plain})

    def bind(self, *, is_compiled: bool, is_doubtful: bool) -> list[State] | None:
        """Record the loop, and give the states in which it is left.

        One that `is_doubtful` is not recorded if unrolling would keep an int from overflowing.
        """
        trial, heads = self.trial, self.templates
        states = trial.outcome.states
        exits = templates_for(self.plan, [x for x in states if x.block != self.run.header])
        if self.count is None and not exits:
            raise RegionError("it never ends")
        templates = [*heads, *exits]
        spares = spares_of(templates)
        flagged = templates if len(templates) > 1 else []

        def results() -> list[Operand]:
            trace = trial.outcome.region.trace
            inputs = {key: trial.inputs.get(key) or Var(key[1], trace) for key in spares}
            flags = [*trial.flags, *(Var(_TRUTH, trace) for _ in exits)][: len(flagged)]
            trace.inputs[:] = [trial.counter, *flags, *inputs.values()]
            guards, leaves = guards_of(flagged, states), leaves_of(templates, states, inputs)
            return [(Term(trial.counter) + 1).operand, *guards, *leaves]

        start = [p.zeros(_INDEX), *guards_of(flagged, self.heads)]
        start += leaves_of(templates, self.heads, spares)
        step = finished(trial.outcome, results)
        if is_doubtful:
            (body,), _ = close([lambda carry: step(*carry)], types_of(start))
            notes = self.run.notes
            notes.has_big_ints = notes.has_big_ints or overflows(body, start, self.count)
            if exits or notes.has_big_ints:  # an exit hides the carry from that test
                return None

        def holds(carry: list[Operand]) -> Operand:
            goes_on = any_of(carry[1 : 1 + len(heads)])
            if self.count is None:
                return goes_on
            return (Term(goes_on) & (Term(carry[0]) < Term(to_operand(self.count)))).operand

        def loop(_: Any = None) -> list[Operand]:
            if exits:
                return control.while_loop(holds, lambda carry: step(*carry), start)
            is_fixed = type(self.count) is int
            steps = Steps.fixed(self.count) if is_fixed else Steps(self.count.operand)
            return counted_loop(lambda carry, _: step(*carry), start, [], steps)

        if is_compiled:
            (program,), captured = close([loop], [])
            steps, *outputs = bind(call_p, *captured, program=program)
            if self.run.notes.has_guessed and not trace_state.is_for_jit:
                require_room(steps)
        else:
            _, *outputs = loop()
        operands = dict(zip(spares, outputs[len(flagged) :], strict=True))
        guards = dict(zip(templates, outputs if flagged else [CERTAIN], strict=False))
        if self.count is None or type(self.count) is int:  # so its last step was not its start
            for template in heads:
                guard = guards.pop(template)
                ends = [x for x in template.states if x in self.ends]
                if ends and self.count is not None:
                    guards[self._narrowed(template, ends)] = guard
        elif self.shape.last:  # the lists have had their last step
            last = copy.copy(self.shape)
            last.is_last = True
            guards[Template(self.plan, heads[0].states, (), last)] = guards.pop(heads[0])
        ends = [self._after(each.build(operands, guard)) for each, guard in guards.items()]
        return ends if len(ends) > 1 else [ends[0].where(CERTAIN)]

    def _narrowed(self, template: Template, ends: list[State]) -> Template:
        """The template of the steps' ends alone, which may know more."""
        last = copy.copy(self.shape)
        last.is_last = True
        narrow = Template(self.plan, ends, (), last)
        return narrow if narrow.leaves.keys() <= template.leaves.keys() else template

    def _after(self, state: State) -> State:
        is_counted = state.block == self.run.header and type(self.count) is int
        moved = {
            part.key: (part, start + self.count + (part in self._overdrawn) if is_counted else LOST)
            for part, start in self._positions.items()
        }
        state = self.run.exhausted(state) if state.block == self.run.header else state
        return replace(state, writes=state.writes | moved)
