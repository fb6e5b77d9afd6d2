"""Loops whose steps are independent, as operations on arrays.

Each step becomes a lane, as under `vmap`. This happens before any derivative is taken, so such a
loop needs no tape, and it is fused, vectorised and threaded like any other array code.
"""

from .conversion import counted_loop

__all__ = ["counted_loop"]
