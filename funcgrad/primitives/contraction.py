"""Sums of products of two arrays: matmul, dot and each step of an einsum."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..ir import ArrayType, Equation, Operand, Primitive, bind
from ..ir.dtypes import sum_dtype
from ..ir.traits import Traits, bilinear
from .accumulator import Accumulator
from .linear import Tangent, bilinear_tangent, multiply_absorbing

Labels = tuple[int, ...]
Spec = tuple[Labels, Labels, Labels]
"""The labels of the axes of both operands and of the result, as in einsum.

No array repeats a label, and each label is in at least two of the three.
"""

_REDO_ELEMENTS = 2**20  # bounds the memory of repairing NaN entries
_STRETCH = 2048


def _products(equation: Equation) -> float:
    return math.prod(label_extents(equation.params["spec"], *equation.operands).values())


_TRAITS = Traits(cost=_products, linear=bilinear, speculatable=True, takes_complex=True)

contract_p = Primitive("contract", _TRAITS)


def contract(
    x: Operand, y: Operand, spec: Sequence[Sequence[Hashable]], *, absorbing: bool = False
) -> Operand:
    """Contract by any hashable labels. With `absorbing`, zero times anything is zero."""
    numbers: dict[Hashable, int] = {}
    numbered = tuple(tuple(numbers.setdefault(k, len(numbers)) for k in part) for part in spec)
    return bind(contract_p, x, y, spec=numbered, absorbing=absorbing)


def label_groups(spec: Spec) -> tuple[list[int], list[int], list[int], list[int]]:
    """The labels as a stack of matrix products has them: batch, row, summed and column."""
    left, right, out = spec
    return (
        [label for label in out if label in left and label in right],
        [label for label in out if label not in right],
        [label for label in left if label not in out],
        [label for label in out if label not in left],
    )


def label_extents(spec: Spec, x: Any, y: Any) -> dict[int, int]:
    return dict(zip(spec[0] + spec[1], x.shape + y.shape, strict=True))


@contract_p.rule
def _contract_infer(x: ArrayType, y: ArrayType, *, spec: Spec, absorbing: bool) -> ArrayType:
    extents = label_extents(spec, x, y)
    assert x == (tuple(extents[label] for label in spec[0]), y.dtype), (x, y, spec)
    return ArrayType(tuple(extents[label] for label in spec[2]), x.dtype)


def _matmul(x: Any, y: Any) -> Any:
    """`x @ y`, in stretches if it is long: for thin matrices, BLAS adds term after term."""
    length = x.shape[-1]
    wide = sum_dtype(x.dtype, length)
    if wide == x.dtype:
        return x @ y
    total = np.zeros((*x.shape[:-1], y.shape[-1]), wide)
    for start in range(0, length, _STRETCH):
        total += x[..., start : start + _STRETCH] @ y[..., start : start + _STRETCH, :]
    return total.astype(x.dtype)


@contract_p.rule
def _contract_evaluate(x: Any, y: Any, *, spec: Spec, absorbing: bool) -> Any:
    extents = label_extents(spec, x, y)
    batch, rows, summed, columns = label_groups(spec)

    def stacked(array: Any, labels: Labels, *groups: list[int]) -> Any:
        order = [labels.index(label) for group in groups for label in group]
        shape = [math.prod(extents[label] for label in group) for group in groups]
        return array.transpose(order).reshape(shape)

    x, y = stacked(x, spec[0], batch, rows, summed), stacked(y, spec[1], batch, summed, columns)
    product = _matmul(x, y)
    if absorbing and np.isnan(product).any():
        spoiled = np.argwhere(np.isnan(product))
        step = max(1, _REDO_ELEMENTS // x.shape[2])
        for start in range(0, len(spoiled), step):
            b, i, j = spoiled[start : start + step].T
            product[b, i, j] = multiply_absorbing(x[b, i, :], y[b, :, j]).sum(axis=1)
    labels = batch + rows + columns
    product = product.reshape([extents[label] for label in labels])
    return product.transpose([labels.index(label) for label in spec[2]])


@contract_p.rule
def _contract_jvp(
    primals: list[Operand], tangents: list[Tangent], *, spec: Spec, absorbing: bool
) -> tuple[Operand, Tangent]:
    def product(x: Operand, y: Operand) -> Operand:
        return contract(x, y, spec, absorbing=True)

    result = contract(primals[0], primals[1], spec, absorbing=absorbing)
    return result, bilinear_tangent(product, primals, tangents)


@contract_p.rule
def _contract_transpose(cotangent: Operand, x: Any, y: Any, *, spec: Spec, absorbing: bool) -> None:
    left, right, out = spec
    if isinstance(x, Accumulator):
        x.add(contract(cotangent, y, (out, right, left), absorbing=True))
    else:
        y.add(contract(x, cotangent, (left, out, right), absorbing=True))


@contract_p.rule
def _contract_batch(
    size: int, operands: list[Operand], batched: list[bool], *, spec: Spec, absorbing: bool
) -> Operand:
    flags = (*batched, True)
    extended = [("batch", *part) if flag else part for part, flag in zip(spec, flags, strict=True)]
    return contract(operands[0], operands[1], extended, absorbing=absorbing)
