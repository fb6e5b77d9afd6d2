"""Mapping a function over an axis, as one batched computation."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from .. import tree
from ..batching import batch_program
from ..frontend.staging.boundary import Template, separate, to_input
from ..frontend.staging.stage import Arguments, Input, stage
from ..frontend.staging.state_keeper import traced_once
from ..frontend.staging.transformed import Function
from ..frontend.tracer.layout import is_in_c_order
from ..ir import ArrayType, Operand, current_source, evaluate, type_of
from ..primitives import moveaxis, with_batch_axis
from .replay import Replaying


def vmap(fun: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Apply `fun` to each slice along an axis of its arguments, and stack the results.

    `in_axes` is an axis, `None` for "not mapped", or a tuple of those with one for each
    positional argument; any of them may be a tree that nests as its argument does. Keyword
    arguments are mapped over axis 0. `out_axes` says likewise where the results are stacked.

    >>> import numpy as np
    >>> vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones(2))
    array([3., 7.])
    """
    for axis in tree.leaves((in_axes, out_axes)):
        if not hasattr(axis, "__index__") or isinstance(axis, bool):
            raise TypeError(f"{current_source()}: an axis of vmap is an int or None, not {axis!r}.")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    return Replaying(vmap, _vmap, fun, in_axes=in_axes, out_axes=out_axes)


def _vmap(
    fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any], *, in_axes: Any, out_axes: Any
) -> Any:
    axes, prefix, parts = _pair_up(in_axes, "in_axes", tuple(args), "args")
    mapped = [None if axis is None else part for axis, part in zip(axes, parts, strict=True)]
    leaves, template = separate((mapped, kwargs))
    leaf_axes = _for_each_array([*axes, 0], [*mapped, kwargs])

    def paths() -> list[str]:
        roots = zip([*mapped, kwargs], [*prefix.paths("args"), "kwargs"], strict=True)
        return [path for part, root in roots for path in separate(part)[1].array_paths(root)]

    operands = [to_input(leaf) for leaf in leaves]
    for k, (x, axis) in enumerate(zip(operands, leaf_axes, strict=True)):
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(
                f"{current_source()}: vmap cannot map over axis {axis} of {paths()[k]}, which is "
                f"{type_of(x)}. To leave it unmapped, pass it by position with None in in_axes."
            )
        operands[k] = moveaxis(x, axis % x.ndim, 0)
    if len({x.shape[0] for x in operands}) != 1:
        found = ", ".join(f"{at} has {x.shape[0]}" for at, x in zip(paths(), operands, strict=True))
        raise ValueError(
            f"{current_source()}: vmap needs mapped axes of one length, but "
            f"{found or 'no array is mapped'}. Check in_axes."
        )

    inputs = [
        Input(ArrayType(x.shape[1:], x.dtype), in_c_order=is_in_c_order(leaf))
        for x, leaf in zip(operands, leaves, strict=True)
    ]

    def arrange(tracers: list[Any]) -> Arguments:
        lanes, keywords = template.sliced(leaf_axes).fill(tracers)
        chosen = [x if axis is None else y for axis, x, y in zip(axes, parts, lanes, strict=True)]
        return tree.unflatten(prefix, chosen), keywords

    with traced_once("vmap"):
        staged = stage(fun, inputs, arrange)
    size, flags = operands[0].shape[0], (False,) * len(staged.captured) + (True,) * len(operands)
    program, batched = batch_program(staged.program, size, flags)
    outputs = evaluate(program, [*staged.captured, *operands])
    return staged.results(_stack(staged.result, outputs, batched, size, out_axes))


def _stack(
    template: Template, outputs: list[Operand], batched: Sequence[bool], size: int, out_axes: Any
) -> list[Operand]:
    """Put each output's batch axis where `out_axes` wants it."""
    axes, _, parts = _pair_up(out_axes, "out_axes", template.fill(range(len(outputs))), "result")
    stacked = []
    for k, (y, axis) in enumerate(zip(outputs, _for_each_array(axes, parts), strict=True)):
        if axis is None and not batched[k]:
            stacked.append(y)
            continue
        (y,) = with_batch_axis(size, [y], [batched[k]])
        if axis is None or not -y.ndim <= axis < y.ndim:
            raise ValueError(
                f"{current_source()}: out_axes is {axis} for {template.array_paths('result')[k]}, "
                f"which is mapped and stacks to {type_of(y)}. Choose one of its axes."
            )
        stacked.append(moveaxis(y, 0, operator.index(axis) % y.ndim))
    return stacked


def _pair_up(
    axes: Any, option: str, value: Any, root: str
) -> tuple[list[Any], tree.Structure, list[Any]]:
    """The leaves of `axes`, its structure, and the part of `value` that each leaf speaks for."""
    leaves, prefix = tree.flatten(axes, is_leaf=lambda axis: axis is None)
    try:
        return leaves, prefix, prefix.subtrees(value, root)
    except ValueError as error:
        raise ValueError(
            f"{current_source()}: for {option}={axes!r}, {error}. Give one axis for all, or one "
            "for each item."
        ) from None


def _for_each_array(axes: list[Any], parts: list[Any]) -> list[Any]:
    return [axis for axis, part in zip(axes, parts, strict=True) for _ in separate(part)[0]]
