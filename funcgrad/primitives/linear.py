"""The elementwise primitives that derivatives are made of: those that can be transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import ArrayType, Operand, Primitive, bind, has_derivative, type_of
from ..ir.dtypes import is_complex
from ..ir.traits import Linearity, Traits, bilinear, linear_in, linear_in_all, single_pass
from .accumulator import Accumulator
from .shape import or_zeros, with_batch_axis, zeros

Tangent = Operand | None


def elementwise(linear: Linearity | None = None, instructions: int = 1, **others: bool) -> Traits:
    return single_pass(linear, elementwise=True, instructions=instructions, **others)


def elementwise_primitive(
    name: str,
    evaluate: Callable[..., Any],
    traits: Traits,
    result_dtype: np.dtype[Any] | None = None,
) -> Primitive:
    """A primitive on operands of one shape. By default its result has the last one's dtype."""
    primitive = Primitive(name, traits)

    def infer(*types: ArrayType, **_: Any) -> ArrayType:
        assert all(type.shape == types[0].shape for type in types), (name, types)
        return types[-1] if result_dtype is None else ArrayType(types[0].shape, result_dtype)

    def batch(size: int, operands: list[Operand], batched: list[bool], **params: Any) -> Any:
        return bind(primitive, *with_batch_axis(size, operands, batched), **params)

    primitive.infer, primitive.evaluate, primitive.batch = infer, evaluate, batch
    return primitive


_ADDITIVE = elementwise(linear_in_all, takes_complex=True)


def add_tangents(*tangents: Tangent) -> Tangent:
    total = None
    for tangent in tangents:
        if tangent is not None:
            total = tangent if total is None else add(total, tangent)
    return total


add_p = elementwise_primitive("add", np.add, _ADDITIVE)
add_p.jvp = lambda primals, tangents: (add(*primals), add_tangents(*tangents))


def add(x: Operand, y: Operand) -> Operand:
    return bind(add_p, x, y)


@add_p.rule
def _add_transpose(cotangent: Operand, *operands: Operand | Accumulator) -> None:
    for operand in operands:
        if isinstance(operand, Accumulator):
            operand.add(cotangent)


negative_p = elementwise_primitive("negative", np.negative, _ADDITIVE)
negative_p.jvp = lambda primals, tangents: (negative(*primals), negative(*tangents))
negative_p.transpose = lambda cotangent, x: x.add(negative(cotangent))


def negative(x: Operand) -> Operand:
    return bind(negative_p, x)


subtract_p = elementwise_primitive("subtract", np.subtract, _ADDITIVE)


def subtract(x: Operand, y: Operand) -> Operand:
    return bind(subtract_p, x, y)


@subtract_p.rule
def _subtract_jvp(primals: list[Operand], tangents: list[Tangent]) -> tuple[Operand, Tangent]:
    dx, dy = tangents
    if dy is None:
        return subtract(*primals), dx
    return subtract(*primals), negative(dy) if dx is None else subtract(dx, dy)


@subtract_p.rule
def _subtract_transpose(
    cotangent: Operand, x: Operand | Accumulator, y: Operand | Accumulator
) -> None:
    if isinstance(x, Accumulator):
        x.add(cotangent)
    if isinstance(y, Accumulator):
        y.value = negative(cotangent) if y.value is None else subtract(y.value, cotangent)


def multiply_absorbing(x: Any, y: Any) -> Any:
    """`x * y`, where zero times anything, infinity and NaN too, is zero."""
    product = np.multiply(x, y)
    if not np.isnan(product).any():
        return product
    if not is_complex(product.dtype):
        return np.where((x == 0) | (y == 0), product.dtype.type(0), product)
    by_parts = np.empty_like(product)
    by_parts.real = multiply_absorbing(x.real, y.real) - multiply_absorbing(x.imag, y.imag)
    by_parts.imag = multiply_absorbing(x.real, y.imag) + multiply_absorbing(x.imag, y.real)
    return by_parts


scale_p = elementwise_primitive(
    "scale", multiply_absorbing, elementwise(bilinear, takes_complex=True)
)


def scale(x: Operand, y: Operand) -> Operand:
    """The product of derivative arithmetic, in which zero times anything is zero."""
    return bind(scale_p, x, y)


def bilinear_tangent(
    product: Callable[[Operand, Operand], Operand], primals: list[Operand], tangents: list[Tangent]
) -> Tangent:
    (x, y), (dx, dy) = primals, tangents
    return add_tangents(
        None if dx is None else product(dx, y), None if dy is None else product(x, dy)
    )


@scale_p.rule
def _scale_jvp(primals: list[Operand], tangents: list[Tangent]) -> tuple[Operand, Tangent]:
    return scale(*primals), bilinear_tangent(scale, primals, tangents)


@scale_p.rule
def _scale_transpose(cotangent: Operand, x: Any, y: Any) -> None:
    linear, factor = (x, y) if isinstance(x, Accumulator) else (y, x)
    linear.add(scale(cotangent, factor))


_SELECT = elementwise(linear_in(1, 2), selects=True, takes_complex=True)

select_p = elementwise_primitive("select", np.where, _SELECT)


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
    return bind(select_p, condition, if_true, if_false)


@select_p.rule
def _select_jvp(primals: list[Operand], tangents: list[Tangent]) -> tuple[Operand, Tangent]:
    result = select(*primals)
    if_true, if_false = (or_zeros(tangent, type_of(result)) for tangent in tangents[1:])
    return result, select(primals[0], if_true, if_false)


@select_p.rule
def _select_transpose(cotangent: Operand, condition: Operand, if_true: Any, if_false: Any) -> None:
    nothing = zeros(type_of(cotangent))
    if isinstance(if_true, Accumulator):
        if_true.add(select(condition, cotangent, nothing))
    if isinstance(if_false, Accumulator):
        if_false.add(select(condition, nothing, cotangent))


_CAST = elementwise(
    lambda equation, _: has_derivative(equation.params["dtype"]), implicit=True, takes_complex=True
)


def _cast(x: Any, *, dtype: np.dtype[Any]) -> Any:
    """`astype`, without the warning about an imaginary part, which tracing has given."""
    return (x if dtype.kind in "bc" else x.real).astype(dtype)


convert_p = elementwise_primitive("convert", _cast, _CAST)
convert_p.infer = lambda x, *, dtype: ArrayType(x.shape, dtype)
convert_p.transpose = lambda cotangent, x, *, dtype: x.add(convert(cotangent, x.dtype))


def convert(x: Operand, dtype: Any) -> Operand:
    return x if x.dtype == dtype else bind(convert_p, x, dtype=np.dtype(dtype))


@convert_p.rule
def _convert_jvp(
    primals: list[Operand], tangents: list[Operand], *, dtype: np.dtype[Any]
) -> tuple[Operand, Tangent]:
    result = convert(primals[0], dtype)
    return result, convert(tangents[0], dtype) if has_derivative(dtype) else None


stop_gradient_p = elementwise_primitive(
    "stop_gradient", lambda x, **_: x, elementwise(identity=True, takes_complex=True)
)
"""If `declared`, its operand counts as a constant. Else it is only kept out of the chain rule."""

stop_gradient_p.jvp = lambda xs, _, **params: (bind(stop_gradient_p, *xs, **params), None)


def stop_gradient(x: Operand) -> Operand:
    return bind(stop_gradient_p, x)
