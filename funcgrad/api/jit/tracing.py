"""The two ways in which `jit` traces: for any values, and for those of one call."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

from ...frontend.guards import Effect, Guard, Log
from ...frontend.guards.live import LiveArrays
from ...frontend.staging.boundary import Template
from ...frontend.staging.signature import Question, Signature
from ...frontend.staging.state_keeper import StateError, StateKeeper
from ...frontend.staging.transformed import Function
from ...frontend.tracer import from_operand, to_operand
from ...frontend.tracer.ownership import is_made_while_tracing
from ...frontend.tracer.state import state
from ...ir import Operand, Program, Trace, TracingError, Var, current_source, current_trace
from .reuse import Kernels


class Entry(NamedTuple):
    """What one trace of a jitted function gave."""

    program: Program
    result: Template
    specialised: dict[Question, int]  # the answers that it holds for
    captured: tuple[Operand, ...]  # outer tracers and live arrays, which lead the program's inputs
    guard: Guard
    is_lasting: bool  # it does not depend on an enclosing trace
    obstacle: Effect | None  # why it holds for this call only

    def captured_operands(self) -> list[Operand]:
        """For a call now. An enclosing trace takes the live arrays as if it had captured them."""
        if current_trace() is None:
            return list(self.captured)
        for array in self.captured:
            if not isinstance(array, Var) and not is_made_while_tracing(array):
                for log in state.logs:
                    log.mark("an array that a jitted function captures", array)
        return [x if isinstance(x, Var) else to_operand(x) for x in self.captured]


class Interruption(BaseException):
    """Stops a trace before it does what cannot be undone. The user's handlers let it pass."""


def interrupt(_: Effect) -> NoReturn:
    raise Interruption


def trace_for_any_values(
    fun: Function, given: Signature, log: Log | None = None, *, is_for_jit: bool = True
) -> Entry:
    """Raises `StateError`, with all state as it was, if only the call's own values will do."""
    log = log or Log(keeps=True, on_effect=interrupt)
    with Trace() as trace, state.having(is_for_jit=is_for_jit, repeater=None):
        live = LiveArrays(trace, log)
        try:
            with state.having(live=live):
                staged, specialised = given.stage(fun, StateKeeper(log, passed=given.arguments))
            live.finish()
        except Interruption:
            if log.effect is None:  # it is meant for an enclosing `jit`
                raise
            _give_up(log, log.effect)
        except StateError as error:
            _give_up(log, error.effect)
        except Exception:
            if log.is_speculative and (change := log.changed_state()) is not None:
                _give_up(log, change)
            raise
    change, guard = log.changed_state(), log.guard()
    if log.is_speculative and change is not None:
        _give_up(log, change)
    if change is None and not guard.holds():
        change = Effect(current_source(), f"changes {guard.change()}")
    captured = tuple(live.arrays.get(var, var) for var in staged.captured)
    is_lasting = not log.meets_tracers and not any(isinstance(x, Var) for x in captured)
    obstacle = change or log.unwatched
    return Entry(staged.program, staged.result, specialised, captured, guard, is_lasting, obstacle)


def _give_up(log: Log, effect: Effect | None) -> NoReturn:
    assert effect is not None
    problem = f"{effect.source}: the function {effect.what}"
    fix = "Pass the state in as an argument, and return the new one."
    if not log.undo():
        raise TracingError(f"{problem}, and has to be traced again from the start. {fix}") from None
    raise StateError(f"{problem}, so no one program can stand for it. {fix}", effect) from None


def call_with_values(
    fun: Function, given: Signature, kernels: Kernels
) -> tuple[Any, Effect | None]:
    """Run the function once, along the path of the plain call. Also tells what it did to state."""
    with state.having(is_for_jit=True, repeater=None, live=None):
        keeper = StateKeeper(log := Log(), passed=given.arguments)
        staged, _ = given.stage(fun, keeper, with_values=True)
    escapes, count = keeper.pending, staged.result.array_count
    try:
        outputs = kernels.run(staged.program, given.operands)
    except BaseException:
        if escapes is not None:
            escapes.discard()
        raise
    if escapes is not None:
        escapes.deliver(outputs[count:])
    result = staged.result.fill(from_operand(x, fresh=True) for x in outputs[:count])
    stored = None if escapes is None else escapes.effect
    return result, log.effect or stored or log.changed_state() or log.unwatched
