"""Least squares."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from ...api.derivatives import grad
from ...api.jacobians import jacobian
from ...api.vmap import vmap
from ...frontend.rewriter import rewritten
from ...frontend.tracer import TracedArray
from ...frontend.tracer.conversion import holds_tracer
from ...frontend.tracer.overrides import Function
from ...solvers.roots.derivative import Refined
from ...solvers.roots.minima import refine_minimum
from ...solvers.support import ZERO, Array, solve, unchecked
from .._results import OptimizeResult
from .._solver_calls import as_options, real_array, refuse_options, solver_override, traced_function
from .solutions import (
    REPORT,
    bound_arrays,
    raise_unless_found,
    solution,
    traced_derivative,
    unless_it_gives_up,
)

_LOSSES: dict[str, Callable[[Array], Array]] = {  # of the squared residual
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class _Fit:
    """The cost of a fit, from `residuals(data)`, which gives a function of the unknowns."""

    def __init__(self, solver: Function, residuals: Function, options: dict[str, Any]) -> None:
        loss = options.get("loss", "linear")
        lacking = {"a callable loss": callable(loss), "callback": options.get("callback")}
        refuse_options(solver, lacking | {"workers": options.get("workers")})
        if loss not in _LOSSES:
            raise ValueError(f"`loss` must be one of {list(_LOSSES)} or a callable.")
        self.residuals, self.loss, self.is_robust = residuals, _LOSSES[loss], loss != "linear"

    def cost(self, data: Any) -> Function:
        scale, residuals = data["f_scale"], self.residuals(data)
        return lambda x: scale**2 * np.sum(self.loss((residuals(x) / scale) ** 2)) / 2

    def refined(self, x: Array, data: Any, moved: Any) -> Refined:
        return refine_minimum(self._problem, data, moved, x, is_squared=True)

    def _problem(self, data: Any) -> tuple[Function, Any]:
        return self.cost(data), data["bounds"]

    def jacobian(self, x: Array, data: Any) -> Array:
        """SciPy's, whose rows are weighted so that its square approximates the cost's Hessian."""
        residuals = self.residuals(data)
        matrix = jacobian(residuals)(x)
        if not self.is_robust:
            return matrix
        slope = grad(lambda r: np.sum(self.loss(r**2)) / 2)
        curvature = grad(lambda r: np.sum(slope(r)))(residuals(x) / data["f_scale"])
        return matrix * np.sqrt(np.maximum(curvature, np.finfo(float).eps))[:, None]


def _bounds(solver: Function, bounds: Any, size: int) -> tuple[Array, Array] | None:
    is_default = bounds is inspect.signature(solver).parameters["bounds"].default
    return None if is_default else bound_arrays(solver, bounds, size)


def _passed_on(data: Any) -> dict[str, Any]:
    bounds = {} if data["bounds"] is None else {"bounds": data["bounds"]}
    return {**data["options"], **bounds}


@solver_override(optimize.least_squares)
def _least_squares(
    solver: Function,
    *,
    fun: Function,
    x0: Any,
    jac: Any,
    bounds: Any,
    args: Any,
    kwargs: Any,
    **options: Any,
) -> OptimizeResult:
    x0 = np.atleast_1d(real_array(solver, x0))
    fit = _Fit(solver, lambda data: lambda x: unchecked(data["f"])(x).ravel(), options)

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        cost, residuals = fit.cost(moved), fit.residuals(moved)
        found = {"cost": cost(x), "fun": residuals(x), "grad": grad(cost)(x)}
        return found | ({"jac": fit.jacobian(x, moved)} if "jac" in like else {})

    f = traced_function(solver, fun, args, x0, **kwargs or {})
    count = f.program.output_types[0].size
    like = {"x": x0, "cost": ZERO, "fun": np.zeros(count), "grad": x0}
    if options.get("jac_sparsity") is None:
        like["jac"] = np.zeros((count, x0.size))
    data = {
        "f": f,
        "x0": x0,
        "f_scale": real_array(solver, options.get("f_scale", 1.0)),
        "bounds": _bounds(solver, bounds, x0.size),
        "options": options | {"jac": traced_derivative(solver, jac, args, x0, **kwargs or {})},
    }
    report = REPORT | {"active_mask": np.zeros(x0.size, int), "optimality": 0.0}

    def run(data: Any) -> Any:
        return solver(data["f"], data["x0"], **_passed_on(data))

    return solution(solver, run, as_options(data), fit.refined, exact, like, report, least="cost")


@solver_override(optimize.nnls)
def _nnls(solver: Function, *, A: Any, b: Any, **options: Any) -> tuple[Array, Array]:  # noqa: N803
    matrix, target = real_array(solver, A), real_array(solver, b)
    if matrix.ndim != 2 or target.shape not in (matrix.shape[:1], (len(matrix), 1)):
        raise ValueError(f"Incompatible shapes {matrix.shape} of A and {target.shape} of b.")
    fit, origin = _Fit(solver, lambda data: data["f"], {}), np.zeros(matrix.shape[1])

    @unless_it_gives_up
    def run(data: Any) -> dict[str, Any]:
        return dict(zip(like, solver(data["A"], data["b"], **data["options"]), strict=True))

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        return {"rnorm": np.linalg.norm(moved["f"](x))}

    f = traced_function(solver, lambda x: matrix @ x - target.ravel(), (), origin)
    data = {"f": f, "A": matrix, "b": target, "f_scale": np.ones(()), "options": options}
    data, like = data | {"bounds": (origin, origin + np.inf)}, {"x": origin, "rnorm": ZERO}
    found = solution(solver, run, as_options(data), fit.refined, exact, like)
    raise_unless_found(found)
    return found.x, found.rnorm


def _weighted_residuals(data: Any) -> Function:
    sigma = data["sigma"]

    def residuals(x: Array) -> Array:
        misfit = unchecked(data["f"])(x) - data["ydata"]
        if sigma is not None and sigma.ndim == 2 and sigma.size > 1:
            return solve(np.linalg.cholesky(sigma), misfit)
        return (misfit if sigma is None else misfit / sigma).ravel()

    return residuals


def _count_parameters(f: Function) -> int:
    kinds = [each.kind for each in inspect.signature(f).parameters.values()]
    if (count := sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds) - 1) < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    return count


def _feasible_start(count: int, bounds: tuple[Array, Array] | None) -> Array:
    """Ones, the middle of two bounds, or one unit inside a single bound."""
    if bounds is None:
        return np.ones(count)
    (low, high), (has_low, has_high) = bounds, map(np.isfinite, bounds)
    inside = np.where(has_low, low + 1, np.where(has_high, high - 1, 1.0))
    return np.where(has_low & has_high, (low + high) / 2, inside)


@solver_override(optimize.curve_fit)
def _curve_fit(
    solver: Function,
    *,
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any,
    sigma: Any,
    absolute_sigma: Any,
    bounds: Any,
    jac: Any,
    full_output: Any,
    nan_policy: Any,
    **options: Any,
) -> tuple[Any, ...]:
    refuse_options(solver, {"nan_policy": nan_policy})
    fit = _Fit(solver, _weighted_residuals, options)
    count = _count_parameters(f) if p0 is None else real_array(solver, p0).size
    ends = _bounds(solver, bounds, count)
    p0 = real_array(solver, _feasible_start(count, ends) if p0 is None else p0).ravel()
    if isinstance(xdata, list | tuple | np.ndarray):  # anything else goes to `f` as it is
        xdata = real_array(solver, xdata) if holds_tracer(xdata) else np.asarray(xdata, float)

    def of_vector(g: Any) -> Any:
        return (lambda x: rewritten(g)(xdata, *x)) if callable(g) else g

    @unless_it_gives_up
    def run(data: Any) -> dict[str, Any]:
        def spread(g: Any) -> Any:
            return (lambda _, *x: g(np.array(x))) if callable(g) else g

        given = data["xdata"], data["ydata"], data["x0"], data["sigma"], absolute_sigma
        x, covariance, info, message, status = solver(
            spread(data["f"]), *given, jac=spread(data["jac"]), full_output=True, **_passed_on(data)
        )
        return {**info, "x": x, "covariance": covariance, "message": message, "status": status}

    def exact(x: Array, moved: Any) -> dict[str, Array]:
        matrix = fit.jacobian(x, moved)
        padded = np.pad(matrix, [(0, max(count - len(matrix), 0)), (0, 0)])
        factor = np.linalg.qr(padded, mode="r")  # its square would lose twice the digits
        inverse = vmap(lambda column: solve(factor, column))(np.eye(count))
        covariance = inverse.T @ inverse
        freedom = np.float64(len(matrix) - count)
        scale = 1 if absolute_sigma else 2 * fit.cost(moved)(x) / freedom
        return {"covariance": covariance * scale, "fvec": fit.residuals(moved)(x)}

    data = {
        "f": traced_function(solver, of_vector(f), (), p0),
        "jac": traced_derivative(solver, of_vector(jac), (), p0),
        "x0": p0,
        "xdata": xdata if isinstance(xdata, np.ndarray | TracedArray) else None,  # to be checked
        "ydata": real_array(solver, ydata),
        "sigma": None if sigma is None else real_array(solver, sigma),
        "f_scale": real_array(solver, options.get("f_scale", 1.0)),
        "bounds": ends,
        "options": options,
    }
    like = {"x": p0, "covariance": np.zeros((count, count)), "fvec": data["ydata"].ravel()}
    found = solution(solver, run, as_options(data), fit.refined, exact, like)
    raise_unless_found(found)
    extras = OptimizeResult(fvec=found.fvec, nfev=found.nfev), found.message, found.status
    return found.x, found.covariance, *(extras if full_output else ())
