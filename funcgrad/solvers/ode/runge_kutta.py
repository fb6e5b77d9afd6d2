"""Explicit Runge-Kutta pairs. Their published coefficients are read from SciPy's classes."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate

from ...frontend.staging.implicit import solved
from ..support import Array
from .stepping import (
    LEAST_FACTOR,
    MOST_FACTOR,
    SAFETY,
    Attempt,
    Method,
    Position,
    Rate,
    combination,
    work,
)


class RungeKutta(Method):
    """Its memory is the rate at the start of the step, the last stage of the one before."""

    tableau: ClassVar[Any]

    def remember(self, t: Array, y: Array, f: Array, h: Array) -> Any:
        return f

    def attempt(self, at: Position, h: Array) -> Attempt:
        end, slopes = self.step(self.system.rate, at.t, at.y, h, at.memory)
        slopes.append(self.system.rate(at.t + h, end))
        error = self.error(slopes, h, self.system.scale(np.maximum(abs(at.y), abs(end))))
        factor = np.fmax(SAFETY * error ** (-1 / self.error_order), LEAST_FACTOR)
        return Attempt(
            error < 1,
            end,
            np.minimum(factor, np.where(at.was_rejected, 1, MOST_FACTOR)),
            np.where(error < 1, slopes[-1], at.memory),
            work(len(slopes) - 1),
            self.polynomial(at, h, slopes),
            slopes,
        )

    def with_rate(self, memory: Any, f: Array) -> Any:
        return f

    def retract(self, is_due: Array, before: Any, after: Any) -> Any:
        return np.where(is_due, before, after)

    @classmethod
    def step(cls, rate: Rate, t: Array, y: Array, h: Array, f: Array) -> tuple[Array, list[Array]]:
        slopes = _extended([f], rate, t, y, h, cls.tableau.A[1:], cls.tableau.C[1:])
        return y + h * combination(cls.tableau.B, slopes), slopes

    def error(self, slopes: list[Array], h: Array, scale: Array) -> Array:
        return self.system.norm(h * combination(self.tableau.E, slopes), scale)

    def polynomial(self, at: Position, h: Array, slopes: list[Array]) -> list[Array]:
        return [h * combination(weights, slopes) for weights in self.tableau.P.T]

    def replay(self, rate: Any, t: Array, y: Array, h: Array, end: Array, stages: Any) -> Array:
        def again(_: Any, data: Any, moved: Any) -> Array:
            rate, t, y, h, _ = moved
            return self.step(rate, t, y, h, rate(t, y))[0]

        return solved("step", lambda data: (data[-1], None), again, (rate, t, y, h, end))[0]


def _extended(
    slopes: list[Array], rate: Rate, t: Array, y: Array, h: Array, rows: Any, nodes: Any
) -> list[Array]:
    slopes = slopes.copy()
    for weights, node in zip(rows, nodes, strict=True):
        slopes.append(rate(t + float(node) * h, y + h * combination(weights, slopes)))
    return slopes


class DormandPrince5(RungeKutta):
    tableau, error_order = integrate.RK45, 5


class BogackiShampine3(RungeKutta):
    tableau, error_order = integrate.RK23, 3

    @classmethod
    def for_derivatives(cls) -> type[Method]:
        return DormandPrince5


class DormandPrince8(RungeKutta):
    tableau, error_order = integrate.DOP853, 8

    def error(self, slopes: list[Array], h: Array, scale: Array) -> Array:
        fifth, third = (
            self.system.norm(combination(weights, slopes), scale)
            for weights in (self.tableau.E5, self.tableau.E3)
        )
        return np.where(fifth == 0, 0, abs(h) * fifth**2 / np.sqrt(fifth**2 + third**2 / 100))

    def polynomial(self, at: Position, h: Array, slopes: list[Array]) -> list[Array]:
        tableau, rate = self.tableau, self.system.rate
        slopes = _extended(slopes, rate, at.t, at.y, h, tableau.A_EXTRA, tableau.C_EXTRA)
        unit = np.eye(len(slopes))
        chord, first, last = tableau.B @ unit[: len(tableau.B)], unit[0], unit[len(tableau.B)]
        # These weights multiply θ, θ (1 - θ), θ² (1 - θ), θ² (1 - θ)² and so on.
        weights = [chord, first - chord, 2 * chord - first - last, *tableau.D]
        theta, powers = Polynomial([0, 1]), np.zeros((len(weights), len(weights) + 1))
        for k, row in enumerate(powers):
            row[: k + 2] = (theta ** (k // 2 + 1) * (1 - theta) ** ((k + 1) // 2)).coef
        terms = [h * combination(each, slopes) for each in weights]
        return [combination(column, terms) for column in powers.T[1:]]
