"""An ODE together with its first two derivatives along one generic direction of its parameters.

Steps that are accurate for the solution need not be for its derivatives: at rest, any step is.
Steps that are accurate for a generic direction are so for all, at a cost that does not grow with
their number.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...frontend.staging.closure import Closure, convert_closure
from ...ir import Program, TracingError
from ..support import ZERO, Array, along, finite_or_zero
from .algebra import Algebra
from .stepping import System, least_size


def _divides(program: Program) -> bool:
    return any(each.name in ("divide", "power") for each in program.primitives)


class Probe(NamedTuple):
    """Nothing here has a derivative."""

    rate: Closure
    direction: list[Array]  # a change of what the rate captured
    is_higher_order: Array

    def slope(self, f: Closure, t: Array, y: Array, dy: Array) -> Any:
        """The value and the derivative of a function that captured what the rate did."""
        return along(lambda f, y: f(t, y), (f, y), (self.direction, dy))

    @property
    def may_start_at_pole(self) -> bool:
        program = self.rate.program
        return program.inputs[-2] in program.last_uses and _divides(program)

    def pinned(self, start: Array, stop: Array, y: Array, dy: Array) -> Array:
        """The initial values that a pole allows no change of, as in `y / r` from `r = 0`."""
        offset = np.maximum(least_size(start), 1e-100)
        t = start + np.copysign(offset, stop - start)
        slope = along(lambda y: self.rate(t, y), (y,), (dy,))[1]
        return offset * abs(slope) > 1e-3 * abs(dy)

    def system(self, rtol: Array, atol: Array, algebra: Algebra) -> System:
        size = self.rate.program.input_types[-1].size
        rate = convert_closure("an ODE solver", self._rates, ZERO, np.zeros((3, size)))
        return System(
            rate, lambda t, rows: algebra.jacobian(self.rate, t, rows[0]), rtol, atol, algebra
        )

    def _rates(self, t: Array, rows: Array) -> Array:
        y, dy, ddy = rows

        def second() -> Array:
            point, change = (self.rate, y, dy), (self.direction, dy, ddy)
            try:
                return along(lambda f, y, dy: self.slope(f, t, y, dy)[1], point, change)[1]
            except TracingError:  # the rate has one derivative only, so no more can be asked for
                return np.zeros(y.shape)

        value, slope = self.slope(self.rate, t, y, dy)
        curvature = cond(self.is_higher_order, second, lambda: np.zeros(y.shape))
        return np.stack([value, finite_or_zero(slope), finite_or_zero(curvature)])
