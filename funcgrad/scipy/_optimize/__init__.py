"""`scipy.optimize`: solvers whose results have the derivative of the exact solution."""

from scipy import optimize

from .._solver_calls import refuse_others
from . import fitting, legacy, minimizers, scalar_roots, systems  # noqa: F401 (for their overrides)

_MINIMIZERS = (
    "basinhopping bracket brute differential_evolution direct dual_annealing fmin_cobyla fmin_ncg "
    "fmin_slsqp fmin_tnc line_search shgo".split()
)

refuse_others([getattr(optimize, name) for name in _MINIMIZERS], "minimize or minimize_scalar")
refuse_others([optimize.approx_fprime, optimize.check_grad], "funcgrad.grad")
