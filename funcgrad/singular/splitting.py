"""The limits of a function's smooth terms, where a true kink in others bars that of the whole."""

from __future__ import annotations

import contextlib
import warnings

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
    chained, totals = _corrected(derivative, met._replace(clash=is_spoilt), arguments, groups, run)
    rows = zip(settled, chained, totals, strict=True)
    changes = [(z != y) & (z != x) & np.isfinite(y) for x, y, z in rows]
    kinked = _has_kept_ties(derivative.mended, arguments, settled, changes, run)
    return [*map(np.where, map(np.logical_and, changes, kinked), totals, settled)]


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


def _corrected(
    derivative: Derivative, met: Findings, arguments: list[Array], groups: list[Array], run: Run
) -> tuple[list[Array], list[Array]]:
    """The chain rule's slopes, and those with the share of each group of terms corrected."""
    part = derivative.of_terms
    every, *each = (derivative.term_arguments(arguments, x) for x in (groups[0] | True, *groups))
    totals = chained = _chained(part, every, run)
    for given in each:
        after = resolve(part.mended, met, given, _chained(part.mended, given, run), run)
        rows = zip(totals, _chained(part, given, run), after, strict=True)
        totals = [np.where(a == b, x, x - a + b) for x, a, b in rows]
    return chained, totals


def _chained(derivative: Derivative, arguments: list[Array], run: Run) -> list[Array]:
    """These are found again, because an enclosing limit passes `settle` its own."""
    return run(derivative.values_and_slopes, arguments)[len(derivative.values.outputs) :]


def _has_kept_ties(
    derivative: Derivative,
    arguments: list[Array],
    settled: list[Array],
    wanted: list[Array],
    run: Run,
) -> list[Array]:
    """Where the whole has kept its conventions for kinks, whatever became of its guards."""
    usual = _chained(derivative, arguments, run)
    kept = [close(x, y) | np.isnan(x) for x, y in zip(settled, usual, strict=True)]
    if any(np.any(x & ~y) for x, y in zip(wanted, kept, strict=True)) and is_small(derivative):
        with contextlib.suppress(NoSeriesError):
            values = run(derivative.values, arguments)
            guarded = limits_by_series(derivative, arguments, values, usual, Breaks.EQUALITIES)
            return [*map(np.logical_or, kept, map(close, settled, guarded))]
    return kept
