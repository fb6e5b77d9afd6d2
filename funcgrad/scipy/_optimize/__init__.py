"""`scipy.optimize`: solvers whose results have the derivative of the exact solution."""

from scipy import optimize

from .._solver_calls import refuse_others
from . import fitting, minimizers, scalar_roots, systems  # noqa: F401 (they register overrides)

_ROOT_FINDERS = (
    "anderson broyden1 broyden2 diagbroyden excitingmixing linearmixing newton_krylov".split()
)
_MINIMIZERS = (
    "basinhopping bracket brent brute differential_evolution direct dual_annealing fmin fmin_bfgs "
    "fmin_cg fmin_cobyla fmin_l_bfgs_b fmin_ncg fmin_powell fmin_slsqp fmin_tnc fminbound golden "
    "line_search shgo".split()
)

refuse_others([getattr(optimize, name) for name in _ROOT_FINDERS], "root")
refuse_others([getattr(optimize, name) for name in _MINIMIZERS], "minimize or minimize_scalar")
refuse_others([optimize.leastsq], "least_squares")
refuse_others([optimize.approx_fprime, optimize.check_grad], "funcgrad.grad")
