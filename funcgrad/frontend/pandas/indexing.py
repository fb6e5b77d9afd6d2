"""Subscripts, `.loc` and `.iloc`, to read and to assign."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from ..numpy.support import require
from ..rewriter import rewritten
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, holds_tracer
from ..tracer.labelled import is_labelled
from ..tracer.values import known_value, value_if_known
from .arithmetic import blanked, is_same_mask
from .objects import (
    TracedFrame,
    TracedPandas,
    TracedSeries,
    assemble,
    cast,
    lift,
    like,
    method,
    numeric,
    stand_in,
    unsupported,
)
from .positions import by_place, conformed, moved, picked, positions

_ALL = slice(None)


def _is_mask(key: Any) -> bool:
    return np.ndim(key := stand_in(key)) == 1 and np.asarray(key).dtype == bool


def _is_integer(key: Any) -> bool:
    return bool(pd.api.types.is_integer(stand_in(key)))


def _plain_key(key: Any) -> Any:
    """A key as pandas can take it. Its values have to be known."""
    if isinstance(key, slice):
        return slice(*map(_plain_key, (key.start, key.stop, key.step)))
    if type(key) in (list, tuple):
        return type(key)(map(_plain_key, key))
    if isinstance(key, TracedPandas):
        key.require_rows("this subscript")
        return assemble(_plain_key(key.matrix()), key.axes, key.label)
    if isinstance(key, TracedArray):
        fix = "The result's labels would depend on it. Index .to_numpy() instead."
        return known_value(key.operand, "this subscript of a Series or a DataFrame", fix)[()]
    return key


def _is_unknown(key: Any) -> bool:
    if isinstance(key, TracedSeries):
        return key.present is not None or _is_unknown(key.data)
    return isinstance(key, TracedArray) and value_if_known(key.operand) is None


def _row_mask(x: TracedPandas, key: Any) -> Any:
    """A mask as a vector over all the rows of `x`."""
    if not is_labelled(key):
        x.require_rows("a mask without labels")
        positions(x.axes[0])[stand_in(key)]  # for pandas' errors
        return as_traced(key)
    key = lift(key)
    if key.present is not None and not is_same_mask(key.present, x.present):
        key.require_rows("this mask")
    if not key.axes[0].equals(x.axes[0]):
        x.require_rows("a mask with other labels")
    positions(x.axes[0])[key.stand_in()]  # for pandas' errors
    return conformed(key, 0, x.axes[0]).data


def masked(x: TracedPandas, key: Any) -> Any:
    """`x[mask]`. Where only the run will know the mask, all rows are kept and some are marked."""
    if x.present is None and not _is_unknown(key):
        return moved(x, positions(x.axes[0])[_plain_key(key)])
    mask = _row_mask(x, key).copy()
    return type(x)(x.data, x.axes, x.label, mask if x.present is None else mask & x.present)


def _traced_position(labels: Any, key: Any, how: str) -> Any:
    """Where a traced integer points, or `None` if pandas must be asked."""
    if not isinstance(key, TracedArray) or key.shape or key.dtype.kind not in "iu":
        return None
    if how == "iloc":
        return key
    if not (_is_unknown(key) and labels.dtype.kind == "i" and labels.is_unique and len(labels)):
        return None
    if isinstance(labels, pd.RangeIndex) and labels.step == 1:
        position = key - labels.start
        is_found = (key >= labels.start) & (key < labels.stop)
    else:
        order, values = as_traced(labels.argsort()), as_traced(labels.to_numpy())
        position = order[np.minimum(np.searchsorted(values[order], key), len(labels) - 1)]
        is_found = values[position] == key
    require(is_found, KeyError, "this label is not in the index")
    return position


def _select(x: TracedPandas, key: Any, axis: int, how: str) -> Any:
    """Index one axis. `how` is "loc", "iloc" or, for a plain subscript, "item"."""
    if isinstance(key, slice) and key.start is key.stop is key.step is None:
        return x.holding(x.data)
    if axis == 0:
        if (
            not isinstance(key, tuple)
            and _is_mask(key)
            and not (how == "iloc" and is_labelled(key))
        ):
            return masked(x, key)
        is_place = key.step is None if isinstance(key, slice) else _is_integer(key)
        if x.present is not None and how == "iloc" and is_place:
            return by_place(x, key)
        if (position := _traced_position(x.axes[0], key, how)) is not None:
            return picked(x, position, 0)
    table = positions(x.axes[axis])
    return moved(x, (table if how == "item" else getattr(table, how))[_plain_key(key)], axis)


def _called(x: TracedPandas, key: Any) -> Any:
    if type(key) is tuple:
        return tuple(_called(x, part) for part in key)
    return rewritten(key)(x) if callable(key) else key


def _rows_and_columns(x: TracedPandas, key: Any, how: str) -> tuple[Any, Any]:
    if x.ndim == 1 or type(key) is not tuple:
        return key, _ALL
    is_nested = how == "loc" and x.axes[0].nlevels > 1
    if len(key) != 2 or (is_nested and all(map(pd.api.types.is_scalar, key))):
        raise unsupported(f"this key of .{how}, which is not of the form [rows, columns],")
    return key


def read(x: TracedPandas, key: Any, how: str) -> Any:
    key = _called(x, key)
    if x.ndim == 1:
        return _select(x, key, 0, how)
    if how == "item":
        if is_labelled(key) and key.ndim == 2:
            return x.where(key)
        if isinstance(key, slice) or (not isinstance(key, tuple) and _is_mask(key)):
            return _select(x, key, 0, how)
        return _select(x, key, 1, "loc")
    rows, columns = _rows_and_columns(x, key, how)
    part = _select(x, columns, 1, how)
    if isinstance(part, pd.Series) and not holds_tracer(rows):
        return getattr(part, how)[rows]
    return _select(lift(part), rows, 0, how)


def _column_for(x: TracedFrame, value: Any) -> Any:
    """The data of a new column."""
    if isinstance(value, TracedPandas) and is_same_mask(value.present, x.present):
        return conformed(value, 0, x.axes[0]).data
    if is_labelled(value):
        return conformed(blanked(lift(value)), 0, x.axes[0]).data
    if np.ndim(stand_in(value)):
        x.require_rows("a new column without labels")
    if holds_tracer(value):
        return np.broadcast_to(as_traced(value), len(x.axes[0])).copy()
    return lift(pd.Series(value, x.axes[0])).data


def with_column(x: TracedFrame, label: Any, value: Any) -> TracedFrame:
    model = x.stand_in()
    model[label] = stand_in(value)
    position = model.columns.get_loc(label)
    if not isinstance(position, int) or np.ndim(stand_in(value)) > 1:
        raise unsupported("assigning to several columns at once")
    columns = x.column_list()
    columns[position : position + 1] = [_column_for(x, value)]
    return TracedFrame(columns, model.axes, None, x.present)


def _storable(values: Any, column: TracedArray) -> TracedArray:
    values = as_traced(values)
    if not np.can_cast(values.dtype, column.dtype, "same_kind"):
        raise unsupported(f"writing {values.dtype} values into a column of {column.dtype}")
    return cast(values, column.dtype, "assignment")


def _written_through_mask(x: Any, mask: Any, value: Any) -> Any:
    if is_labelled(value):
        if (
            not x.axes[0].is_unique and lift(value).present is None
        ):  # pandas aligns the value with the rows that the mask picks
            raise unsupported("assigning a Series through an unknown mask to repeated labels")
        value = conformed(blanked(lift(value)), 0, x.axes[0]).data
    elif np.ndim(stand_in(value)):
        raise unsupported("assigning an array through a mask that only the run will know")
    return x.holding(np.where(_row_mask(x, mask), _storable(value, numeric(x.data)), x.data))


def _written(x: Any, key: Any, value: Any, how: str) -> Any:
    """pandas assigns the value's positions to a table of -1, which shows where each one goes."""
    x.require_rows("this assignment")
    source = lift(value).matrix() if is_labelled(value) else as_traced(value)
    numbers = np.arange(source.size, dtype=float).reshape(source.shape)[()]
    if is_labelled(value):
        lift(value).require_rows("this assignment")
        numbers = assemble(numbers, value.axes)
    table = assemble(np.full(x.shape, -1.0), x.axes, x.label)
    (table if how == "item" else getattr(table, how))[_plain_key(key)] = numbers
    if table.shape[0] != len(x):
        raise unsupported("adding a row by assignment")

    def filled(column: Any, found: Any) -> Any:
        if column is None:
            column = as_traced(np.full(len(x), np.nan))
        if (rows := np.flatnonzero(found != -1)).size:
            column, lost = numeric(column).copy(), np.isnan(found[rows])
            column[rows[~lost]] = _storable(source, column).ravel()[found[rows[~lost]].astype(int)]
            if lost.any():
                column[rows[lost]] = _storable(np.nan, column)
        return column

    if x.ndim == 1:
        return x.holding(filled(x.data, table.to_numpy()))
    columns = x.column_list() + [None] * (table.shape[1] - x.shape[1])
    return like(table, list(map(filled, columns, table.to_numpy().T)))


def written(x: Any, key: Any, value: Any, how: str) -> Any:
    """A copy of `x` after an assignment."""
    key = _called(x, key)
    if x.ndim == 2 and how == "item":
        if is_labelled(key) and key.ndim == 2:
            return x.mask(key, value)
        if pd.api.types.is_hashable(key) and not isinstance(key, slice):
            return with_column(x, key, value)
        if not isinstance(key, slice) and not _is_mask(key):
            raise unsupported("assigning to several columns at once")
    rows, columns = _rows_and_columns(x, key, how)
    if not _is_unknown(rows):
        return _written(x, key, value, how)
    if x.ndim == 2:
        label = x.axes[1][columns] if how == "iloc" else columns
        if not pd.api.types.is_scalar(label):
            raise unsupported("assigning to several columns at rows that only the run will know")
        column = x[label] if label in x else TracedSeries(_column_for(x, np.nan), x.axes[:1])
        return with_column(x, label, written(lift(column), rows, value, how))
    if _is_mask(rows):
        return _written_through_mask(x, rows, value)
    if (position := _traced_position(x.axes[0], rows, how)) is None:
        return _written(x, key, value, how)  # which says why it cannot
    x.require_rows("this assignment")
    data = x.data.copy()
    data[position] = _storable(value, data)
    return x.holding(data)


def _part(x: TracedPandas, key: Any, how: str) -> Any:
    part, rows = read(x, key, how), key[0] if type(key) is tuple and key else key
    return part if np.ndim(stand_in(rows)) else x.with_part(part)  # an array picks a copy


class _Indexer:
    def __init__(self, owner: TracedPandas, how: str) -> None:
        self._owner, self._how = owner, how

    def __getitem__(self, key: Any) -> Any:
        return _part(self._owner, key, self._how)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._owner.overwrite(written(self._owner, key, value, self._how))


INDEXERS = {"loc": "loc", "at": "loc", "iloc": "iloc", "iat": "iloc"}
for _name, _how in INDEXERS.items():
    setattr(TracedPandas, _name, property(functools.partial(_Indexer, how=_how)))
method("__getitem__")(lambda x, key: _part(x, key, "item"))
method("get")(lambda x, key, default=None: x[key] if _has(x, key) else default)


@method("__setitem__")
def _set_item(x: TracedPandas, key: Any, value: Any) -> None:
    is_column = x.ndim == 2 and pd.api.types.is_scalar(key)
    (x.become if is_column else x.overwrite)(written(x, key, value, "item"))


def _has(x: TracedPandas, key: Any) -> bool:
    return positions(x.keys()).get(_plain_key(key)) is not None


@method("assign", of=TracedFrame)
def assign(x: TracedFrame, /, **columns: Any) -> TracedFrame:
    for label, value in columns.items():
        x = with_column(x, label, rewritten(value)(x) if callable(value) else value)
    return x.holding(x.data)


@method("dropna")
def dropna(x: Any, *, how: str = "any", subset: Any = None) -> Any:
    if x.ndim == 1:
        return masked(x, x.notna())
    part = x if subset is None else x[subset if pd.api.types.is_list_like(subset) else [subset]]
    return masked(x, ~getattr(part.isna(), {"any": "any", "all": "all"}[how])(axis=1))
