"""Cuts that move with a steep rise of the integrand, while the pieces on either side stretch.

At fixed points, the derivatives peak there and then cancel, by more at each order. At points that
keep pace with the rise they stay calm. Any motion gives the same integral but for its errors.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.loops import fori_loop
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure
from ...ir import TracingError
from ..support import EPSILON, ZERO, Array, along, finite_or_zero, generic_direction, pick
from .jumps import displacement
from .panels import Domain

_NEWTON_STEPS = 3
_REACH = 64  # widths, within which a marker's zero must lie
_AROUND = np.outer([-1, 1], [*4.0 ** np.arange(-10, 0), *np.arange(0.5, 8)]).ravel()  # widths


class Anchor(NamedTuple):
    """A marker whose value at a cut is to have no derivative. The last marker is the variable."""

    marker: Array
    speed: Array

    @staticmethod
    def near(markers: Closure, x: Array, width: Array) -> Anchor:
        """The one that runs most directly to a zero nearby, or else the variable."""
        ends = x + width * np.array([-0.5, 0.5])
        values, speeds = vmap(lambda x: along(markers, (x,), (1.0,)))(ends)
        first, second = ends[:, None] - values / speeds
        distances = (abs(first - x) + 16 * abs(first - second))[:-1] / width
        marker = np.argmin(np.append(np.where(np.isnan(distances), np.inf, distances), _REACH))
        return Anchor(marker, along(markers, (x,), (1.0,))[1][marker])

    def onto_zero(self, markers: Closure, x: Array, reach: Array) -> tuple[Array, Anchor]:
        """The marker's zero, if it is within reach. Beside it, a curved one has another pace."""

        def newton(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            value, speed = (y[self.marker] for y in along(markers, state[:1], (1.0,)))
            return state[0] - value / speed, speed

        zero, speed = fori_loop(0, _NEWTON_STEPS, newton, (x, self.speed))
        return pick(abs(zero - x) < reach, (zero, Anchor(self.marker, speed)), (x, self))


def noise(
    f: Closure,
    markers: Closure,
    anchor: Anchor,
    around: tuple[Array, Array, Domain],
    moves: list[bool],
    is_higher_order: Array,
    follows: bool,
) -> Array:
    """What rounding the nodes may cost a derivative in what `f` captured.

    It is large where a peak is left, as when two rises at one place move apart.
    """
    x, width, domain = around
    offset = finite_or_zero(markers(x)[anchor.marker] / anchor.speed)
    centre = x - np.where(follows & (abs(offset) < _REACH * width), offset, 0)
    points = np.clip(centre + width * _AROUND, (domain.low + x) / 2, (domain.high + x) / 2)
    length = np.minimum(domain.high - domain.low, 1)

    def extent(p: Array) -> Array:
        """A parameter changes in proportion, but one that may be the width as the place does."""
        is_width = (abs(p) > width / 256) & (abs(p) < 16 * width)
        return np.where(p == 0, 1, np.clip(abs(p), is_width * length / 10, 1))

    pairs = zip(generic_direction(f.captured, moves), f.captured, moves, strict=True)
    direction = [change * extent(p) if flag else change for change, p, flag in pairs]

    def in_frame(captured: list[Array]) -> Array:
        shift = displacement(markers.capturing(captured), anchor.marker, x, anchor.speed)
        return vmap(lambda x: f.capturing(captured)(x)[0])(points + shift if follows else points)

    def first(captured: list[Array]) -> Array:
        return along(in_frame, (captured,), (direction,))[1]

    def peak(values: Array) -> Array:
        return finite_or_zero(abs(values)).max()

    def second() -> Array:
        try:
            return peak(along(first, (f.captured,), (direction,))[1])
        except TracingError:  # it has one derivative only, so no more can be asked for
            return ZERO

    largest = np.maximum(peak(first(f.captured)), cond(is_higher_order, second, lambda: ZERO))
    return EPSILON * abs(x) * largest
