"""Finding the terms whose kinks cancel, from the slopes of each around the point.

Two measures of a kink are in the same ratio for all kinks along one surface, which
groups the terms. This only proposes them. Whether they are smooth together is then decided as for
any function.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..autodiff import jvp_program
from ..batching.batch import batch_fully
from ..control.scan import Steps, scan
from ..ir import Operand, Program, TracingError, evaluate, memoized
from ..ir.dtypes import is_complex
from ..ir.flags import Flags
from ..primitives import Term
from ..primitives.elementwise import where
from ..primitives.reductions import unreduced
from ..primitives.ties import point_p
from .approach import UP, unsettled
from .findings import anywhere
from .line import SIDES, like, moved, moves_at, row_of
from .terms import terms_of
from .witnesses import calls_back

_ROUNDINGS = 16
# A step, and the weights of two directions: the point, the sides of a line, and two rays that add
# up to it. A median is straight along any line, but its slopes on three rays do not add up.
_RAYS = np.array([[0, 1, 0], [SIDES[0], 1, 0], [SIDES[1], 1, 0], [1, 0, -1], [1, 1, 1]])


class Scale(NamedTuple):
    """A step, and the relative gap that a curve may show over it, as powers of the precision."""

    step: float
    noise: float


SHORT = Scale(0.8, 0.62)
LONG = Scale(0.25, 0.12)  # for a formula that cancels near its pole, or a tie at a turning point


class _Gaps(NamedTuple):
    """Each has a number for each term."""

    first: Operand  # between the slopes on the two sides of a line
    second: Operand  # the sum of those on three rays
    error: Operand  # of the chain rule, along the line
    noise: Operand


@memoized
def term_by_term(function: Program, live: Flags) -> Program | None:
    """The `jvp` with no term moving and then each alone, if there are terms and it can be run."""
    if calls_back(function) or (terms := terms_of(function, live)) is None:
        return None
    try:
        forward = jvp_program(unsettled(terms.program), terms.live)
    except TracingError:
        return None
    if any(x.name == "pullback" for x in forward.program.primitives) or not all(forward.live):
        return None
    by_lane = tuple(k == len(terms.live) - 1 for k in range(len(forward.program.inputs)))
    return batch_fully(forward.program, 1 + len(terms.are_lone), by_lane)


def proposal(function: Program, live: Flags, inputs: Sequence[Operand], scale: Scale) -> list[Any]:
    """Whether some terms have kinks while the chain rule errs in the rest, and two groups of them.

    The first is those that are smooth. The second is the others that may need a limit too.
    """
    each = _measured(function, live, inputs, scale)
    first, second, error, noise = map(Term, each)
    size = abs(first) + abs(second)
    terms = terms_of(function, live)
    assert terms is not None
    is_lone, is_level = Term(np.array(terms.are_lone)), size <= noise
    is_smooth = is_level & ~(is_lone & (abs(error) > noise))

    (a, b), (c, d), (n, m), (s, t) = map(_crossed, (first, second, noise, where(is_level, 0, size)))
    is_pair = abs(a + b) + abs(c + d) <= n + m
    is_group = (abs(a * d - b * c) <= n * t + m * s) & (s * t > 0)
    is_smooth = is_smooth | _in_any(is_pair & is_group) | (_cancels(each, is_group) & ~is_level)
    # Terms that are arrays may cancel in other ways. That is found if one kink is left beside them.
    rests = _crossed(~is_smooth & ~is_level)[1] & ~is_group
    is_smooth = is_smooth | _in_any(rests & _crossed(_cancels(each, rests))[0])

    errors, noises = (p.reduce(where(is_smooth, x, 0).operand, "add", (0,)) for x in (error, noise))
    is_spoilt = (abs(Term(errors)) > Term(noises)) & Term(anywhere((~is_smooth).operand))
    return [
        (is_spoilt & ~_is_conventional(each)).operand,
        is_smooth.operand,
        (~is_smooth & ~is_lone).operand,
    ]


def _crossed(x: Any) -> list[Any]:
    """Matrices that hold the vector in each column, and in each row."""
    return [Term(unreduced(x.operand, x.operand.shape * 2, (axis,))) for axis in (1, 0)]


def _in_any(rows: Any) -> Any:
    return Term(p.reduce(rows.operand, "maximum", (0,)))


def _cancels(each: _Gaps, rows: Any) -> Any:
    """For each row of flags, whether the gaps of those terms add up to nothing."""
    weights = p.convert(rows.operand, each.noise.dtype)
    first, second, _, noise = (Term(p.contract(weights, x, ("ij", "j", "i"))) for x in each)
    return abs(first) + abs(second) <= noise


def _is_conventional(each: _Gaps) -> Any:
    """Whether the chain rule's slope of the whole is that of one side, or their mean."""
    gap, _, error, noise = (Term(p.reduce(x, "add", (0,))) for x in each)
    return (abs(error) <= noise) | (abs(error - gap) <= noise) | (abs(error - gap / 2) <= noise)


def _measured(function: Program, live: Flags, inputs: Sequence[Operand], scale: Scale) -> _Gaps:
    forward, point = term_by_term(function, live), [*compress(inputs, live)]
    assert forward is not None
    count, lanes = len(function.outputs), forward.outputs[0].shape[0]
    lines = [*zip(moves_at(point), moves_at(point, UP), strict=True)]
    eps = max(float(np.finfo(x.dtype).eps) for x in (*point, *function.outputs))

    def at(_: list[Operand], row: list[Operand]) -> list[Operand]:
        step, a, b = row
        moves = [like(a, x.operand) * x + like(b, y.operand) * y for x, y in lines]
        there = (moved(x, like(step, x) * move) for x, move in zip(point, moves, strict=True))
        nearby = [next(there) if flag else x for x, flag in zip(inputs, live, strict=True)]
        flags = np.eye(lanes, lanes - 1, -1, bool)
        return evaluate(forward, [*nearby, *point, flags, *(x.operand for x in moves)])

    def gaps(values: Operand, slopes: Operand) -> _Gaps:
        here, *heights = (_real(row_of(values, k)) for k in range(len(_RAYS)))
        chained, up, down, left, right = (_real(row_of(slopes, k)) for k in range(len(_RAYS)))
        up, down = where(np.isnan(up), down, up), where(np.isnan(down), up, down)  # off the domain
        steepness = sum(_finite(abs(x)) for x in (up, down, left, right))
        # The value of an inner derivative at the point is the chain rule's, which may be wrong.
        base = heights[0] if point_p in function.primitives else here
        least = eps**scale.noise * (abs(base) + steepness)
        a, b, c, d = (where(abs(x - base) > least, x - base, 0) for x in heights)
        first, second = up - down + 1.6 * a - b, left + right - down + 1.3 * c - d
        size = sum(_finite(abs(_own(x))) for x in (up, down, left, right, a, b, c, d))
        jumps = (a != 0) | (b != 0) | (c != 0) | (d != 0)
        rounding = _ROUNDINGS * eps * _of_terms(steepness + where(jumps, abs(base), 0))
        found = *map(_own, (first, second, up - chained)), eps**scale.noise * size + rounding
        return _Gaps(*(_projected(_finite(x).operand) for x in found))

    steps, *weights = _RAYS.T
    stacks = scan(at, [], [steps * eps**scale.step, *weights], Steps.fixed(len(_RAYS)))
    by_result = map(gaps, stacks[:count], stacks[count:])
    return _Gaps(*(functools.reduce(p.add, xs) for xs in zip(*by_result, strict=True)))


def _finite(x: Any) -> Any:
    return where(np.isfinite(x), x, 0)


def _of_terms(lanes: Any) -> Any:
    return Term(p.slice_along(lanes.operand, 0, range(1, lanes.operand.shape[0])))


def _own(lanes: Any) -> Any:
    """What each term adds to the first lane, in which none moves."""
    terms, first = _of_terms(lanes), p.slice_along(lanes.operand, 0, range(1))
    return terms - Term(p.broadcast(first, terms.operand.shape))


def _real(x: Any) -> Any:
    parts = (p.real(x.operand), p.imag(x.operand)) if is_complex(x.operand.dtype) else (x.operand,)
    return sum(Term(p.convert(part, np.dtype(float))) * 0.6**k for k, part in enumerate(parts))


def _projected(x: Operand) -> Operand:
    """The weights are random, so that no elements cancel by chance."""
    weights = np.random.default_rng(0).uniform(0.5, 1.5, x.shape[1:])
    return p.contract(x, weights, (range(x.ndim), range(1, x.ndim), [0]))
