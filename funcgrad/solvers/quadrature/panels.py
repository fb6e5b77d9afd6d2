"""Adaptive quadrature: halve a panel until its error is small, and go on to the next.

Panels are parts of the unit interval, which is mapped to the domain. They are visited from left to
right, so no list of them is kept.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.loops import while_loop
from ...api.vmap import vmap
from ..support import NONE, ZERO, Array, pick
from .kronrod import NODES, WITH_RIMS, Estimate, estimate

_NARROW = 2.0**-6  # a panel this narrow at an end suggests a singularity there
_TINY = 2.0**-39
_NARROWEST = 1e-290


class Domain(NamedTuple):
    low: Array
    high: Array

    def at(self, u: Array, v: Array) -> tuple[Array, Array]:
        """The point at `u` and the slope of the map. `v` is `1 - u`, with its own digits."""
        low, high, nearest = self.low, self.high, np.minimum(u, v)
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        # Each map is `origin + top / bottom`, and has the slope `scale / bottom**2`.
        finite = np.where(u < v, low, high), (high - low) * np.where(u < v, u, -v), 1.0, high - low
        upwards, downwards = (low, u, v, 1.0), (high, -v, u, 1.0)
        both_ways = 0.0, u - v, 2 * nearest, 2.0
        maps = pick(has_high, finite, upwards), pick(has_high, downwards, both_ways)
        origin, top, bottom, scale = pick(has_low, *maps)
        return origin + top / bottom, scale / bottom**2

    def stretched(self, changes: Array, x: Array) -> tuple[Array, Array]:
        """Where a point goes as the two ends change, and the slope of that."""
        low, length = self.low, self.high - self.low
        is_bounded = np.isfinite(length) & (length > 0)
        slope = (changes[1] - changes[0]) / np.where(is_bounded, length, np.inf)
        from_low = changes[0] + slope * np.where(is_bounded, x - low, 0)
        return x + np.where(np.isfinite(low), from_low, changes[1]), 1 + slope


class Panel(NamedTuple):
    start: Array
    width: Array

    @property
    def ends(self) -> Array:
        """For each end of the domain, whether it lies there."""
        return np.stack([self.start == 0, self.start + self.width == 1])

    @property
    def crowds(self) -> Array:
        """For each end of the domain, whether the nodes are crowded towards it."""
        return (self.width <= _NARROW) & self.ends

    @property
    def is_tiny(self) -> Array:
        """Whether it is so narrow for its place that few digits tell its nodes apart."""
        return self.width < _TINY * np.minimum(self.start, 1 - self.start - self.width)

    def is_blurred(self, domain: Domain) -> Array:
        """The same, for its place on the real line."""
        low, high = self.edges(domain)
        return high - low < _TINY * abs(low) / 4

    def nodes(self, domain: Domain, u: Array = NODES) -> tuple[Array, Array]:
        """The points for a symmetric `u`, and the slopes of the map to them.

        Squaring undoes an inverse square root.
        """
        (left, right), back = self.crowds, u[::-1]
        forwards = np.where(left, u**2, np.where(right, u * (1 + back), u))
        backwards = np.where(left, back * (1 + u), np.where(right, back**2, back))
        rest = 1 - (self.start + self.width)
        x, slope = domain.at(self.start + self.width * forwards, rest + self.width * backwards)
        if u is WITH_RIMS:  # a rim that is crowded too would show only rounding errors
            slope = np.where(np.minimum(forwards, backwards) < u[0] / 2, np.nan, slope)
        return x, slope * self.width * np.where(left, 2 * u, np.where(right, 2 * back, 1))

    def edges(self, domain: Domain) -> Array:
        """Its two ends, which are far out instead of infinite."""
        u = np.stack([self.start, self.start + self.width])
        x, far = domain.at(u, 1 - u)[0], domain.at(*np.maximum(np.stack([u, 1 - u]), 1e-16))[0]
        return np.where(np.isfinite(x), x, far)

    def following(self) -> Panel:
        """The widest panel of the bisection that starts where this one ends."""
        start = self.start + self.width

        def is_aligned(width: Array) -> Array:
            return (start < 1) & (np.floor(start / width / 2) == start / width / 2)

        return Panel(start, while_loop(is_aligned, lambda width: 2 * width, self.width))


class Progress(NamedTuple):
    panel: Panel
    values: list[Array]
    errors: list[Array]
    masses: list[Array]  # the largest of any panel that was tried
    attempts: Array
    panels: Array
    seen: Any

    @property
    def is_complete(self) -> Array:
        return self.panel.start == 1

    @property
    def is_hopeless(self) -> Array:
        """Whether it stopped at a panel in which the integrand is NaN throughout."""
        return self.panel.width == 0


Judge = Callable[[list[Estimate], Progress], Array]


def sweep(
    f: Callable[[Array], list[Array]],
    like: list[Any],
    domain: Domain,
    is_good: Judge,
    most_attempts: Array,
    visit: Callable[[Array, Panel, Any], Any] = lambda *_: None,
    seen: Any = None,
    *,
    nodes: Array = NODES,
) -> Progress:
    """Integrate arrays of the types in `like`. `visit(is_accepted, panel, seen)` sees each try."""

    def goes_on(state: Progress) -> Array:
        start, width = state.panel
        can_halve = (width > _NARROWEST) & (start + width / 2 > start)
        return ~state.is_complete & can_halve & (state.attempts < most_attempts)

    def attempt(state: Progress) -> Progress:
        points = state.panel.nodes(domain, nodes)
        at_nodes = vmap(lambda x, slope: [slope * y for y in f(x)])(*points)
        found = list(map(estimate, at_nodes))
        pairs = zip(state.masses, found, strict=True)
        masses = [np.where(np.isfinite(x.mass), np.maximum(old, x.mass), old) for old, x in pairs]
        accepted = is_good(found, state._replace(masses=masses))
        values = [total + x.value for total, x in zip(state.values, found, strict=True)]
        errors = [total + x.error for total, x in zip(state.errors, found, strict=True)]
        is_hopeless = np.any(np.stack([np.isnan(y).all(axis=0).any() for y in at_nodes]))
        halved = Panel(state.panel.start, np.where(is_hopeless, 0, state.panel.width / 2))
        onwards = state.panel.following(), values, errors
        return Progress(
            *pick(accepted, onwards, (halved, state.values, state.errors)),
            masses,
            state.attempts + 1,
            state.panels + accepted,
            visit(accepted, state.panel, state.seen),
        )

    width = np.where(np.isfinite(domain.low) | np.isfinite(domain.high), 1.0, 0.5)
    first = Panel(np.where(domain.low == domain.high, 1.0, ZERO), width)
    values = [np.zeros(x.shape, np.promote_types(x.dtype, float)) for x in like]
    sizes = [np.zeros(x.shape) for x in like]
    return while_loop(goes_on, attempt, Progress(first, values, sizes, sizes, NONE, NONE, seen))
