"""Where plain pandas objects and functions, and NumPy's functions, meet traced values."""

from __future__ import annotations

import inspect
import weakref
from typing import Any

import numpy as np
import pandas as pd

from ..rewriter import rewritten
from ..tracer.conversion import as_traced, destination, holds_tracer, unlabelled
from ..tracer.labelled import is_labelled
from ..tracer.overrides import Function, dispatch, name_of, overrides
from ..tracer.ownership import is_own_object, take_ownership, with_current
from .arithmetic import IN_PLACE, apply_ufunc, clip, isna, matmul
from .indexing import INDEXERS, read, with_column, written
from .objects import (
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
from .positions import conformed, picked
from .rearranging import concat

_PLAIN_TYPES = (pd.Series, pd.DataFrame)

# NumPy hands these to the method of that name, with its own defaults.
_AS_METHODS: dict[Function, tuple[str, dict[str, Any]]] = {
    getattr(np, name): (name, {"axis": None})
    for name in "all any argmax argmin cumprod cumsum max mean min prod sum".split()
}
_AS_METHODS |= {
    np.amax: _AS_METHODS[np.max],
    np.amin: _AS_METHODS[np.min],
    np.std: ("std", {"axis": None, "ddof": 0}),
    np.var: ("var", {"axis": None, "ddof": 0}),
    np.round: ("round", {}),
    np.around: ("round", {}),
    np.transpose: ("transpose", {}),
}
_AS_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_KEEP_LABELS = frozenset(
    getattr(np, name)
    for name in (
        "argsort array_split fix flip isneginf isposinf moveaxis ptp repeat rollaxis split squeeze "
        "swapaxes take trim_zeros"
    ).split()
)
"""These would give labels back, or skip NaN. NumPy's other functions see only the values."""


def _values(value: Any) -> Any:
    return unlabelled(lift(value))


@overrides(*_PLAIN_TYPES, when="argument")
def _numpy_function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(function, np.ufunc):
        return _ufunc(function, *args, **kwargs)
    if function is np.clip and any(map(is_labelled, args[1:])) and not is_labelled(args[0]):
        return np.minimum(np.maximum(args[0], args[1]), args[2])
    if args and is_labelled(args[0]):
        x = lift(args[0])
        if function in _AS_METHODS and hasattr(x.plain_type, _AS_METHODS[function][0]):
            name, defaults = _AS_METHODS[function]
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            return getattr(x, name)(**defaults | {k: v for k, v in given.items() if k != "a"})
        if function is np.clip:
            bounds = [kwargs.pop(f"a_{end}", kwargs.pop(end, None)) for end in ("min", "max")]
            return clip(x, *args[1:], *bounds[len(args) - 1 :], **kwargs)
        owner = getattr(function, "__self__", None)
        if owner in _AS_REDUCTIONS and function.__name__ == "reduce" and len(args) == 1:
            return getattr(x, _AS_REDUCTIONS[owner])(skipna=False, **kwargs)
        if function in _KEEP_LABELS or isinstance(owner, np.ufunc):
            raise unsupported(f"{name_of(function)} of a {x.plain_type.__name__}")
    return dispatch(function, *map(_values, args), **{k: _values(x) for k, x in kwargs.items()})


def _ufunc(ufunc: np.ufunc, /, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if len(inputs) > ufunc.nin:
        inputs, out = inputs[: ufunc.nin], inputs[ufunc.nin :]
    if not any(map(is_labelled, inputs)) and out is None:  # `where` has the labels
        return dispatch(ufunc, *inputs, **{k: _values(x) for k, x in options.items()})
    targets = () if out is None else out if isinstance(out, tuple) else (out,)
    if len(targets) > 1 or any(map(is_labelled, targets)) or not any(map(is_labelled, inputs)):
        raise unsupported(f"np.{ufunc.__name__} with pandas data and this `out`")
    result = apply_ufunc(ufunc, *inputs, **options)
    for target in targets:
        dispatch(np.copyto, destination(target), result)
    return result


@overrides(*_PLAIN_TYPES, when="owner")
def _method_with_traced_argument(plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(lift(plain.__self__), plain.__name__)(*args, **kwargs)


def _is_traced(value: Any) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, dict):
        value = list(value.values())
    if type(value) in (list, tuple):
        return holds_tracer(value) or any(_is_traced(x) for x in value if type(x) in (slice, dict))
    return holds_tracer(value)


def _make_traced(plain: Any) -> Any:
    """Turn an object that the function made into a traced one, for all who refer to it."""
    traced = lift(plain)
    if not is_own_object(plain):
        vars(traced)["is_argument"] = True  # so the write is refused
        return traced
    vars(plain).clear()
    object.__setattr__(plain, "__class__", type(traced))
    vars(plain).update(vars(traced), relatives=[weakref.ref(plain)])
    return plain


def _define_subscripts(kind: Any, how: str) -> None:
    def target_of(container: Any) -> tuple[Any, str]:
        if is_labelled(container):
            return container, how
        return container.obj, INDEXERS[container.name]

    @overrides(kind.__getitem__, when="called")
    def get(original: Function, container: Any, key: Any) -> Any:
        target, how = target_of(container)
        if _is_traced(key) or isinstance(target, TracedPandas):
            return read(lift(target), key, how)
        return take_ownership([original(container, key)])

    @overrides(kind.__setitem__, when="called")
    def set_(original: Function, container: Any, key: Any, value: Any) -> None:
        target, how = target_of(container)
        if _is_traced((key, value)) or isinstance(target, TracedPandas):
            result = written(lift(target), key, value, how)
            (target if isinstance(target, TracedPandas) else _make_traced(target)).become(result)
        else:
            original(container, key, value)


for _kind in (*_PLAIN_TYPES, *(type(getattr(pd.Series(), name)) for name in INDEXERS)):
    _define_subscripts(_kind, "item")


@overrides(*(getattr(pd.Series, name) for name in IN_PLACE), when="called")
def _in_place(original: Function, target: Any, other: Any) -> Any:
    if not _is_traced(other):
        return original(target, other)
    return getattr(_make_traced(target), original.__name__)(other)


@overrides(*(kind.__matmul__ for kind in _PLAIN_TYPES), when="called")
def _product(original: Function, a: Any, b: Any) -> Any:
    """Unlike pandas' other operators, this one does not leave the work to a traced operand."""
    return (matmul if _is_traced(b) else original)(a, b)


def _series(data: Any, index: Any, dtype: Any, name: Any) -> Any:
    if isinstance(data, dict):
        data = TracedSeries(as_traced(list(data.values())), pd.Series(dict.fromkeys(data)).axes)
    model = pd.Series(stand_in(data), index, dtype, name)
    if is_labelled(data):
        data.require_rows("pd.Series")
        data = conformed(data, 0, model.index).data
    return like(model, np.broadcast_to(cast(data, model.dtype, "pd.Series"), model.shape))


def _frame(data: Any, index: Any, columns: Any, dtype: Any) -> Any:
    if isinstance(data, dict):
        model = pd.DataFrame({k: stand_in(x) for k, x in data.items()}, index, columns)
        frame = TracedFrame([], [model.index, model.columns[:0]])
        for label in model.columns:
            frame = with_column(frame, label, data.get(label, np.nan))
        frame = like(model, frame.data)
    elif is_labelled(data):
        frame = (data.to_frame() if data.ndim == 1 else data).reindex(index=index, columns=columns)
    elif isinstance(data, list | tuple) and any(is_labelled(x) or type(x) is dict for x in data):
        raise unsupported("pd.DataFrame of a list of Series or dicts")
    else:
        model = pd.DataFrame(stand_in(data), index, columns)
        values = as_traced(data).copy()
        frame = like(
            model, np.broadcast_to(values[:, None] if values.ndim == 1 else values, model.shape)
        )
    return frame if dtype is None else frame.astype(dtype)


@overrides(*_PLAIN_TYPES, when="called")
def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(kind).bind(*with_current(args), **with_current(kwargs)).arguments
    if not _is_traced(data := given.get("data")):
        return kind(*args, **kwargs)
    if kind is pd.Series:
        return _series(data, *map(given.get, ("index", "dtype", "name")))
    return _frame(data, *map(given.get, ("index", "columns", "dtype")))


@overrides(pd.concat, when="called")
def _concat(original: Function, objs: Any, **options: Any) -> Any:
    objs = objs if isinstance(objs, dict) or is_labelled(objs) else list(objs)
    return (concat if _is_traced(objs) else original)(objs, **options)


@overrides(pd.isna, pd.notna, when="called")
def _isna(original: Function, obj: Any) -> Any:
    if not holds_tracer(obj):
        return original(obj)
    missing = isna(obj) if is_labelled(obj) else np.isnan(as_traced(obj))
    return missing if original is pd.isna else ~missing


def _refuse_function(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    if _is_traced([*args, *kwargs.values()]):
        raise unsupported(f"pd.{original.__name__}")
    return original(*args, **kwargs)


for _function in vars(pd).values():
    if inspect.isfunction(_function) and _function not in (pd.concat, pd.isna, pd.notna):
        overrides(_function, when="called")(_refuse_function)


def _gathered(result: Any) -> Any:
    """A Series of objects that are traced scalars, whose NaN pandas would not see, as numbers."""
    if not isinstance(result, _PLAIN_TYPES) or np.dtype(object) not in np.ravel(result.dtypes):
        return result
    cells = result.to_numpy().ravel().tolist()
    if not holds_tracer(cells):
        return result
    if not all(isinstance(x, int | float | np.number) or getattr(x, "is_scalar", 0) for x in cells):
        raise unsupported("a Series or a DataFrame of arrays or other objects")
    return like(result, as_traced(cells).reshape(result.shape))


_GROUPS = (pd.api.typing.SeriesGroupBy, pd.api.typing.DataFrameGroupBy)


@overrides(
    *(getattr(kind, name) for kind in _PLAIN_TYPES for name in ("apply", "map", "agg")),
    *(getattr(kind, name) for kind in _GROUPS for name in ("apply", "agg")),
    when="called",
)
def _with_function(original: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The function may close over traced values."""
    if args and inspect.isfunction(args[0]):
        args = rewritten(args[0]), *args[1:]
    elif args and _is_traced(args[0]) and original is pd.Series.map:
        table = args[0] if is_labelled(args[0]) else _series(args[0], None, None, None)
        return like(owner, table.reindex(pd.Index(owner.to_numpy())).data)
    return _gathered(original(owner, *args, **kwargs))


@overrides(pd.DataFrame.assign, when="called")
def _assign(original: Function, frame: Any, /, **columns: Any) -> Any:
    for label, value in columns.items():
        value = rewritten(value)(frame) if callable(value) else value
        frame = (lift(frame) if _is_traced(value) else frame).assign(**{label: value})
    return frame if columns else original(frame)


@method("map", "apply", of=TracedSeries)
def _each_element(x: TracedSeries, func: Any) -> Any:
    if isinstance(func, np.ufunc):
        return dispatch(func, x)
    if not callable(func):
        raise unsupported("Series.map or Series.apply without a function")
    results = [rewritten(func)(value) for value in x.tolist()]
    if any(np.ndim(stand_in(result)) for result in results):
        raise unsupported("Series.apply of a function that gives arrays")
    return x.holding(as_traced(results))


@method("apply", of=TracedFrame)
def _each_slice(x: TracedFrame, func: Any, axis: Any = 0) -> Any:
    if isinstance(func, np.ufunc):
        return dispatch(func, x)
    other = 1 - axis_number(x, axis)
    labels = x.index if other == 0 else x.columns
    results = [rewritten(func)(picked(x, k, other)) for k in range(len(labels))]
    if all(map(is_labelled, results)) and other == 1:
        return concat(results, axis=1).set_axis(labels, axis=1)
    if any(np.ndim(stand_in(result)) for result in results):
        raise unsupported("DataFrame.apply of a function that gives arrays")
    return TracedSeries(as_traced(results), [labels])
