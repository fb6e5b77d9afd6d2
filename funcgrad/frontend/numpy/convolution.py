"""Convolution and correlation, in NumPy's time and without an array of all the products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Var, has_derivative
from ...ir.dtypes import is_complex
from ..tracer.conversion import new_array
from ..tracer.overrides import overrides
from .support import UNROLLED_STEPS, Array, filled, frozen, owned, pick, positions


def _tap_by_tap(signal: Array, kernel: Array, before: int, count: int) -> Array:
    total = filled((count,), 0, signal.dtype)
    for tap, weight in enumerate(kernel):
        shift = tap - before
        start, stop = max(0, -shift), min(count, len(signal) - shift)
        if start < stop:
            total[start:stop] += signal[start + shift : stop + shift] * weight
    return total


def _in_blocks(signal: Array, kernel: Array, count: int, absorbing: bool = False) -> Array:
    """The first `count` sums of `signal[i + j] * kernel[j]`, by matrix products.

    The kernel is cut into squares. Each row of a square meets the same few shifts of the
    signal, and what row q gives belongs `q * side` places earlier.
    """
    side = math.isqrt(min(len(kernel), count))
    squares, width = len(kernel) // side**2, count + side * (side - 1)
    used, shape = squares * side**2, (squares, side, width)
    shifts = pick(signal, positions(shape, 0) * side**2 + positions(shape, 1) + positions(shape, 2))
    taps = kernel[:used].reshape(squares, side, side)
    rows = p.contract(taps.operand, shifts.operand, ("sqr", "srt", "qt"), absorbing=absorbing)
    skewed = np.pad(new_array(rows).ravel(), (0, side**2)).reshape(side, width + side)
    total = np.sum(skewed[:, :count], 0, signal.dtype)
    if used == len(kernel):
        return total
    return total + _in_blocks(signal[used:], kernel[used:], count, absorbing)


def _sliding(signal: Array, kernel: Array, before: int, count: int) -> Array:
    """`count` sums of products, with the kernel starting `before` places ahead of the signal."""
    if len(kernel) <= UNROLLED_STEPS:
        return _tap_by_tap(signal, kernel, before, count)
    if signal.dtype == bool:
        return _sliding(signal.astype(int), kernel.astype(int), before, count) > 0
    margins = before, count + len(kernel) - 1 - len(signal) - before
    padded, taps = np.pad(signal, margins), kernel.operand
    may_be_infinite = has_derivative(taps.dtype) and (
        isinstance(taps, Var) or not np.isfinite(taps).all()
    )
    if not (any(margins) and may_be_infinite):
        return _in_blocks(padded, kernel, count)
    # An infinite or NaN tap must not spoil the sums in which it meets only the padding.
    is_finite = np.isfinite(kernel)
    tame = np.where(is_finite, kernel, np.copysign(1, kernel.real))
    spoiling = np.pad(np.where(signal == 0, np.nan, signal), margins)
    wild = _in_blocks(spoiling, np.where(is_finite, 0, kernel), count, absorbing=True)
    return _in_blocks(padded, tame, count) + frozen(wild)


def _vectors(a: Any, v: Any, mode: Any) -> tuple[Array, Array]:
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    x, y = owned(a), owned(v)
    if x.ndim != 1 or y.ndim != 1 or not x.size or not y.size:
        raise ValueError(f"need two vectors that are not empty, not shapes {x.shape} and {y.shape}")
    dtype = np.result_type(x, y)
    return x.astype(dtype), y.astype(dtype)


def _correlated(signal: Array, kernel: Array, mode: str) -> Array:
    n, m = len(signal), len(kernel)
    before, count = {"valid": (0, n - m + 1), "same": (m // 2, n), "full": (m - 1, n + m - 1)}[mode]
    return _sliding(signal, kernel, before, count)


@overrides(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    x, y = _vectors(a, v, mode)
    y = y.conj() if is_complex(y.dtype) else y
    return _correlated(x, y, mode) if len(x) >= len(y) else owned(_correlated(y, x, mode)[::-1])


@overrides(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    x, y = _vectors(np.atleast_1d(owned(a)), np.atleast_1d(owned(v)), mode)
    signal, kernel = (x, y) if len(x) >= len(y) else (y, x)
    return _correlated(signal, _reversed(kernel), mode)


def _reversed(x: Array) -> Array:
    """A constant stays a constant, so that it can be seen to be finite."""
    return x[::-1] if isinstance(x.operand, Var) else new_array(x.operand[::-1])
