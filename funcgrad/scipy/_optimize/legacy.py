"""The older entry points, each of which is one method of `minimize` or `root`."""

from __future__ import annotations

from typing import Any

from scipy import optimize

from ...frontend.numpy.support import require
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function
from ...solvers.support import EPSILON, warn_unless
from .._results import OptimizeResult
from .._solver_calls import real_array, refuse_options, solver_override
from .minimizers import minimize, minimize_scalar
from .precision import POLYNOMIALS, Miniature
from .systems import equations, root, solve_system

# For each: its method, its own names for options, and the fields of its `full_output`.
_MINIMIZERS: dict[Function, tuple[str, dict[str, str], str]] = {
    optimize.fmin: (
        "Nelder-Mead",
        {"xtol": "xatol", "ftol": "fatol", "maxfun": "maxfev"},
        "x fun nit nfev status",
    ),
    optimize.fmin_bfgs: ("BFGS", {"epsilon": "eps"}, ""),
    optimize.fmin_cg: ("CG", {"epsilon": "eps"}, "x fun nfev njev status"),
    optimize.fmin_powell: ("Powell", {"maxfun": "maxfev"}, ""),
}
_NONLINEAR = "anderson broyden1 broyden2 diagbroyden excitingmixing linearmixing newton_krylov"


def _renamed(solver: Function, options: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    refuse_options(solver, {name: options.pop(name, None) for name in ("callback", "retall")})
    return {names.get(name, name): value for name, value in options.items()}


def _minimum(method: str, options: dict[str, Any], **given: Any) -> OptimizeResult:
    unused: dict[str, Any] = dict.fromkeys(["hess", "hessp", "bounds", "constraints", "callback"])
    return minimize(optimize.minimize, method=method, options=options, **unused | given)


def _reported(found: OptimizeResult, fields: str, full_output: Any) -> Any:
    return tuple(found[name] for name in fields.split()) if full_output else found.x


@solver_override(*_MINIMIZERS)
def _fmin(solver: Function, *, x0: Any, args: Any, full_output: Any, **options: Any) -> Any:
    method, names, fields = _MINIMIZERS[solver]
    refuse_options(solver, {"full_output": full_output and not fields})
    fun, jac = options.pop("func" if "func" in options else "f"), options.pop("fprime", None)
    options = {"disp": True} | _renamed(solver, options, names)
    x0 = as_traced(x0).ravel()
    return _reported(
        _minimum(method, options, fun=fun, x0=x0, args=args, jac=jac), fields, full_output
    )


@solver_override(optimize.fmin_l_bfgs_b)
def _fmin_l_bfgs_b(
    solver: Function,
    *,
    func: Function,
    x0: Any,
    fprime: Any,
    args: Any,
    approx_grad: Any,
    bounds: Any,
    factr: Any,
    **options: Any,
) -> tuple[Any, Any, dict[str, Any]]:
    options = _renamed(solver, options, {"m": "maxcor", "pgtol": "gtol", "epsilon": "eps"})
    jac, x0 = None if approx_grad else fprime or True, as_traced(x0).ravel()
    given = {"fun": func, "x0": x0, "args": args, "jac": jac, "bounds": bounds}
    found = _minimum("L-BFGS-B", options | {"ftol": factr * EPSILON}, **given)
    names = {"grad": "jac", "task": "message", "funcalls": "nfev", "nit": "nit"}
    return found.x, found.fun, {k: found[v] for k, v in (names | {"warnflag": "status"}).items()}


@solver_override(optimize.fminbound)
def _fminbound(
    solver: Function, *, func: Function, x1: Any, x2: Any, args: Any, full_output: Any, **given: Any
) -> Any:
    options = _renamed(solver, given, {"xtol": "xatol", "maxfun": "maxiter"})
    options.pop("disp", None)
    found = minimize_scalar(
        optimize.minimize_scalar, fun=func, args=args, bounds=(x1, x2), options=options
    )
    return _reported(found, "x fun status nfev", full_output)


@solver_override(optimize.brent, optimize.golden)
def _unbounded(
    solver: Function, *, func: Function, args: Any, brack: Any, full_output: Any, **options: Any
) -> Any:
    given = {"method": solver.__name__, "bracket": brack, "bounds": None}
    options = _renamed(solver, options, {"tol": "xtol"})
    found = minimize_scalar(optimize.minimize_scalar, fun=func, args=args, options=options, **given)
    fields = "x fun nit nfev" if solver is optimize.brent else "x fun nfev"
    return _reported(found, fields, full_output)


@solver_override(optimize.leastsq)
def _leastsq(solver: Function, *, func: Function, x0: Any, args: Any, **options: Any) -> Any:
    refuse_options(solver, {"full_output": options.pop("full_output", False)})
    given = {"fun": func, "x0": x0, "args": args, "jac": options.pop("Dfun", None)}
    options = _renamed(solver, options, {"maxfev": "maxiter", "epsfcn": "eps"})
    found = root(optimize.root, method="lm", callback=None, options=options, **given)
    return warn_unless(found.success, found.x, RuntimeWarning, "leastsq failed."), found.status


@solver_override(*(getattr(optimize, name) for name in _NONLINEAR.split()))
def _nonlinear(solver: Function, *, F: Function, xin: Any, **options: Any) -> Any:  # noqa: N803
    refuse_options(solver, {name: options.get(name) for name in ("callback", "iter")})

    def run(data: Any) -> dict[str, Any]:
        try:
            return {"x": solver(data["f"], data["x0"], **data["options"]), "success": True}
        except optimize.NoConvergence:
            return {}

    tiny, x0 = Miniature(xin), real_array(solver, xin)
    data = {"f": equations(solver, F, (), x0), "x0": x0, "options": options}
    found = solve_system(solver, run, data)
    require(found.success, optimize.NoConvergence, f"{solver.__name__} failed to converge.")
    return tiny.narrowed(found.x, lambda: solver(tiny.like(F, POLYNOMIALS[1]), tiny.start, iter=1))
