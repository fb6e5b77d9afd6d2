"""Convolution and correlation, directly or by FFTs."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage, signal

from ...frontend.numpy.support import Array, filled, finished, floating, owned
from ...frontend.tracer.errors import refusal
from ...frontend.tracer.overrides import dispatch, overrides
from ...ir import has_derivative
from .._sliding import sliding

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


def _pair(in1: Any, in2: Any, mode: Any) -> tuple[Array, Array]:
    x, y = owned(in1), owned(in2)
    if x.ndim != y.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("valid", "same", "full"):
        raise ValueError("Acceptable mode flags are 'valid', 'same', or 'full'.")
    return x, y


def _larger_first(x: Array, y: Array, axes: Any) -> tuple[Array, Array]:
    for first, second in ((x, y), (y, x)):
        if all(first.shape[k] >= second.shape[k] for k in axes):
            return first, second
    raise ValueError(
        "For 'valid' mode, one must be at least as large as the other in every dimension"
    )


def _direct(x: Array, y: Array, mode: str, *padding: Any, bias: int = 0, **fill: Any) -> Array:
    """With a `bias` of 1, the centre of an even kernel is the earlier of its two middles."""
    dtype = np.result_type(x, y)
    x, y = _larger_first(x, y, range(x.ndim)) if mode == "valid" else (x, y)
    if mode != "valid":
        afters = [m - 1 if mode == "full" else (m - 1 + bias) // 2 for m in y.shape]
        widths = [
            (k if mode == "full" else m - 1 - k, k) for k, m in zip(afters, y.shape, strict=True)
        ]
        x = np.pad(x.astype(dtype), widths, *padding, **fill)
    return owned(sliding(x.astype(dtype), np.flip(y)))


@overrides(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    x, y = _pair(in1, in2, mode)
    if not x.ndim or not x.size or not y.size:
        return filled((0,), 0, float) if x.ndim else finished(x * y)
    named = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    if not named:
        raise ValueError("when provided, axes cannot be empty")
    axes = [k for k in named if 1 not in (x.shape[k], y.shape[k])]  # the others broadcast
    x, y = _larger_first(x, y, axes) if mode == "valid" else (x, y)
    if axes:
        is_real = not np.iscomplexobj(x) and not np.iscomplexobj(y)
        forward, inverse = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
        sizes = [scipy.fft.next_fast_len(x.shape[k] + y.shape[k] - 1, is_real) for k in axes]
        full = inverse(math.prod(forward(floating(z), sizes, axes) for z in (x, y)), sizes, axes)
    else:
        full = x * y
    window = []
    for k, (n, m) in enumerate(zip(x.shape, y.shape, strict=True)):
        whole, valid = (n + m - 1, n - m + 1) if k in axes else (max(n, m),) * 2
        kept = {"full": whole, "same": n, "valid": valid}[mode]
        window.append(slice((whole - kept) // 2, (whole + kept) // 2))
    return owned(full[tuple(window)])


@overrides(signal.convolve)
def convolve(in1: Any, in2: Any, mode: Any = "full", method: str = "auto") -> Array:
    x, y = _pair(in1, in2, mode)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if not x.ndim:
        return finished(x * y)
    x, y = _larger_first(x, y, range(x.ndim)) if mode == "valid" else (x, y)
    if method == "auto":
        blanks = np.broadcast_to(0.0, x.shape), np.broadcast_to(0.0, y.shape)
        method = signal.choose_conv_method(*blanks, mode)
    if method == "fft" and has_derivative(dtype := np.result_type(x, y)):
        return fftconvolve(x, y, mode).astype(dtype)
    if x.ndim == 1 and (mode != "same" or len(x) >= len(y)):
        return np.convolve(x, y, mode)
    return _direct(y, x, mode) if mode == "full" and y.size > x.size else _direct(x, y, mode)


@overrides(signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.flip(owned(in2)).conj(), mode, method)


def _in_plane(in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any, bias: int) -> Array:
    x, y = _pair(in1, in2, mode)
    if x.ndim != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    padding = _BOUNDARIES[boundary]
    fill = {"constant_values": fillvalue} if padding == "constant" else {}
    return _direct(x, y, mode, padding, bias=bias, **fill)


@overrides(signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    return _in_plane(in1, in2, mode, boundary, fillvalue, 0)


@overrides(signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    x, y = _pair(in1, in2, mode)
    if mode == "valid" and y.size > x.size and np.result_type(x, y).kind == "c":
        raise refusal(  # SciPy then conjugates the other one
            "scipy.signal.correlate2d cannot trace complex inputs of which in2 is the larger, in "
            "mode 'valid'. Use correlate."
        )
    return _in_plane(x, np.flip(y).conj(), mode, boundary, fillvalue, 1)


@overrides(signal.savgol_filter)
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Array:
    x, size = np.moveaxis(floating(owned(x)), axis, 0), operator.index(window_length)
    design = size, operator.index(polyorder), operator.index(deriv)
    ends = "constant" if mode == "interp" else mode
    y = dispatch(ndimage.convolve1d, x, signal.savgol_coeffs(*design), 0, None, ends, cval)
    if mode == "interp" and (half := size // 2):
        if size > len(x):
            raise ValueError("If mode is 'interp', window_length must not exceed the size of x.")
        fits = signal.savgol_filter(np.eye(size), *design, axis=0)
        y[:half] = np.tensordot(fits[:half], x[:size], 1)
        y[-half:] = np.tensordot(fits[-half:], x[-size:], 1)
    return owned(np.moveaxis(y / delta ** design[2], 0, axis).astype(x.dtype))


@overrides(signal.hilbert)
def hilbert(x: Any, N: Any = None, axis: Any = -1) -> Array:  # noqa: N803
    if np.iscomplexobj(x := owned(x)):
        raise ValueError("x must be real.")
    spectrum = np.moveaxis(np.fft.fft(x, N, axis), axis, -1)
    size = spectrum.shape[-1]
    gains = 1 + np.sign(size - 2 * np.arange(size))  # positive frequencies count twice
    gains[0] = 1
    return owned(np.moveaxis(np.fft.ifft(spectrum * gains.astype(np.float32)), -1, axis))
