"""The Faddeeva function, w(z) = exp(-z²) erfc(-iz), of a complex argument."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from ...ir.traits import Traits, per_element
from ..complex_functions import parts
from ..elementwise import bind_terms, held, times, where, with_partials
from ..linear import elementwise_primitive
from .table import polynomial

_TRAITS = Traits(
    cost=per_element(200),
    linear=None,
    speculatable=True,
    elementwise=True,
    library=True,
    takes_complex=True,
)
_TAIL = 10  # further out, the slope is a small difference of large terms
_AT_ZERO = 2j / math.sqrt(math.pi)


def _slope(z: Any, out: Any) -> Any:
    small, (_, y) = 0.5 * np.square(1 / z), parts(z)
    series = polynomial(small, [float(math.prod(range(1, 2 * k, 2))) for k in range(1, 17)])
    # The series misses the Gaussian, which counts once on the real axis and twice below it.
    weight = where(held(y) > 0, 0, where(held(y) == 0, -2, -4, like=z))
    tail = times(weight * z, np.exp(-np.square(z))) - _AT_ZERO * small * series
    return where(abs(held(z)) > _TAIL, tail, _AT_ZERO - 2 * z * out)


wofz_p = with_partials(elementwise_primitive("wofz", special.wofz, _TRAITS), [_slope])


def wofz(z: Any) -> Any:
    return bind_terms(wofz_p, z)
