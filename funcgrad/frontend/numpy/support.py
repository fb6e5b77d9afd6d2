"""What the routines are written with, besides NumPy's own functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import primitives as p
from ...control.scan import Steps, scan
from ...ir import ArrayType, Operand, bind, has_derivative, is_real_float
from ...ir.dims import Shape
from ...ir.dtypes import is_complex
from ...primitives import sorting
from ...primitives.ties import standard_p, tied_p, tolerance_p
from ..tracer.array import TracedArray
from ..tracer.conversion import (
    as_traced,
    holds_tracer,
    new_array,
    operand_as,
    result_dtype,
    to_operand,
)
from ..tracer.operands import broadcast_together, convert
from ..tracer.values import known_value

Array = Any
"""A traced array. To a type checker it would not be what NumPy's functions take."""

UNROLLED_STEPS = 32
"""A loop with more steps is not written out while tracing."""


def owned(value: Any) -> Array:
    """Anything array-like as a new traced array, so that no result is a view of an argument."""
    return new_array(to_operand(value))


def finished(x: Array) -> Array:
    """As a function returns it: writable, and a scalar at rank 0."""
    return TracedArray.holding(to_operand(x))


def floating(x: Array) -> Array:
    return x if has_derivative(x.dtype) else x.astype(np.float64)


def real_only(value: Any, name: str) -> Array:
    """`owned`, for an argument of `np.<name>` that NumPy does not let be complex."""
    x = owned(value)
    if is_complex(x.dtype):
        raise TypeError(f"np.{name} needs real values here, not {x.dtype}")
    return x


def positions(shape: Shape, axis: int = 0) -> Array:
    return new_array(p.iota(shape, axis % len(shape)))


def filled(shape: Shape, value: Any, dtype: Any) -> Array:
    return new_array(p.full(ArrayType(shape, np.dtype(dtype)), value))


def frozen(x: Array) -> Array:
    return new_array(p.stop_gradient(x.operand))


def standard(x: Array) -> Array:
    """`x`, for a test that only guards the arithmetic. A derivative's limit does not change it."""
    return new_array(bind(standard_p, to_operand(x)))


def unless_equal(x: Array, y: Array, close: Array) -> Array:
    """`close`, but at an exact equality that equality, so a tolerance hides no derivative."""
    marked = new_array(bind(tolerance_p, to_operand(close)))
    return np.where(standard(x) == standard(y), x == y, marked)[()]


def tied(x: Array, y: Array) -> Array:
    """`x == y`, where that only picks the convention at a kink."""
    dtype = result_dtype(x, y)
    if not is_real_float(dtype):
        return x == y
    return new_array(bind(tied_p, *broadcast_together(*(operand_as(z, dtype) for z in (x, y)))))


def times(x: Array, y: Array) -> Array:
    """A product in which zero wins over infinity and NaN."""
    dtype = np.result_type(x, y)
    return new_array(p.scale(*broadcast_together(*(convert(z.operand, dtype) for z in (x, y)))))


def known(value: Any, name: str) -> Any:
    """The values of an argument that decides the shape of the result of `np.<name>`."""
    if not holds_tracer(value):
        return value
    use = f"np.{name}, whose result's shape depends on values,"
    fix = "Compute it outside the transformed function, or keep the shape fixed with np.where."
    return known_value(to_operand(value), use, fix)


def known_truth(value: Any, name: str) -> Any:
    """Where such an argument is not zero. The test is traced, so a derivative sees its ties."""
    return known(as_traced(value).astype(bool), name) if holds_tracer(value) else value


def require(holds: Array, kind: type[Exception], message: str) -> None:
    p.check(to_operand(holds), kind, message)


def part(x: Array, axis: int, start: Any, stop: Any = None, step: int = 1) -> Array:
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]


def pick(x: Array, index: Array) -> Array:
    """Along the last axis of `x`, with indices that are clamped and not checked.

    The leading axes of `index` are the other axes of `x`.
    """
    return new_array(sorting.pick(x.operand, convert(index.operand, np.dtype(np.int64))))


def placed(base: Array, index: Array, values: Array, mode: Any = "set") -> Array:
    """A vector with `values` set or added at indices that are clamped and not checked."""
    index, values = broadcast_together(convert(index.operand, np.dtype(np.int64)), values.operand)
    if not index.size:
        return owned(base)
    return new_array(p.scatter(base.operand, values, [index], (0,), mode))


def totals(values: Array, groups: Array, count: int) -> Array:
    """The sum of the values in each of `count` groups."""
    return placed(filled((count,), 0, values.dtype), groups, values, "add")


def sharing_slopes(x: Array, groups: Array, count: int) -> Array:
    """The vector unchanged, but with the mean derivative in each group of equal elements."""
    is_finite = np.isfinite(x)
    moves = np.where(is_finite, frozen(x) - x, -x)  # zero or infinite, so its mean is exact
    means = totals(moves, groups, count) / totals(filled((), 1, x.dtype), groups, count)
    return np.where(is_finite, frozen(x), 0) - pick(means, groups)


def folded(step: Callable[..., Array], start: Array, *xs: Array, stacks: bool = False) -> Array:
    """Loop `total = step(total, *rows)`. Gives the last total, or `stacks` each step's."""

    def body(carry: list[Operand], rows: list[Operand]) -> list[Operand]:
        return [to_operand(step(*map(new_array, (*carry, *rows))))] * (1 + stacks)

    steps = Steps.fixed(len(xs[0]))
    return new_array(scan(body, [start.operand], [x.operand for x in xs], steps)[-1])
