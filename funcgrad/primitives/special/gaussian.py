"""The error functions, the normal distribution's, and the exponential integrals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ..elementwise import from_above, where
from .table import polynomial, row

_ROOT_2, _ROOT_2_PI, _ERF_SLOPE = math.sqrt(2), math.sqrt(2 * math.pi), 2 / math.sqrt(math.pi)

# Further out, each slope below is a small difference of large terms, and an expansion takes over.
_TAIL = 10


def _mills_fractions(z: Any) -> tuple[Any, Any]:
    """1/(z + 2/(z + 3/…)), which is what the normal hazard exceeds `z` by, and 1/(z + 3/…)."""
    inner = 1 / z
    for k in range(15, 2, -1):
        inner = 1 / (z + k * inner)
    return 1 / (z + 2 * inner), inner


def _erfcx_slope(x: Any, out: Any) -> Any:
    excess, _ = _mills_fractions(_ROOT_2 * x)
    return where(x > _TAIL / _ROOT_2, -_ROOT_2 * excess * out, 2 * x * out - _ERF_SLOPE)


def _inverse_mills(x: Any) -> Any:
    """The normal density over its integral, which is the slope of log_ndtr."""
    return math.sqrt(2 / math.pi) / special.erfcx(x * -math.sqrt(0.5))


def _inverse_mills_slope(x: Any, out: Any) -> Any:
    excess, inner = _mills_fractions(-x)
    central = where(out == 0, 0, -out * (x + out))
    return where(x < -_TAIL, excess * (2 * inner - excess) - 1, central)


def _dawsn_slope(x: Any, out: Any) -> Any:
    small = 0.5 * np.square(1 / x)
    series = polynomial(small, [float(math.prod(range(1, 2 * k, 2))) for k in range(1, 17)])
    return where(abs(x) > _TAIL, -small * series, 1 - 2 * x * out)


row(special.erf, lambda x, _: _ERF_SLOPE * np.exp(-np.square(x)))
row(special.erfc, lambda x, _: -_ERF_SLOPE * np.exp(-np.square(x)))
row(special.erfi, lambda x, _: _ERF_SLOPE * np.exp(np.square(x)))
row(special.erfcx, _erfcx_slope)
row(special.dawsn, _dawsn_slope)
row(special.erfinv, lambda x, out: np.exp(np.square(out)) / _ERF_SLOPE)
row(special.erfcinv, lambda x, out: np.exp(np.square(out)) / -_ERF_SLOPE)

inverse_mills = row(_inverse_mills, _inverse_mills_slope)
row(special.ndtr, lambda x, _: np.exp(-0.5 * np.square(x)) / _ROOT_2_PI)
row(special.log_ndtr, lambda x, _: inverse_mills(x))
row(special.ndtri, lambda x, out: np.exp(0.5 * np.square(out)) * _ROOT_2_PI)
row(special.ndtri_exp, lambda x, out: 1 / inverse_mills(out))

row(special.expi, lambda x, _: np.exp(x) / x)
row(special.exp1, lambda x, _: -np.exp(-x) / from_above(x))
