"""Moving elements as pandas moves a Series of their positions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from ...ir import has_derivative
from ..numpy.support import require
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced
from ..tracer.errors import WITHOUT_VALUES, refusal
from .objects import UNKNOWN, TracedPandas, TracedSeries, assemble, unsupported

MISSING = -1


def positions(labels: Any) -> Any:
    return pd.Series(np.arange(len(labels)), labels, copy=False)


def _gather(data: TracedArray, found: Any, axis: int) -> Any:
    """A slice where one will do, since it compiles to plain index arithmetic."""
    is_run = len(found) and (np.diff(found) == 1).all()
    return data[(*[slice(None)] * axis, slice(found[0], found[-1] + 1) if is_run else found)]


def _take(data: Any, found: Any, axis: int, fill: Any) -> Any:
    if not isinstance(data, TracedArray):
        return pd.api.extensions.take(data, found, allow_fill=True, fill_value=fill)
    kept = np.flatnonzero(found != MISSING)
    if len(kept) == len(found):
        return _gather(data, found, axis)
    fill = np.nan if fill is None else fill
    if (data.dtype.kind == "b") != (as_traced(fill).dtype.kind == "b"):
        raise unsupported("a bool Series with missing labels, which pandas makes of dtype object,")
    shape = (*data.shape[:axis], len(found), *data.shape[axis + 1 :])
    dtype = data.dtype if has_derivative(data.dtype) else np.result_type(data, as_traced(fill))
    result = np.broadcast_to(as_traced(fill).astype(dtype), shape).copy()
    if len(kept):
        target = slice(kept[0], kept[-1] + 1) if kept[-1] - kept[0] < len(kept) else kept
        result[(*[slice(None)] * axis, target)] = _gather(data, found[kept], axis)
    return result


def moved(x: TracedPandas, found: Any, axis: int = 0, fill: Any = None) -> Any:
    """What happened to `positions(x.axes[axis])`, done to `x`. NaN marks a new label."""
    if not isinstance(found, pd.Series):
        return picked(x, int(found), axis)
    places = found.fillna(MISSING).to_numpy(np.int64)
    if axis == 0:
        x.require_rows("picking or moving rows")
    if not isinstance(x.data, list):
        if axis == 1 and MISSING in places and not has_derivative(x.data.dtype):
            # Only the missing columns become float.
            return moved(x.holding(x.column_list()), found, axis, fill)
        data = _take(x.data, places, axis, fill)
    elif axis == 0:
        data = [_take(column, places, 0, fill) for column in x.data]
    else:
        blank = np.broadcast_to(as_traced(np.nan if fill is None else fill), len(x.axes[0]))
        data = [blank if k == MISSING else x.data[k] for k in places]
    axes = [found.index if k == axis else labels for k, labels in enumerate(x.axes)]
    return type(x)(data, axes, x.label, x.present)


def ranks(present: Any) -> tuple[Any, Any, Any]:
    """For a mask: each row's place among those present, the row at each place, and their count."""
    place, size = np.cumsum(present) - 1, len(present)
    rows = as_traced(np.zeros(size + 1, int)).copy()
    rows[np.where(present, place, size)] = np.arange(size)
    return place, rows, np.sum(present)


def shifted_among_present(x: TracedPandas, periods: int, fill: Any) -> Any:
    """`shift` of the rows that a mask left."""
    place, rows, count = ranks(x.present)
    source = place - periods
    is_inside = (source >= 0) & (source < count)
    found = rows[np.where(is_inside, source, 0)]

    def shift(values: TracedArray) -> Any:
        if values.dtype.kind == "b":
            raise unsupported("shift of a masked bool Series")
        inside = is_inside[:, None] if values.ndim == 2 else is_inside
        return np.where(inside, values[found], np.nan if fill is None else fill)

    return x.each(shift)


def by_place(x: TracedPandas, key: Any) -> Any:
    """`.iloc` of the rows that a mask left, for one position or a slice that goes forwards."""
    place, rows, count = ranks(x.present)

    def counted(position: Any) -> Any:
        return np.where(position < 0, position + count, position)

    if not isinstance(key, slice):
        message = "single positional indexer is out-of-bounds"
        require((key >= -count) & (key < count), IndexError, message)
        return picked(type(x)(x.data, x.axes, x.label), rows[counted(as_traced(key))], 0)
    start = 0 if key.start is None else counted(as_traced(key.start))
    stop = count if key.stop is None else counted(as_traced(key.stop))
    return type(x)(x.data, x.axes, x.label, x.present & (place >= start) & (place < stop))


def picked(x: TracedPandas, position: Any, axis: int) -> Any:
    """An element of a Series, or a row or a column of a frame. A row's position may be traced."""
    if axis == 1:
        column = x.data[position] if isinstance(x.data, list) else x.data[:, position]
        if isinstance(column, TracedArray) or x.present is not None:
            return TracedSeries(column, x.axes[:1], x.axes[1][position], x.present)
        return assemble(column.copy(), x.axes[:1], x.axes[1][position])
    x.require_rows("picking a row")
    if len(x.axes) == 1:
        return x.data[position]
    is_traced = isinstance(position, TracedArray)
    label = UNKNOWN if is_traced else x.axes[0][position]
    if not isinstance(x.data, list):
        return TracedSeries(x.data[position], x.axes[1:], label)
    cells = [
        UNKNOWN if is_traced and not isinstance(column, TracedArray) else column[position]
        for column in x.data
    ]
    return row_of(cells, x.axes[1], label)


def row_of(cells: list[Any], columns: Any, label: Any) -> Any:
    """A row of a frame whose columns differ in dtype."""
    if all(isinstance(cell, TracedArray) and cell.dtype != bool for cell in cells):
        return TracedSeries(np.stack(cells), [columns], label)
    return MixedRow(cells, columns)


class MixedRow:
    """A row that pandas would hold as objects. Its cells can be read by label."""

    def __init__(self, cells: list[Any], columns: Any) -> None:
        self._cells, self._columns = cells, columns

    def __getitem__(self, key: Any) -> Any:
        found = positions(self._columns).loc[key]
        if isinstance(found, pd.Series):
            return row_of([self._cells[k] for k in found], found.index, UNKNOWN)
        if self._cells[found] is UNKNOWN:
            raise refusal(
                f"{key!r} is not numeric, so its value in this row is not known {WITHOUT_VALUES}. "
                "Turn it into numbers first, for instance with pd.factorize."
            )
        return self._cells[found]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._columns or hasattr(pd.Series, name):
            raise unsupported(f"Series.{name} of a row with numbers and other cells")
        return self[name]

    def __iter__(self) -> Any:
        return (self[key] for key in self._columns)


def conformed(x: TracedPandas, axis: int, labels: Any, other: Any = None) -> Any:
    """`x` under `labels`: its own, or those that pandas got by joining them with `other`."""
    own = x.axes[axis]
    if own.equals(labels):
        return x
    if own.is_unique and own.nlevels == labels.nlevels:
        return moved(x, positions(own).reindex(labels), axis)
    if other is not None:  # the pair of indexes, in the order of the operands
        left, right = map(positions, other)
        found = left.align(right)[other[1] is own]
        if found.index.equals(labels):
            return moved(x, found, axis)
    raise unsupported("this alignment of repeated or nested labels")
