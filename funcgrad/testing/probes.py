"""The directions along which a Jacobian is sampled: unit vectors, or random sparse ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .tree_vector import Vector

_MOST_SINGLES = 32
_MOST_BANDS = 8


class Probe(NamedTuple):
    """A sparse vector."""

    positions: Vector
    weights: Vector

    @property
    def size(self) -> int:
        return len(self.positions)

    def dense(self, length: int) -> Vector:
        vector = np.zeros(length)
        vector[self.positions] = self.weights
        return vector

    def dot(self, vector: Vector) -> float:
        return float(vector[self.positions] @ self.weights)

    def halves(self) -> list[Probe]:
        if self.size == 2:
            return self.singles()
        parts = slice(self.size // 2), slice(self.size // 2, None)
        halves = [Probe(self.positions[part], self.weights[part]) for part in parts]
        return [half.singles()[0] if half.size == 1 else half for half in halves]

    def singles(self) -> list[Probe]:
        return [single(position) for position in self.positions]


def single(position: int) -> Probe:
    return Probe(np.array([position]), np.ones(1))


def random_weights(random: np.random.Generator, size: int) -> Vector:
    """Weights of random sign and of size 0.5 to 1, so that every entry counts."""
    return random.uniform(0.5, 1, size) * random.choice([-1, 1], size)


def probes_for(values: Vector, random: np.random.Generator) -> list[Probe]:
    """Probes that cover the finite values: one each, or one for each band of like magnitude.

    Within a band one step suits all, and no value is so large that it drowns the others.
    """
    positions = np.flatnonzero(np.isfinite(values))
    if len(positions) <= _MOST_SINGLES:
        return [single(position) for position in positions.tolist()]
    nonzero = values[positions] != 0
    bands = np.full(len(positions), -1)
    if nonzero.any():
        exponents = np.frexp(values[positions[nonzero]])[1]
        depths = exponents.max() - exponents
        width = 6
        while len(np.unique(depths // width)) > _MOST_BANDS:
            width += 2
        bands[nonzero] = depths // width
    members = [positions[bands == band] for band in np.unique(bands)]
    return [
        single(each[0]) if len(each) == 1 else Probe(each, random_weights(random, len(each)))
        for each in members
    ]
