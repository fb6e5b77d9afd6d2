"""Tracing the branches next to the point, where Python has decided on a tie.

With known values a trace takes only one side of an `if`. At `if c != 0` that side holds for no
other point, so the function is traced again a little way off, and the programs are joined.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from ... import primitives as p
from ...control.cond import cond
from ...ir import (
    Operand,
    Program,
    Trace,
    TracingError,
    UnknownValueError,
    Var,
    evaluate,
    has_derivative,
    prune,
    record,
    value_of,
)
from ...ir.trace import outside_traces
from ...primitives import Term
from ...primitives.linear import subtract_p
from ...primitives.ties import point_p
from ...singular.approach import ACROSS, ACROSS_AND_UP, UP, Direction, following, nudged
from ...singular.families import possible_findings
from ..guards import Effect, Log
from ..tracer import is_weak
from ..tracer.conversion import result_dtype
from ..tracer.operands import convert
from ..tracer.state import state
from .decisions import decided_ties, deciding
from .stage import Input, Staged, can_merge, pass_on, promotable_outputs
from .state_keeper import StateKeeper

_STEPS = 2.0**-26, 2.0**-12  # the second for the ties that rounding or a tolerance keeps
_INEQUALITIES = "less", "less_equal", "greater", "greater_equal"

Stage = Callable[..., Staged]  # `stage`, given all but the inputs and the keeper


class _EffectError(TracingError):
    """The function cannot be run again."""


def stage_around(stage: Stage, inputs: Sequence[Input]) -> Staged:
    """What `stage` gives, for all the points around that of the inputs."""
    staged = stage(inputs, keeper=(keeper := StateKeeper()), keeps_ties=True)
    if _has_decided_on_no_difference(staged) and (missed := _missed(stage, inputs, staged, keeper)):
        pass_on(staged, inputs)
        return missed
    joined = _with_neighbours(stage, inputs, staged, keeper)
    # An enclosing derivative would trace just one piece at each of its own neighbours.
    if not joined or _has_decided_on_captured(staged):
        pass_on(staged, inputs)
    return joined or staged


def _has_decided_on_captured(staged: Staged) -> bool:
    read = deciding(staged.program, staged.values).last_uses
    return any(x in read for x in staged.program.inputs[: len(staged.captured)])


def _with_neighbours(
    stage: Stage, inputs: Sequence[Input], staged: Staged, keeper: StateKeeper
) -> Staged | None:
    if not (ties := decided_ties(staged.program, staged.values)):
        return None
    program = staged.program
    decisions = deciding(program, staged.values).outputs
    live = (False,) * len(staged.captured) + (True,) * len(inputs)
    whole = Program(program.inputs, program.equations, (*program.outputs, *decisions))
    possible = possible_findings(whole, live, (True,) * len(whole.outputs))
    if not (possible.clash or possible.doubt):
        return None
    # Several inequalities cut the space around the point into more pieces than a few calls visit.
    has_corner = sum(count for test, count in ties.items() if test.name in _INEQUALITIES) > 1
    pieces = cache(partial(_pieces, stage, inputs, staged, keeper))
    is_nested = point_p in program.primitives  # the inner point moves in a direction of its own
    needs_all = has_corner or is_nested or len(pieces()) > 2  # an equality may hide a corner
    if needs_all and (everywhere := _without_values(stage, inputs, staged, keeper)):
        return _joined([staged, everywhere], inputs)
    if len(pieces()) == 1:
        return None
    joined = _joined([*pieces(), _undefined(pieces()[-1])] if needs_all else pieces(), inputs)
    return dataclasses.replace(joined, program=following(joined.program))


def _pieces(
    stage: Stage, inputs: Sequence[Input], staged: Staged, keeper: StateKeeper
) -> list[Staged]:
    pieces = [staged]
    for direction in UP, -UP, ACROSS, -ACROSS, ACROSS_AND_UP:  # those from which limits are taken
        for step in _STEPS:
            moved = [_moved(x, direction, seed, step) for seed, x in enumerate(inputs)]
            if not any(_holds_at(piece, moved) for piece in pieces):
                found, _ = _restaged(stage, moved, keeper)
                pieces += [found] if found and _has_same_result(found, staged) else []
                break
    return pieces


def _without_values(
    stage: Stage, inputs: Sequence[Input], staged: Staged, keeper: StateKeeper
) -> Staged | None:
    """Both sides of every branch, as `jit` traces them, if the function allows that."""
    with contextlib.suppress(TracingError):
        found, _ = _restaged(stage, [x._replace(origin=None) for x in inputs], keeper)
        if found and _has_same_result(found, staged):
            return found
    return None


def _undefined(piece: Staged) -> Staged:
    """With NaN for its results and their slopes, so that a limit leaves that side out."""

    def spoilt(*operands: Operand) -> list[Operand]:
        outputs = evaluate(prune(piece.program), operands)
        return [(Term(y) * np.nan).operand if has_derivative(y.dtype) else y for y in outputs]

    return dataclasses.replace(piece, program=record(spoilt, piece.program.input_types))


def _missed(
    stage: Stage, inputs: Sequence[Input], staged: Staged, keeper: StateKeeper
) -> Staged | None:
    """The computation behind a cache of the last call, if that was hit within a tolerance.

    A hit gives numbers with no slope. It shows in that a call nearby stores what it computes.
    """
    for step in _STEPS:
        moved = [_moved(x, UP, seed, step) for seed, x in enumerate(inputs)]
        if not _holds_at(staged, moved):
            found, has_stored = _restaged(stage, moved, keeper)
            if found and has_stored and _has_same_result(found, staged):
                return dataclasses.replace(found, values={})
    return None


def _restaged(
    stage: Stage, inputs: Sequence[Input], first: StateKeeper
) -> tuple[Staged | None, bool]:
    """Run the function from the state that its `first` run found, and leave what that left.

    Also tells whether it stored a traced value in a place where the first run did not.
    """
    left = [(place, place.read()) for place in first.log.changes()]
    first.log.undo()
    log = Log(on_effect=_refuse)
    try:
        with state.having(is_beside_tie=True):
            found = stage(inputs, keeper=(keeper := StateKeeper(log)), keeps_ties=True)
        return found, not keeper.stores <= first.stores
    except TracingError:  # the plain call would go on, so its slope must not be dropped
        raise
    except Exception:  # it is not defined there
        return None, False
    finally:
        log.undo()
        for place, value in left:
            place.write(value)


def _refuse(effect: Effect) -> NoReturn:
    raise _EffectError(
        f"{effect.source}: the function {effect.what}, so it cannot be run again. Its derivative "
        "needs that, because it branches on a tie, such as `if c != 0` where c is 0. Do this step "
        "outside it, or select with np.where."
    )


def _has_decided_on_no_difference(staged: Staged) -> bool:
    """Whether a decision read the difference from a plain value, and that was exactly zero."""
    for equation in staged.program.equations if staged.values else ():
        if equation.primitive is subtract_p and equation.outputs[0] in staged.values:
            gap = staged.values[equation.outputs[0]]
            is_plain = not all(isinstance(x, Var) for x in equation.operands)
            if is_plain and gap.dtype.kind in "fc" and not gap.any():
                return True
    return False


def _agreement(staged: Staged, operands: Sequence[Operand]) -> Operand:
    """Whether all of Python's decisions come out as they did."""
    decisions = deciding(staged.program, staged.values)
    agrees: Any = Term(np.array(True))
    for var, answer in zip(decisions.outputs, evaluate(decisions, operands), strict=True):
        assert isinstance(var, Var)
        same = (Term(answer) == Term(staged.values[var])).operand
        agrees = agrees & Term(p.reduce(same, "minimum", tuple(range(same.ndim))))
    return agrees.operand


def _moved(x: Input, direction: Direction, seed: int, step: float) -> Input:
    def value() -> Any:
        assert x.origin is not None and not callable(x.origin)
        at = Term(value_of(x.origin))
        with outside_traces():
            return nudged(at, direction, seed, step).operand

    try:
        return x._replace(origin=value())
    except UnknownValueError:  # so no decision has read it
        return x


def _holds_at(staged: Staged, moved: Sequence[Input]) -> bool:
    given = [*staged.program.inputs[: len(staged.captured)], *(x.origin for x in moved)]
    arrays: list[Any] = [staged.values.get(x) if isinstance(x, Var) else x for x in given]
    with outside_traces():
        return bool(_agreement(staged, arrays))


def _has_same_result(first: Staged, second: Staged) -> bool:
    """In nesting and shapes. A formula for one point is often a literal of another dtype."""
    outlines = [(x.result, [type.shape for type in x.result_types]) for x in (first, second)]
    return outlines[0] == outlines[1]


def _joined(pieces: Sequence[Staged], inputs: Sequence[Input]) -> Staged:
    """The first piece whose decisions hold, or else the last, promoted as under `jit`."""
    first = pieces[0]
    is_alike = all(can_merge(first, each) for each in pieces)  # or `aux` is the first's alone
    count = len(first.weak) if is_alike else first.result.array_count
    columns = [*zip(*(promotable_outputs(each)[:count] for each in pieces), strict=True)]
    dtypes = [result_dtype(*column) for column in columns]

    def outputs(piece: Staged) -> list[Operand]:
        return evaluate(prune(piece.program), [*piece.captured, *variables])

    def own(piece: Staged) -> list[Operand]:
        return list(map(convert, outputs(piece), dtypes))

    def results(piece: Staged, *others: Staged) -> list[Operand]:
        if not others:
            return own(piece)
        holds = _agreement(piece, [*piece.captured, *variables])
        return cond(holds, [partial(results, *others), partial(own, piece)])

    with Trace() as trace:
        variables = [trace.new_input(x.type) for x in inputs]
        rest = [] if is_alike else outputs(first)[count:]
        program, captured = trace.finish(results(*pieces) + rest)
    weak = (*(all(map(is_weak, column)) for column in columns), *first.weak[count:])
    return dataclasses.replace(first, program=program, captured=captured, values={}, weak=weak)
