"""The constraints of `minimize`, each as a function between two limits."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function, overrides
from ...solvers.roots.constrained import Constraints
from ...solvers.support import Array, unchecked
from .._solver_calls import real_array, traced_function
from .solutions import traced_derivative

Constraint = dict[str, Any]  # a tree, from which SciPy's own form can be made again


@overrides(optimize.LinearConstraint)
def _linear_constraint(
    A: Any,  # noqa: N803 (SciPy's name)
    lb: Any = -np.inf,
    ub: Any = np.inf,
    keep_feasible: Any = False,
) -> optimize.LinearConstraint:
    matrix = np.atleast_2d(real_array(optimize.minimize, A))
    made: Any = optimize.LinearConstraint(np.zeros(matrix.shape), keep_feasible=keep_feasible)
    made.A = matrix
    made.lb, made.ub = (np.broadcast_to(as_traced(x), len(matrix)) for x in (lb, ub))
    return made


def traced_constraints(solver: Function, constraints: Any, x0: Array) -> list[Constraint]:
    is_single = isinstance(
        constraints, dict | optimize.LinearConstraint | optimize.NonlinearConstraint
    )
    return [_traced(solver, x, x0) for x in ([constraints] if is_single else constraints or ())]


def _traced(solver: Function, given: Any, x0: Array) -> Constraint:
    limits: tuple[Any, Any]
    if isinstance(given, dict):
        if (kind := given["type"].lower()) not in ("eq", "ineq"):
            raise ValueError(f"Unknown constraint type '{given['type']}'.")
        args, limits = given.get("args", ()), (0, 0 if kind == "eq" else np.inf)
        f = traced_function(solver, given["fun"], args, x0)
        options = {"type": kind, "jac": traced_derivative(solver, given.get("jac"), args, x0)}
    elif isinstance(given, optimize.LinearConstraint):
        matrix, limits = real_array(solver, given.A), (given.lb, given.ub)
        f = traced_function(solver, lambda x: matrix @ x, (), x0)
        options = {"A": matrix, "keep_feasible": given.keep_feasible}
    else:
        f, limits = traced_function(solver, given.fun, (), x0), (given.lb, given.ub)
        options = {
            "jac": traced_derivative(solver, given.jac, (), x0),
            "hess": traced_derivative(solver, given.hess, (), x0, np.zeros(_count(f))),
            "keep_feasible": given.keep_feasible,
            "finite_diff_rel_step": given.finite_diff_rel_step,
        }
    low, high = (np.broadcast_to(real_array(solver, x), _count(f)) for x in limits)
    return {"f": f, "low": low, "high": high, "options": options}


def _count(f: Any) -> int:
    return f.program.output_types[0].size


def for_scipy(constraint: Constraint) -> Any:
    """The form in which it was given, since each takes its own way through SciPy."""
    options, low, high = constraint["options"], constraint["low"], constraint["high"]
    if "type" in options:
        return {"fun": constraint["f"], **{k: x for k, x in options.items() if x is not None}}
    if "A" in options:
        return optimize.LinearConstraint(lb=low, ub=high, **options)
    return optimize.NonlinearConstraint(constraint["f"], low, high, **options)


def stacked(constraints: list[Constraint], bounds: tuple[Array, Array] | None) -> Constraints:
    """All as one, with the bounds as constraints on the unknowns themselves."""
    parts = [(unchecked(each["f"]), each["low"], each["high"]) for each in constraints]
    functions, lows, highs = zip(*parts, *([(np.copy, *bounds)] if bounds else []), strict=True)
    return Constraints(
        lambda x: np.concatenate([f(x).ravel() for f in functions]),
        np.concatenate(lows),
        np.concatenate(highs),
    )
