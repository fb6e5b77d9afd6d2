"""A domain in pieces, cut at an integrand's hidden jumps and around its steep rises.

The slope of either may be zero at every node, so a derivative's estimate of its error is no guide.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import fori_loop, while_loop
from ...frontend.staging.closure import Closure
from ..hidden_jumps import FINEST, Detector, Line, Verdict, local_scale, stencil
from ..support import NONE, ZERO, Array, along, generic_direction, is_higher_order
from .jumps import MOST_JUMPS, Function, displacement
from .panels import Domain

Terms = tuple[list[Array], Array]  # and whether they are defined

_INSET = 2.0**-26  # from the ends of the domain, where the integrand may be singular
_STEEP = 2.0**-6  # the width of a rise that gets a piece of its own, against the room around it
_SHARP = 2.0**-26  # of the local scale: a rise whose slope is too rough to integrate
_MOST_INTERVALS, _MOST_TRIALS = 256, 200 * MOST_JUMPS


class _Search(NamedTuple):
    """A march through the unit interval, which is mapped to the domain."""

    start: Array
    width: Array
    suspect: Array  # the ends of the narrowest suspect interval that is not yet behind
    has_found: Array
    trials: Array


def _scale(domain: Domain, x: Array) -> Array:
    length = domain.high - domain.low
    return local_scale(x, np.where(np.isfinite(length), length, np.maximum(abs(x), 1)))


def _next_feature(
    detector: Detector, domain: Domain, search: _Search, stop: Array, widest: Array
) -> _Search:
    """Go on until a suspect interval proves to hold a steep rise, or cannot be halved."""

    def goes_on(state: _Search) -> Array:
        return ~state.has_found & (state.start < stop) & (state.trials < _MOST_TRIALS)

    def trial(state: _Search) -> _Search:
        start, (low, high) = state.start, state.suspect
        end = np.minimum(start + np.minimum(state.width, widest), np.minimum(high, stop))
        width, (x, slope) = end - start, domain.at(start, 1 - start)
        scale = np.maximum(_scale(domain, x) / slope, 2.0**-50 / FINEST)
        places = stencil(width, scale, start / 2, (1 - end) / 2)
        u = start + places * width
        is_suspect = detector.suspects(places, (domain.at(u, 1 - u)[0],))
        is_finest, is_cleared = is_suspect & (width <= FINEST * scale), ~is_suspect & (end == high)
        is_steep = is_cleared & (high - low < _STEEP * np.minimum(low, 1 - high))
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
    cut: Array  # where that ends at the latest, in the unit interval
    search: _Search
    totals: list[Array]
    is_defined: Array
    is_done: Array


def piece_by_piece(
    over: Callable[[Domain], Terms],
    f: Closure,
    moving: Callable[[Closure], Function],
    moves: list[bool],
    domain: Domain,
    panels: Array,
) -> Terms:
    """The sum of the pieces' terms, and of zeros that have the derivatives of the jumps between.

    `moving` gives a function with the tangents of what `f` captured, which `moves` flags. The
    integral itself took so many `panels`, which tells how closely to look.
    """
    if not (detector := Detector(f)):
        return over(domain)
    known, markers = stop_gradient(domain), detector.markers(ZERO)
    direction = generic_direction(markers.captured, moves)
    widest = 1 / np.clip(panels, 1, _MOST_INTERVALS)
    # Slopes beside a jump are differences of huge terms, and higher derivatives rest on them.
    least_margin = np.where(is_higher_order((f, domain)), _SHARP, 4 * FINEST)

    def at(u: Array) -> Array:
        return known.at(u, 1 - u)[0]

    def examine(x: Array, margin: Array, scale: Array) -> tuple[Verdict, Array]:
        line = Line((x,), (1.0,))
        verdict = detector.examine(markers, line, margin, scale, lambda _: (direction, (0.0,)))
        return verdict, along(markers, *line)[1][verdict.marker]

    def advance(state: _Progress) -> _Progress:
        stop = np.minimum(state.cut, 1 - _INSET)
        search = _next_feature(detector, known, state.search, stop, widest)
        low, high = np.where(search.has_found, search.suspect, 0.5)
        x, width = at(low / 2 + high / 2), at(high) - at(low)
        scale = _scale(known, x)
        margin = np.maximum(4 * width, least_margin * scale)
        is_sharp = search.has_found & (width <= _SHARP * scale)
        verdict, speed = cond(
            is_sharp, lambda: examine(x, margin, scale), lambda: (Verdict.none(), np.float64(1))
        )

        def jump(_: Any, state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            both = markers.capturing(f.captured), moving(markers)
            shift, motion = (displacement(g, verdict.marker, x, speed) for g in both)
            rows = zip(state[1], f(x - margin + shift), f(x + margin + shift), strict=True)
            return shift, [total + (left - right) * motion for total, left, right in rows]

        shift, totals = fori_loop(0, 1 * verdict.jumps, jump, (ZERO, state.totals))
        is_rise = search.has_found & ~verdict.jumps & (width > FINEST * scale)
        is_last = ~search.has_found & (state.cut >= 1 - _INSET)
        start = stop_gradient(state.start)
        before = np.where(search.has_found, x - margin, at(stop))
        is_empty = (search.has_found & ~verdict.jumps & ~is_rise) | (before <= start)
        end = np.where(is_last, domain.high, np.where(is_empty, state.start, before + shift))
        terms, is_defined = over(Domain(state.start, end))

        past = high + (high - low) * (margin / width - 0.5)
        return _Progress(
            np.where(verdict.jumps, x + margin + shift, end),
            np.where(is_rise, past, np.where(search.has_found, state.cut, 1)),
            search._replace(start=np.where(verdict.jumps, past, search.start)),
            [total + term for total, term in zip(totals, terms, strict=True)],
            is_defined & verdict.is_defined & (search.trials < _MOST_TRIALS),
            is_last,
        )

    first = np.where(known.low < known.high, _INSET, 1.0)
    search = _Search(first, np.float64(1), np.zeros(2), np.False_, NONE)
    totals = [np.zeros(*type) for type in f.program.output_types]
    start = _Progress(domain.low, np.float64(1), search, totals, np.True_, np.False_)
    end = while_loop(lambda state: state.is_defined & ~state.is_done, advance, start)
    return end.totals, end.is_defined
