"""The root finders for one unknown, which run in the kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from ...frontend.numpy.support import require
from ...frontend.rewriter import rewritten
from ...frontend.staging.closure import Closure
from ...frontend.staging.implicit import Sampling, solved
from ...frontend.tracer import from_operand, to_operand
from ...frontend.tracer.array import is_weak
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...ir.dtypes import is_complex
from ...solvers.roots import scalar
from ...solvers.roots.cancelling import despite_cancelling
from ...solvers.roots.derivative import Refined, elementwise_inverse, refine
from ...solvers.roots.scalar import Limits, Outcome, Search
from ...solvers.support import EPSILON, ZERO, unchecked, undefined_unless, warn_unless
from .._results import Message, RootResults
from .._solver_calls import (
    as_options,
    as_tuple,
    in_scipy,
    real_array,
    refuse_options,
    solver_override,
    traced_function,
)
from .precision import POLYNOMIALS, Miniature

_BRACKETING: dict[str, Callable[..., Search]] = {
    "bisect": scalar.bisect,
    "brenth": partial(scalar.brent, hyperbolic=True),
    "brentq": scalar.brent,
    "ridder": scalar.ridder,
}
_FLAGS: dict[int, str] = {
    Outcome.CONVERGED: "converged",
    Outcome.EXHAUSTED: "convergence error",
    Outcome.FLAT: "convergence error",
    Outcome.NOT_A_NUMBER: "The function value is NaN; solver cannot continue.",
}


class _Bracket(NamedTuple):
    a: Any
    b: Any


def _scalar_function(solver: Function, f: Function, args: Any, example: Any) -> Closure:
    def value(x: Any) -> Any:
        result = as_traced(rewritten(f)(x, *args))
        if result.size != 1:
            raise TypeError(f"{solver.__name__} needs a scalar, but got the shape {result.shape}")
        return result.reshape(())

    value.__name__ = getattr(f, "__name__", "the function")
    return traced_function(solver, value, (), example)


def _scalar(solver: Function, x: Any) -> Any:
    return real_array(solver, x).reshape(())[()]


def _refined(found: tuple[Any, Any], data: Any, moved: Any) -> Refined:
    """The data starts with the function, which a bracket may follow."""
    bracket = data[1] if isinstance(data[1], _Bracket) else None
    functions = unchecked(data[0]), unchecked(moved[0])
    return refine(*functions, found[0], elementwise_inverse, bracket=bracket)


def _solved(name: str, solve: Function, is_found: Function, data: Any) -> Any:
    """`solve(data)`, a root and a report. `is_found(that, refined)` tells whether it succeeded."""

    def surrogate(found: Any, data: Any, moved: Any) -> Any:
        def checked(root: Refined, data: Any, moved: Any) -> Any:
            return undefined_unless(root.is_simple & is_found(found, root), root.x, data, moved)

        refined = partial(_refined, found)
        return despite_cancelling(refined, checked, data[:1], found[0], data, moved)

    sampling = Sampling(data[0], lambda found, data: _refined(found, data, data).points, (data,))
    return solved(name, solve, surrogate, data, [sampling], lambda found, x: surrogate(found, x, x))


def _differentiable(solver: Function, find: Function, f: Closure, *data: Any) -> Search:
    """`find(f, *data)`, whose root has a derivative."""

    def solve(data: Any) -> tuple[Any, Search]:
        search: Search = find(*data)
        return search.x, search

    def is_found(found: tuple[Any, Search], _: Refined) -> Any:
        return _is(found[1], Outcome.CONVERGED)

    x, search = _solved(solver.__name__, solve, is_found, (f, *data))
    return search._replace(x=x)


def _is(search: Search, outcome: Outcome) -> Any:
    return search.outcome == outcome.value


def _report(search: Search, method: str) -> RootResults:
    return RootResults(
        root=search.x,
        iterations=search.iterations,
        function_calls=search.calls,
        converged=_is(search, Outcome.CONVERGED),
        flag=Message.among(_FLAGS, search.outcome),
        method=method,
    )


def _search_bracket(
    solver: Function, f: Function, a: Any, b: Any, args: Any, limits: Limits, **options: Any
) -> Search:
    require(limits.xtol > 0, ValueError, "xtol too small: it must be positive")
    function = _scalar_function(solver, f, as_tuple(args), 0.0)
    if solver is optimize.toms748:
        find: Function = _toms748
        data = [limits, as_options(options)]
    else:
        require(limits.rtol >= 4 * EPSILON, ValueError, "rtol too small: the least is 4 eps")
        find, data = _BRACKETING[solver.__name__], [limits]
    ends = _Bracket(_scalar(solver, a), _scalar(solver, b))
    search = _differentiable(solver, lambda f, x, *rest: find(f, *x, *rest), function, ends, *data)
    require(~_is(search, Outcome.SAME_SIGNS), ValueError, "f(a) and f(b) must have different signs")
    return search._replace(
        x=from_operand(to_operand(search.x), weak=solver is not optimize.toms748)
    )


def _toms748(*data: Any) -> Search:
    def run(data: Any) -> Search:
        f, a, b, (xtol, rtol, most), options = data
        given = {"xtol": xtol, "rtol": rtol, "maxiter": most, "full_output": True, "disp": False}
        x, found = optimize.toms748(f, a, b, **given, **options)
        outcome = Outcome.CONVERGED if found.converged else Outcome.EXHAUSTED
        return Search(x, outcome.value, found.iterations, found.function_calls)

    return in_scipy(run, Search(0.0, 0, 0, 0), data)


@solver_override(*(getattr(optimize, name) for name in (*_BRACKETING, "toms748")))
def _bracketing(
    solver: Function,
    *,
    f: Function,
    a: Any,
    b: Any,
    args: Any,
    xtol: Any,
    rtol: Any,
    maxiter: Any,
    full_output: Any,
    disp: Any,
    **options: Any,
) -> Any:
    search = _search_bracket(solver, f, a, b, args, Limits(xtol, rtol, maxiter), **options)
    require(~_is(search, Outcome.NOT_A_NUMBER), ValueError, _FLAGS[Outcome.NOT_A_NUMBER])
    if disp:
        require(_is(search, Outcome.CONVERGED), RuntimeError, "Failed to converge.")
    return (search.x, _report(search, solver.__name__)) if full_output else search.x


def _search_near(
    solver: Function,
    functions: list[Function | None],
    args: Any,
    x0: Any,
    x1: Any,
    limits: Limits,
) -> tuple[Search, str]:
    """Newton's, Halley's or the secant method, as `functions` has derivatives for."""
    require(limits.xtol > 0, ValueError, "tol too small: it must be positive")
    require(limits.iterations > 0, ValueError, "maxiter must be greater than 0")
    x0 = _scalar(solver, x0)
    f, slope, curvature = (
        None if each is None else _scalar_function(solver, each, args, ZERO) for each in functions
    )
    assert f is not None
    if slope is not None:
        search = _differentiable(solver, scalar.newton, f, slope, curvature, x0, limits)
        return search, "newton" if curvature is None else "halley"
    if x1 is None:
        x1 = x0 * (1 + 1e-4) + np.where(x0 >= 0, 1e-4, -1e-4)
    require(x1 != x0, ValueError, "x1 and x0 must be different")
    return _differentiable(solver, scalar.secant, f, x0, _scalar(solver, x1), limits), "secant"


def _narrowed(search: Search, functions: list[Any], args: Any, x0: Any, x1: Any) -> Search:
    tiny = Miniature(x0, args)

    def solve() -> Any:
        f, slope, curvature = map(tiny.like, functions, POLYNOMIALS[1:])
        second: Any = (
            None if x1 is None else 1.25 if is_weak(x1) else as_traced(x1).dtype.type(1.25)
        )
        return optimize.newton(f, tiny.start, slope, fprime2=curvature, x1=second, disp=False)

    return search._replace(x=tiny.narrowed(search.x, solve))


def _warn_if_flat(search: Search) -> Search:
    x = warn_unless(~_is(search, Outcome.FLAT), search.x, RuntimeWarning, "Derivative was zero.")
    return search._replace(x=x)


@solver_override(optimize.newton)
def _newton(
    solver: Function,
    *,
    func: Function,
    x0: Any,
    fprime: Function | None,
    args: Any,
    tol: Any,
    maxiter: Any,
    fprime2: Function | None,
    x1: Any,
    rtol: Any,
    full_output: Any,
    disp: Any,
) -> Any:
    start, functions = as_traced(x0), [func, fprime, fprime2]
    if start.size > 1:
        found = _newton_on_array(real_array(solver, start), functions, args, tol, maxiter)
        return found if full_output else found.root
    refuse_options(solver, {"complex numbers": is_complex(start.dtype)})
    if start.ndim:  # the functions then get arrays of one element
        functions = [None if f is None else partial(_on_shape, f, start.shape) for f in functions]
    search, method = _search_near(solver, functions, args, x0, x1, Limits(tol, rtol, maxiter))
    if disp:
        require(
            ~_is(search, Outcome.FLAT), RuntimeError, "Derivative was zero. Failed to converge."
        )
        require(_is(search, Outcome.CONVERGED), RuntimeError, "Failed to converge.")
    else:
        search = _warn_if_flat(search)
    search = _narrowed(search, [func, fprime, fprime2], args, x0, x1)
    search = search._replace(x=search.x.reshape(start.shape)[()])
    return (search.x, _report(search, method)) if full_output else search.x


def _on_shape(f: Function, shape: tuple[int, ...], x: Any, *args: Any) -> Any:
    return rewritten(f)(x.reshape(shape), *args)


class _Roots(NamedTuple):
    root: Any
    converged: Any
    zero_der: Any


def _newton_on_array(
    x0: Any, functions: list[Function | None], args: Any, tol: Any, maxiter: Any
) -> _Roots:
    """Independent equations. SciPy steps them together, and raises or warns as they fail."""

    def run(data: Any) -> _Roots:
        f, slope, curvature, x0, options = data
        return _Roots(
            *optimize.newton(f, x0, slope, fprime2=curvature, full_output=True, **options)
        )

    def is_found(found: _Roots, root: Refined) -> Any:
        return (found.converged & ~found.zero_der) | root.is_close

    staged = [
        None if f is None else traced_function(optimize.newton, f, args, x0) for f in functions
    ]
    data = *staged, x0, as_options({"tol": tol, "maxiter": maxiter})
    like = _Roots(np.zeros(x0.shape), *np.zeros((2, *x0.shape), bool))
    return _Roots(*_solved("newton", partial(in_scipy, run, like), is_found, data))


@solver_override(optimize.root_scalar)
def _root_scalar(
    solver: Function,
    *,
    f: Function,
    args: Any,
    method: str | None,
    bracket: Any,
    fprime: Any,
    fprime2: Any,
    x0: Any,
    x1: Any,
    options: Any,
    **given: Any,
) -> RootResults:
    functions, args, given = (
        _with_derivatives(f, fprime, fprime2),
        as_tuple(args),
        given | (options or {}),
    )
    if not method and bracket is None and x0 is None:
        raise ValueError(
            "Unable to select a solver as neither bracket nor starting point provided."
        )
    open_method = "halley" if fprime and fprime2 else "newton" if fprime or x1 is None else "secant"
    method = (method or (open_method if bracket is None else "brentq")).lower()

    def limits(xtol: float, rtol: float, maxiter: int) -> Limits:
        return Limits(
            given.pop("xtol", xtol), given.pop("rtol", rtol), given.pop("maxiter", maxiter)
        )

    if method in _BRACKETING or method == "toms748":
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        ends, chosen = (bracket[0], bracket[1]), limits(2e-12, 4 * EPSILON, 100)
        refuse_options(solver, dict.fromkeys(given, method != "toms748"))
        finder = getattr(optimize, method)
        return _report(_search_bracket(finder, functions[0], *ends, args, chosen, **given), method)
    if method not in ("secant", "newton", "halley"):
        raise ValueError(f"Unknown solver {method}")
    if x0 is None or (method == "halley" and not (fprime and fprime2)):
        raise ValueError(f"{method} needs x0" + " and both derivatives" * (method == "halley"))
    if method == "newton":
        functions[1:] = functions[1] or partial(_forward_difference, functions[0]), None
    elif method == "secant":
        functions[1:] = None, None
    chosen = limits(1.48e-8, 0.0, 50)
    refuse_options(solver, dict.fromkeys(given, True))
    search = _warn_if_flat(_search_near(solver, functions, args, x0, x1, chosen)[0])
    return _report(_narrowed(search, functions, args, x0, x1), method)


def _with_derivatives(f: Function, fprime: Any, fprime2: Any) -> list[Any]:
    """The function and its derivatives. Where one is `True`, `f` returns it too."""
    given = [f, fprime or None, fprime2 or None]
    if all(each is None or callable(each) for each in given):
        return given
    count = 2 if given[2] is None or callable(fprime2) else 3
    return [partial(_item, f, k) for k in range(count)] + given[count:]


def _item(f: Function, k: int, *args: Any) -> Any:
    return rewritten(f)(*args)[k]


def _forward_difference(f: Function, x: Any, *args: Any) -> Any:
    ahead = x + EPSILON**0.5 * np.where(x >= 0, 1, -1) * np.maximum(1, abs(x))
    return (rewritten(f)(ahead, *args) - rewritten(f)(x, *args)) / (ahead - x)
