"""The elementwise functions of complex numbers.

A holomorphic function is a primitive with its derivative. The others are written in the real and
imaginary parts, and so inherit the conventions of the real functions at their kinks.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import Primitive, Var
from ..ir.hashing import compact
from ..ir.traits import ELEMENTARY_FUNCTION, Linearity, bilinear, linear_in
from .complex_parts import from_parts, imag, real
from .elementwise import (
    ON_COMPLEX,
    Partial,
    Term,
    bind_terms,
    times,
    where,
    with_partials,
)
from .linear import elementwise, elementwise_primitive

HOLOMORPHIC: dict[np.ufunc, Primitive] = {}

_FUNCTION = elementwise(instructions=4 * ELEMENTARY_FUNCTION, takes_complex=True)


def parts(z: Term) -> tuple[Any, Any]:
    return Term(real(z.operand)), Term(imag(z.operand))


def joined(x: Term, y: Term) -> Any:
    return Term(from_parts(x.operand, y.operand))


def _row(ufunc: np.ufunc, *partials: Partial, linear: Linearity | None = None) -> None:
    traits = replace(_FUNCTION, linear=linear)
    primitive = elementwise_primitive(f"complex_{ufunc.__name__}", ufunc, traits)
    HOLOMORPHIC[ufunc] = with_partials(primitive, partials)
    ON_COMPLEX[ufunc] = lambda *terms: bind_terms(primitive, *terms)


def _power_slope(z: Any, w: Any, out: Any) -> Any:
    if isinstance(w.operand, Var):
        return times(w, z ** (w - 1))
    # A whole exponent that stays a constant is compiled to a few products.
    return times(w, z ** Term(np.broadcast_to(compact(w.operand) - 1, w.operand.shape)))


# Each shift by 1 below is a subtraction, which keeps the zero whose sign picks a side of the cut.
def _arcsin_slope(z: Any, _: Any) -> Any:
    return 1 / (np.sqrt(-(z - 1)) * np.sqrt(z - -1))


def _arcsinh_slope(z: Any, out: Any) -> Any:
    x, y = parts(z)
    return _arcsin_slope(joined(-y, x), out)


_row(np.multiply, lambda z, w, _: w, lambda z, w, _: z, linear=bilinear)
_row(np.divide, lambda z, w, _: 1 / w, lambda z, w, out: (-out, 1 / w), linear=linear_in(0))
_row(np.reciprocal, lambda z, out: (-out, out))
_row(np.power, _power_slope, lambda z, w, out: times(out, np.log(z)))
_row(np.square, lambda z, _: z + z)
_row(np.sqrt, lambda z, out: 0.5 / out)
_row(np.exp, lambda z, out: out)
_row(np.exp2, lambda z, out: math.log(2) * out)
_row(np.expm1, lambda z, _: np.exp(z))
_row(np.log, lambda z, _: 1 / z)
_row(np.log2, lambda z, _: 1 / math.log(2) / z)
_row(np.log10, lambda z, _: 1 / math.log(10) / z)
_row(np.log1p, lambda z, _: 1 / (1 + z))
_row(np.sin, lambda z, _: np.cos(z))
_row(np.cos, lambda z, _: -np.sin(z))
_row(np.tan, lambda z, _: np.square(_secant(np.cos(z))))
_row(np.sinh, lambda z, _: np.cosh(z))
_row(np.cosh, lambda z, _: np.sinh(z))
_row(np.tanh, lambda z, _: np.square(_secant(np.cosh(z))))
_row(np.arcsin, _arcsin_slope)
_row(np.arccos, lambda z, out: -_arcsin_slope(z, out))
_row(np.arctan, lambda z, _: (1 / (z + 1j), 1 / (z - 1j)))
_row(np.arcsinh, _arcsinh_slope)
_row(np.arccosh, lambda z, _: 1 / (np.sqrt(z - 1) * np.sqrt(z - -1)))
_row(np.arctanh, lambda z, _: (1 / (1 - z), 1 / (1 + z)))


def _secant(cosine: Any) -> Any:
    return where(np.isinf(cosine), 0, 1 / cosine)


def _on_both(test: np.ufunc, combine: np.ufunc) -> Callable[..., Any]:
    """Test the real parts and the imaginary parts, and combine the answers."""
    return lambda *terms: combine(*map(test, *map(parts, terms)))


def _ordered(strict: np.ufunc, on_tie: np.ufunc) -> Callable[..., Any]:
    """NumPy's order: by the real parts, and then by the imaginary ones."""

    def compare(z: Term, w: Term) -> Any:
        (a, b), (c, d) = parts(z), parts(w)
        return (strict(a, c) & ~np.isnan(b) & ~np.isnan(d)) | ((a == c) & on_tie(b, d))

    return compare


def _sign(z: Any) -> Any:
    (x, y), size = parts(z), abs(z)

    def unit(part: Any, is_infinite: Any) -> Any:
        far = where(np.isinf(x) & np.isinf(y), np.nan, where(is_infinite, np.sign(part), 0))
        return where(size == 0, 0, where(np.isinf(size), far, part / size))

    return joined(unit(x, np.isinf(x)), unit(y, ~np.isinf(x)))


ON_COMPLEX |= {
    np.absolute: lambda z: np.hypot(*parts(z)),
    np.sign: _sign,
    np.rint: lambda z: joined(*map(np.rint, parts(z))),
    np.isnan: _on_both(np.isnan, np.bitwise_or),
    np.isinf: _on_both(np.isinf, np.bitwise_or),
    np.isfinite: _on_both(np.isfinite, np.bitwise_and),
    np.equal: _on_both(np.equal, np.bitwise_and),
    np.not_equal: _on_both(np.not_equal, np.bitwise_or),
    np.less: _ordered(np.less, np.less),
    np.less_equal: _ordered(np.less, np.less_equal),
    np.greater: _ordered(np.greater, np.greater),
    np.greater_equal: _ordered(np.greater, np.greater_equal),
    np.maximum: lambda z, w: where(np.isnan(z) | (z >= w), z, w),
    np.minimum: lambda z, w: where(np.isnan(z) | (z <= w), z, w),
}
