"""Sparse Jacobians and Hessians, as users call them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..control.callback import callback_p
from ..control.fingerprint import fingerprint
from ..frontend.staging.boundary import separate, to_input, to_result
from ..frontend.staging.linearization import ArgNums, Linearization
from ..frontend.staging.transformed import Function, Wrapper
from ..frontend.tracer import from_operand, is_weak
from ..frontend.tracer.sparse import Layout, holding
from ..frontend.tracer.state import state
from ..ir import (
    ArrayType,
    Operand,
    Program,
    Trace,
    TracingError,
    current_source,
    current_trace,
    evaluate,
    has_derivative,
    prune,
    record,
    type_of,
)
from ..ir.dtypes import is_complex
from ..runtime.call import call
from ..sparsity.colouring import Colouring
from ..sparsity.graph import TooDenseError
from ..sparsity.plan import fill, make_plan, pullback, pushforward

_Problem = tuple[Program, list[Operand], bool]
"""A function of a vector, its operands, and whether the Jacobian that is wanted is symmetric."""

_MOST_KEPT = 8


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


class _Prepared(NamedTuple):
    layout: Layout
    colouring: Colouring
    program: Program  # (operands of the function) -> entries


class _SparseDerivative(Wrapper):
    """Traces on every call, as `grad` does, and keeps what it prepared for its last few traces."""

    def __init__(self, transform: Function, fun: Function, argnums: ArgNums) -> None:
        super().__init__(transform, fun, argnums=argnums)
        self._is_hessian = transform is sparse_hessian
        self._prepared: dict[Hashable, _Prepared] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_alone = current_trace() is None
        function, operands, symmetric = (self._stage_alone if is_alone else self._stage)(
            args, kwargs
        )
        layout, colouring, program = self._prepare(function, symmetric)
        if is_alone and callback_p not in program.primitives:
            return holding(layout, *call(program, operands))
        return holding(layout, to_result(fill(function, operands, colouring)))

    def _stage(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Problem:
        argnums = self._options["argnums"]
        with state.having(live=None):  # the zeros of a captured matrix are part of the pattern
            linearized = Linearization(self._fun, args, kwargs, argnums, has_aux=False)
        function, operands = _on_vectors(linearized)
        if not self._is_hessian:
            return function, operands, False
        types = linearized.staged.result_types
        if [type.shape for type in types] != [()]:
            raise TracingError(
                f"{current_source()}: sparse_hessian needs a scalar, but {self.__name__} returned "
                f"{', '.join(map(str, types)) or 'no array'}. Sum it, or use "
                "sparse_jacobian for its first derivatives."
            )
        # A custom rule need not be the derivative of anything, so its own may lack symmetry.
        has_no_rule = not any(each.traits.custom_rule for each in function.primitives)
        return _gradient(function), operands, has_no_rule

    def _stage_alone(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Problem:
        """Trace all floats, so that the pattern holds for any. Indices and masks stay constants."""
        leaves, template = separate((args, kwargs))
        floats = {k: to_input(x) for k, x in enumerate(leaves) if _is_float(x)}
        with Trace() as trace:
            for k, x in floats.items():
                var = trace.new_input(type_of(x), x)
                leaves[k] = from_operand(var, weak=is_weak(leaves[k]), writable=False)
            function, operands, symmetric = self._stage(*template.fill(leaves))
            gathering, _ = trace.finish(operands)
        return function, evaluate(gathering, [*floats.values()]), symmetric

    def _prepare(self, function: Program, symmetric: bool) -> _Prepared:
        key = fingerprint(pushforward(function)), symmetric
        if (found := self._prepared.get(key)) is None:
            try:
                pattern, colouring = make_plan(function, symmetric=symmetric)
            except TooDenseError as reason:
                raise self._refusal(function, reason) from None
            program = record(lambda *xs: [fill(function, [*xs], colouring)], function.input_types)
            found = _Prepared(Layout(pattern), colouring, program)
            self._prepared = dict([*self._prepared.items(), (key, found)][-_MOST_KEPT:])
        return found

    def _refusal(self, function: Program, reason: TooDenseError) -> ValueError:
        name, products = ("Hessian", "hvp") if self._is_hessian else ("Jacobian", "jvp and vjp")
        return ValueError(
            f"{current_source()}: the {function.outputs[0].size} x {function.inputs[-1].size} "
            f"{name} of {self.__name__} is too dense to be sparse: {reason}. Look for a sum, a "
            "solve or a traced index that ties every input to every output; under jit, close over "
            f"arrays of indices. Otherwise use {name.lower()}, or products by {products}."
        )


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray) and has_derivative(
        np.asarray(leaf).dtype
    )


def _joined(arrays: Sequence[Operand], dtype: np.dtype[Any]) -> Operand:
    pieces = [p.reshape(p.convert(x, dtype), (x.size,)) for x in arrays]
    return p.concatenate(pieces, 0) if pieces else np.zeros(0, dtype)


def _on_vectors(linearized: Linearization) -> tuple[Program, list[Operand]]:
    """The program `(captured, all arguments as a vector) -> all results as a vector`."""
    staged, count = linearized.staged, len(linearized.staged.captured)
    floats = [x.dtype for x in (*linearized.types, *staged.result_types) if has_derivative(x.dtype)]
    dtype = np.result_type(np.float32, *floats)
    if is_complex(dtype):
        raise TracingError(
            f"{current_source()}: sparse derivatives need real arguments and results, but one of "
            f"those of {linearized.name} is complex. Use its real and imaginary parts."
        )
    operands = [*linearized.operands[:count], _joined(linearized.operands[count:], dtype)]

    def flat(*inputs: Operand) -> list[Operand]:
        arguments, stop = list(inputs[:count]), 0
        for type in linearized.types:
            piece = p.slice_along(inputs[-1], 0, range(stop, stop := stop + type.size))
            arguments.append(p.convert(p.reshape(piece, type.shape), type.dtype))
        return [_joined(evaluate(staged.program, arguments), dtype)]

    return record(flat, map(type_of, operands)), operands


def _gradient(function: Program) -> Program:
    backward = pullback(function, watched=True)
    one = p.full(ArrayType((1,), function.outputs[0].dtype), 1)
    return prune(record(lambda *inputs: evaluate(backward, [*inputs, one]), function.input_types))
