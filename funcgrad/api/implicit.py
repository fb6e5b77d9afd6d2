"""Users' own solvers, with derivatives from the implicit function theorem."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .. import tree
from ..frontend.rewriter import rewritten
from ..frontend.staging.boundary import separate
from ..frontend.staging.closure import Closure, convert_closure
from ..frontend.staging.implicit import Sampling, solved
from ..frontend.staging.linear_system import is_linear, solve_system, transposed
from ..frontend.staging.subfunction import matching_arrays, require_functions
from ..frontend.staging.transformed import Function, name_of
from ..frontend.tracer.conversion import as_traced
from ..frontend.tracer.state import state
from ..ir import TracingError, current_source, current_trace, has_derivative
from .derivatives import linearize


def implicit_root(
    f: Function,
    initial_guess: Any,
    solve: Function,
    tangent_solve: Function,
    has_aux: bool = False,
    prepare: Function = lambda *_: None,
    amend: Function = lambda stepped, *_: stepped,
) -> Any:
    """`custom_root`, with the derivative of one Newton step.

    `amend(stepped, root, f, prepared, moved)` may replace the step's end. `prepared` is the tree
    that `prepare(f, guess)` gave for the traced `f`, and `moved` is that with its tangents.
    """
    require_functions("custom_root", f, solve, tangent_solve)
    if current_trace() is None:
        return solve(f, initial_guess)
    stage = partial(convert_closure, "custom_root")
    residual, guess = _square_map("custom_root", f, initial_guess)
    was_called = False

    def inverse(x: Any, y: Any, *, flipped: bool = False) -> Any:
        with state.having(is_in_solver=True):
            slope = stage(linearize(residual, x)[1], x)

        def g(dx: Any) -> Any:
            nonlocal was_called
            was_called = True
            return (transposed(slope) if flipped else slope)(dx)

        return _like(guess, rewritten(tangent_solve)(g, y), tangent_solve)

    # An iteration cannot be transposed, but one that works from g alone can solve the transpose.
    inverses = [stage(inverse, guess, guess)]
    if was_called and not is_linear(inverses[0], guess):
        inverses.append(stage(partial(inverse, flipped=True), guess, guess))

    def find(data: Any) -> tuple[Any, Any]:
        return _solution(solve, f, data[0], has_aux)

    def newton_step(found: Any, data: Any, moved: Any) -> Any:
        x, (_, fixed, at_any_point, prepared) = found[0], data
        forwards, backwards, *_ = *(stage(partial(each, x), x) for each in at_any_point), None
        slope = stage(linearize(fixed, x)[1], x)
        step = solve_system("custom_root", slope, moved[1](x), forwards, backwards)
        return amend(tree.map(np.subtract, x, step), x, fixed, prepared, moved[3])

    def refined(found: Any, data: Any) -> Any:
        return newton_step(found, data, data)

    def at_root(found: Any, _: Any) -> Any:
        return tree.map(lambda x: np.expand_dims(x, 0), found[0])

    sampling = Sampling(residual, at_root, (residual,) * len(separate(guess)[0]))
    data = guess, residual, inverses, prepare(residual, guess)
    root, aux = solved("custom_root", find, newton_step, data, [sampling], refined)
    return (root, aux) if has_aux else root


def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, differentiated as the exact `x` with `matvec(x) = b`.

    `matvec` is linear, and maps a tree to one like it. The derivative is in `b` and in what
    `matvec` closes over. Reverse mode calls `transpose_solve(vecmat, b)`, or `solve` if the map is
    `symmetric`. With `has_aux`, the solvers give `(x, aux)`, and the aux has no derivative.

    >>> import funcgrad as fg
    >>> def first(a):
    ...     by_lapack = lambda _, b: fg.pure_callback(np.linalg.solve, b, a, b)
    ...     return custom_linear_solve(lambda x: a @ x, np.ones(2), by_lapack, symmetric=True)[0]
    >>> fg.grad(lambda k: first(k * np.eye(2)))(2.0)
    np.float64(-0.25)
    """
    name = "custom_linear_solve"
    require_functions(name, matvec, solve, solve if transpose_solve is None else transpose_solve)
    if current_trace() is None:
        return solve(matvec, b)
    product, b = _square_map(name, matvec, b)

    def vecmat(y: Any) -> Any:
        return transposed(product)(y)

    def staged(solver: Function, linear_map: Function) -> Closure:
        return convert_closure(name, partial(_solution, solver, linear_map, has_aux=has_aux), b)

    forwards = staged(solve, matvec)
    backwards = forwards if symmetric else None
    if transpose_solve is not None:
        backwards = staged(transpose_solve, matvec if symmetric else vecmat)
    x, aux = solve_system(name, product, b, forwards, backwards)
    return (x, aux) if has_aux else x


def _square_map(caller: str, f: Function, x: Any) -> tuple[Closure, Any]:
    """`f` as a closure, and `x` in the floating dtypes that `f` keeps."""
    leaves, template = separate(x)
    arrays = [y if has_derivative(y.dtype) else y * 1.0 for y in map(as_traced, leaves)]
    while True:
        x = template.fill(arrays)
        closure = convert_closure(caller, lambda x: _like(x, rewritten(f)(x), f, widen=True), x)
        dtypes = [type.dtype for type in closure.program.output_types]
        if all(y.dtype == dtype and not y.weak for y, dtype in zip(arrays, dtypes, strict=True)):
            return closure, x
        arrays = [y.astype(dtype) for y, dtype in zip(arrays, dtypes, strict=True)]


def _solution(solve: Function, f: Function, x: Any, has_aux: bool) -> tuple[Any, Any]:
    found = rewritten(solve)(f, x)
    if has_aux and not (isinstance(found, tuple | list) and len(found) == 2):
        raise TracingError(
            f"{current_source()}: with has_aux=True, {name_of(solve)} must return a pair "
            f"(solution, aux), but it returned {tree.flatten(found)[1]}, where * is a leaf."
        )
    solution, aux = found if has_aux else (found, None)
    return _like(x, solution, solve), aux


def _like(model: Any, found: Any, maker: Function, *, widen: bool = False) -> Any:
    """What `maker` returned, in the nesting, shapes and dtypes of the model."""
    leaves, template = separate(model)
    rule = f"{name_of(maker)} must return a tree like the unknown"
    arrays = list(map(as_traced, matching_arrays(template, found, "result", rule)))
    for k, (x, y, path) in enumerate(
        zip(leaves, arrays, template.array_paths("result"), strict=True)
    ):
        if x.shape != y.shape:
            raise TracingError(
                f"{current_source()}: {rule}, but {path} has the shape {y.shape}, not {x.shape}."
            )
        arrays[k] = y.astype(np.result_type(x, y) if widen else x.dtype)
    return template.fill(arrays)
