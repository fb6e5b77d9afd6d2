"""Systems of equations and fixed points."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import optimize

from ...frontend.rewriter import rewritten
from ...frontend.staging.closure import Closure
from ...frontend.tracer.overrides import Function
from ...ir import current_source
from ...solvers.roots.derivative import Refined, refine
from ...solvers.roots.minima import refine_minimum
from ...solvers.support import Array, unchecked
from .._results import OptimizeResult
from .._solver_calls import (
    as_options,
    as_tuple,
    real_array,
    refuse_options,
    solver_override,
    traced_function,
    without_writing,
)
from .precision import POLYNOMIALS, Miniature
from .solutions import raise_unless_found, solution, unless_it_gives_up


def equations(solver: Function, f: Function, args: Any, x0: Array) -> Closure:
    def call(x: Array) -> Any:
        return without_writing(solver, lambda x: rewritten(f)(x, *args), x)

    call.__name__ = getattr(f, "__name__", "the function")
    return traced_function(solver, call, (), x0)


def _refine_root(x: Array, data: Any, moved: Any) -> Refined:
    if data["f"].program.output_types[0].size == x.size:
        return refine(_on_vectors(data["f"]), _on_vectors(moved["f"]), x)
    # Levenberg and Marquardt's method also takes more equations than unknowns.
    return refine_minimum(_squares, data, moved, x, is_squared=True)


def _squares(data: Any) -> tuple[Function, None]:
    residuals = _on_vectors(data["f"])
    return lambda x: np.sum(residuals(x) ** 2), None


def _on_vectors(f: Closure) -> Function:
    shape = f.program.input_types[-1].shape
    return lambda x: unchecked(f)(x.reshape(shape)).ravel()


def solve_system(solver: Function, run: Function, data: dict[str, Any]) -> OptimizeResult:
    like = {"x": data["x0"], "fun": np.zeros(data["f"].program.output_types[0].size)}

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        return {"fun": _on_vectors(moved["f"])(x)}

    is_minimum = like["fun"].size != data["x0"].size
    return solution(solver, run, as_options(data), _refine_root, exact, like, is_minimum=is_minimum)


@solver_override(optimize.fsolve)
def _fsolve(
    solver: Function,
    *,
    func: Function,
    x0: Any,
    args: Any,
    fprime: Function | None,
    full_output: Any,
    **options: Any,
) -> Any:
    source, x0, args = current_source(), real_array(solver, x0).ravel(), as_tuple(args)

    def run(data: Any) -> dict[str, Any]:
        x, info, status, message = solver(
            data["f"], data["x0"], fprime=data["jac"], full_output=True, **data["options"]
        )
        if status != 1 and not full_output:
            warnings.warn_explicit(message, RuntimeWarning, *source)
        outcome = {"success": status == 1, "status": status, "message": message}
        return {"x": x, "fun": info["fvec"], **info, **outcome}

    f, jac = (None if g is None else equations(solver, g, args, x0) for g in (func, fprime))
    found = solve_system(solver, run, {"f": f, "jac": jac, "x0": x0, "options": options})
    if not full_output:
        return found.x
    info = OptimizeResult(fvec=found.fun, nfev=found.nfev, njev=found.njev)
    return found.x, info, found.status, found.message


@solver_override(optimize.root)
def root(
    solver: Function,
    *,
    fun: Function,
    x0: Any,
    args: Any,
    method: str,
    jac: Any,
    callback: Any,
    **options: Any,
) -> Any:
    refuse_options(solver, {"callback": callback})
    tiny, x0 = Miniature(x0, args := as_tuple(args)), real_array(solver, x0)
    x0 = x0.ravel() if method.lower() in ("hybr", "lm") else x0
    functions = [fun, jac if callable(jac) else None]
    if jac and not callable(jac):
        functions = [lambda *given, k=k: rewritten(fun)(*given)[k] for k in range(2)]

    def run(data: Any) -> Any:
        return solver(data["f"], data["x0"], method=method, jac=data["jac"], **data["options"])

    f, jac = (None if g is None else equations(solver, g, args, x0) for g in functions)
    found = solve_system(solver, run, {"f": f, "jac": jac, "x0": x0, "options": options})
    return tiny.narrowed(
        found, lambda: solver(tiny.like(functions[0], POLYNOMIALS[1]), tiny.start, method=method)
    )


@solver_override(optimize.fixed_point)
def _fixed_point(solver: Function, *, func: Function, x0: Any, args: Any, **options: Any) -> Any:
    tiny, x0 = Miniature(x0, args), real_array(solver, x0)[()]

    @unless_it_gives_up
    def run(data: Any) -> dict[str, Any]:
        return {"x": solver(data["f"], data["x0"], **data["options"])}

    def refined(x: Array, data: Any, moved: Any) -> Refined:
        fixed, moving = (_on_vectors(each["f"]) for each in (data, moved))
        return refine(lambda x: fixed(x) - x, lambda x: moving(x) - x, x)

    f = equations(solver, func, args, x0)
    if (shape := np.broadcast_shapes(x0.shape, f.program.output_types[0].shape)) != x0.shape:
        x0 = np.broadcast_to(x0, shape)  # the first step would spread it
        f = equations(solver, func, args, x0)
    data = as_options({"f": f, "x0": x0, "options": options})
    found = solution(solver, run, data, refined, lambda *_: {}, {"x": x0}, is_minimum=False)
    raise_unless_found(found)
    return tiny.narrowed(found.x, lambda: solver(tiny.like(func, np.sqrt), tiny.start, xtol=0.1))
