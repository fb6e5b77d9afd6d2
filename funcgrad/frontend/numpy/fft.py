"""np.fft, and the steps of a Fourier transform that it shares with scipy.fft."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ... import primitives as p
from ...ir import ArrayType, Operand, current_source, has_derivative
from ...ir.dtypes import complex_dtype, is_complex
from ...primitives.fft import fft, times_real
from ..tracer.conversion import destination, new_array, promotable, to_operand
from ..tracer.operands import convert
from ..tracer.overrides import overrides
from .support import Array, owned

Lengths = Sequence[tuple[int, int]]
"""Each axis to transform, with the length of the signal along it."""

# For each transform: the primitive's kinds for the last axis and for the others, and whether the
# complex side is conjugated.
KINDS = {
    "fft": ("fft", "fft", False),
    "ifft": ("ifft", "ifft", False),
    "rfft": ("rfft", "fft", False),
    "irfft": ("irfft", "ifft", False),
    "hfft": ("irfft", "ifft", True),
    "ihfft": ("rfft", "fft", True),
}


def signal_of(a: Any) -> Operand:
    x = to_operand(a)
    return x if has_derivative(x.dtype) else convert(x, np.dtype(np.float64))


def resized(x: Operand, axis: int, length: int) -> Operand:
    """Cut short along an axis, or padded with zeros."""
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    if length <= x.shape[axis]:
        return p.slice_along(x, axis, range(length))
    margin = tuple(length - n if k == axis else n for k, n in enumerate(x.shape))
    return p.concatenate([x, p.zeros(ArrayType(margin, x.dtype))], axis)


def normalised(x: Operand, count: int, norm: Any, *, inverse: bool) -> Operand:
    """Scale the plain sums of a transform that is `count` times its own inverse."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if norm == "ortho":
        return times_real(x, 1 / math.sqrt(count))
    return times_real(x, 1 / count) if (norm == "forward") != inverse else x


def _complex_to_complex(x: Operand, kind: str, lengths: Lengths) -> Operand:
    """From the last axis listed to the first, in one call for as long as none is repeated."""
    x, axes = convert(x, complex_dtype(x.dtype)), list[int]()
    for axis, length in reversed(lengths):
        if axis in axes:
            x, axes = fft(x, kind, sorted(axes)), []
        x = resized(x, axis, length)
        axes.append(axis)
    return fft(x, kind, sorted(axes))


def default_length(name: str, extent: int) -> int:
    """That of the signal along the last axis, where the input has this extent."""
    return 2 * (extent - 1) if KINDS[name][0] == "irfft" else extent


def fourier(name: str, x: Operand, lengths: Lengths, norm: Any) -> Operand:
    last, others, is_conjugated = KINDS[name]
    if last == others:
        x = _complex_to_complex(x, last, lengths) if lengths else x
    elif last == "rfft":
        if is_complex(x.dtype):
            raise TypeError(f"{name} needs real input, not {x.dtype}")
        axis, length = lengths[-1]
        x = _complex_to_complex(fft(resized(x, axis, length), last, [axis]), others, lengths[:-1])
        x = p.conjugate(x) if is_conjugated else x
    else:
        axis, length = lengths[-1]
        x = _complex_to_complex(p.conjugate(x) if is_conjugated else x, others, lengths[:-1][::-1])
        x = fft(resized(x, axis, length // 2 + 1 if length > 0 else length), last, [axis], length)
    count = math.prod(length for _, length in lengths)
    return normalised(x, count, norm, inverse=name.startswith("i"))


def _delivered(result: Operand, out: Any) -> Array:
    if out is None:
        return new_array(result)
    target: Any = destination(out)
    if target.shape != result.shape:
        raise ValueError("output array has wrong shape.")
    spectrum: Any = new_array(result)
    return np.positive(spectrum, out=target)


def _deprecated(usage: str) -> None:
    message = f"{usage} is deprecated in NumPy 2.0, and will raise an error in a future version."
    warnings.warn_explicit(message, DeprecationWarning, *current_source())


def _define_along_one_axis(name: str) -> None:
    @overrides(getattr(np.fft, name))
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        x = signal_of(a)
        length = default_length(name, x.shape[axis]) if n is None else operator.index(n)
        lengths = [(normalize_axis_index(axis, x.ndim), length)]
        return _delivered(fourier(name, x, lengths, norm), out)


def _define_along_several(name: str, suffix: str, default_axes: Any) -> None:
    @overrides(getattr(np.fft, name + suffix))
    def transform(
        a: Any, s: Any = None, axes: Any = default_axes, norm: Any = None, out: Any = None
    ) -> Any:
        x = signal_of(a)
        if axes is None and s is not None:
            _deprecated("Passing `s` without `axes`")
        if s is not None and any(n is None for n in s):
            _deprecated("Passing `None` values in `s`")
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        axes = [normalize_axis_index(operator.index(axis), x.ndim) for axis in axes]
        given = [None] * len(axes) if s is None else list(s)
        if len(given) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        if axes and given[-1] is None:
            given[-1] = default_length(name, x.shape[axes[-1]])
        lengths = [
            (axis, x.shape[axis] if n is None or operator.index(n) == -1 else operator.index(n))
            for axis, n in zip(axes, given, strict=True)
        ]
        return _delivered(fourier(name, x, lengths, norm), out)


for _name in KINDS:
    _define_along_one_axis(_name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    _define_along_several(_name, "2", (-2, -1))
    _define_along_several(_name, "n", None)


def _shifted(x: Any, axes: Any, direction: int) -> Array:
    array = owned(x)
    axes = tuple(range(array.ndim) if axes is None else axes if np.iterable(axes) else [axes])
    return np.roll(array, [direction * (array.shape[axis] // 2) for axis in axes], axes)


@overrides(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(x, axes, 1)


@overrides(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)


def _define_frequencies(function: Any) -> None:
    @overrides(function)
    def frequencies(n: Any, d: Any = 1.0, device: Any = None) -> Array:
        count = operator.index(n)
        whole = np.rint(function(count, device=device) * count).astype(int)
        return owned(whole) * (1.0 / (count * promotable(d)))


_define_frequencies(np.fft.fftfreq)
_define_frequencies(np.fft.rfftfreq)
