"""Minimisers. The minimum is differentiated as a root of the gradient."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ...api.derivatives import grad
from ...frontend.rewriter import rewritten
from ...frontend.tracer.overrides import Function
from ...solvers.roots.derivative import Refined
from ...solvers.support import ZERO, Array, unchecked
from .._results import OptimizeResult
from .._solver_calls import (
    as_options,
    as_tuple,
    real_array,
    refuse_options,
    solver_override,
    traced_function,
)
from .solutions import bound_arrays, refine_minimum, solution, traced_derivative


def _cost(data: Any) -> Function:
    f = unchecked(data["f"])
    return lambda x: f(x.reshape(f.program.input_types[-1].shape)).reshape(())


def _refined(x: Array, data: Any, moved: Any) -> Refined:
    return refine_minimum((_cost(data), _cost(moved)), (data["bounds"], moved["bounds"]), x)


@solver_override(optimize.minimize)
def _minimize(
    solver: Function,
    *,
    fun: Function,
    x0: Any,
    args: Any,
    jac: Any,
    hess: Any,
    hessp: Any,
    bounds: Any,
    constraints: Any,
    callback: Any,
    **options: Any,
) -> OptimizeResult:
    refuse_options(solver, {"constraints": constraints, "callback": callback})
    x0, args = np.atleast_1d(real_array(solver, x0)), as_tuple(args)
    if x0.ndim != 1:
        raise ValueError("'x0' must only have one dimension.")
    if jac is True:
        fun, jac = (lambda *given, k=k, both=fun: rewritten(both)(*given)[k] for k in range(2))
    if bounds is not None and not isinstance(bounds, optimize.Bounds):
        bounds = (
            [-np.inf if pair[0] is None else pair[0] for pair in bounds],
            [np.inf if pair[1] is None else pair[1] for pair in bounds],
        )

    def run(data: Any) -> Any:
        ends = data["bounds"]
        bounds = None if ends is None else optimize.Bounds(ends[0], ends[1], feasible)
        return solver(data["f"], data["x0"], bounds=bounds, **data["options"])

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        return {"fun": _cost(moved)(x), "jac": grad(_cost(moved))(x)}

    feasible = getattr(bounds, "keep_feasible", False)
    for name, f, count in ("jac", jac, 1), ("hess", hess, 1), ("hessp", hessp, 2):
        options[name] = traced_derivative(solver, f, args, *[x0] * count)
    ends = None if bounds is None else bound_arrays(solver, bounds, x0.size)
    data = as_options(
        {"f": traced_function(solver, fun, args, x0), "x0": x0, "bounds": ends, "options": options}
    )
    return solution(solver, run, data, _refined, exact, {"x": x0, "fun": ZERO, "jac": x0})


@solver_override(optimize.minimize_scalar)
def _minimize_scalar(
    solver: Function, *, fun: Function, args: Any, bounds: Any, **options: Any
) -> OptimizeResult:
    def run(data: Any) -> Any:
        bounds = None if data["bounds"] is None else [end[0] for end in data["bounds"]]
        return solver(data["f"], bounds=bounds, **data["options"])

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        return {"fun": _cost(moved)(x)}

    f = traced_function(solver, fun, as_tuple(args), ZERO)
    ends = None if bounds is None else bound_arrays(solver, bounds, 1)
    data = as_options({"f": f, "bounds": ends, "options": options})
    return solution(solver, run, data, _refined, exact, {"x": ZERO, "fun": ZERO})
