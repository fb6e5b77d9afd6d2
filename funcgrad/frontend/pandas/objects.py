"""The traced Series and DataFrame. Their methods are registered by the modules beside this one."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ...ir import TracingError, current_trace
from ..tracer.array import TracedArray
from ..tracer.constants import DTYPE_CODES
from ..tracer.conversion import as_traced
from ..tracer.errors import WITHOUT_VALUES, refusal
from ..tracer.labelled import Labelled, TableContents, is_labelled
from ..tracer.overrides import Function, dispatch
from ..tracer.regions import note_write
from .contents import Contents

F = TypeVar("F", bound=Function)

IS_BEFORE_3 = int(pd.__version__.partition(".")[0]) < 3

UNKNOWN: Any = object()
"""The name of a row that only the run will pick."""


def is_numeric(dtype: Any) -> bool:
    """Whether a column can be traced. Text, dates, categories and nullable types are static."""
    return isinstance(dtype, np.dtype) and dtype.char in DTYPE_CODES


def unsupported(what: str) -> TracingError:
    return refusal(
        f"{what} is not supported on traced values. Do that step outside the transformed "
        "function, or write it with NumPy on .to_numpy()."
    )


def numeric(column: Any) -> TracedArray:
    if not isinstance(column, TracedArray):
        raise refusal(
            f"pandas data of dtype {column.dtype} cannot be computed with traced values. Select "
            "the numeric columns, or convert with .astype(float)."
        )
    return column


class TracedPandas(Labelled):
    """What the two share. `data` is replaced and never written to, so objects may share it."""

    __pandas_priority__ = 6000  # so that pandas leaves operators to us
    __hash__ = None  # type: ignore[assignment]

    data: Any
    axes: list[Any]
    label: Any  # a Series' name
    present: TracedArray | None  # the rows that are left by a mask which only the run will know
    is_argument: bool
    relatives: list[weakref.ref[TracedPandas]]  # those that pandas 2 may keep in the same memory

    def __init__(
        self, data: Any, axes: Any, label: Any = None, present: TracedArray | None = None
    ) -> None:
        vars(self).update(data=data, axes=list(axes), label=label, present=present)
        vars(self).update(is_argument=False, relatives=[weakref.ref(self)])
        vars(self).update(is_joined=False, maker=current_trace())

    def holding(self, data: Any) -> Any:
        """Other values under our labels."""
        return type(self)(data, self.axes, self.label, self.present)

    def each(self, function: Function) -> Any:
        """Apply a function of arrays that treats all columns alike."""
        if isinstance(self.data, list):
            return self.holding([function(numeric(column)) for column in self.data])
        return self.holding(function(numeric(self.data)))

    def mapped(self, function: Function) -> Any:
        def apply(x: Any) -> Any:
            return function(x) if isinstance(x, TracedArray) else x

        is_list = isinstance(self.data, list)
        return self.holding(list(map(apply, self.data)) if is_list else apply(self.data))

    def become(self, other: TracedPandas) -> None:
        """Change in place."""
        if self.is_argument:
            raise refusal(
                f"this writes to a {self.plain_type.__name__} that the transformed function was "
                "given or captured. Work on a copy (x = x.copy()), or use .assign."
            )
        if self.is_joined:
            raise refusal(
                f"this writes to a {self.plain_type.__name__} that may have a second name, "
                "depending on a traced value. Work on a copy (x = x.copy())."
            )
        note_write(TableContents(self), self.maker)
        self.restore(other)

    def restore(self, copy: Any) -> None:
        vars(self).update(data=copy.data, axes=copy.axes, label=copy.label, present=copy.present)

    def _parts(self) -> list[Any]:
        return self.data if isinstance(self.data, list) else [self.data]

    def arrays(self) -> list[Any]:
        return [x for x in (*self._parts(), self.present) if isinstance(x, TracedArray)]

    def is_like(self, other: Any) -> bool:
        def statics(x: TracedPandas) -> Any:
            parts = [isinstance(y, TracedArray) or Contents(y) for y in (*x.axes, *x._parts())]
            return type(x), type(x.data) is list, type(x.label), repr(x.label), parts

        return self.present is other.present is None and statics(self) == statics(other)

    def joined(self, older: Sequence[Any], arrays: Iterable[Any]) -> Any:
        remaining = iter(arrays)
        result = self.mapped(lambda _: next(remaining))
        for each in older:
            vars(each)["is_joined"] = vars(result)["is_joined"] = True
            each.relatives.append(weakref.ref(result))
        return result

    def with_part(self, part: Any) -> Any:
        """Note that `part` was taken from this object, and give it back."""
        if IS_BEFORE_3 and isinstance(part, TracedPandas) and part.present is None:
            self.relatives[:] = [each for each in self.relatives if each() is not None]
            self.relatives.append(weakref.ref(part))
            vars(part)["relatives"] = self.relatives
        return part

    def overwrite(self, other: TracedPandas) -> None:
        """Change elements in place. A write never shows in another object, as from pandas 3."""
        others = [x for each in self.relatives if (x := each()) is not None and x is not self]
        if others and pd.options.mode.copy_on_write is not True:
            raise refusal(
                "before pandas 3, this write may show in a slice or a column that is still in use. "
                "Take a .copy() of that, or set pd.options.mode.copy_on_write = True."
            )
        self.become(other)

    def require_rows(self, use: str) -> None:
        if self.present is not None:
            raise refusal(
                f"{use} needs the rows that a mask or dropna left, which are not known "
                f"{WITHOUT_VALUES}. Keep the rows fixed with .where(mask), whose NaN the "
                "reductions skip."
            )

    def matrix(self) -> TracedArray:
        """All the rows, present or not, as one array."""
        if not isinstance(self.data, list):
            return numeric(self.data)
        columns = list(map(numeric, self.data))
        if len({column.dtype == bool for column in columns}) > 1:
            raise refusal("bool and numeric columns form an object array. Use .astype(float).")
        return as_traced(np.stack(columns, 1) if columns else np.zeros((len(self.axes[0]), 0)))

    def array(self) -> TracedArray:
        values: TracedArray = self.matrix().copy()
        values.storage.forget_order()  # pandas mostly keeps each column together
        values.readonly = not isinstance(self.data, list)
        return values if self.present is None else values[self.present]

    def stand_in(self, fill: float = 1) -> Any:
        """The plain object with our labels and dtypes, and `fill` for every traced value."""

        def plain(x: Any) -> Any:
            return np.full(x.shape, fill, x.dtype) if isinstance(x, TracedArray) else x

        data = list(map(plain, self.data)) if isinstance(self.data, list) else plain(self.data)
        return assemble(data, self.axes, self.label)

    def length(self) -> Any:
        """What `len` gives, which may be traced."""
        if self.present is None:
            return len(self.axes[0])
        count = np.sum(self.present)
        count.weak = True
        return count

    def __len__(self) -> int:
        self.require_rows("len()")
        return len(self.axes[0])

    @property
    def index(self) -> Any:
        self.require_rows(".index")
        return self.axes[0]

    shape = property(lambda self: (self.length(), *map(len, self.axes[1:])))
    ndim = property(lambda self: len(self.axes))
    size = property(lambda self: self.shape[0] * (self.shape[1] if self.ndim == 2 else 1))
    empty = property(lambda self: self.size == 0)
    dtypes = property(lambda self: self.stand_in().dtypes)
    values = property(lambda self: self.array())

    def keys(self) -> Any:
        return self.index if self.ndim == 1 else self.axes[1]

    def __contains__(self, key: Any) -> bool:
        return key in self.keys()

    def __bool__(self) -> bool:
        return bool(self.stand_in())  # pandas' own error

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch(function, *inputs, **kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.array().__array__(dtype, copy)

    def __copy__(self, memo: Any = None) -> Any:
        return self.holding(self.data)

    __deepcopy__ = __copy__

    def __reduce__(self) -> Any:
        raise unsupported(f"pickling a {self.plain_type.__name__}")

    def attribute(self, name: str) -> Any:
        is_pandas = hasattr(self.plain_type, name) and name != "array"
        return getattr(self, name) if is_pandas or name[0] == "_" else self.__getattr__(name)

    def __getattr__(self, name: str) -> Any:
        """A column or a label, as in pandas. What pandas has and we lack is refused by name."""
        kind = self.plain_type
        if not name.startswith("_"):
            if (member := inspect.getattr_static(kind, name, None)) is not None:
                error = unsupported(f"{kind.__name__}.{name}")
                if not inspect.isfunction(member):
                    raise error
                return functools.partial(_raise, error)
            if name in self.axes[-1]:
                return self[name]  # type: ignore[index]
        raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("index", "columns", "name") and hasattr(self.plain_type, name):
            if name == "index":
                self.require_rows("setting .index")
            model = self.stand_in()
            setattr(model, name, value)
            self.become(like(model, self.data, self.present))
        elif name in self.axes[-1] and not hasattr(self.plain_type, name):
            self[name] = value
        else:
            raise unsupported(f"setting {self.plain_type.__name__}.{name}")


def _raise(error: Exception, *args: Any, **kwargs: Any) -> None:
    raise error


class TracedSeries(TracedPandas):
    """`data` is a traced vector or, only on its way to a frame or a refusal, a static column."""

    plain_type = pd.Series

    dtype = property(lambda self: self.data.dtype)

    @property
    def name(self) -> Any:
        if self.label is UNKNOWN:
            raise refusal(f"the label of this row is not known {WITHOUT_VALUES}. Pass it in.")
        return self.label

    def __iter__(self) -> Iterator[Any]:
        self.require_rows("a loop over a Series")
        return iter(self.data)

    def __repr__(self) -> str:
        return f"TracedSeries({self.data!r})"


class TracedFrame(TracedPandas):
    """`data` is a traced matrix or, where the dtypes differ, a list of traced or static columns."""

    plain_type = pd.DataFrame

    columns = property(lambda self: self.axes[1])

    def column_list(self) -> list[Any]:
        return list(self.data if isinstance(self.data, list) else self.data.T)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.axes[1])

    def __repr__(self) -> str:
        return f"TracedFrame({len(self.axes[0])} rows, columns {list(self.axes[1])})"


def method(*names: str, of: type[TracedPandas] = TracedPandas) -> Callable[[F], F]:
    """Make a function these methods. It omits the parameters that it cannot honour."""

    def register(function: F) -> F:
        for name in names:
            setattr(of, name, _checking_arguments(function, name))
        return function

    return register


def _checking_arguments(function: Function, name: str) -> Function:
    def call(self: TracedPandas, /, *args: Any, **kwargs: Any) -> Any:
        try:
            inspect.signature(function).bind(self, *args, **kwargs)
        except TypeError as mismatch:
            raise refusal(
                f"{self.plain_type.__name__}.{name} does not take these arguments when traced: "
                f"{mismatch}."
            ) from None
        return function(self, *args, **kwargs)

    return call


def assemble(data: Any, axes: list[Any], label: Any = None) -> Any:
    """The plain object for plain data, which it does not copy."""
    if len(axes) == 1:
        return pd.Series(data, axes[0], dtype=data.dtype, name=label, copy=False)
    if not isinstance(data, list):
        return pd.DataFrame(data, *axes, copy=False)
    columns = {k: pd.Series(x, dtype=x.dtype, copy=False) for k, x in enumerate(data)}
    frame = pd.DataFrame(columns, pd.RangeIndex(len(axes[0])), copy=False)
    frame.index, frame.columns = axes
    return frame


def take_apart(plain: Any, wrap: Function) -> Any:
    """A plain object's `data`, with `wrap` applied to each numeric array."""
    if type(plain) not in (pd.Series, pd.DataFrame):
        raise refusal(
            f"{type(plain).__name__} is a subclass of a pandas type, whose own behaviour would be "
            "lost. Convert it with pd.Series(x) or pd.DataFrame(x)."
        )
    if plain.ndim == 1:
        if is_numeric(plain.dtype):
            return wrap(plain.to_numpy())
        return (plain.to_numpy() if plain.dtype == object else plain.array).copy()
    dtypes = set(plain.dtypes.to_numpy())
    if len(dtypes) == 1 and is_numeric(*dtypes):
        return wrap(plain.to_numpy())
    return [take_apart(column, wrap) for _, column in plain.items()]


def lift(value: Any) -> Any:
    """A Series or a DataFrame as a traced one, and anything else as it is."""
    if isinstance(value, TracedPandas) or not is_labelled(value):
        return value
    return like(value, take_apart(value, as_traced))


def like(model: Any, data: Any, present: TracedArray | None = None) -> Any:
    """Data under the labels of a plain object."""
    if model.ndim == 1:
        return TracedSeries(data, model.axes, model.name, present)
    return TracedFrame(data, model.axes, None, present)


def stand_in(value: Any, fill: float = 1) -> Any:
    """What to give pandas in place of a value that may be traced."""
    if isinstance(value, TracedPandas):
        return value.stand_in(fill)
    if isinstance(value, TracedArray):
        array = np.full(value.operand.shape, fill, value.dtype)
        return array.item() if value.weak else array[()]
    if type(value) in (list, tuple):
        return type(value)(stand_in(item, fill) for item in value)
    return value


def cast(values: Any, dtype: Any, use: str) -> TracedArray:
    """Values in the dtype that pandas gave the stand-in's result."""
    if not is_numeric(dtype):
        raise unsupported(f"{use} with a result of dtype {dtype}")
    result: TracedArray = as_traced(values).astype(dtype)
    return result


def axis_number(x: TracedPandas, axis: Any, default: int = 0) -> int:
    number = {None: default, 0: 0, "index": 0, "rows": 0, 1: 1, "columns": 1}.get(axis, x.ndim)
    if number >= len(x.axes):
        raise ValueError(f"No axis named {axis} for object type {x.plain_type.__name__}")
    return number
