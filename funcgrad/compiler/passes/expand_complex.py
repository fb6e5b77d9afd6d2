"""Rewrites a program to have no complex value, so that fusion, vectors and emission stay real."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...control import Steps, scan
from ...ir import (
    ArrayType,
    Equation,
    Operand,
    Primitive,
    Program,
    bind,
    interpret,
    memoized,
    rebind,
    record,
    type_of,
)
from ...ir.dims import Axes, tape_of, without_axes
from ...ir.dtypes import element_dtype, is_complex, real_dtype
from ...primitives import Term
from ...primitives.complex_functions import HOLOMORPHIC
from ...primitives.complex_parts import complex_p, conjugate_p, imag_p, real_p
from ...primitives.contraction import contract_p
from ...primitives.indexing import scatter_p
from ...primitives.linalg.cholesky import cholesky_p
from ...primitives.linalg.lu import FROM_FACTORS
from ...primitives.linalg.matrices import triangle
from ...primitives.linalg.phases import unknown_turn_p
from ...primitives.linalg.spectral import pseudoinverse_p
from ...primitives.linalg.triangular import triangular_solve_p
from ...primitives.linear import convert_p, scale_p
from ...primitives.reductions import accumulate_p, reduce_p
from ...primitives.slicing import update_p
from .complex_formulas import FORMULAS, Formula
from .complex_linalg import absorbing_solve
from .complex_values import Complex, Value, call_packed, from_packed, packed, packed_type

Rule = Callable[..., Any]
"""`rule(equation, *values)` gives the value of the equation's result, or a list of them."""

_LONGEST_WRITTEN_OUT = 16


@memoized
def has_complex(program: Program) -> bool:
    operands = (x for each in program.equations for x in (*each.operands, *each.outputs))
    inner = (x for each in program.equations for x in each.subprograms())
    ends = (*program.inputs, *program.outputs)
    dtypes = {element_dtype(x.dtype) for x in (*ends, *operands)}
    return any(map(is_complex, dtypes)) or any(map(has_complex, inner))


@memoized
def expand_complex(program: Program) -> Program:
    """The same program, whose complex inputs and outputs are packed. It must hold no calls."""

    def expanded(*inputs: Operand) -> list[Operand]:
        return list(map(packed, _expanded(program, from_packed(inputs, program.input_types))))

    return record(expanded, map(_retyped, program.input_types))


def _retyped(type: ArrayType) -> ArrayType:
    return tape_of(_retyped(type.row)) if type.is_tape else packed_type(type)


def _expanded(program: Program, values: Sequence[Value]) -> list[Value]:
    return interpret(program, values, _expand, _constant)


def _constant(x: np.ndarray[Any, Any]) -> Value:
    if type_of(x).is_tape:  # its rows are in C order, and so are packed already
        return x.astype(_retyped(type_of(x)).dtype)
    return Complex.constant(x) if is_complex(x.dtype) else x


def _expand(equation: Equation, values: list[Value]) -> Sequence[Value]:
    primitive = equation.primitive
    if next(equation.subprograms(), None) is not None:
        return _on_packed(equation, values)
    if not any(is_complex(x.dtype) for x in (*equation.operands, *equation.outputs)):
        return rebind(equation, list(map(packed, values)))
    if primitive in _RULES:
        result = _RULES[primitive](equation, *values)
        return result if primitive.multiple_results else [result]
    traits, positions = primitive.traits, {k for k, x in enumerate(values) if type(x) is Complex}
    if traits.linear and traits.linear(equation, positions) and not traits.library:
        return _on_parts(equation, values)
    return call_packed(equation, values)


def _on_packed(equation: Equation, values: Sequence[Value]) -> list[Value]:
    """For a primitive that only passes values on, to its programs or to its results."""
    params = {name: _packed_param(param) for name, param in equation.params.items()}
    results = rebind(equation._replace(params=params), list(map(packed, values)))
    return from_packed(results, [y.type for y in equation.outputs])


def _packed_param(param: Any) -> Any:
    if isinstance(param, Program):
        return expand_complex(param) if has_complex(param) else param
    if isinstance(param, ArrayType):
        return packed_type(param)
    return tuple(map(_packed_param, param)) if type(param) is tuple else param


def _on_parts(equation: Equation, values: Sequence[Value]) -> list[Value]:
    """For a linear primitive with real coefficients, which treats both parts alike."""
    halves = (
        rebind(equation, [x.parts[k] if isinstance(x, Complex) else x for x in values])
        for k in range(2)
    )
    return [Complex(parts=parts) for parts in zip(*halves, strict=True)]


def _decomposed(equation: Equation, function: Callable[..., Operand], *values: Value) -> Value:
    """The value of a function that gives the equation's result by other primitives."""
    types = [ArrayType(x.shape, x.dtype) for x in equation.operands]
    return _expanded(record(lambda *operands: [function(*operands)], types), values)[0]


def _by_formula(formula: Formula) -> Rule:
    def rule(_: Equation, *values: Complex) -> Value:
        terms = formula(*(Term(part) for z in values for part in z.parts))
        return Complex(parts=[term.operand for term in terms])

    return rule


def _bilinear(equation: Equation, z: Complex, w: Complex) -> Value:
    def product(x: Operand, y: Operand) -> Operand:
        return bind(equation.primitive, x, y, **equation.params)

    (a, b), (c, d) = z.parts, w.parts
    return Complex(
        parts=[p.subtract(product(a, c), product(b, d)), p.add(product(a, d), product(b, c))]
    )


def _convert(equation: Equation, z: Value) -> Value:
    dtype = equation.params["dtype"]
    if not isinstance(z, Complex):
        x = p.convert(z, real_dtype(dtype))
        return Complex(parts=[x, p.zeros(ArrayType(x.shape, x.dtype))])
    if is_complex(dtype):
        return Complex(parts=[p.convert(part, real_dtype(dtype)) for part in z.parts])
    re, im = map(Term, z.parts)
    return ((re != 0) | (im != 0)).operand if dtype.kind == "b" else p.convert(re.operand, dtype)


def _in_place(equation: Equation, base: Complex, *others: Value) -> Value:
    """Write into a packed array as it is: splitting it would copy all of it."""
    if not base.was_packed:
        return _on_parts(equation, [base, *others])[0]
    params = dict(equation.params)
    if "window" in params:
        params["window"] += (range(2),)
    return _on_packed(equation._replace(params=params), [base, *others])[0]


def _running_products(rows: Operand) -> tuple[Operand, Operand]:
    """The product along the first axis, in order, and the products so far."""
    first, *rest = (p.slice_along(rows, 0, part) for part in (range(1), range(1, rows.shape[0])))
    if rows.shape[0] <= _LONGEST_WRITTEN_OUT:
        products = [first]
        for k in range(1, rows.shape[0]):
            row = p.slice_along(rows, 0, range(k, k + 1))
            products.append((Term(products[-1]) * Term(row)).operand)
        return products[-1], p.concatenate(products, 0)
    last, later = scan(
        lambda carry, row: [(Term(carry[0]) * Term(row[0])).operand] * 2,
        [p.reshape(first, rows.shape[1:])],
        rest,
        Steps.fixed(rows.shape[0] - 1),
    )
    return last, p.concatenate([first, later], 0)


def _product(x: Operand, *, axes: Axes, **_: Any) -> Operand:
    kept = without_axes(x.shape, axes)
    if not x.size:
        return p.full(ArrayType(kept, x.dtype), 1)
    rows = p.transpose(x, [*axes, *without_axes(range(x.ndim), axes)])
    length = x.size // int(np.prod(kept, dtype=int))
    return p.reshape(_running_products(p.reshape(rows, (length, *kept)))[0], kept)


def _cumulative_product(x: Operand, *, axis: int, **_: Any) -> Operand:
    return p.moveaxis(_running_products(p.moveaxis(x, axis, 0))[1], 0, axis)


def _fold(product: Callable[..., Operand]) -> Rule:
    def rule(equation: Equation, z: Complex) -> Value:
        if equation.params["op"] == "add":
            return _on_parts(equation, [z])[0]
        return _decomposed(equation, lambda x: product(x, **equation.params), z)

    return rule


def _from_factors(equation: Equation, *values: Value) -> Value:
    compute = FROM_FACTORS[equation.primitive]
    return _decomposed(equation, lambda _, *rest: compute(*rest, **equation.params), *values)


def _triangular_solve(equation: Equation, a: Value, b: Value) -> Value:
    if not equation.params["absorbing"]:
        return call_packed(equation, [a, b])[0]
    return _decomposed(equation, functools.partial(absorbing_solve, **equation.params), a, b)


def _cholesky(equation: Equation, a: Value) -> list[Value]:
    (factor,) = call_packed(equation, [a])
    return [_decomposed(equation, functools.partial(triangle, lower=True), factor)]


_RULES: dict[Primitive, Rule] = {
    **{HOLOMORPHIC[ufunc]: _by_formula(formula) for ufunc, formula in FORMULAS.items()},
    real_p: lambda _, z: z.parts[0],
    imag_p: lambda _, z: z.parts[1],
    conjugate_p: lambda _, z: Complex(parts=[z.parts[0], p.negative(z.parts[1])]),
    complex_p: lambda _, x, y: Complex(parts=[x, y]),
    convert_p: _convert,
    scale_p: _bilinear,
    contract_p: _bilinear,
    unknown_turn_p: lambda equation, *_: Complex.constant(p.zeros(equation.outputs[0].type)),
    pseudoinverse_p: lambda _, a, value: value,
    triangular_solve_p: _triangular_solve,
    cholesky_p: _cholesky,
    **dict.fromkeys(FROM_FACTORS, _from_factors),
    update_p: _in_place,
    scatter_p: _in_place,
    reduce_p: _fold(_product),
    accumulate_p: _fold(_cumulative_product),
}
