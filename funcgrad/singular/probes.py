"""Judging a singular point by the slopes at ordinary points close to it.

That takes a few runs of the derivative, where series take thousands of times as long as one. It
gives an answer only where a slope follows a clear law as the step shrinks, which rounding errors
do not: it converges fast, or it diverges as a power or a logarithm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Program
from .approach import fine_steps

Array = np.ndarray[Any, Any]
Run = Callable[[Program, Sequence[Any]], list[Any]]  # by a kernel, or by the interpreter
SOLVER_ERRORS = ArithmeticError, RuntimeError, ValueError  # what one raises outside its domain

STEPS = _FAR, _MIDDLE, _NEAR = 0.4, 0.8, 0.88  # as powers of the precision
_STEADY = 64  # the most that rounding may move a slope by, for each unit that the probes do


class Trend(NamedTuple):
    """What the elements of an array do on the way to the point."""

    limit: Array
    slack: Array  # how far off the limit may be
    is_clear: Array  # it converges or diverges on each side that is in the domain
    diverges: Array
    is_broken: Array  # there is no finite limit, or the two sides stay apart

    def differs_from(self, x: Array) -> Array:
        """Where there is a limit, and it is not `x`."""
        return ~self.is_broken & ~(abs(x - self.limit) <= 2 * self.slack)


class Probes(NamedTuple):
    """An array at the points on one side."""

    far: Array
    middle: Array
    near: Array
    finest: Array | None  # where the zeros have all but not moved, if that has broken the ties


def trend(up: Probes, down: Probes, eps: float) -> Trend:
    one, other = _from_one_side(up, eps), _from_one_side(down, eps)
    first = np.where(np.isnan(one.limit), other.limit, one.limit)
    second = np.where(np.isnan(other.limit), one.limit, other.limit)
    slack, diverges = np.fmax(one.slack, other.slack), one.diverges | other.diverges
    is_clear = one.is_clear & other.is_clear & ~np.isnan(first)
    far, middle = up.far - down.far, up.middle - down.middle
    stays_apart = (abs(middle - far) < abs(far) / 4) & (abs(far) > eps**0.3 * _largest(up.far))
    is_broken = diverges | stays_apart | (is_clear & (abs(first - second) > 2 * slack))
    return Trend(first / 2 + second / 2, slack, is_clear, diverges, is_broken)


def _largest(x: Array) -> Any:
    return np.max(abs(x), initial=0, where=np.isfinite(x))


def _from_one_side(probes: Probes, eps: float) -> Trend:
    far, middle, near, finest = probes
    early, late, size = middle - far, near - middle, abs(near) + _largest(far) / 64
    slack = eps**0.62 * size + eps**0.3 * abs(early)
    # Rounding can leave a wrong slope that is steady over the short steps, but not the far one.
    is_clear = (abs(late) <= slack) & (abs(early) <= eps**0.25 * size + abs(late) / eps**0.5)
    is_clear = (is_clear & np.isfinite(near)) | (np.isnan(far) & np.isnan(near))
    diverges = np.zeros(near.shape, bool)
    if not is_clear.all():
        ratio = (_MIDDLE - _FAR) / (_NEAR - _MIDDLE)
        for first, second in (early, late), (np.log(middle / far), np.log(near / middle)):
            diverges |= abs(first - ratio * second) < abs(first) / 50
        diverges &= ~is_clear & (abs(near) > abs(middle))
    if finest is not None:  # the function may have a scale below the other steps, as joules do
        is_clear &= ~(abs(finest - near) > 2 * slack) & (np.isnan(finest) == np.isnan(near))
        diverges &= abs(finest) > abs(near) / 2
        closeness = (fine_steps(eps)[0] / eps**_FAR) ** 0.45  # a square root converges so slowly
        tight = eps**0.62 * (abs(finest) + _largest(finest) / 64) + closeness * abs(early)
        near, slack = np.where(is_clear, finest, near), np.where(is_clear, tight, slack)
    # A slope that is steady is known to its own digits, however large the others are.
    is_bent = abs(early) < abs(near) / 8  # by the far step, where mere rounding would change wholly
    spread = np.where(is_bent, abs(early) / _STEADY, abs(early)) + abs(late)
    spread = spread + abs(near - middle)  # which by now may be the finest
    slack = np.fmin(slack, eps**0.62 * abs(near) + _STEADY * spread)
    return Trend(near, slack, is_clear | diverges, diverges, diverges)
