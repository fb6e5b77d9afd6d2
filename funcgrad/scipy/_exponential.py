"""The matrix exponential, by scaling and squaring around a Padé approximant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..api.derivatives import stop_gradient
from ..api.loops import fori_loop
from ..frontend.numpy.support import standard
from ..frontend.tracer import TracedArray, to_operand
from ..primitives import linalg

_DEGREE = 13
_REACH = 4.25  # up to this size, the approximant is exact to float64's rounding
_COEFFICIENTS = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


def _halvings(a: Any) -> Any:
    """How often to halve each matrix.

    The error is bounded by the growth of the fifth and sixth powers. The norm itself can be far
    larger for a triangular matrix, and each needless squaring doubles the rounding error.
    """
    magnitudes = abs(a)
    sums, growth, rates = np.ones_like(magnitudes[..., :1, :]), 0, []
    for power in range(1, 7):
        sums = sums @ magnitudes
        norm = sums.max(axis=-1, keepdims=True)
        sums, growth = np.where(norm > 0, sums / norm, 0), growth + np.log2(norm)
        rates.append(growth / power)
    needed = np.ceil(np.maximum(*rates[-2:]) - math.log2(_REACH))
    return np.where(np.isfinite(needed) & (needed > 0), needed, 0)


def _pade(a: Any) -> Any:
    """The exponential of a matrix within reach, less the identity."""
    second = a @ a
    fourth = second @ second
    powers = [np.eye(a.shape[-1], dtype=a.dtype), second, fourth, fourth @ second]

    def in_squares(weights: list[float]) -> Any:
        low = sum(weight * x for weight, x in zip(weights, powers, strict=False))
        high = sum(weight * x for weight, x in zip(weights[4:], powers[1:], strict=True))
        return low + powers[-1] @ high

    even, odd = in_squares(_COEFFICIENTS[::2]), a @ in_squares(_COEFFICIENTS[1::2])
    denominator = linalg.factored(to_operand(even - odd))
    return TracedArray.holding(linalg.solve(denominator, to_operand(2 * odd)))


def exponential(a: Any) -> Any:
    if not a.size:
        return a.copy()
    # The elements of a diagonal matrix do not meet, so one that is not finite spoils no other.
    on_diagonal = np.eye(a.shape[-1], dtype=bool)
    is_diagonal = (on_diagonal | (standard(a) == 0)).all(axis=(-2, -1), keepdims=True)
    is_apart = is_diagonal & ~np.isfinite(a)
    is_beside = is_apart.any(axis=-1, keepdims=True) | is_apart.any(axis=-2, keepdims=True)
    rest = _scaled_and_squared(np.where(is_apart, 0, a))
    return np.where(is_apart, np.exp(a), np.where(is_beside, 0, rest))


def _scaled_and_squared(a: Any) -> Any:
    halvings, on_diagonal = _halvings(stop_gradient(a)), np.eye(a.shape[-1], dtype=bool)

    def square(step: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        # A stiff matrix's slow rates would round away beside 1, so the excess is carried too.
        x, excess = state
        returning = np.where(on_diagonal, 0, x * x.mT).sum(axis=-1, keepdims=True)
        grown = excess * (2 + excess) + returning
        squared = np.where(on_diagonal & (abs(grown) < 0.5), 1 + grown, x @ x)
        return np.where(step < halvings, squared, x), np.where(step < halvings, grown, excess)

    change = _pade(a * np.exp2(-halvings))
    start = change + on_diagonal, np.diagonal(change, axis1=-2, axis2=-1)[..., None]
    return fori_loop(0, halvings.max().astype(int), square, start)[0]
