"""Makes the ufuncs of `scipy.special` accept traced arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from .. import primitives as p
from ..frontend.numpy.complex_numbers import from_parts
from ..frontend.numpy.mathematical import composes
from ..frontend.numpy.support import standard
from ..frontend.tracer import TracedArray, to_operand
from ..frontend.tracer.errors import refusal
from ..frontend.tracer.operands import broadcast_together, convert
from ..ir.dtypes import is_complex
from ..primitives.elementwise import Term, apply, bind_terms, logistic, times
from ..primitives.special import SPECIAL
from ..primitives.special.faddeeva import wofz
from ..primitives.special.gamma import riemann_zeta
from ..primitives.special.table import polynomial

_IN_EITHER_WIDTH = (special.logit, special.entr, special.rel_entr)


def on_terms(formula: Callable[..., Term], *arrays: Any) -> Any:
    """Apply a formula of the primitives' tables to arrays of one dtype."""
    operands = broadcast_together(*map(to_operand, arrays))
    return TracedArray.holding(formula(*map(Term, operands)).operand)


def constant(x: Any) -> Any:
    return TracedArray.holding(p.stop_gradient(to_operand(x)))


def require_real(name: str, *arrays: Any) -> None:
    if any(is_complex(to_operand(x).dtype) for x in arrays):
        raise refusal(
            f"{name} is not supported for complex values. Call it through pure_callback, with a "
            "rule of your own."
        )


def _real_only(function: np.ufunc, formula: Callable[..., Any]) -> None:
    @composes(function)
    def checked(*arrays: Any) -> Any:
        require_real(f"scipy.special.{function.__name__}", *arrays)
        return formula(*arrays)


def as_dtype(x: Any, dtype: Any) -> Any:
    if not is_complex(np.dtype(dtype)):
        require_real("this function of SciPy's", x)
    return TracedArray.holding(convert(to_operand(x), np.dtype(dtype)))


def _in_float64(formula: Callable[..., Term], *arrays: Any) -> Any:
    """The derivatives too are then computed with digits to spare."""
    return as_dtype(on_terms(formula, *[as_dtype(x, float) for x in arrays]), arrays[-1].dtype)


def weighted(weight: Any, x: Any) -> Any:
    """`weight * x`, but zero wherever the weight is, and with the slope in the weight kept."""
    is_undefined = ~np.isfinite(weight) & (standard(x) == 0)
    return np.where(is_undefined, np.nan, on_terms(times, weight, x))


for _function, _primitive in SPECIAL.items():
    if isinstance(_function, np.ufunc) and _function is not special.zetac:
        _caller = on_terms if _function in _IN_EITHER_WIDTH else _in_float64
        _real_only(_function, functools.partial(_caller, functools.partial(bind_terms, _primitive)))

composes(special._ufuncs._riemann_zeta)(functools.partial(_in_float64, riemann_zeta))
composes(special.expit)(lambda x: on_terms(functools.partial(apply, logistic), x))
composes(special.log_expit)(lambda x: -np.logaddexp(0, -x))
composes(special.xlogy)(lambda x, y: np.where(np.isnan(y), y, weighted(x, np.log(y))))
composes(special.xlog1py)(lambda x, y: np.where(np.isnan(y), y, weighted(x, np.log1p(y))))
_real_only(special.loggamma, lambda x: np.where(x < 0, np.nan, special.gammaln(x + 0)))  # no -0.0
composes(special.yn)(lambda n, x: special.yv(np.trunc(n).astype(x.dtype), x))
composes(special.kn)(lambda n, x: special.kv(np.trunc(n).astype(x.dtype), x))
composes(special.log1p)(np.log1p)
composes(special.expm1)(np.expm1)
composes(special.exp2)(np.exp2)
composes(special.cbrt)(np.cbrt)


@composes(special.kl_div)
def _kl_div(x: Any, y: Any) -> Any:
    relative = special.rel_entr(x, y)
    return np.where((x < 0) | (y < 0) | ((x > 0) & (y == 0)), relative, relative - x + y)


@composes(special.exprel)
def _exprel(x: Any) -> Any:
    series = polynomial(x, [1 / math.factorial(k) for k in range(1, 22)])
    return np.where(abs(x) < 1, series, np.where(x == np.inf, x, np.expm1(x) / x))


composes(special.wofz)(lambda z: as_dtype(on_terms(wofz, as_dtype(z, complex)), z.dtype))


@composes(special.voigt_profile)
def _voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    dtype, (x, sigma, gamma) = x.dtype, (as_dtype(each, float) for each in (x, sigma, gamma))
    u, width = from_parts(x, gamma), sigma * math.sqrt(2)
    profile = special.wofz(from_parts(x / width, gamma / width)).real / (width * math.sqrt(math.pi))
    # For a narrow Gaussian the slopes of that cancel, so it is expanded around the Lorentzian.
    small = np.square(sigma / u)
    narrow = -(polynomial(small, [1, 1, 3, 15]) / u).imag / math.pi
    is_narrow = np.isfinite(u) & (abs(sigma) < 1e-3 * abs(u)) & (gamma * sigma >= 0)
    profile = np.where(is_narrow, narrow, profile)
    profile = np.where((sigma == 0) & (abs(u) == np.inf), 0, profile)
    return as_dtype(np.where((sigma == 0) & (u == 0), np.inf, profile), dtype)
