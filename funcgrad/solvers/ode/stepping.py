"""What a method of integration is, and one attempt at a step with any of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..support import EPSILON, Array, finite_or_zero
from .algebra import Algebra

Rate = Callable[[Array, Array], Array]

SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.9, 0.2, 10.0


class System(NamedTuple):
    """An ODE whose state has the shape `(rows, n)`: the solution, and any of its derivatives."""

    rate: Rate
    jacobian: Rate  # of the first row
    rtol: Array
    atol: Array
    algebra: Algebra
    slack: Array = (1.0, 1.0)  # for each derivative, a factor of its tolerance

    def scale(self, y: Array) -> Array:
        return self.atol + self.rtol * abs(y)

    def norm(self, error: Array, scale: Array) -> Array:
        """The root mean square in the worst row. A derivative that has overflowed is left out."""
        rows = np.moveaxis(error / scale, -2, 0)
        others = [
            np.mean(finite_or_zero(x) ** 2) / self.slack[k] ** 2 for k, x in enumerate(rows[1:])
        ]
        return np.sqrt(np.max(np.stack([np.mean(rows[0] ** 2), *others])))


class Attempt(NamedTuple):
    is_accepted: Array
    y: Array
    factor: Array  # of the step's size, for the next attempt
    memory: Any  # for the next attempt
    work: Array  # evaluations of the rate and of the Jacobian, and factorisations
    polynomial: list[Array]  # y(t + θ h) - y(t), as the coefficients of θ, θ² and so on
    stages: Any = None  # what `replay` needs


class Position(NamedTuple):
    t: Array
    y: Array
    size: Array  # of the next step
    was_rejected: Array
    memory: Any


class Method:
    error_order: ClassVar[int]  # the estimated error of a step goes as its size to this power
    margin: ClassVar[float] = 0.25  # of the tolerance, with which derivatives are integrated

    def __init__(self, system: System) -> None:
        self.system = system

    @classmethod
    def for_derivatives(cls) -> type[Method]:
        """A one-step method for the same kind of problem."""
        return cls

    def remember(self, t: Array, y: Array, f: Array, h: Array) -> Any:
        """The memory for a first attempt, where the rate is `f`."""
        raise NotImplementedError

    def attempt(self, at: Position, h: Array) -> Attempt:
        raise NotImplementedError

    def with_rate(self, memory: Any, f: Array) -> Any:
        """The memory, after a change of the derivatives' rows that makes their rate `f`."""
        raise NotImplementedError

    def retract(self, is_due: Array, before: Any, after: Any) -> Any:
        """The memory `after` an accepted attempt, made fit to try again from its start."""
        raise NotImplementedError

    def replay(self, rate: Any, t: Array, y: Array, h: Array, end: Array, stages: Any) -> Array:
        """The `end` of an accepted step's first row, with its derivative in the first four."""
        raise NotImplementedError


def work(rates: Any = 0, jacobians: Any = 0, factorisations: Any = 0) -> Array:
    return np.stack([rates, jacobians, factorisations]).astype(np.int64)


def combination(weights: Any, vectors: Any) -> Array:
    terms = [float(w) * x for w, x in zip(weights, vectors, strict=False) if w]
    return sum(terms[1:], terms[0]) if terms else np.zeros_like(vectors[0])


def first_size(method: Method, t: Array, y: Array, f: Array, span: Array) -> Array:
    """A step whose error should be near the tolerance, by the size of the first two derivatives."""
    system, scale = method.system, method.system.scale(y)
    value, slope = system.norm(y, scale), system.norm(f, scale)
    trial = np.fmin(np.where((value < 1e-5) | (slope < 1e-5), 1e-6, value / slope / 100), abs(span))
    h = np.copysign(trial, span)
    larger = np.fmax(slope, system.norm(system.rate(t + h, y + h * f) - f, scale) / trial)
    size = (100 * larger) ** (-1 / method.error_order)
    return np.fmin(100 * trial, np.where(larger <= 1e-15, np.maximum(1e-6, trial / 1000), size))


def least_size(t: Array) -> Array:
    return np.maximum(10 * EPSILON * abs(t), 1e-300)


class Step(NamedTuple):
    start: Position
    end: Position  # which is where the step started, unless it was accepted
    h: Array
    attempt: Attempt
    is_stuck: Array  # no smaller step can be tried

    def interpolate(self, t: Array) -> Array:
        fraction, change = (t - self.start.t) / self.h, 0
        for coefficient in reversed(self.attempt.polynomial):
            change = fraction * (coefficient[0] + change)
        return np.where(t == self.end.t, self.end.y[0], self.start.y[0] + change)


def advance(method: Method, at: Position, bound: Array, most_size: Array) -> Step:
    """Try a step towards `bound`, and no further."""
    least, remaining = least_size(at.t), bound - at.t
    size = np.maximum(np.minimum(at.size, most_size), least)
    lands = size >= abs(remaining)
    t = np.where(lands, bound, at.t + np.copysign(size, remaining))
    h = t - at.t
    attempt = method.attempt(at, h)
    accepted, proposed = attempt.is_accepted, abs(h) * attempt.factor
    end = Position(
        np.where(accepted, t, at.t),
        np.where(accepted, attempt.y, at.y),
        np.where(accepted & lands, np.maximum(proposed, size), proposed),  # it was cut short
        ~accepted,
        attempt.memory,
    )
    return Step(at, end, h, attempt, ~accepted & ~((proposed >= least) & np.isfinite(h)))
