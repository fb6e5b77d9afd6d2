"""Subscripts: reading, assigning and `ufunc.at`, by NumPy's rules."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from ... import primitives as p
from ...ir import ArrayType, Operand, Var, has_derivative
from ...ir.dims import Shape, without_axes
from ...ir.hashing import compact
from ...primitives.slicing import Mode
from ..bounded import subscripts
from ..tracer.array import TracedArray
from ..tracer.conversion import (
    as_traced,
    destination,
    new_array,
    operand_as,
    promotable,
    result_dtype,
    to_operand,
)
from ..tracer.errors import refusal
from ..tracer.operands import broadcasts_to, convert, elementwise, on_indices, select
from ..tracer.overrides import overrides
from ..tracer.python_numbers import range_of
from ..tracer.storage import Part
from ..tracer.values import known_value
from ..tracer.views import Entry, View

_INT64 = np.dtype(np.int64)
_ALL = slice(None)


class Selection(NamedTuple):
    """A subscript as a view, and integer arrays that index some of its axes."""

    view: View
    indices: dict[int, Operand]
    index_shape: Shape = ()
    position: int = 0  # where the axes of `index_shape` go in the result

    def order(self) -> list[int]:
        """The result's axes, among those that `View.gather` gives."""
        count = len(self.index_shape)
        left = range(count, count + len(self.view.shape) - len(self.indices))
        return [*left[: self.position], *range(count), *left[self.position :]]

    @property
    def shape(self) -> Shape:
        left = without_axes(self.view.shape, self.indices)
        return (*left[: self.position], *self.index_shape, *left[self.position :])

    def read(self, base: Operand) -> Operand:
        if not self.indices:
            return self.view.read(base)
        if 0 in self.shape:
            return p.zeros(ArrayType(self.shape, base.dtype))
        return p.transpose(self.view.gather(base, self.indices, self.index_shape), self.order())

    def write(self, base: Operand, values: Operand, mode: Mode) -> Operand:
        if not self.indices:
            total = values if mode == "set" else p.add(self.view.read(base), values)
            return self.view.write(base, total)
        if 0 in self.shape:
            return base
        values = p.transpose(values, np.argsort(self.order()).tolist())
        return self.view.scatter(base, values, self.indices, self.index_shape, mode)


def _position(index: int, axis: int, length: int) -> int:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index + length if index < 0 else index


def _positions(index: Operand, axis: int, length: int) -> Operand:
    """Check an integer array's bounds, now or when it is computed, and wrap its negatives."""
    index = convert(index, _INT64)
    if not isinstance(index, Var):
        distinct = compact(index)
        lowest, highest = int(distinct.min()), int(distinct.max())
        _position(highest, axis, length)
        if _position(lowest, axis, length) == lowest:
            return index
        return p.broadcast(np.asarray(distinct % length), index.shape)
    message = f"an index is out of bounds for axis {axis} with size {length}"
    if length == 0:
        raise IndexError(message)
    if not index.shape and 0 <= range_of(index)[0] <= range_of(index)[1] < length:
        return index  # as a loop's counter is
    wrapped = select(on_indices(np.less, index, 0), on_indices(np.add, index, length), index)
    inside = on_indices(np.greater_equal, wrapped, 0), on_indices(np.less, wrapped, length)
    p.check(elementwise(np.bitwise_and, *inside), IndexError, message)
    return wrapped


def _normalized(entry: Any) -> Any:
    """An entry as `None`, `...`, an int, a slice of ints, a known mask or an integer operand."""
    if entry is None or entry is Ellipsis or type(entry) is int:
        return entry
    if isinstance(entry, slice):
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    is_array = isinstance(entry, TracedArray | np.ndarray | list | tuple | bool | np.bool_)
    if not is_array and hasattr(entry, "__index__"):
        return operator.index(entry)
    index = None if isinstance(entry, str) else to_operand(entry)
    if index is not None and index.size == 0 and isinstance(entry, list | tuple | range):
        return np.empty(index.shape, _INT64)
    if index is None or has_derivative(index.dtype):
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
            "boolean arrays are valid indices"
        )
    if index.dtype.kind == "b":
        fix = "Keep the shape fixed with np.where(mask, x, 0)."
        return known_value(index, "indexing with a mask", fix)
    return index if index.shape or isinstance(index, Var) else int(index)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, np.ndarray) and entry.dtype == bool else 1


def _select(array: TracedArray, key: tuple[Any, ...]) -> Selection:
    shape = array.shape
    if len(key) == len(shape) and all(type(entry) is int for entry in key):
        element = [_position(i, axis, shape[axis]) for axis, i in enumerate(key)]
        return Selection(array.full_view.sliced(element), {})

    entries = [_normalized(entry) for entry in key]
    spare = len(shape) - sum(map(_axes_taken, entries))
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if spare < 0:
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {len(shape) - spare} were indexed"
        )

    basic: list[Entry] = []
    arrays: list[tuple[int, int | None, Operand]] = []  # axis of the view, axis to check, index
    advanced: list[tuple[int, int]] = []  # place in the key, axis of the view
    axis = 0
    for place, entry in enumerate(entries):
        made = sum(each is None or isinstance(each, slice) for each in basic)
        if entry is Ellipsis:
            basic += [_ALL] * spare
            axis += spare
        elif entry is None or isinstance(entry, slice):
            basic.append(entry)
        else:
            advanced.append((place, made))
            if isinstance(entry, int):
                basic.append(_position(entry, axis, shape[axis]))
            elif entry.dtype == bool:
                hits = _hits(entry, shape[axis : axis + entry.ndim])
                arrays += [(made + k, None, index) for k, index in enumerate(hits)]
                basic += [_ALL if entry.ndim else None] * len(hits)
            elif entry.shape:
                arrays.append((made, axis, entry))
                basic.append(_ALL)
            else:
                computed = _positions(entry, axis, shape[axis])
                assert isinstance(computed, Var)
                basic.append(computed)
        axis += _axes_taken(entry)
    view = array.full_view.sliced(basic + [_ALL] * (len(shape) - axis))
    if not arrays:
        return Selection(view, {})

    index_shape = _index_shape([index.shape for _, _, index in arrays])
    indices = {
        made: index if at is None or 0 in index_shape else _positions(index, at, shape[at])
        for made, at, index in arrays
    }
    adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(view, indices, index_shape, advanced[0][1] if adjacent else 0)


def _hits(mask: Any, shape: Shape) -> list[Operand]:
    if any(n not in (0, m) for n, m in zip(mask.shape, shape, strict=True)):
        raise IndexError(f"boolean index of shape {mask.shape} did not match axes of shape {shape}")
    return [np.ascontiguousarray(index, _INT64) for index in np.atleast_1d(mask).nonzero()]


def _index_shape(shapes: list[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(
            "shape mismatch: indexing arrays could not be broadcast together with shapes "
            + " ".join(map(str, shapes))
        ) from None


def _entries(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_array(entry: Any) -> bool:
    return not entry.is_scalar if isinstance(entry, TracedArray) else isinstance(entry, np.ndarray)


def _whole(array: TracedArray, part: Part) -> TracedArray:
    """The complex array of which this is a part."""
    return TracedArray(part.whole, array.view, array.readonly)


@overrides(operator.getitem)
def getitem(a: Any, key: Any) -> TracedArray:
    array, key = as_traced(a), _entries(key)
    if subscripts.gives_bounded(key):
        return subscripts.read(array, key)
    if isinstance(storage := array.storage, Part):  # so that its cost is that of what it picks
        return getitem(_whole(array, storage), key).part(storage.which)
    selection = _select(array, key)
    if not selection.indices:
        if not selection.view.shape and not any(entry is Ellipsis for entry in key):
            return TracedArray.holding(selection.read(array.storage.value))
        if not any(map(_is_array, key)):  # even an index array of rank 0 makes a copy
            return array.viewed(selection.view)
    result = new_array(selection.read(array.storage.value))
    if selection.position:  # NumPy gathers with the indexed axes first, and then transposes
        result.storage.forget_order()
    return result


def fitted(value: Any, shape: Shape, dtype: np.dtype[Any]) -> Operand:
    """A value as an assignment casts and broadcasts it."""
    operand = operand_as(value, dtype)
    if operand.shape == shape:
        return operand
    extra = max(0, operand.ndim - len(shape))
    if not broadcasts_to(operand.shape, (1,) * extra + shape):
        raise ValueError(
            f"could not broadcast input array from shape {operand.shape} into shape {shape}"
        )
    return p.broadcast(p.reshape(operand, operand.shape[extra:]), shape)


@overrides(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    array = destination(a)
    if isinstance(key, TracedArray) and key.dtype == bool and key.shape == array.shape:
        value = promotable(value)
        if not np.ndim(value):  # filling needs no count of the mask's hits, nor its value
            array.assign(select(key.operand, operand_as(value, array.dtype), array.operand))
            return
    if subscripts.gives_bounded(_entries(key)):
        return subscripts.write(array, _entries(key), value)
    if isinstance(part := array.storage, Part):
        old = to_operand(getitem(whole := _whole(array, part), key))
        new = part.replaced_in(old, fitted(value, old.shape, array.dtype))
        return setitem(whole, key, new_array(new))
    selection, storage = _select(array, _entries(key)), array.storage
    is_alias = isinstance(value, TracedArray) and value.storage is storage
    if is_alias and not selection.indices and value.view == selection.view:
        return  # the second half of `x[1:] += y`, whose first half wrote through the view
    storage.replace(
        selection.write(storage.value, fitted(value, selection.shape, array.dtype), "set")
    )


@overrides(np.add.at)
def add_at(a: Any, indices: Any, b: Any, /) -> None:
    array = destination(a)
    if array.dtype == bool or not np.can_cast(
        result_dtype(array, promotable(b)), array.dtype, "same_kind"
    ):
        raise refusal(f"ufunc.at cannot add these values to {array.dtype}. Use astype first.")
    if subscripts.gives_bounded(_entries(indices)):
        return subscripts.write(array, _entries(indices), b, "add")
    selection, storage = _select(array, _entries(indices)), array.storage
    storage.replace(selection.write(storage.value, fitted(b, selection.shape, array.dtype), "add"))


@overrides(np.subtract.at)
def subtract_at(a: Any, indices: Any, b: Any, /) -> None:
    values = as_traced(b)
    add_at(a, indices, -values.astype(result_dtype(destination(a), values)))


def take(a: Any, indices: Any, axis: Any = None) -> TracedArray:
    array = as_traced(a).ravel() if axis is None else as_traced(a)
    axis = np.lib.array_utils.normalize_axis_index(0 if axis is None else axis, array.ndim)
    index = as_traced(indices)
    if index.dtype == bool:
        index = index.astype(int)
    return TracedArray.holding(getitem(array, (*[_ALL] * axis, index)).operand)
