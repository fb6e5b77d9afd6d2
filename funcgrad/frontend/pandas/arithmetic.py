"""Operators, ufuncs and the other elementwise operations, with pandas' alignment."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...ir import TracingError
from ..numpy.support import require
from ..rewriter import rewritten
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, promotable
from ..tracer.errors import require_default
from ..tracer.labelled import is_labelled
from ..tracer.overrides import Function, dispatch
from ..tracer.paths import current_path
from .objects import (
    TracedFrame,
    TracedPandas,
    TracedSeries,
    axis_number,
    cast,
    lift,
    like,
    method,
    numeric,
    stand_in,
    unsupported,
)
from .positions import conformed

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_SYNONYMS = {"sub": ["subtract"], "mul": ["multiply"], "truediv": ["div", "divide"]}
IN_PLACE = [f"__i{name}__" for name in _ARITHMETIC | _LOGIC]


def is_same_mask(a: TracedArray | None, b: TracedArray | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    path = current_path()
    identity = id if path is None else path.numbering.number
    return identity(a.operand) == identity(b.operand)


def by_rows(present: TracedArray, values: Any) -> Any:
    """A mask of rows, shaped to broadcast against the values."""
    return present[:, None] if values.ndim == 2 else present


def blanked(x: TracedPandas) -> Any:
    """All the rows, with NaN in those that a mask left out."""
    if (present := x.present) is None:
        return x
    filled = x.each(lambda values: np.where(by_rows(present, values), values, np.nan))
    return type(x)(filled.data, x.axes, x.label)


def _common_rows(operands: list[Any], model: Any, along: int) -> tuple[list[Any], Any]:
    """The operands with one mask, and that mask: the rows that are present in any of them."""
    tables = [x for x in operands if isinstance(x, TracedPandas) and (x.ndim == 2 or along == 0)]
    masked = [x for x in operands if isinstance(x, TracedPandas) and x.present is not None]
    if not masked:
        return operands, None
    first = masked[0]
    arrays = [x for x in operands if isinstance(x, TracedArray) and x.ndim > along]
    is_by_column = any(x.ndim == 1 and along == 1 for x in masked)
    if arrays or is_by_column or not all(x.axes[0].equals(model.index) for x in tables):
        first.require_rows("this alignment")
    if all(is_same_mask(x.present, first.present) for x in tables):
        return operands, first.present
    # pandas sorts the union of different labels, and compares only those that are the same.
    is_sorted = model.index.is_monotonic_increasing and model.index.is_unique
    if not is_sorted or np.dtype(bool) in np.ravel(model.dtypes).tolist():
        first.require_rows("this alignment")
    masks = [x.present for x in tables]
    union = None if len(masked) < len(tables) else functools.reduce(operator.or_, masks)
    return [blanked(x) if isinstance(x, TracedPandas) else x for x in operands], union


def combine(compute: Function, model: Any, operands: Sequence[Any], axis: int = 1) -> Any:
    """`compute` on the operands, aligned with the `model` that pandas made of their stand-ins.

    Beside a frame, a Series or a vector lies along `axis`.
    """
    along = axis if model.ndim == 2 else 0
    given = [lift(x) if is_labelled(x) else promotable(x) for x in operands]
    given, present = _common_rows(given, model, along)
    tables = [x for x in given if isinstance(x, TracedPandas)]

    def labels_on(x: TracedPandas, k: int) -> Any:
        return x.axes[k] if x.ndim == 2 else x.axes[0] if k == along else None

    def aligned(x: Any) -> Any:
        if isinstance(x, TracedPandas):
            for own, k in enumerate((0, 1) if x.ndim == 2 else (along,)):
                pair = [found for each in tables if (found := labels_on(each, k)) is not None]
                x = conformed(x, own, model.axes[k], pair if len(pair) == 2 else None)
            x = x.data if isinstance(x.data, list) else numeric(x.data)
        return x[:, None] if model.ndim == 2 and along == 0 and getattr(x, "ndim", 0) == 1 else x

    values, dtypes = list(map(aligned, given)), np.ravel(model.dtypes).tolist()
    if len(set(dtypes)) == 1 and not any(isinstance(x, list) for x in values):
        result = np.broadcast_to(cast(compute(*values), dtypes[0], "arithmetic"), model.shape)
        return like(model, result, present)

    def column(x: Any, k: int) -> Any:
        if isinstance(x, list):
            return numeric(x[k])
        return np.broadcast_to(x, model.shape)[:, k] if np.ndim(x) else x

    columns = [compute(*[column(x, k) for x in values]) for k in range(len(dtypes))]
    return like(model, [cast(*pair, "arithmetic") for pair in zip(columns, dtypes)], present)  # noqa: B905


def _as_pandas_computes(ufunc: np.ufunc, *values: Any, **options: Any) -> Any:
    result = dispatch(ufunc, *values, **options)
    if ufunc in (np.floor_divide, np.remainder) and result.dtype.kind in "iu":
        message = "pandas gives floats where an integer is divided by zero. Use .astype(float)."
        require(as_traced(values[1]) != 0, TracingError, message)
    return result


def apply_ufunc(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """A ufunc, or the operator that stands for it, of which at least one input has labels."""
    if ufunc is np.matmul:
        return matmul(*inputs)
    if ufunc.signature is not None or options.keys() - {"dtype"}:
        raise unsupported(f"np.{ufunc.__name__} of a Series or a DataFrame with these arguments")
    with np.errstate(all="ignore"):
        model = ufunc(*map(stand_in, inputs), **options)
    compute = functools.partial(_as_pandas_computes, ufunc, **options)
    if ufunc.nout == 1:
        return combine(compute, model, inputs)
    return tuple(
        combine(lambda *values, k=k: compute(*values)[k], part, inputs)
        for k, part in enumerate(model)
    )


def _of_static(x: TracedSeries, function: Function) -> Any:
    """A function of each element of a static column, from which a mask has picked rows."""
    result = lift(function(x.stand_in()))
    return TracedSeries(result.data, result.axes, result.label, x.present)


@method("isin", of=TracedSeries)
def isin(x: TracedSeries, values: Any) -> Any:
    if not isinstance(x.data, TracedArray):
        return _of_static(x, lambda column: column.isin(values))
    wanted = as_traced(list(values))
    return x.each(lambda own: np.isin(own, wanted) | (np.isnan(own) & np.isnan(wanted).any()))


def _define_operator(name: str, ufunc: np.ufunc) -> None:
    plain = getattr(operator, f"__{name}__")

    def operate(a: Any, b: Any) -> Any:
        is_static = isinstance(a, TracedSeries) and not isinstance(a.data, TracedArray)
        if is_static and pd.api.types.is_scalar(b):
            return _of_static(a, lambda column: plain(column, b))
        compute = functools.partial(_as_pandas_computes, ufunc)
        return combine(compute, plain(stand_in(a), stand_in(b)), (a, b))

    def in_place(self: TracedPandas, other: Any) -> Any:
        result = operate(self, other)
        for axis, labels in enumerate(self.axes):
            result = conformed(result, axis, labels)
        if not is_same_mask(result.present, self.present):
            (self if self.present is not None else result).require_rows("this alignment")
        self.overwrite(self.holding(result.data))
        return self

    setattr(TracedPandas, f"__{name}__", operate)
    if name not in _COMPARISONS:
        setattr(TracedPandas, f"__r{name}__", lambda self, other: operate(other, self))
        setattr(TracedPandas, f"__i{name}__", in_place)


def _define_flexible(name: str, ufunc: np.ufunc, synonyms: list[str], *, reflected: bool) -> None:
    """A method such as `a.sub(b, axis=0, fill_value=0)`."""

    @method(name, *synonyms)
    def flexible(x: TracedPandas, other: Any, axis: Any = None, *, fill_value: Any = None) -> Any:
        along = axis_number(x, axis, x.ndim - 1)
        options = {} if fill_value is None else {"fill_value": stand_in(fill_value)}
        model = getattr(x.stand_in(), name)(stand_in(other), axis=along, **options)

        def compute(a: Any, b: Any) -> Any:
            if fill_value is not None:
                lacks_a, lacks_b = is_missing(a), is_missing(as_traced(b))
                a = np.where(lacks_a & ~lacks_b, fill_value, a)
                b = np.where(lacks_b & ~lacks_a, fill_value, b)
            return _as_pandas_computes(ufunc, *((b, a) if reflected else (a, b)))

        return combine(compute, model, (x, other), along)


for _name, _ufunc in (_ARITHMETIC | _LOGIC | _COMPARISONS).items():
    _define_operator(_name, _ufunc)
for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    _define_flexible(_name, _ufunc, _SYNONYMS.get(_name, []), reflected=False)
for _name, _ufunc in _ARITHMETIC.items():
    _define_flexible(f"r{_name}", _ufunc, ["rdiv"] if _name == "truediv" else [], reflected=True)

method("__neg__")(lambda x: x.each(lambda values: ~values if values.dtype == bool else -values))
method("__pos__")(lambda x: x.each(lambda values: values))
method("__invert__")(lambda x: x.each(np.invert))
method("__abs__", "abs")(lambda x: x.each(np.absolute))
method("__divmod__")(lambda x, other: (x // other, x % other))
method("__rdivmod__")(lambda x, other: (other // x, other % x))


def is_missing(values: Any) -> Any:
    return np.isnan(values) if isinstance(values, TracedArray) else as_traced(pd.isna(values))


@method("isna", "isnull")
def isna(x: TracedPandas) -> Any:
    return x.holding(
        list(map(is_missing, x.data)) if isinstance(x.data, list) else is_missing(x.data)
    )


method("notna", "notnull")(lambda x: ~isna(x))


@method("round", "__round__")
def round_(x: TracedPandas, decimals: int = 0) -> Any:
    places = operator.index(decimals)
    return x.each(lambda values: values if values.dtype == bool else np.round(values, places))


@method("astype")
def astype(x: TracedPandas, dtype: Any) -> Any:
    if isinstance(dtype, dict):
        raise unsupported("astype with a dict")
    target = pd.api.types.pandas_dtype(dtype)

    def convert(values: TracedArray) -> TracedArray:
        if values.dtype.kind == "f" and target.kind in "iu":
            is_fine = np.isfinite(values)
            is_fine = is_fine if x.present is None else is_fine | ~by_rows(x.present, values)
            require(is_fine, pd.errors.IntCastingNaNError, "Cannot convert NaN or inf to integer")
        return cast(values, target, "astype")

    return x.each(convert)


def _for_own_rows(x: TracedPandas, other: Any) -> Any:
    """An operand of a method whose result has the rows of `x`, whatever rows it has itself."""
    other = lift(other)
    if not isinstance(other, TracedPandas) or is_same_mask(x.present, other.present):
        return other
    if not other.axes[0].is_unique:  # whether pandas can align them depends on the rows
        (other if x.present is None else x).require_rows("this alignment of repeated labels")
    other = conformed(blanked(other), 0, x.axes[0])
    return type(other)(other.data, other.axes, other.label, x.present)


def _choose(name: str, x: TracedPandas, cond: Any, other: Any, axis: Any) -> Any:
    cond, other = (rewritten(each)(x) if callable(each) else each for each in (cond, other))
    other = np.nan if other is None else other
    if isinstance(cond, TracedPandas) and not is_same_mask(cond.present, x.present):
        cond.require_rows(f"this condition of {name}")
    # pandas keeps an integer dtype if it can. Only the run could tell, so assume that it cannot.
    replacing = stand_in(cond, name == "mask")
    model = getattr(x.stand_in(), name)(replacing, stand_in(other, 0.5), axis=axis)
    if x.ndim == 2 and np.ndim(stand_in(cond)) == 1:  # it picks rows
        cond = combine(lambda _, kept: kept, x.stand_in() > 0, (x, _for_own_rows(x, cond)), 0)

    def compute(own: Any, holds: Any, replacement: Any) -> Any:
        return np.where(holds, *((own, replacement) if name == "where" else (replacement, own)))

    operands = (
        x,
        _for_own_rows(x, cond),
        other if axis in (1, "columns") else _for_own_rows(x, other),
    )
    return combine(compute, model, operands, axis_number(x, axis, x.ndim - 1))


@method("where")
def where(x: TracedPandas, cond: Any, other: Any = None, *, axis: Any = None) -> Any:
    return _choose("where", x, cond, other, axis)


@method("mask")
def mask(x: TracedPandas, cond: Any, other: Any = None, *, axis: Any = None) -> Any:
    return _choose("mask", x, cond, other, axis)


@method("fillna")
def fillna(x: TracedPandas, value: Any) -> Any:
    if isinstance(value, dict):
        raise unsupported("fillna with a dict")
    value = _for_own_rows(x, value) if np.ndim(stand_in(value)) == x.ndim else value
    return combine(lambda own, new: np.where(np.isnan(own), new, own), x.stand_in(), (x, value))


@method("clip")
def clip(x: TracedPandas, lower: Any = None, upper: Any = None, *, axis: Any = None) -> Any:
    along = axis_number(x, axis, x.ndim - 1)
    are_scalars = not any(each is None or np.ndim(stand_in(each)) for each in (lower, upper))
    if are_scalars:  # pandas puts these in order
        lower, upper = (
            np.where(as_traced(lower) > upper, *pair) for pair in ((upper, lower), (lower, upper))
        )
    for bound, ufunc, loosest in ((lower, np.maximum, -np.inf), (upper, np.minimum, np.inf)):
        if bound is None:
            continue
        model = x.stand_in(0).clip(lower=stand_in(bound, 0.5), axis=axis)

        def loosened(limit: Any, loosest: float = loosest) -> Any:
            """NaN is no bound. A label that the bound lacks does give NaN."""
            return np.where(np.isnan(limit), loosest, limit) if limit.dtype.kind == "f" else limit

        limit = lift(bound).each(loosened) if is_labelled(bound) else loosened(as_traced(bound))
        x = combine(ufunc, model, (x, _for_own_rows(x, limit) if along == 0 else limit), along)
    return x


@method("between", of=TracedSeries)
def between(x: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
    require_default("inclusive", inclusive, "both", "left", "right", "neither")
    above = x >= left if inclusive in ("both", "left") else x > left
    return above & (x <= right if inclusive in ("both", "right") else x < right)


@method("dot", "__matmul__")
def matmul(a: Any, b: Any) -> Any:
    model = stand_in(a) @ stand_in(b)
    a, b = lift(a), lift(b)
    if isinstance(a, TracedPandas) and isinstance(b, TracedPandas):
        b = conformed(b, 0, a.axes[-1])
        if a.ndim == b.ndim == 1 and a.present is not None and is_same_mask(a.present, b.present):
            return (a * b).sum(skipna=False)
    if isinstance(b, TracedPandas):
        b.require_rows("a matrix product")
    if isinstance(a, TracedFrame) and is_labelled(model):
        return like(model, a.matrix() @ as_traced(b), a.present)
    product = as_traced(a) @ as_traced(b)
    return like(model, product) if is_labelled(model) else product


method("__rmatmul__")(lambda x, other: matmul(other, x))
