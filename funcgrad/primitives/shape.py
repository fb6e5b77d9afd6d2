"""Primitives that rearrange axes, and those that make arrays from nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..ir import ArrayType, Operand, Primitive, Var, bind, type_of
from ..ir.dims import Axes, Shape
from ..ir.traits import Traits, linear_in_all, single_pass
from .accumulator import Accumulator
from .tapes import batched_type, map_rows

VIEW = single_pass(linear_in_all, rearranges=True, view=True)


def full(type: ArrayType, value: Any) -> np.ndarray[Any, Any]:
    """A constant that takes no memory."""
    scalar = np.array(value, type.dtype)
    return np.broadcast_to(scalar, type.shape) if type.shape else scalar


def zeros(type: ArrayType) -> np.ndarray[Any, Any]:
    return full(type, 0)


def or_zeros(value: Operand | None, type: ArrayType) -> Operand:
    return zeros(type) if value is None else value


def linear_primitive(name: str, traits: Traits, linear_operands: int | None = None) -> Primitive:
    """A primitive that is its own jvp in its leading operands (by default, in all of them)."""
    primitive = Primitive(name, traits)

    def jvp(primals: list[Operand], tangents: list[Operand | None], **params: Any) -> Any:
        count = len(primals) if linear_operands is None else linear_operands
        filled = [or_zeros(t, type_of(x)) for x, t in zip(primals[:count], tangents, strict=False)]
        result = bind(primitive, *primals, **params)
        return result, bind(primitive, *filled, *primals[count:], **params)

    primitive.jvp = jvp
    return primitive


def with_batch_axis(
    size: int, operands: Sequence[Operand], batched: Sequence[bool]
) -> list[Operand]:
    """Give every operand the leading batch axis that some of them have."""
    return [
        x if has_axis else _in_every_lane(size, x)
        for x, has_axis in zip(operands, batched, strict=True)
    ]


def _in_every_lane(size: int, x: Operand) -> Operand:
    if not type_of(x).is_tape:
        return broadcast(x, (size, *x.shape))
    if isinstance(x, Var) or x["address"]:
        return map_rows(partial(_in_every_lane, size), x)
    return x.astype(batched_type(type_of(x), size).dtype)


def past_batch_axis(axes: Axes) -> Axes:
    return tuple(axis + 1 for axis in axes)


iota_p = Primitive("iota", single_pass(None, view=True))
iota_p.infer = lambda *, size: ArrayType((size,), np.dtype(np.int64))
iota_p.evaluate = lambda *, size: np.arange(size, dtype=np.int64)


def iota(shape: Shape, axis: int = 0) -> Operand:
    """Each element's position along `axis`. Unlike `np.arange`, it stays symbolic."""
    trailing = (1,) * (len(shape) - axis - 1)
    return broadcast(reshape(bind(iota_p, size=shape[axis]), (shape[axis], *trailing)), shape)


broadcast_p = linear_primitive("broadcast", replace(VIEW, implicit=True))
broadcast_p.evaluate = lambda x, *, shape: np.broadcast_to(x, shape)


def broadcast(x: Operand, shape: Shape) -> Operand:
    """Broadcast by NumPy's rules. The primitive itself keeps the rank."""
    if x.shape == shape:
        return x
    if not isinstance(x, Var):
        return np.broadcast_to(x, shape)
    padded = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return padded if padded.shape == shape else bind(broadcast_p, padded, shape=shape)


@broadcast_p.rule
def _broadcast_infer(x: ArrayType, *, shape: Shape) -> ArrayType:
    assert all(n in (1, m) for n, m in zip(x.shape, shape, strict=True)), (x, shape)
    return ArrayType(shape, x.dtype)


@broadcast_p.rule
def _broadcast_transpose(cotangent: Operand, x: Accumulator, *, shape: Shape) -> None:
    axes = tuple(axis for axis, n in enumerate(x.shape) if n != shape[axis])
    total = bind(Primitive.registry["reduce"], cotangent, op="add", axes=axes)
    x.add(reshape(total, x.shape))


@broadcast_p.rule
def _broadcast_batch(size: int, operands: list[Operand], _: Any, *, shape: Shape) -> Operand:
    return broadcast(operands[0], (size, *shape))


reshape_p = linear_primitive("reshape", replace(VIEW, implicit=True))
reshape_p.evaluate = lambda x, *, shape: x.reshape(shape)
reshape_p.transpose = lambda cotangent, x, *, shape: x.add(reshape(cotangent, x.shape))
reshape_p.batch = lambda size, operands, _, *, shape: reshape(operands[0], (size, *shape))


def reshape(x: Operand, shape: Shape) -> Operand:
    return x if x.shape == shape else bind(reshape_p, x, shape=shape)


@reshape_p.rule
def _reshape_infer(x: ArrayType, *, shape: Shape) -> ArrayType:
    assert x.size == math.prod(shape), (x, shape)
    return ArrayType(shape, x.dtype)


transpose_p = linear_primitive("transpose", VIEW)
transpose_p.infer = lambda x, *, axes: ArrayType(tuple(x.shape[axis] for axis in axes), x.dtype)
transpose_p.evaluate = lambda x, *, axes: x.transpose(axes)


def transpose(x: Operand, axes: Sequence[int]) -> Operand:
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else bind(transpose_p, x, axes=axes)


def moveaxis(x: Operand, source: int, destination: int) -> Operand:
    axes = list(range(x.ndim))
    axes.insert(destination, axes.pop(source))
    return transpose(x, axes)


@transpose_p.rule
def _transpose_transpose(cotangent: Operand, x: Accumulator, *, axes: Axes) -> None:
    x.add(transpose(cotangent, [axes.index(axis) for axis in range(len(axes))]))


@transpose_p.rule
def _transpose_batch(size: int, operands: list[Operand], _: Any, *, axes: Axes) -> Operand:
    return transpose(operands[0], (0, *past_batch_axis(axes)))
