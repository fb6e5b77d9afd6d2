"""Backward differentiation of orders 1 to 5, as modified by Shampine and Reichelt (1997).

The past is a table of backward differences at a constant step, resampled when that changes.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from ...frontend.tracer.conversion import as_traced
from ..support import NONE, Array
from .newton import Matrices, iterate
from .radau import Radau
from .stepping import LEAST_FACTOR, MOST_FACTOR, Attempt, Method, Position, combination, work

_MOST_ORDER, _MOST_ITERATIONS = 5, 4

_ROWS = np.arange(_MOST_ORDER + 3)  # two more differences estimate the next order's error
_KAPPA = np.array([0, -0.1850, -1 / 9, -0.0823, -0.0415, 0, 0, 0])
_HARMONIC = np.concatenate([[0], np.cumsum(1 / _ROWS[1:])])
_LEADING = (1 - _KAPPA) * _HARMONIC
_ERROR = _KAPPA * _HARMONIC + 1 / (_ROWS + 1)
_SIGNED_BINOMIALS = np.array([[(-1.0) ** k * math.comb(j, k) for k in _ROWS] for j in _ROWS])


def _interpolating_powers() -> Array:
    """Row j has the coefficients of θ, θ² and so on in the weight of difference j."""
    powers, weight = np.zeros((len(_ROWS), _MOST_ORDER)), Polynomial([1])
    for j in range(1, _MOST_ORDER + 1):
        weight *= Polynomial([j - 2, 1]) / j
        powers[j, :j] = weight.coef[1:]
    return powers


_POWERS = _interpolating_powers()


class _Memory(NamedTuple):
    differences: Array
    h: Array
    order: Array
    equal_steps: Array  # of this size and order
    matrices: Matrices


def _weighted(weights: Array, differences: Array) -> Array:
    return np.tensordot(weights, differences, 1)


def _resampled(differences: Array, order: Array, ratio: Array) -> Array:
    """The differences of the same polynomial at a step that is `ratio` times as long."""
    # Its value k new steps back weights difference j by the product of (m - k ratio) / (m + 1).
    columns = [np.ones(len(_ROWS))]
    for m in _ROWS[:-1]:
        columns.append(columns[-1] * (float(m) - _ROWS * ratio) / float(m + 1))
    is_used = (order >= _ROWS) & (_ROWS[:, None] <= order) & (ratio != 1)
    change = np.where(is_used, _SIGNED_BINOMIALS @ np.stack(columns, axis=1), np.eye(len(_ROWS)))
    return _weighted(change, differences)


class BackwardDifferences(Method):
    error_order = 2

    @classmethod
    def for_derivatives(cls) -> type[Method]:
        return Radau

    def remember(self, t: Array, y: Array, f: Array, h: Array) -> Any:
        differences = np.concatenate([np.stack([y, h * f]), np.zeros((len(_ROWS) - 2, *y.shape))])
        return _Memory(differences, h, np.int64(1), NONE, Matrices.blank(self.system.algebra, 1))

    def attempt(self, at: Position, h: Array) -> Attempt:
        system, last, order = self.system, at.memory, at.memory.order
        ratio = np.where(last.h == 0, 1, h / last.h)
        differences, is_used = _resampled(last.differences, order, ratio), order >= _ROWS
        predicted, leading = _weighted(is_used * 1.0, differences), as_traced(_LEADING)[order]
        history = _weighted(is_used * _HARMONIC, differences) / leading

        def correction(change: Array) -> Array:
            defect = h / leading * system.rate(at.t + h, predicted + change) - history - change
            return system.algebra.solve(matrices.factors[0], defect)

        matrices, done = last.matrices.ready_for(
            system, at, h / leading, lambda step: [system.algebra.factorise(np.eye(1), step[None])]
        )
        start, scale = np.zeros(at.y.shape), system.scale(predicted)
        newton = iterate(system, correction, start, scale, _MOST_ITERATIONS)
        end = predicted + newton.x

        # The change is the new difference of one order more, and each lower one is a sum up to it.
        sums = _weighted((is_used & (_ROWS[:, None] <= _ROWS)) * 1.0, differences) + newton.x
        rows = _ROWS[:, None, None]
        beyond = np.where(rows == order + 2, newton.x - differences[order + 1], differences)
        updated = np.where(rows <= order + 1, sums, beyond)

        orders, scale = order + np.arange(-1, 2), system.scale(end)
        errors = np.stack(
            [system.norm(as_traced(_ERROR)[k] * updated[k + 1], scale) for k in orders]
        )
        is_accepted = newton.has_converged & (errors[1] <= 1)
        factors = newton.safety(_MOST_ITERATIONS) * errors ** (-1 / (orders + 1))
        factors = np.where((orders >= 1) & (orders <= _MOST_ORDER), factors, 0)
        equal_steps = np.where(abs(ratio - 1) < 1e-3, last.equal_steps, 0) + is_accepted
        may_change = is_accepted & (equal_steps > order)
        grown = np.where(may_change, np.minimum(factors.max(), MOST_FACTOR), 1)
        factor = np.where(is_accepted, grown, np.fmax(factors[1], LEAST_FACTOR))
        memory = _Memory(
            np.where(is_accepted, updated, differences),
            h,
            np.where(may_change, order - 1 + np.argmax(factors), order),
            np.where(may_change, 0, equal_steps),
            matrices.after(is_accepted, ~newton.has_converged),
        )
        used = np.where(rows <= order, updated, 0)
        return Attempt(
            is_accepted,
            end,
            np.where(newton.has_converged, factor, matrices.retry_factor),
            memory,
            done + work(newton.count),
            [combination(column, used) for column in _POWERS.T],
        )
