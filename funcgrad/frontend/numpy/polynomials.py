"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...ir.dtypes import is_complex
from ...primitives import linalg
from ..tracer.array import is_weak
from ..tracer.conversion import new_array
from ..tracer.errors import WITHOUT_VALUES, refusal, require_default
from ..tracer.overrides import overrides
from ..tracer.values import value_if_known
from .complex_numbers import real_if, squared_magnitude
from .support import (
    UNROLLED_STEPS,
    Array,
    filled,
    finished,
    floating,
    folded,
    frozen,
    known,
    known_truth,
    owned,
    require,
)


def _coefficients(p: Any) -> Array:
    if isinstance(p, np.poly1d):
        raise refusal("np.poly1d cannot hold or take traced values. Pass its .coeffs instead.")
    return np.atleast_1d(owned(p))


@overrides(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    coefficients, x = owned(p), owned(x)
    total = np.zeros_like(x)
    if len(coefficients) > UNROLLED_STEPS:
        start = total * x + coefficients[0]
        return finished(folded(lambda y, c: y * x + c, start, coefficients[1:]))
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@overrides(np.polynomial.polynomial.polyval)
def _polyval_from_lowest(x: Any, c: Any, tensor: bool = True) -> Array:
    coefficients, points = floating(np.atleast_1d(owned(c))), owned(x)
    if tensor:
        coefficients = coefficients.reshape(coefficients.shape + (1,) * points.ndim)
    return polyval(coefficients[::-1], points.astype(coefficients.dtype) if is_weak(x) else points)


def _aligned(a1: Any, a2: Any) -> list[Array]:
    pair = _coefficients(a1), _coefficients(a2)
    return [np.pad(x, (max(map(len, pair)) - len(x), 0)) for x in pair]


overrides(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
overrides(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


def _from_first(x: Array, matters: Any) -> Array:
    places = np.flatnonzero(matters)
    return x[places[0] if places.size else -1 :]


def _without_leading_zeros(p: Any, name: str, fix: str) -> Array:
    x = _coefficients(p) if owned(p).size else filled((1,), 0, owned(p).dtype)
    if value_if_known(x.operand) is not None:
        return _from_first(x, known_truth(x, name))
    if len(x) > 1:
        message = f"{name} cannot drop leading zeros {WITHOUT_VALUES}. {fix}"
        require(x[0] != 0, ValueError, message)
    return x


@overrides(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    return np.convolve(
        *(_without_leading_zeros(a, "np.polymul", "Use np.convolve.") for a in (a1, a2))
    )


@overrides(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    rest, divisor = floating(_coefficients(u)), floating(_coefficients(v))
    rest = rest.astype(np.result_type(rest, divisor))
    quotient = filled((max(len(rest) - len(divisor) + 1, 1),), 0, rest.dtype)
    for k in range(len(rest) - len(divisor) + 1):
        quotient[k] = 1 / divisor[0] * rest[k]
        rest[k : k + len(divisor)] -= quotient[k] * divisor
    # The leading terms always cancel, which is no tie for a derivative to take a limit at.
    cancelled = max(len(rest) - len(divisor) + 1, 0)
    watched = np.concatenate([frozen(rest[:cancelled]), rest[cancelled:]])
    return quotient, _from_first(rest, ~known(np.isclose(watched, 0), "polydiv"))


def _order(m: Any) -> int:
    if (order := int(m)) < 0:
        raise ValueError("the order of a derivative or an integral must not be negative")
    return order


@overrides(np.polyder)
def polyder(p: Any, m: int = 1) -> Array:
    x = _coefficients(p)
    for _ in range(_order(m)):
        x = x[:-1] * np.arange(len(x) - 1, 0, -1)
    return x


@overrides(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    x, order = _coefficients(p), _order(m)
    constants = np.atleast_1d(owned(0.0 if k is None else k))
    if 1 != len(constants) < order:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for step in range(order):
        x = np.append(x / np.arange(len(x), 0, -1), constants[step % len(constants)])
    return x


@overrides(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    roots = floating(np.atleast_1d(owned(seq_of_zeros)))
    is_real = not is_complex(roots.dtype)
    if roots.ndim == 2 and roots.shape[0] == roots.shape[1] != 0:
        roots = np.linalg.eigvals(roots)
    elif roots.ndim != 1:
        raise ValueError("input must be 1d or non-empty square 2d array.")
    if not len(roots):
        return 1.0
    product = filled((1,), 1, roots.dtype)
    for root in roots:
        product = np.pad(product, (0, 1)) - root * np.pad(product, (1, 0))
    return real_if(is_real or np.all(np.sort(roots) == np.sort(roots.conj())), product)[0]


@overrides(np.roots)
def roots(p: Any) -> Array:
    if _coefficients(p).ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    x = floating(_without_leading_zeros(p, "np.roots", "Leave them out."))
    if len(x) == 1:
        return filled((0,), 0, np.float64)
    require(np.isfinite(x), np.linalg.LinAlgError, "Array must not contain infs or NaNs")
    found = new_array(linalg.roots(x.operand))
    return found if is_complex(x.dtype) else real_if(np.all(found.imag == 0), found)[0]


@overrides(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Array:  # noqa: N803 (NumPy's name)
    points = owned(x)
    if points.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    shape = len(points), len(points) if N is None else operator.index(N)
    factors = np.full(shape, points[:, None], np.promote_types(points.dtype, int), like=points)
    factors[:, :1] = 1
    powers = np.cumprod(factors, 1)
    return powers if increasing else owned(powers[:, ::-1])


@overrides(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    require_default("full", full, False)  # the shape of its residuals depends on the rank
    x, y, order = owned(x) + 0.0, owned(y) + 0.0, int(deg) + 1
    if order < 1:
        raise ValueError("expected deg >= 0")
    weights = filled(x.shape, 1, x.dtype) if w is None else owned(w)
    if x.ndim != 1 or not x.size or y.ndim > 2 or not x.shape == y.shape[:1] == weights.shape:
        raise TypeError("expected a vector x, and y and w with a row for each of its elements")
    design, targets = vander(x, order) * weights[:, None], (y.T * weights).T
    scale = np.sqrt(np.sum(design * design, 0))
    design = design / scale
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled = np.linalg.pinv(design, cutoff) @ targets
    coefficients = owned((scaled.T / scale).T)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= order:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    unscaled = np.linalg.inv(design.T @ design) / np.outer(scale, scale)
    if cov == "unscaled":
        return coefficients, unscaled if y.ndim == 1 else unscaled[..., None]
    variance = np.sum(squared_magnitude(design @ scaled - targets), 0) / (len(x) - order)
    return coefficients, np.multiply.outer(unscaled, variance)
