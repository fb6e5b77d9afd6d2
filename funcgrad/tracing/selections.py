"""`x[mask]` where only the run will know the mask, and so the length of the result.

Every element is computed, and those that the mask leaves out are dropped by the assignment or the
reduction at the end. Their cotangents are zero, so not even a NaN among them reaches a gradient.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import primitives as p
from ..ir import Operand, TracingError
from .array import TracedArray
from .branching.paths import current_path
from .conversion import as_traced, destination, holds_tracer, to_operand
from .errors import refusal
from .operands import Shape
from .ownership import current
from .registry import INTERCEPTORS, Function, dispatch, name_of
from .values import value_if_known

_ELEMENTWISE = frozenset({np.clip, np.copy, np.ndarray.astype, np.ndarray.copy, np.round})
_REDUCTIONS = frozenset({np.all, np.any, np.mean, np.prod, np.sum})
_EXTREMES = {np.max: np.min, np.amax: np.min, np.min: np.max, np.amin: np.max}


def _refusal(use: str) -> TracingError:
    return refusal(
        f"{use} needs the length of x[mask], which is not known under jit or vmap, or in the body "
        "of a loop such as scan. Keep the shape fixed with np.where(mask, x, 0), or reduce with "
        "np.sum(x, where=mask)."
    )


class Selected(TracedArray):
    """Stands for `whole[mask]`, where the mask covers the leading axes."""

    __slots__ = ("mask", "whole")

    def __init__(self, whole: TracedArray, mask: Operand) -> None:
        super().__init__(whole.buffer)
        self.whole, self.mask = whole, mask

    @property
    def operand(self) -> Operand:
        raise _refusal("this use of a selection")

    @property  # type: ignore[misc]
    def shape(self) -> Shape:
        raise _refusal("this use of a selection")

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.ndim + 1

    @property
    def size(self) -> Any:
        count = np.sum(self.spread_mask())
        count.weak = True
        return count

    def spread_mask(self) -> Any:
        """The mask, with the shape of `whole`."""
        column = TracedArray.holding(self.mask)[(..., *[None] * (self.ndim - 1))]
        return np.broadcast_to(column, self.whole.shape)

    def __bool__(self) -> bool:
        raise _refusal("the truth of a selection")

    def __format__(self, spec: str = "") -> str:
        return f"{self.whole!r}[mask]"

    __repr__ = __format__

    def aligned(self, value: Any) -> Any:
        """What to combine with `whole`, to combine `value` with this selection."""
        if not isinstance(value, Selected):
            ndim = np.ndim(value)
            if ndim < self.ndim or (ndim == self.ndim and np.shape(value)[0] == 1):
                return value
            raise _refusal("combining a selection with an array")
        path = current_path()
        identity = id if path is None else path.questions.identity
        if value.ndim != self.ndim or identity(value.mask) != identity(self.mask):
            raise _refusal("combining selections of another mask or rank")
        return value.whole


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or type(entry) in (int, slice)


def open_selection(array: TracedArray, key: Any) -> Selected | None:
    """A selection that writes through to `array`, if the key starts with an unknown mask."""
    key = key if isinstance(key, tuple) else (key,)
    first = current(key[0]) if key else None
    if not isinstance(first, TracedArray) or first.dtype != bool or not first.ndim:
        return None
    mask = to_operand(first)
    if not all(map(_is_basic, key[1:])) or value_if_known(mask) is not None:
        return None
    if mask.shape != array.shape[: mask.ndim]:
        raise IndexError(
            f"boolean index of shape {mask.shape} did not match axes of shape "
            f"{array.shape[: mask.ndim]}"
        )
    return Selected(array[(*[slice(None)] * mask.ndim, *key[1:])], mask)


def write_selection(target: Selected, value: Any) -> None:
    filled = target.whole.copy()
    filled[...] = target.aligned(value)
    target.whole[...] = np.where(target.spread_mask(), filled, target.whole)


def _apply(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    first = next(x for x in args if isinstance(x, Selected))
    if function is operator.getitem and first is args[0]:
        return _columns(first, args[1])
    if function is operator.setitem:
        return _assign(*args)
    if function in (np.ndim, np.size) and len(args) == 1 and not kwargs:
        return getattr(first, function.__name__)
    if (function in _REDUCTIONS or function in _EXTREMES) and first is args[0]:
        return _reduce(function, *args, **kwargs)
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    if not (is_ufunc or function in _ELEMENTWISE or (function is np.where and len(args) == 3)):
        raise _refusal(name_of(function))
    out = kwargs.pop("out", None)
    options = {name: first.aligned(x) if holds_tracer(x) else x for name, x in kwargs.items()}
    if out is not None:
        (out,) = out if isinstance(out, tuple) else (out,)
        if not isinstance(out, Selected):
            raise _refusal("writing a selection to an array")
        options["out"] = first.aligned(out)
    result = dispatch(function, *map(first.aligned, args), **options)
    if isinstance(result, tuple):
        return tuple(Selected(each, first.mask) for each in result)
    return Selected(as_traced(result), first.mask) if out is None else out


def _columns(selection: Selected, key: Any) -> Selected:
    key = key if isinstance(key, tuple) else (key,)
    if not (key and all(map(_is_basic, key))):
        raise _refusal("this subscript")
    if key[0] == slice(None):
        key = (*[slice(None)] * selection.mask.ndim, *key[1:])
    elif key[0] is not Ellipsis or sum(x is not None for x in key[1:]) >= selection.ndim:
        raise _refusal("this subscript")
    return Selected(selection.whole[key], selection.mask)


def _assign(target: Any, key: Any, value: Any) -> None:
    if isinstance(target, Selected):
        if isinstance(key, Selected) and key.dtype == bool and not np.ndim(value):
            target.whole[target.aligned(key)] = value
        else:
            write_selection(_columns(target, key), value)
    elif (selection := open_selection(destination(target), key)) is not None:
        write_selection(selection, value)
    else:
        raise _refusal("this assignment")


def _reduce(function: Function, selection: Selected, axis: Any = None, **options: Any) -> Any:
    if options.keys() - {"dtype"} or not (axis is None or type(axis) is int):
        raise _refusal(f"{name_of(function)} with these arguments")
    whole, count = selection.whole, selection.mask.ndim
    if axis is not None:
        axis = np.lib.array_utils.normalize_axis_index(axis, selection.ndim)
        if axis:
            return Selected(function(whole, axis + count - 1, **options), selection.mask)
    axes, mask = None if axis is None else tuple(range(count)), selection.spread_mask()
    if function in _REDUCTIONS:
        return function(whole, axes, where=mask, **options)
    message = f"zero-size array to reduction operation {function.__name__} which has no identity"
    p.check(to_operand(np.any(mask)), ValueError, message)
    return function(np.where(mask, whole, _worst(function, whole)), axes, **options)


def _worst(extreme: Function, array: TracedArray) -> Any:
    """A value that no element loses to."""
    other = _EXTREMES[extreme]
    return other([-np.inf, np.inf]).item() if array.dtype.kind == "f" else other(array)


INTERCEPTORS[Selected] = _apply
