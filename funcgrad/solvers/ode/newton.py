"""The simplified Newton iteration of the implicit methods, which keeps one Jacobian for long."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.loops import while_loop
from ..support import EPSILON, NONE, ZERO, Array, finite_or_zero
from .algebra import Algebra
from .stepping import SAFETY, Position, System, work


class Matrices(NamedTuple):
    jacobian: Array
    factors: Any  # of matrices made from the Jacobian and `h`
    h: Array
    is_fresh: Array  # the Jacobian is that at the start of this step
    is_due: Array  # the next attempt must compute it again

    @staticmethod
    def blank(algebra: Algebra, *multiples: int) -> Matrices:
        """With room for the factors of matrices that are these multiples of the system's size."""
        factors = list(map(algebra.blank_factors, multiples))
        return Matrices(algebra.blank_jacobian(), factors, ZERO, np.False_, np.True_)

    def ready_for(
        self, system: System, at: Position, h: Array, factorise: Callable[[Array], Any]
    ) -> tuple[Matrices, Array]:
        """Brought up to date, and the work that this took."""
        jacobian = cond(
            self.is_due, lambda: finite_or_zero(system.jacobian(at.t, at.y)), lambda: self.jacobian
        )
        is_off = self.is_due | (abs(h - self.h) > 1e-3 * abs(h))
        factors = cond(is_off, lambda: factorise(h * jacobian), lambda: self.factors)
        ready = Matrices(
            jacobian, factors, np.where(is_off, h, self.h), self.is_fresh | self.is_due, np.False_
        )
        return ready, work(0, self.is_due, is_off * len(factors))

    def after(self, is_accepted: Array, wants_jacobian: Array) -> Matrices:
        is_fresh = self.is_fresh & ~is_accepted
        return self._replace(is_fresh=is_fresh, is_due=wants_jacobian & ~is_fresh)

    @property
    def retry_factor(self) -> Array:
        """Of a step whose iteration failed. With an old Jacobian, a new one is tried first."""
        return np.where(self.is_fresh, 0.5, 1.0)


class Iteration(NamedTuple):
    x: Array
    count: Array
    size: Array  # of the last correction
    rate: Array  # at which the corrections shrink
    has_converged: Array
    has_failed: Array

    def safety(self, most: int) -> Array:
        """A factor for the next step, which is smaller where the iteration was slow."""
        return SAFETY * (2 * most + 1) / (2 * most + self.count)


def iterate(
    system: System, correction: Callable[[Array], Array], x: Array, scale: Array, most: int
) -> Iteration:
    """Correct `x` until its estimated error is small, or will not be in `most` iterations."""
    rounding = 10 * EPSILON / np.min(system.rtol)
    tolerance = np.maximum(rounding, np.minimum(0.03, np.sqrt(np.min(system.rtol))))

    def step(state: Iteration) -> Iteration:
        change = correction(state.x)
        size, has_rate = system.norm(change, scale), state.count > 0
        rate = np.where(has_rate, size / state.size, 0.0)
        left = size / (1 - rate)
        is_hopeless = (rate >= 1) | (rate ** (most - state.count) * left > tolerance)
        is_near = has_rate & ~is_hopeless & (rate * left < tolerance)
        has_converged = is_near | (size <= rounding / 10)
        has_failed = is_hopeless | ~np.isfinite(size) | (state.count == most - 1)
        return Iteration(state.x + change, state.count + 1, size, rate, has_converged, has_failed)

    start = Iteration(x, NONE, ZERO, ZERO, np.False_, np.False_)
    return while_loop(lambda state: ~(state.has_converged | state.has_failed), step, start)
