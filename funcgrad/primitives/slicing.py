"""Reading, writing and joining parts of arrays at positions known while tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..ir import ArrayType, Operand, Primitive, bind, type_of
from ..ir.traits import linear_in, linear_in_all, single_pass
from .accumulator import Accumulator
from .shape import VIEW, linear_primitive, or_zeros, with_batch_axis, zeros

Window = tuple[range, ...]
"""The positions taken along each axis, all in bounds. A step may be negative."""

Mode = Literal["set", "add"]


def as_slices(window: Window) -> tuple[slice, ...]:
    return tuple(
        slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0) for r in window
    )


def _is_whole(window: Window, x: Operand) -> bool:
    return window == tuple(map(range, x.shape))


window_p = linear_primitive("window", VIEW)
window_p.infer = lambda x, *, window: ArrayType(tuple(map(len, window)), x.dtype)
window_p.evaluate = lambda x, *, window: x[as_slices(window)]


def take_window(x: Operand, window: Window) -> Operand:
    """Basic slicing that keeps the rank."""
    return x if _is_whole(window, x) else bind(window_p, x, window=window)


def slice_along(x: Operand, axis: int, positions: range) -> Operand:
    return take_window(
        x, tuple(positions if k == axis else range(n) for k, n in enumerate(x.shape))
    )


@window_p.rule
def _window_transpose(cotangent: Operand, x: Accumulator, *, window: Window) -> None:
    x.value = update_window(or_zeros(x.value, x.type), cotangent, window, "add")


@window_p.rule
def _window_batch(size: int, operands: list[Operand], _: Any, *, window: Window) -> Operand:
    return take_window(operands[0], (range(size), *window))


IN_PLACE = replace(
    single_pass(linear_in(0, 1), in_place=True), cost=lambda equation: equation.operands[1].size
)


def writes_with(primitive: Primitive, write: Callable[..., Any]) -> None:
    """Evaluate a primitive by writing into its first operand, or else into a copy of that."""
    primitive.evaluate_in_place = write
    primitive.evaluate = lambda x, *rest, **params: write(np.array(x, order="C"), *rest, **params)


update_p = linear_primitive("update", IN_PLACE)


def update_window(base: Operand, values: Operand, window: Window, mode: Mode = "set") -> Operand:
    """`base`, with `values` written over the window or added to it."""
    if mode == "set" and _is_whole(window, base):
        return values
    return bind(update_p, base, values, window=window, mode=mode)


@update_p.rule
def _update_infer(base: ArrayType, values: ArrayType, *, window: Window, mode: Mode) -> ArrayType:
    assert values == (tuple(map(len, window)), base.dtype), (base, values, window)
    return base


def _update_in_place(base: Any, values: Any, *, window: Window, mode: Mode) -> Any:
    where = as_slices(window)
    base[where] = values if mode == "set" else base[where] + values
    return base


writes_with(update_p, _update_in_place)


@update_p.rule
def _update_transpose(
    cotangent: Operand, base: Any, values: Any, *, window: Window, mode: Mode
) -> None:
    inside = take_window(cotangent, window)
    if isinstance(values, Accumulator):
        values.add(inside)
    if isinstance(base, Accumulator):
        if mode == "set":
            cotangent = update_window(cotangent, zeros(type_of(inside)), window)
        base.add(cotangent)


@update_p.rule
def _update_batch(
    size: int, operands: list[Operand], batched: list[bool], *, window: Window, mode: Mode
) -> Operand:
    base, values = with_batch_axis(size, operands, batched)
    return update_window(base, values, (range(size), *window), mode)


concatenate_p = linear_primitive("concatenate", single_pass(linear_in_all, rearranges=True))
concatenate_p.evaluate = lambda *pieces, axis: np.concatenate(pieces, axis)


def concatenate(pieces: Sequence[Operand], axis: int) -> Operand:
    pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
    return pieces[0] if len(pieces) == 1 else bind(concatenate_p, *pieces, axis=axis)


@concatenate_p.rule
def _concatenate_infer(*pieces: ArrayType, axis: int) -> ArrayType:
    length = sum(piece.shape[axis] for piece in pieces)
    (joined,) = {ArrayType((*s[:axis], length, *s[axis + 1 :]), dtype) for s, dtype in pieces}
    return joined


@concatenate_p.rule
def _concatenate_transpose(cotangent: Operand, *pieces: Any, axis: int) -> None:
    start = 0
    for piece in pieces:
        stop = start + piece.shape[axis]
        if isinstance(piece, Accumulator):
            piece.add(slice_along(cotangent, axis, range(start, stop)))
        start = stop


@concatenate_p.rule
def _concatenate_batch(
    size: int, operands: list[Operand], batched: list[bool], *, axis: int
) -> Operand:
    return concatenate(with_batch_axis(size, operands, batched), axis + 1)
