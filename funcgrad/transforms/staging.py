"""The one place where a user's function is called on tracers and becomes a program."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import tree
from ..ir import (
    ArrayType,
    Operand,
    Program,
    Trace,
    TracingError,
    Var,
    attributed_to,
    current_source,
)
from ..ir.trace import Origin
from ..ir.unrolling import UnrollWatch
from ..tracing import from_operand, is_weak, to_operand
from ..tracing.redirection import redirect
from .boundary import Template, separate
from .transformed import Function, name_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]

_HOLD_NO_ARRAYS = (str, bytes, int, range, slice, enum.Enum, np.dtype)


class Input(NamedTuple):
    """What one traced argument stands for."""

    type: ArrayType
    weak: bool = False
    origin: Origin | None = None  # with one, Python can branch on the value


@dataclass(frozen=True)
class Staged:
    program: Program  # (captured, inputs) -> (arrays of the result, arrays of the aux)
    captured: list[Var]  # variables of enclosing traces that the function closed over
    result: Template
    aux: Template | None
    values: dict[Var, np.ndarray[Any, Any]]  # those that Python's decisions needed
    weak: tuple[bool, ...]  # which arrays of the result are Python scalars

    @property
    def result_types(self) -> list[ArrayType]:
        return self.program.output_types[: self.result.array_count]

    def results(self, outputs: Sequence[Operand]) -> Any:
        return self.result.results(outputs[: self.result.array_count])

    def extras(self, outputs: Sequence[Operand]) -> tuple[Any, ...]:
        """`(aux,)` with `has_aux`, else `()`."""
        return () if self.aux is None else (self.aux.results(outputs[self.result.array_count :]),)


def stage(
    fun: Function,
    inputs: Sequence[Input],
    arrange: Callable[[list[Any]], Arguments],
    *,
    has_aux: bool = False,
) -> Staged:
    """Trace `fun` on the arguments that `arrange` makes of one tracer for each input."""
    with Trace(UnrollWatch()) as trace, attributed_to(None):
        tracers = [
            from_operand(trace.new_input(type, origin), weak=weak, writable=False)
            for type, weak, origin in inputs
        ]
        arguments = arrange(tracers)
        returned = _call(fun, arguments)
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TracingError(
                f"{current_source()}: with has_aux=True, {name_of(fun)} must return a pair "
                f"(result, aux), but it returned {tree.flatten(returned)[1]}, where * is a leaf."
            )
        parts = [separate(part) for part in (returned if has_aux else [returned])]
        for _, template in parts:
            _refuse_opaque_results(fun, template, arguments)
        program, captured = trace.finish([to_operand(x) for arrays, _ in parts for x in arrays])
        aux = parts[1][1] if has_aux else None
        scalars = tuple(map(is_weak, parts[0][0]))
        return Staged(program, captured, parts[0][1], aux, trace.values, scalars)


def _call(fun: Function, arguments: Arguments) -> Any:
    args, kwargs = arguments
    try:
        return redirect(fun)(*args, **kwargs)
    except (TypeError, ValueError) as error:
        # When converting a tracer fails, as in `array[i] = t`, NumPy raises its own vaguer error.
        if type(error) in (TypeError, ValueError) and isinstance(error.__cause__, TracingError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise


def _refuse_opaque_results(fun: Function, template: Template, arguments: Arguments) -> None:
    """An unknown object that the function made may hide tracers, which could never be used."""
    for position, leaf in template.statics.items():
        if isinstance(leaf, _HOLD_NO_ARRAYS) or callable(leaf):
            continue
        if not any(leaf is given for given in tree.leaves(arguments)):
            raise TracingError(
                f"{current_source()}: {name_of(fun)} returned a {type(leaf).__name__} as "
                f"{template.structure.paths('result')[position]}, which is neither an array nor "
                "a container of them. Make it a dataclass, or use funcgrad.tree.register."
            )
