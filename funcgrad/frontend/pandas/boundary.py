"""A Series or a DataFrame as an argument or a result: arrays, and labels that are static."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ... import tree
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced
from ..tracer.errors import refusal
from .contents import Contents
from .objects import UNKNOWN, TracedFrame, TracedPandas, TracedSeries, assemble, take_apart
from .positions import row_of


@dataclass(frozen=True, repr=False)
class Labels:
    """All of an object but its numbers."""

    axes: tuple[Contents, ...]
    columns: tuple[Contents | None, ...] | None  # the static ones, unless one array has all
    name: Any = field(compare=False)  # a loop's step or a tangent may have another
    is_row: bool = False  # the arrays are one row's cells, under vmap or scan

    def __repr__(self) -> str:
        return f"labels {', '.join(map(repr, self.axes))}"

    def without_axis(self, axis: int) -> Labels:
        """The labels of one slice."""
        if self.columns is None:
            kept = [labels for k, labels in enumerate(self.axes) if k != axis % len(self.axes)]
            return Labels(tuple(kept), None, UNKNOWN)
        if len(self.axes) == 1 or axis != 0:
            raise refusal(
                "text, dates and the columns of a DataFrame of several dtypes cannot be mapped or "
                "looped over. Select numbers of one dtype, or leave this argument unmapped."
            )
        return Labels(self.axes[1:], self.columns, UNKNOWN, is_row=True)

    def holding(self, arrays: list[Any]) -> Any:
        """The object or, for arrays with other axes, as stacks and Jacobians have, those arrays."""
        traced = [array for array in arrays if isinstance(array, TracedArray)]
        if traced:
            arrays = [as_traced(x) if type(x) is np.ndarray else x for x in arrays]
        axes = [labels.values.copy() for labels in self.axes]
        shape = tuple(map(len, axes))
        remaining = iter(arrays)
        if self.columns is None:
            data: Any = arrays[0]
            if not axes or not _has_shape(data, shape):
                return data
        elif self.is_row:
            cells = [next(remaining) if x is None else UNKNOWN for x in self.columns]
            return row_of(cells, axes[0], UNKNOWN)
        elif all(_has_shape(array, shape[:1]) for array in arrays):
            data = [next(remaining) if x is None else x.values.copy() for x in self.columns]
            data = data[0] if len(axes) == 1 else data
        else:
            pairs = zip(axes[1], self.columns, strict=True)
            return {label: next(remaining) for label, static in pairs if static is None}
        if not traced:
            return assemble(data, axes, None if self.name is UNKNOWN else self.name)
        result = (TracedSeries if len(axes) == 1 else TracedFrame)(data, axes, self.name)
        vars(result)["is_argument"] = traced[0].storage.is_argument
        return result


def _has_shape(value: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray | TracedArray) and value.shape == shape


class Table(NamedTuple):
    """The container that stands for a Series or a DataFrame in a template."""

    arrays: list[Any]
    labels: Labels


def as_table(value: Any) -> Table:
    if isinstance(value, TracedPandas):
        value.require_rows(f"passing or returning a {value.plain_type.__name__}")
        data, name = value.data, value.label
    else:
        data, name = (
            take_apart(value, np.ascontiguousarray),
            value.name if value.ndim == 1 else None,
        )
    axes = tuple(Contents(labels.copy()) for labels in value.axes)
    columns = data if isinstance(data, list) else [data]
    arrays = [x for x in columns if _is_numbers(x)]
    if isinstance(data, list) and len(arrays) == len(data) and len({x.dtype for x in data}) == 1:
        data = np.stack(data, 1)  # as a plain frame with these columns is
    if _is_numbers(data):
        return Table([data], Labels(axes, None, name))
    statics = tuple(None if _is_numbers(x) else Contents(x) for x in columns)
    return Table(arrays, Labels(axes, statics, name))


def _is_numbers(data: Any) -> bool:
    return isinstance(data, TracedArray) or (type(data) is np.ndarray and data.dtype != object)


tree.register(Table, tuple, Labels.holding)
