"""The derivative of a root at which the user's formula cancels, as `(exp(x) - 1) / x` does at 0.

The function is smooth there, but its computed slope is noise. Points on both sides stand in for it.
"""

from __future__ import annotations

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import while_loop
from ...api.vmap import vmap
from ..support import NONE, Array
from .derivative import Refined, Residual

_OFFSETS = np.array([-2.0, -1.0, 1.0, 2.0])
_VALUE, _SLOPE = np.array([-1, 4, 4, -1]) / 6, np.array([1, -8, 8, -1]) / 12  # of fourth order
_ROUGH_SLOPE, _BEND = np.array([0, -1, 1, 0]) / 2, np.array([1, -1, -1, 1]) / 3
_LONGEST, _SHORTER, _WIDTHS = 0.03, 0.3, 8  # a geometric series, relative to the root or to 1
_SMOOTH, _STRAIGHT, _NEAR = 1e-5, 0.1, 1e-3  # shares of the rise over one width


def _width(residual: Residual, x: Array, is_wanted: Array) -> tuple[Array, Array]:
    """A spacing at which the function is smooth and has a simple root at `x`, and if there is one.

    At a jump the two slopes differ, at a multiple root it bends, and at a kink it misses zero.
    """

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        width = np.maximum(abs(x), 1) * _LONGEST * _SHORTER ** state[0]
        values = vmap(residual)(x + width * _OFFSETS)
        rise = abs(values @ _SLOPE)
        is_smooth = abs(values @ (_SLOPE - _ROUGH_SLOPE)) < _SMOOTH * rise
        is_simple = (abs(values @ _BEND) < _STRAIGHT * rise) & (abs(values @ _VALUE) < _NEAR * rise)
        return state[0] + 1, width, is_smooth & is_simple

    start = NONE, np.float64(1), np.False_
    return while_loop(lambda s: is_wanted & (s[0] < _WIDTHS) & ~s[2], attempt, start)[1:]


def despite_cancelling(fixed: Residual, moved: Residual, x: Array, root: Refined) -> Refined:
    """The refined `root` or, if it does not seem simple at `x`, a Newton step from around it."""
    width, is_found = stop_gradient(_width(fixed, x, ~root.is_simple))

    def from_around() -> Array:
        points = x + width * _OFFSETS
        return x - width * (vmap(moved)(points) @ _VALUE) / (vmap(fixed)(points) @ _SLOPE)

    x = cond(is_found, from_around, lambda: root.x)
    return root._replace(x=x, is_simple=root.is_simple | is_found)
