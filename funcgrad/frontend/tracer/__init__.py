"""The array that users' code sees: its storage, views, ownership and constants."""

from .array import TracedArray, is_weak
from .conversion import from_operand, to_operand
from .overrides import supported_functions

__all__ = [
    "TracedArray",
    "from_operand",
    "is_weak",
    "supported_functions",
    "to_operand",
]
