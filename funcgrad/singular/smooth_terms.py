"""Finding the terms whose kinks cancel, from the slopes of each on both sides of the point.

This only proposes them. Whether they are smooth together is then decided as for any function.
"""

from __future__ import annotations

import functools
import itertools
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
from ..primitives.ties import point_p, settle_p
from .approach import replacing
from .findings import anywhere
from .line import SIDES, like, moved, moves_at, row_of
from .terms import terms_of
from .witnesses import calls_back

_ROUNDINGS = 32
_WEAKEST_PART = 1 / 16  # what may be left of the weakest kink among those that cancel


class Scale(NamedTuple):
    """A step, and the relative gap that a curve may show over it, as powers of the precision."""

    step: float
    noise: float


SHORT = Scale(0.8, 0.62)
LONG = Scale(0.25, 0.12)  # for a formula that cancels near its pole, or a tie at a turning point


class _Gaps(NamedTuple):
    """Each has a number for each term."""

    gap: Operand  # between the two sides
    error: Operand  # of the chain rule
    noise: Operand


@memoized
def term_by_term(function: Program, live: Flags) -> Program | None:
    """The `jvp` with no term moving and then each alone, if there are terms and it can be run."""
    if calls_back(function) or (terms := terms_of(function, live)) is None:
        return None
    unsettled = {settle_p: lambda equation, xs: xs[-equation.params["count"] :]}
    try:
        forward = jvp_program(replacing(terms.program, unsettled), terms.live)
    except TracingError:
        return None
    if any(x.name == "pullback" for x in forward.program.primitives) or not all(forward.live):
        return None
    by_lane = tuple(k == len(terms.live) - 1 for k in range(len(forward.program.inputs)))
    return batch_fully(forward.program, 1 + terms.number, by_lane)


def proposal(function: Program, live: Flags, inputs: Sequence[Operand], scale: Scale) -> list[Any]:
    """Whether some terms have kinks while the chain rule errs in the rest, and which those are."""
    each = _measured(function, live, inputs, scale)
    subsets = _subsets(each.gap.shape[0])
    left, error, noise = (abs(Term(p.contract(subsets, x, ("ij", "j", "i")))) for x in each)

    # A weak kink can hide in the rounding of strong ones, though it is plain by itself.
    kinks = where(abs(Term(each.gap)) > Term(each.noise), abs(Term(each.gap)), np.inf).operand
    kinks = where(Term(subsets > 0), Term(unreduced(kinks, subsets.shape, (0,))), np.inf).operand
    cancels = (left <= noise) & (left < _WEAKEST_PART * Term(p.reduce(kinks, "minimum", (1,))))
    # Among so many subsets, one of middling size may cancel by chance.
    sizes = where(cancels, Term(subsets.sum(1)), 0).operand
    largest = unreduced(p.reduce(sizes, "maximum", (0,)), sizes.shape, (0,))
    chosen = where((Term(sizes) <= 2) | (Term(sizes) == Term(largest)), Term(sizes), 0)
    uses = Term(p.contract(subsets, chosen.operand, ("ij", "i", "j")))

    is_missed, has_kink = (anywhere(x.operand) for x in ((chosen > 0) & (error > noise), uses == 0))
    return [
        (Term(is_missed) & Term(has_kink) & ~_is_conventional(each)).operand,
        (uses > 0).operand,
    ]


def _is_conventional(each: _Gaps) -> Any:
    """Whether the chain rule's slope of the whole is that of one side, or their mean."""
    gap, error, noise = (Term(p.reduce(x, "add", (0,))) for x in each)
    return (abs(error) <= noise) | (abs(error - gap) <= noise) | (abs(error - gap / 2) <= noise)


def _measured(function: Program, live: Flags, inputs: Sequence[Operand], scale: Scale) -> _Gaps:
    forward, point = term_by_term(function, live), [*compress(inputs, live)]
    assert forward is not None
    count, lanes, moves = len(function.outputs), forward.outputs[0].shape[0], moves_at(point)
    eps = max(float(np.finfo(x.dtype).eps) for x in (*point, *function.outputs))

    def on_side(_: list[Operand], row: list[Operand]) -> list[Operand]:
        there = (moved(x, like(row[0], x) * move) for x, move in zip(point, moves, strict=True))
        nearby = [next(there) if flag else x for x, flag in zip(inputs, live, strict=True)]
        flags = np.eye(lanes, lanes - 1, -1, bool)
        return evaluate(forward, [*nearby, *point, flags, *(x.operand for x in moves)])

    def gaps(values: Operand, slopes: Operand) -> _Gaps:
        here, high, low, chained, up, down = (
            _real(row_of(x, k)) for x in (values, slopes) for k in range(3)
        )
        up, down = where(np.isnan(up), down, up), where(np.isnan(down), up, down)  # off the domain
        # The value of an inner derivative at the point is the chain rule's, which may be wrong.
        jump = high - low + (0 if point_p in function.primitives else 0.6 * (high - here))
        jump = where(abs(jump) > eps**scale.noise * (abs(high) + abs(up) + abs(down)), jump, 0)
        size = abs(_own(up)) + abs(_own(down)) + abs(_own(jump))
        rounding = _ROUNDINGS * eps * _of_terms(abs(up) + where(jump == 0, 0, abs(high)))
        found = _own(up - down + jump), _own(up - chained), eps**scale.noise * size + rounding
        return _Gaps(*(_projected(where(np.isfinite(x), x, 0).operand) for x in found))

    stacks = scan(on_side, [], [np.array([0, *SIDES]) * eps**scale.step], Steps.fixed(3))
    by_result = map(gaps, stacks[:count], stacks[count:])
    return _Gaps(*(functools.reduce(p.add, xs) for xs in zip(*by_result, strict=True)))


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


def _subsets(number: int) -> Any:
    """A row of ones and zeros for each pair of terms, and for each run. Runs may wrap around."""
    terms = range(number)
    runs = {frozenset(np.roll(terms, start)[: 1 + extra]) for start in terms for extra in terms}
    pairs = set(map(frozenset, itertools.combinations(terms, 2)))
    return np.array(sorted([k in each for k in terms] for each in runs | pairs), float)
