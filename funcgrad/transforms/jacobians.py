"""Full Jacobians and Hessians: a linear map, batched over a basis."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..autodiff import batch_program, transpose_program
from ..autodiff.custom import ForwardModeError, require_forward_mode
from ..autodiff.flags import spread
from ..ir import ArrayType, Operand, Program, TracingError, evaluate
from ..primitives import (
    Term,
    convert,
    full,
    iota,
    moveaxis,
    reshape,
    select,
    slice_along,
    with_batch_axis,
    zeros,
)
from .point import ArgNums, Point, tangent_type
from .transformed import Function, Transformed

Blocks = list[list[Operand]]
"""The derivative of each array of the result by each array of the arguments."""

Mode = Callable[[Point], tuple[list[Operand], Blocks]]


def jacfwd(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The Jacobian by forward mode, which suits functions with few inputs.

    It nests as the result does, and inside that as the argument. Each block has the axes of its
    output and then those of its input. With `has_aux`, the result is `(jacobian, aux)`.

    >>> jacfwd(lambda t: t * np.array([1.0, 2.0, 3.0]))(5.0)
    array([1., 2., 3.])
    """
    return Transformed(jacfwd, _jacobian_by(_forward), fun, argnums=argnums, has_aux=has_aux)


def jacrev(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """Like `jacfwd`, by reverse mode, which suits functions with few outputs.

    >>> jacrev(lambda x: x[:2] * x[2])(np.array([1.0, 2.0, 3.0]))
    array([[3., 0., 1.],
           [0., 3., 2.]])
    """
    return Transformed(jacrev, _jacobian_by(_reverse), fun, argnums=argnums, has_aux=has_aux)


def jacobian(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """Like `jacfwd` and `jacrev`, by the cheaper of the modes that `fun` supports.

    Where an input and an output differ in precision, their block has the higher one.

    >>> jacobian(lambda x: x**2)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """
    return Transformed(jacobian, _jacobian_by(_cheaper), fun, argnums=argnums, has_aux=has_aux)


def hessian(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The second derivatives, as `jacfwd(jacrev(fun))` gives them.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 2.0]))
    array([[4., 2.],
           [2., 0.]])
    """
    return Transformed(hessian, _hessian, fun, argnums=argnums, has_aux=has_aux)


def _hessian(fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> Any:
    try:
        return jacfwd(jacrev(fun, **options), **options)(*args, **kwargs)
    except ForwardModeError:
        return jacrev(jacrev(fun, **options), **options)(*args, **kwargs)


def _jacobian_by(mode: Mode) -> Function:
    def apply(*call: Any, argnums: ArgNums, has_aux: bool) -> Any:
        fun, args, kwargs = call
        point = Point(fun, args, kwargs, argnums, has_aux=has_aux)
        outputs, blocks = mode(point)
        nested = point.staged.result.fill(map(point.template.results, blocks))
        return (nested, *point.staged.extras(outputs)) if has_aux else nested

    return apply


def _forward(point: Point) -> tuple[list[Operand], Blocks]:
    require_forward_mode(point.jvp.program)
    outputs, slopes = _apply_to_basis(
        point.jvp.program, point.operands, point.types, point.output_count
    )
    blocks = []
    for y, columns in zip(point.staged.result_types, spread(slopes, point.live), strict=True):
        blocks.append(
            [
                _block(None if columns is None else moveaxis(columns[k], 0, y.ndim), y, x, y)
                for k, x in enumerate(point.types)
            ]
        )
    return outputs, blocks


def _reverse(point: Point) -> tuple[list[Operand], Blocks]:
    split, types = point.split, point.staged.result_types
    seeds = list(itertools.compress(types, point.live))
    linear = (False,) * len(split.residual_positions) + (True,) * len(point.types)
    transposed = transpose_program(split.linear, linear, (True,) * len(seeds))
    outputs, residuals = point.forward()
    sums = spread(_apply_to_basis(transposed.program, residuals, seeds, 0)[1], transposed.live)
    return outputs, [
        [
            _block(None if k is None or rows is None else rows[k], y, x, x)
            for x, rows in zip(point.types, sums, strict=True)
        ]
        for y, k in zip(types, spread(range(len(seeds)), point.live), strict=True)
    ]


def _cheaper(point: Point) -> tuple[list[Operand], Blocks]:
    types = point.staged.result_types
    rows = sum(y.size for y in itertools.compress(types, point.live))
    columns = sum(x.size for x in point.types)
    first, second = (_forward, _reverse) if columns <= rows else (_reverse, _forward)
    try:
        outputs, blocks = first(point)
    except TracingError:  # an operation lacks a rule for that mode
        outputs, blocks = second(point)
    return outputs, [
        [
            convert(block, np.promote_types(tangent_type(y).dtype, x.dtype))
            for x, block in zip(point.types, row, strict=True)
        ]
        for y, row in zip(types, blocks, strict=True)
    ]


def _block(entries: Operand | None, y: ArrayType, x: ArrayType, like: ArrayType) -> Operand:
    shape = y.shape + x.shape
    if entries is None:
        return zeros(ArrayType(shape, tangent_type(like).dtype))
    return reshape(entries, shape)


def _apply_to_basis(
    program: Program, known: list[Operand], types: list[ArrayType], primal_count: int
) -> tuple[list[Operand], Blocks]:
    """Run a program on `known` and on every unit vector of the arrays of `types` together.

    Gives its first `primal_count` outputs as they are. Each other output comes in one part for
    each of `types`, whose leading axis runs over that array's elements.
    """
    starts = [0, *itertools.accumulate(type.size for type in types)]
    size = starts[-1]
    basis = [_unit_vectors(size, start, type) for start, type in zip(starts, types, strict=False)]
    batched = batch_program(program, size, (False,) * len(known) + (True,) * len(basis))
    outputs = evaluate(batched.program, known + basis)
    images = with_batch_axis(size, outputs[primal_count:], batched.batched[primal_count:])
    parts = [range(*bounds) for bounds in itertools.pairwise(starts)]
    return outputs[:primal_count], [[slice_along(y, 0, part) for part in parts] for y in images]


def _unit_vectors(size: int, start: int, type: ArrayType) -> Operand:
    """The identity's columns from `start` on, as a formula that the compiler need not store."""
    flat = ArrayType((size, type.size), type.dtype)
    rows, columns = Term(iota(flat.shape, 0)), Term(iota(flat.shape, 1))
    diagonal = rows == (columns + start if start else columns)
    return reshape(select(diagonal.operand, full(flat, 1), zeros(flat)), (size, *type.shape))
