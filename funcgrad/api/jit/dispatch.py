"""Compiling a function: one cached program, and one kernel, for each signature."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, overload

from ... import runtime
from ...frontend.rewriter import rewritten
from ...frontend.rewriter.flow.growth import OutOfRoomError
from ...frontend.staging.options import names_in, positions_in
from ...frontend.staging.signature import IsSame, Question, Signature
from ...frontend.staging.state_keeper import StateError
from ...frontend.staging.transformed import Function, Wrapper, name_of
from ...frontend.tracer import from_operand
from ...frontend.tracer.assumptions import AssumptionError
from ...frontend.tracer.paths import is_one_of_several
from ...frontend.tracer.state import state
from ...ir import (
    Program,
    TracingError,
    UnknownValueError,
    current_source,
    current_trace,
)
from ...options import current_options
from ...runtime.call import call, is_jit_disabled
from .fast_path import Caller, write_fast_path
from .retracing import RetraceWatch
from .reuse import Kernels
from .to_numba import to_numba
from .tracing import Entry, call_with_values, trace_for_any_values

_MOST_FAST_PATHS = 8
_MOST_STATEFUL = 64  # signatures that are remembered as needing their values


@contextlib.contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Inside the block, on this thread, jitted functions run as plain Python, for debugging.

    Setting `FUNCGRAD_DISABLE_JIT=1` before importing funcgrad makes that the default.

    >>> with disable_jit():
    ...     jit(print)(1.5)
    1.5
    """
    token = is_jit_disabled.set(disable)
    try:
        yield
    finally:
        is_jit_disabled.reset(token)


@contextlib.contextmanager
def _only_once() -> Iterator[None]:
    """For a call that has changed state, and so cannot be made again in a wary way."""
    try:
        yield
    except AssumptionError as error:
        raise TracingError(*error.args) from None


class Jitted(Wrapper):
    """A function that is traced and compiled once for each signature that it is called with."""

    _is_wary = False

    def __init__(self, fun: Function, argnums: tuple[int, ...], argnames: tuple[str, ...]) -> None:
        super().__init__(jit, fun, static_argnums=argnums, static_argnames=argnames)
        self._static = _static_arguments(fun, argnums, argnames)
        # A key leads to an entry, or to the question whose answer decides next.
        # No lock: threads that race trace the same program, and each store is atomic.
        self._cache: OrderedDict[Hashable, Entry | Question] = OrderedDict()
        self._caller: Caller = self._call
        self._calls: Counter[Program] = Counter()
        self._retraces, self._kernels = RetraceWatch(name_of(fun)), Kernels()
        # For signatures that need their values: how many calls in a row have left state alone.
        self._calm_calls: dict[Hashable, int] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return self._caller(args, kwargs)
            except OutOfRoomError:
                if current_trace() is not None:
                    raise
                self._cache.clear()
                self._caller = self._call
            except AssumptionError:
                if current_trace() is not None or self._is_wary:
                    raise
                break
        return self._wary(*args, **kwargs)

    @functools.cached_property
    def _wary(self) -> Jitted:
        """The same function, traced without assumptions, for the calls that break one."""
        twin = Jitted(self._fun, *self._options.values())
        twin._is_wary = True
        return twin

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_jit_disabled.get():
            return rewritten(self._fun)(*args, **kwargs)
        if state.is_wary and not self._is_wary:
            return self._wary(*args, **kwargs)
        given = Signature(args, kwargs, self._static_in(args))
        try:
            entry = self._resolve(given, patiently=True)
        except StateError:
            entry = None
        except Exception as error:
            if not is_one_of_several(error):
                raise
            try:  # every path raises, and the values tell which exception is the right one
                with disable_jit():
                    rewritten(self._fun)(*args, **kwargs)
            except Exception as actual:
                raise actual from None
            raise
        if entry is None:
            with _only_once():
                return self._call_with_values(given)
        operands = [*entry.captured_operands(), *given.operands]
        if current_trace() is not None:
            results = call(entry.program, operands)
        elif entry.obstacle is not None:
            with _only_once():
                results = self._kernels.run(entry.program, operands)
        else:
            results = call(entry.program, operands)
            self._add_fast_path(entry, args, kwargs)
        return entry.result.fill(map(from_operand, results))

    def _call_with_values(self, given: Signature) -> Any:
        if current_trace() is not None:  # which sees to the state
            return rewritten(self._fun)(*given.arguments[0], **given.arguments[1])
        result, obstacle = call_with_values(self._fun, given, self._kernels)
        calm = 0 if obstacle else self._calm_calls.get(given.key, 0) + 1
        self._calm_calls = dict([*self._calm_calls.items(), (given.key, calm)][-_MOST_STATEFUL:])
        self._retraces.record_unkept(given, obstacle)
        return result

    def _add_fast_path(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Put a fast path first in line on a signature's second call, and whenever calls double.

        Each fast path that fails costs a call a little, so a long line of them is dropped.
        """
        count = self._calls[entry.program] = self._calls[entry.program] + 1
        if count > 1 and count.bit_count() == 1:
            row = getattr(self._caller, "row", 0) % _MOST_FAST_PATHS
            fast_path = write_fast_path(
                (args, kwargs),
                self._static_in(args),
                entry,
                runtime.kernel_for(entry.program),
                self._caller if row else self._call,
            )
            if fast_path is not None:
                vars(fast_path)["row"], self._caller = row + 1, fast_path

    def _static_in(self, args: tuple[Any, ...]) -> set[int | str]:
        return {k + len(args) if isinstance(k, int) and k < 0 else k for k in self._static}

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """The fused loops that these arguments compile to, for printing only: the text may change.

        >>> import numpy as np
        >>> loops = jit(lambda x: np.sum(np.sin(x))).lower(np.ones(100))
        >>> "sin" in str(loops)
        True
        """
        entry = self._resolve(Signature(args, kwargs, self._static_in(args)))
        return runtime.kernel_for(entry.program).lowered

    def to_numba(self, /, *examples: Any) -> Any:
        """A function for `@njit` code, which takes arguments with these shapes and dtypes.

        It has a snapshot of what the function captures, and sees no later change to that.
        Arguments and results are arrays, scalars and tuples of them. Another dtype or rank is a
        Numba `TypingError`. Another shape, or another value of what is static, is a `ValueError`.

        >>> import numba
        >>> import numpy as np
        >>> total = jit(np.sum).to_numba(np.ones(3))
        >>> numba.njit(lambda x: total(x[::2]))(np.arange(6.0))
        6.0
        """
        given = Signature(examples, {}, static := self._static_in(examples))
        if (entry := self._resolve(given)).obstacle is not None:
            entry = self._resolve(given)  # it may only have filled a cache
        return to_numba(self.__name__, entry, examples, static)

    def _resolve(self, given: Signature, *, patiently: bool = False) -> Entry:
        """The entry for a call, traced now if need be.

        A signature that has needed its values is tried again `patiently`: ever more rarely, and
        only while the function leaves state alone, as it does once a cache is full.
        """
        entry = self._look_up(given)
        if entry is not None and entry.guard.holds():
            entry.guard.pass_on()
            return entry
        changed = None if entry is None else self._forget_stale(entry)
        if patiently and self._calm_calls.get(given.key, 1).bit_count() != 1:
            raise StateError("it needed the values of its last call")
        return self._trace(given, changed)

    def _look_up(self, given: Signature) -> Entry | None:
        key = given.key
        try:
            found = self._recall(key)
        except TypeError:
            given.refuse_unhashable()
            raise
        while isinstance(found, int | IsSame):
            try:
                key = key, found, given.value(found)
            except UnknownValueError:
                return None  # tracing will say which line needs the value
            found = self._recall(key)
        return found

    def _recall(self, key: Hashable) -> Entry | Question | None:
        if (found := self._cache.get(key)) is not None:
            with contextlib.suppress(KeyError):  # another thread has just dropped it
                self._cache.move_to_end(key)
        return found

    def _keep(self, key: Hashable, value: Entry | Question) -> None:
        """Beyond a limit the least recently used goes, and its kernel's code with it."""
        self._cache[key] = value
        if len(self._cache) > current_options().most_kept_programs:
            _, dropped = self._cache.popitem(last=False)
            if isinstance(dropped, Entry):
                self._calls.pop(dropped.program, None)

    def _forget_stale(self, found: Entry) -> str | None:
        """Let go of all that was traced with outdated values. Gives the name of one of those."""
        for key, entry in list(self._cache.items()):
            if isinstance(entry, Entry) and not entry.guard.holds():
                self._cache.pop(key, None)
        self._caller, self._calls = self._call, Counter()
        return found.guard.change()

    def _trace(self, given: Signature, changed: str | None) -> Entry:
        with state.having(is_wary=self._is_wary):
            entry = trace_for_any_values(self._fun, given)
        self._calm_calls.pop(given.key, None)
        self._retraces.record_unkept(given, entry.obstacle)
        if entry.is_lasting and entry.obstacle is None:
            key, specialised = given.key, entry.specialised
            for question, answer in specialised.items():
                self._keep(key, question)
                key = key, question, answer
            self._keep(key, entry)
            self._retraces.record(given, specialised, changed)
        return entry


@overload
def jit(
    fun: Function,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Jitted: ...
@overload
def jit(
    *, static_argnums: int | Iterable[int] = (), static_argnames: str | Iterable[str] = ()
) -> Callable[[Function], Jitted]: ...
def jit(fun: Any = ..., *, static_argnums: Any = (), static_argnames: Any = ()) -> Any:
    """Compile a function to one native kernel.

    It is traced again for new shapes, dtypes or nesting, and for new values of what is static:
    leaves that are not numbers or arrays, the arguments that `static_argnums` and
    `static_argnames` pick, and those integers and bools that it uses as a shape, a range or a
    branch. A new value of an array or a float argument never traces it again. A change to a global,
    a closure variable or an attribute that it read does. A function that changes such state, draws
    random numbers or calls what is not known to be pure is traced on every call.

    >>> import numpy as np
    >>> @jit
    ... def moment(x, order):
    ...     return np.mean((x - x.mean()) ** order)
    >>> moment(np.array([1.0, 5.0]), 2)
    np.float64(4.0)
    """
    if fun is ...:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames
        )
    argnums = positions_in("static_argnums", static_argnums)
    return Jitted(fun, argnums, names_in("static_argnames", static_argnames))


def _static_arguments(
    fun: Function, argnums: tuple[int, ...], argnames: tuple[str, ...]
) -> frozenset[int | str]:
    """Positions and keywords, so that an argument is static however it is passed."""
    static: set[int | str] = {*argnums, *argnames}
    if not static:
        return frozenset()
    try:
        parameters = inspect.signature(fun).parameters
    except (TypeError, ValueError):  # some built-in functions have no signature
        return frozenset(static)
    kinds = {each.kind for each in parameters.values()}
    positional = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    unknown: list[int | str] = []
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [name for name in argnames if name not in parameters]
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        count = len(positional)
        unknown += [k for k in argnums if not -count <= k < count]
        static = {k % count if isinstance(k, int) and count else k for k in static}
    if unknown:
        raise ValueError(
            f"{current_source()}: jit was told that argument {unknown[0]!r} is static, but "
            f"{name_of(fun)} takes only ({', '.join(parameters)})."
        )
    pairs = [pair for pair in enumerate(positional) if not static.isdisjoint(pair)]
    return frozenset(static.union(*pairs))
