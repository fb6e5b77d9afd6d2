"""The operations that programs are made of, each with all of its rules.

Nothing here broadcasts or casts by itself: operands arrive with the shapes and dtypes that
the primitive needs. Each function binds its primitive, or returns its operand where there is
nothing to do.
"""

from .accumulator import Accumulator
from .check import check
from .complex_functions import HOLOMORPHIC
from .complex_parts import conjugate, from_parts, imag, real
from .contraction import contract
from .elementwise import ELEMENTWISE, Term
from .indexing import gather, scatter
from .linear import add, convert, negative, scale, select, stop_gradient, subtract
from .reductions import accumulate, reduce
from .shape import broadcast, full, iota, moveaxis, reshape, transpose, with_batch_axis, zeros
from .slicing import concatenate, slice_along, take_window, update_window
from .sorting import argsort

__all__ = [
    "ELEMENTWISE",
    "HOLOMORPHIC",
    "Accumulator",
    "Term",
    "accumulate",
    "add",
    "argsort",
    "broadcast",
    "check",
    "concatenate",
    "conjugate",
    "contract",
    "convert",
    "from_parts",
    "full",
    "gather",
    "imag",
    "iota",
    "moveaxis",
    "negative",
    "real",
    "reduce",
    "reshape",
    "scale",
    "scatter",
    "select",
    "slice_along",
    "stop_gradient",
    "subtract",
    "take_window",
    "transpose",
    "update_window",
    "with_batch_axis",
    "zeros",
]
