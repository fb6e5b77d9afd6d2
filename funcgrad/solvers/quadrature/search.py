"""The search for an integrand's hidden jumps and steep rises.

The slope of either may be zero at every node, so a derivative's estimate of its error is no guide.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.loops import while_loop
from ...frontend.staging.closure import Closure
from ...frontend.tracer import to_operand
from ..hidden_jumps import FINEST, Detector, Interval, local_scale, sign_changes
from ..pulses import Pulses
from ..support import NONE, Array
from .jumps import MOST_JUMPS
from .panels import Domain, Panel

_RIM = 2.0**-26  # at each end of the domain, where the integrand may be singular, or all noise
_STEEP = 0.1  # about the spacing of a rule's nodes, which are closer near its ends
_DEGREE, _LEAST_HEIGHT = 16, 4  # of a polynomial that fits, and of a jump, in tolerances
_MOST_INTERVALS, _MOST_TRIALS = 256, 200 * MOST_JUMPS
_MOST_SNAGS = 2**14


class Snags(NamedTuple):
    """The ends of the integral's narrowest panels. A pulse that it has met lies between two."""

    places: Array  # the last is spare, and is below 1 only if there was no room
    number: Array = NONE
    is_closing_in: Array = np.False_

    @staticmethod
    def none(limit: Array) -> Snags:
        """Each takes three attempts, so there are no more than the limit on the panels."""
        room = x if isinstance(x := to_operand(limit), np.ndarray) else _MOST_SNAGS
        return Snags(np.ones(int(np.clip(room, 1, _MOST_SNAGS)) + 2))

    @staticmethod
    def including(is_accepted: Array, panel: Panel, seen: Snags) -> Snags:
        end = panel.start + panel.width
        pairs = end / panel.width / 2
        widens = is_accepted & (np.floor(pairs) == pairs)
        is_snag = widens & seen.is_closing_in
        seen.places[seen.number] = np.minimum(np.where(is_snag, end, 1), seen.places[seen.number])
        number = np.minimum(seen.number + is_snag, len(seen.places) - 1)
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
    has_zero: Array  # whether a marker changes its sign in that
    pulse: Array  # the ends of the last interval that held one
    has_found: Array
    trials: Array

    @staticmethod
    def through(domain: Domain, hints: Hints) -> Search:
        start = np.where(domain.low < domain.high, _bounds(domain, hints)[0], 1.0)
        trials = np.where(np.any(hints.snags[-1:] < 1), _MOST_TRIALS, NONE)
        return Search(start, np.float64(1), np.zeros(2), np.False_, np.zeros(2), np.False_, trials)

    @property
    def is_at_pulse(self) -> Array:
        """Whether the suspect interval lies at the last one."""
        start, end = self.pulse
        return abs(self.suspect[0] - start) < 2 * (end - start)

    @property
    def is_spent(self) -> Array:
        return self.trials >= _MOST_TRIALS


def scale_at(domain: Domain, x: Array) -> Array:
    length = domain.high - domain.low
    return local_scale(x, np.where(np.isfinite(length), length, np.maximum(abs(x), 1)))


def point_at(domain: Domain, u: Array) -> Array:
    return domain.at(u, 1 - u)[0]


def _bounds(domain: Domain, hints: Hints) -> tuple[Array, Array]:
    """Towards infinity, the search goes as far as the integral itself ran into anything."""
    first = np.min(hints.snags / 2, initial=_RIM)
    last = np.max(np.where(hints.snags < 1, hints.snags, 0), initial=1 - _RIM)
    return np.where(np.isfinite(domain.low), 0, first), np.where(np.isfinite(domain.high), 1, last)


def next_feature(
    detector: Detector,
    pulses: Pulses,
    markers: Closure,
    domain: Domain,
    search: Search,
    hints: Hints,
) -> Search:
    """Go on until a suspect interval proves to hold a steep rise, or cannot be halved."""
    stop, widest = _bounds(domain, hints)[1], 1 / np.clip(hints.panels, 1, _MOST_INTERVALS)
    # An interval ends just inside each pulse. At its middle, a divisor could seem to run plainly.
    insides = np.where(hints.snags[1:] < 1, hints.snags[:-1] + np.diff(hints.snags) / 64, 1)
    insides = np.append(insides, 1)

    def goes_on(state: Search) -> Array:
        return ~state.has_found & (state.start < stop) & ~state.is_spent

    def trial(state: Search) -> Search:
        start, (low, high) = state.start, state.suspect
        amid = insides[np.searchsorted(insides[:-1], start + _RIM, "right")]
        zone = np.where(start < _RIM, _RIM, np.where(start < 1 - _RIM, 1 - _RIM, stop))
        end = np.minimum(
            start + np.minimum(state.width, widest), np.stack([high, amid, zone]).min()
        )
        width, (x, slope) = end - start, domain.at(start, 1 - start)
        scale = np.maximum(scale_at(domain, x) / slope, 2.0**-50 / FINEST)

        def at(places: Array) -> tuple[Array]:
            return (point_at(domain, start + places * width),)

        interval = Interval(width, start / 2, (1 - end) / 2, at)
        is_in_rim = zone != 1 - _RIM

        least = _LEAST_HEIGHT * hints.tolerance / slope

        def is_doubtful() -> Array:
            is_blind = np.minimum(start, 1 - end) == 0  # the stencil cannot reach that end
            is_rough = detector.is_rough(interval, _DEGREE, least)
            # A divisor such as `abs(v)` may seem to run plainly though `v` passes through zero.
            return detector.suspects(interval, scale, 1.0, has_zero) | is_rough | is_blind

        # In a rim, only the zero of a marker tells a jump from noise.
        has_zero = sign_changes(markers, interval, np.arange(2.0))[0]
        is_suspect = cond(has_zero | ~is_in_rim, is_doubtful, lambda: np.False_)
        has_pulse = cond(
            has_zero | ~is_in_rim, lambda: pulses.lie_in(interval, 1.0, least)[1], lambda: np.False_
        )
        is_suspect |= has_pulse
        is_finest, is_cleared = is_suspect & (width <= FINEST * scale), ~is_suspect & (end == high)
        room = np.minimum(low, 1 - high)
        # Beside a singular end, intervals are suspect until they are narrow for their place.
        most = np.where(state.has_zero, np.maximum(room, _STEEP**2), room) / 2
        is_narrow = high - low < np.minimum(_STEEP * np.sqrt(2 * most), most)
        is_steep = is_cleared & (is_narrow | state.is_at_pulse)
        suspect = np.where(is_cleared & ~is_steep, np.inf, state.suspect)
        return Search(
            np.where(is_suspect & ~is_finest, start, end),
            np.where(is_suspect, width / 2, np.where(end == _RIM, 1, 2 * width)),
            np.where(is_suspect, np.stack([start, end]), suspect),
            np.where(is_suspect, has_zero, state.has_zero),
            np.where(has_pulse, np.stack([start, end]), state.pulse),
            is_finest | is_steep,
            state.trials + 1,
        )

    fresh = search._replace(suspect=np.full(2, np.inf), has_found=np.False_)
    return while_loop(goes_on, trial, fresh)
