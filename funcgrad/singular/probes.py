"""Judging a singular point by the slopes at ordinary points close to it.

That takes a few runs of the derivative, where series take thousands of times as long as one. It
gives an answer only if every slope follows a clear law as the step shrinks, which rounding errors
do not: it converges fast, or it diverges as a power or a logarithm.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Probe = Callable[[float], list[Array] | None]
"""The values and slopes at a signed step from the point, or `None` if a tie is left there."""

_FAR, _MIDDLE, _NEAR = 0.4, 0.8, 0.88  # the steps, as powers of the precision


class Trend(NamedTuple):
    """What the elements of an array do on the way to the point, from one side or both."""

    limit: Array  # NaN outside the domain
    slack: Array  # how far off it may be
    is_clear: Array
    diverges: Array
    is_broken: Array  # there is no finite limit, or the sides have different ones


def _finite_size(x: Array) -> Any:
    return np.max(abs(x), initial=0, where=np.isfinite(x))


def _from_one_side(far: Array, middle: Array, near: Array, eps: float) -> Trend:
    early, late, size = middle - far, near - middle, abs(near) + _finite_size(far) / 64
    slack = eps**0.62 * size + eps**0.3 * abs(early)
    is_clear = (abs(late) <= slack) & (abs(early) <= eps**0.25 * size + abs(late) * eps**-0.5)
    is_clear &= np.isfinite(near)
    is_clear |= np.isnan(far) & np.isnan(near)
    diverges = np.zeros(near.shape, bool)
    if not is_clear.all():
        steps = (_MIDDLE - _FAR) / (_NEAR - _MIDDLE)
        powers = np.log(middle / far), np.log(near / middle)
        for first, second in (early, late), powers:
            diverges |= abs(first - steps * second) < abs(first) / 50
        diverges &= ~is_clear & (abs(near) > abs(middle))
    return Trend(near, slack, is_clear | diverges, diverges, diverges)


def _from_both_sides(up: Trend, down: Trend) -> Trend:
    one, other = (
        np.where(np.isnan(x.limit), y.limit, x.limit) for x, y in [(up, down), (down, up)]
    )
    slack = np.fmax(up.slack, down.slack)
    diverges = up.diverges | down.diverges
    is_broken = diverges | (abs(one - other) > 2 * slack)
    is_clear = up.is_clear & down.is_clear & ~np.isnan(one)
    return Trend(one / 2 + other / 2, slack, is_clear, diverges, is_broken)


def trends(probe: Probe, eps: float) -> list[Trend] | None:
    """The trend of each value and slope, if all the probes leave the point's ties behind."""
    sides = []
    for sign in 1, -1:
        found = [probe(sign * eps**power) for power in (_FAR, _MIDDLE, _NEAR)]
        if any(each is None for each in found):
            return None
        sides.append([_from_one_side(*arrays, eps) for arrays in zip(*found, strict=True)])  # type: ignore[misc]
    return list(map(_from_both_sides, *sides))


def is_off(x: Array, trend: Trend) -> Array:
    """Where there is a limit, and it is not `x`."""
    return ~trend.is_broken & ~(abs(x - trend.limit) <= 2 * trend.slack)
