"""Primitives written with others, where their operands may be infinitely large or at a kink."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...primitives.elementwise import Term, apply, logistic, standard, where


def _below_peak(x: Any, peak: Any) -> Any:
    return where(np.isinf(peak) & (x == peak), 0, x - peak)


def _logaddexp(x: Any, y: Any) -> Any:
    peak = np.maximum(x, y)
    return peak + np.log1p(np.exp(_below_peak(np.minimum(x, y), peak)))


def _logistic(x: Any) -> Any:
    small = np.exp(where(x > 0, -x, x))
    return where(x > 0, 1, small) / (1 + small)


def _hypot(x: Any, y: Any) -> Any:
    unit = np.maximum(abs(x), abs(y))
    length = unit * np.sqrt(np.square(x / unit) + np.square(y / unit))
    return where((unit == 0) | np.isinf(unit), unit, length)


def _divmod(x: Any, y: Any, divide: np.ufunc, sign: Any) -> tuple[Any, Any]:
    """The quotient and the remainder, which wraps if it leaves zero against that `sign`."""
    x0, y0 = standard(x), standard(y)
    rest = divide(x0, y0)
    whole = np.rint((x0 - rest) / y0)
    rest = rest + (x - x0) - where(whole == 0, 0, whole * (y - y0))
    turn = where(rest * sign < 0, sign * np.sign(y0), 0)
    return whole - turn, rest + where(turn == 0, 0, turn * y)


COMPOSITIONS: dict[str, Callable[..., Term]] = {
    "absolute": lambda x: np.maximum(x, -x),
    "below_peak": _below_peak,
    "cbrt": lambda x: np.copysign(abs(x) ** (1 / 3), x),
    "exp2": lambda x: np.exp(math.log(2) * x),
    "floor_divide": lambda x, y: _divmod(x, y, np.remainder, np.sign(standard(y)))[0],
    "fmod": lambda x, y: _divmod(x, y, np.fmod, np.sign(standard(x)))[1],
    "hypot": _hypot,
    "log10": lambda x: np.log(x) / math.log(10),
    "log2": lambda x: np.log(x) / math.log(2),
    "logaddexp": _logaddexp,
    "logistic": _logistic,
    "logit": lambda x: np.log(x / (1 - x)),
    "minimum": lambda x, y: -np.maximum(-x, -y),
    "reciprocal": lambda x: 1 / x,
    "remainder": lambda x, y: _divmod(x, y, np.remainder, np.sign(standard(y)))[1],
    "sech_squared": lambda x: 4 * apply(logistic, 2 * x) * apply(logistic, -2 * x),
}
