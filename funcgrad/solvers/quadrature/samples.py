"""The points of a domain at which a derivative looks for the integrand's poles and ties."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...api.loops import fori_loop
from ...frontend.staging.closure import Closure
from ..sightings import Sightings, classifier
from ..support import SAMPLES, ZERO, Array, unchecked
from ..switches import all_switches
from .jumps import Brackets, bracket
from .panels import Domain, Judge, Panel, sweep

_SLIVER = 1e-12  # between zeros that only rounding sets apart
_MOST_PIECES = 64  # in one panel
_MOST_ATTEMPTS = 32_000


def samples(f: Closure, domain: Domain, is_good: Judge) -> Any:
    """Points all over the domain, and the singular ones in any piece of any panel."""
    spread = domain.at(SAMPLES, 1 - SAMPLES)[0]
    switches, kind = all_switches(unchecked(f)), classifier(f)
    if switches is None or kind is None:
        return spread

    def visit(is_accepted: Array, panel: Panel, seen: Sightings) -> Sightings:
        empty = Brackets(ends=np.zeros((_MOST_PIECES + 1, 2)))
        count, ends = bracket(switches, domain, is_accepted, panel, empty, _MOST_PIECES - 1)
        low, high = panel.edges(domain)

        def look(k: Array, seen: Sightings) -> Sightings:
            left = np.where(k > 0, ends[k - 1, 1], low)
            width = np.where(k < count, ends[k, 0], high) - left
            x = left + 0.5**0.5 * np.minimum(width, np.maximum(abs(left), 1))
            return seen.including(np.where(width > _SLIVER * abs(left), kind(x), 0), x)

        return fori_loop(0, np.where(is_accepted, count + 1, 0), look, seen)

    end = sweep(unchecked(f), [ZERO], domain, is_good, _MOST_ATTEMPTS, visit, Sightings.none(()))
    return end.seen.beside(spread)
