"""Telling ties that cancel from true kinks, by the one-sided slopes along a line through the point.

If the first is the chain rule's, that is right. If the two differ, the kink is true and keeps its
convention. Either way no limit is needed, and the call stays in its kernel.

Where the tangents leave a tie undecided, and it ends nearby, the slopes a short way off stand in.
On a small scale a curve looks like a kink over a long step, and rounding spoils a short one, so
those must agree at two lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..control.loops import INDEX
from ..control.scan import Steps, scan
from ..ir import Operand, Program, TracingError, evaluate, memoized
from ..ir.flags import Flags
from ..primitives import Term
from ..primitives.elementwise import where
from ..primitives.ties import point_p
from .approach import fine_steps, without_checks
from .families import possible_findings
from .findings import any_of, anywhere, when
from .line import SIDES, like, moved, moves_at, row_of
from .motion import as_mask
from .one_sided import one_sided_jvp
from .witnesses import holds_solver

_LEAST_ERROR, _ROUNDINGS = 2**-36, 128  # an error of the chain rule exceeds both, relatively
_STEEPER = 64  # the most that a gap may change by between the steps, as that of a logarithm does

# These are powers of the precision.
_GAP = 0.2  # the least gap between the sides that makes a kink, relative to the chain rule's error
_FAR = 0.38  # a step that parts the tangents at a turning point, and crosses few other kinks
_NEAR = 0.88
_FAR_ERROR = 0.5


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
    """Between equal and relative changes, so that no input's slope drowns those of the others."""
    return [x.operand for x in moves_at(point, power=0.5)]


def favouring_the_faint(direction: Operand, slope: Operand) -> Operand:
    """Inputs come in any units. All now add the same, but far less than those without a slope."""
    share = abs(Term(p.scale(direction, slope)))
    least = fine_steps(float(np.finfo(share.operand.dtype).eps))[0]
    weight = where(share > least, least / share, 1)
    return p.scale(p.convert(weight.operand, direction.dtype), direction)


def cancellation(
    function: Program,
    live: Flags,
    inputs: Sequence[Operand],
    direction: Sequence[Operand],
    chained: Sequence[Operand],
    measure: Callable[[list[Operand]], list[Operand]],
) -> list[Operand]:
    """Whether the chain rule has missed a slope, a tie may hide one, it errs, and ties end.

    `chained` is its slopes along the `direction`, to compare with the `measure` of the one-sided.
    """
    forward = one_sided(function, live)
    assert forward is not None
    eps = max(float(np.finfo(x.dtype).eps) for x in (*direction, *chained))
    least = max(_LEAST_ERROR, _ROUNDINGS * eps)
    no, is_nested = as_mask(None), point_p in forward.primitives
    moves = moves_at([*compress(inputs, live)])

    def run(side: Operand, step: Operand, step_at_zero: Operand) -> list[Operand]:
        point, left = list(inputs), iter(moves)
        for k, x in compress(enumerate(inputs), live):
            length = where(Term(x) == 0, like(step_at_zero, x), like(step, x))
            point[k] = moved(x, like(side, x) * length * next(left))
        tangents = [(like(side, x) * Term(x)).operand for x in direction]
        count, *slopes = evaluate(forward, point + tangents)
        pairs = zip(measure(slopes), chained, strict=True)
        return [count, *(p.convert((Term(x) / like(side, x)).operand, y.dtype) for x, y in pairs)]

    def stage(carry: list[Operand], row: list[Operand]) -> list[Operand]:
        (errs, ends, above, below), (side, step, _) = map(Term, carry), map(Term, row)
        is_up, is_here, is_far = side > 0, step == 0, step == eps**_FAR
        is_asked, is_left = is_up | errs, Term(no) if is_nested else above + below > 0
        is_due = ends | (is_asked & (is_here | (is_far & is_left)))
        count, *slopes = when(is_due.operand, lambda: run(*row), [p.zeros(INDEX), *chained])
        ends = ends | (is_due & is_far & (Term(count) != where(is_up, above, below)))
        above, below = (
            where(is_here & is_own, Term(count), old)
            for is_own, old in ((is_up, above), (~is_up, below))
        )
        found = _any(_errs(Term(x), Term(y), least) for x, y in zip(slopes, chained, strict=True))
        errs = where(is_here & is_up, found, errs)
        return [x.operand for x in (errs, ends, above, below)] + slopes

    # One loop over the sides and the steps, so that the program is compiled once.
    steps = ([0, eps**_FAR, near] for near in (eps**_NEAR, fine_steps(eps)[0]))
    rows = [np.tile(SIDES, 3), *(np.repeat(x, 2) for x in steps)]
    start = [no, no, p.zeros(INDEX), p.zeros(INDEX)]
    errs, ends, above, below, *stacks = scan(stage, start, rows, Steps.fixed(6))
    lines = [
        [_Line(row_of(x, k), row_of(x, k + 1), Term(y), eps) for k in (0, 2, 4)]
        for x, y in zip(stacks, chained, strict=True)
    ]
    is_missed = _any(here.errs(least) & ~here.is_kinked for here, _, _ in lines)
    if is_nested:  # no step moves the point of an inner derivative
        return [is_missed.operand, (Term(above) + Term(below) > 0).operand, errs, no]
    is_unsure = _any(~_is_settled(far, near, least) for _, far, near in lines)
    if possible_findings(function, live, (True,) * len(function.outputs)).pole:
        # Well below its scale, the slope of a guarded 0/0 cancels to zero, just as the guard's is.
        is_unsure = is_unsure | ~_any(far.up != far.chained for _, far, _ in lines)
    errs_nearby = Term(ends) & _any(far.errs(eps**_FAR_ERROR) for _, far, _ in lines)
    found = is_missed & ~Term(ends), is_unsure & Term(ends), Term(errs) | errs_nearby
    return [*(x.operand for x in found), ends]


class _Line(NamedTuple):
    """The slopes on both sides of the point, and the chain rule's at it."""

    up: Any
    down: Any
    chained: Any
    eps: float

    @property
    def gap(self) -> Any:
        return abs(self.up - self.down)

    @property
    def mean(self) -> Any:
        """Weighted so that a curve cancels."""
        return (self.down * SIDES[0] - self.up * SIDES[1]) / (SIDES[0] - SIDES[1])

    @property
    def is_kinked(self) -> Any:
        return self.gap > self.eps**_GAP * abs(self.mean - self.chained)

    def errs(self, least: float) -> Any:
        return _errs(self.mean, self.chained, least)


def _errs(slope: Any, chained: Any, least: float) -> Any:
    return ~(abs(slope - chained) <= least * abs(chained)) & np.isfinite(chained)


def _is_settled(far: _Line, near: _Line, least: float) -> Any:
    is_steady = (near.gap < _STEEPER * far.gap) & (far.gap < _STEEPER * near.gap)
    is_kink = far.is_kinked & near.is_kinked & is_steady
    return is_kink | ~(far.errs(far.eps**_FAR_ERROR) | near.errs(least))


def _any(masks: Iterable[Any]) -> Any:
    return Term(as_mask(any_of(anywhere(x.operand) for x in masks)))
