"""Sparse Jacobians and Hessians, as users call them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ... import tree
from ...ir import (
    ArrayType,
    Operand,
    Program,
    TracingError,
    current_source,
    current_trace,
    evaluate,
    prune,
    record,
    type_of,
)
from ...tracing import from_operand
from ...tracing.sparse import Layout, SameContents
from ..jit import jit
from ..point import ArgNums, Point
from ..transformed import Function, Wrapper, name_of
from .graph import TooDenseError
from .plan import Plan, fill, make_plan, pullback


def sparse_jacobian(fun: Function, argnums: ArgNums = 0) -> Function:
    """The Jacobian as a `scipy.sparse.csr_array`, whose pattern holds at every input.

    It has a row for each number of the result and a column for each of the argument, in the order
    of `tree.ravel`. The first call finds the pattern and compiles; later ones only fill it in.

    >>> sparse_jacobian(lambda x: x[1:] * x[:-1])(np.array([1.0, 2.0, 3.0])).toarray()
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    return _SparseDerivative(sparse_jacobian, fun, argnums)


def sparse_hessian(fun: Function, argnums: ArgNums = 0) -> Function:
    """Like `sparse_jacobian`, for the second derivatives of a scalar. Both triangles are stored.

    >>> sparse_hessian(lambda x: np.sum(x**3))(np.array([1.0, 2.0])).toarray()
    array([[ 6.,  0.],
           [ 0., 12.]])
    """
    return _SparseDerivative(sparse_hessian, fun, argnums)


class _SparseDerivative(Wrapper):
    """Called alone, it goes through `jit`, which keeps the pattern and knows when it is stale."""

    def __init__(self, transform: Function, fun: Function, argnums: ArgNums) -> None:
        super().__init__(transform, fun, argnums=argnums)
        self._matrix = functools.partial(_matrix, fun, argnums, transform is sparse_hessian)

        def thawed(*args: Any, **kwargs: Any) -> Any:
            return self._matrix(*tree.map(_thaw, (args, kwargs)))

        thawed.__name__ = repr(self)
        self._jitted = jit(thawed)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None:
            return self._matrix(args, kwargs)
        if any(map(_may_index, tree.leaves((args, kwargs)))):
            args, kwargs = tree.map(_freeze, (args, kwargs))
        return self._jitted(*args, **kwargs)


def _may_index(leaf: Any) -> bool:
    """Whether an argument is an array of indices or a mask, on which the pattern may depend."""
    return type(leaf) is np.ndarray and leaf.ndim > 0 and leaf.dtype.kind in "biu"


def _freeze(leaf: Any) -> Any:
    return SameContents(leaf) if _may_index(leaf) else leaf


def _thaw(leaf: Any) -> Any:
    return leaf.array if isinstance(leaf, SameContents) else leaf


def _matrix(
    fun: Function, argnums: ArgNums, second: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    function, operands, plan = planned(fun, argnums, second, args, kwargs)
    entries = from_operand(fill(function, operands, plan.colouring), fresh=True)
    return Layout(plan.pattern).holding(entries)


def planned(
    fun: Function, argnums: ArgNums, second: bool, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Program, list[Operand], Plan]:
    """The function of a vector whose Jacobian is wanted, its operands, and how to compute that."""
    point = Point(fun, args, kwargs, argnums, has_aux=False)
    function, operands = _on_vectors(point)
    symmetric = second and not _has_custom_rule(function)
    if second:
        if [type.shape for type in point.staged.result_types] != [()]:
            raise TracingError(
                f"{current_source()}: sparse_hessian needs a scalar, but {name_of(fun)} returned "
                f"{', '.join(map(str, point.staged.result_types)) or 'no array'}. Sum it, or use "
                "sparse_jacobian for its first derivatives."
            )
        function = _gradient(function)
    try:
        return function, operands, make_plan(function, symmetric=symmetric)
    except TooDenseError as reason:
        name = "Hessian" if second else "Jacobian"
        raise ValueError(
            f"{current_source()}: the {function.outputs[0].size} x {operands[-1].size} {name} of "
            f"{name_of(fun)} is too dense to be sparse: {reason}. Look for a sum, a solve or a "
            "traced index that ties every input to every output, and close over index arrays "
            f"that never change. Otherwise use {name.lower()}, or products by "
            f"{'hvp' if second else 'jvp and vjp'}."
        ) from None


def _joined(arrays: Sequence[Operand], dtype: np.dtype[Any]) -> Operand:
    pieces = [p.reshape(p.convert(x, dtype), (x.size,)) for x in arrays]
    return p.concatenate(pieces, 0) if pieces else np.zeros(0, dtype)


def _on_vectors(point: Point) -> tuple[Program, list[Operand]]:
    """The program `(captured, all arguments as a vector) -> all results as a vector`."""
    staged, count = point.staged, len(point.staged.captured)
    floats = [x.dtype for x in (*point.types, *staged.result_types) if x.dtype.kind == "f"]
    dtype = np.result_type(np.float32, *floats)
    operands = [*point.operands[:count], _joined(point.operands[count:], dtype)]

    def flat(*inputs: Operand) -> list[Operand]:
        arguments, stop = list(inputs[:count]), 0
        for type in point.types:
            piece = p.slice_along(inputs[-1], 0, range(stop, stop := stop + type.size))
            arguments.append(p.convert(p.reshape(piece, type.shape), type.dtype))
        return [_joined(evaluate(staged.program, arguments), dtype)]

    return record(flat, map(type_of, operands)), operands


def _gradient(function: Program) -> Program:
    backward, one = pullback(function), p.full(ArrayType((1,), function.outputs[0].dtype), 1)
    return prune(record(lambda *inputs: evaluate(backward, [*inputs, one]), function.input_types))


def _has_custom_rule(program: Program) -> bool:
    """Such a rule need not be the derivative of anything, so its own may lack symmetry."""
    return any(
        each.primitive.name.startswith("custom_") or any(map(_has_custom_rule, each.subprograms()))
        for each in program.equations
    )
