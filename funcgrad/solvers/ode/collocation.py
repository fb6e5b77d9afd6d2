"""The equations for the stages of Radau's method, and the linear systems that they lead to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.implicit import custom_linear_solve
from ...api.loops import while_loop
from ...api.vmap import vmap
from ..support import NONE, Array, along, finite_or_zero
from .algebra import Algebra
from .stepping import Rate, combination

NODES = np.array([4 - 6**0.5, 4 + 6**0.5, 10]) / 10
POWERS = NODES[:, None] ** np.arange(1, 4)
_TABLEAU = (POWERS / [1, 2, 3]) @ np.linalg.inv(POWERS / NODES[:, None])

_MOST_STATES_SOLVED_DIRECTLY = 16
_MOST_REFINEMENTS = 30


def mixed(matrix: Array, stages: Array) -> Array:
    return np.stack([combination(row, stages) for row in matrix])


def defect(rate: Rate, t: Array, y: Array, h: Array, stages: Array) -> Array:
    """What the stages, which are changes of `y`, lack."""
    slopes = [rate(t + float(node) * h, y + z) for node, z in zip(NODES, stages, strict=True)]
    return h * mixed(_TABLEAU, slopes) - stages


class Decoupling(NamedTuple):
    """With one Jacobian for all stages, their system splits into one of size n and one of 2 n."""

    basis: Array  # real vectors in which the tableau has a block of one row and a block of two
    blocks: Array

    @staticmethod
    def of(tableau: Array) -> Decoupling:
        values, vectors = np.linalg.eig(tableau)
        single, pair = vectors.T[[np.argmin(abs(values.imag)), np.argmax(values.imag)]]
        basis = np.column_stack([single.real, pair.real, pair.imag])
        return Decoupling(basis, np.linalg.solve(basis, tableau @ basis))

    def factorise(self, algebra: Algebra, step: Array) -> list[Any]:
        """Given the Jacobian times the step's size."""
        return [
            algebra.factorise(x, step[None]) for x in (self.blocks[:1, :1], self.blocks[1:, 1:])
        ]

    def solve(
        self, algebra: Algebra, factors: list[Any], b: Array, *, flipped: bool = False
    ) -> Array:
        inverse = np.linalg.inv(self.basis)
        into, back = (self.basis.T, inverse.T) if flipped else (inverse, self.basis)
        first, *others = mixed(into, b)
        single = algebra.solve(factors[0], first, flipped=flipped)
        pair = algebra.solve(factors[1], np.concatenate(others, axis=-1), flipped=flipped)
        return mixed(back, [single, *np.split(pair, 2, axis=-1)])


DECOUPLED = Decoupling.of(_TABLEAU)


def newton_step(
    algebra: Algebra, rate: Any, t: Array, y: Array, h: Array, stages: Array, lack: Array
) -> Array:
    """The change of the stages that makes up for a defect, by the exact Jacobians.

    The matrices are made inside the solvers, so that reverse mode keeps none of them on its tape.
    """

    def matvec(change: Array) -> Array:
        return -along(partial(defect, rate, t, y, h), (stages,), (change,))[1]

    def slope(node: Array, stage: Array) -> Array:
        return h * finite_or_zero(algebra.jacobian(rate, t + node * h, y + stage))

    def directly(b: Array, flipped: bool) -> Array:
        factors = algebra.factorise(_TABLEAU, vmap(slope)(NODES, stages))
        return algebra.solve(factors, b.ravel(), flipped=flipped).reshape(b.shape)

    def solver(product: Callable[[Array], Array], b: Array, flipped: bool) -> Array:
        if len(y) <= _MOST_STATES_SOLVED_DIRECTLY:
            return directly(b, flipped)
        factors = DECOUPLED.factorise(algebra, slope(NODES[1], stages[1]))
        x, error = _refined(product, partial(DECOUPLED.solve, algebra, factors, flipped=flipped), b)
        return cond(error < 1e-9, lambda: x, lambda: directly(b, flipped))

    forwards, backwards = partial(solver, flipped=False), partial(solver, flipped=True)
    return custom_linear_solve(matvec, lack, forwards, backwards)


def _refined(
    product: Callable[[Array], Array], roughly: Callable[[Array], Array], b: Array
) -> tuple[Array, Array]:
    """A solution by iterative refinement, and the relative size of the last correction."""

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        change = roughly(b - product(state[0]))
        x = state[0] + change
        return x, abs(change).max() / (abs(x).max() + 1e-300), state[2] + 1

    start = np.zeros(b.shape), np.float64(1), NONE
    x, error, _ = while_loop(lambda s: (s[1] > 1e-12) & (s[2] < _MOST_REFINEMENTS), refine, start)
    return x, error
