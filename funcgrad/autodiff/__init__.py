"""Forward mode, and reverse mode as partial evaluation followed by transposition.

Each transform is memoized on its program, so a repeated call finds the same derived program and
the kernel compiled for it. Flags say which inputs or outputs take part: a zero tangent or
cotangent is absent, not an array.
"""

from .jvp import jvp_program
from .partial_eval import PartialEval, linearize_program
from .transpose import backpropagate, transpose_program

__all__ = ["PartialEval", "backpropagate", "jvp_program", "linearize_program", "transpose_program"]
