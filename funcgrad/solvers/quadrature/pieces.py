"""A domain in pieces, cut at an integrand's hidden jumps and around its steep rises.

The slope of either may be zero at every node, so a derivative's estimate of its error is no guide.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import while_loop
from ...api.vmap import vmap
from ...control.solver.primitive import solver_p
from ...frontend.staging.closure import Closure, convert_closure
from ..hidden_jumps import FINEST, Detector, Interval, Line, Verdict, local_scale
from ..support import NONE, ZERO, Array, as_call, generic_direction, is_higher_order, rarely
from .jumps import MOST_JUMPS, Function, displacement
from .panels import Domain

Terms = tuple[list[Array], Array]  # and whether they are defined

_INSET = 2.0**-26  # from the ends of the domain, where the integrand may be singular
_STEEP = 0.1  # about the spacing of a rule's nodes, which are closer near its ends
_SHARP = 2.0**-26  # of the local scale: a rise whose slope is too rough to integrate
_CROWDING = 2.0**12  # margins: a crowded panel this wide has nodes within one of its end
_PLAIN = np.full(2, np.inf)
_MOST_INTERVALS, _MOST_TRIALS = 256, 200 * MOST_JUMPS


class _Search(NamedTuple):
    """A march through the unit interval, which is mapped to the domain."""

    start: Array
    width: Array
    suspect: Array  # the ends of the narrowest suspect interval that is not yet behind
    has_found: Array
    trials: Array

    @property
    def is_spent(self) -> Array:
        return self.trials >= _MOST_TRIALS


def _scale(domain: Domain, x: Array) -> Array:
    length = domain.high - domain.low
    return local_scale(x, np.where(np.isfinite(length), length, np.maximum(abs(x), 1)))


def _point(domain: Domain, u: Array) -> Array:
    return domain.at(u, 1 - u)[0]


def _next_feature(detector: Detector, domain: Domain, search: _Search, widest: Array) -> _Search:
    """Go on until a suspect interval proves to hold a steep rise, or cannot be halved."""

    stop = 1 - _INSET

    def goes_on(state: _Search) -> Array:
        return ~state.has_found & (state.start < stop) & ~state.is_spent

    def trial(state: _Search) -> _Search:
        start, (low, high) = state.start, state.suspect
        end = np.minimum(start + np.minimum(state.width, widest), np.minimum(high, stop))
        width, (x, slope) = end - start, domain.at(start, 1 - start)
        scale = np.maximum(_scale(domain, x) / slope, 2.0**-50 / FINEST)

        def at(places: Array) -> tuple[Array]:
            return (_point(domain, start + places * width),)

        is_suspect = detector.suspects(Interval(width, start / 2, (1 - end) / 2, at), scale, 1.0)
        is_finest, is_cleared = is_suspect & (width <= FINEST * scale), ~is_suspect & (end == high)
        room = np.minimum(low, 1 - high)
        is_steep = is_cleared & (high - low < np.minimum(_STEEP * np.sqrt(room), room / 2))
        suspect = np.where(is_cleared & ~is_steep, np.inf, state.suspect)
        return _Search(
            np.where(is_suspect & ~is_finest, start, end),
            np.where(is_suspect, width / 2, 2 * width),
            np.where(is_suspect, np.stack([start, end]), suspect),
            is_finest | is_steep,
            state.trials + 1,
        )

    fresh = search._replace(suspect=np.full(2, np.inf), has_found=np.False_)
    return while_loop(goes_on, trial, fresh)


class _Progress(NamedTuple):
    start: Array  # of the next piece
    detail: Array  # at its start
    search: _Search
    totals: list[Array]
    is_defined: Array
    is_done: Array


def piece_by_piece(
    over: Callable[[Domain, Array], Terms],
    f: Closure,
    g: Closure,
    moving: Callable[[Closure], Function],
    moves: list[bool],
    domain: Domain,
    panels: Array,
) -> Terms:
    """The sum of the pieces' terms, and of zeros that have the derivatives of the jumps between.

    `over(piece, details)` must look at panels as narrow as the details, at either end of the piece.
    `g` is `f` with the tangents of what it captured, which `moves` flags, and `moving` gives those
    to another function. The integral itself took so many `panels`, which tells how closely to look.
    """
    if not (detector := Detector(f)):
        return over(domain, _PLAIN)
    known, widest = stop_gradient(domain), 1 / np.clip(panels, 1, _MOST_INTERVALS)
    over = as_call(
        convert_closure("quad", over, known, _PLAIN)
    )  # so that it is differentiated only once

    def examine(x: Array, margin: Array, scale: Array) -> Verdict:
        change = generic_direction(markers.captured, moves), (0.0,)
        return detector.examine(markers, Line((x,), (1.0,)), margin, scale, lambda _: change)

    def advance(state: _Progress) -> _Progress:
        search = _next_feature(detector, known, state.search, widest)
        low, high = np.where(search.has_found, search.suspect, 0.5)
        x, width = _point(known, (low + high) / 2), _point(known, high) - _point(known, low)
        scale = _scale(known, x)
        is_cleared = search.has_found & (width > 2 * FINEST * scale)
        # Slopes beside a jump are differences of huge terms, and higher derivatives rest on them.
        keeps_away = is_cleared | is_higher_order((f, domain))
        margin = np.maximum(4 * width, np.where(keeps_away, _SHARP, 4 * FINEST) * scale)
        is_sharp = search.has_found & (width <= _SHARP * scale)
        verdict = cond(is_sharp, lambda: examine(x, margin, scale), Verdict.none)

        gap, start = np.where(verdict.jumps, margin, 0), stop_gradient(state.start)
        left, right = np.maximum(x - gap, start), x + gap

        def jump() -> tuple[Array, list[Array]]:
            both = markers.capturing(f.captured), moving(markers)
            shift, motion = (displacement(h, verdict.marker, x, verdict.speed) for h in both)

            def term(edge: Array, sign: Array) -> list[Array]:
                """That of a limit, and half of the gap's own, which is smooth as it moves along."""
                if solver_p in f.program.primitives:  # that half is not worth a solver's code
                    return [sign * y * motion for y in f(edge + shift)]
                pairs = zip(f(edge + shift), g(edge + motion), strict=True)
                return [sign * y * motion + (right - left) / 2 * z for y, z in pairs]

            terms = vmap(term)(np.stack([left, right]), np.array([1.0, -1.0]))
            return shift, [a + b.sum(axis=0) for a, b in zip(state.totals, terms, strict=True)]

        shift, totals = cond(verdict.jumps, jump, lambda: (ZERO, state.totals))
        is_cut, is_last = is_cleared | verdict.is_steep, ~search.has_found
        end = np.where(is_last, domain.high, np.where(is_cut, left + shift, state.start))
        detail = np.where(verdict.jumps, _CROWDING * margin, width / 2)
        details = np.stack([state.detail, np.where(is_cut, detail, np.inf)])
        terms, is_defined = over(Domain(state.start, end), details)

        past = (low + high) / 2 + (high - low) * gap / width
        return _Progress(
            np.where(verdict.jumps, right + shift, end),
            np.where(is_cut, detail, state.detail),
            search._replace(start=np.maximum(past * verdict.jumps, search.start)),
            [total + term for total, term in zip(totals, terms, strict=True)],
            is_defined & (verdict.is_defined | is_cleared & ~verdict.jumps) & ~search.is_spent,
            is_last,
        )

    def in_pieces() -> Terms:
        totals = [np.zeros(*type) for type in f.program.output_types]
        start = _Progress(domain.low, np.float64(np.inf), search, totals, np.True_, np.False_)
        end = while_loop(lambda state: state.is_defined & ~state.is_done, advance, start)
        return end.totals, end.is_defined

    markers, first = detector.markers(ZERO), np.where(known.low < known.high, _INSET, 1.0)
    search = _Search(first, np.float64(1), np.zeros(2), np.False_, NONE)
    ahead = _next_feature(detector, known, search, widest)
    return rarely(ahead.has_found | ahead.is_spent, in_pieces, lambda: over(domain, _PLAIN))
