"""Running a function again for each outcome of a condition whose sides cannot be joined."""

from __future__ import annotations

import contextlib
import dis
import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ...ir import (
    Equation,
    Operand,
    Source,
    Trace,
    TracingError,
    UnknownValueError,
    Var,
    attributed_to,
    current_source,
    current_trace,
)
from ...ir.hashing import constant_key
from ...ir.source import is_users_file
from ...options import current_options
from .errors import refusal
from .state import state
from .unrolling import NO_REGIONS, LimitError, LoopNotes
from .value_numbering import ValueNumbering

MOST_RUNS, MOST_DECISIONS = 4096, 512

# These mean that tracing failed, so they are raised now and not when a run takes the path.
_NEVER_DEFERRED = (TracingError, UnknownValueError, MemoryError, Warning)
_FIX = """Each outcome of a condition on a traced value is traced apart. Write instead
    y = np.where(condition, a, b)                    # with &, | and ~ for and, or and not
    y = funcgrad.cond(condition, if_true, if_false, x)
    x = funcgrad.while_loop(lambda x: condition, lambda x: next_x, x)    # for a while loop"""


class _AllPathsRaise(str):
    """A note that marks an exception. No class could, since the user's own must be kept."""


class _UnsteadyError(TracingError):
    """Two runs of a function differed before they got different answers."""


class Decision(NamedTuple):
    condition: Operand
    answer: bool
    position: int  # how many equations come before it
    source: Source


class Shown(NamedTuple):
    """A traced value that was formatted as `text`, for want of its value."""

    text: str
    operand: Operand
    render: Callable[[Any], str]


OnError = Callable[[Exception, list[Shown]], Any]


class Path:
    """One run of a function, whose first unknown conditions get the `given` answers."""

    inputs: list[Var]
    captures: dict[Var, Var]
    equations: list[Equation]
    values: dict[Var, Any]

    depth = 0  # how many regions enclose this one
    is_repeated = False  # whether it is in the body of a rolled loop

    def __init__(self, notes: LoopNotes, given: Sequence[bool] = ()) -> None:
        self.notes, self.given = notes, given
        self.trace = Trace(notes.count)
        self.numbering = ValueNumbering(self.trace)
        self.decisions: list[Decision] = []
        self.shown: list[Shown] = []  # since the last decision
        self.has_text = self.has_exported_text = False  # that shows a traced value
        self.result: Any = None
        self.error: Exception | None = None  # with one, `result` is what `on_error` made of it
        self.forks: dict[int, Path] = {}  # the run that answers that decision the other way
        self.refusals: dict[Any, TracingError] = {}  # by the exception that the function caught
        self.copies: dict[int, tuple[list[Any], list[Any]]] = {}  # a list, and what it held then
        self._answers: dict[Hashable, bool] = {}
        self._latest: dict[Source, bool] = {}

    def decide(self, condition: Operand) -> bool:
        number = self.numbering.number(condition)
        if number not in self._answers:
            count, source = len(self.decisions), current_source()
            if count == MOST_DECISIONS:
                raise self._endless()
            # A line keeps its answer, so that a loop with no end of its own is found in one run.
            answer = (
                self.given[count] if count < len(self.given) else self._latest.get(source, True)
            )
            self._answers[number] = self._latest[source] = answer
            position = len(self.trace.equations)
            self.decisions.append(Decision(self.trace.adopt(condition), answer, position, source))
            self.shown = []
        return self._answers[number]

    def run(self, function: Callable[[Trace], Any], on_error: OnError) -> None:
        with self.trace as trace, attributed_to(None), state.having(path=self):
            # The trace lets go of these when it ends.
            self.inputs, self.captures = trace.inputs, trace.captures
            self.equations, self.values = trace.equations, trace.values
            try:
                self.result = function(trace)
                self.check_copies()
            except Exception as error:
                if not self.decisions or isinstance(error, _NEVER_DEFERRED):
                    raise
                if isinstance(error, RecursionError):
                    raise self._endless() from None
                self.error, self.result = error, on_error(error, self.shown.copy())
        self.raise_refusals()
        if len(self.decisions) == MOST_DECISIONS:  # a library may have caught the error
            raise self._endless()

    def check_copies(self) -> list[list[Any]]:
        """Refuse a change to a list that has been copied. Gives those lists, and forgets them."""
        copies, self.copies = self.copies.values(), {}
        for items, held in copies:
            if len(items) != len(held) or not all(map(operator.is_, items, held)):
                raise refusal(
                    "a list is changed while it is an item of a list that a loop fills or goes "
                    "through. Fill it before you store it, or use an array."
                )
        return [items for items, _ in copies]

    def raise_refusals(self) -> None:
        for error in self.refusals.values():
            error.add_note("The function caught this, but the plain call would not have raised.")
            raise error

    def _endless(self) -> TracingError:
        return _too_many(
            self, f"keeps asking about traced values; the limit is {MOST_DECISIONS - 1} conditions"
        )


def current_path() -> Path | None:
    """The run that the innermost trace records, if it is that of a user's function."""
    path = state.path
    return path if path is not None and path.trace is current_trace() else None


def may_mix_types(variable: Hashable, *, has_array: bool = False) -> bool:
    """Whether numbers of different types may become one there. If so, they are taken to."""
    if (path := current_path()) is None:
        return True
    notes = path.notes
    if variable not in notes.typed:
        notes.mixed[variable] = max(notes.mixed.get(variable, 0), notes.open_loops)
        notes.with_arrays.update([variable] if has_array else [])
    return variable not in notes.typed


def need_types(variables: Iterable[Hashable]) -> None:
    """Say that the types that were mixed there matter. If they are few, tracing starts again."""
    if (path := current_path()) is not None:
        path.notes.needed.update(variables)


def doubt_zeros(variables: Iterable[Hashable]) -> None:
    """Say that from here on a zero may have the wrong sign, unless those keep their types."""
    if (path := current_path()) is not None:
        path.notes.signing.update(variables)


def need_arrays() -> None:
    """Say that an array of rank 0 is changed, which a number that stands for it would miss."""
    if (path := current_path()) is not None:
        path.notes.changes_arrays = True


def note_copy(items: list[Any]) -> None:
    """Say that a copy stands for a list from here on, so that the list must stay as it is."""
    if (path := current_path()) is not None and id(items) not in path.copies:
        path.copies[id(items)] = items, items.copy()


def explore(function: Callable[[Trace], Any], on_error: OnError) -> list[Path]:
    """Every path of a function that records into the trace it is given. One at least returns.

    A loop or a join makes traced values of plain ones, and the code after it may need them plain.
    So if tracing fails after one, it starts again with fewer of them.
    """
    errors: list[Exception] = []
    notes, with_mixed_types = LoopNotes(), None
    while notes.caution < NO_REGIONS:
        try:
            paths = _attempt(function, on_error, notes)
            if not (notes.is_spoiled or notes.needs_types):
                return paths
            with_mixed_types = LoopNotes(notes.caution, notes.typed)
        except Exception as error:
            is_too_much = isinstance(error, LimitError | Warning)
            if not (errors and is_too_much):
                errors.append(error)
            is_hopeless = is_too_much or not notes.has_regions
            if is_hopeless and not (notes.is_spoiled or notes.needs_types):
                break
        if notes.is_spoiled:
            errors.clear()
            return _attempt(function, on_error, LoopNotes(NO_REGIONS))
        if notes.needs_types:
            errors.clear()
            notes = LoopNotes(notes.caution, notes.typed | notes.needs_types)
        else:
            notes = LoopNotes(notes.caution + 1, notes.typed)
    if with_mixed_types is not None:  # whose run refuses only where a type turns out to matter
        errors.clear()
        return _attempt(function, on_error, with_mixed_types)
    try:
        raise errors.pop()
    finally:
        errors.clear()  # or its traceback would hold this frame in a cycle


def _attempt(function: Callable[[Trace], Any], on_error: OnError, notes: LoopNotes) -> list[Path]:
    # An enclosing trace keeps the values that one path asks for, so the next may see more.
    if current_trace() is not None:
        with contextlib.suppress(_UnsteadyError):
            return _explore(function, on_error, notes)
    return _explore(function, on_error, notes.anew())


def _explore(function: Callable[[Trace], Any], on_error: OnError, notes: LoopNotes) -> list[Path]:
    paths, returning, most_paths = [Path(notes)], 0, current_options().most_paths
    pending: deque[tuple[Path, int]] = deque()
    waiting: Counter[Source] = Counter()
    forking: set[Source] = set()  # lines where both answers have led to a return
    paths[0].run(function, on_error)
    while True:
        path = paths[-1]
        returning += path.error is None
        for k in range(len(path.given), len(path.decisions)):
            pending.append((path, k))
            waiting[path.decisions[k].source] += 1
        if returning + sum(waiting[source] for source in forking) > most_paths:
            raise _too_many(path, f"has more than {most_paths} paths, which is the limit")
        if not pending:
            break
        if len(paths) == MOST_RUNS:
            raise _too_many(path, f"has more than {MOST_RUNS} paths, with those that raise")
        parent, k = pending.popleft()
        *before, last = parent.decisions[: k + 1]
        answers = [*(each.answer for each in before), not last.answer]
        path = parent.forks[k] = Path(notes.anew(), answers)
        paths.append(path)
        path.run(function, on_error)
        _require_same_start(parent, path, k)
        waiting[last.source] -= 1
        if parent.error is None and path.error is None:
            forking.add(last.source)
    if not returning:  # an accidental error says more than a deliberate one
        error = min((path.error for path in paths if path.error is not None), key=is_deliberate)
        note = "Every path of the function raises. With your values, it may raise something else."
        error.add_note(_AllPathsRaise(note))
        raise error
    return paths


def is_one_of_several(error: Exception) -> bool:
    """Whether every path raised, so that only values can tell which exception is the right one."""
    return any(isinstance(note, _AllPathsRaise) for note in getattr(error, "__notes__", ()))


def _too_many(path: Path, problem: str) -> TracingError:
    lines = Counter(decision.source for decision in reversed(path.decisions))
    source, why = path.notes.blame(lines.most_common(1)[0][0])
    return LimitError(f"{source}: the function {problem}. {why}\n{_FIX}")


def is_deliberate(error: Exception) -> bool:
    """Whether a `raise` or an `assert` of the user's raised it."""
    last = error.__traceback__
    assert last is not None
    while last.tb_next is not None:
        last = last.tb_next
    code = last.tb_frame.f_code
    is_raise = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and is_users_file(code.co_filename)


def _require_same_start(first: Path, second: Path, k: int) -> None:
    """The two share the equations before decision `k`, so they must have recorded the same."""
    decision = first.decisions[k]
    is_same = len(second.decisions) > k and second.decisions[k].position == decision.position
    if not (is_same and all(map(_alike, first.equations[: decision.position], second.equations))):
        raise _UnsteadyError(
            f"{decision.source}: the function is run once for each outcome of this condition, but "
            "it computed something else on its way here the second time. Pass random numbers and "
            "other changing state in as arguments, or use np.where or funcgrad.cond."
        )


def _alike(first: Equation, second: Equation) -> bool:
    def same(x: Operand, y: Operand) -> bool:
        if isinstance(x, Var) or isinstance(y, Var):
            return type(x) is type(y) and (x.shape, x.dtype) == (y.shape, y.dtype)
        return x is y or constant_key(x) == constant_key(y)

    return first.primitive is second.primitive and all(map(same, first.operands, second.operands))
