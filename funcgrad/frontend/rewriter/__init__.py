"""Running a copy of the user's code in which calls, subscripts and operators pass through hooks.

NumPy's protocols miss `np.array([t, u])`, `math.exp(t)`, `table[t]` and `out[i] = t`. The hooks
catch them, need no source file, and patch nothing. They keep no state between runs of a function,
and outside a trace they change nothing.
"""

from . import handlers, hooks, identity, overrides, text  # noqa: F401 (each registers its hooks)
from .calls import rewritten

__all__ = ["rewritten"]
