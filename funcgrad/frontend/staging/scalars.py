"""The scalars that steer loops and branches: bounds, indices and predicates."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import Operand, TracingError, Var, current_source, has_derivative, type_of
from ...primitives import Term, convert, reshape
from ..tracer import to_operand
from .boundary import is_array


def integer_scalar(value: Any, name: str) -> Operand:
    """An integer, traced or not, as an int64 scalar. One too large for that becomes the largest."""
    operand = to_operand(value) if is_array(value) else None
    if operand is None or operand.shape or has_derivative(operand.dtype):
        found = repr(value) if operand is None else type_of(operand)
        raise TracingError(f"{current_source()}: {name} must be one integer, but it is {found}.")
    if operand.dtype == np.uint64:
        operand = to_operand(np.minimum(value, np.uint64(np.iinfo(np.int64).max)))
    return convert(operand, np.int64) if isinstance(operand, Var) else operand.astype(np.int64)


def truth(value: Any, name: str) -> Operand:
    """What `bool(value)` would be, as a scalar."""
    operand = to_operand(value) if is_array(value) else None
    if operand is None or operand.size != 1:
        found = repr(value) if operand is None else type_of(operand)
        raise TracingError(
            f"{current_source()}: {name} must be one truth value, but it is {found}. Reduce an "
            "array with np.any or np.all, or choose for each element with np.where."
        )
    if not isinstance(operand, Var):
        return np.array(bool(operand))
    scalar = reshape(operand, ())
    return scalar if scalar.dtype == bool else (Term(scalar) != 0).operand
