"""Boundary layers, such as the tail of a steep rise that lies at a limit or just beyond it.

One may be too thin for any node and add nothing to the integral, but much to its derivative.
"""

from __future__ import annotations

import numpy as np

from ...api.conditionals import cond
from ...api.loops import scan
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure
from ..hidden_jumps import Detector
from ..rounding import CLEARLY, scatter
from ..support import EPSILON, Array, flat
from .panels import Domain

_WIDEST, _THINNEST = 2.0**-6, 1e-30  # of the domain
_RUNGS = 32
_GLANCES = _WIDEST * 2.0 ** np.array([0, -10, -20])  # a few rungs, which rule most ends out
_OUTWARDS = np.array([0, 1, 16, 64, 256, 1024])  # widths


def layer_widths(f: Closure, domain: Domain, tolerance: Array) -> Array:
    """For each end, that of a layer across which `f` changes, or else infinity."""
    detector, length = Detector(f), domain.high - domain.low
    if not (divisors := detector.divisors):
        return np.full(2, np.inf)

    def changed(end: Array, offsets: Array) -> Array:
        sizes = abs(vmap(divisors)(end + np.append(0, offsets)))
        return (sizes[1:] > 2 * sizes[0]) | (2 * sizes[1:] < sizes[0])

    def examine(_: None, row: tuple[Array, Array]) -> tuple[None, Array]:
        end, inwards = row
        span = np.where(np.isfinite(length), length, np.maximum(abs(end), 1))
        is_likely = changed(end, inwards * span * _GLANCES).any()
        return None, cond(is_likely, lambda: width_at(end, inwards, span), lambda: np.inf)

    def width_at(end: Array, inwards: Array, span: Array) -> Array:
        least = np.maximum(16 * EPSILON * abs(end), _THINNEST * span)
        rungs = least * (_WIDEST * span / least) ** np.linspace(0, 1, _RUNGS)
        has_changed = changed(end, inwards * rungs)
        # One that changes at once is at a pole, to within rounding.
        is_past = np.any(has_changed & ~has_changed[0], axis=1) & (least < _WIDEST * span)
        width = rungs[np.argmax(is_past)]

        def at(distance: Array) -> Array:
            return flat(detector.f(end + inwards * distance))

        def matters() -> Array:
            values = vmap(at)(np.minimum(width * _OUTWARDS, span / 2))
            floor = np.maximum(CLEARLY * scatter(at, width, (1,)), tolerance / span)
            changes = abs(values[1:3] - values[0]).max(axis=0) > floor
            return np.any(changes & ~_is_mild_power(values[2:]))

        return np.where(cond(is_past.any(), matters, lambda: np.False_), width, np.inf)

    return scan(examine, None, (np.stack(domain), np.array([1.0, -1.0])))[1]


def _is_mild_power(values: Array) -> Array:
    """Whether they run as a logarithm or a square root does, which the nodes see from afar.

    Such a singularity may be off its limit by no more than a root finder's error.
    """
    changes = np.diff(values, axis=0)
    first, second = changes[1:] / changes[:-1]
    return (first > 0.3) & (first < 2.5) & (abs(second / first - 1) < 0.1)
