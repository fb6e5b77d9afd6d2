"""`x[mask]` where only the run will know the mask, and so the length of the result.

Every element is computed, and those that the mask leaves out are dropped by the assignment or the
reduction at the end. Their cotangents are zero, so not even a NaN among them reaches a gradient.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, TracingError, is_real_float
from ...ir.dims import Shape
from .array import TracedArray
from .conversion import as_traced, destination, holds_tracer, to_operand
from .errors import WITHOUT_VALUES, refusal
from .overrides import Function, dispatch, name_of, overrides
from .ownership import current
from .paths import current_path
from .values import value_if_known

_ELEMENTWISE = frozenset({np.clip, np.copy, np.ndarray.astype, np.ndarray.copy, np.round})
_REDUCTIONS = frozenset({np.all, np.any, np.mean, np.prod, np.std, np.sum, np.var})
_EXTREMES = {np.max: np.min, np.amax: np.min, np.min: np.max, np.amin: np.max}


def _refusal(use: str) -> TracingError:
    return refusal(
        f"{use} needs the length of x[mask], which is not known {WITHOUT_VALUES}. Keep the shape "
        "fixed with np.where(mask, x, 0), or reduce with np.sum(x, where=mask)."
    )


class Selected(TracedArray):
    """Stands for `whole` with `mask` applied from `axis` on. Past axis 0, the mask is a vector."""

    __slots__ = ("axis", "mask", "whole")

    def __init__(self, whole: TracedArray, mask: Operand, axis: int) -> None:
        super().__init__(whole.storage)
        self.whole, self.mask, self.axis = whole, mask, axis

    def of(self, whole: Any) -> Selected:
        """The same selection from an array that was broadcast against ours."""
        whole = as_traced(whole)
        return Selected(whole, self.mask, self.axis + whole.ndim - self.whole.ndim)

    @property
    def trailing(self) -> int:
        """How many axes come after the selected one."""
        return self.ndim - self.axis - 1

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
        return _count(self.spread_mask())

    def length(self) -> Any:
        """What `len` gives, which may be traced."""
        return len(self.whole) if self.axis else _count(TracedArray.holding(self.mask))

    def spread_mask(self) -> Any:
        """The mask, with the shape of `whole`."""
        column = TracedArray.holding(self.mask)[(..., *[None] * self.trailing)]
        return np.broadcast_to(column, self.whole.shape)

    def __bool__(self) -> bool:
        raise _refusal("the truth of a selection")

    def __format__(self, spec: str = "") -> str:
        return f"{self.whole!r}[mask]"

    __repr__ = __format__

    def aligned(self, value: Any) -> Any:
        """What to combine with `whole`, to combine `value` with this selection."""
        if not isinstance(value, Selected):
            shape = np.shape(value)
            is_repeated = len(shape) <= self.trailing or shape[-1 - self.trailing] == 1
            if is_repeated and (len(shape) <= self.ndim or self.mask.ndim == 1):
                return value
            raise _refusal("combining a selection with an array")
        path = current_path()
        identity = id if path is None else path.numbering.number
        if value.trailing != self.trailing or identity(value.mask) != identity(self.mask):
            raise _refusal("combining selections of another mask or rank")
        return value.whole


def _count(mask: Any) -> Any:
    count = np.sum(mask)
    count.weak = True
    return count


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or type(entry) in (int, slice)


def open_selection(array: TracedArray, key: Any) -> Selected | None:
    """A selection that writes through to `array`, if the key's one array is an unknown mask."""
    key = key if isinstance(key, tuple) else (key,)
    places = [k for k, entry in enumerate(key) if not _is_basic(entry)]
    entry = current(key[places[0]]) if len(places) == 1 else None
    if not isinstance(entry, TracedArray) or entry.dtype != bool or not entry.ndim:
        return None
    mask, before, after = to_operand(entry), key[: places[0]], key[places[0] + 1 :]
    if value_if_known(mask) is not None:
        return None
    whole = array[(*before, *[slice(None)] * mask.ndim, *after)]
    if all(type(each) is int for each in before):
        axis = 0
    elif mask.ndim == 1 and int not in map(type, key):  # with an int, NumPy may move the axis
        axis = whole.ndim - 1 - len(after) if Ellipsis in before else len(before)
    else:
        return None
    if mask.shape != (covered := whole.shape[axis : axis + mask.ndim]):
        raise IndexError(
            f"boolean index of shape {mask.shape} did not match axes of shape {covered}"
        )
    return Selected(whole, mask, axis)


def write_selection(target: Selected, value: Any) -> None:
    filled = target.whole.copy()
    filled[...] = target.aligned(value)
    target.whole[...] = np.where(target.spread_mask(), filled, target.whole)


@overrides(Selected, when="argument")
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
        return tuple(map(first.of, result))
    return first.of(result) if out is None else out


def _columns(selection: Selected, key: Any) -> Selected:
    key = key if isinstance(key, tuple) else (key,)
    if selection.axis or not (key and all(map(_is_basic, key))):
        raise _refusal("this subscript")
    if key[0] == slice(None):
        key = (*[slice(None)] * selection.mask.ndim, *key[1:])
    elif key[0] is not Ellipsis or sum(x is not None for x in key[1:]) >= selection.ndim:
        raise _refusal("this subscript")
    return Selected(selection.whole[key], selection.mask, 0)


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
    if options.keys() - {"ddof", "dtype"} or not (axis is None or type(axis) is int):
        raise _refusal(f"{name_of(function)} with these arguments")
    whole, count, start = selection.whole, selection.mask.ndim, selection.axis
    if axis is not None:
        axis = np.lib.array_utils.normalize_axis_index(axis, selection.ndim)
        if axis != start:
            reduced = function(whole, axis + count - 1, **options)
            return Selected(reduced, selection.mask, start - (axis < start))
    axes = None if axis is None else tuple(range(start, start + count))
    mask = selection.spread_mask()
    if function in _REDUCTIONS:
        return function(whole, axes, where=mask, **options)
    message = f"zero-size array to reduction operation {function.__name__} which has no identity"
    p.check(to_operand(np.any(mask)), ValueError, message)
    return function(np.where(mask, whole, _worst(function, whole)), axes, **options)


def _worst(extreme: Function, array: TracedArray) -> Any:
    """A value that no element loses to."""
    other = _EXTREMES[extreme]
    return other([-np.inf, np.inf]).item() if is_real_float(array.dtype) else other(array)
