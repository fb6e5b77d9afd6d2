"""The Radau IIA method of order 5, for stiff systems: a cubic that fits the ODE at three nodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.jacobians import jacobian
from ...api.vmap import vmap
from ...frontend.staging.implicit import solved
from ..support import ZERO, Array, factorise, finite_or_zero, pick, solve, solve_factored
from .newton import Matrices, iterate
from .stepping import LEAST_FACTOR, MOST_FACTOR, Attempt, Method, Position, Rate, combination, work

_MOST_ITERATIONS = 6

_NODES = np.array([4 - 6**0.5, 4 + 6**0.5, 10]) / 10
_POWERS = np.arange(1, 4)
_TO_POLYNOMIAL = np.linalg.inv(_NODES[:, None] ** _POWERS)
_A = (_NODES[:, None] ** _POWERS / _POWERS) @ np.linalg.inv(_NODES[:, None] ** (_POWERS - 1))
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3


def _eigenbasis() -> Array:
    """Real vectors in which the tableau has a block of one row and a block of two."""
    values, vectors = np.linalg.eig(_A)
    vectors = vectors / vectors[-1]
    single, pair = vectors[:, np.argmin(abs(values.imag))], vectors[:, np.argmax(values.imag)]
    return np.column_stack([single.real, pair.real, pair.imag])


_BASIS = _eigenbasis()
_FROM_BASIS = np.linalg.inv(_BASIS)
_BLOCKS = _FROM_BASIS @ _A @ _BASIS


def _mixed(matrix: Array, stages: Array) -> Array:
    return np.stack([combination(row, stages) for row in matrix])


def _defect(rate: Rate, t: Array, y: Array, h: Array, stages: Array) -> Array:
    """What the stages, which are changes of `y`, lack."""
    slopes = [rate(t + float(node) * h, y + z) for node, z in zip(_NODES, stages, strict=True)]
    return h * _mixed(_A, slopes) - stages


class _Memory(NamedTuple):
    f: Array
    matrices: Matrices
    polynomial: Array  # of the last step, as are the next two
    h: Array
    error: Array


class Radau(Method):
    error_order, margin = 4, 1.0  # the estimate is two orders below the method

    def remember(self, t: Array, y: Array, f: Array, h: Array) -> Any:
        return _Memory(f, Matrices.blank(y.shape[-1], 1, 2), np.zeros((3, *y.shape)), ZERO, ZERO)

    def attempt(self, at: Position, h: Array) -> Attempt:
        system, last, size = self.system, at.memory, at.y.shape[-1]

        def factorised(step: Array) -> list[Any]:
            blocks = _BLOCKS[:1, :1], _BLOCKS[1:, 1:]
            return [factorise(np.eye(len(x) * size) - np.kron(x, step)) for x in blocks]

        def correction(stages: Array) -> Array:
            parts = _mixed(_FROM_BASIS, _defect(system.rate, at.t, at.y, h, stages))
            pair = solve_factored(double, np.concatenate([parts[1], parts[2]], axis=-1))
            return _mixed(
                _BASIS, [solve_factored(single, parts[0]), pair[:, :size], pair[:, size:]]
            )

        matrices, done = last.matrices.ready_for(system, at, h, factorised)
        single, double = matrices.factors
        newton = iterate(system, correction, _guess(last, h), system.scale(at.y), _MOST_ITERATIONS)
        end = at.y + newton.x[-1]
        # Solving filters out the stiff components, for which the estimate would be far too large.
        estimate = _BLOCKS[0, 0] * (h * last.f + combination(_ERROR, newton.x))
        scale = system.scale(np.maximum(abs(at.y), abs(end)))
        error = system.norm(solve_factored(single, estimate), scale)
        is_accepted = newton.has_converged & (error <= 1)

        # Gustafsson's controller expects the error to go on growing as it has.
        trend = np.where(last.error > 0, h / last.h * (last.error / error) ** 0.25, 1)
        factor = newton.safety(_MOST_ITERATIONS) * np.fmin(abs(trend), 1) * error**-0.25
        factor = np.minimum(np.fmax(factor, LEAST_FACTOR), MOST_FACTOR)
        is_slow = (newton.count > 2) & (newton.rate > 1e-3)
        keeps_factors = is_accepted & ~is_slow & (factor < 1.2)
        polynomial = _mixed(_TO_POLYNOMIAL, newton.x)
        memory = _Memory(
            cond(is_accepted, lambda: system.rate(at.t + h, end), lambda: last.f),
            matrices.after(is_accepted, ~newton.has_converged | (is_accepted & is_slow)),
            *pick(is_accepted & (h != 0), (polynomial, h, error), last[2:]),
        )
        return Attempt(
            is_accepted,
            end,
            np.where(
                newton.has_converged, np.where(keeps_factors, 1, factor), matrices.retry_factor
            ),
            memory,
            done + work(3 * newton.count + is_accepted),
            list(polynomial),
            newton.x[:, 0],
        )

    @classmethod
    def replay(cls, rate: Any, t: Array, y: Array, h: Array, end: Array, stages: Any) -> Array:
        def newton_step(found: Any, data: Any, moved: Any) -> Array:
            (rate, t, y, h, _), stages = data, found[0]
            slopes = finite_or_zero(vmap(jacobian(rate, 1))(t + _NODES * h, y + stages))
            coupling = _A[:, None, :, None] * np.transpose(h * slopes, (1, 0, 2))
            matrix = np.eye(stages.size) - coupling.reshape(stages.size, stages.size)
            return solve(matrix, _defect(*moved[:4], stages).ravel()).reshape(stages.shape)

        data = rate, t, y, h, stages
        return y + solved("step", lambda data: (data[-1], None), newton_step, data)[0][-1]


def _guess(last: _Memory, h: Array) -> Array:
    """The stages that the last step's cubic predicts, unless this step is far longer."""
    ahead = 1 + _NODES * h / last.h
    weights = np.stack([ahead, ahead**2, ahead**3], axis=1) - 1
    weights = np.where(abs(h) < 1.01 * MOST_FACTOR * abs(last.h), weights, 0)
    return np.sum(weights[:, :, None, None] * last.polynomial, axis=1)
