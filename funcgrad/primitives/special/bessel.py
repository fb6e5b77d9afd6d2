"""The Bessel functions, whose slopes are made of the neighbouring orders."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ..elementwise import Partial, from_above, where
from .table import Formula, iterative_row, missing, polynomial


def _of_any_order(function: np.ufunc, slope: Partial) -> Formula:
    return iterative_row(function, missing(function.__name__, "its order"), slope)


def _far_slope(order: Any, size: Any, sign: int) -> Any:
    """The slope of Σ signᵏ aₖ / size ** (k + 1/2), the expansion of the scaled I (−) and K (+)."""
    term, coefficients = 1.0, [0.5]
    for k in range(1, 16):
        term = term * (order * order - (k - 0.5) ** 2) * (sign / (2 * k))
        coefficients.append(term * (k + 0.5))
    return -polynomial(1 / size, coefficients) / size / np.sqrt(size)


def _is_far(order: Any, x: Any) -> Any:
    """Whether the expansion holds. There the neighbours' mean and the function nearly cancel."""
    return abs(x) > 50 + order * order


def _scaled_i_slope(order: Any, x: Any, out: Any, neighbours: Any) -> Any:
    # On the left the order is whole, and decides whether the slope is odd or even.
    mirror = where(x > 0, 1, where(out < 0, 1, -1, like=x))
    far = mirror * _far_slope(order, abs(x), -1) / math.sqrt(2 * math.pi)
    return where(_is_far(order, x) & ~np.isnan(out), far, neighbours - np.sign(x) * out)


def _scaled_k_slope(order: Any, x: Any, out: Any, neighbours: Any) -> Any:
    far = _far_slope(order, x, 1) * math.sqrt(math.pi / 2)
    return where(_is_far(order, x), far, out - neighbours)


jv: Formula = _of_any_order(special.jv, lambda v, x, _: (jv(v - 1, x) - jv(v + 1, x)) / 2)
yv: Formula = _of_any_order(special.yv, lambda v, x, _: (yv(v - 1, x) - yv(v + 1, x)) / 2)
iv: Formula = _of_any_order(special.iv, lambda v, x, _: (iv(v - 1, x) + iv(v + 1, x)) / 2)
kv: Formula = _of_any_order(special.kv, lambda v, x, _: (kv(v - 1, x) + kv(v + 1, x)) / -2)
jve: Formula = _of_any_order(special.jve, lambda v, x, _: (jve(v - 1, x) - jve(v + 1, x)) / 2)
yve: Formula = _of_any_order(special.yve, lambda v, x, _: (yve(v - 1, x) - yve(v + 1, x)) / 2)
ive: Formula = _of_any_order(
    special.ive, lambda v, x, out: _scaled_i_slope(v, x, out, (ive(v - 1, x) + ive(v + 1, x)) / 2)
)
kve: Formula = _of_any_order(
    special.kve, lambda v, x, out: _scaled_k_slope(v, x, out, (kve(v - 1, x) + kve(v + 1, x)) / 2)
)

j0: Formula = iterative_row(special.j0, lambda x, _: -j1(x))
j1: Formula = iterative_row(special.j1, lambda x, _: (j0(x) - jv(2, x)) / 2)
i0: Formula = iterative_row(special.i0, lambda x, _: i1(x))
i1: Formula = iterative_row(special.i1, lambda x, _: (i0(x) + iv(2, x)) / 2)
i0e: Formula = iterative_row(special.i0e, lambda x, out: _scaled_i_slope(0, x, out, i1e(x)))
i1e: Formula = iterative_row(
    special.i1e, lambda x, out: _scaled_i_slope(1, x, out, (i0e(x) + ive(2, x)) / 2)
)

# These have a pole at zero anyway, so they may divide, which spares the slower general order.
y0: Formula = iterative_row(special.y0, lambda x, _: -y1(x))
y1: Formula = iterative_row(special.y1, lambda x, out: y0(x) - out / from_above(x))
k0: Formula = iterative_row(special.k0, lambda x, _: -k1(x))
k1: Formula = iterative_row(special.k1, lambda x, out: -k0(x) - out / from_above(x))
k0e: Formula = iterative_row(special.k0e, lambda x, out: _scaled_k_slope(0, x, out, k1e(x)))
k1e: Formula = iterative_row(
    special.k1e, lambda x, out: _scaled_k_slope(1, x, out, k0e(x) + out / from_above(x))
)
