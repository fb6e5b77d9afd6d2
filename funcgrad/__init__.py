"""JAX-style transforms for plain NumPy."""

import importlib as _importlib
import typing as _typing

from . import scipy, tree  # noqa: F401 (`scipy` says where SciPy's overrides are, and loads none)
from .api.callback import pure_callback
from .api.checkpoint import checkpoint
from .api.conditionals import cond, switch
from .api.custom import custom_jvp, custom_vjp
from .api.derivatives import grad, hvp, jvp, linearize, stop_gradient, value_and_grad, vjp
from .api.implicit import custom_linear_solve
from .api.jacobians import hessian, jacfwd, jacobian, jacrev
from .api.jit import disable_jit, jit
from .api.loops import fori_loop, scan, while_loop
from .api.sparse import sparse_hessian, sparse_jacobian
from .api.trace import trace
from .api.vmap import vmap
from .explain import explain  # the function takes the folder's place as an attribute
from .ir import TracingError
from .runtime import clear_cache
from .solvers.roots.custom import custom_root

__all__ = [
    "TracingError",
    "checkpoint",
    "clear_cache",
    "cond",
    "custom_jvp",
    "custom_linear_solve",
    "custom_root",
    "custom_vjp",
    "disable_jit",
    "explain",
    "fori_loop",
    "grad",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linearize",
    "pure_callback",
    "scan",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "switch",
    "trace",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]


if not _typing.TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        """Import `funcgrad.dask` or `funcgrad.testing` on first use."""
        if name in ("dask", "testing"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
