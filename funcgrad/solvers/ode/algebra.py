"""The linear algebra of the implicit methods: dense in the kernel, or sparse by SuperLU.

Their matrices are made of k by k blocks. Block (i, j) is `δᵢⱼ I - weights[i, j] * steps[j]`, where
each of the steps is a Jacobian times a step size.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...api.derivatives import vjp
from ...api.jacobians import jacobian
from ...api.vmap import vmap
from ...control.custom.pullback import ForwardModeError, require_forward_mode
from ...frontend.staging.closure import Closure
from ...frontend.tracer import from_operand, to_operand
from ...frontend.tracer.sparse.entries import picked, totals
from ...frontend.tracer.sparse.layout import Layout, flat_keys
from ...ir import type_of
from ...ir.trace import outside_traces
from ...primitives import stop_gradient
from ...sparsity.colouring import Colouring, colour
from ...sparsity.graph import TooDenseError
from ...sparsity.pattern import find_pattern
from ...sparsity.plan import pushforward
from ..superlu import Factoriser, Solve
from ..support import Array, along, factorise, solve_factored

_MOST_ALWAYS_DENSE = 128  # states; past them, calling SuperLU costs less than a dense factorisation
_MOST_DENSITY, _MOST_PER_ROW = 1 / 8, 256
# The diagonal is large and the pattern nearly symmetric, so this ordering fills in least.
# Its supernodes are small, and wide panels would mostly hold zeros.
_OPTIONS = (
    ("permc_spec", "MMD_AT_PLUS_A"),
    ("diag_pivot_thresh", 0.01),
    ("options", (("SymmetricMode", True),)),
    ("panel_size", 2),
    ("relax", 1),
)


class Algebra(Protocol):
    def jacobian(self, rate: Closure, t: Array, y: Array) -> Array: ...

    def blank_jacobian(self) -> Array: ...

    def blank_factors(self, blocks: int) -> Any: ...

    def factorise(self, weights: Array, steps: Array) -> Any:
        """A single step stands for all."""

    def solve(self, factors: Any, b: Array, *, flipped: bool = False) -> Array:
        """For each vector along the last axis. If `flipped`, with the transposed matrix."""


@dataclass(frozen=True)
class Dense:
    size: int

    def jacobian(self, rate: Closure, t: Array, y: Array) -> Array:
        return jacobian(rate, 1)(t, y)

    def blank_jacobian(self) -> Array:
        return np.zeros((self.size, self.size))

    def blank_factors(self, blocks: int) -> Any:
        return np.zeros((blocks * self.size,) * 2), np.zeros(blocks * self.size, np.int32)

    def factorise(self, weights: Array, steps: Array) -> Any:
        coupling, size = weights[:, None, :, None] * steps.swapaxes(0, 1), len(weights) * self.size
        return factorise(np.eye(size) - coupling.reshape(size, size))

    def solve(self, factors: Any, b: Array, *, flipped: bool = False) -> Array:
        return solve_factored(factors, b, flipped=flipped)


class Sparse:
    """A Jacobian is a vector of entries. So are factors: SuperLU's are looked up by them."""

    def __init__(self, pattern: Any, colouring: Colouring) -> None:
        self._layout, self._colouring = Layout(pattern), colouring
        self._systems: dict[int, tuple[Factoriser, Array]] = {}

    def __hash__(self) -> int:
        return hash(self._layout)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sparse) and self._layout == other._layout

    def jacobian(self, rate: Closure, t: Array, y: Array) -> Array:
        def of_state(y: Array) -> Array:
            return rate(t, y)

        def forward(seed: Array) -> Array:
            return along(of_state, (y,), (seed,))[1]

        def backward(seed: Array) -> Array:
            return vjp(of_state, y)[1](seed)[0]

        modes = zip((forward, backward), self._colouring[:2], self._colouring.counts, strict=True)
        passes = [
            vmap(mode)(np.equal.outer(np.arange(count), colours) * 1.0).ravel()
            for mode, colours, count in modes
            if count
        ]
        return picked(np.concatenate(passes), self._colouring.places)

    def blank_jacobian(self) -> Array:
        return np.zeros(self._layout.size)

    def blank_factors(self, blocks: int) -> Any:
        return np.zeros(self._system(blocks)[0].layout.size)

    def factorise(self, weights: Array, steps: Array) -> Any:
        (factoriser, places), size = self._system(len(weights)), self._layout.shape[0]
        terms = [np.ones(len(weights) * size), -(weights[:, :, None] * steps).ravel()]
        return totals(np.concatenate(terms), places, factoriser.layout.size)

    def solve(self, factors: Any, b: Array, *, flipped: bool = False) -> Array:
        factoriser, _ = self._system(b.shape[-1] // self._layout.shape[0])
        operands = [stop_gradient(to_operand(x)) for x in (factors, b)]
        routine = Solve("splu", factoriser, "T" if flipped else "N", None)
        return from_operand(*routine.apply(operands, [type_of(operands[1])]))

    def _system(self, blocks: int) -> tuple[Factoriser, Array]:
        """With the entry that each term goes to: the diagonal's ones, then block after block."""
        if blocks not in self._systems:
            size = self._layout.shape[0]
            corners, diagonal = size * np.indices((blocks, blocks)), np.arange(blocks * size)
            pairs = zip(corners, self._layout.coordinates, strict=True)
            places: Any = tuple(np.append(diagonal, np.add.outer(*pair)) for pair in pairs)
            layout = Layout(sparse.csc_array((np.ones(len(places[0])), places)))
            entries = layout.find(flat_keys(places, layout.shape))
            self._systems[blocks] = Factoriser(splu, layout, _OPTIONS), entries
        return self._systems[blocks]


def algebra_for(rate: Closure) -> Dense | Sparse:
    """Sparse for a large system whose program shows that few states affect each rate."""
    size = rate.program.input_types[-1].size
    if size <= _MOST_ALWAYS_DENSE:
        return Dense(size)
    try:
        with outside_traces():
            require_forward_mode(forward := pushforward(rate.program))
            pattern = find_pattern(forward, int(size * min(_MOST_DENSITY * size, _MOST_PER_ROW)))
        pattern = pattern + sparse.eye_array(size, dtype=bool)  # so that it is never empty
        return Sparse(pattern, colour(pattern))
    except (ForwardModeError, TooDenseError):
        return Dense(size)
