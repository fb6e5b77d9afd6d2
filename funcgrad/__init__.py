"""JAX-style transforms for plain NumPy."""

from . import tree
from .ir import TracingError
from .transforms.derivatives import grad, hvp, jvp, linearize, stop_gradient, value_and_grad, vjp
from .transforms.jacobians import hessian, jacfwd, jacobian, jacrev
from .transforms.jit import disable_jit, jit
from .transforms.trace import trace
from .transforms.vmap import vmap

__all__ = [
    "TracingError",
    "disable_jit",
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linearize",
    "stop_gradient",
    "trace",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
]
