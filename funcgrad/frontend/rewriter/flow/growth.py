"""What grows from step to step of a loop: the room in a list, and the choices of a number."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....ir import Failure, TracingError, Var
from ...tracer.mixed_numbers import Choice, Choices
from ...tracer.values import value_if_known
from .iterators import ENDLESS
from .plan import Guess
from .states import State

_GUESS_FACTOR = 16


class OutOfRoomError(TracingError):
    """A loop took more steps than its lists had room for. Tracing it again gives them more."""


@dataclass(frozen=True, repr=False)
class _Full(Failure):
    guess: Guess = field(compare=False)
    steps: int

    def exception(self) -> Exception:
        self.guess.steps = max(self.guess.steps, self.steps * _GUESS_FACTOR)
        return super().exception()


def require_room(result: Var) -> None:
    """Run the loop that was just recorded, if it can be, and take it back if a list overflows.

    Without `jit`, nothing else would trace it again.
    """
    try:
        value_if_known(result)
    except OutOfRoomError:
        assert result.trace is not None
        result.trace.equations.pop()
        raise
    except Exception:  # the user's own, which the run will raise in its turn
        return


class Room(NamedTuple):
    """Bounds on a list's length."""

    least: int
    most: int
    is_exact: bool = False  # the least is the length
    when_full: Failure | None = None


class LoopShape:
    """What the templates of a loop's head need to know of it, and of its latest trial."""

    may_shrink = False  # whether arrays of different lengths share a template
    is_last = False  # whether the template is for the end of the last step

    def __init__(
        self,
        most_steps: Callable[[], int | Guess],
        guess: Callable[[], Guess],
        is_counted: bool,
        where: str,
    ) -> None:
        self._most_steps, self._guess = most_steps, guess
        self._is_counted, self._where = is_counted, where
        self._guessed: dict[Hashable, Room] = {}
        self.starts: Sequence[State] = ()
        self.ends: Sequence[State] = ()
        self.last: dict[Hashable, Room] = {}  # after all steps, by the way to the list

    def room(self, path: Hashable, states: Sequence[State], rooms: Sequence[Room]) -> Room:
        """Bounds for the start of any step, from those in each of the states."""
        if self.is_last:
            return self.last.get(path) or widest(rooms)
        if len(self.starts) > 1:
            return self._guessed_room(path, rooms)
        pairs = list(zip(states, rooms, strict=True))
        starts, ends = (
            [x for each, x in pairs if each in kind] for kind in (self.starts, self.ends)
        )
        first = widest(
            [x for each, x in pairs if each not in (*self.starts, *self.ends)] or starts or ends
        )
        if not starts or not ends:
            return first._replace(is_exact=False)
        fewest, most = widest(ends).least - starts[0].least, widest(ends).most - starts[0].most
        steps, failure = (
            self._most_steps() if most > 0 else 1,
            first.when_full or widest(ends).when_full,
        )
        if isinstance(steps, Guess):
            failure, steps = self._failure(steps, steps.steps), steps.steps
        elif fewest < 0 or fewest == most:
            steps = self._most_steps() if self._is_counted else steps
        assert isinstance(steps, int)
        is_exact = self._is_counted and fewest == most and first.is_exact
        # It may be far below zero, since an outer loop needs the change that this one makes.
        least = first.least + (steps * fewest if self._is_counted else ENDLESS * min(fewest, 0))
        self.last[path] = Room(
            least, first.most + steps * (most if is_exact else max(most, 0)), is_exact, failure
        )
        lowest = first.least if fewest >= 0 else least
        return Room(lowest, first.most + (steps - 1) * max(most, 0), False, failure)

    def choices(
        self, found: Choices, states: Sequence[State], parts: Sequence[Choices], dtype: Any
    ) -> Choices:
        """Those for the start of any step, from those in each state. They settle in few trials."""
        if not found.is_mixed:
            return Choices(frozenset(map(Choice, found.kinds)))
        pairs = list(zip(states, parts, strict=True))
        starts = [x for each, x in pairs if each in self.starts]
        if not starts:
            return found
        if any(x.is_mixed for x in starts):
            return found.forgetting(found.each.difference(*(x.each for x in starts)), dtype)
        # The trial did not know the first value. The next one will show if a step makes others.
        heads = [x for each, x in pairs if each not in (*self.starts, *self.ends)]
        if not heads:
            return found
        first = Choices.union(heads, dtype)
        vague = {Choice(kind) for kind in first.kinds} - first.each
        return Choices(found.each - vague | first.each, found.joins, first.is_rounded)

    def _guessed_room(self, path: Hashable, rooms: Sequence[Room]) -> Room:
        """With several variants, no end tells which start it grew from. So the run checks."""
        self.last.clear()
        known, guess, steps = self._guessed.get(path), self._guess(), self._most_steps()
        steps = guess.steps + (0 if isinstance(steps, Guess) else steps)
        failure = known.when_full if known else self._failure(guess, steps)
        before = [x.most + steps for x in rooms if x.when_full is not failure]
        most = max([known.most if known else steps, *before])
        self._guessed[path] = Room(-ENDLESS, most, False, failure)
        return self._guessed[path]

    def _failure(self, guess: Guess, steps: int) -> Failure:
        message = (
            f"{self._where}: a list outgrew the room for {steps:,} steps of this loop. "
            "Trace the function again, as jit does by itself, and it will have more."
        )
        return _Full(OutOfRoomError, message, guess, steps)


def widest(rooms: Sequence[Room]) -> Room:
    least, most = min(x.least for x in rooms), max(x.most for x in rooms)
    is_exact = all(x.is_exact and x.least == least for x in rooms)
    return Room(least, most, is_exact, next((x.when_full for x in rooms if x.when_full), None))
