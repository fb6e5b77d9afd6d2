"""Integrals of functions."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import integrate

from ...api.derivatives import stop_gradient
from ...api.loops import scan
from ...frontend.numpy.support import require
from ...frontend.rewriter import rewritten
from ...frontend.staging.closure import convert_closure
from ...frontend.tracer import from_operand, to_operand
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...ir import current_source
from ...solvers.quadrature.integral import Integral, Outcome, Report, integral
from ...solvers.quadrature.panels import Domain
from ...solvers.support import EPSILON, NONE, ZERO, Array
from .._solver_calls import as_tuple, in_scipy, real_array, refuse_options, solver_override


@solver_override(integrate.quad)
def _quad(
    solver: Function,
    *,
    func: Function,
    a: Any,
    b: Any,
    args: Any,
    epsabs: Any,
    epsrel: Any,
    limit: Any,
    points: Any,
    complex_func: Any,
) -> tuple[Array, Array]:
    refuse_options(solver, {"a function that is compiled": not callable(func)})

    def of(part: Function) -> tuple[Array, Array]:
        def integrand(x: Array) -> Array:
            return part(as_traced(rewritten(func)(x, *as_tuple(args))))

        return _integrate(solver, integrand, (a, b), epsabs, epsrel, limit, points)

    if not complex_func:
        return of(lambda y: y)
    (real, real_error), (imag, imag_error) = of(np.real), of(np.imag)
    return real + 1j * imag, real_error + 1j * imag_error


def _integrate(
    solver: Function,
    func: Function,
    limits: tuple[Any, Any],
    epsabs: Any,
    epsrel: Any,
    limit: Any = 50,
    points: Any = None,
) -> tuple[Array, Array]:
    source = current_source()
    is_attainable = (epsabs > 0) | (epsrel >= 50 * EPSILON)
    require(is_attainable, ValueError, "If 'epsabs'<=0, 'epsrel' must be at least 50 eps.")
    require(limit >= 1, ValueError, "Invalid 'limit' argument. There must be at least one panel.")

    def integrand(x: Array) -> list[Array]:
        if (y := real_array(solver, func(x))).size != 1:
            raise TypeError(f"{solver.__name__} needs a scalar, but got the shape {y.shape}")
        return [y.reshape(())]

    def by_quadpack(data: tuple[Integral, Array]) -> Outcome:
        """It extrapolates at singularities, and knows what to say if that fails too."""
        problem, is_nan = data
        if is_nan:  # it would use up all its panels, and so would each integral inside this one
            warnings.warn_explicit("The integrand is NaN.", integrate.IntegrationWarning, *source)
            return [np.nan], Report(np.nan, False, 1)
        options = {name: getattr(problem, name).item() for name in ("epsabs", "epsrel", "limit")}
        found: Any = integrate.quad(lambda x: problem.f(x)[0], *problem.domain, (), 1, **options)
        for message in found[3:4]:
            warnings.warn_explicit(message, integrate.IntegrationWarning, *source)
        return [found[0]], Report(found[1], len(found) == 3, problem.limit)

    def fallback(*data: Any) -> Outcome:
        return in_scipy(by_quadpack, ([ZERO], Report(ZERO, np.True_, NONE)), data)

    def piece(low: Array, high: Array) -> tuple[Array, Array]:
        tolerances = (
            real_array(solver, epsabs),
            real_array(solver, epsrel),
            as_traced(limit).astype(int),
        )
        problem = Integral(
            Domain(low, high), *tolerances, np.zeros(2, bool), np.full(2, np.inf), None, f
        )
        (value,), report = integral(problem, fallback)
        return value, report.error

    f = convert_closure(solver.__name__, integrand, 0.0)
    a, b = (real_array(solver, x).reshape(())[()] for x in limits)
    is_reversed = stop_gradient(b - a) < 0
    low, high = np.where(is_reversed, b, a), np.where(is_reversed, a, b)
    if points is None:
        value, error = piece(low, high)
    else:
        require(np.isfinite(high - low), ValueError, "Infinity inputs cannot be used with points.")
        inner = real_array(solver, points).ravel()
        below, above = stop_gradient((inner - low, inner - high))
        inner = np.where(below <= 0, low, np.where(above >= 0, high, inner))
        edges = np.concatenate([low[None], inner[np.argsort(stop_gradient(inner))], high[None]])
        pieces = scan(lambda _, ends: (None, piece(*ends)), None, (edges[:-1], edges[1:]))[1]
        value, error = map(np.sum, pieces)
    results = np.where(is_reversed, -value, value), error
    value, error = (from_operand(to_operand(x), weak=True) for x in results)
    return value, error


@solver_override(integrate.dblquad, integrate.tplquad)
def _nested(
    solver: Function,
    *,
    func: Function,
    a: Any,
    b: Any,
    args: Any,
    epsabs: Any,
    epsrel: Any,
    **ends: Any,
) -> tuple[Array, Array]:
    """The function takes the innermost variable first, and a limit takes it last."""
    ranges = [(a, b), (ends["gfun"], ends["hfun"])]
    ranges += [(ends["qfun"], ends["rfun"])] if "qfun" in ends else []

    def over(*outer: Array) -> tuple[Array, Array]:
        def integrand(x: Array) -> Array:
            if len(outer) + 1 < len(ranges):
                return over(*outer, x)[0]
            return rewritten(func)(x, *reversed(outer), *args)

        low, high = (rewritten(x)(*outer) if callable(x) else x for x in ranges[len(outer)])
        return _integrate(solver, integrand, (low, high), epsabs, epsrel)

    return over()
