"""`scipy.integrate`: ODEs and integrals, which run in the kernel."""

from scipy import integrate

from .._solver_calls import refuse_others
from . import odes, quadrature, samples  # noqa: F401 (they register overrides)

_QUADRATURE = "cubature nquad nsum qmc_quad quad_vec tanhsinh".split()

refuse_others([getattr(integrate, name) for name in _QUADRATURE], "quad, with vmap for an array")
refuse_others([integrate.solve_bvp], "root on the result of solve_ivp")
