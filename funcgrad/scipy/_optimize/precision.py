"""The dtypes of a solver's results, for a start in single precision.

We always solve in double precision. Which results SciPy leaves in single depends on the method, on
the function and on the version, so it is asked: it solves a tiny problem with the same dtypes.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...frontend.rewriter import rewritten
from ...frontend.staging.closure import convert_closure
from ...frontend.tracer.array import is_weak
from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function

# The tiny problem: a cost and its derivatives, of which the first is also an equation to solve.
POLYNOMIALS: tuple[Function, ...] = (
    lambda x: x * x * x / 3 - 2 * x,
    lambda x: x * x - 2,
    lambda x: 2 * x,
    lambda x: 0 * x + 2,
)


class Miniature:
    """Makes the tiny problem like the user's, whose functions take `x0` and then `args`."""

    def __init__(self, x0: Any, args: Any = ()) -> None:
        self._x0, self._args = as_traced(x0), args
        self.start = np.full((1,) * self._x0.ndim, 1.5, self._x0.dtype)[()]

    def like(self, f: Any, formula: Function) -> Any:
        """The formula, with the dtype that `f` gives. What is no function stays as it is."""
        if not callable(f):
            return f

        def unless_weak(x: Any) -> Any:
            y = rewritten(f)(x, *self._args)
            return None if is_weak(y) else as_traced(y)

        types = convert_closure("a solver", unless_weak, self._x0[()]).program.output_types
        if not types:  # a Python number
            return lambda x: np.asarray(formula(x)).item()
        return lambda x: formula(x) * types[0].dtype.type(1)

    def narrowed(self, found: Any, solve: Callable[[], Any]) -> Any:
        """An array, or the fields of a result, in the dtypes of what `solve` gives."""
        if self._x0.dtype != np.float32:
            return found
        with warnings.catch_warnings(action="ignore"):
            model = solve()
        if not isinstance(model, Mapping):
            return found.astype(np.asarray(model).dtype)
        for name in found.keys() & model.keys() & {"fun", "jac", "x"}:
            found[name] = found[name].astype(np.asarray(model[name]).dtype)
        return found
