"""Telling ties that cancel from true kinks, by the slopes along one line through the point.

If those on its two sides differ, the kink is true and keeps its convention. If they agree with the
chain rule's, that is right. Either way no limit is needed, and the call stays in its kernel.
"""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff import jvp_program
from ..control.loops import INDEX
from ..control.scan import Steps, scan
from ..ir import Operand, Program, TracingError, evaluate, record
from ..primitives import Term
from ..primitives.elementwise import where
from .approach import UP, nudged, without_checks
from .findings import any_of, anywhere, either
from .witnesses import holds_solver

# These are powers of the precision.
_STEP = 0.7
_STEP_AT_ZERO = 1.75  # zero gives no scale, and on a small one a curve looks like a kink
_SAFE_STEP = 0.5  # one that rounding does not swallow
_ERROR = 0.5  # the least error of the chain rule that counts, relative to the slopes
_GAP = 0.2  # the least gap between the sides that makes a kink, relative to that error

_BLUR = 16  # of many ties that last, a long step may gain or lose one in so many by chance
_MOST_ROOM = 1e-8  # over a longer step, a curve may look like a kink


def cancellation(counted: Program, live: tuple[bool, ...]) -> Program:
    """The program that tells whether the chain rule may have missed a slope.

    `counted` gives the function's results and then a count of its ties. The new program takes the
    same inputs, and then that count at the point and a long step away.
    """
    forward, types = _forward(counted, live), [*counted.input_types, INDEX, INDEX]
    if forward is None:
        return record(lambda *_: [np.array(True)], types)
    floats = [*compress(counted.inputs, live), *forward.outputs[len(counted.outputs) :]]
    eps = max(float(np.finfo(x.dtype).eps) for x in floats)

    def test(*operands: Operand) -> list[Operand]:
        inputs, (here, there) = operands[:-2], map(Term, operands[-2:])
        is_blurred = abs(here - there) * _BLUR < there
        steps = _steps(here, is_blurred, eps)
        moves = {k: _move(Term(inputs[k]), k) for k in compress(range(len(live)), live)}

        def moved(k: int, side: Operand) -> Operand:
            x = Term(inputs[k])
            step = where(x == 0, *(_like(each, inputs[k]) for each in steps))
            point: Operand = (x + _like(side, inputs[k]) * step * moves[k]).operand
            return point

        def along(_: list[Operand], rows: list[Operand]) -> list[Operand]:
            point = [moved(k, rows[0]) if k in moves else x for k, x in enumerate(inputs)]
            results = evaluate(forward, point + [x.operand for x in moves.values()])
            return results[len(counted.outputs) - 1 :]

        sides = np.array([-1.0, 0.0, 1.0])
        ties, *slopes = map(_rows, scan(along, [], [sides], Steps.fixed(len(sides))))
        is_missed = any_of(anywhere(_is_missed(x, eps)) for x in slopes)
        # Rounding may swallow the steps. It also decides how many sums of the same terms tie.
        is_stuck = ties[0] + ties[2] > np.minimum(3 * there, here + there - 1)
        return [either(is_missed, (is_stuck & (here != there) & ~is_blurred).operand)]

    return record(test, types)


def _steps(ties: Any, is_blurred: Any, eps: float) -> tuple[Operand, Operand]:
    """The step from zero, and the relative step from any other value."""
    ties, is_blurred = (Term(p.convert(x.operand, np.float64)) for x in (ties, is_blurred))
    # Counts that differ by chance cannot show that a step was lost to rounding, so none may be.
    least = is_blurred * eps**_SAFE_STEP
    # A step of fewer roundings than there are ties would leave some of them in place by chance.
    room = np.minimum(ties * eps, _MOST_ROOM)
    return (least + eps**_STEP_AT_ZERO).operand, (least + room + eps**_STEP).operand


def _forward(program: Program, live: tuple[bool, ...]) -> Program | None:
    """Its `jvp`, if it has one that can be run and is exact, which a solver's is not."""
    if holds_solver(program):
        return None
    try:
        forward = jvp_program(without_checks(program), live).program
    except TracingError:
        return None
    is_barred = any(x.traits.opaque or x.name == "pullback" for x in forward.primitives)
    return None if is_barred else forward


def _move(x: Any, seed: int) -> Any:
    move = nudged(x, UP, seed, 1) - x
    return where(np.isfinite(move), move, 0)


def _like(number: Operand, x: Operand) -> Any:
    return Term(p.broadcast(p.reshape(p.convert(number, x.dtype), (1,) * x.ndim), x.shape))


def _rows(stack: Operand) -> list[Any]:
    rows = (p.slice_along(stack, 0, range(k, k + 1)) for k in range(stack.shape[0]))
    return [Term(p.reshape(row, stack.shape[1:])) for row in rows]


def _is_missed(slopes: list[Any], eps: float) -> Operand:
    down, chained, up = slopes
    error, gap = abs((up + down) / 2 - chained), abs(up - down)
    size = abs(down) + abs(chained) + abs(up)
    is_settled = (error <= eps**_ERROR * size) | (gap > eps**_GAP * error) | ~np.isfinite(chained)
    mask: Operand = (~is_settled).operand
    return mask
