"""Looking at the program that a function becomes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..frontend.staging.signature import Signature
from ..frontend.staging.transformed import Function, Transformed
from ..ir import TracingError, current_source, evaluate


def trace(fun: Function) -> Function:
    """The function that traces `fun` as `jit` would, and gives a program to print or call.

    >>> import numpy as np
    >>> program = trace(lambda x: np.sin(x) * x)(np.ones(3))
    >>> print(program)
    program(a: f64[3]):
      b: f64[3] = sin(a)
      c: f64[3] = multiply(b, a)
      return c
    >>> program(np.zeros(3))
    array([0., 0., 0.])
    """
    return Transformed(trace, TracedProgram, fun)


class TracedProgram:
    """A program. Calling it runs NumPy, on arguments like those that it was traced with."""

    def __init__(self, fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        given = Signature(args, kwargs)
        self._key = given.key
        self._staged, self._specialised = given.stage(fun)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, staged = Signature(args, kwargs), self._staged
        if given.key != self._key or any(given.value(k) != n for k, n in self._specialised.items()):
            raise TracingError(
                f"{current_source()}: these arguments differ from those that the program was "
                "traced with, in nesting, shape, dtype or a static value. Trace the function "
                "again with them."
            )
        return staged.results(evaluate(staged.program, [*staged.captured, *given.operands]))

    def __repr__(self) -> str:
        return repr(self._staged.program)
