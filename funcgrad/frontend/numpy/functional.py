"""The routines that call a function of the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...control.scan import Steps, scan
from ...ir import ArrayType, Operand, Trace, TracingError, Var, type_of
from ...primitives.shape import broadcast_p
from ..tracer.conversion import new_array, to_operand
from ..tracer.overrides import overrides
from ..tracer.values import value_if_known
from .support import UNROLLED_STEPS, Array, known, owned


def _each_row(function: Callable[[Array], Any], rows: Array) -> Array:
    def step(_: list[Operand], row: list[Operand]) -> list[Operand]:
        return [to_operand(function(new_array(row[0])))]

    if len(rows) > UNROLLED_STEPS:
        try:
            return new_array(scan(step, [], [rows.operand], Steps.fixed(len(rows)))[0])
        except TracingError:
            pass  # it may need each row's values, which only a Python loop can give it
    results = [owned(function(owned(row))) for row in rows]
    return np.stack(results, dtype=results[0].dtype, casting="unsafe")


@overrides(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Array:
    axis = normalize_axis_index(axis, np.ndim(arr))
    x = np.moveaxis(owned(arr), axis, -1)
    others = x.shape[:-1]
    if 0 in others:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    rows = x.reshape(int(np.prod(others)), x.shape[-1])
    results = _each_row(lambda row: func1d(row, *args, **kwargs), rows)
    made = np.arange(results.ndim - 1)
    return owned(
        np.moveaxis(results.reshape(others + results.shape[1:]), made + len(others), made + axis)
    )


@overrides(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Array:
    x = owned(a)
    for axis in np.atleast_1d(axes).tolist():
        result = func(x, axis + x.ndim if axis < 0 else axis)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        x = result if result.ndim == x.ndim else np.expand_dims(result, axis)
    return x


def _is_elementwise(function: Callable[[Array], Any], x: Array) -> bool:
    """Whether each element of its result depends on one of the argument's alone."""
    with Trace() as trace:
        argument = trace.new_input(type_of(x.operand))
        try:
            function(new_array(trace.new_input(ArrayType((), x.dtype))))  # it must need no length
            result = to_operand(function(new_array(argument)))
        except (IndexError, TypeError, ValueError):
            return False
        reached: set[Var] = {argument}
        for equation in trace.equations:
            if any(isinstance(y, Var) and y in reached for y in equation.operands):
                traits = equation.primitive.traits
                if not (traits.elementwise or traits.effect or equation.primitive is broadcast_p):
                    return False
                reached.update(equation.outputs)
    return result.shape in ((), x.shape)


@overrides(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    """NumPy gives a function only its own elements. An elementwise one may as well have all."""
    points = owned(x)
    conditions = np.atleast_1d(owned(condlist)).astype(bool)
    masks = [conditions] if conditions.ndim == 1 and points.ndim else list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), 0))
    if len(funclist) != len(masks):
        raise ValueError("there must be a function for each condition, and at most one more")
    flat, result = points.ravel(), np.zeros_like(points).flatten()
    for given, piece in zip(masks, funclist, strict=True):
        mask = np.broadcast_to(given, points.shape).flatten()

        def function(y: Array, piece: Any = piece) -> Any:
            return piece(y, *args, **kw) if callable(piece) else piece

        if value_if_known(to_operand(mask)) is None and _is_elementwise(function, flat):
            np.copyto(result, function(owned(flat)), "unsafe", mask)
        elif (chosen := known(mask, "piecewise with a function of whole pieces")).any():
            result[chosen] = function(flat[chosen])
    return result.reshape(points.shape)
