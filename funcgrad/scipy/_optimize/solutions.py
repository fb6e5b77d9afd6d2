"""What the solvers of several unknowns share. SciPy finds the solution, on the traced function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from ...frontend.rewriter.calls import with_hooks
from ...frontend.staging.closure import Closure, convert_closure
from ...frontend.staging.implicit import Sampling, solved
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function, overrides
from ...solvers.roots.cancelling import despite_cancelling
from ...solvers.roots.derivative import Refined
from ...solvers.support import Array, is_higher_order, undefined_unless
from .._results import Message, OptimizeResult, code_of
from .._solver_calls import in_scipy, real_array, refuse_options, traced_function

Fields = dict[str, Any]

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
    least: str | None = None,
) -> OptimizeResult:
    """The result of `run(data)`, whose fields are those of `like` and of `report`.

    The former have derivatives. `refined(x, data, moved)` gives that of `x`, and `exact(x, moved)`
    has a formula for each of the others. The field `least` is the one that was minimised.
    """

    def plain(data: Any) -> tuple[Fields, Fields]:
        found = dict(run(data))
        found["message"] = code_of(str(found.get("message", "")))
        return _conformed(found, like, np.nan), _conformed(found, report, 0)

    def fields_of(found: tuple[Fields, Fields], root: Refined, data: Any, moved: Any) -> Fields:
        def is_defined(root: Refined) -> Array:
            # A solver that ends on rounding errors reports a failure, though it has the solution.
            return root.is_simple & (found[1]["success"] | root.is_close)

        def fields_at(root: Refined) -> Fields:
            x = root.x.reshape(found[0]["x"].shape)
            return {"x": x, **exact(x, moved)}

        fields = undefined_unless(is_defined(root), fields_at(root), data, moved)
        if least and root.flat:  # by the envelope theorem, its slope needs none of x
            suffices = is_defined(root.flat) & ~is_defined(root) & ~is_higher_order(data)
            fields[least] = np.where(suffices, fields_at(root.flat)[least], fields[least])
        return fields

    def surrogate(found: tuple[Fields, Fields], data: Any, moved: Any) -> Fields:
        x = found[0]["x"]
        steps = partial(refined, x.ravel()), partial(fields_of, found)
        return despite_cancelling(*steps, _functions(data), x, data, moved)

    def locate(x: Array, data: Any) -> tuple[Array, Array]:
        root = refined(x.ravel(), data, data)
        return root.points.reshape(-1, *x.shape), np.where(root.touches, np.zeros(1), 1)

    staged: list[Closure] = []  # traced once, for all the samplings

    def located(part: int, found: tuple[Fields, Fields], data: Any) -> Array:
        if not staged:
            staged.append(convert_closure(solver.__name__, locate, found[0]["x"], data))
        return staged[0](found[0]["x"], data)[part]

    points, room = partial(located, 0), partial(located, 1)
    samplings = [Sampling(f, points, (data,), is_minimum) for f in _functions(data)]
    if data.get("bounds") is not None or data.get("constraints"):
        # To a derivative, a limit that is only touched is an equality that may end nearby.
        samplings.append(Sampling.of_gaps(solver.__name__, room, data))
    examples = {name: np.zeros(np.shape(x)) for name, x in like.items()}, report
    values, extras = solved(
        solver.__name__,
        lambda data: in_scipy(plain, examples, data),
        surrogate,
        data,
        samplings,
        lambda found, data: surrogate(found, data, data),
    )
    return OptimizeResult(**values, **extras | {"message": Message(extras["message"])})


def _functions(data: Any) -> list[Closure]:
    """Those that define the solution. A Jacobian that the user gives only helps to find it."""
    return [data["f"], *(each["f"] for each in data.get("constraints", ()))]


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
