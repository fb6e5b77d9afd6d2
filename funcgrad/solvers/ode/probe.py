"""An ODE together with its first two derivatives along one generic direction of its parameters.

Steps that are accurate for the solution need not be for its derivatives: at rest, any step is.
Steps that are accurate for a generic direction are so for all, at a cost that does not grow with
their number.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...frontend.staging.closure import Closure, convert_closure
from ...ir import Program, TracingError
from ..support import ZERO, Array, along, finite_or_zero
from .stepping import least_size

STILL = np.zeros(2)  # the lead of times that have no derivatives


def _divides(program: Program) -> bool:
    return any(each.name in ("divide", "power") for each in program.primitives)


class Probe(NamedTuple):
    """Nothing here has a derivative."""

    rate: Closure
    direction: list[Array]  # a change of what the rate captured
    is_higher_order: Array
    moves_time: bool = False  # if not, any derivative of the time is ignored

    def slope(self, f: Closure, t: Array, y: Array, dy: Array, dt: Array) -> Any:
        """The value and the derivative of a function that captured what the rate did."""
        if self.moves_time:
            return along(lambda f, t, y: f(t, y), (f, t, y), (self.direction, dt, dy))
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

    def rates(self) -> Closure:
        """Those of the rows, from the time's lead, the time and the rows."""
        rows = np.zeros((3, self.rate.program.input_types[-1].size))
        return convert_closure("an ODE solver", partial(self.jets, self.rate), STILL, ZERO, rows)

    def jets(self, f: Closure, lead: Array, t: Array, rows: Array) -> Array:
        """A function and its first two derivatives, given those of the time and of the state."""
        (y, dy, ddy), (dt, ddt) = rows, lead
        value, slope = self.slope(f, t, y, dy, dt)

        def first(f: Closure, y: Array, dy: Array, t: Array = t, dt: Array = dt) -> Array:
            return self.slope(f, t, y, dy, dt)[1]

        def second() -> Array:
            count = 5 if self.moves_time else 3
            point, change = (f, y, dy, t, dt), (self.direction, dy, ddy, dt, ddt)
            try:
                return along(first, point[:count], change[:count])[1]
            except TracingError:  # it has one derivative only, so no more can be asked for
                return np.zeros(value.shape)

        curvature = cond(self.is_higher_order, second, lambda: np.zeros(value.shape))
        return np.stack([value, finite_or_zero(slope), finite_or_zero(curvature)])
