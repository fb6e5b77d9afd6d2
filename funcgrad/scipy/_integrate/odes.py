"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from ...api.derivatives import stop_gradient
from ...frontend.guards.accesses import note_attribute
from ...frontend.numpy.support import require
from ...frontend.rewriter import rewritten
from ...frontend.staging.closure import Closure, convert_closure
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...ir import TracingError, current_source
from ...ir.dtypes import is_complex
from ...solvers.ode.algebra import Dense, algebra_for
from ...solvers.ode.automatic import Automatic
from ...solvers.ode.bdf import BackwardDifferences
from ...solvers.ode.events import Kind
from ...solvers.ode.integration import Problem, Settings, Status
from ...solvers.ode.radau import Radau
from ...solvers.ode.runge_kutta import BogackiShampine3, DormandPrince5, DormandPrince8
from ...solvers.ode.solution import solve
from ...solvers.ode.stepping import Method
from ...solvers.support import EPSILON, MOST_DENSE_UNKNOWNS, ZERO, Array, real, warn_unless
from .._results import Message, OptimizeResult
from .._solver_calls import real_array, refuse_options, solver_override, without_writing
from .trajectory import AtEachStep, DenseOutput, Integration, capacity

_METHODS: dict[str, type[Method]] = {
    "RK23": BogackiShampine3,
    "RK45": DormandPrince5,
    "DOP853": DormandPrince8,
    "Radau": Radau,
    "BDF": BackwardDifferences,
    "LSODA": Automatic,
}
_MESSAGES: dict[int, str] = {
    Status.FINISHED: "The solver successfully reached the end of the integration interval.",
    Status.ENDED_BY_EVENT: "A termination event occurred.",
    Status.FAILED: "Required step size is less than spacing between numbers.",
}
_JACOBIAN_HINTS = ("jac", "jac_sparsity", "lband", "uband")  # ours is exact, as is its pattern
_STEPS_PER_LSODA_STEP = 10  # its orders go up to 12


class _States:
    """Between the user's states, which may be complex, and the solver's real vectors."""

    def __init__(self, solver: Function, y0: Array) -> None:
        self.solver, self.size, self.is_complex = solver, y0.size, is_complex(y0.dtype)

    def pack(self, y: Array) -> Array:
        if self.is_complex:
            return real(np.concatenate([np.real(y), np.imag(y)]))
        return real_array(self.solver, y)

    def unpack(self, rows: Array) -> Array:
        return rows[..., : self.size] + 1j * rows[..., self.size :] if self.is_complex else rows

    def function(self, fun: Function, t: Any, *, is_rate: bool) -> Closure:
        """The rate or an event, for a time that is like `t`."""

        def call(t: Array, y: Array) -> Array:
            found = as_traced(without_writing(self.solver, partial(fun, t), self.unpack(y)))
            if found.size != 1 and not (is_rate and found.size == self.size):
                raise ValueError(
                    f"{current_source()}: {'the rate' if is_rate else 'an event'} has the shape "
                    f"{found.shape}, and the state has {self.size} elements."
                )
            if is_rate:
                return self.pack(np.broadcast_to(found.ravel(), self.size))
            return real_array(self.solver, found).reshape(())

        return convert_closure(
            self.solver.__name__, call, t, np.zeros(self.size << self.is_complex)
        )

    def tolerances(self, rtol: Any, atol: Any) -> tuple[Array, Array]:
        found = [np.maximum(real(rtol), 100 * EPSILON), real(atol)]
        if any(x.ndim and x.shape != (self.size,) for x in found):
            raise ValueError("`rtol` or `atol` has the wrong shape.")
        require(found[1] >= 0, ValueError, "`atol` must be positive.")
        rtol, atol = (np.tile(x, 2) if x.ndim and self.is_complex else x for x in found)
        return rtol, atol


def _settings(solver: Function, method: Any, rate: Closure) -> Settings:
    name = next((x for x in _METHODS if method in (x, getattr(integrate, x))), None)
    refuse_options(solver, {f"the method {method!r}": name is None and isinstance(method, type)})
    if name is None:
        raise ValueError(f"`method` must be one of {list(_METHODS)} or OdeSolver class.")
    size, is_implicit = rate.program.input_types[-1].size, name in ("BDF", "LSODA", "Radau")
    algebra = algebra_for(rate) if is_implicit else Dense(size)
    if is_implicit and isinstance(algebra, Dense) and size > MOST_DENSE_UNKNOWNS:
        limit = f"{name} with a dense Jacobian of more than {MOST_DENSE_UNKNOWNS} states"
        refuse_options(solver, {limit: name != "LSODA"})
        return Settings(DormandPrince5, algebra)
    return Settings(_METHODS[name], algebra)


def _event_kind(event: Any, size: int) -> Kind:
    for name in ("terminal", "direction"):
        note_attribute(event, name)
    terminal = getattr(event, "terminal", None) or 0
    if terminal != int(terminal) or terminal < 0:
        raise ValueError("The `terminal` attribute of each event must be a boolean or positive.")
    direction = float(getattr(event, "direction", 0))
    return Kind(direction, int(terminal), int(terminal) or capacity(1000, size))


def _times_within(t_eval: Any, start: Array, stop: Array) -> Array:
    if (times := real(t_eval)).ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    plain, start, stop = stop_gradient((times, start, stop))
    is_outside = (plain < np.minimum(start, stop)) | (plain > np.maximum(start, stop))
    require(~is_outside, ValueError, "Values in `t_eval` are not within `t_span`.")
    is_sorted = (np.diff(plain) * np.sign(stop - start) > 0) | (stop == start)
    require(is_sorted, ValueError, "Values in `t_eval` are not properly sorted.")
    return times


@solver_override(integrate.solve_ivp)
def _solve_ivp(
    solver: Function,
    *,
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any,
    t_eval: Any,
    dense_output: Any,
    events: Any,
    vectorized: Any,
    args: Any,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
    min_step: Any = 0,
    **options: Any,
) -> OptimizeResult:
    refuse_options(solver, {"min_step": min_step})
    if ignored := [f"`{name}`" for name in options if name not in _JACOBIAN_HINTS]:
        message = f"These arguments have no effect: {', '.join(ignored)}."
        warnings.warn_explicit(message, UserWarning, *current_source())
    args, y0 = () if args is None else tuple(args), as_traced(y0)
    start, stop = (real_array(solver, t).reshape(())[()] for t in t_span)
    if y0.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    require(np.isfinite(y0), ValueError, "All components of the initial state `y0` must be finite.")
    require(max_step > 0, ValueError, "`max_step` must be positive.")
    if first_step is not None:
        fits = (first_step > 0) & (first_step <= abs(stop - start))
        require(fits, ValueError, "`first_step` must be positive, and within the bounds.")

    def rate(t: Array, y: Array) -> Array:
        return rewritten(fun)(t, y[:, None] if vectorized else y, *args)

    def watched(event: Function) -> Closure:
        return states.function(lambda t, y: rewritten(event)(t, y, *args), ZERO, is_rate=False)

    states = _States(solver, y0)
    functions = [] if events is None else [events] if callable(events) else list(events)
    problem = Problem(
        states.function(rate, ZERO, is_rate=True),
        list(map(watched, functions)),
        start,
        stop,
        states.pack(y0),
        np.zeros(0) if t_eval is None else _times_within(t_eval, start, stop),
        *states.tolerances(rtol, atol),
        real(max_step),
        None if first_step is None else real(first_step),
    )
    kinds = tuple(_event_kind(event, y0.size) for event in functions)
    settings = _settings(solver, method, problem.rate)._replace(events=kinds)
    return _result(problem, settings, states, t_eval, dense_output, events is not None)


def _result(
    problem: Problem,
    settings: Settings,
    states: _States,
    t_eval: Any,
    is_dense: bool,
    has_events: bool,
) -> OptimizeResult:
    solution, report = solve("solve_ivp", problem, settings)
    integration = Integration(problem, settings, states.unpack, solution.t_end)
    if t_eval is None:
        t, y = AtEachStep.pair(integration, solution.y_end)
    else:
        t, y = problem.times.astype(as_traced(t_eval).dtype), states.unpack(solution.y).T
        if any(kind.terminal for kind in settings.events):
            t, y = t[: report.reached], y[:, : report.reached]
    for kind, count in zip(settings.events, report.occurrences, strict=True):
        message = (
            f"an event occurred over {kind.capacity} times, the most that solve_ivp keeps. "
            "For more, set its `terminal` to a number that is never reached."
        )
        require(count <= kind.capacity, TracingError, message)

    def occurred(arrays: Any) -> list[Array] | None:
        pairs = zip(arrays, report.occurrences, strict=True)
        return [x[:count] for x, count in pairs] if has_events else None

    return OptimizeResult(
        t=t,
        y=y,
        sol=DenseOutput(integration) if is_dense else None,
        t_events=occurred(solution.t_events),
        y_events=occurred(map(states.unpack, solution.y_events)),
        **dict(zip(("nfev", "njev", "nlu"), report.work, strict=True)),
        status=report.status,
        message=Message.among(_MESSAGES, report.status),
        success=report.status >= 0,
    )


@solver_override(integrate.odeint)
def _odeint(
    solver: Function,
    *,
    func: Function,
    y0: Any,
    t: Any,
    args: Any,
    rtol: Any,
    atol: Any,
    tcrit: Any,
    h0: Any,
    hmax: Any,
    mxstep: Any,
    tfirst: Any,
    **options: Any,
) -> Array:
    # The other options concern only LSODA's Jacobian, orders and printing.
    refuse_options(solver, {name: options.get(name) for name in ("full_output", "hmin")})
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    y0, times = np.atleast_1d(real_array(solver, y0)), np.atleast_1d(real_array(solver, t))
    if y0.ndim > 1 or times.ndim > 1:
        raise ValueError("The initial condition y0 and the times t must be one-dimensional.")
    gaps = np.diff(stop_gradient(times))
    is_monotonic = np.all(gaps >= 0) | np.all(gaps <= 0)
    require(is_monotonic, ValueError, "The values in t must be monotonic; repeats are allowed.")

    def rate(t: Array, y: Array) -> Array:
        return rewritten(func)(*((t, y) if tfirst else (y, t)), *args)

    states = _States(solver, y0)
    problem = Problem(
        states.function(rate, 0.0, is_rate=True),
        [],
        times[0],
        times[-1],
        y0,
        times[1:],
        *states.tolerances(*(1.49012e-8 if x is None else x for x in (rtol, atol))),
        real(np.where(hmax > 0, hmax, np.inf)),
        real(abs(h0)) if h0 else None,
        None if tcrit is None else real(tcrit).ravel(),
        as_traced(_STEPS_PER_LSODA_STEP * np.where(mxstep > 0, mxstep, 500)),
    )
    settings = _settings(solver, "LSODA", problem.rate)._replace(lands_on_times=True)
    solution, report = solve("odeint", problem, settings)
    message = "Excess work done on this call, or the step became too small. The rest is NaN."
    y = warn_unless(report.status >= 0, solution.y, integrate.ODEintWarning, message)
    return np.concatenate([y0[None], y])
