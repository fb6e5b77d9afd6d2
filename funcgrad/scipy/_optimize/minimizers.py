"""Minimisers. The minimum is differentiated as a root of its optimality conditions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ...api.derivatives import grad
from ...frontend.rewriter import rewritten
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...solvers.roots.constrained import refine_constrained
from ...solvers.roots.derivative import Refined
from ...solvers.roots.minima import refine_minimum
from ...solvers.support import MOST_DENSE_UNKNOWNS, ZERO, Array, unchecked
from .._results import OptimizeResult
from .._solver_calls import (
    as_options,
    as_tuple,
    real_array,
    refuse_options,
    solver_override,
    traced_function,
)
from .constraints import for_scipy, stacked, traced_constraints
from .precision import POLYNOMIALS, Miniature
from .solutions import bound_arrays, solution, traced_derivative

_IGNORING_BOUNDS = "bfgs cg dogleg newton-cg trust-exact trust-krylov trust-ncg".split()
_IGNORING_CONSTRAINTS = [*_IGNORING_BOUNDS, "l-bfgs-b", "nelder-mead", "powell", "tnc"]
_ONLY_IN_DOUBLE = "slsqp", "tnc"  # in single precision, they may raise


def _cost(data: Any) -> Function:
    f = unchecked(data["f"])
    return lambda x: f(x.reshape(f.program.input_types[-1].shape)).reshape(())


def _refined(x: Array, data: Any, moved: Any) -> Refined:
    return refine_minimum(lambda each: (_cost(each), each["bounds"]), data, moved, x)


def _refined_freely(x: Array, data: Any, moved: Any) -> Refined:
    return refine_minimum(lambda each: (_cost(each), None), data, moved, x)


def _refined_within_constraints(x: Array, data: Any, moved: Any) -> Refined:
    def problem(each: Any) -> tuple[Function, Any]:
        return _cost(each), stacked(each["constraints"], each["bounds"])

    return refine_constrained(problem, data, moved, x)


@solver_override(optimize.minimize)
def minimize(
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
    refuse_options(solver, {"callback": callback})
    x0, args = np.atleast_1d(as_traced(x0)), as_tuple(args)
    tiny, x0 = Miniature(x0, args), real_array(solver, x0)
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
        limits = {"bounds": bounds, "constraints": list(map(for_scipy, data["constraints"]))}
        return solver(data["f"], data["x0"], **limits, **data["options"])

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        return {"fun": _cost(moved)(x), slope: grad(_cost(moved))(x)}

    def solve_tiny() -> Any:
        cost = tiny.like(fun, lambda x: POLYNOMIALS[0](x).sum())
        given = {
            "jac": tiny.like(jac, POLYNOMIALS[1]),
            "bounds": None if ends is None else [(1, 2)],
        }
        curvature = (lambda x: np.diag(POLYNOMIALS[2](x))) if hess or hessp else None
        return solver(cost, tiny.start, method=options.get("method"), hess=curvature, **given)

    method = str(options.get("method")).lower()
    slope = "grad" if method == "trust-constr" else "jac"  # its `jac` is that of the constraints
    constraints = traced_constraints(solver, constraints, x0)
    is_constrained = bool(constraints) and method not in _IGNORING_CONSTRAINTS
    limit = f"constraints on more than {MOST_DENSE_UNKNOWNS} unknowns"
    refuse_options(solver, {limit: is_constrained and x0.size > MOST_DENSE_UNKNOWNS})

    feasible = getattr(bounds, "keep_feasible", False)
    for name, f, count in ("jac", jac, 1), ("hess", hess, 1), ("hessp", hessp, 2):
        options[name] = traced_derivative(solver, f, args, *[x0] * count)
    ends = None if bounds is None else bound_arrays(solver, bounds, x0.size)
    f = traced_function(solver, fun, args, x0)
    data = {"f": f, "x0": x0, "bounds": ends, "constraints": constraints, "options": options}
    refined = _refined_freely if method in _IGNORING_BOUNDS else _refined
    refined = _refined_within_constraints if is_constrained else refined
    like = {"x": x0, "fun": ZERO, slope: x0}
    found = solution(solver, run, as_options(data), refined, exact, like, least="fun")
    return (
        found if is_constrained or method in _ONLY_IN_DOUBLE else tiny.narrowed(found, solve_tiny)
    )


@solver_override(optimize.minimize_scalar)
def minimize_scalar(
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
    return solution(solver, run, data, _refined, exact, {"x": ZERO, "fun": ZERO}, least="fun")
