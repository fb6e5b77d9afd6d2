"""Peaks inside a step that are too narrow to show at its ends, and may add nothing to the value.

Their derivative in their width is not small, so the second integration must not pass over them.
"""

from __future__ import annotations

import numpy as np

from ...api.loops import fori_loop, while_loop
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure
from ..hidden_jumps import Detector, Interval
from ..support import EPSILON, Array, finite_or_zero

_SECANT_STEPS = 6
_BESIDE = 1 + 8 * EPSILON * np.array([0, -1, 1])  # factors of the time and the state
_AROUND = np.multiply.outer([[-1, 1], [-2, 2]], 8.0 ** -np.arange(1, 4))  # parts of the step
_TALL = 16  # times what the rate falls further out, which around a kink is just as much


def hides_peak(detector: Detector, markers: Closure, interval: Interval, least: Array) -> Array:
    """Whether the rate stands out at a marker's zero, where no divisor vanishes.

    Where one does, the rate has a pole or is all rounding error.
    """
    if not (divisors := detector.divisors):
        return np.False_
    ends = vmap(markers)(*interval.at(np.arange(2.0)))

    def stands_out(zero: Array) -> Array:
        before, after = interval.before / interval.width, interval.after / interval.width
        room = np.clip(2 * np.minimum(before + zero, after + 1 - zero), 0, 1)
        t, y = interval.at(zero + room * np.append(np.zeros(3), _AROUND))
        factors = np.append(_BESIDE, np.ones(_AROUND.size))
        points = t * factors, y * factors[:, None]
        rates, sizes = vmap(detector.f)(*points), abs(vmap(divisors)(*points))
        is_level = abs(sizes[1:3] - sizes[0]).max(axis=0) < sizes[0] / 2
        is_regular = np.all(is_level | np.isnan(sizes).all(axis=0))
        near, far = rates[3:].reshape(*_AROUND.shape, -1).mean(axis=1)
        return is_regular & np.any(abs(rates[0] - near) > _TALL * abs(near - far) + least)

    def examine(state: tuple[Array, Array]) -> tuple[Array, Array]:
        is_left, _ = state
        which = np.argmax(is_left)

        def secant(_: Array, last: tuple[Array, Array]) -> tuple[Array, Array]:
            (a, b), (fa, fb) = last
            c = np.clip(b - finite_or_zero(fb * (b - a) / (fb - fa)), 0, 1)
            point = (x[0] for x in interval.at(c[None]))
            return np.stack([b, c]), np.stack([fb, markers(*point)[which]])

        zero = fori_loop(0, _SECANT_STEPS, secant, (np.arange(2.0), ends[:, which]))[0][1]
        return is_left & (np.arange(is_left.size) != which), stands_out(zero)

    start = np.sign(ends[0]) * np.sign(ends[1]) < 0, np.False_
    return while_loop(lambda state: state[0].any() & ~state[1], examine, start)[1]
