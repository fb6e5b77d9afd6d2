"""Transforms from programs to programs, and the primitives that hold programs.

Each transform is memoized on its program, so a repeated call finds the same derived program and
the kernel compiled for it. Flags say which inputs or outputs take part: a zero tangent or
cotangent is absent, not an array.
"""

from .batch import batch_program
from .call import call, call_p
from .checkpoint import checkpoint_p
from .cond import cond, cond_p
from .jvp import jvp_program
from .scan import Steps, scan, scan_p
from .split import Split, linearize_program
from .transpose import backpropagate, transpose_program
from .while_loop import while_loop, while_p

__all__ = [
    "Split",
    "Steps",
    "backpropagate",
    "batch_program",
    "call",
    "call_p",
    "checkpoint_p",
    "cond",
    "cond_p",
    "jvp_program",
    "linearize_program",
    "scan",
    "scan_p",
    "transpose_program",
    "while_loop",
    "while_p",
]
