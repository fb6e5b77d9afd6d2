"""Keeping the state around a function sound, however often tracing runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ...control.fingerprint import fingerprint
from ...ir import Operand, Program, Trace, TracingError, current_source, evaluate, prune, value_of
from ...ir.trace import outside_traces
from ..guards import Effect, Log, note_speculation
from ..guards.places import Contents
from ..tracer.paths import current_path
from ..tracer.state import state
from .copies import Copies, mark_arguments
from .escapes import Escapes

if TYPE_CHECKING:
    from .stage import Arguments, Staged


class StateError(TracingError):
    """One program cannot stand for the function, because of what that does to state."""

    def __init__(self, message: str, effect: Effect | None = None) -> None:
        super().__init__(message)
        self.effect = effect


def traced_once(transform: str) -> contextlib.AbstractContextManager[None]:
    """Inside the block, what is staged stands for any number of calls by `transform`."""
    return state.having(repeater=transform)


class StateKeeper:
    """Follows one staging of a function. Traced values that it stores become numbers, or raise."""

    def __init__(self, log: Log | None = None, *, passed: Arguments | None = None) -> None:
        """`jit` gives its own log, and the arguments whose containers it rebuilds."""
        self._repeater, self._passed = state.repeater, passed
        self.log = log or self._new_log()
        self.pending: Escapes | None = None
        self.stores: set[str] = set()  # the names of the places that were given traced values
        self._refusal: StateError | None = None
        self._program: tuple[Program, list[Operand]] | None = None  # for the pending values
        self._runs = 0
        self._is_outermost, self._is_called_directly = not state.logs, current_path() is not None

    def _new_log(self) -> Log:
        if self._repeater is not None:
            return Log(repeats=True, on_effect=self._refuse)
        return Log(follows_calls=any(log.follows_calls for log in state.logs))

    def staged(self, stage: Callable[[], Staged]) -> Staged:
        """Call `stage`, which does each run of the function inside `running`."""
        if self._refusal is not None:  # `jit` has a better way to try again than our caller
            raise self._refusal
        self.pending, self._program, self._runs = None, None, 0
        try:
            staged = self._logged(stage)
            if self._repeater is not None or self._runs > 1:
                self._require_steady(staged, stage)
            elif self.pending is not None and self._program is not None:
                self.pending.deliver(evaluate(*self._program))
        except BaseException as error:
            self._clean_up(error)
            raise
        return staged

    def _clean_up(self, error: BaseException) -> None:
        """Undo what the plain call would not have done. One path may have misled the next."""
        if self.pending is not None:
            self.pending.discard()
        change = self.log.changed_state() if self._runs > 1 else None
        if isinstance(error, TracingError) or self._runs > 1:
            self.log.undo()
        is_for_jit = any(log.keeps for log in (self.log, *state.logs))
        if is_for_jit and isinstance(error, StateError):
            self._refusal = StateError(str(error), error.effect)
        elif is_for_jit and change is not None and isinstance(error, Exception):
            self._refusal = self._error(change)
            raise self._refusal from error

    def _logged(self, stage: Callable[[], Staged]) -> Staged:
        if self._repeater is not None:
            note_speculation()
        with self.log.active(), state.having(repeater=None):
            return stage()

    def _require_steady(self, staged: Staged, stage: Callable[[], Staged]) -> None:
        """A change is harmless only if later runs make none and do the same, as with a cache."""
        self._drop_pending()
        if self.log.effect is not None:
            self._refuse(self.log.effect)
        if (change := self._changed_state()) is None:
            return
        if self.log.keeps:
            self._refuse(change)
        first, self.log = self.log, self._new_log()
        try:
            again = self._logged(stage)
            self._drop_pending()
            is_alike = fingerprint(again.program) == fingerprint(staged.program)
            if self._changed_state() or not is_alike or again.captured != staged.captured:
                self.log.undo()
                self._refuse(change)
        finally:
            self.log = first

    def _changed_state(self) -> Effect | None:
        """Appending counts too, if the enclosing function made the list and so may read it."""
        for place in self.log.places.values() if state.logs and not self.log.keeps else ():
            if isinstance(place, Contents) and id(place.container) not in state.logs[0].outside:
                place.is_whole = True
        return self.log.changed_state()

    @contextlib.contextmanager
    def running(self, trace: Trace, fun: Any, arguments: Arguments) -> Iterator[None]:
        """Around one run of the function, which has been given tracers for the trace's inputs."""
        if self._runs and (path := current_path()) is not None and not path.given:
            self._start_again()
        self._runs += 1
        if self._runs > 1:
            self._drop_pending()
            note_speculation()
        self.log.mark(getattr(fun, "__name__", "self"), fun)
        mark_arguments(self.log, trace, *arguments)
        copies = None if self._passed is None else Copies(self._passed, arguments)
        try:
            yield
        except BaseException as error:
            self._after_error(trace, error)
            raise
        if copies is not None:
            copies.write_back(self.log)

    def _start_again(self) -> None:
        """Tracing has failed, and tries another way. So far the function is not to have run."""
        if self.pending is not None:
            self.pending.discard()
        self.pending, self._runs = None, 0
        if not self.log.undo() or self.log.effect is not None:
            self._refuse(self.log.effect or Effect(current_source(), "changes state"))

    def finish(self, trace: Trace, origins: Sequence[Any]) -> list[Operand]:
        """After a run that returned. Gives what the program must put out besides its result."""
        escapes = self.pending = Escapes(self.log, trace)
        self.stores = escapes.names
        is_known = all(x is not None and not callable(x) for x in origins)
        if not escapes.operands:
            self.pending = None
        elif self._repeater is not None or self.log.keeps:
            self._drop_pending()
        elif self._passed is not None:
            return escapes.operands
        elif not is_known:  # as in a rule, which the plain call does not run at all
            escapes.discard()
            self.pending = None
        elif self._is_outermost:
            _deliver_values(escapes)
            self.pending = None
        elif escapes.effect is None or not self._is_called_directly:
            # Only garbage holds them, or the caller is one like `checkpoint`, with its own trace.
            self._drop_pending()
        else:
            program, captured = trace.finish(escapes.operands)
            self._program = prune(program), [*captured, *origins]
        return []

    def _after_error(self, trace: Trace, error: BaseException) -> None:
        """The plain call would leave what it had stored by then. Else all goes back as it was."""
        escapes = Escapes(self.log, trace)
        is_plain = isinstance(error, Exception) and not isinstance(error, TracingError)
        if is_plain and self._is_outermost and escapes.operands and not self.log.keeps:
            with contextlib.suppress(Exception):  # a value may be unknown, or raise in its turn
                _deliver_values(escapes)
                return
        escapes.discard()
        if escapes.effect is not None and is_plain and self.log.keeps:
            self._refuse(escapes.effect)

    def _drop_pending(self) -> None:
        escapes, self.pending = self.pending, None
        if escapes is not None:
            escapes.discard()
            if escapes.effect is not None:
                self._refuse(escapes.effect)

    def _refuse(self, effect: Effect) -> NoReturn:
        raise self._error(effect)

    def _error(self, effect: Effect) -> StateError:
        if self._repeater is None:
            cause = "it is traced apart from its caller, before its values are known"
            fix = "Pass the state in as an argument, and return the new one."
        else:
            cause = f"{self._repeater} traces it just once, however often it is to run"
            fix = (
                "Keep the state in the arguments and the result, as in a loop's carry. Draw random "
                "numbers and take batches beforehand, and pass them in."
            )
        message = f"{effect.source}: the function {effect.what}, but {cause}. {fix}"
        return StateError(message, effect)


def _deliver_values(escapes: Escapes) -> None:
    values = [value_of(x) for x in escapes.operands]
    with outside_traces():
        escapes.deliver(values)
