"""Transforms from programs to programs, and the primitives that hold programs.

Each transform is memoized on its program, so a repeated call finds the same derived program and
the kernel compiled for it. Flags say which inputs or outputs take part: a zero tangent or
cotangent is absent, not an array.
"""

from .batch import Batched, batch_program
from .call import call, call_p
from .jvp import Jvp, jvp_program
from .split import Split, linearize_program, split_program
from .transpose import Transposed, backpropagate, transpose_program

__all__ = [
    "Batched",
    "Jvp",
    "Split",
    "Transposed",
    "backpropagate",
    "batch_program",
    "call",
    "call_p",
    "jvp_program",
    "linearize_program",
    "split_program",
    "transpose_program",
]
