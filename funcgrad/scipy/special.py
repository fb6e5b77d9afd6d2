"""`scipy.special` for traced arrays, with SciPy's signatures. Plain arrays go to SciPy itself.

The supported ufuncs, such as `gammaln`, can be imported from here too. They are SciPy's own.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special

from .. import primitives as p
from ..frontend.numpy.support import standard
from ..frontend.tracer import to_operand
from ..frontend.tracer.conversion import as_traced, promotable, result_dtype
from ..frontend.tracer.overrides import find_override
from ..primitives.special.information import below_peak
from ._overriding import public_override
from ._special_ufuncs import as_dtype, constant, on_terms, require_real, weighted

__all__ = ["log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax", "softplus", "zeta"]


def __getattr__(name: str) -> np.ufunc:
    function = getattr(scipy.special, name, None)
    if isinstance(function, np.ufunc) and find_override(function):
        return function
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@public_override(scipy.special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` without overflow. Infinite entries that tie share the gradient.

    >>> import funcgrad as fg
    >>> fg.grad(logsumexp)(np.array([1000.0, 1000.0, -np.inf]))
    array([0.5, 0.5, 0. ])
    """
    given = [promotable(x) for x in (a, b) if x is not None]
    require_real("scipy.special.logsumexp", *given)
    dtype = result_dtype(*given, 0.0)
    a, *weights = np.broadcast_arrays(*[np.atleast_1d(as_dtype(x, dtype)) for x in given])
    counted = np.where(standard(weights[0]) == 0, -np.inf, a) if weights else a
    peak = constant(np.max(counted, axis, keepdims=True, initial=-np.inf))
    terms, leading = (
        np.exp(on_terms(below_peak, a, peak)),
        (standard(counted) == standard(peak)).astype(dtype),
    )
    if weights:
        terms, leading = weighted(weights[0], terms), constant(weights[0]) * leading
    # The largest terms are summed apart, so that log1p sees all the digits of the small ones.
    lead, rest = (np.sum(x, axis, keepdims=True) for x in (leading, terms - leading))
    total, logarithm = lead + rest, np.log1p(lead - 1 + rest)
    sign = np.where(peak == -np.inf, 0, np.sign(total))
    if weights:
        logarithm = np.where(abs(total - 1) < 0.5, logarithm, np.log(abs(total)))
        logarithm = logarithm if return_sign else np.where(sign < 0, np.nan, logarithm)
    results = [x if keepdims else np.squeeze(x, axis)[()] for x in (logarithm + peak, sign)]
    return tuple(results) if return_sign else results[0]


@public_override(scipy.special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` without overflow.

    >>> softmax(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    x = as_traced(x)
    terms = np.exp(x - constant(np.max(x, axis, keepdims=True)))
    return terms / np.sum(terms, axis, keepdims=True)


@public_override(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    """`log(softmax(x))` without underflow.

    >>> log_softmax(np.array([1000.0, 0.0]))
    array([    0., -1000.])
    """
    x = as_traced(x)
    peak = constant(np.max(x, axis, keepdims=True))
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@public_override(scipy.special.softplus)
def softplus(x: Any, **kwargs: Any) -> Any:
    """`log(1 + exp(x))` without overflow. The keywords are those of a ufunc.

    >>> softplus(1000.0)
    np.float64(1000.0)
    """
    return np.logaddexp(0, as_traced(x), **kwargs)


@public_override(scipy.special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    """Riemann's zeta function or, given `q`, Hurwitz's.

    >>> zeta(0.0)
    np.float64(-0.5)
    """
    return scipy.special.zeta(as_traced(x), q, out)


@public_override(scipy.special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    """The `n`th derivative of the digamma function.

    >>> print(polygamma(1, 1.0).round(6))
    1.644934
    """
    n, x = (as_dtype(each, to_operand(each).dtype) for each in (n, x))  # no longer weakly typed
    higher = (-1.0) ** (n + 1) * scipy.special.gamma(n + 1.0) * scipy.special.zeta(n + 1, x)
    return np.where(n == 0, scipy.special.psi(x), higher)


@public_override(scipy.special.multigammaln)
def multigammaln(a: Any, d: int) -> Any:
    """The logarithm of the gamma function in `d` dimensions.

    >>> multigammaln(2.0, 1)
    np.float64(0.0)
    """
    if np.ndim(d) or int(d) != d:
        raise ValueError("d should be a positive integer (dimension)")
    a, d = as_traced(a), int(d)
    p.check(to_operand(~(a <= (d - 1) / 2)), ValueError, "condition a > 0.5 * (d-1) not met")
    logarithms = scipy.special.gammaln(a[..., None] - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(logarithms, axis=-1)
