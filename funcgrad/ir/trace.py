"""The trace stack, and `bind`, through which every operation is recorded or run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .dims import ArrayType
from .dtypes import is_complex
from .errors import TracingError
from .program import Equation, Operand, Primitive, Program, Var, type_of
from .recording import recording
from .source import current_source

Origin = Var | np.ndarray[Any, Any] | Callable[[], np.ndarray[Any, Any]]


class EscapedTracerError(TracingError):
    """A traced value was used outside the trace that it belongs to."""


def current_trace() -> Trace | None:
    return recording.trace


class Trace:
    """Records a program. While it is the innermost one entered, `bind` appends to it."""

    def __init__(
        self, on_bind: Callable[[list[Equation]], None] | None = None, part_of: Trace | None = None
    ) -> None:
        self.on_bind = on_bind  # is shown the equations after each new one
        self._part_of = part_of
        self.inputs: list[Var] = []
        self.equations: list[Equation] = []
        self.captures: dict[Var, Var] = {}  # variable of an enclosing trace -> our input for it
        self.origins: dict[Var, Origin] = {}  # what an input stands for, where that is known
        self.values: dict[Var, np.ndarray[Any, Any]] = {}  # computed on demand by `value_of`
        self.ranges: dict[Var, tuple[int, int]] = {}  # what Python ints are known to stay within
        self.checked = 0  # how many equations `value_of` has searched for effects
        self._producers: dict[Var, Equation] = {}
        self._indexed = 0
        self.outer: Trace | None = None

    def __enter__(self) -> Trace:
        self.outer, recording.trace = recording.trace, self
        return self

    def __exit__(self, *exception: object) -> None:
        recording.trace, self.outer = self.outer, None
        # Variables point back here, so a finished program must not pin the values it saw.
        self.captures, self.origins, self.values, self._producers = {}, {}, {}, {}
        self.inputs, self.equations, self.ranges = [], [], {}

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Like entering it, except that more can be recorded after the block."""
        self.__enter__()
        try:
            yield
        finally:
            recording.trace, self.outer = self.outer, None

    @contextlib.contextmanager
    def in_front(self) -> Iterator[None]:
        """Inside the block `bind` appends to this active trace, and not to those within it."""
        inner, recording.trace = recording.trace, self
        try:
            yield
        finally:
            recording.trace = inner

    @property
    def home(self) -> Trace:
        """The trace of the whole function, if this records one of its loops or branches."""
        return self._part_of or self

    @property
    def is_active(self) -> bool:
        """Whether this thread is inside the trace."""
        trace = recording.trace
        while trace is not None and trace is not self:
            trace = trace.outer
        return trace is self

    def new_input(self, type: ArrayType, origin: Origin | None = None) -> Var:
        """Add an input. With an `origin`, `value_of` can compute what depends on it.

        A callable origin is called only when the value is needed, so its owner learns of it.
        """
        var = Var(type, self)
        self.inputs.append(var)
        if origin is not None:
            self.origins[var] = origin
        return var

    def adopt(self, operand: Operand) -> Operand:
        """The operand as this trace sees it: a variable from outside becomes an input."""
        if not isinstance(operand, Var) or operand.trace is self:
            return operand
        if operand not in self.captures:
            require_live(operand)
            self.captures[operand] = Var(operand.type, self)
            self.origins[self.captures[operand]] = operand
        return self.captures[operand]

    def producer(self, var: Var) -> Equation | None:
        """The equation that computes `var`, or `None` for an input."""
        for equation in self.equations[self._indexed :]:
            self._producers.update(dict.fromkeys(equation.outputs, equation))
        self._indexed = len(self.equations)
        return self._producers.get(var)

    def finish(self, outputs: Iterable[Operand]) -> tuple[Program, list[Var]]:
        """The program, and the outer variables it captured, which are its leading inputs."""
        results = tuple(self.adopt(output) for output in outputs)
        inputs = (*self.captures.values(), *self.inputs)
        return Program(inputs, tuple(self.equations), results), list(self.captures)


def require_live(var: Var) -> None:
    if var.trace is None or not var.trace.is_active:
        if var.trace is not None and var.trace.home.is_active:
            raise EscapedTracerError(
                f"{current_source()}: a traced value ({var.type}) was computed in a long loop or "
                "in a branch on a traced value, and left it inside something that no program can "
                "hold, such as a function or a library's object. Carry the numbers out in a "
                "variable, and make that object afterwards."
            )
        raise EscapedTracerError(
            f"{current_source()}: a traced value ({var.type}) was used after the function that "
            "it belongs to had returned, or on another thread. Return it from the transformed "
            "function (has_aux=True carries extras) instead of storing it outside."
        )


def bind(primitive: Primitive, *operands: Operand, **params: Any) -> Any:
    """Apply a primitive: record it in the innermost trace or, outside any, run it with NumPy."""
    trace = recording.trace
    if trace is None:
        for operand in operands:
            if isinstance(operand, Var):
                require_live(operand)
        return run(primitive, operands, params)

    operands = tuple([trace.adopt(operand) for operand in operands])
    inferred = primitive.infer(*[type_of(operand) for operand in operands], **params)
    types = inferred if primitive.multiple_results else [inferred]
    if primitive.traits.refuses_complex and any(is_complex(x.dtype) for x in (*operands, *types)):
        raise TracingError(
            f"{current_source()}: {primitive} is not supported for complex values. Write this step "
            "with the real and imaginary parts, or call it through pure_callback."
        )
    outputs = [Var(type, trace) for type in types]
    trace.equations.append(Equation(primitive, operands, tuple(outputs), params, current_source()))
    if trace.on_bind is not None:
        trace.on_bind(trace.equations)
    return outputs if primitive.multiple_results else outputs[0]


def run(primitive: Primitive, arrays: Sequence[Any], params: Any) -> Any:
    """Evaluate a primitive on arrays, outside every trace and, like a kernel, without warnings."""
    outer, recording.trace = recording.trace, None
    try:
        with np.errstate(all="ignore"):
            result = primitive.evaluate(*arrays, **params)
    finally:
        recording.trace = outer
    return [np.asarray(x) for x in result] if primitive.multiple_results else np.asarray(result)


@contextlib.contextmanager
def outside_traces() -> Iterator[None]:
    """Inside the block `bind` runs its primitive, and no enclosing trace's variable is live."""
    outer, recording.trace = recording.trace, None
    try:
        yield
    finally:
        recording.trace = outer


def record(function: Callable[..., Iterable[Operand]], types: Iterable[ArrayType]) -> Program:
    """Record a function of operands that captures no variable."""
    with Trace() as trace:
        program, captured = trace.finish(function(*[trace.new_input(type) for type in types]))
    assert not captured, "a closed function captured a variable"
    return program
