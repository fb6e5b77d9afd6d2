"""The methods that move elements, change labels, or take values out."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import pandas as pd

from ..rewriter import rewritten
from ..tracer.labelled import is_labelled
from .objects import (
    IS_BEFORE_3,
    TracedFrame,
    TracedPandas,
    TracedSeries,
    axis_number,
    cast,
    lift,
    like,
    method,
    stand_in,
    unsupported,
)
from .positions import conformed, moved, picked, positions, shifted_among_present

method("copy")(lambda x, deep=True: x.holding(x.data))
method("head")(lambda x, n=5: x.iloc[:n])
method("tail")(lambda x, n=5: x.iloc[-n:] if n else x.iloc[:0])
method("pipe")(lambda x, func, /, *args, **kwargs: rewritten(func)(x, *args, **kwargs))
method("tolist", "to_list", of=TracedSeries)(lambda x: rewritten(x.array().tolist)())
method("item", of=TracedSeries)(lambda x: rewritten(x.array().item)())
method("to_dict", of=TracedSeries)(lambda x: dict(zip(x.index, x.tolist(), strict=True)))


@method("items")
def items(x: TracedPandas) -> Any:
    return ((label, picked(x, k, x.ndim - 1)) for k, label in enumerate(x.keys()))


@method("iterrows", of=TracedFrame)
def iterrows(x: TracedFrame) -> Any:
    return ((label, picked(x, k, 0)) for k, label in enumerate(x.index))


@method("itertuples", of=TracedFrame)
def itertuples(x: TracedFrame, index: bool = True, name: Any = "Pandas") -> Any:
    x.require_rows("itertuples")
    columns = [list(x.index)] * index + [list(column) for _, column in items(x)]
    models = x.stand_in().itertuples(index, name)
    for model, cells in zip(models, zip(*columns, strict=True), strict=True):
        yield getattr(model, "_make", tuple)(cells)


@method("to_numpy")
def to_numpy(x: TracedPandas, dtype: Any = None, copy: bool = False) -> Any:
    if dtype is not None and isinstance(x.data, list):
        x = x.each(lambda column: column.astype(dtype))
    values = x.array()
    if dtype is not None and values.dtype != dtype:
        return values.astype(dtype)
    return np.copy(values) if copy else values


@method("shift")
def shift(
    x: TracedPandas, periods: int = 1, freq: Any = None, axis: Any = 0, fill_value: Any = None
) -> Any:
    along = axis_number(x, axis)
    if along == 0 and x.present is not None and freq is None and periods:
        return shifted_among_present(x, operator.index(periods), fill_value)
    if along == 1 and isinstance(x.data, list):
        x = x.holding(x.matrix())
    return moved(
        x, positions(x.axes[along]).shift(operator.index(periods), freq), along, fill_value
    )


@method("diff")
def diff(x: Any, periods: int = 1, axis: Any = 0) -> Any:
    dtypes = np.ravel(x.stand_in().diff(operator.index(periods)).dtypes).tolist()
    if isinstance(x.data, list):
        x = x.holding(
            [cast(*pair, "diff") for pair in zip(x.each(np.copy).data, dtypes, strict=True)]
        )
    else:
        x = x.holding(cast(x.data, dtypes[0], "diff"))
    return x - x.shift(periods, axis=axis)


@method("pct_change")
def pct_change(x: Any, periods: int = 1, fill_method: Any = "pad" if IS_BEFORE_3 else None) -> Any:
    if fill_method is not None:
        raise unsupported("pct_change without fill_method=None")
    return x / x.shift(periods) - 1


@method("reindex")
def reindex(
    x: TracedPandas,
    labels: Any = None,
    *,
    index: Any = None,
    columns: Any = None,
    fill_value: Any = None,
) -> Any:
    for axis, wanted in enumerate((labels if index is None else index, columns)):
        if wanted is not None:
            x = moved(x, positions(x.axes[axis]).reindex(wanted), axis, fill_value)
    return x.holding(x.data)


@method("align")
def align(x: TracedPandas, other: Any, join: str = "outer") -> tuple[Any, Any]:
    other = lift(other)
    if not is_labelled(other) or other.ndim != x.ndim:
        raise unsupported("aligning a Series with a DataFrame")
    for axis in range(x.ndim):
        ours, theirs = positions(x.axes[axis]).align(positions(other.axes[axis]), join=join)
        x, other = moved(x, ours, axis), moved(other, theirs, axis)
    return x, other


@method("drop")
def drop(
    x: TracedPandas, labels: Any = None, *, axis: Any = 0, index: Any = None, columns: Any = None
) -> Any:
    dropped = {0: index, 1: columns} if labels is None else {axis_number(x, axis): labels}
    for along, unwanted in dropped.items():
        if unwanted is not None:
            x = moved(x, positions(x.axes[along]).drop(unwanted), along)
    return x.holding(x.data)


@method("__delitem__")
def _delete_item(x: TracedPandas, key: Any) -> None:
    x.become(drop(x, [key], axis=x.ndim - 1))


@method("sort_index")
def sort_index(x: TracedPandas, *, axis: Any = 0, ascending: Any = True) -> Any:
    along = axis_number(x, axis)
    return moved(x, positions(x.axes[along]).sort_index(ascending=ascending), along)


def _define_relabelling(name: str) -> None:
    @method(name)
    def relabel(x: TracedPandas, *args: Any, **options: Any) -> Any:
        if options.get("inplace"):
            raise unsupported(f"{name} with inplace=True")
        model = getattr(x.stand_in(), name)(*args, **options)
        if not model.index.equals(x.axes[0]):
            x.require_rows(name)
        return like(model, x.data, x.present)


for _name in ("rename", "rename_axis", "set_axis"):
    _define_relabelling(_name)


@method("reset_index")
def reset_index(x: TracedPandas, *, drop: bool = False) -> Any:
    if not drop:
        raise unsupported("reset_index without drop=True")
    return type(x)(x.data, [pd.RangeIndex(len(x)), *x.axes[1:]], x.label)


@method("to_frame", of=TracedSeries)
def to_frame(x: TracedSeries, *name: Any, **named: Any) -> Any:
    return like(x.stand_in().to_frame(*name, **named), x.matrix()[:, None], x.present)


@method("transpose")
def transpose(x: TracedPandas) -> Any:
    if x.ndim == 1:
        return x
    x.require_rows("transposing")
    return TracedFrame(x.matrix().T, x.axes[::-1])


TracedPandas.T = property(transpose)  # type: ignore[attr-defined]


def concat(objs: Any, *, axis: Any = 0, **options: Any) -> Any:
    """`pd.concat` of Series, or of frames side by side or with the same columns."""
    if isinstance(objs, dict):
        objs, options = list(objs.values()), {"keys": list(objs), **options}
    parts = list(map(lift, objs))
    model = pd.concat(stand_in(parts), axis=axis, **options)
    for part in parts:
        part.require_rows("pd.concat")
    if axis in (1, "columns"):
        parts = [conformed(part, 0, model.index) for part in parts]
        nested = [[part.data] if part.ndim == 1 else part.column_list() for part in parts]
        return like(model, [column for columns in nested for column in columns])
    if any(part.ndim != model.ndim for part in parts):
        raise unsupported("pd.concat of a Series below a DataFrame")
    if model.ndim == 1:
        return like(model, cast(np.concatenate([x.matrix() for x in parts]), model.dtype, "concat"))
    nested = [conformed(part, 1, model.columns).each(np.copy).column_list() for part in parts]
    return like(model, [np.concatenate(columns) for columns in zip(*nested, strict=True)])
