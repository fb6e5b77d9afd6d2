"""Gradients, and products of the Jacobian or the Hessian with a vector."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import tree
from ..control.custom.pullback import ForwardModeError
from ..frontend.staging.linearization import ArgNums, Linearization
from ..frontend.staging.transformed import Function, name_of
from ..frontend.tracer import TracedArray, from_operand, is_weak, to_operand
from ..frontend.tracer.labelled import Labelled
from ..ir import TracingError, bind, current_source
from ..primitives import full
from ..primitives.linear import stop_gradient_p
from .replay import Replaying


def grad(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The gradient of a scalar function, nested as the argument that `argnums` picks.

    Several `argnums` give a tuple of gradients. With `has_aux`, `fun` returns `(value, aux)` and
    the result is `(gradient, aux)`.

    For a complex argument x + iy the gradient is ∂f/∂x - i ∂f/∂y, as in JAX, so descend along its
    conjugate. The value must be real, unless `holomorphic` promises a complex derivative.

    >>> grad(lambda a, b: (a + b) * (b + 1), argnums=(0, 1))(2.0, 1.0)
    (np.float64(2.0), np.float64(5.0))
    """
    return Replaying(grad, _grad, fun, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic)


def value_and_grad(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """Like `grad`, giving `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (np.float64(8.0), np.float64(12.0))
    """
    return Replaying(
        value_and_grad,
        _value_and_grad,
        fun,
        argnums=argnums,
        has_aux=has_aux,
        holomorphic=holomorphic,
    )


def _grad(*call: Any, has_aux: bool, **options: Any) -> Any:
    value, gradient = _value_and_grad(*call, has_aux=has_aux, **options)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(
    fun: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    argnums: ArgNums,
    has_aux: bool,
    holomorphic: bool,
) -> tuple[Any, Any]:
    linearized = Linearization(fun, args, kwargs, argnums, has_aux=has_aux)
    staged, types = linearized.staged, linearized.staged.result_types
    if staged.result.structure.kind is not None or [type.shape for type in types] != [()]:
        raise TracingError(
            f"{current_source()}: a gradient needs a scalar, but {name_of(fun)} returned "
            f"{staged.result.fill(map(str, types))}. Sum the result, use jacobian or vjp for "
            "several outputs, or pass has_aux=True for a pair (value, extras)."
        )
    linearized.require_derivative(holomorphic=holomorphic, real="outputs")
    outputs, residuals = linearized.forward()
    value, gradient = staged.results(outputs), linearized.pull_back(residuals, [full(types[0], 1)])
    return (value, *staged.extras(outputs)) if has_aux else value, gradient


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Give `(fun(*primals), pullback)`, and with `has_aux` the aux as a third item.

    The pullback multiplies a cotangent, nested as the result, by the Jacobian, and gives a tuple
    with one item for each primal. It can be called any number of times.

    >>> import numpy as np
    >>> _, pullback = vjp(lambda x: x @ np.array([[3.0, 4.0], [5.0, 6.0]]), np.ones(2))
    >>> pullback(np.array([1.0, 0.0])), pullback(np.array([0.0, 1.0]))
    ((array([3., 5.]),), (array([4., 6.]),))
    """
    linearized = Linearization(fun, primals, {}, range(len(primals)), has_aux=has_aux, kept=True)
    staged = linearized.staged
    outputs, residuals = linearized.forward()

    def pullback(cotangent: Any) -> Any:
        cotangents = staged.result.match(cotangent, staged.result_types, "cotangent")
        return linearized.pull_back(residuals, cotangents)

    return staged.results(outputs), pullback, *staged.extras(outputs)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Give `fun(*primals)`, its derivative along `tangents`, and with `has_aux` the aux.

    >>> jvp(lambda a, b: a * b, (2.0, 3.0), (1.0, 0.0))
    (np.float64(6.0), np.float64(3.0))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TracingError(
            f"{current_source()}: jvp takes the primals and the tangents as tuples, with one item "
            "for each argument. Write jvp(f, (x,), (v,))."
        )
    linearized = Linearization(fun, primals, {}, range(len(primals)), has_aux=has_aux)
    outputs, slopes = linearized.forward_with(tangents)
    return linearized.staged.results(outputs), slopes, *linearized.staged.extras(outputs)


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Give `fun(*primals)`, its linear approximation there, and with `has_aux` the aux.

    The approximation maps tangents as `jvp` does, without running `fun` again.

    >>> value, slope = linearize(lambda x: x**2, 3.0)
    >>> value, slope(1.0), slope(0.5)
    (np.float64(9.0), np.float64(6.0), np.float64(3.0))
    """
    linearized = Linearization(fun, primals, {}, range(len(primals)), has_aux=has_aux, kept=True)
    outputs, residuals = linearized.forward()

    def pushforward(*tangents: Any) -> Any:
        return linearized.push_forward(residuals, tangents)

    return linearized.staged.results(outputs), pushforward, *linearized.staged.extras(outputs)


def hvp(fun: Function) -> Function:
    """The function `(x, v, *rest)` that multiplies the Hessian of `fun(x, *rest)` by `v`.

    It costs a few gradients, and never forms the Hessian.

    >>> import numpy as np
    >>> hvp(lambda x: np.sum(x**3))(np.array([1.0, 2.0]), np.array([1.0, -1.0]))
    array([  6., -12.])
    """
    product = Replaying(hvp, _hvp, fun)
    signature = inspect.signature(lambda x, v, /, *rest, **kwargs: None)
    product.__signature__ = signature  # type: ignore[attr-defined]
    return product


def _hvp(fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if len(args) < 2:
        raise TracingError(
            f"{current_source()}: hvp({name_of(fun)}) takes a point and a vector by position. "
            "Write hvp(f)(x, v)."
        )
    x, v, *rest = args

    def gradient(at: Any) -> Any:
        return grad(fun)(at, *rest, **kwargs)

    try:
        return jvp(gradient, (x,), (v,))[1]
    except ForwardModeError:  # a Hessian is symmetric
        return vjp(gradient, x)[1](v)[0]


def stop_gradient(x: Any) -> Any:
    """The same tree, which every derivative treats as a constant.

    >>> grad(lambda x: x * stop_gradient(x))(3.0)
    np.float64(3.0)
    """

    def stop(leaf: Any) -> Any:
        if isinstance(leaf, Labelled):
            return leaf.mapped(stop)
        if not isinstance(leaf, TracedArray):
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
        constant = bind(stop_gradient_p, to_operand(leaf), declared=True)
        return from_operand(constant, weak=is_weak(leaf))

    return tree.map(stop, x)
