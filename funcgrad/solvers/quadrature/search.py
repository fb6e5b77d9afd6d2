"""The search for an integrand's hidden jumps and steep rises.

The slope of either may be zero at every node, so a derivative's estimate of its error is no guide.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...api.loops import while_loop
from ..hidden_jumps import FINEST, Detector, Interval, local_scale
from ..support import NONE, Array
from .jumps import MOST_JUMPS
from .panels import Domain, Panel

_INSET = 2.0**-26  # from the ends of the domain, where the integrand may be singular
_STEEP = 0.1  # about the spacing of a rule's nodes, which are closer near its ends
_DEGREE, _LEAST_HEIGHT = 16, 4  # of a polynomial that fits, and of a jump, in tolerances
_MOST_INTERVALS, _MOST_TRIALS = 256, 200 * MOST_JUMPS
_MOST_SNAGS = 32


class Snags(NamedTuple):
    """The ends of the integral's narrowest panels. A pulse that it has met lies between two."""

    places: Array  # the last is spare
    number: Array = NONE
    is_closing_in: Array = np.False_

    @staticmethod
    def none() -> Snags:
        return Snags(np.ones(_MOST_SNAGS + 1))

    @staticmethod
    def including(is_accepted: Array, panel: Panel, seen: Snags) -> Snags:
        end = panel.start + panel.width
        pairs = end / panel.width / 2
        widens = is_accepted & (np.floor(pairs) == pairs)
        is_snag = widens & seen.is_closing_in
        seen.places[seen.number] = np.where(is_snag, end, 1.0)
        number = np.minimum(seen.number + is_snag, _MOST_SNAGS)
        return Snags(seen.places, number, ~is_accepted | (seen.is_closing_in & ~widens))


class Hints(NamedTuple):
    """From the integral itself, of how closely to look."""

    panels: Array
    snags: Array
    tolerance: Array


class Search(NamedTuple):
    """A march through the unit interval, which is mapped to the domain."""

    start: Array
    width: Array
    suspect: Array  # the ends of the narrowest suspect interval that is not yet behind
    has_found: Array
    trials: Array

    @staticmethod
    def through(domain: Domain) -> Search:
        start = np.where(domain.low < domain.high, _INSET, 1.0)
        return Search(start, np.float64(1), np.zeros(2), np.False_, NONE)

    @property
    def is_spent(self) -> Array:
        return self.trials >= _MOST_TRIALS


def scale_at(domain: Domain, x: Array) -> Array:
    length = domain.high - domain.low
    return local_scale(x, np.where(np.isfinite(length), length, np.maximum(abs(x), 1)))


def point_at(domain: Domain, u: Array) -> Array:
    return domain.at(u, 1 - u)[0]


def next_feature(detector: Detector, domain: Domain, search: Search, hints: Hints) -> Search:
    """Go on until a suspect interval proves to hold a steep rise, or cannot be halved."""
    stop, widest = 1 - _INSET, 1 / np.clip(hints.panels, 1, _MOST_INTERVALS)
    # An interval ends just inside each pulse. At its middle, a divisor could seem to run plainly.
    insides = np.where(hints.snags[1:] < 1, hints.snags[:-1] + np.diff(hints.snags) / 64, 1)

    def goes_on(state: Search) -> Array:
        return ~state.has_found & (state.start < stop) & ~state.is_spent

    def trial(state: Search) -> Search:
        start, (low, high) = state.start, state.suspect
        amid = np.min(np.where(insides > start + _INSET, insides, stop), initial=stop)
        end = np.minimum(start + np.minimum(state.width, widest), np.minimum(high, amid))
        width, (x, slope) = end - start, domain.at(start, 1 - start)
        scale = np.maximum(scale_at(domain, x) / slope, 2.0**-50 / FINEST)

        def at(places: Array) -> tuple[Array]:
            return (point_at(domain, start + places * width),)

        interval = Interval(width, start / 2, (1 - end) / 2, at)
        is_suspect = detector.suspects(interval, scale, 1.0)
        is_suspect |= detector.is_rough(interval, _DEGREE, _LEAST_HEIGHT * hints.tolerance / slope)
        is_finest, is_cleared = is_suspect & (width <= FINEST * scale), ~is_suspect & (end == high)
        room = np.minimum(low, 1 - high)
        is_steep = is_cleared & (high - low < np.minimum(_STEEP * np.sqrt(room), room / 2))
        suspect = np.where(is_cleared & ~is_steep, np.inf, state.suspect)
        return Search(
            np.where(is_suspect & ~is_finest, start, end),
            np.where(is_suspect, width / 2, 2 * width),
            np.where(is_suspect, np.stack([start, end]), suspect),
            is_finest | is_steep,
            state.trials + 1,
        )

    fresh = search._replace(suspect=np.full(2, np.inf), has_found=np.False_)
    return while_loop(goes_on, trial, fresh)
