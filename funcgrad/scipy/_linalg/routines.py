"""Looking up routines of BLAS and LAPACK. A call of one on traced values is refused by its name."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from ...frontend.tracer.conversion import as_traced
from ...frontend.tracer.overrides import Function, overrides


@overrides(linalg.get_blas_funcs, linalg.get_lapack_funcs, when="called")
def _look_up(original: Function, names: Any, arrays: Any = (), *args: Any, **kwargs: Any) -> Any:
    return original(names, [np.zeros(0, as_traced(x).dtype) for x in arrays], *args, **kwargs)
