"""The limits of a function's smooth terms, where a true kink in others bars that of the whole."""

from __future__ import annotations

import contextlib
import warnings
from functools import partial

import numpy as np

from .derivative import Derivative
from .findings import Findings
from .limits import close, limits_by_series
from .probes import SOLVER_ERRORS, Array, Run
from .resolve import is_small, resolve
from .series import Breaks, NoSeriesError


def by_terms(
    derivative: Derivative, met: Findings, arguments: list[Array], settled: list[Array], run: Run
) -> list[Array]:
    """Correct the slopes that were `settled` for the function as a whole."""
    if not (split := _proposed(derivative, arguments, run) or _all_but_lone(derivative, met)):
        return settled
    is_spoilt, *groups = split
    totals, changes = _totals(derivative, met._replace(clash=is_spoilt), arguments, groups, run)
    changes = [x & (y != z) for x, y, z in zip(changes, totals, settled, strict=True)]
    if not any(map(np.any, changes)):
        return settled
    kept = _has_kept_kinks(derivative.mended, arguments, settled, run)
    return [*map(np.where, map(np.logical_and, changes, kept), totals, settled)]


def _totals(
    derivative: Derivative, met: Findings, arguments: list[Array], groups: list[Array], run: Run
) -> tuple[list[Array], list[Array]]:
    """The slopes with each group's limit in them, and where one of those has made a difference."""
    # Some formulas are mended in the whole but not among its terms. Mixing them would count twice.
    part, everything = derivative.of_terms.mended, np.ones(groups[0].shape, bool)
    usual = totals = _chained(part, derivative.term_arguments(arguments, everything), run)
    for moves in groups:
        given = derivative.term_arguments(arguments, moves)
        before = _chained(part, given, run)
        rows = zip(totals, before, resolve(part, met, given, before, run), strict=True)
        totals = [np.where(a == b, x, x - a + b) for x, a, b in rows]
    return totals, [(x != y) & np.isfinite(y) for x, y in zip(totals, usual, strict=True)]


def _proposed(derivative: Derivative, arguments: list[Array], run: Run) -> list[Array] | None:
    """The lanes in which a kink in some terms may hide a slope in others, and groups of terms."""
    for proposal in derivative.proposals:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(*SOLVER_ERRORS):
            if (found := run(proposal, arguments))[0].any():
                return found
    return None


def _all_but_lone(derivative: Derivative, met: Findings) -> list[Array] | None:
    """The steps of a proposal may not suit the units. Then try all but the lone kinks."""
    lone = np.array(derivative.terms.are_lone)
    if lone.all() or not lone.any() or not is_small(derivative):
        return None
    lanes = met.clash | met.doubt | met.pole
    return [lanes, np.broadcast_to(~lone, lanes.shape + lone.shape)]


def _chained(derivative: Derivative, arguments: list[Array], run: Run) -> list[Array]:
    """These are found again, because an enclosing limit passes `settle` its own."""
    return run(derivative.values_and_slopes, arguments)[len(derivative.values.outputs) :]


def _has_kept_kinks(
    derivative: Derivative, arguments: list[Array], settled: list[Array], run: Run
) -> list[Array]:
    """Where the whole has no limit, and at most its guards and poles were resolved."""
    usual = _chained(derivative, arguments, run)
    kept = [close(x, y) | np.isnan(x) for x, y in zip(settled, usual, strict=True)]
    if is_small(derivative):
        with contextlib.suppress(NoSeriesError):
            values = run(derivative.values, arguments)
            limits = partial(limits_by_series, derivative, arguments, values)
            if not all(map(np.all, kept)):
                guarded = limits(usual, [Breaks.EQUALITIES, Breaks.NONE])
                kept = [*map(np.logical_or, kept, map(close, settled, guarded))]
            smooth = limits([np.full_like(x, np.nan) for x in usual], [Breaks.ALL])
            return [x & np.isnan(y) for x, y in zip(kept, smooth, strict=True)]
    return kept
