"""Rounding errors in a function's values, which must not be taken for a jump or a part of one.

They are largest where a guard such as `abs(u) < 1e-12` hands over to a quotient that cancels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..api.loops import fori_loop
from ..api.vmap import vmap
from ..control.solver.primitive import solver_p
from ..frontend.staging.closure import Closure
from .gauges import DIVISORS, has_quotient
from .support import Array, finite_or_zero, flat, misfits
from .switches import readings

CLEARLY = 8  # by which a step stands out from the scatter beside it
_CLUSTER = (
    1 + np.sqrt([0, 1, 3, 7, 11, 17, 23, 31, 41]) / 128
)  # distances, unevenly and closely spaced
_DEGREE = 4  # of a polynomial that fits any smooth rise across them
_BESIDE = np.outer([2.0**-14, 2.0**-10], [-1, 1])
_NEAREST, _FURTHER, _COUNT = 2.0**-48, 16.0, 8  # a geometric series of distances


def scatter(f: Callable[[Array], Any], distance: Array, sides: Array = (-1, 1)) -> Array:
    """The rounding errors in each result, about that far from zero on the rougher side.

    They show in two clusters of points, whereas an edge lies in one at most.
    """
    places = np.multiply.outer(np.outer(sides, [1, 1.1]), _CLUSTER)
    values = vmap(lambda s: flat(f(s)))(distance * places.ravel()).reshape(*places.shape, -1)
    errors = finite_or_zero(abs(misfits((_CLUSTER - 1) * 16, _DEGREE) @ values))
    return errors.max(axis=2).min(axis=1).max(axis=0)


def may_cancel(f: Closure) -> bool:
    """Whether its scatter is worth measuring. That of an inner solver is not rounding."""
    divides = has_quotient(f) and readings(f, DIVISORS) is not None
    return divides and solver_p not in f.program.primitives


def most_scatter(f: Closure, at: Callable[[Array], tuple[Array, ...]], scale: Array) -> Array:
    """The `scatter` at any small distance, as its grain is unknown, if a divisor is near zero."""
    divisors = readings(f, DIVISORS)
    assert divisors is not None
    near, far = np.split(abs(vmap(lambda s: divisors(*at(s)))(scale * _BESIDE.ravel())), 2)

    def larger(k: Array, most: Array) -> Array:
        return np.maximum(most, scatter(lambda s: f(*at(s)), scale * _NEAREST * _FURTHER**k))

    none = np.zeros(sum(type.size for type in f.program.output_types))
    return fori_loop(0, np.any(far > 2 * near) * _COUNT, larger, none)
