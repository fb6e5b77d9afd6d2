"""Telling ties that cancel from true kinks, by the one-sided slopes along a line through the point.

If the first is the chain rule's, that is right. If the two differ, the kink is true and keeps its
convention. Either way no limit is needed, and the call stays in its kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..control.loops import INDEX
from ..control.scan import Steps, scan
from ..ir import Operand, Program, TracingError, evaluate, memoized
from ..ir.flags import Flags
from ..primitives import Term
from ..primitives.elementwise import where
from ..primitives.ties import point_p
from .approach import UP, nudged, without_checks
from .findings import Flag, any_of, anywhere, either, when
from .one_sided import one_sided_jvp
from .witnesses import holds_solver

_LEAST_ERROR, _ROUNDINGS = 2**-36, 128  # an error of the chain rule exceeds both, relatively
_STEP = 0.38  # as a power of eps: it parts the tangents at a turning point, and crosses few kinks
_GAP = 0.2  # the least gap between the sides that makes a kink: this power of eps times that error


@memoized
def one_sided(function: Program, live: Flags) -> Program | None:
    """Its `one_sided_jvp`, if it has one that can be run and is exact, which a solver's is not."""
    if holds_solver(function):
        return None
    try:
        forward = one_sided_jvp(without_checks(function), live)
    except TracingError:
        return None
    is_barred = any(x.traits.opaque or x.name == "pullback" for x in forward.primitives)
    return None if is_barred else forward


def direction_at(point: Sequence[Operand]) -> list[Operand]:
    moves = (nudged(Term(x), UP, seed, 1) - Term(x) for seed, x in enumerate(point))
    return [where(np.isfinite(x), x, 0).operand for x in moves]


def cancellation(
    function: Program,
    live: Flags,
    inputs: Sequence[Operand],
    direction: Sequence[Operand],
    chained: Sequence[Operand],
    measure: Callable[[list[Operand]], list[Operand]],
) -> list[Operand]:
    """Whether the chain rule has missed a slope, and whether a tie is left that may hide one.

    `chained` is its slopes along the `direction`, to compare with the `measure` of the one-sided.
    """
    forward = one_sided(function, live)
    assert forward is not None
    eps = max(float(np.finfo(x.dtype).eps) for x in (*direction, *chained))
    no, is_nested = p.zeros(INDEX._replace(dtype=np.dtype(bool))), point_p in forward.primitives

    def run(side: Operand, step: Operand) -> list[Operand]:
        tangents = [(_like(side, x) * Term(x)).operand for x in direction]
        moves = iter(_like(step, x) * Term(x) for x in tangents)
        point = [_moved(x, next(moves)) if on else x for x, on in zip(inputs, live, strict=True)]
        count, *slopes = evaluate(forward, point + tangents)
        pairs = zip(measure(slopes), chained, strict=True)
        return [count, *(p.convert((_like(side, x) * Term(x)).operand, y.dtype) for x, y in pairs)]

    def stage(carry: list[Operand], row: list[Operand]) -> list[Operand]:
        (is_open, is_unsure, count), (side, step) = map(Term, carry), row
        is_away = Term(step) != 0
        is_due = where(is_away, count > 0, is_open) & ~is_unsure
        idle = [p.zeros(INDEX), *chained]
        found, *slopes = when(is_due.operand, lambda: run(side, step), idle)
        # Undecided ties do no harm if they last. No step moves the point of an inner derivative.
        ends = Term(found) > 0 if is_nested else is_away & (Term(found) != count)
        errors = any_of(anywhere(_errs(*pair, eps)) for pair in zip(slopes, chained, strict=True))
        is_open = where(is_away, is_open, Term(either(errors, no)))
        return [is_open.operand, (is_unsure | ends).operand, found, *slopes]

    # One loop, so that it is compiled once: each side at the point, and then a step away.
    rows = [np.array([1.0, 1, -1, -1]), np.array([0, eps**_STEP] * 2)]
    start = [(~Term(no)).operand, no, p.zeros(INDEX)]
    _, is_unsure, _, *stacks = scan(stage, start, rows, Steps.fixed(4))
    triples = ((_row(x, 0), _row(x, 2), y) for x, y in zip(stacks, chained, strict=True))
    return [either(any_of(anywhere(_is_missed(*x, eps)) for x in triples), no), is_unsure]


def _moved(x: Operand, move: Any) -> Operand:
    moved: Operand = where(move == 0, Term(x), Term(x) + move).operand  # which keeps a zero's sign
    return moved


def _like(number: Operand, x: Operand) -> Any:
    return Term(p.broadcast(p.reshape(p.convert(number, x.dtype), (1,) * x.ndim), x.shape))


def _row(stack: Operand, k: int) -> Operand:
    return p.reshape(p.slice_along(stack, 0, range(k, k + 1)), stack.shape[1:])


def _errs(slope: Operand, chained: Operand, eps: float) -> Flag:
    x, y = Term(slope), Term(chained)
    is_close = abs(x - y) <= max(_LEAST_ERROR, _ROUNDINGS * eps) * abs(y)
    return (~is_close & np.isfinite(y)).operand


def _is_missed(up: Operand, down: Operand, chained: Operand, eps: float) -> Flag:
    mean = (Term(up) + Term(down)) / 2
    is_kink = abs(Term(up) - Term(down)) > eps**_GAP * abs(mean - Term(chained))
    return (Term(_errs(mean.operand, chained, eps)) & ~is_kink).operand
