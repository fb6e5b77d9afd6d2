"""What the linear-algebra primitives and their rules are written with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir import ArrayType, Equation, Operand, Primitive, bind, type_of
from ...ir.dims import Shape
from ...ir.dtypes import is_complex
from ...ir.traits import Traits, linear_in
from ..complex_parts import conjugate, from_parts, imag, real
from ..contraction import contract
from ..elementwise import Term, where
from ..linear import scale, subtract
from ..reductions import reduce
from ..shape import broadcast, iota, moveaxis, reshape, with_batch_axis, zeros
from ..slicing import slice_along

INT32 = np.dtype(np.int32)


def transposed(a: Operand) -> Operand:
    return moveaxis(a, a.ndim - 1, a.ndim - 2)


def adjoint(a: Operand) -> Operand:
    return conjugate(transposed(a))


def product(*matrices: Operand) -> Operand:
    """The matrix product, from the left, in which zero times anything is zero."""
    batch = range(matrices[0].ndim - 2)
    spec = [(*batch, *pair) for pair in ("ik", "kj", "ij")]
    return functools.reduce(lambda x, y: contract(x, y, spec, absorbing=True), matrices)


def inner(x: Operand, y: Operand) -> Operand:
    """The sum of the elementwise products of each pair of matrices."""
    return reduce(scale(x, y), "add", (x.ndim - 2, x.ndim - 1))


def positions(shape: Shape) -> tuple[Any, Any]:
    """Each element's row and column, as terms."""
    return Term(iota(shape, len(shape) - 2)), Term(iota(shape, len(shape) - 1))


def identity(type: ArrayType) -> Operand:
    row, column = positions(type.shape)
    return where(row == column, 1, 0, like=Term(zeros(type))).operand


def diagonal(a: Operand) -> Operand:
    """The diagonal of a square matrix. Adding -0.0 changes nothing, so it compiles to nothing."""
    row, column = positions(a.shape)
    return reduce(where(row == column, Term(a), -0.0).operand, "add", (a.ndim - 1,))


def triangle(a: Operand, *, lower: bool, strict: bool = False) -> Operand:
    """One triangle, with zeros for the rest. A `strict` one leaves the diagonal out."""
    row, column = positions(a.shape)[:: 1 if lower else -1]
    return where(row > column if strict else row >= column, Term(a), 0).operand


def mirrored(a: Operand, *, lower: bool) -> Operand:
    """The symmetric matrix that one triangle stands for."""
    row, column = positions(a.shape)[:: 1 if lower else -1]
    return where(row >= column, Term(a), Term(transposed(a))).operand


def hermitian(a: Operand, *, lower: bool) -> Operand:
    """The Hermitian matrix that one triangle stands for. Its diagonal is taken to be real."""
    if not is_complex(a.dtype):
        return mirrored(a, lower=lower)
    part = triangle(imag(a), lower=lower, strict=True)
    return from_parts(mirrored(real(a), lower=lower), subtract(part, transposed(part)))


def rows(a: Operand, chosen: range) -> Operand:
    return slice_along(a, a.ndim - 2, chosen)


def columns(a: Operand, chosen: range) -> Operand:
    return slice_along(a, a.ndim - 1, chosen)


def as_rows(vector: Operand, shape: Shape) -> Operand:
    """Matrices each of whose rows is the vector."""
    return broadcast(reshape(vector, (*shape[:-2], 1, shape[-1])), shape)


def as_columns(vector: Operand, shape: Shape) -> Operand:
    """Matrices each of whose columns is the vector."""
    return broadcast(reshape(vector, (*shape[:-1], 1)), shape)


def as_elements(number: Operand, shape: Shape) -> Operand:
    """Matrices each of whose elements is the number."""
    return broadcast(reshape(number, (*shape[:-2], 1, 1)), shape)


def for_each(
    function: Callable[..., Sequence[Any]], types: Sequence[ArrayType], *stacks: Any
) -> list[Any]:
    """Evaluate a function of single matrices along the leading axes of the first stack."""
    results = [np.empty(*type) for type in types]
    for index in np.ndindex(stacks[0].shape[:-2]):
        for result, value in zip(results, function(*(x[index] for x in stacks)), strict=True):
            result[index] = value
    return results


def _eliminations(equation: Equation) -> float:
    """Factorisations and solves pass over a matrix once for each of its rows."""
    return sum(x.size * max(x.shape[-2:], default=1) for x in equation.operands)


CUBIC = Traits(cost=_eliminations, linear=None, speculatable=False, takes_complex=True)


def factorisation(name: str, traits: Traits = CUBIC) -> Primitive:
    """A primitive that gives several factors of each matrix in a stack."""
    primitive = Primitive(name, traits, multiple_results=True)

    def batch(size: int, operands: list[Operand], _: Any, **params: Any) -> Any:
        factors = factorise(primitive, operands[0], **params)
        return factors, [True] * len(factors)

    primitive.batch = batch
    return primitive


def factorise(primitive: Primitive, a: Operand, **params: Any) -> list[Operand]:
    """Bind a factorisation. Those of empty matrices are known, so no rule meets one."""
    if a.size:
        return bind(primitive, a, **params)
    return [
        identity(type) if type.ndim == a.ndim else zeros(type)
        for type in primitive.infer(type_of(a), **params)
    ]


def acting_on_columns(name: str, last_operand: int) -> Primitive:
    """A primitive that maps each column of its last operand by what the others describe."""
    primitive = Primitive(name, replace(CUBIC, linear=linear_in(last_operand), matrixwise=True))

    def batch(size: int, operands: list[Operand], batched: list[bool], **params: Any) -> Operand:
        if any(batched[:-1]):
            return bind(primitive, *with_batch_axis(size, operands, batched), **params)
        *others, b = operands  # lanes that share their matrix are only more columns
        last = b.ndim - 1
        lanes = moveaxis(b, 0, last)
        merged = reshape(lanes, (*b.shape[1:-1], b.shape[-1] * size))
        return moveaxis(reshape(bind(primitive, *others, merged, **params), lanes.shape), last, 0)

    primitive.infer = lambda *types, **params: types[-1]
    primitive.batch = batch
    return primitive
