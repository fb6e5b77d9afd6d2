"""The arguments that the functions of `scipy.ndimage` share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...frontend.numpy.support import Array, owned
from ...frontend.tracer import TracedArray
from ...frontend.tracer.conversion import destination
from ...frontend.tracer.errors import refusal
from ...ir import has_derivative

_PADDINGS = {
    "constant": "constant",
    "grid-constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}


def padding_of(mode: Any) -> str:
    """What `np.pad` calls the mode."""
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise RuntimeError("boundary mode not supported")
    return _PADDINGS[mode]


def extended(x: Array, widths: Any, mode: Any, cval: Any) -> Array:
    padding: Any = padding_of(mode)
    return np.pad(
        x, widths, padding, **({"constant_values": cval} if padding == "constant" else {})
    )


def folded_index(index: Array, size: int, mode: str) -> Array:
    """Where an array has the element that its extension has at an index. It may need a clamp."""
    padding = padding_of(mode)
    if padding in ("constant", "edge") or size == 1:
        return index
    if padding == "wrap":
        return index % size
    repeats_edge = int(padding == "symmetric")
    period = 2 * (size - 1 + repeats_edge)
    return np.minimum(index % period, period - repeats_edge - index % period)


def axes_of(x: Array, axes: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)


def for_each(value: Any, count: int) -> list[Any]:
    """One value for each axis, from a sequence of them or one for all."""
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        return [value] * count
    if len(value) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(value)


def delivered(result: Array, source: Array, output: Any, *, is_whole: bool = False) -> Array:
    """In the dtype of the source, or in what `output` is: a dtype or an array."""
    is_array = isinstance(output, np.ndarray | TracedArray)
    dtype = output.dtype if is_array else source.dtype if output is None else np.dtype(output)
    if np.iscomplexobj(result) and dtype.kind != "c":
        if is_array:
            raise RuntimeError("output must have complex dtype")
        dtype = np.promote_types(dtype, np.complex64)
    if not has_derivative(dtype):
        if not is_whole or dtype.kind == "b":
            raise refusal(
                f"scipy.ndimage would round this result to {dtype}, which has no derivative. "
                "Convert the input to float, or pass output=float."
            )
        result = result.astype(np.int64)
    if not is_array:
        return owned(result.astype(dtype))
    if output.shape != result.shape:
        raise RuntimeError("output shape not correct")
    target = destination(output)
    target[...] = result
    return target
