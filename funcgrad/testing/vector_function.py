"""The two sides of a check: a function of one vector, and a candidate for its derivative."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .differences import Line
from .probes import Probe
from .tree_vector import TreeVector, Vector, to_vector

LinearMap = Callable[[Vector], Vector]


class Candidate(NamedTuple):
    """A derivative under test."""

    label: str  # such as "order 1, mode rev, compiled"
    linearize: Callable[[Vector], LinearMap]  # the Jacobian at a point, or its transpose
    transposed: bool = False


def or_nan(function: Callable[[], Vector], size: int) -> Vector:
    """Call it, giving NaN for an exception or a wrong size: the point is outside its domain."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = function()
    except Exception:
        return np.full(size, np.nan)
    return values if values.size == size else np.full(size, np.nan)


class VectorFunction:
    """A function from float leaves to float leaves, seen as one of vectors near a point."""

    def __init__(
        self, function: Callable[..., Sequence[Any]], inputs: TreeVector, outputs: TreeVector
    ) -> None:
        self._function, self.inputs, self.outputs = function, inputs, outputs
        self.point, self.centre = inputs.vector, outputs.vector
        self.epsilon = max(inputs.epsilon, outputs.epsilon)
        self.precision = math.sqrt(self.epsilon)
        self.evaluations = 1

    def at(self, point: Vector) -> VectorFunction:
        """The same function around another point."""
        other = copy.copy(self)
        other.evaluations = 0
        other.point = to_vector(self.inputs.split(point))
        other.centre = other.values(other.point)
        return other

    def moved(self, probe: Probe, step: float) -> Vector:
        point = self.point.copy()
        point[probe.positions] += step * probe.weights
        return point

    def values(self, point: Vector) -> Vector:
        self.evaluations += 1
        leaves = self.inputs.split(point)
        return or_nan(lambda: to_vector(self._function(*leaves)), self.centre.size)

    def line(self, probe: Probe, outputs: Any = slice(None)) -> Line:
        magnitude = float(np.abs(self.point[probe.positions]).max())
        narrow = self.inputs.dtypes[self.inputs.leaf_at(probe.positions[0])].type
        return Line(
            lambda step: self.values(self.moved(probe, step))[outputs].copy(),
            self.centre[outputs],
            magnitude,
            self.epsilon,
            self.precision / math.sqrt(probe.size),
            lambda step: float(narrow(magnitude + step)) - magnitude if probe.size == 1 else step,
        )


class AnalyticJacobian:
    """A candidate's Jacobian at one point, available through its products with probes."""

    def __init__(
        self, candidate: Candidate, target: VectorFunction, point: Vector, rows: list[Probe]
    ) -> None:
        self.candidate, self._target = candidate, target
        self.apply = candidate.linearize(point)
        self._gradients = [self.gradient(row) for row in rows] if candidate.transposed else []

    def gradient(self, row: Probe) -> Vector:
        return self.apply(row.dense(self._target.centre.size))

    def along(self, probe: Probe) -> Vector:
        """The analytic slope of each output or, if transposed, of each row."""
        if self.candidate.transposed:
            return np.array([probe.dot(gradient) for gradient in self._gradients])
        return self.apply(probe.dense(self._target.point.size))

    def entry(self, probe: Probe, row: Probe) -> float:
        if self.candidate.transposed:
            return probe.dot(self.gradient(row))
        return row.dot(self.along(probe))
