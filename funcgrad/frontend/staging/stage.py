"""The one place where a user's function is called on tracers and becomes a program."""

from __future__ import annotations

import enum
import functools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import tree
from ...ir import (
    ArrayType,
    Operand,
    Program,
    Trace,
    TracingError,
    Var,
    current_source,
    current_trace,
    type_of,
)
from ...ir.trace import Origin
from ..guards import note_joined
from ..guards.accesses import note_tree
from ..rewriter import rewritten
from ..rewriter.branches.merging import Ending, merge
from ..rewriter.branches.raising import Raise
from ..rewriter.identity import Passed, identical
from ..tracer import from_operand, is_weak, to_operand
from ..tracer.conversion import operand_as, result_dtype
from ..tracer.handlers import Handlers, with_handlers
from ..tracer.layout import is_in_c_order
from ..tracer.paths import Path, explore
from ..tracer.state import state
from ..tracer.text import TracedText
from .boundary import Template, separate
from .decisions import decided_ties, repeat_outside
from .state_keeper import StateKeeper
from .transformed import Function, name_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]

_HOLD_NO_ARRAYS = (str, bytes, int, range, slice, enum.Enum, np.dtype)


class Input(NamedTuple):
    """What one traced argument stands for."""

    type: ArrayType
    weak: bool = False
    origin: Origin | None = None  # with one, Python can branch on the value
    given: Any = None  # what the caller passed, for `is`
    in_c_order: bool = True
    writable: bool = False

    @classmethod
    def of(cls, leaf: Any, operand: Operand, origin: Origin | None) -> Input:
        return cls(type_of(operand), is_weak(leaf), origin, leaf, is_in_c_order(leaf))

    def tracer(self, trace: Trace) -> Any:
        var = trace.new_input(self.type, self.origin)
        array = from_operand(var, weak=self.weak, writable=self.writable)
        if not self.in_c_order:
            array.storage.forget_order()
        return array


def were_same(inputs: Sequence[Input], position: int, other: Any) -> bool:
    """Whether the caller passed `other` for an input. An int stands for another input."""
    given = inputs[position].given
    return given is not None and identical(
        given, inputs[other].given if type(other) is int else other
    )


@dataclass(frozen=True)
class Staged:
    program: Program  # (captured, inputs) -> (arrays of the result, arrays of the aux)
    captured: list[Var]  # variables of enclosing traces that the function closed over
    result: Template
    aux: Template | None
    values: dict[Var, np.ndarray[Any, Any]]  # those that Python's decisions needed
    weak: tuple[bool, ...]  # which outputs are Python scalars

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
    is_same: Callable[[int, Any], bool] | None = None,
    keeper: StateKeeper | None = None,
    keeps_ties: bool = False,
) -> Staged:
    """Trace `fun` on the arguments that `arrange` makes of one tracer for each input.

    Where Python branches on a value that is not known, both are called once for each path.
    `is_same` answers `is` on the arguments, in place of `were_same`. A caller that
    `keeps_ties` sees to those of a single path, which otherwise go to the enclosing trace.
    """
    is_same = is_same or functools.partial(were_same, inputs)
    keeper = keeper or StateKeeper()

    def run(handlers: Handlers, trace: Trace) -> Staged:
        tracers = [each.tracer(trace) for each in inputs]
        arguments = arrange(tracers)
        passed = (*state.passed, Passed(tracers, is_same))
        with keeper.running(trace, fun, arguments):
            with handlers.watching(trace, sys._getframe()), state.having(passed=passed):
                returned = _call(fun, arguments)
            outputs, weak, result, aux = _outputs(fun, returned, arguments, has_aux)
        del returned  # or the arrays in it would seem to outlive the trace
        outputs += keeper.finish(trace, [each.origin for each in inputs])
        program, captured = trace.finish(outputs)
        return Staged(program, captured, result, aux, trace.values, weak)

    def all_paths(handlers: Handlers) -> Staged:
        paths = explore(functools.partial(run, handlers), Raise)
        if len(paths) > 1 or not keeps_ties:
            for each in (path.result for path in paths if path.error is None):
                pass_on(each, inputs)
        return paths[0].result if len(paths) == 1 else _merged(paths, inputs, name_of(fun))

    return with_handlers(lambda handlers: keeper.staged(functools.partial(all_paths, handlers)))


def pass_on(staged: Staged, inputs: Sequence[Input]) -> None:
    """An enclosing derivative must know of a tie in a body, and where each piece beside it ends."""
    if current_trace() is None or state.is_in_solver or not staged.values:
        return
    if state.is_beside_tie or decided_ties(staged.program, staged.values):
        origins = [*staged.captured, *(x.origin for x in inputs)]
        repeat_outside(staged.program, staged.values, origins)


def _outputs(
    fun: Function, returned: Any, arguments: Arguments, has_aux: bool
) -> tuple[list[Operand], tuple[bool, ...], Template, Template | None]:
    """The arrays that the function returned, which of them are weak, and how they nest."""
    note_tree(returned)
    if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise TracingError(
            f"{current_source()}: with has_aux=True, {name_of(fun)} must return a pair "
            f"(result, aux), but it returned {tree.flatten(returned)[1]}, where * is a leaf."
        )
    parts = [separate(part) for part in (returned if has_aux else [returned])]
    for _, template in parts:
        _refuse_opaque_results(fun, template, arguments)
    leaves = [x for arrays, _ in parts for x in arrays]
    aux = parts[1][1] if has_aux else None
    return [to_operand(x) for x in leaves], tuple(map(is_weak, leaves)), parts[0][1], aux


def _merged(paths: list[Path], inputs: Sequence[Input], name: str) -> Staged:
    """One program for all paths. Their results are promoted as `np.where` would promote them."""
    returning: dict[Path, Staged] = {path: path.result for path in paths if path.error is None}
    (first, model), *others = returning.items()
    for path, staged in others:
        if not can_merge(model, staged):
            pairs = zip(first.decisions, path.decisions, strict=False)
            parting = next(ours for ours, theirs in pairs if ours.answer != theirs.answer)
            raise TracingError(
                f"{parting.source}: {name} returns {_describe(model)} if this condition is "
                f"{parting.answer}, and {_describe(staged)} if not. Only the run will know which, "
                "so give both the same nesting and shapes, for instance with np.zeros_like."
            )
    columns = list(zip(*map(promotable_outputs, returning.values()), strict=True))
    dtypes = [result_dtype(*column) for column in columns]
    for column, dtype in zip(columns, dtypes, strict=True):
        note_joined(column, dtype)
    types = [
        ArrayType(x.shape, dtype) for x, dtype in zip(model.program.outputs, dtypes, strict=True)
    ]

    def finish(path: Path, outputs: list[Operand]) -> list[Operand]:
        rows = zip(outputs, returning[path].weak, dtypes, strict=True)
        return [operand_as(from_operand(x, weak=weak), dtype) for x, weak, dtype in rows]

    endings: dict[Path, Ending] = {path: path.result for path in paths}
    endings |= {path: staged.program.outputs for path, staged in returning.items()}
    with Trace() as trace:
        variables = [trace.new_input(each.type) for each in inputs]
        program, captured = trace.finish(merge(paths, variables, endings, types, finish))
    weak = tuple(all(map(is_weak, column)) for column in columns)
    return Staged(program, captured, model.result, model.aux, {}, weak)


def promotable_outputs(staged: Staged) -> list[Any]:
    """For each output, something that NumPy promotes as it would the output."""
    pairs = zip(staged.program.outputs, staged.weak, strict=True)
    return [x.dtype.type(0).item() if weak else x.dtype for x, weak in pairs]


def can_merge(first: Staged, second: Staged) -> bool:
    shapes = [[x.shape for x in each.program.outputs] for each in (first, second)]
    return (first.result, first.aux, shapes[0]) == (second.result, second.aux, shapes[1])


def _describe(staged: Staged) -> str:
    types = iter(staged.program.output_types)
    parts = [each.fill(map(str, types)) for each in (staged.result, staged.aux) if each is not None]
    return re.sub(r"'(\w+\[[\d,]*\])'", r"\1", ", ".join(map(repr, parts)))


def _call(fun: Function, arguments: Arguments) -> Any:
    args, kwargs = arguments
    try:
        return rewritten(fun)(*args, **kwargs)
    except (TypeError, ValueError) as error:
        # When converting a tracer fails, as in `array[i] = t`, NumPy raises its own vaguer error.
        if type(error) in (TypeError, ValueError) and isinstance(error.__cause__, TracingError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise


def _refuse_opaque_results(fun: Function, template: Template, arguments: Arguments) -> None:
    """Refuse a new object that is not a tree, since tracers in it would escape the trace."""
    for position, leaf in template.statics.items():
        if isinstance(leaf, TracedText):
            if not leaf.is_known:
                leaf.refuse()
            template.statics[position] = leaf.plain()
        if isinstance(leaf, _HOLD_NO_ARRAYS) or callable(leaf):
            continue
        if not any(leaf is given for given in tree.leaves(arguments)):
            raise TracingError(
                f"{current_source()}: {name_of(fun)} returned a {type(leaf).__name__} as "
                f"{template.structure.paths('result')[position]}, which is neither an array nor "
                "a container of them. Make it a dataclass, or use funcgrad.tree.register."
            )
