"""`complex` and the `cmath` module on traced values, taking and giving Python scalars."""

from __future__ import annotations

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.dtypes import is_complex
from ...numpy.complex_numbers import from_parts
from ...numpy.support import require
from ...tracer.array import TracedArray
from ...tracer.overrides import Function, overrides
from ...tracer.python_numbers import check_overflow
from .builtin_functions import python_scalar
from .math_functions import is_close


@overrides(complex, when="called")
def _complex(original: Function, *args: Any, **kwargs: Any) -> Any:
    if TracedArray not in map(type, (*args, *kwargs.values())):
        return original(*args, **kwargs)
    return _from_arguments(*args, **kwargs)


def _from_arguments(real: Any = 0.0, imag: Any = None) -> TracedArray:
    if imag is None:
        return python_scalar(real, complex)
    first, second = python_scalar(real), python_scalar(imag)
    x, y = python_scalar(first.real, float), python_scalar(second.real, float)
    x = x - second.imag if is_complex(second.dtype) else x
    y = y + first.imag if is_complex(first.dtype) else y
    return python_scalar(from_parts(x, y))


def _rect(r: Any, phi: Any) -> Any:
    return from_parts(r * np.cos(phi), np.where(np.isinf(r) & (phi == 0), phi, r * np.sin(phi)))


_FORMULAS: dict[str, Function] = {
    name: getattr(np, name)
    for name in (
        "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log10 sin sinh sqrt "
        "tan tanh"
    ).split()
}
_FORMULAS |= {
    "isclose": is_close,
    "log": lambda z, base=None: np.log(z) if base is None else np.log(z) / np.log(base),
    "phase": np.angle,
    "polar": lambda z: (abs(z), np.angle(z)),
    "rect": _rect,
}


def _spins(size: Any, angle: Any) -> Any:
    return np.isinf(angle) & ~np.isnan(size)


_OUTSIDE_DOMAIN: dict[str, Callable[..., Any]] = {
    "atan": lambda z: (z == 1j) | (z == -1j),
    "atanh": lambda z: (z == 1) | (z == -1),
    "cos": lambda z: _spins(z.imag, z.real),
    "cosh": lambda z: _spins(z.real, z.imag),
    "exp": lambda z: _spins(z.real, z.imag) & (z.real != -np.inf),
    "log": lambda z, base=2.0: (z == 0) | (base == 1),
    "log10": lambda z: z == 0,
    "rect": lambda r, phi: _spins(r, phi) & (r != 0),
    "sin": lambda z: _spins(z.imag, z.real),
    "sinh": lambda z: _spins(z.real, z.imag),
    "tan": lambda z: np.isinf(z.real) & np.isfinite(z.imag),
    "tanh": lambda z: np.isinf(z.imag) & np.isfinite(z.real),
}
_MAY_OVERFLOW = ("cos", "cosh", "exp", "sin", "sinh")


@overrides(*[getattr(cmath, name) for name in _FORMULAS], when="called")
def _of_numbers(original: Function, *args: Any, **options: Any) -> Any:
    if TracedArray not in map(type, args):
        return original(*args, **options)
    name = original.__name__
    numbers = [python_scalar(x, float if name == "rect" else complex) for x in args]
    if name in _OUTSIDE_DOMAIN:
        inside = np.logical_not(_OUTSIDE_DOMAIN[name](*numbers))
        require(inside, ValueError, f"math domain error in cmath.{name}")
    result = _FORMULAS[name](*numbers, **options)
    if name in _MAY_OVERFLOW:
        check_overflow(result, numbers, f"math range error in cmath.{name}")
    return tuple(map(python_scalar, result)) if isinstance(result, tuple) else python_scalar(result)
