"""`np.pad`, one axis at a time, so that corners are made from what earlier axes added."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tracer.conversion import new_array
from ..tracer.errors import refusal
from ..tracer.overrides import overrides
from .indexing import fitted
from .support import Array, known, owned, part

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("edge", "wrap", "empty")),
}
"""The one keyword that each mode takes."""

Widths = tuple[int, int]


def _margin(x: Array, axis: int, width: int, values: Any) -> Array:
    shape = tuple(width if k == axis else n for k, n in enumerate(x.shape))
    return new_array(fitted(values, shape, x.dtype))


def _copied(x: Array, axis: int, widths: Widths, mode: Any) -> list[Array]:
    """Margins made of the array's own elements, as slices where they are evenly spaced."""
    sources = np.pad(np.arange(x.shape[axis]), widths, mode)
    margins = []
    for index in (sources[: widths[0]], sources[len(sources) - widths[1] :]):
        steps = set(np.diff(index).tolist()) or {1}
        if len(index) and steps in ({0}, {1}, {-1}):
            span = part(x, axis, index.min(), index.max() + 1)
            margins.append(
                _margin(x, axis, len(index), part(span, axis, None, None, min(steps) or 1))
            )
        else:
            margins.append(np.take(x, index, axis))
    return margins


def _reflected_oddly(x: Array, axis: int, widths: Widths, mode: str) -> Array:
    """Each round turns as many whole copies of the original about the ends as there are."""
    skipped = int(mode == "reflect")
    period = x.shape[axis] - skipped
    while any(widths):
        reach = (x.shape[axis] - skipped) // period * period
        now = min(widths[0], reach), min(widths[1], reach)
        before, after = _copied(x, axis, now, mode)
        pieces = [2 * part(x, axis, 0, 1) - before, x, 2 * part(x, axis, -1) - after]
        x, widths = np.concatenate(pieces, axis), (widths[0] - now[0], widths[1] - now[1])
    return x


def _ramps(x: Array, axis: int, widths: Widths, ends: Any) -> list[Array]:
    before, after = (
        np.linspace(end, np.take(x, edge, axis), width, endpoint=False, dtype=x.dtype, axis=axis)
        for end, edge, width in zip(ends, (0, -1), widths, strict=True)
    )
    return [before, np.flip(after, axis)]


def _statistics(x: Array, axis: int, widths: Widths, mode: str, lengths: Any) -> list[Array]:
    whole = x.shape[axis]
    first, last = (whole if n is None else min(round(n), whole) for n in lengths)
    if min(first, last) < 0:
        raise ValueError("stat_length can't contain negative values")
    margins = []
    for width, sample in zip(
        widths, (part(x, axis, 0, first), part(x, axis, whole - last)), strict=True
    ):
        value = _STATISTICS[mode](sample, axis, keepdims=True)
        margins.append(_margin(x, axis, width, np.rint(value) if x.dtype.kind in "iu" else value))
    return margins


def _widths(pad_width: Any, ndim: int) -> list[Widths]:
    if isinstance(pad_width, dict):
        by_axis = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            by_axis[axis] = width
        pad_width = by_axis
    widths = np.asarray(known(pad_width, "pad"))
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if np.any(widths < 0):
        raise ValueError("index can't contain negative values")
    return [(before, after) for before, after in np.broadcast_to(widths, (ndim, 2)).tolist()]


@overrides(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    if callable(mode):
        raise refusal("np.pad cannot call a function on traced arrays. Use np.concatenate.")
    if mode not in _OPTIONS:
        raise ValueError(f"mode '{mode}' is not supported")
    if unknown := set(kwargs) - {_OPTIONS[mode]}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    x, option = owned(array), next(iter(kwargs.values()), None)
    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        if not any(widths):
            continue
        if mode in ("constant", "empty", "linear_ramp"):
            ends = np.broadcast_to(owned(0 if option is None else option), (x.ndim, 2))[axis]
        if mode in ("constant", "empty"):
            margins = [_margin(x, axis, *side) for side in zip(widths, ends, strict=True)]
        elif not x.shape[axis]:
            raise ValueError(f"can't extend empty axis {axis} using mode '{mode}'")
        elif mode == "linear_ramp":
            margins = _ramps(x, axis, widths, ends)
        elif mode in _STATISTICS:
            lengths = np.broadcast_to(known(option, "pad"), (x.ndim, 2))[axis]
            margins = _statistics(x, axis, widths, mode, lengths)
        elif option == "odd" and x.shape[axis] > 1:
            x = _reflected_oddly(x, axis, widths, mode)
            continue
        else:
            margins = _copied(x, axis, widths, mode)
        x = np.concatenate([margins[0], x, margins[1]], axis)
    return x
