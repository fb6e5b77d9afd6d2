"""Error-free transformations, for those of Python's functions that round better than NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from .errors import refusal

_MOST_DIGITS = 22  # higher powers of ten are not floats


def _halves(x: Any) -> tuple[Any, Any]:
    """Veltkamp's split into two floats of 26 bits, whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _product_error(x: Any, y: Any) -> Any:
    """What rounding takes from `x * y`, by Dekker's method."""
    (a, b), (c, d) = _halves(x), _halves(y)
    return ((a * c - x * y) + a * d + b * c) + b * d


def round_float(x: Any, digits: int) -> Any:
    """`round` of a Python float. NumPy's takes 2.675, which is stored as less, for a tie."""
    if abs(digits) > _MOST_DIGITS:
        raise refusal(f"a traced float cannot be rounded to {digits} digits. Use np.round.")
    unit = 10.0 ** abs(digits)
    scaled = x * unit if digits >= 0 else x / unit
    if digits >= 0:
        error = _product_error(x, unit)
    else:
        error = (x - scaled * unit) - _product_error(scaled, unit)
    nearest = np.rint(scaled)
    is_false_tie = (abs(scaled - nearest) == 0.5) & (error != 0)
    nearest = np.where(is_false_tie, np.copysign(scaled + np.sign(error) / 2, x), nearest)
    return np.where(abs(scaled) < 2.0**52, nearest / unit if digits >= 0 else nearest * unit, x)[()]


def _as_two_floats(n: Any) -> tuple[Any, Any]:
    """An int as the nearest float, and what is left of it."""
    if not hasattr(n, "operand"):
        return float(n), float(n - int(float(n)))
    low = np.bitwise_and(n, 2**32 - 1)
    high, nearest = np.multiply(np.subtract(n, low), 1.0), np.multiply(n, 1.0)
    return nearest, (high - nearest) + low


def divide_ints(x: Any, y: Any, rounded: Any) -> Any:
    """Correct the quotient of two ints that were `rounded` to floats first, by its remainder."""
    (a, a_rest), (b, b_rest) = _as_two_floats(x), _as_two_floats(y)
    rounded = np.positive(rounded)  # no Python float, whose arithmetic would be checked
    remainder = ((a - rounded * b) - _product_error(rounded, b)) + (a_rest - rounded * b_rest)
    return np.copysign(rounded + remainder / b, rounded)


def sum_and_errors(x: Any) -> tuple[Any, Any]:
    """A vector's pairwise sum, and what rounding took from each addition, by Knuth's TwoSum."""
    errors = [np.zeros(1)]
    while half := len(x) // 2:
        a, b = x[:half], x[half : 2 * half]
        total = a + b
        part = total - a
        errors.append((a - (total - part)) + (b - part))
        x = np.concatenate([total, x[2 * half :]])
    return np.sum(x), np.concatenate(errors)
