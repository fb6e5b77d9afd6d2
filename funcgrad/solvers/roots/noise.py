"""How much of a residual's computed slope is rounding error.

Beside a point at which its formula cancels, as `(exp(x) - 1) / x` does at 0, all of it may be.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...api.derivatives import stop_gradient
from ...api.loops import scan, while_loop
from ..support import NONE, Array, along, misfits, pick, real

Residual = Callable[[Array], Array]

NEGLIGIBLE, USELESS = 1e-12, 1e-5  # shares of noise in a slope

_OFFSETS = np.sqrt([0.3, 1, 3, 7, 11, 17, 23])  # uneven, or they might miss a sawtooth
# Relative to x. They start towards zero, away from most edges of a domain, and change sides.
_STEPS = -1e-6 * (-0.03) ** np.arange(5)
_FOLLOWS, _FINE = 1e-3, 1e-6  # of the rise that the slopes foretell, what the values miss
SUSPECT = 1e-7  # a share that is worth mending, but is no cause to give up


def generic_signs(shape: tuple[int, ...]) -> Array:
    """Weights of about one that alternate in sign, and so part any two neighbours."""
    weights = np.random.default_rng(0).uniform(0.5, 1, shape)
    return weights * (-1) ** np.arange(weights.size).reshape(shape)


class Noise(NamedTuple):
    share: Array  # of the Jacobian's entries
    slope: Array  # one that the values confirm, or NaN


def slope_noise(
    residual: Residual, x: Array, rows: Array, columns: Array, is_simple: Array, size: Residual
) -> Noise:
    """The scatter of the slopes beside `x`, for a Jacobian whose rows and columns have these sizes.

    A steep curve has no scatter over shorter steps. Nor has a formula over steps that its terms
    round away, but there the values do not follow the slopes.
    """
    shift = x * abs(generic_signs(x.shape))
    offsets = np.array([0, *_OFFSETS, _OFFSETS[[0, -1]].mean()])
    tangents = np.stack([generic_signs(x.shape) / columns] * (len(offsets) - 1) + [shift])

    def attempt(state: tuple[Array, Noise]) -> tuple[Array, Noise]:
        count, least = state

        def at(step: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            return step, along(residual, (x + step * row[0] * shift,), (row[1],))

        step, (values, slopes) = scan(at, real(_STEPS)[count], (offsets, tangents))
        rise = slopes[-1] * step * (_OFFSETS[-1] - _OFFSETS[0])
        missed = abs(_share(values[-2] - values[1] - rise, rise))
        follows = (missed <= _FOLLOWS) & (is_simple | (rise != 0))
        scaled = _share(slopes[:-1], np.fmax(rows, abs(slopes[:-1]).max(axis=0)))
        spread = np.ptp(scaled[1:], axis=0)
        # At x itself there may be a kink, so its slope can only raise a suspicion.
        share = _scatter(_OFFSETS, scaled[1:]) + np.fmin(_scatter(offsets[:-1], scaled), SUSPECT)
        # Slopes that have few digits left may all be equal.
        is_coarse = (spread < NEGLIGIBLE) & (missed > _FINE)
        share += np.where(is_coarse | ~(is_simple | follows), SUSPECT, 0)
        # An inner solver's values never follow, so over the longest step it is enough that the
        # slopes spread too little to hide a scatter.
        unseen = np.where(count == 0, spread**3, np.nan)
        # In a system, the values may follow for the sake of other unknowns. So a wide spread stays
        # suspect, and so does whatever a longer step has found.
        share += np.where(follows, np.minimum(spread**4, SUSPECT), unseen)
        share = size(share) + np.where(least.share > 0, SUSPECT, 0)
        found = Noise(share, np.where(follows, slopes[-1], np.nan))
        is_less = (found.share < least.share) | np.isnan(least.share)
        return count + 1, pick(is_less, found, least)

    def goes_on(state: tuple[Array, Noise]) -> Array:
        return (state[0] < len(_STEPS)) & ~np.all(state[1].share < USELESS)

    unknown = Noise(np.full(size(x).shape, np.nan), np.full(x.shape, np.nan))
    share, slope = stop_gradient(while_loop(goes_on, attempt, (NONE, unknown))[1])
    return Noise(np.where(is_simple & np.isnan(share), 0, share), slope)  # as in a domain's corner


def _scatter(offsets: Array, slopes: Array) -> Array:
    return abs(np.tensordot(misfits(offsets, 2), slopes, 1)).max(axis=0)


def _share(part: Array, whole: Array) -> Array:
    return np.where(part == 0, 0, part / whole)
