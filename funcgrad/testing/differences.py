"""Central differences with Richardson extrapolation, and an estimate of their error.

A table holds a function's values at ±h, for steps h in a geometric sequence. Any four adjacent
rows are a stencil. The polynomial through a stencil gives a slope, and what a polynomial of lower
degree fails to fit is its misfit: truncation, rounding, a kink and an unresolved oscillation all
show there. A stencil's error comes from the worst misfit at its own scale or any finer one, so
steps that are too long cannot agree by luck.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .tree_vector import Vector

_RATIO = math.sqrt(5.3)  # irrational, so that no period divides several steps
_WIDTH = 4  # rows in a stencil
_SAFETY = 4.0  # an error estimate, in units of the noise that it was derived from
_STORED_VALUES = 10_000_000  # limits the rows of a function with very many outputs


class Line(NamedTuple):
    """A function along one direction through the point."""

    values: Callable[[float], Vector]  # at a step from the point; NaN outside the domain
    centre: Vector
    magnitude: float  # of the inputs that move
    epsilon: float
    precision: float  # the relative error at which a slope is good enough
    representable: Callable[[float], float]  # the nearest step that the input takes exactly

    @property
    def scale(self) -> float:
        """The scale on which the function should vary: at least 1, as a tiny input may mean 0."""
        return max(self.magnitude, 1.0)


class Slopes(NamedTuple):
    """For each output, a slope and what is known of it."""

    value: Vector
    error: Vector
    change: Vector  # the steepest chord in the stencil; zero where the output did not move
    stencil: Vector

    def where(self, condition: Vector, other: Slopes) -> Slopes:
        return Slopes(*(np.where(condition, a, b) for a, b in zip(self, other, strict=True)))


class _Stencil(NamedTuple):
    """One stencil, or with a leading axis all of them, from the coarsest to the finest."""

    slope: Vector
    misfit: Vector
    bend: Vector  # the misfit of the even part, as a slope: constant across scales at a kink
    rounding: Vector  # the misfit that rounding the input and the result accounts for
    variation: Vector  # of the values, over the shortest step
    chord: Vector  # the steepest, over any step
    gain: Vector  # from noise in the values to an error in the slope


def extrapolation_weights(steps: Vector) -> Vector:
    """The weights that take an even function of the step to step zero."""
    squares = np.square(steps / steps[0]).tolist()
    return np.array([math.prod(b / (b - a) for b in squares if b != a) for a in squares])


def _fit(line: Line, steps: Vector, ahead: Vector, behind: Vector) -> _Stencil:
    weights, relative = extrapolation_weights(steps), steps / steps[-1]
    odd, even = (ahead - behind) / 2, (ahead - line.centre) / 2 + (behind - line.centre) / 2
    slope = (weights / steps) @ odd
    # These annihilate h, h³, h⁵ and h², h⁴, h⁶, which is all that a smooth function has much of.
    odd_filter, even_filter = weights * relative / weights[-1], weights / weights[-1]
    bend = even_filter @ even
    misfit = np.maximum(np.abs(odd_filter @ odd), np.abs(bend))
    variation = np.abs(odd[-1]) + np.abs(even[-1])
    size = np.abs(line.centre) + variation + line.magnitude * np.abs(slope)
    usable = np.isfinite(misfit + size)
    return _Stencil(
        np.where(usable, slope, 0),
        np.where(usable, misfit, np.inf),
        bend / steps[-1],
        np.where(usable, line.epsilon / 2 * size, 0),
        np.where(usable, variation, 0),
        np.where(usable, ((np.abs(odd) + np.abs(even)) / steps[:, None]).max(axis=0), 0),
        np.array([np.abs(weights / steps).sum()]),
    )


class DifferenceTable:
    """Differences along a line, on as many rows as its slopes need."""

    def __init__(self, line: Line) -> None:
        self.line = line
        scale = line.magnitude or 1.0
        self._shortest = max(2 * line.epsilon * (line.magnitude or line.epsilon), 1e-305)
        self._longest = 4 * line.scale
        self._most_rows = max(12, min(200, _STORED_VALUES // max(line.centre.size, 1)))
        self._rows: list[tuple[float, Vector, Vector]] = []
        self._stencils: list[_Stencil] = []
        for k in range(_WIDTH):
            self._add_row(max(scale / 16, 1e-300) / _RATIO**k, finer=True)
        self._analyse()

    def _add_row(self, step: float, *, finer: bool) -> None:
        step = self.line.representable(step) or step
        row = step, self.line.values(step), self.line.values(-step)
        self._rows.insert(len(self._rows) if finer else 0, row)
        if len(self._rows) >= _WIDTH:
            rows = self._rows[-_WIDTH:] if finer else self._rows[:_WIDTH]
            stencil = _fit(self.line, *map(np.array, zip(*rows, strict=True)))
            self._stencils.insert(len(self._stencils) if finer else 0, stencil)

    def _extend(self, count: int, *, finer: bool) -> bool:
        """Add up to `count` rows at one end, and tell whether there was room for any."""
        before = len(self._rows)
        for _ in range(min(count, self._most_rows - before)):
            step = self._rows[-1][0] / _RATIO if finer else self._rows[0][0] * _RATIO
            if (step < self._shortest) if finer else (step > self._longest):
                break
            self._add_row(step, finer=finer)
        if len(self._rows) > before:
            self._analyse()
        return len(self._rows) > before

    def _analyse(self) -> None:
        self._all = _Stencil(*map(np.array, zip(*self._stencils, strict=True)))
        worst_below = np.maximum.accumulate(self._all.misfit[::-1])[::-1]
        self._noise = np.maximum(worst_below, self._all.rounding)

    def steps(self, stencil: int) -> Vector:
        return np.array([step for step, _, _ in self._rows[stencil : stencil + _WIDTH]])

    def refine(self) -> None:
        """Add rows until each slope is precise, or neither shorter nor longer steps would help."""
        while (pending := ~self._settled()).any():
            misfit, rounding = self._all.misfit[:, pending], self._all.rounding[:, pending]
            at_rounding = (misfit[-3:] <= 32 * rounding[-3:]).all(axis=0)
            if not at_rounding.all() and self._extend(3, finer=True):
                continue
            top = self._noise[:3, pending]
            growing = (top[:-1] > 2 * top[1:]).all(axis=0) & (misfit[0] > 32 * rounding[0])
            growing &= self.fine().change[pending] != 0  # rounding can flatten a slope
            if (growing | np.isinf(misfit[0])).all() or not self._extend(2, finer=False):
                return

    def exhaust(self) -> None:
        """Add every row, from a few units in the last place to beyond the input's own size."""
        self._extend(self._most_rows // 2, finer=True)
        self._extend(self._most_rows, finer=False)

    def _settled(self) -> Vector:
        slopes, line = self.slopes(), self.line
        precise = slopes.error < line.precision * np.abs(slopes.value)
        constant = self.is_constant() & (self._rows[0][0] >= line.scale / 100)
        return precise | constant | ~np.isfinite(line.centre)

    def is_constant(self) -> Vector:
        return ((self._all.chord == 0) & (self._all.misfit == 0)).all(axis=0)

    def _best(self, noise: Vector) -> Slopes:
        errors = _SAFETY * self._all.gain * noise
        slope = self._all.slope
        if len(errors) > 2:
            errors[-2:] = np.inf  # too few finer stencils confirm these
            # Long steps average an oscillation away, so each slope must fit all the finer ones.
            lowest = np.maximum.accumulate((slope - 2 * errors)[::-1])[::-1]
            highest = np.minimum.accumulate((slope + 2 * errors)[::-1])[::-1]
            errors = np.maximum(errors, 2 * np.maximum(lowest - slope, slope - highest))
        best, outputs = errors.argmin(axis=0), np.arange(errors.shape[1])
        chosen = best, outputs
        return Slopes(slope[chosen], errors[chosen], self._all.chord[chosen], best)

    def fine(self) -> Slopes:
        """The slopes, taking the values at the finest scales as exact."""
        return self._best(self._noise)

    def _roughness(self) -> Vector:
        """The largest misfit that is the same at several scales, on a function otherwise smooth."""
        noise = self._noise
        flat = (noise[:-3] <= 4 * noise[3:]) & (noise <= 0.05 * self._all.variation)[:-3]
        flat &= noise[:-3] > 2 * self._all.rounding[:-3]
        return noise[:-3].max(axis=0, where=flat, initial=0)

    def coarse(self) -> Slopes:
        """The slopes, taking any roughness as rounding.

        After a cancellation, as in `exp(x) - 1`, the values are piecewise constant.
        """
        return self._best(np.maximum(self._noise, self._roughness()))

    def slopes(self) -> Slopes:
        """The fine slopes, except where the roughness is evidently that of rounding."""
        fine = self.fine()
        if len(self._stencils) <= 3:
            return fine
        coarse, units = self.coarse(), self._roughness() / (self.line.epsilon * self.line.scale)
        cancelled_one = (units > 0.02) & (units < 20)  # a number near 1 was rounded on the way
        enough = max(1e-4, self.line.precision) * np.abs(coarse.value)
        return coarse.where(cancelled_one | ((fine.change == 0) & (coarse.error < enough)), fine)

    def first_step_steeper_than(self, slope: float) -> float | None:
        """The shortest step, to either side, over which the first output changes that fast."""
        for step, ahead, behind in reversed(self._rows):
            for signed, values in (step, ahead), (-step, behind):
                if abs(values[0] - self.line.centre[0]) > slope * step:
                    return signed
        return None

    def at_kink(self, slopes: Slopes) -> Vector:
        """Where the slopes on the two sides differ, at every scale that rounding lets one see."""
        bend = self._all.bend
        steady = np.abs(np.diff(bend, axis=0)) < 0.05 * np.abs(bend[1:])
        # Only a bend near the error counts: a larger one vanishes at a finer scale.
        size = np.abs(bend[3:])
        limiting = (slopes.error / (4 * _SAFETY) < size) & (size < slopes.error)
        return np.asarray((steady[2:] & steady[1:-1] & steady[:-2] & limiting).any(axis=0))

    def at_edge(self) -> Vector:
        """Where the function is undefined or infinite however close to the point."""
        return np.isinf(self._noise[-3:].max(axis=0))

    def is_rough(self, slopes: Slopes) -> Vector:
        """Where the values scatter by far more than rounding at every scale."""
        chosen = slopes.stencil, np.arange(len(slopes.stencil))
        return self._noise[chosen] > 1000 * self._all.rounding[chosen]
