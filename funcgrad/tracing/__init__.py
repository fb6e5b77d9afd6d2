"""The array that users' code sees, and NumPy's functions as compositions of primitives."""

# Importing a module of functions registers them.
from . import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    joining,
    linalg,
    norms,
    products,
    reductions,
    routines,
    shapes,
)
from .array import TracedArray, is_weak
from .conversion import from_operand, to_operand
from .registry import implements, supported_functions

__all__ = [
    "TracedArray",
    "from_operand",
    "implements",
    "is_weak",
    "supported_functions",
    "to_operand",
]
