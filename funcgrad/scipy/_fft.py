"""Makes `scipy.fft` accept traced arrays. `overwrite_x` and `workers` change no result."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft

from .. import primitives as p
from ..frontend.numpy.fft import (
    KINDS,
    Lengths,
    default_length,
    fftshift,
    fourier,
    ifftshift,
    normalised,
    resized,
    signal_of,
)
from ..frontend.numpy.support import owned
from ..frontend.tracer.conversion import holds_tracer, new_array
from ..frontend.tracer.errors import refusal, require_default
from ..frontend.tracer.overrides import dispatch, overrides
from ..ir import Operand
from ..ir.dtypes import is_complex
from ..primitives.fft import fft, weighted

# The ends of the input and of the output that `orthogonalize` weights by √2 and by its inverse.
_ORTHOGONAL_ENDS = {
    "dct1": ((0, -1), (0, -1)),
    "dct2": ((), (0,)),
    "dct3": ((0,), ()),
    "dst2": ((), (-1,)),
    "dst3": ((-1,), ()),
}


def _integers(value: Any, name: str) -> list[int]:
    try:
        return list(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise ValueError(f"{name} must be a scalar or iterable of integers") from None


def _lengths(x: Operand, s: Any, axes: Any, default: Callable[[int], int] = int) -> Lengths:
    """`default` gives the length along the last axis from the input's extent."""
    given = None if s is None else _integers(s, "shape")
    axes = range(-len(x.shape if given is None else given), 0) if axes is None else axes
    axes = [axis + x.ndim * (axis < 0) for axis in _integers(axes, "axes")]
    if not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError("axes exceeds dimensionality of input")
    if len(set(axes)) < len(axes):
        raise ValueError("all axes must be unique")
    if given is None:
        given = [default(x.shape[axis]) if axis == axes[-1] else -1 for axis in axes]
    if len(given) != len(axes):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    return [(axis, x.shape[axis] if n == -1 else n) for axis, n in zip(axes, given, strict=True)]


def _one_length(x: Operand, n: Any, axis: int, default: Callable[[int], int] = int) -> Lengths:
    extent = x.shape[axis]  # with SciPy's IndexError
    return [(axis % x.ndim, default(extent) if n is None else operator.index(n))]


def _define_fourier(name: str, suffix: str, default_axes: Any = None) -> None:
    default = functools.partial(default_length, name)

    def transformed(x: Operand, lengths: Lengths, norm: Any, plan: Any) -> Any:
        require_default("plan", plan, None)
        if not lengths and name not in ("fft", "ifft"):
            raise ValueError("at least 1 axis must be transformed")
        return new_array(fourier(name, x, lengths, norm))

    def along_one(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        x = signal_of(x)
        return transformed(x, _one_length(x, n, axis, default), norm, plan)

    def along_several(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        x = signal_of(x)
        return transformed(x, _lengths(x, s, axes, default), norm, plan)

    overrides(getattr(scipy.fft, name + suffix))(along_several if suffix else along_one)


def _trigonometric(
    name: str, x: Operand, type: int, lengths: Lengths, norm: Any, orthogonalize: Any
) -> Operand:
    """A cosine or sine transform."""
    if is_complex(x.dtype):
        options = type, lengths, norm, orthogonalize
        return p.from_parts(*(_trigonometric(name, part(x), *options) for part in (p.real, p.imag)))
    if type not in (1, 2, 3, 4):
        raise ValueError(f"invalid {name[-3:].upper()} type")
    is_inverse, axes = name.startswith("i"), tuple(axis for axis, _ in lengths)
    kind = f"{name[-3:]}{5 - type if is_inverse and type in (2, 3) else type}"
    for axis, length in lengths:
        x = resized(x, axis, length)
        if kind == "dct1" and length == 1:
            raise RuntimeError("zero-length FFT requested")
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    before, after = _ORTHOGONAL_ENDS.get(kind, ((), ())) if is_orthogonal else ((), ())
    x = fft(weighted(x, axes, before, math.sqrt(2)), kind, axes)
    count = math.prod(2 * (n + {"dct1": -1, "dst1": 1}.get(kind, 0)) for _, n in lengths)
    return normalised(weighted(x, axes, after, math.sqrt(0.5)), count, norm, inverse=is_inverse)


def _define_trigonometric(name: str) -> None:
    @overrides(getattr(scipy.fft, name))
    def along_one(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        x = signal_of(x)
        return new_array(
            _trigonometric(name, x, type, _one_length(x, n, axis), norm, orthogonalize)
        )

    @overrides(getattr(scipy.fft, f"{name}n"))
    def along_several(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        x = signal_of(x)
        return new_array(_trigonometric(name, x, type, _lengths(x, s, axes), norm, orthogonalize))


def _hankel(function: Any, a: Any, dln: Any, mu: Any, offset: Any, bias: Any) -> Any:
    """A circular convolution between two weightings. Its kernel is SciPy's answer to an impulse."""
    if holds_tracer([dln, mu, offset, bias]):
        raise refusal(f"only the first argument of scipy.fft.{function.__name__} may be traced.")
    signal = owned(a)
    count = signal.shape[-1]
    logarithms = (np.arange(count) - (count - 1) / 2) * dln
    before, after = np.exp(-bias * logarithms), np.exp(-bias * (logarithms + offset))
    if function is scipy.fft.ifht:
        before, after = 1 / after, 1 / before
    response = function(np.eye(1, count)[0] / before, dln, mu, offset, bias) / after
    spectrum = np.fft.rfft(signal * before if bias else signal)
    spectrum *= np.fft.rfft(response[::-1])
    result = np.fft.irfft(spectrum, count)[..., ::-1]
    return result * after if bias else result


@overrides(scipy.fft.fht)
def _fht(a: Any, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:
    return _hankel(scipy.fft.fht, a, dln, mu, offset, bias)


@overrides(scipy.fft.ifht)
def _ifht(A: Any, dln: Any, mu: Any, offset: Any = 0.0, bias: Any = 0.0) -> Any:  # noqa: N803
    return _hankel(scipy.fft.ifht, A, dln, mu, offset, bias)


for _name in KINDS:
    _define_fourier(_name, "")
    _define_fourier(_name, "2", (-2, -1))
    _define_fourier(_name, "n")
for _name in ("dct", "idct", "dst", "idst"):
    _define_trigonometric(_name)
overrides(scipy.fft.fftshift)(fftshift)
overrides(scipy.fft.ifftshift)(ifftshift)
overrides(scipy.fft.fftfreq)(functools.partial(dispatch, np.fft.fftfreq))
overrides(scipy.fft.rfftfreq)(functools.partial(dispatch, np.fft.rfftfreq))
