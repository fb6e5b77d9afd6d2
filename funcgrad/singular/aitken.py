"""The limit of a sequence whose terms converge geometrically, until rounding takes over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .probes import Array

FEWEST_ROWS = 3  # from which to extrapolate
NOISE = 2**-8  # the relative error of a solver at its default tolerance
_SLOWEST = 0.6  # the ratio of successive changes, beyond which they do not converge


class Limit(NamedTuple):
    value: Array  # NaN outside the domain
    error: Array  # infinite where there is no limit to be seen
    size: Array  # against which the error counts

    @property
    def is_fair(self) -> Array:
        return self.error <= NOISE * np.minimum(
            self.size, _sizes(self.value[None])[0] + self.size / 1024
        )

    @property
    def own_error(self) -> Array:
        """Without the rounding errors that larger elements might have left in it."""
        return abs(self.error - _rounding(self))

    def is_refuted_by(self, last: Array, early: Array) -> Array:
        """Given a term from far down the sequence, and one from its start."""
        is_met = self.is_fair & (abs(last - self.value) <= 2 * self.error + NOISE * self.size)
        is_outside = np.isnan(self.value) & np.isnan(last)
        return np.where(np.isinf(self.value), abs(last) < abs(early), ~(is_met | is_outside))

    def sharpened(self, last: Array) -> Limit:
        """The `last` term in place of a limit that is lost in the rounding of steep early ones."""
        is_lost = (abs(last - self.value) <= self.error) & (self.error > NOISE * abs(last))
        is_lost &= self.is_fair
        error = np.where(is_lost, np.finfo(last.dtype).eps ** 2, 1) * self.error
        return Limit(np.where(is_lost, last, self.value), error, self.size)


def agreed(sides: Sequence[Limit]) -> tuple[Limit, Array]:
    """The limit from the sides that are in the domain, and where those differ."""
    one, apart = sides[0], np.zeros(sides[0].value.shape, bool)
    for other in sides[1:]:
        one, other = (
            Limit(*(np.where(np.isnan(x.value), b, a) for a, b in zip(x, y, strict=True)))
            for x, y in ((one, other), (other, one))
        )
        gap, size = abs(one.value - other.value), np.maximum(one.size, other.size)
        apart |= gap > 2 * (one.error + other.error) + NOISE * size
        value = np.where(np.isinf(one.value), one.value, one.value / 2 + other.value / 2)
        one = Limit(value, np.maximum(one.error, other.error) + np.nan_to_num(gap), size)
    return one, apart


def limits_of(rows: Iterator[list[Array]], count: int) -> list[Limit]:
    """The limit of each array. It reads rows until those after the first `count` are settled."""
    seen = [next(rows) for _ in range(FEWEST_ROWS)]
    for row in rows:
        seen.append(row)
        found = [_limit(np.stack(column)) for column in zip(*seen, strict=True)]
        if all(is_settled for _, is_settled in found[count:]):
            break
    return [limit for limit, _ in found]


def _limit(terms: Array) -> tuple[Limit, bool]:
    """Aitken's extrapolation, which is exact for a power of the step, and whether it is final."""
    changes = np.diff(terms, axis=0)
    best = Limit(terms[1], _error(changes[0]), _sizes(terms[:2]).max(0))
    if np.isnan(terms[2:4]).all() and not np.isnan(terms[:2]).all():
        return best, True  # an optimiser that starts at the point does not leave it for less
    ratios = changes[1:] / changes[:-1]
    converges = (ratios.real > 0) & (abs(ratios) < _SLOWEST)
    estimates = terms[2:] + np.where(converges, changes[1:] * ratios / (1 - ratios), 0)
    errors = _error(np.diff(estimates, axis=0))
    # A limit of zero counts against the way to it, though not against a wild start.
    way = np.minimum(_sizes(changes[:1]), 64 * _sizes(changes[1:2]))
    sizes = _sizes(estimates[1:]) + np.where(converges[1:], way, 0)

    precision, is_final = np.finfo(terms.dtype).eps, np.zeros(terms.shape[1:], bool)
    for each in map(Limit, estimates[1:], errors, sizes):
        # Once an estimate gets worse, rounding has taken over. In the end that cancels to zero.
        is_final |= each.error > np.where(best.error <= NOISE / 16 * best.size, 1, 8) * best.error
        is_better = ~is_final & (each.error <= best.error)
        best = Limit(*(np.where(is_better, a, b) for a, b in zip(each, best, strict=True)))
        is_final |= best.error <= precision**0.45 * best.size

    grows = (
        (abs(ratios[-2:]) > 0.9) & (ratios[-2:].real > 0) & (abs(terms[-2:]) > abs(terms[-3:-1]))
    )
    is_steady = abs(ratios[-1] - ratios[-2]) < abs(ratios[-1]) / 2  # as noise is not
    diverges = grows.all(0) & is_steady & ~best.is_fair
    value = np.where(diverges, np.sign(terms[-1]) * np.inf, best.value)
    error = np.where(diverges, np.inf, best.error + _rounding(best))
    is_outside = np.isnan(terms[-2:]).all(0)
    return Limit(value, error, best.size), bool(np.all(is_final | is_outside))


def _rounding(limit: Limit) -> Array:
    return 64 * np.finfo(limit.size.dtype).eps * limit.size


def _error(change: Array) -> Array:
    return np.nan_to_num(abs(change), nan=np.inf, posinf=np.inf)


def _sizes(rows: Array) -> Array:
    sizes = np.nan_to_num(abs(rows), posinf=0)
    return sizes + np.max(sizes, tuple(range(1, sizes.ndim)), keepdims=True, initial=0) / 64


def continued(first: Array, second: Array, third: Array) -> Array:
    """The next term of a geometric approach."""
    change = third - second
    return np.where(second == first, third, third + change * change / (second - first))
