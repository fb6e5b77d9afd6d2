"""The primitives that hold programs or functions: calls, branches, loops and custom rules."""

from . import cond_partial_eval, loop_batching, scan_partial_eval, scan_transpose, tapes  # noqa: F401 (they add rules)
from .checkpoint import checkpoint_p
from .cond import cond, cond_p
from .scan import Steps, scan, scan_p
from .while_loop import while_loop, while_p

__all__ = [
    "Steps",
    "checkpoint_p",
    "cond",
    "cond_p",
    "scan",
    "scan_p",
    "while_loop",
    "while_p",
]
