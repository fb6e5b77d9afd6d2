"""`try` around operations that raise only when the program runs.

A check that a handler would catch is traced as `if not holds: raise`, so that Python itself runs
the handler: at once where the values are known, and else on a path of its own.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from ...ir import Equation, Failure, Program, Trace, TracingError, evaluate
from ...ir.source import is_users_file
from ...ir.trace import run
from ...primitives.check import check_p
from .array import TracedArray
from .errors import IntegerOverflowError
from .except_clauses import may_catch
from .overrides import dispatch
from .regions import current_region
from .state import state
from .values import decide, value_if_known

T = TypeVar("T")
_MOST_FAILURES = 24  # on one path, as of a `while True` that adds jitter until Cholesky works
Catcher = Callable[[type[Exception]], bool]


class Handlers:
    """Those of one function that is being traced, and of the functions that it calls."""

    def __init__(self, *, may_fork: bool) -> None:
        self.may_fork, self.has_forked = may_fork, False
        self.managers: list[Catcher] = []  # the `with` blocks that may swallow an exception
        self._failures = 0
        self._outermost: FrameType | None = None

    def would_catch(self, kind: type[Exception]) -> bool:
        if issubclass(kind, IntegerOverflowError | TracingError):
            return False
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._outermost:
            if is_users_file(frame.f_code.co_filename) and may_catch(frame, kind):
                return True
            frame = frame.f_back
        return any(catches(kind) for catches in self.managers)

    @contextlib.contextmanager
    def watching(self, trace: Trace, caller: FrameType) -> Iterator[None]:
        """Inside the block, `caller` runs the function, which records into `trace`."""
        earlier, self._outermost, self.managers = trace.on_bind, caller, []

        self._failures = 0

        def on_bind(equations: list[Equation]) -> None:
            if earlier is not None:
                earlier(equations)
            if equations[-1].has_effect:
                self.raise_if_caught(equations)

        trace.on_bind = on_bind
        try:
            with state.having(handlers=self):
                yield
        finally:
            trace.on_bind, self._outermost = earlier, None

    def raise_if_caught(self, equations: list[Equation]) -> None:
        """Raise now what the latest equation would raise in the run, if a handler waits for it."""
        equation = equations[-1]
        caught = {kind for kind in _raised_by(equation) if self.would_catch(kind)}
        if not caught:
            return
        equations.pop()
        may_fork = self.may_fork and self._failures < _MOST_FAILURES
        values = [value_if_known(x) for x in equation.operands]
        if all(value is not None for value in values):
            run(equation.primitive, values, equation.params)
        elif may_fork and equation.primitive is check_p:
            self.has_forked = True
            if not decide(dispatch(np.all, TracedArray.holding(equation.operands[0])).operand):
                self._failures += current_region() is None  # a region is traced many times
                raise equation.params["failure"].exception()
        elif may_fork and equation.primitive.traits.call:
            evaluate(equation.params["program"], equation.operands)  # for its checks alone
        else:
            equation = _refusing(equation, caught)
        if equation.outputs or equation.primitive is not check_p or not may_fork:
            equations.append(equation)


def _raised_by(equation: Equation) -> set[type[Exception]]:
    if equation.primitive is check_p:
        return {equation.params["failure"].kind}
    inner = (each for program in equation.subprograms() for each in program.equations)
    return {kind for each in inner for kind in _raised_by(each)}


def _refusing(equation: Equation, caught: set[type[Exception]]) -> Equation:
    """The equation with a refusal in place of each exception that would bypass its handler."""

    def changed(param: Any) -> Any:
        if isinstance(param, Failure) and param.kind in caught:
            message = (
                f"{equation.source}: a try around this line cannot catch the "
                f"{param.kind.__name__} that the run raised ({param.message}). Move the try into "
                "the body of the loop or branch, give all its outcomes one shape, or test for the "
                "failure first."
            )
            return Failure(TracingError, message)
        if isinstance(param, Program) and param.has_effect:
            inner = tuple(_refusing(each, caught) for each in param.equations)
            return Program(param.inputs, inner, param.outputs)
        is_programs = type(param) is tuple and param and isinstance(param[0], Program)
        return tuple(map(changed, param)) if is_programs else param

    return equation._replace(params={name: changed(x) for name, x in equation.params.items()})


def with_handlers(stage: Callable[[Handlers], T]) -> T:
    """Stage a function. If its handlers cannot be traced, the run refuses when it needs one."""
    handlers = Handlers(may_fork=True)
    try:
        return stage(handlers)
    except TracingError:
        if not handlers.has_forked:
            raise
    return stage(Handlers(may_fork=False))
