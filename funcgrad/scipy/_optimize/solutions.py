"""What the solvers of several unknowns share. SciPy finds the solution, on the traced function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import optimize

from ... import tree
from ...api.derivatives import grad, stop_gradient
from ...api.jacobians import jacobian
from ...frontend.rewriter.calls import with_hooks
from ...frontend.staging.closure import Closure
from ...frontend.staging.implicit import Sampling, solved
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function, overrides
from ...solvers.roots.derivative import Refined, refine
from ...solvers.support import MOST_DENSE_UNKNOWNS, Array, undefined_unless
from .._results import Message, OptimizeResult, code_of
from .._solver_calls import in_scipy, real_array, refuse_options, traced_function

Fields = dict[str, Any]
Bounds = tuple[Array, Array] | None

REPORT: Fields = {"success": False, "status": 0, "message": 0, "nfev": 0, "njev": 0, "nit": 0}


def solution(
    solver: Function,
    run: Callable[[Any], Mapping[str, Any]],
    data: Any,
    refined: Callable[[Array, Any, Any], Refined],
    exact: Callable[[Array, Any], Fields],
    like: Fields,
    report: Fields = REPORT,
    *,
    is_minimum: bool = True,
) -> OptimizeResult:
    """The result of `run(data)`, whose fields are those of `like` and of `report`.

    The former have derivatives. `refined(x, data, moved)` gives that of `x`, and `exact(x, moved)`
    has a formula for each of the others.
    """

    def plain(data: Any) -> tuple[Fields, Fields]:
        found = dict(run(data))
        found["message"] = code_of(str(found.get("message", "")))
        return _conformed(found, like, np.nan), _conformed(found, report, 0)

    def surrogate(found: tuple[Fields, Fields], data: Any, moved: Any) -> Fields:
        root = refined(found[0]["x"].ravel(), data, moved)
        x = root.x.reshape(found[0]["x"].shape)
        # A solver that ends on rounding errors reports a failure, though it has the solution.
        is_defined = root.is_simple & (found[1]["success"] | root.is_close)
        return undefined_unless(is_defined, {"x": x, **exact(x, moved)}, data, moved)

    def points(found: tuple[Fields, Fields], data: Any) -> Array:
        x = found[0]["x"]
        return refined(x.ravel(), data, data).points.reshape(-1, *x.shape)

    parts = tree.leaves([data["f"], data.get("constraints")], is_leaf=lambda x: type(x) is Closure)
    samplings = [Sampling(f, points, (data,), is_minimum) for f in parts if type(f) is Closure]
    examples = {name: np.zeros(np.shape(x)) for name, x in like.items()}, report
    values, extras = solved(
        solver.__name__, lambda data: in_scipy(plain, examples, data), surrogate, data, samplings
    )
    return OptimizeResult(**values, **extras | {"message": Message(extras["message"])})


def unless_it_gives_up(run: Callable[[Any], Fields]) -> Callable[[Any], Fields]:
    """For a solver that raises. Only an exception of the program's reaches the user's `except`."""

    def caught(data: Any) -> Fields:
        try:
            return run(data) | {"success": True}
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            return {"message": error}

    return caught


def raise_unless_found(found: OptimizeResult) -> None:
    """Raise what `unless_it_gives_up` caught, from the program."""
    with_hooks(_raise_unless)(found.success, found.message)


def _raise_unless(success: Array, message: Message) -> None:
    if not success:
        raise RuntimeError(f"{message}")


def _conformed(found: Fields, like: Fields, missing: float) -> Fields:
    def field(name: str, example: Any) -> Array:
        value = found.get(name)
        value = value.toarray() if hasattr(value, "toarray") else value  # type: ignore[union-attr]
        dtype = float if np.isnan(missing) else np.asarray(example).dtype
        if value is None or np.size(value) != np.size(example):
            return np.full(np.shape(example), missing, dtype)
        return np.asarray(value, dtype).reshape(np.shape(example))

    return {name: field(name, example) for name, example in like.items()}


@overrides(optimize.Bounds)
def _bounds(lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> optimize.Bounds:
    low, high = np.broadcast_arrays(np.atleast_1d(as_traced(lb)), as_traced(ub))
    bounds = optimize.Bounds(np.zeros(low.shape), np.inf, keep_feasible)
    bounds.lb, bounds.ub = low, high
    return bounds


def bound_arrays(solver: Function, bounds: Any, size: int) -> tuple[Array, Array]:
    """A `Bounds`, or a pair of lower and upper bounds, as two vectors."""
    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    return np.broadcast_to(real_array(solver, low), size), np.broadcast_to(
        real_array(solver, high), size
    )


def traced_derivative(solver: Function, f: Any, args: Any, *examples: Array, **kwargs: Any) -> Any:
    """An option such as `jac`: a function, or the name of a way to do without one."""
    refuse_options(solver, {"complex steps ('cs')": isinstance(f, str) and f == "cs"})
    return traced_function(solver, f, args, *examples, **kwargs) if callable(f) else f


def refine_minimum(
    costs: tuple[Function, Function], bounds: tuple[Bounds, Bounds], x: Array
) -> Refined:
    """`refine` for the stationary point of a cost. Each pair is the fixed and the moved.

    A variable that presses against a bound has the equation that it equals the bound.
    """
    slopes = [grad(cost) for cost in costs]
    if bounds[0] is None:
        return refine(slopes[0], slopes[1], x)
    # Some methods stop short of a bound, so ask where a Newton step along each axis would lead.
    is_small = x.size <= MOST_DENSE_UNKNOWNS
    curvature = abs(np.diagonal(jacobian(slopes[0])(x))) if is_small else 1.0
    ahead = stop_gradient(x - slopes[0](x) / curvature)
    (low, high), slack = bounds[0], 1e-6 * (1 + abs(x))  # and some ignore bounds altogether
    is_low, is_high = (ahead < low) & (x + slack >= low), (ahead > high) & (x - slack <= high)

    def residual(slope: Function, ends: Any) -> Function:
        return lambda x: np.where(is_low, x - ends[0], np.where(is_high, x - ends[1], slope(x)))

    return refine(residual(slopes[0], bounds[0]), residual(slopes[1], bounds[1]), x)
