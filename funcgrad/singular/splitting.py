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
    usual, met = _chained(derivative.mended, arguments, run), met._replace(clash=is_spoilt)
    # Only the plain chain rule adds up over terms. Mended slopes need not.
    totals, part = _chained(derivative, arguments, run), derivative.of_terms
    for moves in groups:
        given = derivative.term_arguments(arguments, moves)
        limits = resolve(part.mended, met, given, _chained(part.mended, given, run), run)
        rows = zip(totals, _chained(part, given, run), limits, strict=True)
        totals = [np.where(a == b, x, x - a + b) for x, a, b in rows]
    rows = zip(settled, usual, totals, strict=True)
    changes = [(z != y) & (z != x) & np.isfinite(y) for x, y, z in rows]
    kept = [close(x, y) | np.isnan(x) for x, y in zip(settled, usual, strict=True)]
    if any(np.any(x & ~y) for x, y in zip(changes, kept, strict=True)):
        guarded = _has_kept_kinks(derivative.mended, arguments, usual, settled, run)
        kept = [*map(np.logical_or, kept, guarded)]
    # The terms count only where the whole has kept its conventions for kinks.
    return [*map(np.where, map(np.logical_and, changes, kept), totals, settled)]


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
    derivative: Derivative,
    arguments: list[Array],
    usual: list[Array],
    settled: list[Array],
    run: Run,
) -> list[Array]:
    """Where the whole is not smooth, and just its guards and poles were resolved."""
    if is_small(derivative):
        with contextlib.suppress(NoSeriesError):
            limits = partial(
                limits_by_series, derivative, arguments, run(derivative.values, arguments), usual
            )
            guarded, smooth = limits([Breaks.EQUALITIES, Breaks.NONE]), limits([Breaks.ALL])
            rows = zip(settled, guarded, smooth, strict=True)
            return [close(x, y) & ~close(x, z) for x, y, z in rows]
    return [np.zeros(x.shape, bool) for x in settled]
